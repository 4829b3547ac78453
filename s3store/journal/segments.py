"""Segments: immutable objects that hold a section's older rows.

A segment's first zstd frame is its index, so that keys can be listed without fetching the values.
In format 1, one more frame holds all the values. In format 2 a large segment has a frame for each
block of rows, with that block's own index, so that one small ranged read is enough to use it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby, pairwise
from operator import call
from typing import Any
from zlib import crc32

from s3store import codec, names
from s3store.buckets.client import Client
from s3store.cache import Cache
from s3store.errors import CorruptError
from s3store.journal import frames
from s3store.journal.blocks import MAX_BLOCKS, Block, Guide, Place
from s3store.journal.forms import Unknown
from s3store.journal.layer import Row, check_index, columns
from s3store.journal.stored import SEGMENT_INDEX, Index

Parts = dict[str | int, Any]
"""What is in memory of one segment: its guide, its index, and blocks under their numbers."""
Choice = Callable[[Guide], Sequence[int]]
"""Picks the blocks that a read needs."""

BLOCK_WEIGHT = 320 * 1024  # Above 256 KiB, under which zstd compresses worse.

_FILE = re.compile(r"[\w.!-]+~[\w-]+", re.ASCII)
_LEVEL = 3
_FETCH_WHOLE = 256 * 1024  # Up to this size the values come along with the index.
_GUIDE, _INDEX = "guide", "index"
# A guide outlasts blocks in the cache, since making it again means reading a whole index.
_GUIDE_LIVES = 32
_FEW_BLOCKS = 2  # To get the keys of more blocks than this, read the segment's index instead.


@dataclass(frozen=True, slots=True)
class Segment:
    """What a head knows of a segment."""

    name: str
    size: int
    index_size: int
    weight: int
    rows: int
    low: int
    high: int
    objects: int
    """How many of its rows reference blobs."""
    dead: int
    """The weight of its deletions, and of its rows that were deleted or replaced since."""
    index_crc: int
    values_crc: int
    """The CRCs of the index and the rest. zstd's own would not notice a misplaced segment."""
    unknown: Unknown = field(default_factory=dict, hash=False)


def check_owned(key: str, address: names.Address, objects: Iterable[str]) -> None:
    """The object `key` may reference only what lies in its journal's folder (invariant 6)."""
    folder = address.relative(address.object_stem(""))
    if not all(name.startswith(folder) and _FILE.fullmatch(name, len(folder)) for name in objects):
        raise CorruptError(key, "it references an object that is not its own")


class Segments:
    """Writes, fetches and caches the segments of one journal."""

    def __init__(self, client: Client, cache: Cache, address: names.Address) -> None:
        self.client = client
        self.cache = cache
        self.address = address

    def write(self, key: str, rows: Sequence[Row], format: int) -> Segment:
        """Store rows, which are in order of position, in a form that a head of `format` allows."""
        index = columns(rows)
        pieces = [*_blocks_of(rows)] if format > 1 else [rows]
        header: dict[str, Any] = {"format": 1, **index}
        texts = [b"".join([row.value + b"\n" for row in piece if row.size]) for piece in pieces]
        if len(pieces) == 1:
            indexes, stored = [index], [frames.compress(texts[0], _LEVEL)]
        else:
            indexes = [*map(columns, pieces)]
            lines = (b"%b\n%b" % (codec.dumps(i), t) for i, t in zip(indexes, texts, strict=True))
            stored = [frames.compress(text, _LEVEL) for text in lines]
            sizes = [[len(p), len(s), crc32(s)] for p, s in zip(pieces, stored, strict=True)]
            header |= {"format": 2, "blocks": sizes}
        first, rest = frames.compress(codec.dumps(header) + b"\n", _LEVEL), b"".join(stored)
        self.client.put(key, first + rest)
        segment = Segment(
            name=self.address.relative(key),
            size=len(first) + len(rest),
            index_size=len(first),
            weight=sum(row.weight for row in rows),
            rows=len(rows),
            low=rows[0].position,
            high=rows[-1].position,
            objects=len(index["objects"]),
            dead=sum(row.weight for row in rows if not row.size),
            index_crc=crc32(first),
            values_crc=crc32(rest),
        )
        parts: Parts = {_GUIDE: _guide(key, segment, Block(index), header.get("blocks"))}
        parts.update(enumerate(map(Block, indexes, texts)))
        self._remember(key, parts)
        return segment

    def fetch(self, segment: Segment, *, values: bool, guide: Guide | None = None) -> Parts:
        """Read and verify the index, and with `values` every block, in one request.

        Raises `Missing` if a merge has removed the segment. A known `guide` is not made again.
        """
        key = self.address.absolute(segment.name)
        values = values or segment.size <= _FETCH_WHOLE
        body = memoryview(self.client.read(key, 0, segment.size if values else segment.index_size))
        first, rest = body[: segment.index_size], body[segment.index_size :]
        if crc32(first) != segment.index_crc or (values and crc32(rest) != segment.values_crc):
            raise CorruptError(key, "it fails its checksum")
        header = frames.header(key, frames.expand(key, first, _index_limit(segment)))
        if guide and values and len(guide.places) == 1:  # The same index passed when it was made.
            text = frames.expand(key, rest, segment.weight)
            return self._remember(key, {0: _decoded(key, header, text)})
        index = SEGMENT_INDEX.check(key, header)
        in_one = values and "blocks" not in index
        whole = _decoded(key, index, frames.expand(key, rest, segment.weight) if in_one else None)
        found = (len(whole.keys), whole.weight, *whole.positions[:1], *whole.positions[-1:])
        if found != (segment.rows, segment.weight, segment.low, segment.high):
            raise CorruptError(key, "it is not the segment that its head describes")
        if len(index["objects"]) != segment.objects:
            raise CorruptError(key, "it does not have the blobs that its head counts")
        check_owned(key, self.address, whole.objects())
        guide = guide or _guide(key, segment, whole, index.get("blocks"))
        parts: Parts = {_GUIDE: guide}
        if not values:
            parts[_INDEX] = whole
        elif in_one:
            parts[0] = whole
        else:
            blocks = [self._block(key, segment, p, body[p.start : p.stop]) for p in guide.places]
            if [name for block in blocks for name in block.keys] != whole.keys:
                raise CorruptError(key, "its blocks do not match its index")
            parts.update(enumerate(blocks))
        return self._remember(key, parts)

    def fetch_blocks(self, segment: Segment, guide: Guide, numbers: Sequence[int]) -> Parts:
        """Read and verify consecutive blocks of a segment that has several, in one request."""
        key = self.address.absolute(segment.name)
        start, stop = guide.places[numbers[0]].start, guide.places[numbers[-1]].stop
        body, parts = memoryview(self.client.read(key, start, stop)), Parts()
        for number in numbers:
            place = guide.places[number]
            frame = body[place.start - start : place.stop - start]
            parts[number] = self._block(key, segment, place, frame)
        return self._remember(key, parts)

    def forget(self, key: str) -> None:
        """Free the cache of a segment that is about to be deleted."""
        guide: Guide | None = self.cache.get((key, _GUIDE))
        for part in (_GUIDE, _INDEX, *range(len(guide.places) if guide else 1)):
            self.cache.discard((key, part))

    def _block(self, key: str, segment: Segment, place: Place, frame: memoryview) -> Block:
        if crc32(frame) != place.crc:
            raise CorruptError(key, "it fails its checksum")
        line, _, text = frames.expand(key, frame, _index_limit(segment)).partition(b"\n")
        block = _decoded(key, SEGMENT_INDEX.load(key, line), text)
        if block.positions[:1] + block.positions[-1:] != [place.low, place.high]:
            raise CorruptError(key, "its blocks do not match its index")
        check_owned(key, self.address, block.objects())
        return block

    def _remember(self, key: str, parts: Parts) -> Parts:
        for name, part in parts.items():
            self.cache.put((key, name), part, part.memory, _GUIDE_LIVES if name == _GUIDE else 0)
        return parts


class Reader:
    """Reads segments for one operation, and holds on to what it has read.

    The cache may be too small for the operation, which must still fetch nothing twice.
    """

    def __init__(self, segments: Segments) -> None:
        self._segments = segments
        self._held: dict[str, Parts] = {}

    def guide(self, segment: Segment, others: Iterable[Segment] = ()) -> Guide:
        """The segment's guide. If that takes a trip, the same trip fetches those of `others`."""
        if (guide := self._part(segment, _GUIDE)) is None:
            absent = [s for s in (segment, *others) if self._part(s, _GUIDE) is None]
            self._fetch([(s, partial(self._segments.fetch, s, values=False)) for s in absent])
            guide = self._part(segment, _GUIDE)
        return guide  # type: ignore[no-any-return]

    def blocks(
        self, wanted: Sequence[tuple[Segment, Choice]], *, values: bool
    ) -> list[list[Block]]:
        """For each segment, blocks that have at least the chosen rows, in at most one trip."""
        self._fetch([(s, read) for s, choose in wanted for read in self._reads(s, choose, values)])
        return [self._chosen(segment, choose, values) for segment, choose in wanted]

    def preload(self, segments: Sequence[Segment], spans: Sequence[tuple[int, int]]) -> None:
        """Cache the blocks that have these ranges of positions, in two trips.

        A plain read takes one trip, but fetches the whole of a segment whose guide it lacks.
        """

        def choice(guide: Guide) -> list[int]:
            return sorted({number for span in spans for number in guide.between(*span)})

        reached = (s for s in segments if any(s.low < b and s.high >= a for a, b in spans))
        wanted = [(segment, choice) for segment in reached]
        self.blocks(wanted, values=False)
        self.blocks(wanted, values=True)

    def _reads(self, segment: Segment, choose: Choice, values: bool) -> list[Callable[[], Parts]]:
        """The requests for what is not in memory yet."""
        if not values and self._part(segment, _INDEX):
            return []
        guide: Guide | None = self._part(segment, _GUIDE)
        if guide:
            absent = [number for number in choose(guide) if not self._part(segment, number)]
            if not absent:
                return []
            if len(guide.places) > 1 and (values or len(absent) <= _FEW_BLOCKS):
                runs = groupby(enumerate(absent), lambda pair: pair[1] - pair[0])
                fetch = partial(self._segments.fetch_blocks, segment, guide)
                return [partial(fetch, [number for _, number in run]) for _, run in runs]
        return [partial(self._segments.fetch, segment, values=values, guide=guide)]

    def _chosen(self, segment: Segment, choose: Choice, values: bool) -> list[Block]:
        held = self._held[segment.name]
        if not values and _INDEX in held:
            return [held[_INDEX]]
        return [held[number] for number in choose(held[_GUIDE])]

    def _fetch(self, reads: Sequence[tuple[Segment, Callable[[], Parts]]]) -> None:
        if reads:
            fetched = self._segments.client.runtime.map(call, [read for _, read in reads])
            for (segment, _), parts in zip(reads, fetched, strict=True):
                self._held[segment.name].update(parts)

    def _part(self, segment: Segment, name: str | int) -> Any:
        held = self._held.setdefault(segment.name, {})
        if name not in held:
            key = self._segments.address.absolute(segment.name)
            if part := self._segments.cache.get((key, name)):
                held[name] = part
        return held.get(name)


def _blocks_of(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    start = weight = 0
    for number, row in enumerate(rows):
        if weight >= BLOCK_WEIGHT:
            yield rows[start:number]
            start, weight = number, 0
        weight += row.weight
    yield rows[start:]


def _decoded(key: str, index: Index, text: bytes | None) -> Block:
    """The block with this stored index, and with these lines of values if they were read."""
    check_index(key, index)
    if not (block := Block(index, text)).text_fits:
        raise CorruptError(key, "its values do not match its index")
    return block


def _guide(
    key: str, segment: Segment, index: Block, blocks: list[tuple[int, int, int]] | None
) -> Guide:
    """The guide to a segment, given the field of its index that describes its blocks, if any."""
    if blocks is None:
        blocks = [(segment.rows, segment.size - segment.index_size, segment.values_crc)]
    elif not (2 <= len(blocks) <= MAX_BLOCKS and all(count for count, _, _ in blocks)):
        raise CorruptError(key, "its blocks are malformed")
    counts, sizes, crcs = zip(*blocks, strict=True)
    rows, offsets = [0, *accumulate(counts)], [*accumulate(sizes, initial=segment.index_size)]
    if (rows[-1], offsets[-1]) != (segment.rows, segment.size):
        raise CorruptError(key, "its blocks do not match its index")
    places = [
        Place(start, stop, crc, index.positions[first], index.positions[last - 1])
        for (start, stop), crc, (first, last) in zip(
            pairwise(offsets), crcs, pairwise(rows), strict=True
        )
    ]
    return Guide(places, [index.keys[first:last] for first, last in pairwise(rows)])


def _index_limit(segment: Segment) -> int:
    return 12 * segment.weight + 100  # JSON can spell one character of a key in twelve bytes.
