"""Trips and bytes of a cold search with `fresh=False`, counted at the wire."""

from unittest.mock import patch

import pytest

import s3store
from s3store.collections.workspaces import tree
from tests.support.prose import prose

pytest.importorskip("pyarrow")


def messages(numbers, **additions):
    return [{"role": "user", "content": prose(n) + additions.get(f"at_{n}", "")} for n in numbers]


def cost_of(wire, query, *scope, **options):
    with s3store.open(**wire.options, read_only=True) as archive, wire.measure(quiet=0.3) as cost:
        hits = archive.scope(*scope).search(query, fresh=False, **options)
    return hits, cost


@pytest.mark.slow
def test_a_search_reads_only_the_records_of_its_hits(wire, s3_options, monkeypatch):
    monkeypatch.setattr("s3store.catalog.merging.PART_WEIGHT", 600_000)
    monkeypatch.setattr("s3store.catalog.merging._SMALLEST", 1000)
    with s3store.open(**s3_options) as archive:
        for n in range(40):
            some = messages(range(n * 40, n * 40 + 40), at_333=" ORD-4711x", at_334=" apartx")
            archive.scope(f"s{n % 10}").conversations.extend(f"c{n}", some)
        archive.index()

    def records(cost):
        return sum("heads/conversations" in request.path for request in cost.log)

    hits, cost = cost_of(wire, "the self ord-4711x")
    assert (len(hits), records(cost), cost.trips) == (1, 1, 4), cost
    assert cost.received < 300_000
    hits, cost = cost_of(wire, "4711x apartx")  # They are in neighbouring messages.
    assert (len(hits), records(cost), cost.trips) == (0, 0, 2), cost
    hits, cost = cost_of(wire, "self")
    assert (len(hits), cost.trips) == (20, 4) and records(cost) <= 2, cost
    hits, cost = cost_of(wire, "self", "s0")
    assert (len(hits), cost.trips) == (20, 4) and records(cost) <= 2, cost


@pytest.mark.slow
def test_a_long_conversation_is_read_only_where_it_matches(wire, s3_options):
    with s3store.open(**s3_options) as archive:
        archive.conversations.extend("c", messages(range(4000), at_700=" rarex", at_3000=" rarex"))
        archive.index()
    hits, cost = cost_of(wire, "rarex")
    assert len(hits) == 2 and cost.trips <= 6, cost
    assert cost.received < 450_000  # The messages take over a megabyte.


@pytest.fixture
def coding():
    """A conversation with a workspace of 4,000 files, which all have the same two words."""
    archive = s3store.open("memory://")
    archive.conversations.append("c", "rarex")
    archive.workspaces.open("c").write_many({f"{n}.py": f"one two {n}" for n in range(4000)})
    archive.index()
    return archive


def test_a_hit_in_a_message_does_not_read_the_workspace(coding):
    with patch.object(tree, "read", wraps=tree.read) as read:
        assert len(coding.search("rarex", fresh=False)) == 1
    assert read.call_count == 0


def test_false_candidates_open_their_record_a_logarithmic_number_of_times(coding, monkeypatch):
    monkeypatch.setattr("s3store.search.finder._MOST_AT_ONCE", 20)
    with patch.object(tree, "read", wraps=tree.read) as read:
        assert len(coding.search('"two one"', fresh=False)) == 0
    assert 1 < read.call_count <= 15  # In batches of 20 it would be 200.
