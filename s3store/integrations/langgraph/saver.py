"""LangGraph's checkpointer, on `archive.checkpoints`."""

import builtins
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import islice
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
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import START

from s3store import Checkpoint as Saved
from s3store import (
    CorruptError,
    InvalidValueError,
    LogTakenError,
    LogWrite,
    NotFoundError,
    aio,
)
from s3store.archive import ArchiveLike, as_archive
from s3store.integrations.langgraph import _belongings, _listing, _runs, _versions, _writes
from s3store.integrations.langgraph._pending_saves import PendingByThread, PendingSaves
from s3store.integrations.langgraph._private import (
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from s3store.integrations.langgraph._runs import GraphRun
from s3store.integrations.langgraph._values import (
    Ready,
    dump,
    dump_channel,
    load,
    load_ahead,
)
from s3store.readable.langgraph import DELTA_COUNTERS, FRAMEWORK

_PUBLIC_METADATA = (DELTA_COUNTERS, "parents")
"""The metadata that pruning reads, which is stored plain under any serializer.

It holds only names, ids and counts.
"""
_RUN = "__s3store_run"
"""The key under which an async method passes its call's `GraphRun` on to the sync method."""


class LangGraphSaver(BaseCheckpointSaver[str]):
    """LangGraph's checkpointer on an archive. Pass it to `compile(checkpointer=...)`.

    It serves sync and async graphs. `archive` is an archive, a URL, or None for the settings.
    `serde` is LangGraph's serializer. `linger` is how many seconds a task's writes wait to share a
    request with their step's checkpoint; both return only when they are durable.

    If two runs write to one thread at once, the one that is overtaken raises `StaleError`.

    >>> from langgraph.graph import START, MessagesState, StateGraph
    >>> builder = StateGraph(MessagesState)
    >>> builder = builder.add_node("reply", lambda state: {"messages": [("ai", "Hi")]})
    >>> graph = builder.add_edge(START, "reply").compile(checkpointer=LangGraphSaver("memory://"))
    >>> config = {"configurable": {"thread_id": "t1"}}
    >>> _ = graph.invoke({"messages": ["Hello"]}, config)
    >>> [message.content for message in graph.get_state(config).values["messages"]]
    ['Hello', 'Hi']
    """

    _pending = PendingByThread()
    """Shared by all the savers of a process."""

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
        """The checkpoint that the config names, or else the thread's latest, or None."""
        thread, namespace = _thread_of(config)
        id = get_checkpoint_id(config) or None
        run, pending = self._loading(config)
        if pending:
            pending.wait_all()
        ready: Ready = {}
        meanwhile = partial(load_ahead, self.serde, ready)
        try:
            saved = (
                run.load(namespace, id, meanwhile=meanwhile)
                if run
                else self.archive.checkpoints.get(
                    thread, id, namespace=namespace, meanwhile=meanwhile
                )
            )
        except NotFoundError:
            return None
        found = self._tuple(saved, ready, to_run=run is not None)
        if run:
            run.note_channels(found.checkpoint["channel_values"], saved.state["channel_values"])
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """The matching checkpoints, newest first.

        Without a `thread_id` it goes through every thread, and logs and leaves out any that is
        damaged.
        """
        given = (config or {}).get("configurable", {})
        namespace, id = given.get("checkpoint_ns"), given.get("checkpoint_id")
        before_id = get_checkpoint_id(before) if before else None
        limit = None if limit is None or limit < 0 else limit
        if "thread_id" in given:
            most = None if filter or id else limit
            found = _listing.of_thread(
                self.archive, str(given["thread_id"]), namespace, before_id, most
            )
        else:
            found = _listing.of_all_threads(self.archive, namespace, before_id)
        wanted = (
            self._tuple(saved)
            for saved in found
            if (not id or saved.id == id) and _listing.matches(self.serde, saved, filter or {})
        )
        return islice(wanted, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Save a checkpoint. In a run that another has overtaken, it raises `StaleError`."""
        thread, namespace = _thread_of(config)
        id, parent, run = checkpoint["id"], get_checkpoint_id(config) or None, self._run(config)
        with _saving(run, config, id):
            state, options = self._dump(config, checkpoint, metadata, run)
            try:
                if run:
                    run.save((namespace, id), state, parent, **options)
                else:
                    options |= _without_run(config, metadata)
                    self.archive.checkpoints.save(
                        thread, id, state, parent=parent, namespace=namespace, **options
                    )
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
        """Save a task's writes beside the checkpoint that the task started from."""
        thread, namespace = _thread_of(config)
        id, run = config["configurable"]["checkpoint_id"], self._run(config)
        with _saving(run, config):
            rows = _writes.to_rows(self.serde, thread, writes, task_id, task_path)
            if run:
                run.add_writes((namespace, id), rows, config, self.linger)
            else:
                overwrite = _writes.replaceable(rows)
                self.archive.checkpoints.add_writes(
                    thread, id, rows, namespace=namespace, overwrite=overwrite, early=True
                )

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        """The messages of a `TranscriptChannel`, as far as `ref` points."""
        thread, namespace = _thread_of(config)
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
        """For each `DeltaChannel`, its last snapshot and the writes since."""
        thread, namespace = _thread_of(config)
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
                values = saved.state.get("channel_values", {})
                for channel in unseeded & values.keys():
                    histories[channel]["seed"] = load(self.serde, values[channel])
                    unseeded.remove(channel)
                if not unseeded:
                    break
        for history in histories.values():
            history["writes"].reverse()
        return histories

    def delete_thread(self, thread_id: str) -> None:
        """Delete the thread, if it exists, with its truncated tool results. Its files stay."""
        with suppress(NotFoundError):
            self.archive.checkpoints.delete(str(thread_id))
            _belongings.delete_results(self.archive, str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints of these runs, which takes reading every thread.

        Raises `ConflictError` rather than delete what a later `DeltaChannel` state is built from.
        Damage is raised once the sound threads are done.
        """
        runs, damage = set(map(str, run_ids)), builtins.list[CorruptError]()
        for thread in _listing.threads(self.archive, damage.append) if runs else ():
            try:
                ids = [
                    saved.id
                    for saved in self.archive.checkpoints.history(thread, namespace=None)
                    if "run_id" in saved.metadata
                    and str(load(self.serde, saved.metadata["run_id"])) in runs
                ]
                if ids:
                    self.archive.checkpoints.remove(thread, ids, namespace=None)
            except NotFoundError:
                continue
            except CorruptError as error:
                damage.append(error)
        if damage:
            raise damage[0]

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with its outputs and files. Raises `ConflictError` if the target exists."""
        with suppress(NotFoundError):
            self.archive.checkpoints.fork(str(source_thread_id), str(target_thread_id))
            _belongings.copy(self.archive, str(source_thread_id), str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep only what each thread's latest state needs, or with "delete", nothing."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidValueError(f"strategy is 'keep_latest' or 'delete', not {strategy!r:.40}.")
        for thread in [thread_ids] if isinstance(thread_ids, str) else thread_ids:
            if strategy == "delete":
                self.delete_thread(thread)
            else:
                with suppress(NotFoundError):
                    self.archive.checkpoints.prune(str(thread), keep_last=1)

    def get_next_version(self, current: str | None, channel: None) -> str:
        """A channel's next version, in the form that LangGraph's database savers use."""
        version: str = _versions.following(current)
        return version

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Like `get_tuple`, with `await`."""
        run, pending = self._loading(config)
        if pending:
            await pending.await_all()
        return await aio.call(self.get_tuple, _carrying(config, run))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Like `list`, with `async for`."""
        async for found in aio.each(self.list(config, filter=filter, before=before, limit=limit)):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Like `put`, with `await`."""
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
        """Like `put_writes`, with `await`."""
        run = self._run(config)
        with _saving(run, config):
            await aio.call(self.put_writes, _carrying(config, run), writes, task_id, task_path)

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        """Like `get_transcript`, with `await`."""
        return await aio.call(self.get_transcript, config=config, ref=ref)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Like `get_delta_channel_history`, with `await`."""
        return await aio.call(self.get_delta_channel_history, config=config, channels=channels)

    async def adelete_thread(self, thread_id: str) -> None:
        """Like `delete_thread`, with `await`."""
        await aio.call(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Like `delete_for_runs`, with `await`."""
        await aio.call(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Like `copy_thread`, with `await`."""
        await aio.call(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Like `prune`, with `await`."""
        await aio.call(self.prune, thread_ids, strategy=strategy)

    def _run(self, config: RunnableConfig) -> GraphRun | None:
        """The run that this call belongs to. A direct call belongs to none."""
        if _RUN in config["configurable"]:
            run: GraphRun | None = config["configurable"][_RUN]
            return run
        return _runs.find(self.archive, _thread_of(config)[0], config)

    def _loading(self, config: RunnableConfig) -> tuple[GraphRun | None, PendingSaves | None]:
        """The run that a load belongs to or starts, and the saves that it should wait for."""
        if (run := self._run(config)) or _RUN in config["configurable"]:
            return run, None
        thread, _ = _thread_of(config)
        pending = self._pending.of(self.archive, thread)
        return _runs.begin(self.archive, self.serde, thread, config, pending), pending

    def _dump(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        run: GraphRun | None,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The state to store, and the options of `Checkpoints.save` that go with it."""
        values, transcripts = self._dump_channels(checkpoint, _thread_of(config), run)
        frame = {key: value for key, value in checkpoint.items() if key != "channel_values"}
        state = {
            key: dump(self.serde, value, public=True)
            for key, value in _versions.to_store(frame).items()
        }
        if "channel_values" in checkpoint:
            state["channel_values"] = values
        # A delta channel is rebuilt from the writes of the ancestors, back to its last snapshot.
        deltas = metadata.get(DELTA_COUNTERS) or {}
        written = checkpoint.get("channel_versions", {})
        replays = any(channel in written and channel not in values for channel in deltas)
        return state, {
            "metadata": {
                str(key): dump(self.serde, value, public=key in _PUBLIC_METADATA)
                for key, value in get_checkpoint_metadata(config, metadata).items()
            },
            "needs_parent": replays,
            "check_parent": replays,
            "logs": transcripts,
            "framework": FRAMEWORK,
        }

    def _dump_channels(
        self, checkpoint: Checkpoint, place: tuple[str, str], run: GraphRun | None
    ) -> tuple[dict[str, Any], dict[str, LogWrite]]:
        """The channels' stored values, and the entries that each transcript gains.

        A transcript is stored as a log, so its channel gets only a pointer into that.
        """
        thread, namespace = place
        dumped, logs, known = {}, {}, run.messages if run else None
        for channel, value in checkpoint.get("channel_values", {}).items():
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
            version = checkpoint.get("channel_versions", {}).get(channel)
            if namespace and channel == START and _is_state(value):
                dumped[channel] = {
                    k: dump_channel(self.serde, v, thread, None, known) for k, v in value.items()
                }
            else:
                dumped[channel] = dump_channel(
                    self.serde, value, thread, (namespace, channel, version), known
                )
        return dumped, logs

    def _tuple(
        self, saved: Saved, ready: Ready | None = None, *, to_run: bool = False
    ) -> CheckpointTuple:
        writes = _writes.in_order(saved.writes if to_run else _writes.as_resumed(saved))
        _versions.restore(checkpoint := load(self.serde, saved.state, ready), to_run=to_run)
        thread, namespace = saved.thread_id, saved.namespace
        return CheckpointTuple(
            config=_config(thread, namespace, saved.id),
            checkpoint=checkpoint,
            metadata=load(self.serde, saved.metadata),
            parent_config=_config(thread, namespace, saved.parent) if saved.parent else None,
            pending_writes=[(t, c, load(self.serde, value)) for t, c, value in writes],
        )


def _thread_of(config: RunnableConfig) -> tuple[str, str]:
    """The id of the config's thread, and the namespace in it."""
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns") or ""


def _config(thread: Any, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _is_state(input: Any) -> bool:
    """Whether a subgraph's input is a dict from the names of channels to their values."""
    return type(input) is dict and all(type(key) is str for key in input)


def _carrying(config: RunnableConfig, run: GraphRun | None) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], _RUN: run}}


def _saving(
    run: GraphRun | None, config: RunnableConfig, new_id: str | None = None
) -> AbstractContextManager[None]:
    """A block around the save of the checkpoint `new_id`, or else of a task's writes."""
    if run is None:
        return nullcontext()
    place = _thread_of(config)[1], new_id or config["configurable"]["checkpoint_id"]
    return run.saving(place, is_checkpoint=new_id is not None)


def _without_run(config: RunnableConfig, metadata: CheckpointMetadata) -> dict[str, Any]:
    """The options of a save that belongs to no known run.

    LangGraph's own configs repeat the caller's ids in their `metadata`. A save without them was
    made by hand, as when a thread is copied, so its checkpoints may come in any order. A save with
    them may be an `update_state` that a wrapper has moved to another Python thread. That must
    follow the latest checkpoint, unless it names one to branch from.
    """
    given = config.get("metadata") or {}
    if "thread_id" not in given:
        return {"backdate": True, "check_parent": False}
    if given.get("checkpoint_id") or _thread_of(config)[1] or metadata.get("source") == "fork":
        return {}
    return {"if_latest": get_checkpoint_id(config) or ""}
