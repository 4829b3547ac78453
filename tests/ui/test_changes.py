import pytest

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store.ui.changes import MOST, between

NAN = float("nan")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": NAN, "b": [b"x"]}, {"b": [b"x"], "a": float("nan")}, []),
        ({"a": {"b": 1}}, {"a": {"b": True}}, [("a.b", "changed", "1", "true")]),
        ({"a": 1}, {"b": None}, [("a", "removed", "1", None), ("b", "added", None, "null")]),
        ([1, 2], [1, 2, 3], [("[2]", "added", None, "3")]),
        ([1, 2, 3], [0, 1, 2, 3], [("[0]", "added", None, "0")]),
        ([1, 1, 1], [1, 1], [("[2]", "removed", "1", None)]),
        ([1, 2], [1.0, 2, 3], [("[0]", "changed", "1", "1.0"), ("[2]", "added", None, "3")]),
        ("x" * 100, "x" * 100 + "more", [("", "appended", None, "more")]),
        ("x" * 9999 + "a", "x" * 9999 + "b", [("", "changed", f"…{'x' * 80}a", f"…{'x' * 80}b")]),
    ],
)
def test_changes(old, new, expected):
    found = between(old, new).items
    assert [(c.path, c.kind, c.old and c.old.text, c.new and c.new.text) for c in found] == expected


def test_many_changes_are_cut_short():
    found = between([], [*range(10_000)])
    assert (len(found.items), found.more) == (MOST, True)
