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
from s3store.recording.batch import Batch, ContentField, Event
from s3store.runtime import reset_after_fork
from s3store.upkeep.erasures import before_erase

if TYPE_CHECKING:
    from s3store.recording.run import RecordedRun

log = logging.getLogger("s3store")

EVENT_BYTES = 1000
"""What an event takes in memory without its content."""
LATE = 3.0
"""After how many seconds a write is late.

A late commit is reported as an outage. A run whose first commit comes this long after its start
checks whether its scope was erased meanwhile.
"""
# The shares of `queue_bytes` up to which content, calls and new runs are let in. So a backlog that
# fills up loses content first, and whole runs last.
_CONTENT_SHARE, _CALL_SHARE, _RUN_SHARE = 0.8, 0.95, 1.0
# In seconds: between two looks at the backlog, before an idle thread ends, and before a chore runs.
_TICK, _LINGER, _SOON = 0.05, 2.0, 0.3
_LONGEST_PAUSE, _WARN_EVERY = 5.0, 60.0
_COMMITS = 16
"""How many commits may be under way at once."""
_THREAD = "s3store-recorder"
_FULL = "the queue is full"
_TRANSIENT = (UnavailableError, OutcomeUnknownError, ConflictError)


class RunQueue:
    """What the backlog keeps for one run, under its lock."""

    def __init__(self) -> None:
        self.batch = Batch()
        """The events for the run's next commit."""
        self.admitted = False
        """Whether there has ever been room for the run. Until then, nothing of it is scheduled."""
        self.added = self.settled = 0
        """How many events were added, and how many of those have been stored or given up."""
        self.failures = 0
        """How many commits have failed in a row."""
        self.abandoned = 0
        """How many batches were given up."""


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
            run.queue.batch, run.queue.settled = Batch(), run.queue.added
        self._due, self._sending = {}, {}
        self.size = 0
        # It is reentrant, because Python's collector may close an abandoned stream at any point,
        # even under this lock, and the stream then reports its end.
        self.lock = threading.Condition(threading.RLock())
        self._uncopied: list[tuple[RecordedRun, Batch, ContentField]] = []
        self._chores: deque[tuple[float, Callable[[], object]]] = deque()
        self._doing_chores = threading.RLock()
        self._warned: dict[str, float] = {}
        self._wake = threading.Event()
        self._watching = False

    def add(self, run: "RecordedRun", event: Event, delay: float) -> None:
        """Let in as much of the event as there is room for, to be stored within `delay` seconds."""
        if threading.current_thread().daemon and _is_exiting():
            return  # A daemon that kept adding events would keep the process from ever exiting.
        with self.lock:
            is_call = "id" in event.fields
            fits = self._fits(run, EVENT_BYTES, _CALL_SHARE if is_call else _RUN_SHARE)
            # A run that was let in can always say how it ended, and that it lost events.
            run.queue.admitted |= fits
            if is_call and not fits:
                run.lose(_FULL)
            else:
                for field in event.contents():
                    self._admit(run, field)
                run.queue.batch.add(event)
            if not run.queue.admitted:
                if not is_call:
                    run.lose(_FULL)
                return
            if fits:
                self._charge(run.queue.batch, EVENT_BYTES)
            run.queue.added += 1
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
            goals = [(run, run.queue.added) for run in runs]
            refused = sum(run.queue.abandoned for run in runs)
            self._due |= {run: 0.0 for run in runs if run in self._due}
        if runs and not self._watch():
            self._serve(exiting=True)
        self._wake.set()
        with self.lock:
            done = self.lock.wait_for(
                lambda: all(run.queue.settled >= n for run, n in goals), seconds
            )
            return done and refused == sum(run.queue.abandoned for run in runs)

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

    def _admit(self, run: "RecordedRun", field: ContentField) -> None:
        """Count a field's content towards the bound, or leave it out if there is no room."""
        if field.queued or not (content := field.content):
            return
        field.queued = True
        if not self._fits(run, content.size, _CONTENT_SHARE):
            field.leave_out(_FULL)
            run.lose(_FULL)
            return
        self._charge(run.queue.batch, content.size)
        if content.shared:
            self._uncopied.append((run, run.queue.batch, field))
            self._wake.set()

    def _schedule(self, run: "RecordedRun", delay: float) -> None:
        due = time.monotonic() + delay
        # New events do not shorten the pause after a failure.
        if run not in self._due or (due < self._due[run] and not run.queue.failures):
            self._due[run] = due

    def _watch(self) -> bool:
        """Make sure that a thread serves the backlog. Returns False if none could be started."""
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
        """Warn of slow commits, since one fails only when the archive's `timeout` has passed."""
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
        """The batches to commit now. First, all content that the agent still shares is copied."""
        taken = []
        with self.lock:
            uncopied, self._uncopied = self._uncopied, []
            now = time.monotonic()
            for run, due in [*self._due.items()] if len(self._sending) < _COMMITS else ():
                if (everything or due <= now) and run not in self._sending:
                    taken.append((run, run.queue.batch, run.queue.added))
                    run.queue.batch = Batch()
                    del self._due[run]
                    self._sending[run] = now + LATE
                    if len(self._sending) == _COMMITS:
                        break
        for run, batch, field in uncopied:
            self._finish_copy(run, batch, field)
        return taken

    def _finish_copy(self, run: "RecordedRun", batch: Batch, field: ContentField) -> None:
        """Finish copying a field's content, and count its real size in place of the guess."""
        if not (content := field.content):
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
                field.leave_out(reason or _FULL)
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
                run.queue.failures, run.queue.settled = 0, max(run.queue.settled, events)
                self.size -= batch.size
            else:
                run.queue.failures += 1
                run.recorder.counts["failures"] += not is_counted
                self._recover(run, batch, failure, exiting or _is_exiting())
            self.lock.notify_all()
        self._wake.set()

    def _recover(self, run: "RecordedRun", batch: Batch, error: Exception, exiting: bool) -> None:
        """Decide what becomes of a batch whose commit failed."""
        run.queue.batch.follow(batch)
        if not isinstance(error, _TRANSIENT):
            # The calls or their content may be to blame. The run goes again without them, and
            # records that it lost events.
            if self._abandon(run, f"its commit raised {type(error).__name__}"):
                run.queue.added += 1
                self._schedule(run, 0.0)
        elif not exiting:
            self._due[run] = time.monotonic() + min(0.25 * run.queue.failures, _LONGEST_PAUSE)
        else:  # The outage has outlasted `timeout`. The exit must not wait for each run in turn.
            stuck = [run] if isinstance(error, ConflictError) else [run, *self._due]
            for other in stuck:
                self._abandon(other, "the process ended before they could be stored")

    def _abandon(self, run: "RecordedRun", reason: str) -> bool:
        """Drop the calls and the content that a run has waiting. Returns whether it had any."""
        batch, run.queue.batch = run.queue.batch, Batch()
        self._uncopied = [entry for entry in self._uncopied if entry[1] is not batch]
        self._due.pop(run, None)
        self.size -= batch.size
        contents = batch.run.contents()
        run.queue.batch.run.fields = {
            k: v for k, v in batch.run.fields.items() if type(v) is not ContentField
        }
        run.queue.settled, run.queue.abandoned = run.queue.added, run.queue.abandoned + 1
        run.lose(reason, len(batch.calls) + len(contents) or int(not run.lost))
        return bool(batch.calls or contents)


_backlogs: weakref.WeakValueDictionary[object, Backlog] = weakref.WeakValueDictionary()


def backlog_of(archive: Archive) -> Backlog:
    """The backlog that all recorders on the archive's URL share."""
    # Each archive at `memory://` without a name is a place of its own.
    nameless = archive.url == "memory://"
    key = archive._engine if nameless else (archive.url, archive.settings.endpoint_url)
    return _backlogs.get(key) or _backlogs.setdefault(key, Backlog())


def _store_for_erasure(engine: Engine, scope: Scope) -> None:
    """Store the scope's queued runs, so that `erase` finds them.

    It waits for `LATE` seconds at most. A run that is stored after that checks for erasures itself.
    """
    doomed = Archive(engine, scope)
    backlog_of(doomed).flush(lambda run: lies_in(run.archive, doomed), LATE)


before_erase.append(_store_for_erasure)


def lies_in(inner: Archive, outer: Archive) -> bool:
    """Whether the scope `inner` is the scope `outer`, or inside it."""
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
