"""Fair turns for processes that write to one journal. Nothing here bears on safety.

A writer that never pauses wins every race: its next PUT leaves as soon as its last has landed,
while a loser must first read the new head. Two habits share the journal out:

1. A writer that has lost a race counts its rivals, from the tags in the head's commit ids. It
   then commits once in a round that is long enough for each of them to commit once too.
2. A winner cannot see who lost, so a writer that keeps losing leaves a sign beside the head.
   Whoever sees the sign gives way until that writer has committed, or has had time to.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from s3store import names
from s3store.buckets.base import Missing
from s3store.errors import S3StoreError
from s3store.journal.engine import Engine
from s3store.journal.head import Head

_TAG = 4
"""This many hex digits at the start of a commit id tell one writer from another."""
_SLOT = 1.6
"""The part of a round that each writer gets, in trips to the server."""
_LONGEST_PAUSE = 5.0
_WARY_SECONDS = 5.0
"""For this long after it last met a rival, a writer looks for a sign before it commits."""
_ALONE_SECONDS, _ALONE_COMMITS, _IDLE_SECONDS = 1.5, 50, 1.0
"""A writer that knows of no rival looks once it has been busy for this long and this often."""
_LOSSES_BEFORE_A_SIGN = 3


class _Sign(BaseModel):
    """Asks other writers to give way."""

    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    tag: str
    seq: Annotated[int, Field(ge=0)]
    """Of the head on which the writer last lost."""
    waited: float
    needs: float
    """Both in seconds."""


class Pace:
    """What one process knows of its rivals on one journal. Only a group's leader uses it."""

    def __init__(self, engine: Engine, address: names.Address) -> None:
        self._client, self._runtime = engine.client, engine.runtime
        self._key = address.sign
        self._tag = self._runtime.token()[-_TAG:]
        self._trips: deque[float] = deque(maxlen=7)
        self._seen: deque[tuple[float, int]] = deque()
        """When this process saw which sequence numbers, lately."""
        self._rivals, self._seq = 0, 0
        self._due = self._not_before = self._won_at = -math.inf
        self._wary_until = self._looked_at = -math.inf
        self._commits_since_look = 0
        self._sign: _Sign | None = None
        self._sign_ends = -math.inf
        self._own_sign_ends: float | None = None

    @classmethod
    def of(cls, engine: Engine, address: names.Address) -> Self:
        if (pace := engine.paces.get(address.head)) is None:
            engine.paces.put(address.head, pace := cls(engine, address), 1)
        return cast(Self, pace)

    @property
    def crowded(self) -> bool:
        """Whether others are committing so often that the cached head will be out of date."""
        return self._rivals > 0 and self._now < self._wary_until

    def commit_id(self) -> str:
        return self._tag + self._runtime.token()[_TAG:]

    def pause(self, until: float) -> None:
        """Sleep until this process's next attempt is due, or the caller's time is up."""
        if (seconds := min(self._not_before, until) - self._now) > 0:
            self._runtime.sleep(min(seconds, _LONGEST_PAUSE))

    def look_for_sign(self) -> Callable[[], None]:
        """Begin to fetch the sign, if it is time to. Returns a function that waits for it."""
        since, wary = self._now - self._looked_at, self._now < self._wary_until
        busy = since >= _ALONE_SECONDS and self._commits_since_look >= _ALONE_COMMITS
        if busy or (wary and since >= 4 * self._trip):
            self._looked_at, self._commits_since_look = self._now, 0
            if self.crowded:  # The head is about to be read too, so waiting costs no trip.
                return self._runtime.start(self._read_sign)
            self._runtime.background(self._read_sign)
        return lambda: None

    def saw(self, head: Head) -> None:
        """Count the rivals who committed in the last two rounds, and see if a sign is spent."""
        now, self._seq = self._now, head.seq
        self._seen.append((now, head.seq))
        while self._seen[0][0] < now - 2 * self._round - 16 * self._trip:
            self._seen.popleft()
        # While there is a lease, its queue decides whose turn it is.
        racing = now < self._wary_until and not head.lease
        self._rivals = len(_tags(head, self._seen[0][1]) - {self._tag}) if racing else 0
        if self._rivals:
            self._wary_until = now + _WARY_SECONDS
        if (sign := self._sign) and (head.lease or sign.tag in _tags(head, sign.seq)):
            self._sign_ends = -math.inf

    def gives_way(self, began: float, until: float) -> bool:
        """Whether to pass up this attempt, for a writer who has waited for longer."""
        if not (self._outranked(began) and self._now < until):
            return False
        self._not_before = self._now + self._runtime.random() * self._round / 2
        return True

    @contextmanager
    def timing_a_trip(self) -> Iterator[None]:
        began = self._now
        yield
        self._trips.append(self._now - began)

    def won(self, head: Head) -> None:
        """Wait out the round. Time that went on losing counts towards it."""
        now = self._now
        if now - self._won_at > _IDLE_SECONDS:
            self._looked_at, self._commits_since_look = now, 0
        self._commits_since_look += 1
        self.saw(head)
        self._due = max(self._due + self._round, now) if self._rivals else now
        self._not_before = self._due
        self._won_at = now
        if self._own_sign_ends is not None:
            self._own_sign_ends = None
            self._runtime.background(self._remove_sign)

    def lost(self, began: float, losses: int, took: float) -> None:
        """Retry after a random pause, which is shorter the longer the caller has waited."""
        now, waited = self._now, self._now - began
        self._wary_until = now + _WARY_SECONDS
        longest = max(self._round / (1 + waited / self._round), 0.005 * min(losses, 8))
        self._not_before = now + self._runtime.random() * longest
        # An attempt that takes much longer than a read and a write will hardly win by chance.
        slow = took > 2.6 * self._trip
        starving = (slow and (self._rivals or losses > 1)) or (
            losses >= _LOSSES_BEFORE_A_SIGN and waited > self._round
        )
        if starving and not self._outranked(began):
            needs = 2 * took + 4 * self._trip
            if now >= (self._own_sign_ends or -math.inf):
                self._own_sign_ends = now + needs
                sign = _Sign(tag=self._tag, seq=self._seq, waited=waited, needs=needs)
                self._runtime.background(lambda: self._leave_sign(sign))
            self._not_before = now + self._runtime.random() * max(self._trip, 0.005)

    @property
    def _now(self) -> float:
        return self._runtime.monotonic()

    @property
    def _trip(self) -> float:
        """The median of the last few, so that an outage does not count."""
        return max(sorted(self._trips)[(len(self._trips) - 1) // 2] if self._trips else 0, 1e-4)

    @property
    def _round(self) -> float:
        return (self._rivals + 1) * _SLOT * self._trip

    def _outranked(self, began: float) -> bool:
        sign, now = self._sign, self._now
        return sign is not None and now < self._sign_ends and sign.waited > now - began

    def _read_sign(self) -> None:
        with suppress(S3StoreError, Missing, ValidationError):
            sign = _Sign.model_validate_json(self._client.read(self._key, 0, 256))
            if sign != self._sign and sign.tag != self._tag:
                self._sign, self._sign_ends = sign, self._now + min(sign.needs, _LONGEST_PAUSE)
                self._wary_until = self._now + _WARY_SECONDS

    def _leave_sign(self, sign: _Sign) -> None:
        with suppress(S3StoreError):
            self._client.put(self._key, sign.model_dump_json().encode())

    def _remove_sign(self) -> None:
        with suppress(S3StoreError):
            self._client.delete([self._key])


def _tags(head: Head, seq: int) -> set[str]:
    """The tags of the commits after number `seq`, as far back as the head remembers."""
    tags = set()
    for number in range(head.seq, seq, -1):
        if (commit := head.commit_at(number)) is None:
            break
        tags.add(commit[:_TAG])
    return tags
