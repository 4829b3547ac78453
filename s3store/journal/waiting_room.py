"""Where the callers of one process line up for a lease, so that only the first asks the server.

A line is made of parties. A caller who wants to hold the lease is a party of one, and stays at the
front until it lets go. Callers who only want to write once share a party, and so a commit.

An async task that waits can go on only while its event loop runs, and the caller behind it may be
the one who blocks that loop. So a caller that blocks passes those at the front once they are
overdue. Tasks never pass, or a busy loop would set them all polling.
"""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

from s3store.runtime import Runtime, reset_after_fork

_LARGEST_PARTY = 64
_POLLS_A_SECOND = 200
_OVERDUE_SECONDS = 1.0


class Member(Protocol):
    """One caller in a line: a `Turn`."""

    due: float
    """When its pause ends. This is infinite while it makes a request or holds the lease."""
    blocks: bool
    """Whether it waits on a thread, and not on an event loop."""

    def wake(self) -> None:
        """Stop pausing, and look whether it is your turn."""


@dataclass(eq=False)
class Party:
    """Callers that take their turn together. `key` is that of the journal's head."""

    key: str
    token: str
    """Stands for the party in the head."""
    closed: bool
    """Whether newcomers must form a party of their own."""
    members: list[Member] = field(default_factory=list)
    admitted: bool = False
    """Whether its turn has come. Until then, only its first member talks to the server."""
    in_head: bool = False
    """Whether the head may have its token, as the holder's or in the queue."""
    woken_at: float = 0.0
    """When its members were last told to go on."""


class WaitingRoom:
    """The lines of one open archive, one for each journal that a caller is waiting for."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[str, deque[Party]] = {}
        self._booked_until = 0.0

    def has_line(self, key: str) -> bool:
        return key in self._lines

    def join(self, key: str, member: Member, *, alone: bool) -> Party:
        """Add the caller to the last party in the line, or to a new one, and return that party."""
        with self._lock:
            line = self._lines.setdefault(key, deque())
            if alone or not line or line[-1].closed or len(line[-1].members) >= _LARGEST_PARTY:
                line.append(Party(key, self._runtime.token(), closed=alone))
            line[-1].members.append(member)
            return line[-1]

    def is_up(self, party: Party, member: Member) -> bool:
        """Whether `member` may talk to the server."""
        with self._lock:
            if member in (up := self._up(party.key)):
                return True
            if not (up and member.blocks):
                return False
            due = max(self._lines[party.key][0].woken_at, *(other.due for other in up))
            return self._runtime.monotonic() > due + _OVERDUE_SECONDS

    def admit(self, party: Party) -> None:
        """Let all of the party's members commit, since its turn has come."""
        with self._lock:
            party.admitted = party.closed = True
            if party is self._front(party.key):
                self._wake(party.key)

    def leave(self, party: Party, member: Member) -> bool:
        """Take the member out. Returns whether it was the last, and so must `dismiss` the party."""
        with self._lock:
            party.members.remove(member)
            party.closed |= not party.members
            if not party.admitted and party is self._front(party.key):
                self._wake(party.key)
            return not party.members

    def dismiss(self, party: Party) -> None:
        """Take the party out of its line, and wake the next."""
        with self._lock:
            was_front, line = party is self._front(party.key), self._lines.get(party.key, deque())
            if party in line:
                line.remove(party)
            if not line:
                self._lines.pop(party.key, None)
            elif was_front:
                self._wake(party.key)

    def book_a_poll(self, pause: float) -> float:
        """Lengthen the pause before a poll if need be: many lines must not crowd out other work."""
        with self._lock:
            now = self._runtime.monotonic()
            self._booked_until = max(self._booked_until, now) + 1 / _POLLS_A_SECOND
            return max(pause, self._booked_until - now)

    def _front(self, key: str) -> Party | None:
        return line[0] if (line := self._lines.get(key)) else None

    def _up(self, key: str) -> list[Member]:
        party = self._front(key)
        return [] if party is None else party.members if party.admitted else party.members[:1]

    def _wake(self, key: str) -> None:
        if party := self._front(key):
            party.woken_at = self._runtime.monotonic()
        for member in self._up(key):
            member.wake()
