"""Finding journals: by their markers, or by when they were last written."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from s3store import names
from s3store.buckets.base import PAGE, Listed
from s3store.errors import CorruptError, InvalidValueError
from s3store.journal.engine import Engine
from s3store.journal.head import TOMBSTONE_SIZE, written_by_user
from s3store.journal.journal import Journal
from s3store.journal.view import View

C = TypeVar("C")
T = TypeVar("T")

_Rank = tuple[float, float, str]
_MARKED_CURSOR = re.compile(r"\d+~[\w-]+", re.ASCII)
_RECENT_CURSOR = re.compile(r"(\d+\.\d+)~(\d+\.\d+)~([\w-]+)", re.ASCII)


class Found(NamedTuple, Generic[T]):
    item: T | CorruptError
    cursor: str | None
    """Continues after this item; None if nothing follows."""


def parse_cursor(pattern: re.Pattern[str], cursor: str) -> re.Match[str]:
    if not isinstance(cursor, str) or not (match := pattern.fullmatch(cursor.strip())):
        raise InvalidValueError(f"{cursor!r:.80} is not a cursor of this listing.")
    return match


def marked(
    engine: Engine,
    scope: names.Scope,
    kind: names.Kind,
    index: str,
    load: Callable[[View], T],
    *,
    batch: int,
    cursor: str | None = None,
    until: str | None = None,
) -> Iterator[Found[T]]:
    """The journals in one index, by rank up to `until`. A marker counts only if its head agrees."""
    prefix = scope.marks(kind, index)
    after = f"{prefix}{parse_cursor(_MARKED_CURSOR, cursor)[0]}~~" if cursor else ""

    def candidates() -> Iterator[tuple[str, names.Address]]:
        previous = None
        for entry in engine.client.objects(prefix, after=after, limit=min(batch + 1, PAGE)):
            place, address = names.stem(entry.key).removeprefix(prefix), names.owner(entry.key)
            if address and place != previous:
                if until and place.partition("~")[0] > until:
                    return
                yield place, address
                previous = place

    def fetch(place: str, address: names.Address) -> T | None:
        def agreed(view: View) -> T | None:
            mark = address.absolute(view.head.marks.get(index, ""))
            return load(view) if names.stem(mark) == prefix + place else None

        return Journal(engine, address).read(agreed)

    return fetched(engine, candidates(), fetch, batch)


def fetched(
    engine: Engine,
    candidates: Iterator[tuple[str, C]],
    fetch: Callable[[str, C], T | None],
    batch: int,
) -> Iterator[Found[T]]:
    """Fetch candidates, each given with its cursor, a batch to a trip. None leaves one out."""

    def guarded(candidate: tuple[str, C]) -> T | CorruptError | None:
        try:
            return fetch(*candidate)
        except CorruptError as damage:
            return damage

    ahead = list(islice(candidates, batch + 1))  # One more, to know whether any follow.
    while ahead:
        taken, ahead = ahead[:batch], ahead[batch:]
        for candidate, item in zip(taken, engine.runtime.map(guarded, taken), strict=True):
            if item is not None:
                yield Found(item, candidate[0] if ahead or candidate is not taken[-1] else None)
        ahead += islice(candidates, batch)


def recent(
    engine: Engine,
    scope: names.Scope,
    kind: names.Kind,
    load: Callable[[View], T],
    *,
    batch: int,
    cursor: str | None = None,
) -> Iterator[Found[T]]:
    """The journals of one kind, most recently written first.

    The listing's modification time is the time of the write, unless a lease, hold, sweep or copy
    came later. Then it is only an upper bound, and the head must be read to place it; so must
    heads that the listing gives the same time.
    """
    below: _Rank = (math.inf, 0, "")
    if cursor:
        time, written, slug = parse_cursor(_RECENT_CURSOR, cursor).groups()
        below = (float(time), float(written), slug)
    heads = [e for e in engine.client.objects(scope.heads(kind)) if e.size != TOMBSTONE_SIZE]
    whole_seconds = all(entry.modified % 1 == 0 for entry in heads)
    unread = [e for e in heads if e.modified <= below[0] or not written_by_user(e.size)]
    unread.sort(key=lambda entry: entry.modified)

    def fetch(entry: Listed) -> tuple[_Rank, T | CorruptError] | None:
        if (address := names.owner(entry.key)) is None:
            return None

        def ranked(view: View) -> tuple[_Rank, T | CorruptError] | None:
            time, written = entry.modified, view.head.written
            if not written_by_user(entry.size):
                time = min(time, written // 1 if whole_seconds else written)
            rank = (time, written, address.slug)
            return (rank, load(view)) if view.facts and rank < below else None

        try:
            return Journal(engine, address).read(ranked, listed_etag=entry.etag)
        except CorruptError as damage:
            rank = (entry.modified, 0.0, address.slug)
            return (rank, damage) if rank < below else None

    ready: list[tuple[_Rank, T | CorruptError]] = []
    given = 0
    while unread:
        # Read what the batch lacks. If reads have not been settling the order, read more at once.
        taken = [
            unread.pop() for _ in range(min(len(unread), max(batch - given % batch, len(ready))))
        ]
        while unread and unread[-1].modified == taken[-1].modified:
            taken.append(unread.pop())
        ready += filter(None, engine.runtime.map(fetch, taken))
        ready.sort(key=lambda found: found[0])
        while ready and (not unread or ready[-1][0][0] > unread[-1].modified):
            (moment, exact, last), item = ready.pop()
            given += 1
            yield Found(item, f"{moment!r}~{exact!r}~{last}" if ready or unread else None)
