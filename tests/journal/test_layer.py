import pytest

from s3store.errors import CorruptError
from s3store.journal.blocks import Block
from s3store.journal.layer import Layer, Row
from s3store.journal.stored import SEGMENT_INDEX

ROWS = [Row(0, "a", 0), Row(2, "b", 2, b"{}", ("blob",)), Row(5, "a", 1, b"7")]


def test_it_comes_back_with_or_without_its_values():
    index, values = Layer(ROWS).encode()
    assert values == [b"{}", b"7"]
    assert Layer.decode("key", index, iter(values)).ordered() == ROWS
    bare = Block(index)
    assert bare.between(0, 6) == [row._replace(value=b"") for row in ROWS]
    assert bare.weight == Layer(ROWS).weight
    assert bare.objects() == ["blob"]


def test_a_key_that_was_deleted_and_added_again_is_found_at_its_new_position():
    assert Layer(ROWS).latest["a"].position == 5


def test_a_copy_changes_alone_and_keeps_its_weight_right():
    original = Layer(ROWS)
    twin = original.copy()
    twin.put(Row(5, "a", 3, b"[7]"))
    twin.put(Row(1, "c", 0))
    twin.remove(ROWS[1])
    assert [row.position for row in twin.ordered()] == [0, 1, 5]
    assert twin.weight == Layer(twin.ordered()).weight
    assert original.ordered() == ROWS


@pytest.mark.parametrize(
    "change",
    [
        {"positions": [0, 5, 2]},
        {"positions": [0, 2, 2]},
        {"positions": [-1, 2, 5]},
        {"positions": [False, 2, 5]},
        {"positions": [0, 2, 2**53]},
        {"keys": ["a", "b"]},
        {"keys": ["a", "b", 3]},
        {"sizes": [0, 1, 2]},
        {"objects": {"3": ["blob"]}},
        {"objects": {"0": ["blob"]}},
        {"objects": {"2": "blob"}},
    ],
    ids=str,
)
def test_an_index_that_contradicts_itself_is_refused(change):
    index, values = Layer(ROWS).encode()
    with pytest.raises(CorruptError):
        Layer.decode("key", SEGMENT_INDEX.check("key", index | change), iter(values))
