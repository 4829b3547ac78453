"""LangGraph's checkpointer, on `archive.checkpoints`."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    TranscriptConflictError,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import (
    ERROR,
    INTERRUPT,
    _Transcript,
    _TranscriptEntry,
    _TranscriptRef,
    _TranscriptWrite,
)

from s3store import (
    Archive,
    ConflictError,
    InvalidValueError,
    LogTakenError,
    LogWrite,
    NotFoundError,
    aio,
)
from s3store import Checkpoint as Saved
from s3store.archive import as_archive
from s3store.integrations.langgraph._values import dump, dump_channel, load

_FRAMEWORK = "langgraph"
_DELTA_COUNTERS = "counters_since_delta_snapshot"


class LangGraphSaver(BaseCheckpointSaver[int]):
    """Pass it to `compile(checkpointer=...)`. It serves sync and async graphs.

    `linger` is how many seconds a task's writes wait to share a request with their step's
    checkpoint. Both return only when they are durable.
    """

    def __init__(
        self,
        archive: Archive | str | os.PathLike[str] | None = None,
        *,
        serde: SerializerProtocol | None = None,
        linger: float = 0.01,
    ) -> None:
        super().__init__(serde=serde)
        self.archive, self.linger = as_archive(archive), linger
        self._delta_channels: set[str] = set()  # Only a checkpoint's metadata tells which they are.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = _place(config)
        try:
            id = get_checkpoint_id(config) or None
            saved = self.archive.checkpoints.get(thread, id, namespace=namespace)
        except NotFoundError:
            return None
        self._delta_channels.update(saved.metadata.get(_DELTA_COUNTERS) or ())
        return self._tuple(saved)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        given = (config or {}).get("configurable", {})
        namespace, id = given.get("checkpoint_ns"), given.get("checkpoint_id")
        mark = get_checkpoint_id(before) if before else None
        limit = None if limit is None else max(limit, 0)
        wanted = (filter or {}).items()
        threads = [str(given["thread_id"])] if "thread_id" in given else self._threads()
        most = None if wanted or id else limit
        found = (
            self._tuple(saved)
            for thread in threads
            for saved in self._history(thread, namespace, mark, most)
            if (not id or saved.id == id)
            and all(load(self.serde, saved.metadata.get(key)) == value for key, value in wanted)
        )
        return islice(found, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace = _place(config)
        parent = get_checkpoint_id(config) or None
        values, transcripts = self._dump_channels(checkpoint, (thread, namespace))
        frame = {key: value for key, value in checkpoint.items() if key != "channel_values"}
        labels = get_serializable_checkpoint_metadata(config, metadata)
        deltas = metadata.get("counters_since_delta_snapshot") or {}
        self._delta_channels.update(deltas)
        # Such a channel is rebuilt from the writes of the ancestors, back to its last snapshot.
        replays = any(c in checkpoint["channel_versions"] and c not in values for c in deltas)
        extends = _extends_thread(config) and metadata.get("source") != "fork"
        try:
            self.archive.checkpoints.save(
                thread,
                checkpoint["id"],
                {**dump(self.serde, frame, public=True), "channel_values": values},
                parent=parent,
                namespace=namespace,
                metadata={
                    key: dump(self.serde, value, public=key == _DELTA_COUNTERS)
                    for key, value in labels.items()
                },
                if_latest=(parent or "") if extends else None,
                needs_parent=replays,
                check_parent=replays,
                logs=transcripts,
                framework=_FRAMEWORK,
            )
        except LogTakenError as error:
            raise TranscriptConflictError(str(error)) from error
        return _config(config["configurable"]["thread_id"], namespace, checkpoint["id"])

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, namespace = _place(config)
        rows = {
            (task_id, WRITES_IDX_MAP.get(channel, index)): {
                "path": task_path,
                "channel": channel,
                "value": dump(self.serde, value),
            }
            for index, (channel, value) in enumerate(writes)
        }
        given, channels = config["configurable"], {channel for channel, _ in writes}
        durability = given.get("__pregel_durability")
        at_exit = durability == "exit"
        # No checkpoint follows a pause or a failure, and LangGraph holds one back for delta writes.
        held_back = durability == "sync" and channels & self._delta_channels
        alone = at_exit or held_back or channels & {ERROR, INTERRUPT}
        # Delta channels are built from writes, so two runs must not mix theirs.
        guarded = _extends_thread(config) and "__pregel_runtime" in given
        refused = self.archive.checkpoints.add_writes(
            thread,
            given["checkpoint_id"],
            rows,
            namespace=namespace,
            overwrite=[key for key in rows if key[1] < 0],
            early=True,
            late=not (guarded and at_exit),
            linger=0.0 if alone else self.linger,
        )
        lost = any(rows[key]["channel"] in self._delta_channels for key in refused)
        if lost and guarded and task_path and not at_exit:
            raise ConflictError(
                f"Another run has done this step of the thread {thread!r}. Invoke the graph again."
            )

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        thread, namespace = _place(config)
        log = []
        with suppress(NotFoundError):
            log = self.archive.checkpoints.log(thread, ref.transcript_id, namespace=namespace)
        if len(log) < ref.head:
            raise InvalidValueError(
                f"The transcript {ref.transcript_id} of the thread {thread!r} has {len(log)} "
                f"entries, not {ref.head}."
            )
        entries = [
            _TranscriptEntry(seq, entry["id"], load(self.serde, entry["value"]))
            for seq, entry in enumerate(log[: ref.head], 1)
        ]
        return _Transcript(ref.transcript_id, entries, len(log) > ref.head)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, namespace = _place(config)
        id = get_checkpoint_id(config) or None
        histories = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        unseeded = set(channels)
        lineage = self.archive.checkpoints.lineage(thread, id, namespace=namespace)
        with suppress(NotFoundError):
            for saved in islice(lineage, 1, None) if channels else ():
                for task, channel, value in reversed(_writes(saved)):
                    if channel in unseeded:
                        write = (task, channel, load(self.serde, value))
                        histories[channel]["writes"].append(write)
                values = saved.state["channel_values"]
                for channel in unseeded & values.keys():
                    histories[channel]["seed"] = load(self.serde, values[channel])
                    unseeded.remove(channel)
                if not unseeded:
                    break
        for history in histories.values():
            history["writes"].reverse()
        return histories

    def delete_thread(self, thread_id: str) -> None:
        with suppress(NotFoundError):
            self.archive.checkpoints.delete(str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Reads every thread. Refuses to delete what a later `DeltaChannel` state is built from."""
        runs = set(map(str, run_ids))
        for thread in tuple(self._threads()) if runs else ():
            ids = [
                saved.id
                for saved in self._history(thread, None, None, None)
                if "run_id" in saved.metadata
                and str(load(self.serde, saved.metadata["run_id"])) in runs
            ]
            if ids:
                with suppress(NotFoundError):
                    self.archive.checkpoints.remove(thread, ids, namespace=None)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        with suppress(NotFoundError):
            self.archive.checkpoints.fork(str(source_thread_id), str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidValueError(f"strategy is 'keep_latest' or 'delete', not {strategy!r:.40}.")
        for thread in [thread_ids] if isinstance(thread_ids, str) else thread_ids:
            if strategy == "delete":
                self.delete_thread(thread)
            else:
                with suppress(NotFoundError):
                    self.archive.checkpoints.prune(str(thread), keep_last=1)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await aio.call(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        async for found in aio.each(self.list(config, filter=filter, before=before, limit=limit)):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await aio.call(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await aio.call(self.put_writes, config, writes, task_id, task_path)

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await aio.call(self.get_transcript, config=config, ref=ref)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await aio.call(self.get_delta_channel_history, config=config, channels=channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await aio.call(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await aio.call(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await aio.call(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await aio.call(self.prune, thread_ids, strategy=strategy)

    def _threads(self) -> Iterator[str]:
        return (t.id for t in self.archive.checkpoints.iter() if t.framework == _FRAMEWORK)

    def _history(
        self, thread: str, namespace: str | None, before: str | None, limit: int | None
    ) -> Iterator[Saved]:
        history = self.archive.checkpoints.history
        found = history(thread, namespace=namespace, before=before, limit=limit)
        try:
            first = [*islice(found, 1)]
        except NotFoundError:
            if not before:
                return
            # A subgraph's replay names a checkpoint of its parent graph. The two save at their own
            # pace, so only LangGraph's rising ids tell which came first.
            everything = self._history(thread, namespace, None, None)
            first, found = [], (saved for saved in everything if saved.id < before)
        yield from chain(first, found)

    def _dump_channels(
        self, checkpoint: Checkpoint, place: tuple[str, str]
    ) -> tuple[dict[str, Any], dict[str, LogWrite]]:
        """The values with a pointer for each transcript, and what the transcripts gain."""
        dumped, logs = {}, {}
        for channel, value in checkpoint["channel_values"].items():
            if isinstance(value, _TranscriptWrite):
                if [e.seq for e in value.entries] != [*range(value.base + 1, value.head + 1)]:
                    raise InvalidValueError(f"The entries of {channel!r} do not follow its base.")
                entries = [
                    {"id": entry.message_id, "value": dump(self.serde, entry.value)}
                    for entry in value.entries
                ]
                write = LogWrite(value.base, entries, value.parent_transcript_id)
                logs[value.transcript_id] = write
                value = _TranscriptRef(value.transcript_id, value.head)
            elif isinstance(value, _TranscriptRef):
                logs[value.transcript_id] = LogWrite(value.head)
            version = checkpoint["channel_versions"].get(channel)
            dumped[channel] = dump_channel(self.serde, value, (*place, channel), version)
        return dumped, logs

    def _tuple(self, saved: Saved) -> CheckpointTuple:
        thread, namespace = saved.thread_id, saved.namespace
        return CheckpointTuple(
            config=_config(thread, namespace, saved.id),
            checkpoint=load(self.serde, saved.state),
            metadata=load(self.serde, saved.metadata),
            parent_config=_config(thread, namespace, saved.parent) if saved.parent else None,
            pending_writes=[(t, c, load(self.serde, value)) for t, c, value in _writes(saved)],
        )


def _place(config: RunnableConfig) -> tuple[str, str]:
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns") or ""


def _config(thread: Any, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _extends_thread(config: RunnableConfig) -> bool:
    """Whether this is a top-level run that was asked to go on from the thread's latest state.

    A run's `configurable` always names its parent checkpoint. Its `metadata` keeps the ids that
    the caller gave, and a checkpoint's id among them makes the run a deliberate branch.
    """
    given = config.get("metadata") or {}
    return "thread_id" in given and not given.get("checkpoint_id") and not _place(config)[1]


def _writes(saved: Saved) -> Sequence[PendingWrite]:
    """In the order in which a run applies them, with their values as they are stored."""
    rows = sorted(saved.writes.items(), key=lambda row: writes_sort_key(row[1]["path"], *row[0]))
    return [(task, write["channel"], write["value"]) for (task, _), write in rows]
