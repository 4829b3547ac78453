"""Waiting for a lease to be free, either to take it or to make one write.

Callers wait in two queues. Within a process they line up in its `WaitingRoom`. The first of them
then adds a token to the queue in the head's lease. A holder that lets go offers the lease to the
first token in that queue, so nobody can jump it. An offer is a short lease like any other: if its
waiter has died, it runs out. Fairness rests on all this, and safety only on `admit`.
"""

import math
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from s3store import calls
from s3store.errors import (
    ConflictError,
    InvalidValueError,
    LeasedError,
    OutcomeUnknownError,
    S3StoreError,
)
from s3store.journal.draft import Draft
from s3store.journal.head import Lease, Waiter
from s3store.journal.journal import Journal
from s3store.journal.own_lease import admit, own_lease
from s3store.journal.waiting_room import Party

T = TypeVar("T")

_OFFER_SECONDS, _LEAVING_SECONDS = 2.0, 1.0
_LONGEST_QUEUE = 64
_SHORTEST_POLL, _LONGEST_POLL = 0.015, 0.25
_LONGEST_SLEEP = 1.0  # A thread that sleeps does not see that its call was cancelled.


class Parked(BaseException):
    """Gives an async call's thread back, so that the call can wait on its event loop."""


@dataclass
class Parking:
    """Lets `archive.aio` do the waiting. After `Parked` it waits out `turn`, and calls again."""

    journal: Journal
    """The journal that the call is for. A user's code within it waits for others on its thread."""
    turn: "Turn | None" = None


parking: ContextVar[Parking | None] = ContextVar("parking", default=None)


def _parking_for(journal: Journal) -> Parking | None:
    spot = parking.get()
    return spot if spot and spot.journal.identity == journal.identity else None


def check_wait(journal: Journal, wait: float | None) -> float:
    wait = journal.engine.settings.lease_wait if wait is None else wait
    if not isinstance(wait, int | float) or not wait >= 0:
        raise InvalidValueError(f"wait must be zero or more seconds, not {wait!r:.80}.")
    return wait


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def pass_on(draft: Draft, lease_seconds: float) -> None:
    """Let go of the lease, and offer it to the first who waits."""
    if draft.lease and draft.lease.waiting:
        first, *rest = draft.lease.waiting
        expires = draft.now() + min(_OFFER_SECONDS, lease_seconds)
        draft.lease = Lease(first.token, first.holder, expires, tuple(rest))
    else:
        draft.lease = None


class Turn:
    """One caller's wait. With `keeps`, the caller takes the lease, and must `leave` afterwards."""

    def __init__(self, journal: Journal, wait: float, keeps: bool, until: float | None) -> None:
        engine = journal.engine
        self._journal, self._room, self._runtime = journal, engine.waiting_room, engine.runtime
        self._wait, self._keeps = wait, keeps
        self._call = calls.Call(min(calls.current().entered, self._runtime.monotonic()))
        self._deadline = self._runtime.deadline(wait)
        self._until = until or self._runtime.deadline(engine.settings.conflict_timeout)
        self._waits_since: float | None = None
        self._lock = threading.Lock()
        self._party: Party | None = None
        self._refused = self._in_doubt = self._took = self.left = False
        self._holder, self._holder_since = "", 0.0
        self.due, self.blocks = math.inf, not _parking_for(journal)
        self.wake: Callable[[], None] = lambda: None
        """Called when those ahead in line have left. Whoever pauses for the turn sets it."""

    @classmethod
    def of(
        cls, journal: Journal, wait: float, *, keeps: bool = False, until: float | None = None
    ) -> "Turn":
        """A new turn, or the one that the present call was parked in.

        `until` is when to stop trying against other writers, if that time is already running.
        """
        spot = _parking_for(journal) or Parking(journal)
        spot.turn = spot.turn or cls(journal, wait, keeps, until)
        return spot.turn

    @property
    def token(self) -> str:
        """What stands for this caller in the head. Asking for it joins the line."""
        return self._join().token

    @property
    def waited(self) -> float:
        """For how long the caller has waited for a lease. `conflict_timeout` leaves that out."""
        return 0 if self._waits_since is None else self._runtime.monotonic() - self._waits_since

    def commit(self, change: Callable[[Draft], T]) -> T:
        """Commit `change` once the lease is free or ours. Raises `LeasedError` if time runs out."""
        if own_lease(self._journal.identity):  # As when a leased conversation's store is written.
            return self._journal.commit(change)
        try:
            while not (done := self._try(change)):
                self._waits_since = self._waits_since or self._runtime.monotonic()
                self._join()
                calls.current().check()
                if _parking_for(self._journal):
                    self.due = self._runtime.monotonic()
                    raise Parked
                self._sleep()
        except Parked:
            raise
        except BaseException:
            self.leave()  # An unanswered request may have taken the lease.
            raise
        if not self._keeps:
            self.leave()
        return done[0]

    def behind_others(self) -> float:
        """For how much longer the caller can wait, if others in this process are ahead; else 0."""
        left = max(self._deadline - self._runtime.monotonic(), 0)
        return 0 if self._room.is_up(self._join(), self) else left

    def poll(self) -> float:
        """Ask the server how the queue stands. Returns how long to pause, or 0 to commit now."""
        self.due = math.inf
        pause = self._poll()
        self.due = self._runtime.monotonic() + pause
        return pause

    def leave(self, *, let_go: bool = False) -> bool:
        """Give up the lease or the place in line. Returns false if the lease was found lost.

        `let_go` says that a commit has already given up the lease.
        """
        with self._lock:
            party, self.left = None if self.left else self._party, True
        if party is None or not self._room.leave(party, self):
            return True
        try:
            if party.in_head and not let_go:
                # A caller that has timed out must not wait long again just to leave the queue.
                until = None if self._took else self._runtime.monotonic() + _LEAVING_SECONDS
                release = partial(self._journal.maintain, self._let_go, until=until)
                with suppress(S3StoreError):  # The lease or the offer then runs out by itself.
                    return self._call.shielded(release)
            return True
        finally:
            self._room.dismiss(party)

    def stand_aside(self) -> None:
        """Stop holding up this process's other callers, since the lease is lost."""
        self._room.dismiss(self._join())

    def _sleep(self) -> None:
        """Wait on this thread until it is time to commit. `awaiting` has the same loop."""
        while True:
            calls.current().check()
            woken = self._runtime.event()
            self.wake = woken.set
            if not (pause := min(self.behind_others(), _LONGEST_SLEEP) or self.poll()):
                return
            woken.wait(pause)

    def _poll(self) -> float:
        party, left = self._join(), self._deadline - self._runtime.monotonic()
        if left <= 0 or ((self._keeps or party.admitted) and not self._refused):
            return 0
        place = 0
        with suppress(ConflictError, OutcomeUnknownError):  # The commit will show what is wrong.
            place = self._maintain(self._queue_up, self._deadline)
        if not place:
            self._room.admit(party)
            return 0
        # Poll often when the turn is near and the lease changes hands quickly.
        held_for = self._runtime.monotonic() - self._holder_since
        pause = min(max(held_for / 4, _SHORTEST_POLL * place**2), _LONGEST_POLL)
        return min(self._room.book_a_poll(pause * (1 - self._runtime.random() / 2)), left)

    def _try(self, change: Callable[[Draft], T]) -> tuple[T] | None:
        """The result of one try at the commit, or None if the caller must wait."""
        self.due = math.inf
        party = self._join() if self._keeps else self._party
        if party:
            is_up = self._room.is_up(party, self)
        else:
            is_up = not self._room.has_line(self._journal.address.head)
        if not is_up and self._runtime.monotonic() < self._deadline:
            return None
        # The last member of a party releases the lease in its own commit, which saves a request.
        last = bool(party and not self._keeps and party.admitted and party.members == [self])

        def admitted(draft: Draft) -> T:
            waiting = draft.lease.waiting if draft.lease else ()
            if not self._is_ours(draft):
                admit(draft, None)
            result = change(draft)
            if party and self._keeps and draft.lease:
                party.in_head = self._took = True
                others = tuple(waiter for waiter in waiting if waiter.token != party.token)
                draft.lease = replace(draft.lease, waiting=others)
            if last:
                self._let_go(draft)
            return result

        try:
            result = self._maintain(admitted, self._until + self.waited)
        except LeasedError as refusal:
            if self._runtime.monotonic() >= self._deadline:
                raise LeasedError(f"Gave up waiting after {self._wait:g} s. {refusal}") from None
            self._refused = party is not None
            return None
        except OutcomeUnknownError:
            if self._in_doubt or not self._keeps:
                raise
            self._in_doubt = True  # Taking a lease is safe to repeat, and that may settle it.
            return self._try(change)
        if last:
            self.leave(let_go=True)
        return (result,)

    def _queue_up(self, draft: Draft) -> int:
        """Join the head's queue. Returns the place in it, or 0 if there is no need to wait."""
        lease, party = draft.lease, self._join()
        if lease is None or self._is_ours(draft) or lease.expires <= draft.now():
            return 0
        if lease.token != self._holder:
            self._holder, self._holder_since = lease.token, self._runtime.monotonic()
        tokens = [waiter.token for waiter in lease.waiting]
        if party.token not in tokens and len(tokens) < _LONGEST_QUEUE:
            party.in_head = True
            waiter = Waiter(party.token, this_process())
            draft.lease = replace(lease, waiting=(*lease.waiting, waiter))
        return [*tokens, party.token].index(party.token) + 1

    def _let_go(self, draft: Draft) -> bool:
        """Take the party's token out of the head. Returns whether the lease was the party's."""
        if ours := self._is_ours(draft):
            pass_on(draft, self._journal.engine.settings.lease_seconds)
        elif draft.lease and (party := self._party):
            others = tuple(waiter for waiter in draft.lease.waiting if waiter.token != party.token)
            draft.lease = replace(draft.lease, waiting=others)
        return ours

    def _is_ours(self, draft: Draft) -> bool:
        return bool(draft.lease and self._party and draft.lease.token == self._party.token)

    def _join(self) -> Party:
        with self._lock:
            if self._party is None:
                if self.left:  # The caller has gone, and this is a thread that it left behind.
                    raise calls.Cancelled
                self._party = self._room.join(self._journal.address.head, self, alone=self._keeps)
            return self._party

    def _maintain(self, change: Callable[[Draft], T], until: float) -> T:
        """Commit a change, counting its `timeout` from when the wait began."""
        call = calls.Call(self._call.entered, calls.current())
        return call.run(lambda: self._journal.maintain(change, until=until))
