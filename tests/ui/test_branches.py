import pytest

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store.ui.branches import rows


def test_a_branch_has_its_own_lane_down_to_where_it_forks():
    tree = {"new": "root", "old2": "old", "old": "root", "root": "pruned"}
    found = rows({("", id): parent for id, parent in tree.items()}).values()
    assert [(row.lane, row.above, row.passing, row.parent, row.is_aside) for row in found] == [
        (0, [], [], 1, False),
        (1, [], [0], 2, True),
        (1, [1], [0], 1, True),
        (0, [0, 1], [], None, False),
    ]


def test_checkpoints_without_parents_or_in_a_loop_are_no_branches():
    found = rows({("", "c"): None, ("", "b"): "a", ("", "a"): "b"}).values()
    assert not any(row.lane or row.starts_branch or row.is_aside for row in found)
