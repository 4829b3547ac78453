"""Finding journals by their markers, and the parts that all listings share."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from s3store import names
from s3store.buckets.base import PAGE
from s3store.errors import CorruptError, InvalidValueError
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View

C = TypeVar("C")
T = TypeVar("T")

_MARKED_CURSOR = re.compile(r"\d+~[\w-]+", re.ASCII)


class Found(NamedTuple, Generic[T]):
    """One item of a listing, or the damage that stands in its place."""

    item: T | CorruptError
    cursor: str | None
    """Continues after this item; None if nothing follows."""


def parse_cursor(pattern: re.Pattern[str], cursor: str) -> re.Match[str]:
    """Match a cursor that a user gave, or raise `InvalidValueError`."""
    if not isinstance(cursor, str) or not (match := pattern.fullmatch(cursor.strip())):
        raise InvalidValueError(f"{cursor!r:.80} is not a cursor of this listing.")
    return match


def marked(
    engine: Engine,
    scope: names.Scope,
    kind: str,
    index: str,
    load: Callable[[View], T],
    *,
    batch: int,
    cursor: str | None = None,
    until: str | None = None,
) -> Iterator[Found[T]]:
    """The journals that have a marker in one index, in order of rank up to `until`.

    A marker can be left over from a failed commit or an earlier state. So each journal's head is
    read, and the journal is listed only if the head still references that marker.
    """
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
