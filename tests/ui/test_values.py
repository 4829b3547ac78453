from datetime import UTC, datetime

import pytest

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store.ui.values import line, tree


def size(node):
    return 1 + len(node.text) + sum(len(label) + size(child) for label, child in node.children)


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 10**6,
        lambda: [*range(10**5)],
        lambda: {"k" * 1000 + str(n): n for n in range(1000)},
        lambda: [["y" * 1000] * 100] * 100,
        lambda: b"\xff" * 10**6,
        lambda: 10**10_000,
        lambda: nested(200),
    ],
)
def test_any_value_stays_within_its_room(make):
    assert size(tree(make(), 5000)) <= 5100
    assert len(line(make(), 200)) <= 500


def test_what_is_left_out_is_counted():
    text, items = tree("x" * 5000, 1000), tree([0] * 5000, 1000)
    assert len(text.text) + text.omitted == 5000
    assert len(items.children) + items.omitted == 5000


def test_a_huge_item_leaves_room_for_the_next():
    node = tree({"log": "x" * 10**6, "error": "timed out"}, 5000)
    assert node.children[1][1].text == "timed out"


def test_values_that_json_lacks_are_readable():
    value = {1: float("nan"), "": b"\xff", "at": datetime(2026, 1, 2, tzinfo=UTC), "s": {None}}
    assert line(value) == r"""{1: nan, "": b'\xff', at: 2026-01-02 00:00:00+00:00, s: [null]}"""


def test_a_truncated_output_is_found_even_past_the_room(archive):
    cut = archive.outputs.truncate("line\n" * 1000, max_lines=101)
    assert tree(cut.preview, 60).outputs == [(cut.id, 50)]
