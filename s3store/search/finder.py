"""A search: the changed records are scanned, and the index's candidates are read, newest first."""

import heapq
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from s3store.catalog import reading, records
from s3store.catalog.reading import Catalog
from s3store.catalog.records import Opened, Record
from s3store.collections._pages import Since, log, page_size, time_of
from s3store.collections.files import Progress
from s3store.collections.kinds import LARGE
from s3store.collections.tables import Slice, preload
from s3store.errors import CorruptError, InvalidValueError
from s3store.journal.engine import Engine
from s3store.journal.listing import parse_cursor
from s3store.names import Address, Scope
from s3store.search import candidates, items
from s3store.search.hits import Hit, Hits
from s3store.search.query import Query
from s3store.search.terms import Entry, Index
from s3store.units import moment

_EVER = 2**62
_CURSOR = re.compile(r"(-?\d{1,19})~([\w/-]+)~([\w%./-]*)~(\d{1,18})", re.ASCII)
_MOST_AT_ONCE = 256
_LARGE_AHEAD = 4  # For blobs and large records, which take much memory while they are read.
_WORTH_INDEXING = 100
_SKEW = 24 * 3600
"""By how many seconds an item's time may be ahead of the write that stored it. A call's time comes
from its caller's clock, and may be in the wrong zone."""


class _Rank(NamedTuple):
    """Where a hit stands among all hits, the highest first. A cursor is the text of a rank."""

    time: int
    record: str
    slice: str
    position: int

    @classmethod
    def parse(cls, cursor: str) -> "_Rank":
        time, record, slice, position = parse_cursor(_CURSOR, cursor).groups()
        return cls(int(time), record, unquote(slice, errors="surrogatepass"), int(position))

    def __str__(self) -> str:
        slice = quote(self.slice, errors="surrogatepass").replace("~", "%7E")
        return f"{self.time}~{self.record}~{slice}~{self.position}"


_Found = dict[_Rank, Hit]


@dataclass(frozen=True)
class Wanted:
    """What a caller asks for."""

    query: Query
    kinds: frozenset[str] | None
    times: range
    below: _Rank
    limit: int

    @classmethod
    def parse(
        cls,
        query: str | int,
        since: Since,
        until: Since,
        kinds: str | Iterable[str] | None,
        limit: int,
        cursor: str | None,
        now: float,
    ) -> Self:
        """Check the arguments of `Archive.search`. As with ids, an int stands for its digits."""
        if not isinstance(query, str) and type(query) is not int:
            raise InvalidValueError(f"A query is a string, not {type(query).__name__}.")
        below = _Rank.parse(cursor) if cursor else _Rank(_EVER, "", "", 0)
        start = -_EVER if since is None else items.micros(time_of(since, now))
        stop = _EVER if until is None else items.micros(time_of(until, now))
        names = None if kinds is None else items.parse_kinds(kinds)
        times = range(start, min(stop, below.time + 1))
        return cls(Query(str(query)), names, times, below, page_size(limit))


def search(engine: Engine, scope: Scope, wanted: Wanted, fresh: bool, progress: Progress) -> Hits:
    """Do the work of `Archive.search`."""
    if not (wanted.query and wanted.times) or wanted.kinds == frozenset():
        return Hits([], as_of=moment(engine.client.now()))
    return reading.read(
        engine, scope, lambda catalog: _Search(catalog, wanted, progress).run(), fresh=fresh
    )


class _Search:
    """One attempt at a search, on a catalog as of one commit."""

    def __init__(self, catalog: Catalog, wanted: Wanted, progress: Progress) -> None:
        self._catalog, self._wanted, self._progress = catalog, wanted, progress
        self._engine, self._runtime = catalog.engine, catalog.engine.runtime
        self._found: _Found = {}
        self._times = wanted.times
        """The times at which a hit could still get onto the page. They shrink as it fills."""
        self._damaged: dict[str, CorruptError] = {}
        self._done = self._total = 0

    def run(self) -> Hits:
        catalog, limit, began = self._catalog, self._wanted.limit, self._engine.client.now()
        self._scan()
        more = self._check_candidates() or len(self._found) > limit
        ranks = heapq.nlargest(limit, self._found)
        if catalog.as_of is None and self._total >= _WORTH_INDEXING:
            log.warning("A search scanned the records. `s3store index` would make it fast.")
        if self._damaged:
            log.warning("A search met damaged records; `s3store check` names them.")
        return Hits(
            [self._found[rank] for rank in ranks],
            str(ranks[-1]) if more else None,
            tuple(self._damaged[key] for key in sorted(self._damaged)),
            as_of=catalog.as_of if catalog.as_of and not catalog.fresh else moment(began),
            scanned=catalog.as_of is None,
        )

    def _scan(self) -> None:
        """Search what the catalog lacks, beginning with the records that were written last."""

        def written(record: Record) -> float:
            return record.entries[-1].modified

        def scan(record: Record) -> _Found:
            if items.micros(written(record) + _SKEW) < self._times.start:
                return {}
            return self._search(record, partial(self._catalog.unseen, record))

        kinds = self._wanted.kinds
        changed = [r for r in self._catalog.changed if not kinds or items.may_have(r.kind, kinds)]
        changed.sort(key=written, reverse=True)
        stream, entry = self._runtime.stream, self._catalog.entry
        large = {r.address: r for r in changed if r.bytes >= LARGE and not entry(r).slices}
        small = stream(scan, (record for record in changed if record.address not in large))
        self._gather(chain(small, stream(scan, large.values(), _LARGE_AHEAD)), len(changed))

    def _check_candidates(self) -> bool:
        """Read candidates until the page is certain. Returns whether more hits may follow."""
        wanted, settled, checked = self._wanted, 0, 0
        waiting = self._candidates()
        while batch := [*islice(waiting, _batch_size(wanted.limit - settled, settled, checked))]:
            self._check(batch)
            checked += len(batch)
            settled = sum(rank[:3] >= batch[-1] for rank in self._found)
            if settled >= wanted.limit:
                return len(self._found) > wanted.limit or next(waiting, None) is not None
        return False

    def _candidates(self) -> Iterator[Entry]:
        """The index's candidates in this scope and below the cursor."""
        catalog, wanted = self._catalog, self._wanted
        first, *others = ([term] for term in wanted.query.terms)
        filters = [[items.scope_tag(catalog.scope)]] if catalog.prefix else []
        if wanted.kinds:
            filters.append([*map(items.kind_tag, sorted(wanted.kinds))])
        indexes = [Index(part.key, part.guide, part.read_terms) for part in catalog.parts.values()]
        conditions = [first, *filters, *others]
        found = candidates.newest_first(
            self._runtime, indexes, conditions, self._times, wanted.limit
        )
        inside = (entry for entry in found if entry.record.startswith(catalog.scope.prefix))
        return (entry for entry in inside if entry <= wanted.below[:3])

    def _check(self, batch: list[Entry]) -> None:
        """Search the items that these entries stand for, as their records have them now.

        An entry names its item only by slice and time. An item whose time has changed was written
        after the pass, so it has a newer entry, or is left to the scan.
        """
        places: dict[str, dict[str, set[int]]] = {}
        for time, key, slice in batch:
            places.setdefault(key, {}).setdefault(slice, set()).add(time)

        def check(key: str) -> _Found:
            catalog, times = self._catalog.address, places[key]
            address = records.address_of(catalog.relative(key), catalog)
            return self._search(address, lambda opened: opened.slices, times)

        self._gather(self._runtime.stream(check, places), len(places))

    def _gather(self, results: Iterator[_Found], records: int) -> None:
        """Take in the hits of each result, and count the `records` for the progress."""
        self._total += records
        for found in results:
            self._found |= found
            self._times = self._trim(self._found, self._times)
            self._done += 1
            if self._progress:
                self._progress(self._done, self._total)

    def _trim(self, found: _Found, times: range) -> range:
        """Once there are two pages of hits, keep only the newest page and one hit more.

        Returns the times at which a further hit could still get onto the page.
        """
        if len(found) <= 2 * self._wanted.limit:
            return times
        ranks = sorted(found, reverse=True)
        for rank in ranks[self._wanted.limit + 1 :]:
            del found[rank]
        return range(max(ranks[self._wanted.limit].time, times.start), times.stop)

    def _search(
        self,
        record: Record | Address,
        choose: Callable[[Opened], Sequence[Slice]],
        only: Mapping[str, set[int]] | None = None,
    ) -> _Found:
        """The hits in some of a record's slices. `only` has the times of the items to search."""
        address = record if isinstance(record, Address) else record.address

        def search_record(opened: Opened) -> _Found:
            def search(slice: Slice) -> _Found:
                return self._search_slice(opened, key, slice, only[slice.name] if only else times)

            key, times = opened.kind.key(address), self._times
            chosen, found = choose(opened)[::-1], _Found()
            if opened.view and len(chosen) <= _MOST_AT_ONCE:
                with suppress(CorruptError):  # The slices that it affects will meet it again.
                    preload(opened.view, chosen)
            rows = map(search, (slice for slice in chosen if not slice.has_blob))
            blobs = self._runtime.stream(search, (s for s in chosen if s.has_blob), _LARGE_AHEAD)
            for some in chain(rows, blobs):
                found |= some
                times = self._trim(found, times)
            return found

        with self._noting_damage():
            known = self._catalog.scope.names
            return records.read(self._engine, record, search_record, known, only) or {}
        return {}

    def _search_slice(
        self, opened: Opened, key: str, slice: Slice, times: Container[int]
    ) -> _Found:
        wanted, found = self._wanted, _Found()
        with self._noting_damage():
            for item in slice.items():
                rank = _Rank(items.micros(item.time), key, slice.name, item.position)
                if rank.time not in times or rank.time < self._times.start or rank >= wanted.below:
                    continue
                kind = items.kind_of(opened.kind, item)
                is_wanted = not wanted.kinds or wanted.kinds & {opened.kind.name, kind}
                if is_wanted and (match := wanted.query.match(item.texts())):
                    line = match.line - 1 if slice.has_blob and match.line else None
                    place = opened.scope_names, opened.kind.name, opened.id, kind, item.id or None
                    found[rank] = Hit(*place, line, moment(item.time), match.snippet)
        return found

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except CorruptError as damage:
            self._damaged[damage.key] = damage


def _batch_size(lacking: int, hits: int, checked: int) -> int:
    """How many candidates to check next: enough for the hits that are lacking, at the rate so far.

    The total grows by half at least, so even a great many false candidates take few batches. Each
    batch costs some trips, and opens its records again.
    """
    likely = 2 * lacking * checked // (hits + 1)
    return max(checked // 2, min(max(lacking, min(likely, 4 * checked)), _MOST_AT_ONCE))
