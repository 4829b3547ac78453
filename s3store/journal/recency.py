"""Listing journals by their last user write, reading as few heads as possible.

A head says when it was written, and that decides the order, so every copy of an archive lists
alike. The modification time in the bucket's listing is an upper bound on that time. So heads are
read from the latest bound down, and one is given out once no unread head could come before it.

The bound is tight after a user's write, and loose after a lease, a hold, a sweep or a copy. For
such heads `gc` and `copy` leave hints, which give the true time without a read, or say that the
record is in the trash.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar, cast

from s3store import names
from s3store.buckets.base import Listed
from s3store.errors import CorruptError
from s3store.journal import hints
from s3store.journal.engine import Engine
from s3store.journal.forms import Form, Time
from s3store.journal.head import TOMBSTONE_SIZE, may_be_trashed, written_by_user
from s3store.journal.journal import Journal
from s3store.journal.listing import Found, parse_cursor
from s3store.journal.view import View

T = TypeVar("T")

SKEW = 2.0
"""By how many seconds a head's own time and the modification time of that write can differ."""
FEW = 20
"""A listing of no more records than this is cheap without hints."""

_Rank = tuple[float, float, str]
"""The time of a write as the listing bounds it, the time as the head gives it, and the slug."""
_Hints = dict[str, Time]

_CURSOR = re.compile(r"((?:\d{1,12}\.\d+~){5})([\w-]+)", re.ASCII)
_HINTS = Form("a hint", _Hints)
_TRASHED = 0.0
"""The hint for a head whose record is in the trash."""


class _Cursor(NamedTuple):
    """Where a page ended, and which heads the next page can leave unread."""

    time: float = math.inf
    written: float = 0.0
    by_user: float = math.inf
    """The latest modification time among the heads yet to come that a user wrote last."""
    by_others: float = math.inf
    """The latest modification time among the other heads yet to come."""
    seen: float = 0.0
    """The latest modification time in the page's listing."""
    slug: str = ""

    @classmethod
    def parse(cls, cursor: str) -> Self:
        times, slug = parse_cursor(_CURSOR, cursor).groups()
        time, written, by_user, by_others, seen = map(float, times.split("~")[:-1])
        return cls(time, written, by_user, by_others, seen, slug)

    def __str__(self) -> str:
        return "~".join([*(repr(float(time)) for time in self[:-1]), self.slug])

    def may_precede(self, entry: Listed) -> bool:
        """Whether the head may be yet to come. A user's write since has moved it to the front."""
        if written_by_user(entry.size):
            return entry.modified <= self.by_user
        return entry.modified <= self.by_others or entry.modified >= self.seen


def recent(
    engine: Engine,
    scope: names.Scope,
    kind: str,
    load: Callable[[View], T],
    *,
    batch: int,
    cursor: str | None = None,
    since: float = 0.0,
) -> Iterator[Found[T]]:
    """The journals of one kind that were last written at or after `since`, the latest first."""
    start = _Cursor.parse(cursor) if cursor else _Cursor()
    below = (start.time, start.written, start.slug)
    heads, times = live_heads(engine, scope, kind, _HINTS)
    heads = [
        e for e in heads if not (may_be_trashed(e.size) and times.get(hint_name(e)) == _TRASHED)
    ]
    whole_seconds = all(entry.modified % 1 == 0 for entry in heads)
    seen = max((entry.modified for entry in heads), default=0.0)
    since -= 1e-6  # Times that users see are rounded to microseconds.

    def rank(entry: Listed, written: float) -> _Rank:
        time = min(entry.modified, written // 1 if whole_seconds else written)
        return time, written, entry.key.rpartition("/")[2]

    def hinted(entry: Listed) -> _Rank | None:
        return rank(entry, written) if times and (written := times.get(hint_name(entry))) else None

    def bound(entry: Listed) -> _Rank | None:
        """The highest rank that the head can have; None if it cannot belong in this listing."""
        if place := hinted(entry):
            return place if since <= place[1] and place < below else None
        wanted = entry.modified + SKEW >= since and start.may_precede(entry)
        return (entry.modified, math.inf, "") if wanted else None

    def fetch(entry: Listed) -> tuple[_Rank, Listed, T | CorruptError] | None:
        def ranked(view: View) -> tuple[_Rank, Listed, T | CorruptError] | None:
            place = rank(entry, view.head.written)
            wanted = view.facts and view.head.written >= since and place < below
            return (place, entry, load(view)) if wanted else None

        try:
            return _read(engine, entry, ranked) if names.owner(entry.key) else None
        except CorruptError as damage:
            place = hinted(entry) or rank(entry, entry.modified)
            return (place, entry, damage) if place < below else None

    unread = sorted((highest, entry) for entry in heads if (highest := bound(entry)))
    ready: list[tuple[_Rank, Listed, T | CorruptError]] = []
    to_come = _ToCome([entry for _, entry in unread])
    given = 0
    while unread:
        # Read what the batch lacks. If reads have not been settling the order, read more at once.
        count = min(len(unread), max(batch - given % batch, len(ready)))
        taken = [unread.pop() for _ in range(count)]
        while unread and unread[-1][0] == taken[-1][0]:
            taken.append(unread.pop())
        entries = [entry for _, entry in taken]
        for entry, found in zip(entries, engine.runtime.map(fetch, entries), strict=True):
            if found:
                ready.append(found)
            else:
                to_come.remove(entry)
        ready.sort(key=lambda found: found[0])
        while ready and (not unread or ready[-1][0] > unread[-1][0]):
            (time, written, slug), entry, item = ready.pop()
            to_come.remove(entry)
            given += 1
            after = _Cursor(time, written, *to_come.latest(), seen, slug)
            yield Found(item, str(after) if ready or unread else None)


def write_hints(
    engine: Engine,
    scope: names.Scope,
    kind: str,
    *,
    all_heads: bool,
    is_trashed: Callable[[Listed], bool] = lambda entry: False,
    reads: bool = True,
) -> None:
    """Store the time of the last user write for the heads that upkeep wrote last, or `all_heads`.

    A hint counts only while the listing shows the same head that it was made from. `is_trashed`
    says which heads the caller knows to have only trash. Without `reads`, only those get new hints.
    """
    heads, old = live_heads(engine, scope, kind, _HINTS)
    versions = {hint_name(entry): entry for entry in heads if names.owner(entry.key)}
    new = {version: old[version] for version in versions if version in old}
    new |= {v: _TRASHED for v, e in versions.items() if may_be_trashed(e.size) and is_trashed(e)}

    def written(entry: Listed) -> float | None:
        with suppress(CorruptError):
            return _read(engine, entry, lambda view: view.head.written if view.exists else _TRASHED)
        return None

    wanted = (v for v, entry in versions.items() if all_heads or not written_by_user(entry.size))
    unknown = [version for version in wanted if reads and version not in new]
    times = engine.runtime.stream(written, (versions[version] for version in unknown))
    new |= {version: time for version, time in zip(unknown, times, strict=True) if time is not None}
    if new != old:
        hints.write(engine, scope.order_hints(kind), new)


class _ToCome:
    """The heads that a listing has neither given out nor ruled out."""

    def __init__(self, entries: list[Listed]) -> None:
        entries = sorted(entries, key=lambda entry: entry.modified)
        self._by_user = [entry for entry in entries if written_by_user(entry.size)]
        self._by_others = [entry for entry in entries if not written_by_user(entry.size)]
        self._gone: set[str] = set()

    def remove(self, entry: Listed) -> None:
        self._gone.add(entry.key)

    def latest(self) -> tuple[float, float]:
        """The last modification time of those that a user wrote last, and that of the others."""
        return self._latest(self._by_user), self._latest(self._by_others)

    def _latest(self, entries: list[Listed]) -> float:
        while entries and entries[-1].key in self._gone:
            entries.pop()
        return entries[-1].modified if entries else 0.0


def read_hints(engine: Engine, listed: Listed | None) -> _Hints:
    """The times in a listed object of hints, by `hint_name`. Unreadable hints cost only time."""
    return _read_listed(engine, listed, _HINTS)


def written_by(engine: Engine, scope: names.Scope, kind: str) -> Callable[[Listed], float]:
    """Read the hints. The result gives the latest time that a head's last user write can have."""
    times = hints.read(engine, scope.order_hints(kind), _HINTS)
    return lambda head: min(head.modified, times.get(hint_name(head), math.inf))


def hint_name(head: Listed) -> str:
    """A digest that stands for this version of this head."""
    return names.digest(f"{head.key.rpartition('/')[2]} {version_of(head)}")[1:17]


def version_of(head: Listed | None) -> str:
    """What tells a listed head from the journal's others.

    A folder lists no ETags. Size and time nearly always serve as well, but no delete relies on
    them.
    """
    return (head.etag or f"{head.size} {head.modified}") if head else ""


def clock_tick(times: Iterable[float]) -> float:
    """Within how many seconds two writes may get the same time, in a folder that lists these."""
    return 0.02 if any(time % 1 for time in times) else 2.0


def live_heads(
    engine: Engine, scope: names.Scope, kind: str, form: Form[dict[str, T]]
) -> tuple[list[Listed], dict[str, T]]:
    """List the heads of one kind, without the tombstones, and read that kind's hints."""
    listed = {entry.key: entry for entry in engine.client.objects(scope.heads(kind))}
    found = _read_listed(engine, listed.pop(scope.order_hints(kind), None), form)
    return [entry for entry in listed.values() if entry.size != TOMBSTONE_SIZE], found


def _read_listed(engine: Engine, listed: Listed | None, form: Form[dict[str, T]]) -> dict[str, T]:
    return hints.read(engine, listed.key, form) if listed and listed.size else {}


def _read(engine: Engine, entry: Listed, reader: Callable[[View], T]) -> T:
    address = cast(names.Address, names.owner(entry.key))
    return Journal(engine, address).read(reader, listed_etag=entry.etag)
