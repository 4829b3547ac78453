"""Keeps a head small, its segments few, and dead rows from piling up.

All of it happens just before a commit, and becomes real only if that commit lands.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from s3store import names
from s3store.errors import CorruptError
from s3store.journal.blocks import Guide, spans
from s3store.journal.head import TRASH, Contents, Head, first_position, is_trash
from s3store.journal.layer import Layer, Row
from s3store.journal.segments import Reader, Segment, Segments
from s3store.journal.view import MissingKeys

KIB, MIB = 2**10, 2**20

INLINE_WEIGHT = 128 * KIB
SEGMENT_WEIGHT = 8 * MIB
# Neighbours that each weigh less than the first figure are merged once they together reach the
# second, or their number reaches the third.
TIERS = ((512 * KIB, 1 * MIB, 8), (4 * MIB, SEGMENT_WEIGHT, 16))
# The newest rows stay in small segments, so that reading the end of a section is cheap.
TAIL_ROWS, TAIL_WEIGHT = 32, 4 * MIB
# A writer purges only once dead rows weigh more than this, and more than the live rows.
DEAD_WEIGHT = 1 * MIB


def is_dirty(contents: Contents) -> bool:
    """Whether anything that was deleted or replaced is still stored."""
    return contents.dead > 0 or any(not row.size for row in contents.inline.rows.values())


class _Inputs(NamedTuple):
    """What a rewrite was made from."""

    step: str
    section: str
    segments: tuple[str, ...]
    epoch: int
    """A commit may reference only what was written in its own epoch (invariant 7)."""
    format: int


class _Rewrite(NamedTuple):
    """The segment that replaces some others, without the rows that were dead at the time."""

    segment: Segment | None
    dead: int
    """The dead weight of those others at the time."""
    positions: Sequence[int]
    """The positions of its live rows, in order."""

    def has(self, position: int) -> bool:
        return spans(position, position, self.positions)


Rewrites = dict[_Inputs, _Rewrite]
"""The merges and purges of attempts that lost their race, for the next attempt to use again."""


def segments_of(rewrites: Rewrites) -> list[str]:
    """The names of the segments that these rewrites have uploaded."""
    return [rewrite.segment.name for rewrite in rewrites.values() if rewrite.segment]


class Compaction:
    """The segments that one attempt at a commit writes and drops.

    A rewrite that depends only on what is committed goes into `rewrites`. It stays right on any
    later head that has the same segments: a row that has died since is dead weight in it.
    """

    def __init__(
        self, storage: Segments, base: Head, missing_keys: MissingKeys, rewrites: Rewrites
    ) -> None:
        self._storage, self._base, self._missing_keys = storage, base, missing_keys
        self._runtime, self._rewrites = storage.client.runtime, rewrites
        self._format = base.format
        self._committed = {s.name: s.dead for c in base.sections.values() for s in c.segments}
        """The dead weight that each segment has without this attempt's own changes."""
        self.written: list[str] = []
        """The new segments that are of use only to this attempt."""
        self.dropped: list[str] = []
        self.damage: CorruptError | None = None

    def settle(self, head: Head, *, purge: bool) -> Head:
        """The head, with the segments that it needs written.

        `purge` removes at least the rows that were dead at its first attempt.
        """
        self._format = head.format
        sections = {name: self._trimmed(contents) for name, contents in head.sections.items()}
        # A head that has only trash gets more room, so that expiring a record uploads nothing.
        room = INLINE_WEIGHT if head.facts else 2 * INLINE_WEIGHT
        # Sealing only the heaviest sections leaves the small ones inline, where reads are free.
        while sum(contents.inline.weight for contents in sections.values()) > room:
            name = max(sections, key=lambda name: sections[name].inline.weight)
            sections[name] = self._if_intact(self._merge, name, self._seal(name, sections[name]))
        if head.facts and head.has_trash:
            sections |= self._sealed_trash(sections, purge=purge)
        for name, contents in sections.items():
            alive = sum(segment.weight for segment in contents.segments) - contents.dead
            if (purge and is_dirty(contents)) or contents.dead > max(alive, DEAD_WEIGHT):
                sections[name] = self._if_intact(self._purge, name, contents)
        return head if sections == head.sections else replace(head, sections=sections)

    def _sealed_trash(self, sections: dict[str, Contents], *, purge: bool) -> dict[str, Contents]:
        """Those sections of a record's trash that should not stay in its head, sealed."""

        def is_due(name: str, contents: Contents) -> bool:
            # Release 0.1.0 may write this head next, at a size that hides its trash from a listing.
            # It keeps a segment, whose key tells as much.
            if self._format == 1 and name == TRASH and not contents.segments:
                return True
            # What gc has pruned would otherwise be uploaded again with each of an agent's writes.
            return purge and is_trash(name) and contents.inline.weight > INLINE_WEIGHT // 8

        due = (name for name, contents in sections.items() if is_due(name, contents))
        return {n: self._if_intact(self._merge, n, self._seal(n, sections[n])) for n in due}

    def _trimmed(self, contents: Contents) -> Contents:
        """Drop the segments that lie wholly before the section's first row."""
        if not contents.gaps:
            return contents
        if self._format == 1:  # Format 1 stores no gaps, and so keeps every deletion.
            return replace(contents, gaps=())
        start = first_position(contents.gaps)
        self.dropped += [segment.name for segment in contents.segments if segment.high < start]
        return replace(contents, segments=tuple(s for s in contents.segments if s.high >= start))

    def _if_intact(
        self, step: Callable[[str, Contents], Contents], name: str, contents: Contents
    ) -> Contents:
        """Compact unless a segment is damaged, since old damage must not stop new writes."""
        try:
            with self._missing_keys.judged():
                return step(name, contents)
        except CorruptError as damage:
            self.damage = damage
            return contents

    def _seal(self, name: str, contents: Contents) -> Contents:
        rows = _needed(contents.inline.ordered(), contents.segments, first_position(contents.gaps))
        sealed = [*self._runtime.stream(partial(self._write, name), _cut(rows), ahead=8)]
        self.written += [segment.name for segment in sealed]
        return replace(contents, segments=(*contents.segments, *sealed), inline=Layer())

    def _merge(self, name: str, contents: Contents) -> Contents:
        segments, dropped = list(contents.segments), []

        def rows_of(span: slice) -> list[Row]:
            group = segments[span]
            rows = self._surviving(group, segments[span.stop :], contents)
            if not self._is_committed(group):
                return _needed(rows, segments[: span.start], first_position(contents.gaps))
            # A later attempt may use this rewrite without having this attempt's gap, or having
            # dropped the same segments. So it keeps every deletion that the base still needs.
            base, later = self._origin(contents), {s.name for s in segments[span.start :]}
            older = [segment for segment in base.segments if segment.name not in later]
            return _needed(rows, older, first_position(base.gaps))

        while span := _mergeable(segments):
            merged = self._rewritten("merge", name, segments[span], partial(rows_of, span))
            dropped += [segment.name for segment in segments[span]]
            segments[span] = [merged] if merged else []
        self.dropped += dropped
        return replace(contents, segments=tuple(segments))

    def _purge(self, name: str, contents: Contents) -> Contents:
        """Rewrite every segment that holds dead rows. Deletions then have nothing left to hide.

        The exception is the deletion of a row that an earlier attempt's rewrite still has.
        """
        old = contents.segments
        earlier = [r for inputs, r in self._rewrites.items() if inputs[:2] == ("purge", name)]

        def is_needed(row: Row) -> bool:
            return row.size > 0 or any(rewrite.has(row.position) for rewrite in earlier)

        def rows_of(number: int) -> list[Row]:
            if old[number].dead == old[number].weight and not earlier:
                return []
            return [*filter(is_needed, self._surviving([old[number]], old[number + 1 :], contents))]

        def purged(number: int) -> Segment | None:
            if not old[number].dead:
                return old[number]
            return self._rewritten("purge", name, [old[number]], partial(rows_of, number))

        segments = tuple(filter(None, self._runtime.stream(purged, range(len(old)), ahead=4)))
        self.dropped += [segment.name for segment in old if segment.dead]
        inline = Layer(filter(is_needed, contents.inline.ordered()))
        return replace(contents, segments=segments, inline=inline)

    def _rewritten(
        self, step: str, name: str, group: Sequence[Segment], rows_of: Callable[[], list[Row]]
    ) -> Segment | None:
        """The segment that takes the group's place: an earlier attempt's, or else a new one."""
        inputs = _Inputs(step, name, tuple(s.name for s in group), self._base.epoch, self._format)
        dead, is_reusable = sum(segment.dead for segment in group), self._is_committed(group)
        if (rewrite := self._rewrites.get(inputs)) is None:
            rows = rows_of()
            live = array("q", [row.position for row in rows if row.size])
            rewrite = _Rewrite(self._write(name, rows) if rows else None, dead, live)
            if is_reusable:
                self._rewrites[inputs] = rewrite
            elif rewrite.segment:
                self.written.append(rewrite.segment.name)
        if rewrite.segment is None:
            return None
        segment = replace(rewrite.segment, dead=rewrite.segment.dead + dead - rewrite.dead)
        if is_reusable:
            self._committed[segment.name] = segment.dead
        return segment

    def _origin(self, contents: Contents) -> Contents:
        """The section as the base has it, where the trash may have it under another name."""
        own = {segment.name for segment in contents.segments}
        sections = self._base.sections.values()
        return next(base for base in sections if any(s.name in own for s in base.segments))

    def _is_committed(self, group: Sequence[Segment]) -> bool:
        """Whether this attempt's own changes have left these segments and their rows alone."""
        return all(self._committed.get(segment.name) == segment.dead for segment in group)

    def _surviving(
        self, group: Sequence[Segment], newer: Sequence[Segment], contents: Contents
    ) -> list[Row]:
        """The group's rows and deletions, less the rows that were deleted or replaced since."""
        low, stop = min(s.low for s in group), max(s.high for s in group) + 1
        start = max(low, first_position(contents.gaps))
        merged = {row.position: row for row in self._read(group, low, stop, values=True)}
        if any(segment.dead for segment in group):
            hiding = self._read(newer, start, stop, values=False)
            for row in [*hiding, *contents.inline.between(start, stop)]:
                merged.pop(row.position, None)
        rows = (merged[position] for position in sorted(merged))
        return [row for row in rows if row.position >= start or not row.size]

    def _read(
        self, segments: Sequence[Segment], start: int, stop: int, *, values: bool
    ) -> list[Row]:
        choice = partial(Guide.between, start=start, stop=stop)
        wanted = [(s, choice) for s in segments if s.low < stop and s.high >= start]
        blocks = chain(*Reader(self._storage).blocks(wanted, values=values))
        return [row for block in blocks for row in block.between(start, stop)]

    def _write(self, name: str, rows: Sequence[Row]) -> Segment:
        stem = self._storage.address.object_stem(name)
        key = names.stamp(stem, self._base.epoch, self._runtime.token())
        return self._storage.write(key, rows, self._format)


def _needed(rows: Iterable[Row], older: Sequence[Segment], start: int) -> list[Row]:
    """Leave out the deletions that have nothing to hide, from position `start` on, in `older`."""
    high = max((segment.high for segment in older), default=-1)
    return [row for row in rows if row.size or start <= row.position <= high]


def _tail_start(pieces: Sequence[tuple[int, int]]) -> int:
    """Where the tail begins, given each piece's rows and weight."""
    start, rows, weight = len(pieces), 0, 0
    while start and rows < TAIL_ROWS and weight < TAIL_WEIGHT:
        start -= 1
        rows, weight = rows + pieces[start][0], weight + pieces[start][1]
    return start


def _cut(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Split a large commit into segments of bounded weight, the last of them small."""
    weights = [row.weight for row in rows]
    tail = _tail_start([(1, w) for w in weights]) if sum(weights) > 4 * INLINE_WEIGHT else 0
    start = total = 0
    for number, weight in enumerate(weights):
        if number > start and (number == tail or total + weight > SEGMENT_WEIGHT):
            yield rows[start:number]
            start, total = number, 0
        total += weight
    if rows:
        yield rows[start:]


def _mergeable(segments: Sequence[Segment]) -> slice | None:
    tail = _tail_start([(segment.rows, segment.weight) for segment in segments])
    for bound, goal, most in TIERS:
        start = total = 0
        for stop, segment in enumerate(segments[:tail], 1):
            total += segment.weight
            if segment.weight >= bound:
                start, total = stop, 0
            elif total >= goal or stop - start >= most:
                return slice(start, stop)
    return None
