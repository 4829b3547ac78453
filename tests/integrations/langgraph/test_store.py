import asyncio
import os
import random
import zlib
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pytest

pytest.importorskip("langgraph")

from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp

import s3store
from s3store.integrations.langgraph import LangGraphStore
from tests.simulation.stage import Stage
from tests.support.buckets import in_forks

ANN = ("users", "ann")


def embed(texts, dims=3):
    return [[random.Random(zlib.crc32(t.encode()) + n).gauss() for n in range(dims)] for t in texts]


def fresh(**options):
    return LangGraphStore(f"memory://{uuid4().hex}", **options)


def keys(items):
    return [item.key for item in items]


async def test_items_outlive_the_client_with_their_types(archive, options):
    value = {"when": datetime(2024, 1, 2, tzinfo=UTC), "pair": (1, 2), "keys": {1: "a", "1": "b"}}
    index = {"dims": 3, "embed": embed}
    await LangGraphStore(archive, index=index).aput(ANN, "theme", value)
    await LangGraphStore(archive).aput(ANN, "empty", {})
    store = LangGraphStore(s3store.open(**options), index=index)
    item = await store.aget(ANN, "theme")
    assert (item.value, item.updated_at.tzinfo) == (value, UTC)
    assert [found.value for found in await store.asearch(("users",))] == [{}, value]
    assert keys(await store.asearch(("users",), query="colours")) == ["theme"]
    assert await store.alist_namespaces() == [ANN]
    assert LangGraphStore(archive, name="other").list_namespaces() == []


def test_each_call_on_a_namespace_is_one_request():
    store = fresh()
    store.put(ANN, "first", {})
    before = store.archive.stats().requests
    store.put(ANN, "k", {"n": 1})
    store.batch([PutOp(ANN, str(n), {"n": n}) for n in range(50)])
    store.batch([GetOp(ANN, str(n)) for n in range(50)])
    store.search(ANN, filter={"n": 1})
    store.delete(ANN, "k")
    assert store.archive.stats().requests - before == 5


def test_a_cold_search_takes_two_trips_however_many_others_there_are(wire):
    writer = LangGraphStore(s3store.open(**wire.options))
    text = lambda: {"t": os.urandom(500).hex()}  # noqa: E731
    writer.batch([PutOp(("users", f"u{n // 10}"), f"k{n}", text()) for n in range(300)])
    store = LangGraphStore(s3store.open(**wire.options))
    assert len(store.search(("users", "u5"))) == 10
    stats = store.archive.stats()
    assert (stats.lists, stats.reads) == (1, 2)  # The store of 0.1.0 is looked for beside the list.
    assert stats.bytes_received < 10_000


def test_a_warm_search_by_meaning_is_one_request_also_after_a_put():
    store = fresh(index={"dims": 64, "embed": lambda texts: embed(texts, 64), "fields": ["t"]})
    store.batch([PutOp(ANN, f"k{n}", {"t": f"text {n}"}) for n in range(1000)])
    for n in (1000, 1001):
        store.put(ANN, f"k{n}", {"t": f"text {n}"})
        before = store.archive.stats().requests
        best = store.search(ANN, query=f"text {n}")[0]
        assert (best.key, best.score) == (f"k{n}", pytest.approx(1))
        assert store.archive.stats().requests - before == 1


def test_an_item_is_not_found_by_the_text_that_it_had_before():
    store = fresh(index={"dims": 3, "embed": embed, "fields": ["t[*]"]})
    store.put(ANN, "k", {"t": ["old", "older"]})
    store.put(ANN, "k", {"t": ["new"]})
    assert store.search(ANN, query="older")[0].score < 0.999
    store.put(ANN, "k", {"t": ["new"]}, index=False)
    assert store.search(ANN, query="new") == []


def test_numbers_are_ordered_as_numbers_and_nested_fields_match():
    store = fresh()
    values = {
        "a": {"n": 9},
        "b": {"n": 10.5},
        "c": {"n": "11"},
        "d": {},
        "e": {"n": {"x": 1, "y": 2}},
    }
    store.batch([PutOp(ANN, key, value) for key, value in values.items()])
    assert keys(store.search(ANN, filter={"n": {"$gt": 9, "$lt": 100}})) == ["c", "b"]
    assert keys(store.search(ANN, filter={"n": {"x": 1}})) == ["e"]


ID, NOON = UUID(int=2**100), datetime(2026, 1, 2, 12, tzinfo=UTC)
EARLIER = datetime.fromisoformat("2026-01-02T13:00+02:00")


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        (str(ID), ID),
        ([ID], [str(ID)]),
        ("2026-01-02", NOON.date()),
        (EARLIER, EARLIER.astimezone(UTC)),
        (EARLIER, {"$lt": NOON}),
        (EARLIER.isoformat(), {"$lt": NOON}),
        (NOON.replace(tzinfo=None), {"$gte": NOON}),
        (Decimal(9), {"$lt": Decimal(10)}),
    ],
)
def test_a_filter_compares_ids_times_and_decimals_by_their_meaning(stored, wanted):
    store = fresh()
    store.batch([PutOp(ANN, "match", {"x": stored}), PutOp(ANN, "other", {"x": None})])
    assert keys(store.search(ANN, filter={"x": wanted})) == ["match"]


async def test_a_sync_node_can_use_an_async_embedding_function():
    async def aembed(texts):
        assert asyncio.get_running_loop() is loop
        return embed(texts)

    loop, store = asyncio.get_running_loop(), fresh(index={"dims": 3, "embed": aembed})
    await store.aput(ANN, "async", {})
    await asyncio.to_thread(store.put, ANN, "sync", {})
    assert len(await asyncio.to_thread(store.search, ANN, query="any")) == 2
    with pytest.raises(ValueError, match="async"):  # To wait here would stop the loop for ever.
        store.search(ANN, query="any")


def test_a_read_renews_an_item_and_gc_deletes_the_rest():
    stage = Stage()
    store = LangGraphStore(stage.client(), ttl={"default_ttl": 10})
    for key in ("read", "found", "peeked"):
        store.put(ANN, key, {"key": key})
    store.put(ANN, "lasting", {}, ttl=None)
    store.put(("users", "bob"), "only", {})
    assert stage.client().gc().items == []
    stage.sleep(400)
    store.get(ANN, "read")
    store.search(ANN, filter={"key": "found"})
    store.get(ANN, "peeked", refresh_ttl=False)
    stage.sleep(400)

    strict = LangGraphStore(stage.client(), ttl={"omit_expired": True})
    assert strict.get(ANN, "peeked") is None
    assert strict.list_namespaces() == [ANN]
    assert len(store.search((), refresh_ttl=False)) == 5
    assert stage.client().gc().ok
    assert keys(store.search((), refresh_ttl=False)) == ["lasting", "found", "read"]
    assert store.list_namespaces() == [ANN]
    stage.sleep(400)
    assert store.sweep_ttl() == 2


@pytest.mark.parametrize(
    ("op", "error", "match"),
    [
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "periods"),
        (PutOp(("b",), "k", {"x": object()}), s3store.InvalidValueError, r"value\['x'\]"),
        (PutOp(("b",), "k", {"x": "text"}, index=["x"]), s3store.InvalidValueError, "dims is 4"),
        (PutOp(("b",), "k", ["ab", "cd"]), s3store.InvalidValueError, "a dict, not list"),
        (PutOp(("b",), "k", ""), s3store.InvalidValueError, "a dict, not str"),
        (SearchOp(("b",), {"x": {"$in": []}}), ValueError, r"Unsupported operator: \$in"),
        (SearchOp(("b",), limit=-1), s3store.InvalidValueError, "limit"),
    ],
)
def test_a_bad_operation_is_refused_with_the_whole_batch(op, error, match):
    store = fresh(index={"dims": 4, "embed": embed, "fields": ["none"]})
    with pytest.raises(error, match=match):
        store.batch([PutOp(("a",), "fine", {}, index=False), op])
    assert store.search(()) == []


def test_two_processes_both_land_through_dropped_replies(minio_wire):
    def work(number):
        store = LangGraphStore(s3store.open(**minio_wire.options))
        for n in range(20):
            store.put(("shared",), f"{number}.{n}", {"n": n})

    with minio_wire.faults(drop=0.1):
        assert in_forks(2, work) == [0, 0]
    found = LangGraphStore(s3store.open(**minio_wire.options)).search(("shared",), limit=100)
    assert sorted(item.value["n"] for item in found) == sorted([*range(20)] * 2)
    assert any(request.status == 0 for request in minio_wire.log)
