import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store.integrations.harness_utils.merge import merge, merge_conversation


@pytest.mark.parametrize(
    ("base", "mine", "theirs", "merged"),
    [
        ({}, {"a": 1}, {"b": 2}, {"b": 2, "a": 1}),
        ({"a": 1}, {}, {"a": 1, "b": 2}, {"b": 2}),
        ({"a": 1}, {"a": 1, "b": 2}, {}, {"b": 2}),
        ({"a": 1}, {"a": 2}, {"a": 3}, {"a": 2}),
        ({"a": 1}, {"a": 2}, {}, {"a": 2}),
        ({"a": 1}, {"a": True}, {"a": 1, "b": None}, {"a": True, "b": None}),
        ({"a": float("nan")}, {"a": float("nan"), "b": 1}, {"a": 2}, {"a": 2, "b": 1}),
        ({}, {"d": {"a": 1}}, {"d": {"b": 2}}, {"d": {"b": 2, "a": 1}}),
        ({"d": {}}, {"d": [1]}, {"d": {"b": 2}}, {"d": [1]}),
        ([1, 2], [1, 2, 3], [1, 2, 4], [1, 2, 4, 3]),
        ([1, 2], [2], [1, 2, 4], [2, 4]),
        ([1, 1], [1, 3], [1, 4], [1, 4, 3]),
        ([1], [1, 2], [1, 2], [1, 2]),
        ([1], [1, 2, 1], [1, 3], [1, 3, 2, 1]),
    ],
)
def test_merge(base, mine, theirs, merged):
    assert repr(merge(base, mine, theirs)) == repr(merged)


documents = st.dictionaries(st.sampled_from("abcd"), st.integers(0, 2) | st.lists(st.booleans()))


@given(documents, documents, documents)
def test_a_key_that_one_side_changed_has_that_sides_value(base, mine, theirs):
    merged = merge(base, mine, theirs)
    for key in "abcd":
        if mine.get(key) == base.get(key):
            assert merged.get(key) == theirs.get(key)
        elif theirs.get(key) == base.get(key):
            assert merged.get(key) == mine.get(key)


def conversation(updated, deltas, times, decisions):
    return {
        "updated": updated,
        "metadata": {
            "velocity": {"turn_deltas": deltas, "window_size": 3},
            "quality_history": {"snapshots": [{"timestamp": t} for t in times], "max_snapshots": 3},
            "latest_pruning_decisions": decisions,
        },
    }


def test_windows_keep_their_order_and_size_and_equal_turns_both_count():
    assert merge_conversation(
        conversation(1, [1, 2, 3], [3, 2, 1], []),
        conversation(5, [2, 3, 9], [5, 3, 2], ["mine"]),
        conversation(6, [2, 3, 9], [4, 3, 2], ["theirs"]),
        assigned={},
    ) == conversation(6, [3, 9, 9], [5, 4, 3], ["mine"])
