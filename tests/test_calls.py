"""What a cancelled call may still do, and whose context variables a call's work sees."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from uuid import uuid4

import pytest

import s3store
from s3store import NotFoundError, aio
from s3store.buckets.base import Transient
from s3store.runtime import ASYNC_CALLS

PATIENCE = 30
who = ContextVar("who", default=None)


class Gate:
    """Holds back the next request of one kind that an archive sends to its bucket."""

    def __init__(self, archive, method="swap", error=None):
        self.reached, self.opened = threading.Event(), threading.Event()
        bucket = archive._engine.client.bucket
        real = getattr(bucket, method)

        def held(*args, **kwargs):
            setattr(bucket, method, real)
            self.reached.set()
            assert self.opened.wait(PATIENCE)
            if error:
                raise error
            return real(*args, **kwargs)

        setattr(bucket, method, held)

    async def stops(self, work):
        task = asyncio.ensure_future(work)
        await until(self.reached.is_set)
        return task


class Watched:
    """An `aio.call` whose thread can be seen to end, even after a cancellation."""

    def __init__(self, function, *args, **kwargs):
        self.began, self.ended = threading.Event(), threading.Event()

        def work():
            self.began.set()
            try:
                return function(*args, **kwargs)
            finally:
                self.ended.set()

        self.task = asyncio.ensure_future(aio.call(work))


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def in_line(archive):
    return sum(len(line.waiting) for line in archive._engine.groups._lines.copy().values())


def said(archive):
    return [message.data for message in archive.conversations.messages("c")]


@pytest.fixture
def url():
    return f"memory://{uuid4().hex}"


@pytest.fixture
def archive(url):
    archive = s3store.open(url, artifact_max_bytes=20 << 20)
    archive.conversations.create("c")
    return archive


@pytest.fixture
def other(url, archive):
    return s3store.open(url)


async def test_a_write_cancelled_while_it_waits_for_a_lock_never_lands(archive, other):
    with other.stores.open("s").transaction(lock=True):
        write = Watched(archive.stores.open("s").update, status="old")
        await until(write.began.is_set)
        await cancel(write.task)
    await until(write.ended.is_set)
    assert dict(other.stores.open("s")) == {}


async def test_a_transaction_cancelled_while_its_commit_waits_for_a_lock_never_lands(
    archive, other
):
    store, leaving = archive.aio.stores.open("s"), asyncio.Event()

    async def write():
        async with store.transaction():
            await store.set("status", "old")
            leaving.set()

    with other.stores.open("s").transaction(lock=True):
        task = asyncio.create_task(write())
        await leaving.wait()
        await cancel(task)
    assert await store.count() == 0


async def test_a_write_cancelled_while_it_waits_for_a_thread_never_runs(archive):
    free, ran = threading.Event(), []
    busy = [asyncio.create_task(aio.call(free.wait, PATIENCE)) for _ in range(ASYNC_CALLS)]
    task = asyncio.create_task(aio.call(ran.append, 1))
    await asyncio.sleep(0)
    task.cancel()
    free.set()
    await asyncio.gather(*busy)
    await aio.call(time.sleep, 0.01)
    assert task.cancelled() and not ran


@pytest.mark.parametrize("cancelled", ["leader", "follower"])
async def test_a_group_commits_without_its_cancelled_member(archive, cancelled):
    gate, writes = Gate(archive), {}
    first = await gate.stops(archive.aio.conversations.append("c", "first"))
    for name in ("leader", "follower"):
        writes[name] = asyncio.create_task(archive.aio.conversations.append("c", name))
        await until(lambda: in_line(archive) == len(writes))
    await cancel(writes.pop(cancelled))
    gate.opened.set()
    await asyncio.gather(first, *writes.values())
    assert said(archive) == ["first", *writes]


async def test_a_cancelled_write_is_not_tried_again_after_a_lost_race(archive, other):
    gate = Gate(archive)
    write = Watched(archive.conversations.append, "c", "cancelled")
    await gate.stops(write.task)
    other.conversations.append("c", "winner")
    await cancel(write.task)
    gate.opened.set()
    await until(write.ended.is_set)
    assert said(other) == ["winner"]


@pytest.mark.parametrize(("sent", "stored"), [(False, []), (True, ["cancelled"])])
async def test_a_cancelled_write_goes_out_again_only_to_settle_a_doubt(archive, sent, stored):
    gate = Gate(archive, error=Transient("the connection broke", sent=sent))
    await cancel(await gate.stops(archive.aio.conversations.append("c", "cancelled")))
    gate.opened.set()
    assert said(archive) == stored


@pytest.mark.parametrize(
    "next_call",
    [
        lambda chats: len(chats.messages("new")),
        lambda chats: len(chats.list().items) - 1,
        lambda chats: chats.append("new", "next").conversation_version - 1,
    ],
)
async def test_the_next_call_waits_for_a_commit_that_was_sent(archive, other, next_call):
    gate = Gate(archive)
    await cancel(await gate.stops(archive.aio.conversations.append("new", "cancelled")))
    assert said(archive) == []  # Other records do not wait.
    asyncio.get_running_loop().call_later(0.05, gate.opened.set)
    assert await aio.call(next_call, other.conversations) == 1


async def test_an_unowned_output_that_was_sent_is_settled_before_its_delete(archive):
    gate = Gate(archive, "put")
    await cancel(await gate.stops(archive.aio.outputs.save("o", "text")))
    asyncio.get_running_loop().call_later(0.05, gate.opened.set)
    await archive.aio.outputs.delete("o")
    with pytest.raises(NotFoundError):
        archive.outputs.get("o")


async def test_an_unowned_output_that_was_not_sent_is_not_saved(archive):
    gate = Gate(archive, "put", Transient("the connection was refused", sent=False))
    await cancel(await gate.stops(archive.aio.outputs.save("o", "text")))
    gate.opened.set()
    assert archive.outputs.list().items == []


@pytest.mark.parametrize(("size", "request_"), [(10, "put"), (11 << 20, "put_part")])
async def test_a_cancelled_upload_commits_nothing_and_leaves_nothing(archive, size, request_):
    client = archive._engine.client
    before, gate = [*client.objects("")], Gate(archive, request_)
    write = Watched(archive.artifacts.put, "c", "file", bytes(size))
    await cancel(await gate.stops(write.task))
    gate.opened.set()
    await until(write.ended.is_set)
    archive.close()
    assert ([*client.objects("")], client.unfinished()) == (before, [])


async def test_a_cancelled_call_releases_the_lease_that_its_function_holds(archive, other):
    holding, go_on = threading.Event(), threading.Event()

    def work():
        with archive.conversations.lease("c"):
            holding.set()
            go_on.wait(PATIENCE)
            archive.conversations.append("c", "cancelled")

    call = Watched(work)
    await until(holding.is_set)
    await cancel(call.task)
    go_on.set()
    await until(call.ended.is_set)
    other.conversations.append("c", "next")
    assert said(other) == ["next"]


@pytest.fixture
def ctrl_c():
    """Python's own handler, which a background job starts without."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_write_that_ctrl_c_stopped_is_not_committed_by_its_groups_leader(archive, ctrl_c):
    chats, gate, main = archive.conversations, Gate(archive), threading.get_ident()
    interrupted = threading.Event()

    def interrupt(metadata):
        signal.pthread_kill(main, signal.SIGINT)
        assert interrupted.wait(PATIENCE)
        return {}

    def when_in_line(count, then):
        while in_line(archive) < count:
            time.sleep(0.002)
        time.sleep(0.02)
        then()

    with ThreadPoolExecutor(3) as pool:
        pool.submit(chats.append, "c", "first")
        assert gate.reached.wait(PATIENCE)
        leader = pool.submit(chats.update, "c", interrupt)
        when_in_line(1, lambda: pool.submit(when_in_line, 2, gate.opened.set))
        with pytest.raises(KeyboardInterrupt):
            chats.append("c", "interrupted")
        interrupted.set()
        leader.result(PATIENCE)
    assert said(archive) == ["first"]


async def test_each_change_in_a_group_sees_its_own_callers_context(archive):
    async def write(name):
        who.set(name)
        await archive.aio.conversations.update("c", lambda old: old | {name: who.get()})

    gate, names = Gate(archive), [f"task {n}" for n in range(40)]
    first = await gate.stops(archive.aio.conversations.append("c", "first"))
    writes = asyncio.gather(*map(write, names))
    await until(lambda: in_line(archive) == 40)
    gate.opened.set()
    await asyncio.gather(first, writes)
    assert archive.conversations.get("c").metadata == {name: name for name in names}


async def test_jobs_on_the_pool_and_progress_callbacks_see_the_callers_context(archive):
    barrier, seen = threading.Barrier(4, timeout=PATIENCE), []
    who.set("me")
    jobs = archive._engine.runtime.map(lambda _: (barrier.wait(), who.get())[1], range(4))
    await archive.aio.check(progress=lambda done, total: seen.append(who.get()))
    assert {*jobs} == {*seen} == {"me"}
