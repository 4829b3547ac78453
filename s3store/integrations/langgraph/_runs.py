"""Runs: what ties LangGraph's separate calls to the checkpointer to one `Writer`.

A run is one `invoke` or `stream` with all of its subgraphs, or one `update_state`.

The writer alone does not keep two runs apart, because LangGraph stores a run's input as pending
writes before it saves a checkpoint:

1. A's `Command(resume=...)` is stored, and A's node finishes.  2. B loads those writes, takes over
and is acknowledged, with A's answer in place of its own.  3. A is refused.

So what a run writes before its first checkpoint or pause is tentative. A later run goes on from it
only if that run brings no input, or the same `Command`.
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
from s3store.integrations.langgraph._backlog import Backlog
from s3store.integrations.langgraph._known import KnownMessages
from s3store.integrations.langgraph._private import ERROR, INTERRUPT, NULL_TASK_ID, Caller
from s3store.integrations.langgraph._values import DELTA_COUNTERS, dump, load
from s3store.integrations.langgraph._writes import Rows

Place = tuple[str, str]
"""A checkpoint's namespace and id."""

_SUBGRAPHS_AT_HAND, _ITEMS_PER_LINGER = 4, 400
_UNKNOWN = Caller(input=object())
"""For a run whose load reached us on another thread. It takes over no other run's input."""
_updates: "weakref.WeakKeyDictionary[Any, Run]" = weakref.WeakKeyDictionary()


def identity(archive: Archive, thread: str) -> Hashable:
    """Tells a thread from all others, for every saver on one opened archive."""
    return id(archive.settings), archive.scope_names, thread


def find(archive: Archive, thread: str, config: RunnableConfig) -> "Run | None":
    """The run that a call belongs to, if it has loaded already."""
    run = _private.attached(config)
    if run is None and not _private.is_top_level_run(config):
        caller = _private.caller()
        run = _updates.get(caller.update) if caller and caller.update else None
    return run if isinstance(run, Run) and run.identity == identity(archive, thread) else None


def begin(
    archive: Archive,
    serde: SerializerProtocol,
    thread: str,
    config: RunnableConfig,
    backlog: Backlog,
) -> "Run | None":
    """The run that this load starts, or None if it is only a read."""
    caller = _private.caller() or _UNKNOWN
    if not (caller.update or _private.is_top_level_run(config)):
        return None
    run = Run(archive, serde, thread, config, caller, backlog)
    if caller.update:
        return _updates.setdefault(caller.update, run)
    _private.attach(config, run)
    return run


class Run:
    """Loads and saves on behalf of one run. LangGraph calls it from several threads at once."""

    def __init__(
        self,
        archive: Archive,
        serde: SerializerProtocol,
        thread: str,
        config: RunnableConfig,
        caller: Caller,
        backlog: Backlog,
    ) -> None:
        self.identity = identity(archive, thread)
        self._checkpoints, self._serde, self._thread = archive.checkpoints, serde, thread
        self._backlog, self.messages = backlog, KnownMessages()
        self._writer, self._context = Writer(), copy_context()
        self._is_update = caller.update is not None
        self._is_branch = bool(get_checkpoint_id(config))
        self._is_guarded: bool | None = None if self._is_branch else True
        self._has_input = self._is_update or caller.input is not None
        self._command = _fingerprint(caller.input) if isinstance(caller.input, Command) else None
        self._run_id = (config.get("metadata") or {}).get("run_id")

        self._has_loaded = False
        self._start: Place | None = None
        self._has_tasks = False
        self._items = 0
        """The length of the longest list in any state that it has loaded."""
        self._delta_channels: set[str] = set()

        self._lock = threading.Condition()
        self._known: set[Place] = set()
        """The checkpoints that it has loaded, or has been handed to save."""
        self._coming: dict[Place, Future[None]] = {}
        """The checkpoints that have writes already, and that LangGraph has yet to hand over."""
        self._passed: set[Place] = set()
        """The checkpoints of which it has saved a child."""
        self._at_hand: dict[str, Saved] = {}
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
        self._keep_at_hand(saved)
        self._known.add((namespace, saved.id))
        self._delta_channels.update(saved.metadata.get(DELTA_COUNTERS) or ())
        if is_first:
            self._start = namespace, saved.id
            self._has_tasks = _private.has_tasks(saved.state["channel_values"]) or _is_paused(
                saved.writes
            )
            # LangGraph ignores the input of a run whose id is that of the checkpoint's run.
            if self._run_id and self._run_id == load(self._serde, saved.metadata.get("run_id")):
                self._has_input = self._is_update or self._command is not None
            if not (self._is_update or self._is_branch):
                return replace(saved, writes=saved.writes | self._adopt(saved))
        return replace(saved, writes=_writes.as_resumed(saved)) if self._is_update else saved

    def note_channels(self, values: dict[str, Any], stored: dict[str, Any]) -> None:
        """Learn a loaded state's lists, and the delta channels that its metadata leaves out."""
        for channel, items in values.items():
            if type(items) is list:
                self._items = max(self._items, len(items))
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
        self._keep_at_hand(saved)
        if parent:
            self._passed.add((namespace, parent))

    def add_writes(self, place: Place, rows: Rows, config: RunnableConfig, linger: float) -> None:
        """Store one task's writes, or the run's input."""
        writer = self._writer_for(shares_writes=place == self._start and bool(self._delta_channels))
        is_tentative = writer is not None and not self._counts_at_once(place, rows, config)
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
                    linger=min(linger * self._patience(place, rows, config), max(linger, 1)),
                    tentative=self._label() if is_tentative else None,
                )
            except StaleError:
                # The step's checkpoint got in ahead of its writes, which only history would show.
                if place not in self._passed:
                    raise

    @contextmanager
    def saving(self, place: Place, *, is_checkpoint: bool) -> Iterator[None]:
        """Keep a save in the backlog while it lasts, and end the run if it fails.

        LangGraph drops the error of a subgraph's save when that subgraph pauses. If the run could
        go on saving, it would be acknowledged without that step.
        """
        with self._lock:
            ending = [self._backlog.add()]
            if is_checkpoint:
                self._known.add(place)
                ending += filter(None, [self._coming.pop(place, None)])
            elif not (self._failure or place in self._known or place in self._coming):
                self._coming[place] = self._backlog.add()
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
        """Surround a blocking write. Once one has failed, no other starts."""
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

    def _keep_at_hand(self, saved: Saved) -> None:
        """Hold the state that the next save will patch, in case the cache is too small for it."""
        with self._lock:
            self._at_hand[saved.namespace] = replace(saved, writes={})
            for namespace in [*filter(None, self._at_hand)][:-_SUBGRAPHS_AT_HAND]:
                del self._at_hand[namespace]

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
        """The writer, unless this run is a deliberate branch that nobody else can affect.

        A `DeltaChannel` is rebuilt from the pending writes of a checkpoint's parent, so branches
        that each put theirs on one parent would read one another's.
        """
        with self._lock:
            if self._is_guarded is None:
                self._is_guarded = shares_writes
        return self._writer if self._is_guarded else None

    def _counts_at_once(self, place: Place, rows: Rows, config: RunnableConfig) -> bool:
        """Whether the run may be acknowledged on these writes alone, or they rest on no input."""
        if not self._has_input:
            return place in self._known
        if place != self._start or self._is_update:
            return False
        if any(task == NULL_TASK_ID for task, _ in rows):
            return not self._has_tasks or _private.is_draining(config)
        return any(write["channel"] == INTERRUPT for write in rows.values())

    def _patience(self, place: Place, rows: Rows, config: RunnableConfig) -> float:
        """How many times `linger` these writes should wait to share a checkpoint's commit."""
        channels, durability = {w["channel"] for w in rows.values()}, _private.durability(config)
        is_awaited = durability == "sync" and channels & self._delta_channels
        is_last = durability == "exit" or channels & {ERROR, INTERRUPT}
        if self._is_update or is_awaited or is_last:
            return 0
        # A long state takes longer to serialize, so its checkpoint comes later.
        return 1 if place in self._passed else 1 + self._items / _ITEMS_PER_LINGER

    def _label(self) -> Any:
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
