import logging
from datetime import UTC, datetime, timedelta

import pytest

import s3store
from s3store import NewMemory, codec
from s3store.archive import uncached
from tests.simulation.stage import Stage, before, failing, script
from tests.support.stored import earlier

ANN, BOB = ("users", "ann"), ("users", "bob")


@pytest.fixture
def stage():
    return Stage()


def opened(stage, **settings):
    return stage.client(**settings).memories.open("m")


def contents(store, prefix=()):
    return [(m.namespace, m.key, m.value) for m in store.search(prefix, limit=100)]


def requests(store, call):
    counters = store._engine.client.counters
    start = counters.snapshot().requests
    call()
    return counters.snapshot().requests - start


def test_items_are_found_under_each_prefix_of_their_namespace(archive):
    store, deep = archive.memories.open("m.1"), (*"abcdefgh", "É" * 600)
    store.write(
        NewMemory(n, "k", len(n)) for n in [(), ("a",), ("ab",), deep[:7], (*"abcdef", "x"), deep]
    )
    assert sorted(m.value for m in store.search(("a",))) == [1, 7, 7, 9]
    assert sorted(m.value for m in store.search(deep[:7])) == [7, 9]
    assert store.namespaces(deep[:7]) == [deep[:7], deep]
    assert store.namespaces(depth=1) == [(), ("a",), ("ab",)]
    assert archive.memories.open("m").search() == []
    assert archive.check(read_data=True).ok


def test_writers_of_different_namespaces_do_not_meet(stage):
    a, b = stage.client(), stage.client()
    for n in range(3):
        a.memories.open("m").write([NewMemory(ANN, "k", n)])
        b.memories.open("m").write([NewMemory(BOB, "k", n)])
    assert a.stats().conflicts == b.stats().conflicts == 0


def test_a_page_over_many_namespaces_reads_few_of_them(stage):
    store = opened(stage)
    for n in range(300):
        store.write([NewMemory(("users", f"u{n:03}"), "k", n)])
        stage.sleep(1)
    cold = opened(stage)
    assert requests(cold, lambda: cold.search(("users",))) < 40
    assert [m.value for m in cold.search(("users",), limit=2, offset=40)] == [259, 258]
    assert requests(cold, lambda: cold.namespaces(limit=5)) == 6
    assert requests(cold, lambda: cold.namespaces(depth=1)) == 2


def test_a_page_of_a_large_namespace_reads_its_end(stage):
    store = opened(stage)
    store.write(NewMemory(ANN, f"k{n}", stage.token() * 60) for n in range(10_000))
    cold = opened(stage)
    assert requests(cold, lambda: cold.search(ANN)) <= 4


def test_the_last_item_takes_the_namespace_with_it(stage):
    store = opened(stage)
    store.write([NewMemory(ANN, "k", 1, vectors=[[1, 0]], ttl="1d")])
    store.write([NewMemory(ANN, "k", None), NewMemory(BOB, "never there", None)])
    assert (store.namespaces(), stage.objects()) == ([], [])
    assert len(stage.server.page("heads/").objects) == 1


def test_a_marker_without_its_commit_lists_nothing(stage):
    archive = stage.client()
    script(archive, "swap", failing(s3store.AccessDeniedError("no")))
    script(archive, "delete", failing(s3store.AccessDeniedError("no")))
    with pytest.raises(s3store.AccessDeniedError):
        archive.memories.open("m").write([NewMemory(ANN, "k", 1)])
    assert stage.objects()
    assert opened(stage).namespaces() == []


def test_a_write_that_reached_only_some_namespaces_says_so(stage):
    archive = stage.client()
    script(archive, "swap", lambda send: send(), failing(s3store.AccessDeniedError("no")))
    with pytest.raises(s3store.OutcomeUnknownError, match="Only 1 of 2 namespaces"):
        archive.memories.open("m").write([NewMemory(ANN, "k", 1), NewMemory(BOB, "k", 1)])


@pytest.mark.parametrize("tail", [(), ("too long for a marker" * 5,)])
def test_a_damaged_namespace_hides_no_other(stage, caplog, tail):
    opened(stage).write([NewMemory(ANN + tail, "k", 1)])
    [head] = stage.server.page("heads/").objects
    opened(stage).write([NewMemory(BOB, "k", 2)])
    stage.server.put(head.key, b"junk")
    with caplog.at_level(logging.WARNING, "s3store"):
        assert contents(opened(stage)) == [(BOB, "k", 2)]
        assert opened(stage).namespaces() == [BOB]
    assert caplog.text.count(head.key) == 2
    with pytest.raises(s3store.CorruptError):
        opened(stage).search(ANN)


def test_a_damaged_namespace_stops_the_expiry_of_no_other(stage, caplog):
    opened(stage).write([NewMemory(ANN, "k", "x" * 200_000, ttl="1m")])
    opened(stage).write([NewMemory(BOB, "k", 2, ttl="1m")])
    [segment] = stage.server.page("objects/").objects
    stage.server.put(segment.key, b"junk")
    stage.sleep(100)
    assert opened(stage).expire() == 1
    assert segment.key in caplog.text


def test_a_hold_stops_expiry_and_keeps_what_is_deleted(stage):
    archive = stage.client()
    store = archive.memories.open("m")
    store.write([NewMemory(ANN, "old", "evidence", ttl="1h"), NewMemory(BOB, "k", 1, ttl="1h")])
    archive.retention.hold("memory", "m.users.ann")
    stage.sleep(7200)
    assert archive.gc().ok
    assert contents(store) == [(ANN, "old", "evidence")]
    store.write([NewMemory(ANN, "old", None)])
    assert store.namespaces() == []
    [kept] = archive.retention.kept("memory", "m.users.ann")
    assert (kept.key, kept.value["value"]) == ("old", "evidence")
    archive.retention.release("memory", "m.users.ann")
    with pytest.raises(s3store.NotFoundError):  # Not even the namespace's name is left.
        archive.retention.hold("memory", "m.users.ann")


def test_a_copy_has_the_items_and_an_erasure_takes_them(stage, tmp_path):
    archive, copy = stage.client(), s3store.open(tmp_path)
    archive.scope("t").memories.open("m").write([NewMemory(ANN, "k", 1, vectors=[[1, 0]])])
    assert archive.copy(copy).ok
    store = copy.scope("t").memories.open("m")
    assert (store.search(near=[1, 0])[0].score, store.namespaces()) == (1, [ANN])
    assert copy.scope("t").erase().counts == {"memory": 1}
    assert store.search() == []


@pytest.mark.parametrize(
    "misuse",
    [
        lambda store: store.search("users"),
        lambda store: store.search(("a.b",)),
        lambda store: store.search(near=[1, 2, 3]),
        lambda store: store.search(near=[1, 0], metric="manhattan"),
        lambda store: store.get([(ANN, 1)]),
        lambda store: store.write([NewMemory(ANN, "k", 2, vectors=[[float("nan"), 0]])]),
        lambda store: store.write([NewMemory(ANN, "k", 2, vectors=[[1], [1, 2]])]),
        lambda store: store.write([NewMemory(ANN, "k", 2, ttl=5)]),
        lambda store: store.write([NewMemory(("x" * 9000,), "k", 2)]),
    ],
)
def test_bad_input_is_refused(stage, misuse):
    store = opened(stage)
    store.write([NewMemory(ANN, "k", 1, vectors=[[1, 0]])])
    with pytest.raises((s3store.InvalidValueError, s3store.InvalidNameError)):
        misuse(store)
    assert contents(store) == [(ANN, "k", 1)]


# In format 1, all namespaces shared one store.


@pytest.fixture
def old(stage):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    items = {"users.ann..a": (1, 2), "users.ann..b": 2, "users.bob..a..b": 3}
    store = stage.client().stores.open("m")
    for n, (key, value) in enumerate(items.items()):
        store[key] = {"value": codec.pack(value), "saved": (start + timedelta(n)).isoformat()}
    store["another program's"] = 1
    return [(BOB, "a..b", 3), (ANN, "b", 2), (ANN, "a", (1, 2))]


def test_old_items_are_read_where_they_are(stage, old):
    archive = stage.client()
    writes, store = archive.stats().writes, archive.memories.open("m")
    assert contents(store) == old
    assert store.namespaces() == [ANN, BOB]
    assert [m and m.value for m in store.get([(BOB, "a..b"), (BOB, "a")])] == [3, None]
    assert archive.stats().writes == writes


def test_an_old_item_that_is_the_newest_of_all_hides_no_namespace(stage, old):
    opened(stage).write([NewMemory(("users", "cy"), "new", 5)])
    late = {"value": 6, "saved": datetime(2999, 1, 1, tzinfo=UTC).isoformat()}
    stage.client().stores.open("m")["users.dee..late"] = late
    assert [memory.key for memory in opened(stage).search(limit=2)] == ["late", "new"]


def test_a_write_moves_its_namespace_and_upgrade_all(stage, old):
    store = opened(stage)
    store.write([NewMemory(ANN, "b", None), NewMemory(ANN, "c", 4)])
    expected = [(ANN, "c", 4), old[0], old[2]]
    assert contents(opened(stage)) == expected
    assert store.upgrade() == 1
    assert contents(opened(stage)) == expected
    assert [*stage.client().stores.open("m")] == ["another program's"]


def test_a_slow_mover_brings_back_no_deleted_item(stage, old):
    slow = stage.client()
    delete = lambda: opened(stage).write(NewMemory(ANN, key, None) for key in "ab")  # noqa: E731
    script(slow, "put", before(delete))
    slow.memories.open("m").write([NewMemory(ANN, "c", 4)])
    assert contents(opened(stage), ANN) == [(ANN, "c", 4)]


def test_a_move_that_is_cut_short_doubles_nothing(stage, old):
    dying = stage.client()
    script(dying, "swap", *[lambda send: send()] * 2, failing(s3store.AccessDeniedError("no")))
    with pytest.raises(s3store.AccessDeniedError):
        dying.memories.open("m").write([NewMemory(ANN, "c", 4)])
    assert contents(opened(stage)) == old
    opened(stage).write([NewMemory(ANN, "a", None)])
    assert contents(opened(stage)) == old[:2]


def test_a_reader_misses_no_item_that_moves_meanwhile(stage, old):
    reader = stage.client()

    def then_move(send):
        listing = send()
        opened(stage).upgrade()
        return listing

    script(reader, "page", then_move)
    assert contents(reader.memories.open("m")) == old


def test_after_a_copy_a_search_and_a_page_still_read_only_the_newest_namespaces():
    source, copied = s3store.open("memory://"), s3store.open("memory://")
    for n in range(200):
        with earlier(source, hours=200 - n):
            source.memories.open("m").write([NewMemory(("users", f"u{n}"), "k", n)])
    source.copy(copied)
    store = uncached(copied).memories.open("m")
    assert [memory.value for memory in store.search(("users",), limit=3)] == [199, 198, 197]
    assert requests(store, lambda: store.search(("users",), limit=3)) < 80
    assert requests(store, lambda: uncached(copied).memories.list(limit=3)) < 10
    copied.memories.open("m").write([NewMemory(("users", "u0"), "k", "new")])
    assert [memory.value for memory in store.search(("users",), limit=2)] == ["new", 199]


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.write(NewMemory(("ann",), "theme", "green")),
        lambda store: store.write([{"namespace": ("ann",), "key": "theme", "value": "green"}]),
        lambda store: store.get((("ann",), "theme")),
    ],
)
def test_a_wrong_shape_of_items_or_places_is_explained(call):
    with pytest.raises(s3store.InvalidValueError, match="a list of"):
        call(s3store.open("memory://").memories.open("notes"))
