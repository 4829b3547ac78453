"""The blocks of a segment, and the guide to them, as they are kept in memory.

A segment is fetched, cached and evicted block by block. Its guide is small enough to stay in the
cache when its blocks do not, so a read of a few rows costs the same in a section of any size.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, compress, repeat
from typing import NamedTuple

from s3store.journal.layer import ROW_OVERHEAD, Row
from s3store.journal.stored import Index

_ROW_MEMORY = 200
MAX_BLOCKS = 1 << 16


class Block:
    """Consecutive rows of a segment, in columns. A `Row` is made only when it is asked for."""

    __slots__ = ("_numbers", "_objects", "_starts", "_text", "keys", "positions", "sizes")

    def __init__(self, index: Index, text: bytes | None = None) -> None:
        """`text` is the lines of the values, or None if only the index was read."""
        self.positions, self.keys, self.sizes = index["positions"], index["keys"], index["sizes"]
        self._objects = {int(at): tuple(names) for at, names in index["objects"].items()}
        self._numbers: dict[str, int] | None = None
        self._text = text
        if text is not None:
            self._starts = [*accumulate([size and size + 1 for size in self.sizes], initial=0)]

    @property
    def text_fits(self) -> bool:
        """Whether the lines of the values, if they were read, are as long as the index says."""
        return self._text is None or self._starts[-1] == len(self._text)

    @property
    def weight(self) -> int:
        """The sum of its rows' weights."""
        names = sum(map(len, self.keys)) + sum(map(len, self.objects()))
        return sum(self.sizes) + names + ROW_OVERHEAD * len(self.keys)

    @property
    def memory(self) -> int:
        """Roughly the bytes that it takes in the cache."""
        return len(self._text or b"") + sum(map(len, self.keys)) + _ROW_MEMORY * len(self.keys)

    def objects(self) -> list[str]:
        """The names of its rows' blobs."""
        return [name for names in self._objects.values() for name in names]

    def find(self, key: str) -> Row | None:
        """The key's last row here, which may be a deletion."""
        if self._numbers is None:
            self._numbers = dict(zip(self.keys, range(len(self.keys)), strict=True))
        number = self._numbers.get(key)
        return None if number is None else self._rows([number])[0]

    def between(self, start: int, stop: int, prefix: str = "") -> list[Row]:
        """The rows and deletions from position `start` up to `stop` whose keys have the prefix."""
        first, last = bisect_left(self.positions, start), bisect_left(self.positions, stop)
        numbers: Sequence[int] = range(first, last)
        if prefix:
            numbers = [
                *compress(numbers, map(str.startswith, self.keys[first:last], repeat(prefix)))
            ]
        return self._rows(numbers)

    def _rows(self, numbers: Sequence[int]) -> list[Row]:
        positions, keys, sizes, text = self.positions, self.keys, self.sizes, self._text
        return [
            Row(
                positions[n],
                keys[n],
                sizes[n],
                text[self._starts[n] : self._starts[n] + sizes[n]] if text else b"",
                self._objects.get(positions[n], ()),
            )
            for n in numbers
        ]


class Place(NamedTuple):
    """Where a block lies in its segment, and which positions it spans."""

    start: int
    stop: int
    crc: int
    low: int
    high: int


class Guide:
    """Tells which blocks of a segment to read for a key or a position, in 8 bytes a row."""

    __slots__ = ("_hashes", "places")

    def __init__(self, places: Sequence[Place], keys: Sequence[Sequence[str]]) -> None:
        """`keys` has the keys of each block."""
        self.places = places
        hashes = [_hash(key) | number for number, some in enumerate(keys) for key in some]
        self._hashes = array("q", sorted(hashes))

    @property
    def memory(self) -> int:
        """Roughly the bytes that it takes in the cache."""
        return 8 * len(self._hashes) + 250 * (len(self.places) + 1)

    def with_key(self, key: str) -> list[int]:
        """The numbers of the blocks that have the key, and very rarely of one that does not."""
        lowest = _hash(key)
        first = bisect_left(self._hashes, lowest)
        if first == len(self._hashes) or self._hashes[first] >= lowest + MAX_BLOCKS:
            return []
        last = bisect_left(self._hashes, lowest + MAX_BLOCKS, first)
        return [entry - lowest for entry in self._hashes[first:last]]

    def between(self, start: int, stop: int) -> list[int]:
        """The numbers of the blocks that span any position from `start` up to `stop`."""
        return [
            n for n, place in enumerate(self.places) if place.low < stop and place.high >= start
        ]

    def at(self, positions: Sequence[int]) -> list[int]:
        """The numbers of the blocks that span any of these ascending positions."""
        return [n for n, place in enumerate(self.places) if spans(place.low, place.high, positions)]


def spans(low: int, high: int, positions: Sequence[int]) -> bool:
    """Whether any of the ascending positions lies from `low` to `high`."""
    return bisect_left(positions, low) < bisect_left(positions, high + 1)


def _hash(key: str) -> int:
    """The key's hash in this process, with room for a block's number in its low bits."""
    return hash(key) & -MAX_BLOCKS
