"""Keeps a head small, its segments few, and dead rows from piling up.

All of it happens just before a commit, and becomes real only if that commit lands.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from s3store import names
from s3store.errors import CorruptError
from s3store.journal.blocks import Guide
from s3store.journal.head import Contents, Head, first_position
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
# Writers leave this much dead weight to the sweep, and as much as is alive.
DEAD_WEIGHT = 1 * MIB


def is_dirty(contents: Contents) -> bool:
    """Whether anything that was deleted or replaced is still stored."""
    return contents.dead > 0 or any(not row.size for row in contents.inline.rows.values())


class Compaction:
    """The segments that one attempt at a commit writes and drops."""

    def __init__(self, storage: Segments, epoch: int, missing_keys: MissingKeys) -> None:
        self._storage, self._epoch, self._missing_keys = storage, epoch, missing_keys
        self._runtime = storage.client.runtime
        self._format = 1
        self.written: list[str] = []
        self.dropped: list[str] = []
        self.damage: CorruptError | None = None

    def settle(self, head: Head, *, purge: bool) -> Head:
        """The head, with the segments that it needs written. `purge` leaves no dead row."""
        self._format = head.format
        sections = {name: self._trimmed(contents) for name, contents in head.sections.items()}
        # Sealing only the heaviest sections leaves the small ones inline, where reads are free.
        while sum(contents.inline.weight for contents in sections.values()) > INLINE_WEIGHT:
            name = max(sections, key=lambda name: sections[name].inline.weight)
            sections[name] = self._if_intact(self._merge, name, self._seal(name, sections[name]))
        for name, contents in sections.items():
            alive = sum(segment.weight for segment in contents.segments) - contents.dead
            if (purge and is_dirty(contents)) or contents.dead > max(alive, DEAD_WEIGHT):
                sections[name] = self._if_intact(self._purge, name, contents)
        return replace(head, sections=sections)

    def _trimmed(self, contents: Contents) -> Contents:
        """Drop the segments that lie wholly before the section's first row."""
        if not contents.gaps:
            return contents
        if self._format == 1:  # It has no gaps, and so keeps every deletion.
            return replace(contents, gaps=())
        start = first_position(contents.gaps)
        self.dropped += [segment.name for segment in contents.segments if segment.high < start]
        return replace(contents, segments=tuple(s for s in contents.segments if s.high >= start))

    def _if_intact(
        self, step: Callable[[str, Contents], Contents], name: str, contents: Contents
    ) -> Contents:
        """Damage to an old segment must not stop new writes."""
        try:
            with self._missing_keys.judged():
                return step(name, contents)
        except CorruptError as damage:
            self.damage = damage
            return contents

    def _seal(self, name: str, contents: Contents) -> Contents:
        rows = _needed(contents.inline.ordered(), contents.segments, first_position(contents.gaps))
        sealed = self._runtime.stream(lambda piece: self._write(name, piece), _cut(rows), ahead=8)
        return replace(contents, segments=(*contents.segments, *sealed), inline=Layer())

    def _merge(self, name: str, contents: Contents) -> Contents:
        segments, dropped = list(contents.segments), []
        while span := _mergeable(segments):
            group = segments[span]
            rows = self._surviving(group, segments[span.stop :], contents)
            rows = _needed(rows, segments[: span.start], first_position(contents.gaps))
            segments[span] = [self._write(name, rows)] if rows else []
            dropped += [segment.name for segment in group]
        self.dropped += dropped
        return replace(contents, segments=tuple(segments))

    def _purge(self, name: str, contents: Contents) -> Contents:
        """Rewrite every segment that holds dead rows. No deletion has anything to hide then."""
        old = contents.segments

        def rewrite(number: int) -> Segment | None:
            segment = old[number]
            if not segment.dead:
                return segment
            if segment.dead == segment.weight:
                return None
            rows = self._surviving([segment], old[number + 1 :], contents)
            rows = [row for row in rows if row.size]
            return self._write(name, rows) if rows else None

        segments = tuple(filter(None, self._runtime.stream(rewrite, range(len(old)), ahead=4)))
        self.dropped += [segment.name for segment in old if segment.dead]
        inline = Layer(row for row in contents.inline.ordered() if row.size)
        return replace(contents, segments=segments, inline=inline)

    def _surviving(
        self, group: Sequence[Segment], newer: Sequence[Segment], contents: Contents
    ) -> list[Row]:
        """The group's rows and deletions, less the rows that newer layers hide."""
        start, stop = min(s.low for s in group), max(s.high for s in group) + 1
        start = max(start, first_position(contents.gaps))
        merged = {row.position: row for row in self._read(group, start, stop, values=True)}
        if any(segment.dead for segment in group):
            hiding = self._read(newer, start, stop, values=False)
            for row in [*hiding, *contents.inline.between(start, stop)]:
                merged.pop(row.position, None)
        return [merged[position] for position in sorted(merged)]

    def _read(
        self, segments: Sequence[Segment], start: int, stop: int, *, values: bool
    ) -> list[Row]:
        choice = partial(Guide.between, start=start, stop=stop)
        wanted = [(s, choice) for s in segments if s.low < stop and s.high >= start]
        blocks = chain(*Reader(self._storage).blocks(wanted, values=values))
        return [row for block in blocks for row in block.between(start, stop)]

    def _write(self, name: str, rows: Sequence[Row]) -> Segment:
        address = self._storage.address
        key = names.stamp(address.object_stem(name), self._epoch, self._runtime.token())
        self.written.append(address.relative(key))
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
