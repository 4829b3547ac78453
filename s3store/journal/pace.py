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
from contextlib import contextmanager
from typing import Self, cast

from s3store.journal.engine import Engine
from s3store.journal.head import Head
from s3store.journal.sign import Sign
from s3store.names import Address

_TAG = 4
"""This many hex digits at the start of a commit id tell one writer from another."""

# These are in trips to the server. An ordinary attempt takes two, and is open to a race for one.
_SLOT = 1.7
"""Each writer's part of a round. Less gives more commits, and more races lost by large writes."""
_SLOW = 2.6
"""An attempt that takes longer will hardly win by chance."""
_BETWEEN_LOOKS = 4
"""How long a writer with rivals waits before it looks for a sign again."""
_MEMORY = 16
"""How long a rival is remembered, beyond two rounds."""

# These are in seconds.
_SHORTEST_TRIP = 1e-4
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 5.0
_WARY = 5.0
"""For this long after it last met a rival, a writer looks for a sign before it commits."""
_ALONE, _IDLE = 1.5, 1.0
"""A writer that knows of no rival looks for a sign at most every `_ALONE` seconds. A pause of
`_IDLE` seconds between its commits starts that count again."""

_FEWEST_COMMITS, _COMMITS_PER_SEGMENT, _MOST_COMMITS = 50, 25, 160
"""Such a writer also makes this many commits between looks, and more if it writes segments. Looks
and segments together then stay within the 5% of extra requests that a lone writer is promised."""
_LOSSES_BEFORE_A_SIGN = 3


class Pace:
    """What one process knows of its rivals on one journal. Only a group's leader uses it."""

    def __init__(self, engine: Engine, address: Address) -> None:
        self._client, self._runtime = engine.client, engine.runtime
        self._tag = self._runtime.token()[-_TAG:]
        self._sign = Sign(engine.client, address.sign, self._tag)
        self._trips: deque[float] = deque(maxlen=7)
        self._trip = _SHORTEST_TRIP
        """The time of a trip: the median of the last few, so that an outage does not count."""
        self._seen: deque[tuple[float, int]] = deque()
        """When this process saw which sequence numbers, lately."""
        self._rivals = self._commits_since_look = self._segments_since_look = 0
        self._met_rival_at = self._won_at = self._looked_at = -math.inf
        self._round_ends = self._not_before = -math.inf

    @classmethod
    def of(cls, engine: Engine, address: Address) -> Self:
        if (pace := engine.paces.get(address.head)) is None:
            engine.paces.put(address.head, pace := cls(engine, address), 1)
        return cast(Self, pace)

    @property
    def crowded(self) -> bool:
        """Whether others are committing so often that the cached head will be out of date."""
        return self._rivals > 0 and self._wary

    def commit_id(self) -> str:
        """A new commit id, which begins with this writer's tag."""
        return self._tag + self._runtime.token()[_TAG:]

    def pause(self, until: float) -> None:
        """Sleep until this process's next attempt is due, or the caller's time is up."""
        if (seconds := min(self._not_before, until) - self._now) > 0:
            self._runtime.sleep(min(seconds, _LONGEST_PAUSE))

    def look_for_sign(self) -> Callable[[], None]:
        """In a crowd, fetch the sign beside the head. Returns a function that waits for it."""
        if self.crowded and self._take_a_look():
            return self._runtime.start(self._sign.read)
        return lambda: None

    def saw(self, head: Head) -> None:
        """Count the rivals who have committed lately, and note if the sign's writer is one."""
        now = self._now
        self._seen.append((now, head.seq))
        while self._seen[0][0] < now - 2 * self._round - _MEMORY * self._trip:
            self._seen.popleft()
        racing = self._wary and not head.lease  # A lease's queue decides whose turn it is.
        self._rivals = len(_tags(head, self._seen[0][1]) - {self._tag}) if racing else 0
        if self._rivals:
            self._met_rival_at = now
        notice = self._sign.theirs if self._sign.outranks(0) else None
        if notice and notice["tag"] in _tags(head, notice["seq"]):
            self._sign.stop_heeding()
        if notice and head.lease and head.lease.expires - self._client.now() < 2 * notice["needs"]:
            self._sign.stop_heeding()  # Nobody may lose a lease by giving way.

    def gives_way(self, began: float, until: float) -> bool:
        """Whether to pass up this attempt, for a writer who has waited for longer."""
        if gives_way := self._now < until and self._sign.outranks(self._now - began):
            self._retry_within(self._round / 2)
        return gives_way

    @contextmanager
    def timing_a_trip(self) -> Iterator[None]:
        """Time the block's PUT. With no crowd in sight, the sign is fetched beside it."""
        if not self.crowded and self._take_a_look():
            self._runtime.background(self._sign.read)
        began = self._now
        yield
        self._trips.append(self._now - began)
        self._trip = max(sorted(self._trips)[(len(self._trips) - 1) // 2], _SHORTEST_TRIP)

    def won(self, head: Head, segments_written: int) -> None:
        """Note a commit, and put off the next until the round ends. Time spent losing counts."""
        now = self._now
        if now - self._won_at > _IDLE:
            self._count_from_now()
        self._won_at, self._commits_since_look = now, self._commits_since_look + 1
        self._segments_since_look += segments_written
        self.saw(head)
        self._round_ends = max(self._round_ends + self._round, now) if self._rivals else now
        self._not_before = self._round_ends
        self._sign.take_down()

    def lost(self, began: float, losses: int, took: float) -> None:
        """Retry sooner the longer the caller has waited, and put up a sign if it is starving."""
        self._met_rival_at, waited = self._now, self._now - began
        if took > _SLOW * self._trip:
            starving = self._rivals > 0 or losses > 1
        else:
            starving = losses >= _LOSSES_BEFORE_A_SIGN and waited > self._round
        if starving and not self._sign.outranks(waited):
            self._sign.put_up(self._seen[-1][1], waited, 2 * took + _BETWEEN_LOOKS * self._trip)
            self._retry_within(self._trip)
        else:
            aged = self._round / (1 + waited / self._round)
            self._retry_within(max(aged, _SHORTEST_PAUSE * min(losses, 8)))

    def _take_a_look(self) -> bool:
        """Whether it is time to fetch the sign. If so, the caller must fetch it."""
        since = self._now - self._looked_at
        commits = _FEWEST_COMMITS + _COMMITS_PER_SEGMENT * self._segments_since_look
        busy = since >= _ALONE and self._commits_since_look >= min(commits, _MOST_COMMITS)
        if due := busy or (self._wary and since >= _BETWEEN_LOOKS * self._trip):
            self._count_from_now()
        return due

    def _count_from_now(self) -> None:
        self._looked_at, self._commits_since_look, self._segments_since_look = self._now, 0, 0

    def _retry_within(self, seconds: float) -> None:
        self._not_before = self._now + self._runtime.random() * max(seconds, _SHORTEST_PAUSE)

    @property
    def _now(self) -> float:
        return self._runtime.monotonic()

    @property
    def _wary(self) -> bool:
        return self._now < max(self._met_rival_at, self._sign.read_at) + _WARY

    @property
    def _round(self) -> float:
        return (self._rivals + 1) * _SLOT * self._trip


def _tags(head: Head, seq: int) -> set[str]:
    """The tags of the commits after number `seq`, as far back as the head remembers."""
    tags = set()
    for number in range(head.seq, seq, -1):
        if (commit := head.commit_at(number)) is None:
            break
        tags.add(commit[:_TAG])
    return tags
