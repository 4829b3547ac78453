import pytest

pytest.importorskip("burr")


from s3store.integrations.burr import (
    _private,
)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("_caller", lambda *kinds: None),
        ("hooks_of", lambda builder: builder.renamed),
        ("set_typing_system", lambda state, typing_system: None),
    ],
)
def test_a_change_in_burrs_internals_is_an_import_error(monkeypatch, name, changed):
    monkeypatch.setattr(_private, name, changed)
    with pytest.raises(ImportError, match="cannot tell applications apart"):
        _private.check()
