"""Trips and bytes of a cold search with `fresh=False`, counted at the wire."""

import pytest

import s3store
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


def test_a_long_conversation_is_read_only_where_it_matches(wire, s3_options):
    with s3store.open(**s3_options) as archive:
        archive.conversations.extend("c", messages(range(4000), at_700=" rarex", at_3000=" rarex"))
        archive.index()
    hits, cost = cost_of(wire, "rarex")
    assert len(hits) == 2 and cost.trips <= 6, cost
    assert cost.received < 450_000  # The messages take over a megabyte.
