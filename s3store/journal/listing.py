"""Finding journals by their markers, and the parts that all listings share."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from s3store import names
from s3store.buckets.base import PAGE
from s3store.errors import AccessDeniedError, CorruptError, InvalidValueError
from s3store.journal.engine import Engine
from s3store.journal.head import TOMBSTONE_SIZE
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


class Candidate(NamedTuple):
    """A journal that may belong in a listing."""

    place: str
    """`RANK~SLUG`, by which the listing is sorted."""
    address: names.Address
    marked: bool = True
    """Whether a marker names it. If not, only reading it can tell whether it belongs."""


def markers(
    engine: Engine, scope: names.Scope, kind: str, index: str, *, batch: int, after: str = ""
) -> Iterator[Candidate]:
    """The journals that have a marker in one index, in order of rank, beyond the place `after`."""
    prefix = scope.marks(kind, index)
    start = f"{prefix}{after}~~" if after else ""
    for entry in engine.client.objects(prefix, after=start, limit=min(batch + 1, PAGE)):
        if address := names.owner(entry.key):
            yield Candidate(names.stem(entry.key).removeprefix(prefix), address)


def marked(
    engine: Engine,
    scope: names.Scope,
    kind: str,
    indexes: Sequence[str],
    load: Callable[[View], T | None],
    *,
    batch: int,
    cursor: str | None = None,
    until: str | None = None,
    unmarked: Callable[[], Iterable[Candidate]] | None = None,
) -> Iterator[Found[T]]:
    """The journals that have a marker in one of the indexes, in order of rank up to `until`.

    A marker can be left over from a failed commit or an earlier state. So each journal's head is
    read, and the journal is listed only if the head still references that marker, and `load` does
    not give None. `unmarked` adds journals that lack their marker, in any order.
    """
    after = parse_cursor(_MARKED_CURSOR, cursor)[0] if cursor else ""

    def begun(index: str | None) -> Iterable[Candidate]:
        """The candidates of an index, with its first page fetched. None gives the unmarked."""
        if index is None:
            more = unmarked() if unmarked else ()
            return sorted((c for c in more if not after or _order(c) > f"{after}~"), key=_order)
        found = markers(engine, scope, kind, index, batch=batch, after=after)
        return chain(list(islice(found, 1)), found)

    def candidates() -> Iterator[tuple[str, Candidate]]:
        # Of the candidates at one place, only the first counts. The unmarked source comes first,
        # since the marker at that place may be stale.
        sources = engine.runtime.map(begun, [None, *indexes] if unmarked else indexes)
        for place, same in groupby(heapq.merge(*sources, key=_order), attrgetter("place")):
            if until and place.partition("~")[0] > until:
                return
            yield place, next(same)

    def fetch(place: str, candidate: Candidate) -> T | None:
        def agreed(view: View) -> T | None:
            marks = (view.head.marks[index] for index in indexes if index in view.head.marks)
            places = [names.stem(mark).rpartition("/")[2] for mark in marks]
            belongs = place in places or not (candidate.marked or places)
            return load(view) if belongs and view.exists else None

        return Journal(engine, candidate.address).read(agreed)

    return fetched(engine, candidates(), fetch, batch)


def _order(candidate: Candidate) -> str:
    """Sorts as the keys of markers do, in which a `~` follows the slug."""
    return f"{candidate.place}~"


def fetched(
    engine: Engine,
    candidates: Iterator[tuple[str, C]],
    fetch: Callable[[str, C], T | None],
    batch: int,
) -> Iterator[Found[T]]:
    """Fetch candidates, each given with its cursor, one batch in each trip.

    A candidate for which `fetch` returns None is left out.
    """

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


@contextmanager
def denial_excused_if_absent(engine: Engine, address: names.Address) -> Iterator[None]:
    """A block that ends quietly if access is denied, and a listing shows no such record.

    Credentials for one scope may not read the scopes around it, but every role may list keys.
    """
    try:
        yield
    except AccessDeniedError:
        heads = engine.client.page(address.head, limit=1).objects
        if any(head.key == address.head and head.size != TOMBSTONE_SIZE for head in heads):
            raise
