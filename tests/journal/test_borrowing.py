import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store.codec import dump_tree
from s3store.journal import borrowing
from s3store.journal.delta import MisfitError
from tests.support.prose import prose

CHAT = [prose(n, 300) for n in range(20)]
FILES = {f"file{n}": text for n, text in enumerate(CHAT)}
LARGE = [CHAT, CHAT[:-2], CHAT[2:], [*CHAT, 1.0], FILES, FILES | {"new": 1}, prose(0, 5000)]
trees = st.recursive(
    st.sampled_from([*LARGE, None, 1, True, "", [], {}]),
    lambda tree: st.lists(tree, max_size=4) | st.dictionaries(st.sampled_from("abc"), tree),
    max_leaves=6,
)


@given(trees, trees)
def test_what_is_borrowed_comes_back_exactly(lender, tree):
    rest, loans = borrowing.borrow(lender, tree)
    before = dump_tree([lender, rest])
    assert dump_tree(borrowing.restore(lender, rest, loans)) == dump_tree(tree)
    assert dump_tree([lender, rest]) == before


@pytest.mark.parametrize(
    ("old", "new"), [(CHAT, [*CHAT[1:], "hi"]), (FILES, FILES), LARGE[-1:] * 2]
)
def test_a_part_that_moved_or_was_copied_costs_only_what_changed(old, new):
    borrowed = borrowing.borrow({"a": {"b": old}}, {"x": new, "y": [{"z": new}]})
    assert len(dump_tree(borrowed)) < 200


@pytest.mark.parametrize(
    "loan", [[["x"], ["no"], []], [["no"], [], []], [["x"], ["a", 9], []], [["x"], ["a"], ["?"]]]
)
def test_a_loan_that_does_not_fit_is_refused(loan):
    with pytest.raises(MisfitError):
        borrowing.restore({"a": [1]}, {"x": None}, [loan])


def test_loans_that_double_a_tree_again_and_again_are_refused():
    tree = "x"
    for _ in range(60):
        tree = borrowing.restore(tree, [None, None], [[[0], [], []], [[1], [], []]])
    with pytest.raises(MisfitError, match="too large"):
        borrowing.check_size(tree)
