"""Tasks that wait for a lock hold no thread, so other async calls go on."""

import asyncio
import time
from uuid import uuid4

import pytest

import s3store
from s3store import LeasedError, aio
from s3store.journal import turn, waiting_room
from s3store.runtime import ASYNC_CALLS


@pytest.fixture
def archives():
    """Two opens of one archive, which share no more than two processes do."""
    url = f"memory://{uuid4().hex}"
    return s3store.open(url), s3store.open(url)


async def all_waiting(archive, count):
    lines = archive._engine.waiting_room._lines
    async with asyncio.timeout(60):
        while sum(len(p.members) for line in [*lines.values()] for p in [*line]) != count:
            await asyncio.sleep(0.01)


async def increment(store, _):
    async with store.transaction(lock=True):
        await store.set("n", await store.get("n", 0) + 1)


async def put_in_a_transaction(store, n):
    async with store.transaction():
        await store.set(str(n), n)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wait", "tasks", "keys"),
    [
        (lambda store, n: store.set(str(n), n), 5000, 5000),
        (lambda store, n: store.update(iter([(str(n), n)])), ASYNC_CALLS + 1, ASYNC_CALLS + 1),
        (put_in_a_transaction, ASYNC_CALLS + 1, ASYNC_CALLS + 1),
        (increment, ASYNC_CALLS + 1, 1),
    ],
)
async def test_waiters_take_no_thread_and_only_one_of_them_polls(
    archives, wait, tasks, keys, monkeypatch
):
    monkeypatch.setattr(waiting_room, "_OVERDUE_SECONDS", -1000)  # As on a very busy event loop.
    holder, archive = archives
    store = archive.aio.stores.open("s")
    with holder.stores.open("s").transaction(lock=True):
        waiting = asyncio.gather(*(wait(store, n) for n in range(tasks)))
        await all_waiting(archive, tasks)
        began, reads = time.monotonic(), archive.stats().reads
        await archive.aio.conversations.append("c", "unaffected")
        await aio.call(time.sleep, 0.05)
        assert archive.stats().reads - reads <= 3 + (time.monotonic() - began) * 200
    await waiting
    assert await store.count() == keys and await store.get("n", tasks) == tasks
    with holder.stores.open("s").transaction(lock=True, wait=0):
        assert not archive._engine.waiting_room._lines


@pytest.mark.parametrize("wait", [lambda store, n: store.set(str(n), n), increment])
async def test_cancelled_waiters_leave_the_line_to_those_behind(archives, wait):
    holder, archive = archives
    store = archive.aio.stores.open("s")
    with holder.stores.open("s").transaction(lock=True):
        cancelled = asyncio.gather(*(wait(store, n) for n in range(70)), return_exceptions=True)
        await all_waiting(archive, 70)
        last = asyncio.ensure_future(store.set("last", 1))
        await all_waiting(archive, 71)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert isinstance(cancelled.exception(), asyncio.CancelledError)
        await all_waiting(archive, 1)
    await last
    assert dict(await store.items()) == {"last": 1}


async def test_a_waiter_behind_others_gives_up_in_its_own_time(archives):
    holder, archive = archives
    store = archive.aio.stores.open("s")
    with holder.stores.open("s").transaction(lock=True):
        patient = asyncio.ensure_future(increment(store, 0))
        await all_waiting(archive, 1)
        with pytest.raises(LeasedError, match=r"after 0\.05 s.*leased to process"):
            async with store.transaction(lock=True, wait=0.05):
                pass
    await patient


@pytest.mark.parametrize("wait", [lambda store, n: store.set(str(n), n), increment])
async def test_a_blocking_call_passes_a_task_whose_loop_it_blocks(archives, wait, monkeypatch):
    monkeypatch.setattr(waiting_room, "_OVERDUE_SECONDS", 0.01)
    monkeypatch.setattr(turn, "_LONGEST_SLEEP", 0.01)
    monkeypatch.setattr(turn, "_OFFER_SECONDS", 0.05)
    holder, archive = archives
    store = archive.stores.open("s")
    with holder.stores.open("s").transaction(lock=True):
        task = asyncio.create_task(wait(archive.aio.stores.open("s"), 1))
        await all_waiting(archive, 1)
        await asyncio.sleep(0.05)
    began = time.monotonic()
    store["a"] = 1
    with store.transaction(lock=True):
        store["b"] = 2
    assert time.monotonic() - began < archive.settings.lease_wait / 2
    await task
    assert len(store) == 3
