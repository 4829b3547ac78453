import contextvars
import inspect
import threading
from collections.abc import MutableMapping
from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store import ConflictError, InvalidValueError, NotFoundError, TooLargeError
from tests.support.prose import prose
from tests.support.stored import keys

locks = pytest.mark.parametrize("lock", [False, True], ids=["optimistic", "locked"])


@pytest.fixture
def store(archive):
    return archive.stores.open("s")


@pytest.fixture
def other(options):
    """The same store, as another process has it."""
    with s3store.open(**options, lease_wait=0.05) as archive:
        yield archive.stores.open("s")


def test_it_is_a_dictionary(store, other):
    assert isinstance(store, MutableMapping)
    assert (len(store), store.get("a"), store.pop("a", 5)) == (0, None, 5)
    store.update({"b": None, "a": (1, {2: 3})}, c=1)
    store[""] = store["\ud83d"] = 2**70
    store["b"] = None
    del store["c"]
    assert store.setdefault("c", [1]) == store.setdefault("c", [2]) == [1]
    expected = {"b": None, "a": [1, {"2": 3}], "": 2**70, "\ud83d": 2**70, "c": [1]}
    assert [*other.items()] == [*expected.items()]
    assert ([*other], other == expected, "b" in other) == ([*expected], True, True)
    other["c"].append("reads are copies")
    assert (other.popitem(), other.pop("b"), dict(other.scan("a"))) == (
        ("c", [1]),
        None,
        {"a": [1, {"2": 3}]},
    )
    store.clear()
    for call in other.popitem, lambda: other["a"], lambda: other.pop("a"):
        with pytest.raises(KeyError):
            call()


def test_bad_keys_and_values_are_refused_before_any_request():
    archive = s3store.open("memory://")
    store, loop = archive.stores.open("s"), []
    loop.append(loop)
    for call in store.get, store.pop, store.__contains__, store.__delitem__, store.setdefault:
        with pytest.raises(TypeError):
            call(1)
    for value, error in [
        (b"x", TypeError),
        ({1}, TypeError),
        (loop, InvalidValueError),
        ({1: "a", "1": "b"}, InvalidValueError),
    ]:
        with pytest.raises(error, match=r"store\['bad'\]"):
            store.update(good=1, bad=value)
    with pytest.raises(TooLargeError):
        store["k" * 4097] = 1
    assert archive.stats().requests == 0


@locks
def test_a_transaction_is_all_or_nothing(store, other, lock):
    store["a"] = 1
    with pytest.raises(ZeroDivisionError), store.transaction(lock=lock):
        store["a"] = 2
        store["b"] = 1 / 0
    with store.transaction(lock=lock):
        store["b"] = store.pop("a") + 1
        assert (dict(store), dict(other)) == ({"b": 2}, {"a": 1})
        with pytest.raises(RuntimeError), store.transaction():
            pass
    other["c"] = 3
    assert dict(other) == {"b": 2, "c": 3}


@pytest.mark.parametrize(
    ("read", "conflicts"),
    [
        (lambda store: store["a"], False),
        (lambda store: store.scan("a"), False),
        (lambda store: "b" in store, False),
        (lambda store: store.update(b="blind"), False),
        (lambda store: store["b"], True),
        (lambda store: store.get("new"), True),
        (len, True),
        (list, True),
    ],
)
def test_only_a_changed_read_is_a_conflict(archive, read, conflicts):
    store = archive.stores.open("s")
    store.update(a=1, b=1)
    try:
        with store.transaction(), ThreadPoolExecutor() as outsider:
            read(store)
            outsider.submit(store.update, b=2, new=1).result()
            store["mine"] = 1
    except ConflictError:
        assert conflicts
    assert ("mine" in store) is not conflicts


def test_a_transaction_outlives_the_segments_of_its_snapshot(store, options):
    with s3store.open(**options) as writer:
        writer.stores.open("s").update({f"k{n}": prose(n) for n in range(200)})
        writer.stores.open("s")["mine"] = "inline, so that replacing it reads no segment"
    with store.transaction():
        store["mine"] = 1
        with s3store.open(**options) as writer:
            writer.stores.open("s").clear()
        assert store.get("k0") is None
    assert dict(store) == {"mine": 1}


def test_the_lock_keeps_writers_out_and_names_its_holder(store, other):
    with store.transaction(lock=True):
        with pytest.raises(ConflictError, match=r"process \d+"):
            other["a"] = 1
        with pytest.raises(ConflictError, match=r"process \d+"), other.transaction(lock=True):
            pass
    other["a"] = 1
    assert store["a"] == 1


def test_transact_and_pop_are_atomic_among_threads(store):
    store.update({f"job{n}": n for n in range(8)})

    def work(_):
        store.transact(lambda store: store.update(n=store.get("n", 0) + 1))
        return [store.pop(f"job{n}", None) for n in range(8)]

    with ThreadPoolExecutor(4) as pool:
        taken = [job for jobs in pool.map(work, range(4)) for job in jobs if job is not None]
    assert (sorted(taken), store["n"]) == ([*range(8)], 4)


def test_list_attach_and_delete(archive):
    @archive.stores.attach("counters")
    def main(request, store):
        store[request] = True
        return store.name

    assert (main("hit"), [*inspect.signature(main).parameters]) == ("counters", ["request"])
    archive.stores.create("empty")
    archive.stores.reserved("hidden")["k"] = b"kept"
    assert [(s.name, s.count) for s in archive.stores.list()] == [("empty", 0), ("counters", 1)]
    assert archive.stores.reserved("hidden")["k"] == b"kept"
    with pytest.raises(ConflictError):
        archive.stores.create("empty")
    archive.stores.delete("counters")
    with pytest.raises(NotFoundError):
        archive.stores.info("counters")


def test_pages(store):
    store.update({f"{'ab'[n % 2]}{n}": n for n in range(7)})
    first = store.page("a", limit=3)
    rest = store.page("a", limit=3, cursor=first.cursor)
    assert ([*first, *rest], rest.cursor) == ([*store.scan("a")], None)
    assert store.page(limit=2).items == [("a0", 0), ("b1", 1)]


def test_a_delete_can_be_conditional(archive, store):
    store["a"] = 1
    seen = archive.stores.info("s").updated_at
    store["b"] = 2
    with pytest.raises(ConflictError):
        archive.stores.delete("s", if_updated_at=seen)
    archive.stores.delete("s", if_updated_at=archive.stores.info("s").updated_at)
    assert dict(store) == {}


def test_overwriting_does_not_grow_the_store():
    archive = s3store.open("memory://")
    store = archive.stores.open("s")
    for n in range(1500):
        store[f"k{n % 100}"] = prose(n, 20_000)
    stored = sum(entry.size for entry in archive._engine.client.objects(""))
    assert store["k99"] == prose(1499, 20_000)
    assert stored < 100 * 20_000
    assert len(keys(archive)) < 20


@locks
def test_a_transaction_refuses_to_delete_or_create_its_store(lock):
    stores = s3store.open("memory://").stores
    store = stores.open("s")
    with store.transaction(lock=lock):
        store["a"] = 1
        for call in stores.delete, stores.create:
            with pytest.raises(RuntimeError, match="inside a transaction"):
                call("s")
    assert dict(store) == {"a": 1}


def test_transactions_can_end_out_of_order():
    stores = s3store.open("memory://").stores

    def generator():
        with stores.open("first").transaction():
            yield

    next(suspended := generator())
    with pytest.raises(ZeroDivisionError), stores.open("s").transaction():
        next(suspended, None)
        stores.open("s")["a"] = 1
        stores.open("s")["b"] = 1 / 0
    assert dict(stores.open("s")) == {}


@locks
def test_a_transaction_is_not_for_two_threads_at_once(lock):
    store = s3store.open("memory://").stores.open("s")
    transaction = store.transaction(lock=lock)
    for n in range(2):
        with transaction, ThreadPoolExecutor() as other:
            store[f"k{n}"] = n
            with pytest.raises(RuntimeError, match="already open"):
                other.submit(transaction.__enter__).result()
    assert dict(store) == {"k0": 0, "k1": 1}


def test_a_write_that_meets_the_end_of_its_transaction_still_lands():
    store = s3store.open("memory://").stores.open("s")
    transaction, arrived, ended = store.transaction(), threading.Event(), threading.Event()

    class SlowForOthers:
        def __enter__(self):
            if threading.current_thread() is not threading.main_thread():
                arrived.set()
                assert ended.wait(60)

        def __exit__(self, *_):
            pass

    transaction.mutex = SlowForOthers()
    with ThreadPoolExecutor() as task:
        with transaction:
            late = task.submit(contextvars.copy_context().run, store.update, late=1)
            assert arrived.wait(60)
        ended.set()
        late.result()
    assert dict(store) == {"late": 1}


def test_transact_refuses_an_async_function():
    async def add(store):
        store["n"] = 1

    with pytest.raises(TypeError, match="aio"):
        s3store.open("memory://").stores.open("s").transact(add)


def test_attach_passes_over_variadic_parameters():
    @s3store.open("memory://").stores.attach("s")
    def main(request, db, **options):
        return request, db.name, options

    assert main(1, fast=True) == (1, "s", {"fast": True})


def test_iteration_gives_the_keys_as_they_were_when_it_began(archive):
    store, keys = archive.stores.open("s"), [f"k{n}" for n in range(200)]
    store.update(dict.fromkeys(keys, "x" * 1000))
    iterator = iter(store)
    store["later"] = store.pop("k100")
    assert [*iterator] == keys
    with store.transaction():
        for key in store:
            store[f"{key}!"] = store.pop(key)
    assert [key.count("!") for key in store] == [1] * 200


def test_iteration_goes_on_when_its_segments_are_gone(options):
    store = s3store.open(**options, cache_bytes=0).stores.open("s")
    store.update({f"k{n}": "x" * 4000 for n in range(400)})
    iterator = iter(store)
    with s3store.open(**options) as other:
        del other.stores.open("s")["k399"]
        assert other.gc().ok
    assert [*iterator] == [f"k{n}" for n in range(399)]


def test_a_transaction_that_iterates_notices_a_new_key(options):
    store, other = (s3store.open(**options).stores.open("s") for _ in range(2))
    store.update(a=1, b=2)
    with pytest.raises(s3store.StaleError), store.transaction():
        store["count"] = sum(1 for _ in store)
        other["c"] = 3
