from datetime import UTC, datetime
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("langgraph")

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

import s3store
from s3store.integrations.langgraph import LangGraphStore
from tests.support.buckets import in_forks


def paths(*labels, least=0):
    return st.lists(st.sampled_from(labels), min_size=least, max_size=2).map(tuple)


NAMESPACES = paths("a", "ab", "é/", least=1)
KEYS = st.sampled_from(["k", "", ".", "a..b"])
NUMBERS = st.integers(0, 3)
OTHERS = st.sampled_from([None, "x", ["$set"], (1, 2), {"x": 1}, {"x": 1, "y": b"\xff"}])
VALUES = st.fixed_dictionaries({"n": NUMBERS}, optional={"o": OTHERS})
TESTS = st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), NUMBERS)
FILTERS = st.none() | st.fixed_dictionaries({}, optional={"n": NUMBERS | TESTS, "o": OTHERS})
CONDITIONS = st.builds(MatchCondition, st.sampled_from(["prefix", "suffix"]), paths("a", "ab", "*"))
PUTS = st.tuples(NAMESPACES, KEYS, VALUES).map(lambda fields: PutOp(*fields))
PAGES = {"limit": st.integers(0, 10), "offset": st.integers(0, 2)}
OPS = st.one_of(
    PUTS,
    st.tuples(NAMESPACES, KEYS).map(lambda place: PutOp(*place, None)),
    st.builds(GetOp, NAMESPACES, KEYS),
    st.builds(SearchOp, paths("a", "ab"), FILTERS, **PAGES, query=st.none()),
    st.builds(
        ListNamespacesOp,
        st.lists(CONDITIONS, max_size=2).map(tuple),
        st.none() | st.integers(1, 2),
        **PAGES,
    ),
)


def timeless(result):
    if isinstance(result, list):
        return [timeless(item) for item in result]
    if isinstance(result, Item):
        return type(result), result.namespace, result.key, result.value
    return result


def in_memory(items, op):
    """Its answer when made anew: it remembers each namespace that was ever read or emptied."""
    reference = InMemoryStore()
    reference.batch(items.values())
    return reference.batch([op])[0]


@settings(max_examples=60)
@given(st.lists(PUTS, min_size=5), st.lists(st.lists(OPS, max_size=3), min_size=5, max_size=20))
def test_the_answers_are_those_of_the_in_memory_store(first, batches):
    store, items = LangGraphStore(f"memory://{uuid4().hex}"), {}
    for batch in [first, *batches, [SearchOp((), limit=100), ListNamespacesOp()]]:
        assert timeless(store.batch(batch)) == [timeless(in_memory(items, op)) for op in batch]
        items |= {(op.namespace, op.key): op for op in batch if isinstance(op, PutOp)}
        items = {place: op for place, op in items.items() if op.value is not None}


async def test_items_outlive_the_client_with_their_types(archive, options):
    value = {"when": datetime(2024, 1, 2, tzinfo=UTC), "pair": (1, 2), "keys": {1: "a", "1": "b"}}
    await LangGraphStore(archive).aput(("users", "ann"), "theme", value)
    await LangGraphStore(archive).aput(("users", "ann"), "empty", {})
    store = LangGraphStore(s3store.open(**options))
    item = await store.aget(("users", "ann"), "theme")
    assert (item.value, item.updated_at.tzinfo) == (value, UTC)
    assert [found.value for found in await store.asearch(("users",))] == [value, {}]
    assert LangGraphStore(archive, name="other").list_namespaces() == []
    assert list(archive.stores.open("langgraph")) == ["users.ann..theme", "users.ann..empty"]


def test_each_call_is_one_request():
    store = LangGraphStore("memory://")
    store.put(("a",), "first", {})
    before = store.archive.stats().requests
    store.put(("a",), "k", {"n": 1})
    store.batch([PutOp(("b",), str(n), {"n": n}) for n in range(50)])
    store.get(("a",), "k")
    store.search((), filter={"n": 1})
    store.list_namespaces()
    store.delete(("a",), "k")
    assert store.archive.stats().requests - before == 6


@pytest.mark.parametrize(
    ("op", "error", "match"),
    [
        (SearchOp(("a",), query="meaning"), NotImplementedError, "semantic search"),
        (PutOp(("a",), "k", {}, index=["text"]), NotImplementedError, "semantic search"),
        (PutOp(("a",), "k", {}, ttl=5), NotImplementedError, "expiry"),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "periods"),
        (PutOp(("a",), "k", {"x": object()}), s3store.InvalidValueError, r"value\['x'\]"),
    ],
)
def test_what_is_unsupported_is_refused_with_the_whole_batch(op, error, match):
    store = LangGraphStore("memory://")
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
