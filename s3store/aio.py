"""`archive.aio`: the same collections with `await`. Each call runs its sync twin on a thread."""

import asyncio
import functools
import inspect
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from datetime import datetime
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, get_args

from s3store import awaiting
from s3store.archive import Archive
from s3store.awaiting import call as call
from s3store.awaiting import each as each
from s3store.buckets.counters import Stats
from s3store.collections import stores
from s3store.collections._following import Follower
from s3store.collections._transaction import StaleReadError, attempts, contended
from s3store.collections.artifacts import Artifacts
from s3store.collections.checkpoints import Checkpoints
from s3store.collections.conversations import Conversations
from s3store.collections.memories import Memories, MemoryStore
from s3store.collections.outputs import Outputs
from s3store.collections.plans import Plans
from s3store.collections.runs import Runs
from s3store.collections.stores import Store, Stores
from s3store.collections.workspaces import Workspace, Workspaces
from s3store.journal.engine import Engine
from s3store.journal.lease import Block
from s3store.names import Id
from s3store.readable import ReadableMessage
from s3store.runtime import Runtime
from s3store.settings import Settings
from s3store.upkeep.retention import Retention
from s3store.upkeep.trash import Trash

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
S_co = TypeVar("S_co", covariant=True)


class _Twin(Generic[S_co]):
    def __init__(self, sync: S_co) -> None:
        self.sync = sync

    @property
    def settings(self) -> Settings:
        """The settings with which the archive was opened."""
        return self._engine.settings

    @property
    def _engine(self) -> Engine:
        sync: Any = self.sync
        engine: Engine = sync._journal.engine if isinstance(sync, Store) else sync._engine
        return engine

    @property
    def _runtime(self) -> Runtime:
        """Each archive has threads of its own, so that one whose server hangs stalls no other."""
        return self._engine.runtime


def _awaited(
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def twin(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await awaiting.run(self._runtime, lambda: method(self.sync, *args, **kwargs))

    return twin


def _in_turn(
    method: Callable[Concatenate[Store, P], R],
) -> Callable[Concatenate[_Twin[Store], P], Coroutine[Any, Any, R]]:
    """For a method whose one commit may wait for a lock. It is called again after the wait."""

    @functools.wraps(method)
    async def twin(self: _Twin[Store], /, *args: P.args, **kwargs: P.kwargs) -> R:
        store = self.sync
        return await awaiting.run_in_turn(store._journal, lambda: method(store, *args, **kwargs))

    return twin


def _iterated(
    method: Callable[Concatenate[S, P], Iterator[R]],
) -> Callable[Concatenate[_Twin[S], P], AsyncIterator[R]]:
    @functools.wraps(method)
    def twin(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[R]:
        return awaiting.iterate(self._runtime, method(self.sync, *args, **kwargs))

    item = get_args(method.__annotations__["return"]) or Any
    _says_it_returns(twin, types.GenericAlias(AsyncIterator, item))
    return twin


def _blocked(
    method: Callable[Concatenate[S, P], Block[R]],
) -> Callable[Concatenate[_Twin[S], P], AbstractAsyncContextManager[R]]:
    @functools.wraps(method)
    def twin(
        self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs
    ) -> AbstractAsyncContextManager[R]:
        return awaiting.entered(method(self.sync, *args, **kwargs))

    _says_it_returns(twin, AbstractAsyncContextManager[None])
    return twin


def _says_it_returns(twin: Any, result: object) -> None:
    """Correct the result in a copied signature, for `help` and for editors."""
    twin.__signature__ = inspect.signature(twin).replace(return_annotation=result)
    twin.__annotations__ = twin.__annotations__ | {"return": result}


class AsyncArtifacts(_Twin[Artifacts]):
    """`archive.artifacts`, with `await`."""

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
    """`archive.checkpoints`, with `await`."""

    save = _awaited(Checkpoints.save)
    get = _awaited(Checkpoints.get)
    add_writes = _awaited(Checkpoints.add_writes)
    page = _awaited(Checkpoints.page)
    steps = _awaited(Checkpoints.steps)
    step = _awaited(Checkpoints.step)
    tasks = _awaited(Checkpoints.tasks)
    parents = _awaited(Checkpoints.parents)
    decoded = _awaited(Checkpoints.decoded)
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
    """`archive.conversations`, with `await`."""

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


class AsyncMemoryStore(_Twin[MemoryStore]):
    """A memory store, with `await`."""

    write = _awaited(MemoryStore.write)
    get = _awaited(MemoryStore.get)
    search = _awaited(MemoryStore.search)
    namespaces = _awaited(MemoryStore.namespaces)
    expire = _awaited(MemoryStore.expire)
    upgrade = _awaited(MemoryStore.upgrade)

    @property
    def name(self) -> str:
        """The name under which the store was opened."""
        return self.sync.name


class AsyncMemories(_Twin[Memories]):
    """`archive.memories`, with `await`."""

    info = _awaited(Memories.info)
    list = _awaited(Memories.list)
    iter = _iterated(Memories.iter)

    def open(self, name: Id) -> AsyncMemoryStore:
        """The memory store of that name. Makes no request."""
        return AsyncMemoryStore(self.sync.open(name))


class AsyncOutputs(_Twin[Outputs]):
    """`archive.outputs`, with `await`."""

    save = _awaited(Outputs.save)
    save_file = _awaited(Outputs.save_file)
    truncate = _awaited(Outputs.truncate)
    get = _awaited(Outputs.get)
    get_file = _awaited(Outputs.get_file)
    read = _awaited(Outputs.read)
    read_bytes = _awaited(Outputs.read_bytes)
    grep = _awaited(Outputs.grep)
    info = _awaited(Outputs.info)
    delete = _awaited(Outputs.delete)
    cleanup = _awaited(Outputs.cleanup)
    list = _awaited(Outputs.list)
    iter = _iterated(Outputs.iter)


class AsyncPlans(_Twin[Plans]):
    """`archive.plans`, with `await`."""

    save = _awaited(Plans.save)
    get = _awaited(Plans.get)
    find = _awaited(Plans.find)
    delete = _awaited(Plans.delete)
    list = _awaited(Plans.list)
    iter = _iterated(Plans.iter)


class AsyncRetention(_Twin[Retention]):
    """`archive.retention`, with `await`."""

    get = _awaited(Retention.get)
    set = _awaited(Retention.set)
    clear = _awaited(Retention.clear)
    hold = _awaited(Retention.hold)
    release = _awaited(Retention.release)
    holds = _awaited(Retention.holds)
    kept = _awaited(Retention.kept)
    kept_bytes = _awaited(Retention.kept_bytes)
    kept_file = _awaited(Retention.kept_file)


class AsyncTrash(_Twin[Trash]):
    """`archive.trash`, with `await`."""

    restore = _awaited(Trash.restore)
    empty = _awaited(Trash.empty)
    list = _awaited(Trash.list)


class AsyncRuns(_Twin[Runs]):
    """`archive.runs`, with `await`."""

    save = _awaited(Runs.save)
    update = _awaited(Runs.update)
    upsert = _awaited(Runs.upsert)
    get = _awaited(Runs.get)
    details = _awaited(Runs.details)
    add_tool_call = _awaited(Runs.add_tool_call)
    tool_calls = _awaited(Runs.tool_calls)
    add_model_call = _awaited(Runs.add_model_call)
    model_calls = _awaited(Runs.model_calls)
    set_value = _awaited(Runs.set_value)
    value = _awaited(Runs.value)
    delete = _awaited(Runs.delete)
    list = _awaited(Runs.list)
    history = _iterated(Runs.history)
    page = _awaited(Runs.page)
    iter = _iterated(Runs.iter)
    lease = _blocked(Runs.lease)


class AsyncStore(_Twin[Store]):
    """A `Store`, with `await`.

    Operators cannot be awaited, so `store[key] = value`, `del`, `in` and `len` are the methods
    `set`, `delete`, `contains` and `count`.
    """

    set = _in_turn(Store.__setitem__)
    set.__doc__ = "Store `value` under `key`."
    delete = _in_turn(Store.__delitem__)
    delete.__doc__ = "Remove `key`. Raises `KeyError` if it is not there."
    contains = _awaited(Store.__contains__)
    contains.__doc__ = "Whether the store has `key`."
    count = _awaited(Store.__len__)
    count.__doc__ = "The number of items."
    set_json = _in_turn(Store.set_json)
    get_text = _awaited(Store.get_text)
    keys = _awaited(Store.keys)
    items = _awaited(Store.items)
    values = _awaited(Store.values)
    scan = _awaited(Store.scan)
    page = _awaited(Store.page)
    setdefault = _in_turn(Store.setdefault)
    pop = _in_turn(Store.pop)
    popitem = _in_turn(Store.popitem)
    clear = _in_turn(Store.clear)
    transaction = _blocked(Store.transaction)

    @property
    def name(self) -> str:
        """The name under which the store was opened."""
        return self.sync.name

    async def get(self, key: str, default: Any = None) -> Any:
        """The value under `key`, or `default` if there is none."""
        return await awaiting.run(self._runtime, lambda: self.sync.get(key, default))

    async def update(self, other: Any = (), /, **more: Any) -> None:
        """Set all these items in one commit. The arguments are those of `dict.update`."""
        if isinstance(other, Iterator):  # The update is begun again after a wait.
            other = await awaiting.run(self._runtime, functools.partial(list, other))
        await awaiting.run_in_turn(self.sync._journal, lambda: self.sync.update(other, **more))

    async def transact(self, function: Callable[[Self], Awaitable[R]]) -> R:
        """Await `function(store)` in a transaction, again until it meets no conflict."""
        for pause, transaction in attempts(self.sync._journal):
            await asyncio.sleep(pause)
            with suppress(StaleReadError):
                async with awaiting.entered(transaction):
                    return await function(self)
        raise contended(self.sync._journal)


class AsyncStores(_Twin[Stores]):
    """`archive.stores`, with `await`."""

    info = _awaited(Stores.info)
    list = _awaited(Stores.list)
    iter = _iterated(Stores.iter)

    def open(self, name: Id) -> AsyncStore:
        """The store of that name. Makes no request: a store exists from its first write."""
        return AsyncStore(self.sync.open(name))

    def reserved(self, name: Id) -> AsyncStore:
        """A store for an integration's own data: not listed, and its values keep their types."""
        return AsyncStore(self.sync.reserved(name))

    async def create(self, name: Id) -> AsyncStore:
        """Make an empty store. Raises `ConflictError` if it exists."""
        journal = self.sync._journal(name)
        return AsyncStore(await awaiting.run_in_turn(journal, lambda: self.sync.create(name)))

    async def delete(self, name: Id, *, if_updated_at: datetime | None = None) -> None:
        """Like `Stores.delete`, with `await`."""
        delete = functools.partial(self.sync.delete, name, if_updated_at=if_updated_at)
        await awaiting.run_in_turn(self.sync._journal(name), delete)

    def attach(self, name: Id) -> Callable[[Callable[..., R]], Callable[..., R]]:
        """A decorator that passes the async store as a function's `store` or last parameter."""
        return functools.partial(stores.attach, self.open(name))


class AsyncWorkspace(_Twin[Workspace]):
    """A `Workspace`, with `await`."""

    snapshot = _awaited(Workspace.snapshot)
    restore = _awaited(Workspace.restore)
    snapshots = _awaited(Workspace.snapshots)
    prune = _awaited(Workspace.prune)
    read = _awaited(Workspace.read)
    read_many = _awaited(Workspace.read_many)
    read_file = _awaited(Workspace.read_file)
    info = _awaited(Workspace.info)
    glob = _awaited(Workspace.glob)
    grep = _awaited(Workspace.grep)
    write = _awaited(Workspace.write)
    write_many = _awaited(Workspace.write_many)
    write_file = _awaited(Workspace.write_file)
    edit = _awaited(Workspace.edit)
    delete = _awaited(Workspace.delete)
    list = _awaited(Workspace.list)


class AsyncWorkspaces(_Twin[Workspaces]):
    """`archive.workspaces`, with `await`."""

    def open(self, conversation_id: Id) -> AsyncWorkspace:
        """The conversation's workspace. Makes no request."""
        return AsyncWorkspace(self.sync.open(conversation_id))


class AsyncArchive(_Twin[Archive]):
    """An archive with `await`. Get one from `archive.aio`; `sync` leads back.

    >>> import asyncio, s3store
    >>> chats = s3store.open("memory://").aio.conversations
    >>> asyncio.run(chats.append("c1", "Hello")).data
    'Hello'
    """

    def __init__(self, sync: Archive) -> None:
        super().__init__(sync)
        self.artifacts = AsyncArtifacts(sync.artifacts)
        self.checkpoints = AsyncCheckpoints(sync.checkpoints)
        self.conversations = AsyncConversations(sync.conversations)
        self.memories = AsyncMemories(sync.memories)
        self.outputs = AsyncOutputs(sync.outputs)
        self.plans = AsyncPlans(sync.plans)
        self.retention = AsyncRetention(sync.retention)
        self.runs = AsyncRuns(sync.runs)
        self.stores = AsyncStores(sync.stores)
        self.trash = AsyncTrash(sync.trash)
        self.workspaces = AsyncWorkspaces(sync.workspaces)

    exists = _awaited(Archive.exists)
    scopes = _awaited(Archive.scopes)
    readable = _awaited(Archive.readable)
    excerpt = _awaited(Archive.excerpt)
    gc = _awaited(Archive.gc)
    erase = _awaited(Archive.erase)
    search = _awaited(Archive.search)
    index = _awaited(Archive.index)
    indexed_as_of = _awaited(Archive.indexed_as_of)
    check = _awaited(Archive.check)
    doctor = _awaited(Archive.doctor)
    du = _awaited(Archive.du)
    copy = _awaited(Archive.copy)
    export = _awaited(Archive.export)
    sql = _awaited(Archive.sql)
    close = _awaited(Archive.close)

    @property
    def url(self) -> str:
        """Where the archive is. Its scopes have the same URL."""
        return self.sync.url

    @property
    def scope_names(self) -> tuple[str, ...]:
        """The names of the scopes from the root down to this one; empty at the root."""
        return self.sync.scope_names

    def stats(self) -> Stats:
        """Requests, bytes, retries and conflicts since `open`, over all scopes."""
        return self.sync.stats()

    def scope(self, *names: Id) -> "AsyncArchive":
        """An archive under its own prefix, such as one tenant's or user's. Makes no request."""
        return self.sync.scope(*names).aio

    def follow(
        self,
        id: Id,
        *,
        kind: str | None = None,
        after: Id | None = None,
        timeout: float | None = None,
        subgraphs: bool = False,
    ) -> AsyncIterator[ReadableMessage]:
        """Like `Archive.follow`, with `async for`. It holds no thread between its polls."""
        follower = Follower(self._engine, self.sync._scope, id, kind, after, timeout, subgraphs)

        async def messages() -> AsyncIterator[ReadableMessage]:
            while True:
                for message in await awaiting.run(self._runtime, follower.poll):
                    yield message
                if (pause := follower.pause()) is None:
                    return
                await asyncio.sleep(pause)

        return messages()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
