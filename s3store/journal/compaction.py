"""Keeps a head small, its segments few, and dead rows from piling up.

All of it happens just before a commit, and becomes real only if that commit lands.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from s3store import names
from s3store.errors import CorruptError
from s3store.journal.head import Contents, Head
from s3store.journal.layer import Layer, Row
from s3store.journal.segments import Segment, Segments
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

    def __init__(self, store: Segments, epoch: int, missing_keys: MissingKeys) -> None:
        self._store, self._epoch, self._missing_keys = store, epoch, missing_keys
        self._runtime = store.client.runtime
        self.written: list[str] = []
        self.dropped: list[str] = []
        self.damage: CorruptError | None = None

    def settle(self, head: Head, *, purge: bool) -> Head:
        sections = dict(head.sections)
        # Sealing only the heaviest sections leaves the small ones inline, where reads are free.
        while sum(contents.inline.weight for contents in sections.values()) > INLINE_WEIGHT:
            name = max(sections, key=lambda name: sections[name].inline.weight)
            sections[name] = self._if_intact(self._merge, name, self._seal(name, sections[name]))
        for name, contents in sections.items():
            alive = sum(segment.weight for segment in contents.segments) - contents.dead
            if (purge and is_dirty(contents)) or contents.dead > max(alive, DEAD_WEIGHT):
                sections[name] = self._if_intact(self._purge, name, contents)
        return replace(head, sections=sections)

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
        rows = _needed(contents.inline.ordered(), contents.segments)
        sealed = self._runtime.stream(lambda piece: self._write(name, piece), _cut(rows), ahead=8)
        return replace(contents, segments=(*contents.segments, *sealed), inline=Layer())

    def _merge(self, name: str, contents: Contents) -> Contents:
        segments, dropped = list(contents.segments), []
        while span := _mergeable(segments):
            group = segments[span]
            rows = self._surviving(group, segments[span.stop :], contents.inline)
            rows = _needed(rows, segments[: span.start])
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
            rows = self._surviving([segment], old[number + 1 :], contents.inline)
            rows = [row for row in rows if row.size]
            return self._write(name, rows) if rows else None

        segments = tuple(filter(None, self._runtime.stream(rewrite, range(len(old)), ahead=4)))
        self.dropped += [segment.name for segment in old if segment.dead]
        inline = Layer(row for row in contents.inline.ordered() if row.size)
        return replace(contents, segments=segments, inline=inline)

    def _surviving(
        self, group: Sequence[Segment], newer: Sequence[Segment], inline: Layer
    ) -> list[Row]:
        """The group's rows and deletions, less the rows that newer layers hide."""
        merged: dict[int, Row] = {}
        for layer in self._store.load(group, values=True):
            merged.update(layer.rows)
        rows = [merged[position] for position in sorted(merged)]
        if any(segment.dead for segment in group):
            for layer in [*self._store.load(newer, values=False), inline]:
                rows = [row for row in rows if not row.size or row.key not in layer.latest]
        return rows

    def _write(self, name: str, rows: Sequence[Row]) -> Segment:
        address = self._store.address
        key = names.stamp(address.object_stem(name), self._epoch, self._runtime.token())
        self.written.append(address.relative(key))
        return self._store.write(key, Layer(rows))


def _needed(rows: Iterable[Row], older: Sequence[Segment]) -> list[Row]:
    """Leave out the deletions of positions that no older segment can hold."""
    high = max((segment.high for segment in older), default=-1)
    return [row for row in rows if row.size or row.position <= high]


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
