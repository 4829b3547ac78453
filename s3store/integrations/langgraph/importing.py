"""Moving threads and memories in from any of LangGraph's checkpointers and stores."""

import copy
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, IndexConfig

from s3store import ConflictError, NotFoundError
from s3store.archive import ArchiveLike
from s3store.importing import Database, ImportReport, Job, Options, Record, Target, awaited
from s3store.integrations.langgraph import _backends
from s3store.integrations.langgraph._import_store import StoreReader
from s3store.integrations.langgraph._private import TranscriptRef, TranscriptWrite
from s3store.integrations.langgraph.saver import LangGraphSaver
from s3store.readable.langgraph import DELTA_COUNTERS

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
        sources, has_vectors = (
            _opened(job.database(location), serde) if location else ([source], False)
        )
        for each in sources:
            if isinstance(each, BaseCheckpointSaver):
                saver = _SaverReader(job, each, serde)
                ids = [threads] if isinstance(threads, str) else threads
                found = saver.threads() if ids is None else dict.fromkeys(ids)
                records += [Record("thread", str(id), partial(saver.play, id)) for id in found]
            elif not isinstance(each, BaseStore):
                raise job.wrong_source("a checkpointer, a store, a path or a URL")
            elif threads is None:
                records += StoreReader(job, each, name, index, has_vectors).records()
        return job.run(records)


aimport_from = awaited(import_from)


def _opened(database: Database, serde: SerializerProtocol | None) -> tuple[list[Any], bool]:
    """The database's checkpointer and store, and whether the store has vectors.

    Their `setup` is not called, since it would write.
    """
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
    sources = [saver(database.connection, serde=serde)] if "checkpoints" in tables else []
    sources += [store(database.connection)] if "store" in tables else []
    return sources, "store_vectors" in tables


class _SaverReader:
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
        skipped: set[tuple[Any, str]] = set()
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
                if (parent, namespace) in skipped and saved.metadata.get(DELTA_COUNTERS):
                    _require_parent(target, str(thread), namespace, parent)
                checkpoint = saved.checkpoint | {"channel_values": self._values(saved, target)}
                after: RunnableConfig = {"configurable": place | {"checkpoint_id": parent}}
                saver.put(after, checkpoint, saved.metadata, {})
                _put_writes(saver, config, saved, paths)
            else:
                skipped.add((id, namespace))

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
        return _backends.call(self._job, self._source, method, *args, **kwargs)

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


def _require_parent(target: Target, thread: str, namespace: str, parent: Any) -> None:
    """Raise `ConflictError` if `gc` has pruned the parent that a `DeltaChannel` is built on."""
    try:
        target.archive.checkpoints.get(thread, parent, namespace=namespace)
    except NotFoundError:
        raise ConflictError(
            f"The source has branched from the checkpoint {parent}, which was pruned here. "
            "Delete the thread here, and import it with what was deleted included."
        ) from None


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
