"""Moving threads and memories in from any of LangGraph's checkpointers and stores."""

import copy
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, IndexConfig, ListNamespacesOp, SearchOp

from s3store import NotFoundError
from s3store.archive import ArchiveLike
from s3store.collections.memories.paths import record_id
from s3store.importing import Database, ImportReport, Job, Options, Record, Target, awaited
from s3store.integrations.langgraph import _backends
from s3store.integrations.langgraph._private import TranscriptRef, TranscriptWrite
from s3store.integrations.langgraph.saver import LangGraphSaver
from s3store.integrations.langgraph.store import LangGraphStore

_PAGE, _ALL = 1000, 2**31 - 1
_plain = JsonPlusSerializer(pickle_fallback=True).dumps_typed
"""Gives equal values equal bytes, which a serializer that encrypts does not."""


def import_from(
    source: BaseCheckpointSaver[Any] | BaseStore | str | os.PathLike[str],
    archive: ArchiveLike = None,
    *,
    threads: Iterable[str] | None = None,
    serde: SerializerProtocol | None = None,
    name: str = "langgraph",
    index: IndexConfig | None = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import a checkpointer's threads, a store's items, or both from a database.

    A database is a SQLite file or a PostgreSQL URL. `threads` narrows the import to those ids.
    `serde` is for `LangGraphSaver`, and `name` and `index` for `LangGraphStore`. By default the
    serializer and the index are the source's own, so what was encrypted stays encrypted.

    >>> from langgraph.checkpoint.memory import InMemorySaver
    >>> from langgraph.graph import START, MessagesState, StateGraph
    >>> builder = StateGraph(MessagesState).add_node("reply", lambda state: {})
    >>> graph = builder.add_edge(START, "reply").compile(checkpointer=(old := InMemorySaver()))
    >>> _ = graph.invoke({"messages": ["Hello"]}, {"configurable": {"thread_id": "t1"}})
    >>> import_from(old, "memory://").counts
    {'thread': 1}
    """
    with Job(source, archive, **options) as job:
        records: list[Record] = []
        location = job.location()
        for each in _opened(job.database(location), serde) if location else [source]:
            if isinstance(each, BaseCheckpointSaver):
                saver = _Saver(job, each, serde)
                ids = [threads] if isinstance(threads, str) else threads
                found = saver.threads() if ids is None else dict.fromkeys(ids)
                records += [Record("thread", str(id), partial(saver.play, id)) for id in found]
            elif not isinstance(each, BaseStore):
                raise job.wrong_source("a checkpointer, a store, a path or a URL")
            elif threads is None:
                records += _memories(job, each, name, index)
        return job.run(records)


aimport_from = awaited(import_from)


def _opened(database: Database, serde: SerializerProtocol | None) -> Iterator[Any]:
    """The database's checkpointer and store. Neither is asked to set its tables up."""
    tables = database.tables("LangGraph data", "checkpoints", "store")
    if database.path:
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.store.sqlite import SqliteStore

        database.connection.isolation_level = None  # The store begins its own transactions.
        saver, store = list[Any]((SqliteSaver, SqliteStore))
    else:
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.store.postgres import PostgresStore

        saver, store = PostgresSaver, PostgresStore
    if "checkpoints" in tables:
        yield saver(database.connection, serde=serde)
    if "store" in tables:
        yield store(database.connection)


def _call(job: Job, source: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Call the sync method, or the async one if the source has only that or belongs to a loop.

    Of a listing of checkpoints, only their places are kept.
    """

    def call(name: str) -> Any:
        result = getattr(source, name)(*args, **kwargs)
        if isinstance(result, AsyncIterator):
            return job.wait(_places_in(result))
        if isinstance(result, Iterator):
            return [saved.config["configurable"] for saved in result]
        return job.wait(result)

    if hasattr(source, "loop") or hasattr(source, "_loop"):
        return call(f"a{method}")
    try:
        return call(method)
    except NotImplementedError:  # A serializer raises it too, for a type that it does not know.
        with suppress(NotImplementedError):
            return call(f"a{method}")
        raise


async def _places_in(listing: AsyncIterator[CheckpointTuple]) -> list[dict[str, Any]]:
    return [saved.config["configurable"] async for saved in listing]


class _Saver:
    """Reads a checkpointer one checkpoint at a time, so that a long thread takes little memory."""

    def __init__(
        self, job: Job, source: BaseCheckpointSaver[Any], serde: SerializerProtocol | None
    ) -> None:
        self._job, self._source, self._serde = job, source, serde or source.serde
        if type(source.serde) is type(self._serde) is JsonPlusSerializer:
            # Objects then pass through as bytes, and keep classes that this process cannot import.
            self._source = copy.copy(source)
            self._source.serde = _backends.without_revival(source.serde)
        self._select = _backends.selector(source)

    def threads(self) -> list[Any]:
        """The id of every thread."""
        if self._select:
            query = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"
            return [id for (id,) in self._job.wait(self._select(query))]
        return [*dict.fromkeys(place["thread_id"] for place in self._read("list", None))]

    def play(self, thread: Any, target: Target) -> None:
        """Write the thread's checkpoints, oldest first, each with its pending writes."""
        saver, paths = LangGraphSaver(target.archive, serde=self._serde), self._task_paths(thread)
        if not (places := self._places(thread)):
            raise NotFoundError("The source has no such thread.")
        for id, namespace in sorted(places):
            place = {"thread_id": thread, "checkpoint_ns": namespace}
            config: RunnableConfig = {"configurable": place | {"checkpoint_id": id}}
            if (saved := self._read("get_tuple", config)) is None:
                continue  # It was pruned just now.
            # Only an error, an interrupt or an answer is ever replaced.
            writes = [
                (task, channel, _plain(value)[1] if channel in WRITES_IDX_MAP else None)
                for task, channel, value in saved.pending_writes or ()
            ]
            time = saved.checkpoint.get("ts")
            if target.step([namespace, id], [time, writes], time):
                parent = (saved.parent_config or {}).get("configurable", {}).get("checkpoint_id")
                checkpoint = saved.checkpoint | {"channel_values": self._values(saved, target)}
                after: RunnableConfig = {"configurable": place | {"checkpoint_id": parent}}
                saver.put(after, checkpoint, saved.metadata, {})
                _put_writes(saver, config, saved, paths)

    def _places(self, thread: Any) -> list[tuple[str, str]]:
        """The id and the namespace of each of the thread's checkpoints."""
        if self._select:
            query = "SELECT checkpoint_id, checkpoint_ns FROM checkpoints WHERE thread_id = {id}"
            return list(self._job.wait(self._select(query, str(thread))))
        listed = self._read("list", {"configurable": {"thread_id": thread}})
        return [(place["checkpoint_id"], place.get("checkpoint_ns", "")) for place in listed]

    def _task_paths(self, thread: Any) -> dict[str, str]:
        """Each task's path, which orders a step's writes. LangGraph's interface leaves it out."""
        if not (self._select and getattr(self._source, "_has_task_path", True)):
            return {}
        query = "SELECT DISTINCT task_id, task_path FROM {writes} WHERE thread_id = {id}"
        return dict(self._job.wait(self._select(query, str(thread))))

    def _read(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(self._job, self._source, method, *args, **kwargs)

    def _values(self, saved: CheckpointTuple, target: Target) -> dict[str, Any]:
        """The channels' values, with the entries that each transcript has gained."""
        values, place = dict(saved.checkpoint["channel_values"]), saved.config["configurable"]
        for channel, ref in values.items():
            if isinstance(ref, TranscriptRef):
                base, namespace = 0, place.get("checkpoint_ns", "")
                with suppress(NotFoundError):
                    log = partial(target.archive.checkpoints.log, namespace=namespace)
                    base = len(log(str(place["thread_id"]), ref.transcript_id))
                if base < ref.head:
                    whole = self._read("get_transcript", config=saved.config, ref=ref)
                    entries = whole.entries[base:]
                    values[channel] = TranscriptWrite(ref.transcript_id, base, ref.head, entries)
        return values


def _put_writes(
    saver: LangGraphSaver, config: RunnableConfig, saved: CheckpointTuple, paths: dict[str, str]
) -> None:
    tasks = defaultdict(list)
    for task, channel, value in saved.pending_writes or ():
        tasks[task].append((channel, value))
    for rank, (task, writes) in enumerate(tasks.items()):
        # Outputs go first, so that their indexes do not depend on whether the task was interrupted.
        writes.sort(key=lambda write: write[0] in WRITES_IDX_MAP)
        saver.put_writes(config, writes, task, paths.get(task, f"{rank:06}"))


def _memories(job: Job, source: BaseStore, name: str, index: IndexConfig | None) -> list[Record]:
    """A record for each of the store's namespaces."""
    index = None if job.dry_run else index or getattr(source, "index_config", None)
    ttl = {"default_ttl": (getattr(source, "ttl_config", None) or {}).get("default_ttl")}
    if not job.dry_run:  # Or the first write to a namespace would have to move 0.1.0's items.
        job.archive.memories.open(name).upgrade()

    def play(namespace: tuple[str, ...], target: Target) -> None:
        store = LangGraphStore(target.archive, name=name, index=index, ttl=ttl)  # type: ignore[arg-type]

        def here(key: str) -> Any:
            found = store.get(namespace, key, refresh_ttl=False)
            return found.value if found else None

        # Pages could skip items, since a store orders them by a time that many may share.
        [found] = _call(job, source, "batch", [SearchOp(namespace, limit=_ALL, refresh_ttl=False)])
        due = [
            item
            for item in found
            if item.namespace == namespace
            and target.item(item.key, item.value, item.updated_at, partial(here, item.key))
        ]
        # An item keeps the time of its first write, so one that has changed is written twice.
        created = [(i.created_at, False, i) for i in due if i.created_at < i.updated_at]
        writes = [*created, *((item.updated_at, True, item) for item in due)]
        for time, is_last, item in sorted(writes, key=lambda write: write[:2]):
            target.at(time)
            if is_last:  # Some embedding models have only async methods.
                job.wait((store.aput if index else store.put)(namespace, item.key, item.value))
            elif here(item.key) is None:
                store.put(namespace, item.key, {}, index=False)

    namespaces: list[tuple[str, ...]] = []
    for offset in count(0, _PAGE):
        [page] = _call(job, source, "batch", [ListNamespacesOp(limit=_PAGE, offset=offset)])
        namespaces += map(tuple, page)
        if len(page) < _PAGE:
            break
    return [Record("memory", record_id(name, n), partial(play, n)) for n in namespaces]
