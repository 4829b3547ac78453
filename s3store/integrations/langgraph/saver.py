"""LangGraph's checkpointer, on `archive.checkpoints`."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain, islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    TranscriptConflictError,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from s3store import Checkpoint as Saved
from s3store import (
    InvalidValueError,
    LogTakenError,
    LogWrite,
    NotFoundError,
    aio,
)
from s3store.archive import ArchiveLike, as_archive
from s3store.integrations.langgraph import _runs, _writes
from s3store.integrations.langgraph._backlog import Backlog, backlogs
from s3store.integrations.langgraph._private import (
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from s3store.integrations.langgraph._runs import Run
from s3store.integrations.langgraph._values import DELTA_COUNTERS, dump, dump_channel, load

_FRAMEWORK = "langgraph"
_RUN = "__s3store_run"
"""Carries a call's run in its config, from an async method to the thread that does the work."""


class LangGraphSaver(BaseCheckpointSaver[int]):
    """Pass it to `compile(checkpointer=...)`. It serves sync and async graphs.

    `linger` is how many seconds a task's writes wait to share a request with their step's
    checkpoint. Both return only when they are durable.
    """

    def __init__(
        self,
        archive: ArchiveLike = None,
        *,
        serde: SerializerProtocol | None = None,
        linger: float = 0.01,
    ) -> None:
        super().__init__(serde=serde)
        self.archive, self.linger = as_archive(archive), linger

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = _place(config)
        id = get_checkpoint_id(config) or None
        run, backlog = self._loading(config)
        if backlog:
            backlog.wait_all()
        try:
            if run is None:
                return self._tuple(self.archive.checkpoints.get(thread, id, namespace=namespace))
            saved = run.load(namespace, id)
        except NotFoundError:
            return None
        found = self._tuple(saved, saved.writes)
        run.note_channels(found.checkpoint["channel_values"])
        return found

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
        id, parent, run = checkpoint["id"], get_checkpoint_id(config) or None, self._run(config)
        with _saving(run, config, id):
            values, transcripts = self._dump_channels(checkpoint, (thread, namespace))
            frame = {key: value for key, value in checkpoint.items() if key != "channel_values"}
            state = {**dump(self.serde, frame, public=True), "channel_values": values}
            # A delta channel is rebuilt from the writes of the ancestors, back to a snapshot.
            deltas = metadata.get("counters_since_delta_snapshot") or {}
            replays = any(c in checkpoint["channel_versions"] and c not in values for c in deltas)
            options: dict[str, Any] = {
                "metadata": {
                    key: dump(self.serde, value, public=key == DELTA_COUNTERS)
                    for key, value in get_serializable_checkpoint_metadata(config, metadata).items()
                },
                "needs_parent": replays,
                "check_parent": replays,
                "logs": transcripts,
                "framework": _FRAMEWORK,
            }
            try:
                if run:
                    run.save((namespace, id), state, parent, **options)
                else:
                    expected = (parent or "") if _extends_thread(config, metadata) else None
                    options |= {"parent": parent, "namespace": namespace, "if_latest": expected}
                    self.archive.checkpoints.save(thread, id, state, **options)
            except LogTakenError as error:
                raise TranscriptConflictError(str(error)) from error
        return _config(config["configurable"]["thread_id"], namespace, id)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, namespace = _place(config)
        id, run = config["configurable"]["checkpoint_id"], self._run(config)
        with _saving(run, config):
            rows = _writes.to_rows(self.serde, writes, task_id, task_path)
            if run:
                run.add_writes((namespace, id), rows, config, self.linger)
            else:
                overwrite = _writes.replaceable(rows)
                self.archive.checkpoints.add_writes(
                    thread, id, rows, namespace=namespace, overwrite=overwrite, early=True
                )

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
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
            TranscriptEntry(seq, entry["id"], load(self.serde, entry["value"]))
            for seq, entry in enumerate(log[: ref.head], 1)
        ]
        return Transcript(ref.transcript_id, entries, len(log) > ref.head)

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
                for task, channel, value in reversed(_writes.in_order(saved.writes)):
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
        run, backlog = self._loading(config)
        if backlog:
            await backlog.await_all()
        return await aio.call(self.get_tuple, _carrying(config, run))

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
        run = self._run(config)
        with _saving(run, config, checkpoint["id"]):
            config = _carrying(config, run)
            return await aio.call(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        run = self._run(config)
        with _saving(run, config):
            await aio.call(self.put_writes, _carrying(config, run), writes, task_id, task_path)

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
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

    def _run(self, config: RunnableConfig) -> Run | None:
        """The run that this call belongs to. A direct call belongs to none."""
        if _RUN in config["configurable"]:
            run: Run | None = config["configurable"][_RUN]
            return run
        return _runs.find(self.archive, _place(config)[0], config)

    def _loading(self, config: RunnableConfig) -> tuple[Run | None, Backlog | None]:
        """The run that a load belongs to or starts, and the saves that it should wait for."""
        if (run := self._run(config)) or _RUN in config["configurable"]:
            return run, None
        thread, _ = _place(config)
        backlog = backlogs.find(_runs.identity(self.archive, thread))
        return _runs.begin(self.archive, self.serde, thread, config), backlog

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
            if isinstance(value, TranscriptWrite):
                if [e.seq for e in value.entries] != [*range(value.base + 1, value.head + 1)]:
                    raise InvalidValueError(f"The entries of {channel!r} do not follow its base.")
                entries = [
                    {"id": entry.message_id, "value": dump(self.serde, entry.value)}
                    for entry in value.entries
                ]
                write = LogWrite(value.base, entries, value.parent_transcript_id)
                logs[value.transcript_id] = write
                value = TranscriptRef(value.transcript_id, value.head)
            elif isinstance(value, TranscriptRef):
                logs[value.transcript_id] = LogWrite(value.head)
            version = checkpoint["channel_versions"].get(channel)
            dumped[channel] = dump_channel(self.serde, value, (*place, channel), version)
        return dumped, logs

    def _tuple(self, saved: Saved, rows: _writes.Rows | None = None) -> CheckpointTuple:
        writes = _writes.in_order(_writes.as_resumed(saved) if rows is None else rows)
        thread, namespace = saved.thread_id, saved.namespace
        return CheckpointTuple(
            config=_config(thread, namespace, saved.id),
            checkpoint=load(self.serde, saved.state),
            metadata=load(self.serde, saved.metadata),
            parent_config=_config(thread, namespace, saved.parent) if saved.parent else None,
            pending_writes=[(t, c, load(self.serde, value)) for t, c, value in writes],
        )


def _place(config: RunnableConfig) -> tuple[str, str]:
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns") or ""


def _config(thread: Any, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _carrying(config: RunnableConfig, run: Run | None) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], _RUN: run}}


def _saving(
    run: Run | None, config: RunnableConfig, new_id: str | None = None
) -> AbstractContextManager[None]:
    """Surrounds the save of the checkpoint `new_id`, or else of writes to the config's."""
    if run is None:
        return nullcontext()
    place = _place(config)[1], new_id or config["configurable"]["checkpoint_id"]
    return run.saving(place, is_checkpoint=new_id is not None)


def _extends_thread(config: RunnableConfig, metadata: CheckpointMetadata) -> bool:
    """Whether a save that belongs to no known run was asked to follow the thread's latest state.

    That is an `update_state` which reached us through a wrapper, on another thread. The config's
    `metadata` keeps the ids that the caller gave, and a checkpoint's id makes a deliberate branch.
    """
    given = config.get("metadata") or {}
    is_latest = "thread_id" in given and not given.get("checkpoint_id")
    return is_latest and not _place(config)[1] and metadata.get("source") != "fork"
