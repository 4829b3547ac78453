import runpy

import pytest

pytest.importorskip("google.adk")

from google.adk.sessions import Session

from s3store.integrations.adk import _private


def test_a_rename_is_a_clear_error_at_import(monkeypatch):
    monkeypatch.delitem(Session.__private_attributes__, "_storage_update_marker")
    with pytest.raises(ImportError, match="s3store relies on"):
        runpy.run_path(_private.__file__)
