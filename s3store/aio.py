"""`archive.aio`: the same collections with `await`. Each call runs its twin on a thread.

A cancelled call starts no new commit, and releases its lease. A commit that it had already sent
may land, and this process's next call on that record waits to see whether it does.
"""

import asyncio
import contextvars
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from s3store import calls
from s3store.archive import Archive
from s3store.collections import stores
from s3store.collections._transaction import StaleReadError
from s3store.collections.artifacts import Artifacts
from s3store.collections.checkpoints import Checkpoints
from s3store.collections.conversations import Conversations
from s3store.collections.outputs import Outputs
from s3store.collections.plans import Plans
from s3store.collections.runs import Runs
from s3store.collections.stores import Store, Stores
from s3store.journal.lease import Block
from s3store.names import Id
from s3store.runtime import Runtime
from s3store.upkeep.retention import Retention

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

_END: Any = object()


_REAL = Runtime()
_runtime = contextvars.ContextVar("runtime", default=_REAL)
"""Where async calls get their threads. The simulation puts its own here."""
_holds_lock = contextvars.ContextVar("holds_lock", default=False)


class _Job(asyncio.Future[R]):
    """Blocking work that has been handed to a thread. Cancelling the future cancels the call."""

    def __init__(self, work: Callable[[], R]) -> None:
        super().__init__()
        self.call = calls.Call()
        run = functools.partial(contextvars.copy_context().run, self._run, work)
        # The holder of a lock never queues for a thread, or those who wait could starve it.
        _runtime.get().offload(run, at_once=_holds_lock.get())

    def cancel(self, msg: Any = None) -> bool:
        self.call.cancel()  # At once, whereas a callback would wait for the loop's next turn.
        return super().cancel(msg)

    def _run(self, work: Callable[[], R]) -> None:
        try:
            finish = functools.partial(self.set_result, self.call.run(work))
        except StopIteration as error:  # A future refuses to carry it, and would never finish.
            finish = functools.partial(self.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            finish = functools.partial(self.set_exception, error)
        with suppress(RuntimeError):  # The loop has been closed.
            self.get_loop().call_soon_threadsafe(lambda: self.done() or finish())


async def call(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run blocking code on a thread, with the caller's leases, transactions and context variables.

    Once the call is cancelled, the code's next request to an archive raises a `BaseException`.
    """

    def work() -> R:
        calls.current().check()
        return function(*args, **kwargs)

    return await _Job(work)


async def each(items: Iterator[R]) -> AsyncIterator[R]:
    """Go through a blocking iterator."""
    while (item := await call(next, items, _END)) is not _END:
        yield item


async def _to_the_end(work: Callable[[], None]) -> None:
    """Await work that cleans up after itself if it is cancelled, and only then raise that."""
    job, cancelled = _Job(work), None
    while not job.done():
        try:
            await asyncio.wait([job])
        except asyncio.CancelledError as error:
            cancelled = error
            job.call.cancel()
    if cancelled:
        job.exception()
        raise cancelled
    job.result()


@asynccontextmanager
async def _entered(block: Block[R]) -> AsyncIterator[R]:
    opened, failed, held_before = False, True, _holds_lock.get()

    def open() -> None:
        nonlocal opened
        block.open()
        opened = True

    try:
        try:
            await _to_the_end(open)
        finally:
            _holds_lock.set(held_before or block.locks)
        value = block.bind()
        try:
            yield value
        finally:
            block.unbind()
        failed = False
    finally:
        try:
            if opened:
                await _to_the_end(lambda: block.close(failed))
        finally:
            # Not `reset`: an abandoned generator is closed in another context.
            _holds_lock.set(held_before)


class _Twin(Generic[S]):
    def __init__(self, sync: S) -> None:
        self.sync = sync


def _awaited(
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def twin(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await call(method, self.sync, *args, **kwargs)

    return twin


def _iterated(
    method: Callable[Concatenate[S, P], Iterator[R]],
) -> Callable[Concatenate[_Twin[S], P], AsyncIterator[R]]:
    @functools.wraps(method)
    def twin(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[R]:
        return each(method(self.sync, *args, **kwargs))

    return twin


def _blocked(
    method: Callable[Concatenate[S, P], Block[R]],
) -> Callable[Concatenate[_Twin[S], P], AbstractAsyncContextManager[R]]:
    @functools.wraps(method)
    def twin(
        self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs
    ) -> AbstractAsyncContextManager[R]:
        return _entered(method(self.sync, *args, **kwargs))

    return twin


class AsyncArtifacts(_Twin[Artifacts]):
    put = _awaited(Artifacts.put)
    put_file = _awaited(Artifacts.put_file)
    get = _awaited(Artifacts.get)
    get_file = _awaited(Artifacts.get_file)
    info = _awaited(Artifacts.info)
    list = _awaited(Artifacts.list)
    versions = _awaited(Artifacts.versions)
    delete = _awaited(Artifacts.delete)
    url = _awaited(Artifacts.url)


class AsyncCheckpoints(_Twin[Checkpoints]):
    save = _awaited(Checkpoints.save)
    get = _awaited(Checkpoints.get)
    add_writes = _awaited(Checkpoints.add_writes)
    log = _awaited(Checkpoints.log)
    thread = _awaited(Checkpoints.thread)
    fork = _awaited(Checkpoints.fork)
    prune = _awaited(Checkpoints.prune)
    remove = _awaited(Checkpoints.remove)
    delete = _awaited(Checkpoints.delete)
    list = _awaited(Checkpoints.list)
    lineage = _iterated(Checkpoints.lineage)
    history = _iterated(Checkpoints.history)
    iter = _iterated(Checkpoints.iter)
    lease = _blocked(Checkpoints.lease)


class AsyncConversations(_Twin[Conversations]):
    append = _awaited(Conversations.append)
    extend = _awaited(Conversations.extend)
    replace = _awaited(Conversations.replace)
    messages = _awaited(Conversations.messages)
    read = _awaited(Conversations.read)
    message = _awaited(Conversations.message)
    set_part = _awaited(Conversations.set_part)
    set_data = _awaited(Conversations.set_data)
    rewind = _awaited(Conversations.rewind)
    dropped = _awaited(Conversations.dropped)
    locate = _awaited(Conversations.locate)
    pop = _awaited(Conversations.pop)
    create = _awaited(Conversations.create)
    update = _awaited(Conversations.update)
    get = _awaited(Conversations.get)
    fork = _awaited(Conversations.fork)
    delete = _awaited(Conversations.delete)
    list = _awaited(Conversations.list)
    iter = _iterated(Conversations.iter)
    lease = _blocked(Conversations.lease)

    def store(self, conversation_id: Id) -> "AsyncStore":
        """The store that the conversation owns. This makes no request."""
        return AsyncStore(self.sync.store(conversation_id))


class AsyncOutputs(_Twin[Outputs]):
    save = _awaited(Outputs.save)
    save_file = _awaited(Outputs.save_file)
    truncate = _awaited(Outputs.truncate)
    get = _awaited(Outputs.get)
    get_file = _awaited(Outputs.get_file)
    read = _awaited(Outputs.read)
    info = _awaited(Outputs.info)
    delete = _awaited(Outputs.delete)
    cleanup = _awaited(Outputs.cleanup)
    list = _awaited(Outputs.list)
    iter = _iterated(Outputs.iter)


class AsyncPlans(_Twin[Plans]):
    save = _awaited(Plans.save)
    get = _awaited(Plans.get)
    find = _awaited(Plans.find)
    delete = _awaited(Plans.delete)
    list = _awaited(Plans.list)
    iter = _iterated(Plans.iter)


class AsyncRetention(_Twin[Retention]):
    get = _awaited(Retention.get)
    set = _awaited(Retention.set)
    clear = _awaited(Retention.clear)
    hold = _awaited(Retention.hold)
    release = _awaited(Retention.release)
    holds = _awaited(Retention.holds)
    kept = _awaited(Retention.kept)
    kept_bytes = _awaited(Retention.kept_bytes)
    kept_file = _awaited(Retention.kept_file)


class AsyncRuns(_Twin[Runs]):
    save = _awaited(Runs.save)
    update = _awaited(Runs.update)
    upsert = _awaited(Runs.upsert)
    get = _awaited(Runs.get)
    add_tool_call = _awaited(Runs.add_tool_call)
    tool_calls = _awaited(Runs.tool_calls)
    set_value = _awaited(Runs.set_value)
    value = _awaited(Runs.value)
    delete = _awaited(Runs.delete)
    list = _awaited(Runs.list)
    history = _iterated(Runs.history)
    iter = _iterated(Runs.iter)
    lease = _blocked(Runs.lease)


class AsyncStore(_Twin[Store]):
    """`await` has no subscripts, so `store[key] = value` is `await store.set(key, value)`."""

    set = _awaited(Store.__setitem__)
    delete = _awaited(Store.__delitem__)
    contains = _awaited(Store.__contains__)
    count = _awaited(Store.__len__)
    keys = _awaited(Store.keys)
    items = _awaited(Store.items)
    values = _awaited(Store.values)
    scan = _awaited(Store.scan)
    page = _awaited(Store.page)
    update = _awaited(Store.update)
    setdefault = _awaited(Store.setdefault)
    pop = _awaited(Store.pop)
    popitem = _awaited(Store.popitem)
    clear = _awaited(Store.clear)
    transaction = _blocked(Store.transaction)

    async def get(self, key: str, default: Any = None) -> Any:
        return await call(lambda: self.sync.get(key, default))

    async def transact(self, function: Callable[[Self], Awaitable[R]]) -> R:
        """Await `function(store)` in a transaction, again until it meets no conflict."""
        async for _ in each(self.sync._attempts()):
            with suppress(StaleReadError):
                async with self.transaction():
                    return await function(self)
        raise self.sync._contended()


class AsyncStores(_Twin[Stores]):
    info = _awaited(Stores.info)
    delete = _awaited(Stores.delete)
    list = _awaited(Stores.list)
    iter = _iterated(Stores.iter)

    def open(self, name: Id) -> AsyncStore:
        return AsyncStore(self.sync.open(name))

    def reserved(self, name: Id) -> AsyncStore:
        return AsyncStore(self.sync.reserved(name))

    async def create(self, name: Id) -> AsyncStore:
        return AsyncStore(await call(self.sync.create, name))

    def attach(self, name: Id) -> Callable[[Callable[..., R]], Callable[..., R]]:
        return functools.partial(stores.attach, self.open(name))


class AsyncArchive(_Twin[Archive]):
    def __init__(self, sync: Archive) -> None:
        super().__init__(sync)
        self.artifacts = AsyncArtifacts(sync.artifacts)
        self.checkpoints = AsyncCheckpoints(sync.checkpoints)
        self.conversations = AsyncConversations(sync.conversations)
        self.outputs = AsyncOutputs(sync.outputs)
        self.plans = AsyncPlans(sync.plans)
        self.retention = AsyncRetention(sync.retention)
        self.runs = AsyncRuns(sync.runs)
        self.stores = AsyncStores(sync.stores)

    exists = _awaited(Archive.exists)
    scopes = _awaited(Archive.scopes)
    gc = _awaited(Archive.gc)
    erase = _awaited(Archive.erase)
    check = _awaited(Archive.check)
    doctor = _awaited(Archive.doctor)
    du = _awaited(Archive.du)
    copy = _awaited(Archive.copy)
    export = _awaited(Archive.export)
    close = _awaited(Archive.close)

    def scope(self, *names: Id) -> "AsyncArchive":
        return self.sync.scope(*names).aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
