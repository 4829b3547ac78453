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
        ([1, 2, 3, 4], [2, 3, 4, 5], [("[0]", "removed", "1", None), ("[3]", "added", None, "5")]),
        ([1, 2, 3], [3, 1, 2], [("[0]", "added", None, "3"), ("[2]", "removed", "3", None)]),
        ({"a": [1]}, {"a": []}, [("a", "changed", "", "[]")]),
        ({"a": {"b": 1}}, {"a": {}}, [("a", "changed", "", "{}")]),
        ({"a": 1}, {"a": None}, [("a", "changed", "1", "null")]),
        ([*range(99)], [98], [("[0…97]", "removed", "", None)]),
        ([1, 2], [1.0, 2, 3], [("[0]", "changed", "1", "1.0"), ("[2]", "added", None, "3")]),
        ("x" * 100, "x" * 100 + "more", [("", "appended", None, "more")]),
        ("x" * 9999 + "a", "x" * 9999 + "b", [("", "changed", f"…{'x' * 80}a", f"…{'x' * 80}b")]),
    ],
)
def test_changes(old, new, expected):
    found = between(old, new).items
    assert [(c.path, c.kind, c.old and c.old.text, c.new and c.new.text) for c in found] == expected


def test_many_changes_are_cut_short():
    found = between({}, dict.fromkeys(range(10_000)))
    assert (len(found.items), found.more) == (MOST, True)


@pytest.mark.parametrize("size", [40, 5000])
def test_a_window_that_slides_over_repeated_messages_is_two_changes(size):
    said = [{"content": f"said {n}" if n % 2 else "Go on"} for n in range(size + 1)]
    found = between(said[:-1], said[1:]).items
    assert [(c.path, c.kind) for c in found] == [("[0]", "removed"), (f"[{size - 1}]", "added")]


def test_a_field_with_many_changes_does_not_hide_the_next():
    found = between({"a": [0] * 99, "b": 1}, {"a": [1] * 99, "b": 2})
    assert [found.items[0].path, found.items[-1].path, found.more] == ["a[0]", "b", True]
