"""The batches that wait to be stored, and the threads that store them.

The recorders of a process share one backlog for each URL, so a recorder made for each request
cannot get around the bound. While there is work, one thread looks at the backlog every `_TICK`
and starts a commit for each run that is due. It is no daemon, so Python waits for it at exit, also
in a child of `multiprocessing`, where `atexit` does nothing.
"""

import atexit
import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from s3store.archive import Archive, one_call
from s3store.errors import ConflictError, OutcomeUnknownError, UnavailableError
from s3store.journal.engine import Engine
from s3store.names import Scope
from s3store.recording.batch import Batch, Event, Piece
from s3store.runtime import reset_after_fork
from s3store.upkeep.erasures import before_erase

if TYPE_CHECKING:
    from s3store.recording.run import RecordedRun

log = logging.getLogger("s3store")

EVENT_BYTES = 1000
"""What an event takes in memory without its content."""
LATE = 3.0
"""A commit that takes longer is reported as an outage. A run that takes longer to be first stored
asks whether its scope has been erased."""
# The shares of the bound up to which content, calls and new runs are let in. So a backlog that
# fills up loses content first, and whole runs last.
_CONTENT_SHARE, _CALL_SHARE, _RUN_SHARE = 0.8, 0.95, 1.0
_TICK, _LINGER, _SOON = 0.05, 2.0, 0.3
_LONGEST_PAUSE, _WARN_EVERY = 5.0, 60.0
_COMMITS = 16
_THREAD = "s3store-recorder"
_FULL = "the queue is full"
_PASSING = (UnavailableError, OutcomeUnknownError, ConflictError)


class Backlog:
    """The runs that have events to store. Its `lock` also guards the runs' own bookkeeping."""

    def __init__(self) -> None:
        self._due: dict[RecordedRun, float] = {}
        """When each run's next batch is to be committed."""
        self._sending: dict[RecordedRun, float | None] = {}
        """When each commit that is under way will be late, or None once that has been reported."""
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Start empty. After a fork, it is the parent that stores what was waiting."""
        for run in {*self._due, *self._sending}:
            run.batch, run.settled = Batch(), run.events
        self._due, self._sending = {}, {}
        self.size = 0
        # Python's collector may close an abandoned stream, and so report its end, at any point.
        self.lock = threading.Condition(threading.RLock())
        self._shared: list[tuple[RecordedRun, Batch, Piece]] = []
        self._chores: deque[tuple[float, Callable[[], object]]] = deque()
        self._doing_chores = threading.RLock()
        self._warned: dict[str, float] = {}
        self._wake = threading.Event()
        self._watching = False

    def add(self, run: "RecordedRun", event: Event, delay: float) -> None:
        """Let in as much of the event as there is room for, to be stored within `delay` seconds."""
        if threading.current_thread().daemon and _is_exiting():
            return  # Python is about to stop this thread, whose events would put that off for ever.
        with self.lock:
            is_call = "id" in event.fields
            fits = self._fits(run, EVENT_BYTES, _CALL_SHARE if is_call else _RUN_SHARE)
            # A run that was let in can always say how it ended, and that it lost events.
            run.admitted |= fits
            if is_call and not fits:
                run.lose(_FULL)
            else:
                for piece in event.pieces():
                    self._admit(run, piece)
                run.batch.add(event)
            if not run.admitted:
                if not is_call:
                    run.lose(_FULL)
                return
            if fits:
                self._charge(run.batch, EVENT_BYTES)
            run.events += 1
            self._schedule(run, delay)
        self._watch()

    def soon(self, chore: Callable[[], object]) -> None:
        """Run the chore once, in a moment or else before the next flush."""
        with self.lock:
            self._chores.append((time.monotonic() + _SOON, chore))
        self._watch()

    def flush(self, is_chosen: Callable[["RecordedRun"], bool], seconds: float) -> bool:
        """Wait for the chosen runs' events so far, and return whether all of them were stored."""
        self._do_chores(everything=True)
        with self.lock:
            runs = [*filter(is_chosen, {*self._due, *self._sending})]
            goals = [(run, run.events) for run in runs]
            refused = sum(run.refusals for run in runs)
            self._due |= {run: 0.0 for run in runs if run in self._due}
        if runs and not self._watch():
            self._serve(exiting=True)
        self._wake.set()
        with self.lock:
            done = self.lock.wait_for(lambda: all(run.settled >= n for run, n in goals), seconds)
            return done and refused == sum(run.refusals for run in runs)

    def warn(self, message: str, *details: object) -> None:
        """Log a warning, unless the same one was logged in the last minute."""
        if (now := time.monotonic()) >= self._warned.get(message, 0.0):
            self._warned[message] = now + _WARN_EVERY
            log.warning(message, *details)

    def _fits(self, run: "RecordedRun", size: int, share: float) -> bool:
        return self.size + size <= run.recorder.queue_bytes * share

    def _charge(self, batch: Batch, size: int) -> None:
        batch.size += size
        self.size += size

    def _admit(self, run: "RecordedRun", piece: Piece) -> None:
        if piece.queued or not (content := piece.content):
            return
        piece.queued = True
        if not self._fits(run, content.size, _CONTENT_SHARE):
            piece.leave_out(_FULL)
            run.lose(_FULL)
            return
        self._charge(run.batch, content.size)
        if content.shared:
            self._shared.append((run, run.batch, piece))
            self._wake.set()

    def _schedule(self, run: "RecordedRun", delay: float) -> None:
        due = time.monotonic() + delay
        # New events do not shorten the pause after a failure.
        if run not in self._due or (due < self._due[run] and not run.failures):
            self._due[run] = due

    def _watch(self) -> bool:
        """Have a thread serve the backlog. Returns False if Python has no more to give."""
        with self.lock:
            if self._watching:
                return True
            self._watching = True
        if not (started := _start(self._serve)):
            self._watching = False
        return started

    def _serve(self, exiting: bool = False) -> None:
        """Start commits until there has been nothing to do for a while."""
        busy_at = time.monotonic()
        while True:
            self._wake.clear()
            exiting = exiting or _is_exiting()
            self._do_chores(everything=exiting)
            for run, batch, events in self._take(everything=exiting):
                commit = partial(self._commit, run, batch, events, exiting)
                if not _start(commit):
                    commit()
            self._report_late()
            with self.lock:
                if self._due or self._sending or self._chores:
                    busy_at = time.monotonic()
                elif exiting or time.monotonic() > busy_at + _LINGER:
                    self._watching = False
                    return
            self._wake.wait(_TICK)

    def _report_late(self) -> None:
        """Tell of an outage early, since a commit fails only after the archive's `timeout`."""
        with self.lock:
            now = time.monotonic()
            late = [run for run, at in self._sending.items() if at is not None and at < now]
            for run in late:
                self._sending[run] = None
                run.recorder.counts["failures"] += 1
        for run in late:
            self.warn("The run %r has waited %g seconds for the storage.", run.id, LATE)

    def _do_chores(self, *, everything: bool) -> None:
        with self._doing_chores:  # A flush also waits for a chore that another thread has begun.
            while self._chores and (everything or self._chores[0][0] <= time.monotonic()):
                self._chores.popleft()[1]()

    def _take(self, *, everything: bool) -> list[tuple["RecordedRun", Batch, int]]:
        """The batches to commit now. Before that, all content is parted from the agent's."""
        taken = []
        with self.lock:
            shared, self._shared = self._shared, []
            now = time.monotonic()
            for run, due in [*self._due.items()] if len(self._sending) < _COMMITS else ():
                if (everything or due <= now) and run not in self._sending:
                    taken.append((run, run.batch, run.events))
                    run.batch = Batch()
                    del self._due[run]
                    self._sending[run] = now + LATE
                    if len(self._sending) == _COMMITS:
                        break
        for run, batch, piece in shared:
            self._settle(run, batch, piece)
        return taken

    def _settle(self, run: "RecordedRun", batch: Batch, piece: Piece) -> None:
        if not (content := piece.content):
            return
        guess, reason = content.size, None
        try:
            content.settle()
        except Exception as error:
            reason = f"reading it raised {type(error).__name__}"
        with self.lock:
            self._charge(batch, -guess)
            if not reason and self._fits(run, content.size, _CONTENT_SHARE):
                self._charge(batch, content.size)
            else:
                piece.leave_out(reason or _FULL)
                run.lose(reason or _FULL)

    def _commit(self, run: "RecordedRun", batch: Batch, events: int, exiting: bool) -> None:
        failure = None
        try:
            # At exit, all commits together wait out an outage only once.
            with one_call(run.recorder.archive, after_failure=exiting):
                run.store(batch)
        except Exception as error:
            failure = error
            self.warn("Could not record the run %r: %s: %s", run.id, type(error).__name__, error)
        with self.lock:
            is_counted = self._sending.pop(run, None) is None
            if failure is None:
                run.failures, run.settled = 0, max(run.settled, events)
                self.size -= batch.size
            else:
                run.failures += 1
                run.recorder.counts["failures"] += not is_counted
                self._recover(run, batch, failure, exiting or _is_exiting())
            self.lock.notify_all()
        self._wake.set()

    def _recover(self, run: "RecordedRun", batch: Batch, error: Exception, exiting: bool) -> None:
        """Decide what becomes of a batch whose commit failed."""
        run.batch.follow(batch)
        if not isinstance(error, _PASSING):
            # The calls or their content may be to blame. Without them, the run can say so.
            if self._abandon(run, f"its commit raised {type(error).__name__}"):
                run.events += 1
                self._schedule(run, 0.0)
        elif not exiting:
            self._due[run] = time.monotonic() + min(0.25 * run.failures, _LONGEST_PAUSE)
        else:  # The outage has outlasted `timeout`. The exit must not wait for each run in turn.
            stuck = [run] if isinstance(error, ConflictError) else [run, *self._due]
            for other in stuck:
                self._abandon(other, "the process ended before they could be stored")

    def _abandon(self, run: "RecordedRun", reason: str) -> bool:
        """Drop the calls and the content that a run has waiting. Returns whether it had any."""
        batch, run.batch = run.batch, Batch()
        self._shared = [entry for entry in self._shared if entry[1] is not batch]
        self._due.pop(run, None)
        self.size -= batch.size
        pieces = batch.run.pieces()
        run.batch.run.fields = {k: v for k, v in batch.run.fields.items() if type(v) is not Piece}
        run.settled, run.refusals = run.events, run.refusals + 1
        run.lose(reason, len(batch.calls) + len(pieces) or int(not run.lost))
        return bool(batch.calls or pieces)


_backlogs: weakref.WeakValueDictionary[object, Backlog] = weakref.WeakValueDictionary()


def backlog_of(archive: Archive) -> Backlog:
    """The backlog that all recorders on the archive's URL share."""
    # Each archive at `memory://` without a name is a place of its own.
    nameless = archive.url == "memory://"
    key = archive._engine if nameless else (archive.url, archive.settings.endpoint_url)
    return _backlogs.get(key) or _backlogs.setdefault(key, Backlog())


def _store_for_erasure(engine: Engine, scope: Scope) -> None:
    """Store the scope's queued runs, so that `erase` finds them. Any that take longer are late."""
    doomed = Archive(engine, scope)
    backlog_of(doomed).flush(lambda run: lies_in(run.archive, doomed), LATE)


before_erase.append(_store_for_erasure)


def lies_in(inner: Archive, outer: Archive) -> bool:
    """Whether one of an archive's scopes is the other, or inside it."""
    return inner.scope_names[: len(outer.scope_names)] == outer.scope_names


@atexit.register
def _finish() -> None:
    """Store what other exit handlers have recorded, when Python waits for threads no more."""
    for backlog in [*_backlogs.values()]:
        backlog._serve(exiting=True)


def _start(job: Callable[[], object]) -> bool:
    try:
        threading.Thread(target=Context().run, args=[job], name=_THREAD, daemon=False).start()
    except RuntimeError:
        return False
    return True


def _is_exiting() -> bool:
    """Whether only s3store's threads keep the process alive."""
    return not threading.main_thread().is_alive() and not any(
        thread.is_alive() and not thread.daemon and not thread.name.startswith("s3store")
        for thread in threading.enumerate()
    )
