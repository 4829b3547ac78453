import runpy

import pytest

pytest.importorskip("strands")


from s3store.integrations.strands import _private


def test_a_rename_is_a_clear_error_at_import(monkeypatch):
    monkeypatch.delattr("strands.storage.storage._NamespacedStorage._namespaced")
    with pytest.raises(ImportError, match="s3store relies on"):
        runpy.run_path(_private.__file__)
