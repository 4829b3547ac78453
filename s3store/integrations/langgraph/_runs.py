"""Tying all of one run's calls to the checkpointer to one `Writer`.

Here "run" is LangGraph's word, and no record: it is one `invoke` or `stream` with all of its
subgraphs, or one `update_state`. Its writer refuses its saves once another run has saved.

The writer alone does not keep two runs apart, because LangGraph stores a run's input as pending
writes before it saves a checkpoint:

1. Run A's `Command(resume=...)` is stored, and A's node finishes.
2. Run B loads those writes, takes over and is acknowledged, with A's answer in place of its own.
3. A is refused, although its answer is the one that counted.

So what a run writes before its first checkpoint or pause is *tentative*: it is stored as an
attempt, apart from the pending writes. A later run goes on from that attempt only if it brings no
input, or the same `Command`.
"""

import hashlib
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import TranscriptConflictError, get_checkpoint_id
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from s3store import (
    Archive,
    LogTakenError,
    OutcomeUnknownError,
    S3StoreError,
    StaleError,
    UnavailableError,
    Writer,
)
from s3store import Checkpoint as Saved
from s3store.integrations.langgraph import _private, _writes
from s3store.integrations.langgraph._known import KnownMessages
from s3store.integrations.langgraph._pending_saves import PendingSaves
from s3store.integrations.langgraph._private import ERROR, INTERRUPT, NULL_TASK_ID, Caller
from s3store.integrations.langgraph._values import dump, load
from s3store.integrations.langgraph._writes import Rows
from s3store.readable.langgraph import DELTA_COUNTERS
from s3store.readable.tasks import any_due

Place = tuple[str, str]
"""A checkpoint's namespace and id."""

_SUBGRAPHS_PINNED = 4
"""For how many subgraphs a run keeps the latest state in memory, beside that of the main graph."""
_ITEMS_PER_LINGER = 400
"""For every so many items in the state's longest list, writes wait one more `linger`."""
_UNKNOWN = Caller(input=object())
"""The caller of a load that came on another Python thread, where the stack tells nothing.

It counts as having an input, so it never goes on from another run's tentative writes.
"""
_updates: "weakref.WeakKeyDictionary[Any, GraphRun]" = weakref.WeakKeyDictionary()


def identity(archive: Archive, thread: str) -> Hashable:
    """A key for a checkpoint thread that is the same for all savers on one opened archive."""
    return id(archive.settings), archive.scope_names, thread


def find(archive: Archive, thread: str, config: RunnableConfig) -> "GraphRun | None":
    """The run that a call belongs to, if it has loaded already."""
    run = _private.attached(config)
    if run is None and not _private.is_top_level_run(config):
        caller = _private.caller()
        run = _updates.get(caller.update) if caller and caller.update else None
    return run if isinstance(run, GraphRun) and run.identity == identity(archive, thread) else None


def begin(
    archive: Archive,
    serde: SerializerProtocol,
    thread: str,
    config: RunnableConfig,
    pending: PendingSaves,
) -> "GraphRun | None":
    """The run that this load starts, or None if it is only a read."""
    caller = _private.caller() or _UNKNOWN
    if not (caller.update or _private.is_top_level_run(config)):
        return None
    run = GraphRun(archive, serde, thread, config, caller, pending)
    if caller.update:
        return _updates.setdefault(caller.update, run)
    _private.attach(config, run)
    return run


class GraphRun:
    """Loads and saves for one run. LangGraph calls it from several Python threads at once."""

    def __init__(
        self,
        archive: Archive,
        serde: SerializerProtocol,
        thread: str,
        config: RunnableConfig,
        caller: Caller,
        pending: PendingSaves,
    ) -> None:
        self.identity = identity(archive, thread)
        self._checkpoints, self._serde, self._thread = archive.checkpoints, serde, thread
        self._pending_saves, self.messages = pending, KnownMessages()
        self._writer, self._context = Writer(), copy_context()
        self._is_update = caller.update is not None
        self._is_branch = bool(get_checkpoint_id(config))
        self._is_guarded: bool | None = None if self._is_branch else True
        """Whether it saves through its writer. For a branch, its first write decides that."""
        self._has_input = self._is_update or caller.input is not None
        self._command = _fingerprint(caller.input) if isinstance(caller.input, Command) else None
        self._run_id = (config.get("metadata") or {}).get("run_id")

        self._has_loaded = False
        self._start: Place | None = None
        """The checkpoint that it loaded first."""
        self._has_tasks = False
        """Whether that checkpoint had nodes left to run."""
        self._longest_list = 0
        """The length of the longest list in any state that it has loaded."""
        self._delta_channels: set[str] = set()

        self._lock = threading.Condition()
        self._known: set[Place] = set()
        """The checkpoints that it has loaded, or has been handed to save."""
        self._coming: dict[Place, Future[None]] = {}
        """The checkpoints whose writes have come, but that LangGraph has yet to give it to save."""
        self._has_child: set[Place] = set()
        """The checkpoints of which it has saved a child."""
        self._pinned: dict[str, Saved] = {}
        self._writes_under_way = 0
        self._failure: BaseException | None = None

    def load(self, namespace: str, id: str | None, **options: Any) -> Saved:
        """The checkpoint, with the pending writes that this run is to go on from.

        The options are those of `Checkpoints.get`.
        """
        is_first, self._has_loaded = not self._has_loaded, True
        try:
            saved = self._checkpoints.get(
                self._thread, id, namespace=namespace, writer=self._writer, **options
            )
        except UnavailableError as error:
            self._give_up(error)
        self._pin(saved)
        self._known.add((namespace, saved.id))
        self._delta_channels.update(saved.metadata.get(DELTA_COUNTERS) or ())
        if is_first:
            self._start = namespace, saved.id
            self._has_tasks = any_due(saved.state["channel_values"]) or _is_paused(saved.writes)
            # LangGraph ignores the input of a run whose id is that of the checkpoint's run.
            if self._run_id and self._run_id == load(self._serde, saved.metadata.get("run_id")):
                self._has_input = self._is_update or self._command is not None
            if not (self._is_update or self._is_branch):
                return replace(saved, writes=saved.writes | self._adopt(saved))
        return replace(saved, writes=_writes.as_resumed(saved)) if self._is_update else saved

    def note_channels(self, values: dict[str, Any], stored: dict[str, Any]) -> None:
        """Note what a loaded state has: its longest list, its messages, and its delta channels."""
        for channel, items in values.items():
            if type(items) is list:
                self._longest_list = max(self._longest_list, len(items))
                if type(stored[channel]) is list and type(self._serde) is JsonPlusSerializer:
                    for pair in zip(items, stored[channel], strict=True):
                        self.messages.note(*pair)
        snapshot = _private.DeltaSnapshot
        self._delta_channels.update(c for c, value in values.items() if isinstance(value, snapshot))

    def save(self, place: Place, state: Any, parent: str | None, **options: Any) -> None:
        """Save a checkpoint. The options are those of `Checkpoints.save`."""
        namespace, id = place
        self._delta_channels.update(options["metadata"].get(DELTA_COUNTERS) or ())
        writer = self._writer_for(shares_writes=False)
        options |= {"parent": parent, "namespace": namespace, "writer": writer}
        with self._writing():
            saved = self._checkpoints.save(self._thread, id, state, **options)
        self._pin(saved)
        if parent:
            self._has_child.add((namespace, parent))

    def add_writes(self, place: Place, rows: Rows, config: RunnableConfig, linger: float) -> None:
        """Store one task's writes, or the run's input."""
        writer = self._writer_for(shares_writes=place == self._start and bool(self._delta_channels))
        is_tentative = writer is not None and not self._is_final(place, rows, config)
        # LangGraph submits parallel tasks' writes from callbacks, which lack the caller's leases.
        context = copy_context() if self._is_update else self._context.copy()
        with self._writing():
            try:
                context.run(
                    self._checkpoints.add_writes,
                    self._thread,
                    place[1],
                    rows,
                    namespace=place[0],
                    writer=writer,
                    overwrite=_writes.replaceable(rows),
                    early=True,
                    linger=min(linger * self._linger_factor(place, rows, config), max(linger, 1)),
                    tentative=self._label() if is_tentative else None,
                )
            except StaleError:
                # If the step's checkpoint is saved, the state has these writes' effect already.
                # They would only have shown in the history, so their refusal is no failure.
                if place not in self._has_child:
                    raise

    @contextmanager
    def saving(self, place: Place, *, is_checkpoint: bool) -> Iterator[None]:
        """A block around one save. It lists the save as pending, and ends the run if that fails.

        LangGraph drops the error of a subgraph's save when that subgraph pauses. If the run could
        go on saving, it would be acknowledged without that step.
        """
        with self._lock:
            ending = [self._pending_saves.add()]
            if is_checkpoint:
                self._known.add(place)
                ending += filter(None, [self._coming.pop(place, None)])
            elif not (self._failure or place in self._known or place in self._coming):
                self._coming[place] = self._pending_saves.add()
        try:
            yield
        except TranscriptConflictError:
            raise  # LangGraph branches the transcript, and saves again.
        except Exception as error:
            with self._lock:
                if isinstance(error, S3StoreError):
                    self._failure = self._failure or copy(error)
                ending += self._coming.values()
                self._coming.clear()
            raise
        finally:
            for save in ending:
                save.set_result(None)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A block around one blocking write. Once a write has failed, no other starts."""
        error = None
        with self._lock:
            self._writes_under_way += 1
        try:
            if self._failure:
                raise copy(self._failure)
            yield
        except LogTakenError:
            raise
        except S3StoreError as raised:
            error = raised
        finally:
            with self._lock:
                if error and (not self._failure or isinstance(error, OutcomeUnknownError)):
                    self._failure = copy(error)
                self._writes_under_way -= 1
                self._lock.notify_all()
        if error:
            self._give_up(error)

    def _give_up(self, error: S3StoreError) -> NoReturn:
        """Raise the error when the writes under way have ended, or say that one may have landed.

        LangGraph passes on only one of a run's errors, so none may hide an unknown outcome.
        """
        with self._lock:
            self._lock.wait_for(lambda: not self._writes_under_way)
        if isinstance(self._failure, OutcomeUnknownError):
            raise copy(self._failure) from error
        raise error

    def _pin(self, saved: Saved) -> None:
        """Keep the state that the next save will patch in memory, in case the cache drops it."""
        with self._lock:
            self._pinned[saved.namespace] = replace(saved, writes={})
            for namespace in [*filter(None, self._pinned)][:-_SUBGRAPHS_PINNED]:
                del self._pinned[namespace]

    def _adopt(self, saved: Saved) -> Rows:
        """Make an earlier run's tentative writes this run's own, if they fit its input.

        Returns those of this checkpoint. Subgraphs see theirs when they load.
        """
        attempt = _writes.resumable(saved)
        if not attempt or (self._has_input and self._command != load(self._serde, attempt.label)):
            return {}
        adopted = {
            place: _writes.of_finished_tasks(rows) if self._has_input else rows
            for place, rows in attempt.writes.items()
        }
        for number, ((namespace, id), rows) in enumerate(adopted.items(), 1):
            self._checkpoints.add_writes(
                self._thread,
                id,
                rows,
                namespace=namespace,
                writer=self._writer,
                early=True,
                # Without a label, a copy that a crash cuts short is never resumed.
                tentative=attempt.label if number == len(adopted) else "",
            )
        return adopted.get((saved.namespace, saved.id), {})

    def _writer_for(self, *, shares_writes: bool) -> Writer | None:
        """The run's writer, or None if the run is a branch that needs no guard.

        A run that starts from a named checkpoint means to branch, so other runs do not make it
        stale. The exception is `shares_writes`: a `DeltaChannel` is rebuilt from the pending writes
        of a checkpoint's parent, so branches that each put theirs on one parent would read one
        another's.
        """
        with self._lock:
            if self._is_guarded is None:
                self._is_guarded = shares_writes
        return self._writer if self._is_guarded else None

    def _is_final(self, place: Place, rows: Rows, config: RunnableConfig) -> bool:
        """Whether these writes are stored as pending writes at once, and not as tentative.

        That is so if they rest on no input. It is also so if no checkpoint may follow them before
        the run is acknowledged: an interrupt, or an input for which no node will run.
        """
        if not self._has_input:
            return place in self._known
        if place != self._start or self._is_update:
            return False
        if any(task == NULL_TASK_ID for task, _ in rows):
            return not self._has_tasks or _private.is_draining(config)
        return any(write["channel"] == INTERRUPT for write in rows.values())

    def _linger_factor(self, place: Place, rows: Rows, config: RunnableConfig) -> float:
        """How many times `linger` these writes should wait to share a checkpoint's commit."""
        channels, durability = {w["channel"] for w in rows.values()}, _private.durability(config)
        is_awaited = durability == "sync" and channels & self._delta_channels
        is_last = durability == "exit" or channels & {ERROR, INTERRUPT}
        if self._is_update or is_awaited or is_last:
            return 0
        # A long state takes longer to serialize, so its checkpoint comes later.
        return 1 if place in self._has_child else 1 + self._longest_list / _ITEMS_PER_LINGER

    def _label(self) -> Any:
        """The label by which a later run with the same `Command` knows this run's attempt."""
        return dump(self._serde, self._command) if self._command else ""


def _is_paused(rows: Rows) -> bool:
    """Whether some task has raised an error or an interrupt, and has not finished since."""
    finished = _writes.of_finished_tasks(rows)
    return any(w["channel"] in (ERROR, INTERRUPT) for k, w in rows.items() if k not in finished)


def _fingerprint(command: Command[Any]) -> str:
    """The same for equal commands. One that cannot be serialized equals no other."""
    parts: Sequence[Any] = [command.resume, command.update, command.goto]
    try:
        return hashlib.sha256(JsonPlusSerializer().dumps_typed(parts)[1]).hexdigest()
    except TypeError:
        return uuid4().hex
