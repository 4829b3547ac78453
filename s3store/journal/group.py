"""Group commit: callers that wait on one journal share its next PUT (invariant 1).

The first in line leads. It commits for everyone who is waiting, wakes them, and hands the lead
to whoever has arrived since.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from s3store.calls import Event
from s3store.runtime import Runtime, reset_after_fork

_GATHER_MOST = 0.01
_CROWDS_REMEMBERED = 256


class Ticket:
    """One caller's place in line."""

    linger = 0.0
    """For how many seconds the caller will wait for another to share its commit."""
    taken = False
    turn: Event
    owed: Sequence[Event] = ()
    """If the caller leads, the events that wake the other callers in its batch."""


T = TypeVar("T", bound=Ticket)


@dataclass
class _Line(Generic[T]):
    leader: T
    waiting: list[T] = field(default_factory=list)
    arrival: Event | None = None


class Groups(Generic[T]):
    """The lines of callers in one open archive, one for each journal that is being written."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[str, _Line[T]] = {}
        self._crowds: dict[str, tuple[int, float]] = {}

    def join(
        self,
        key: str,
        ticket: T,
        serve: Callable[[Sequence[T]], None],
        get_ready: Callable[[], bool] | None = None,
    ) -> None:
        """Return once some thread has called `serve` on a batch with `ticket` in it.

        A leader first calls `get_ready`, while others may still join. If that returns false, the
        leader is served alone.
        """
        ticket.turn, ticket.taken, ticket.owed = self._runtime.event(), False, ()
        batch: list[T] = []
        started = 0.0
        try:
            with self._lock:
                line = self._lines.setdefault(key, _Line(ticket))
                line.waiting.append(ticket)
                leads = line.leader is ticket
                if line.arrival:
                    line.arrival.set()
            if not leads:
                ticket.turn.wait()
            if not ticket.taken:
                shares = get_ready is None or get_ready()
                batch = self._gather(key, line) if shares else [ticket]
                started = self._runtime.monotonic()
                serve(batch)
        # Leave even after a KeyboardInterrupt, or the rest of the line would wait for ever.
        finally:
            try:
                self._leave(key, ticket, batch, started)
            except BaseException:
                self._leave(key, ticket, batch, started)
                raise

    def _gather(self, key: str, line: _Line[T]) -> list[T]:
        """Take all who wait, after a moment for those who are about to come."""
        began = self._runtime.monotonic()
        while True:
            with self._lock:
                crowd, until = self._crowds.get(key, (0, 0.0))
                deadline = max(
                    until if len(line.waiting) < crowd else 0.0,
                    began + min(ticket.linger for ticket in line.waiting),
                )
                if (left := deadline - self._runtime.monotonic()) <= 0:
                    for ticket in (batch := line.waiting):
                        ticket.taken = True
                    line.leader.owed, line.waiting, line.arrival = [t.turn for t in batch], [], None
                    return batch
                arrival = line.arrival = self._runtime.event()
            arrival.wait(left)

    def _leave(self, key: str, ticket: T, batch: list[T], started: float) -> None:
        """Leave the line, pass on the lead and wake the batch. This is safe to repeat."""
        with self._lock:
            if line := self._lines.get(key):
                if ticket in line.waiting:
                    line.waiting.remove(ticket)
                if line.leader is ticket:
                    self._note_crowd(key, [*batch, *line.waiting] if batch else [], started)
                    if line.waiting:
                        line.leader = line.waiting[0]
                    else:
                        del self._lines[key]
                line.leader.turn.set()
        for turn in ticket.owed:
            turn.set()

    def _note_crowd(self, key: str, tickets: list[T], started: float) -> None:
        # Busy writers come straight back. Without a short wait for them they would split into two
        # groups that take turns, at half the throughput. Callers that linger are not counted,
        # because they must not slow the writer whose commit they share.
        self._crowds.pop(key, None)
        if (crowd := sum(not ticket.linger for ticket in tickets)) > 2:
            now = self._runtime.monotonic()
            self._crowds[key] = (crowd, now + min((now - started) / 4, _GATHER_MOST))
            if len(self._crowds) > _CROWDS_REMEMBERED:
                del self._crowds[next(iter(self._crowds))]
