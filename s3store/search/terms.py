"""The stored index of one part of a catalog: which of its items have each term.

An index is a row of blocks, each one zstd frame. Its guide says where they lie and is kept in the
catalog's head, so a lookup takes one trip for the terms and one for the items that have them.

- The items are numbered newest first, so the first numbers of any term are its newest items. A
  block of items gives the time, the record and the slice of each.
- A term is stored as its hash. A block of terms covers an equal share of all hashes, and gives the
  numbers of each term's items. Two terms with one hash cost only a few needless candidates.
"""

import struct
import sys
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Annotated, NamedTuple
from zlib import crc32

from pydantic import Field

from s3store.errors import CorruptError
from s3store.journal import frames
from s3store.journal.forms import Count, Fields, Form, Many

VERSION = 1
"""Raise this when text gives other terms or the layout changes. Catalogs are then rebuilt."""
HASHES = 1 << 32

_START = struct.Struct("<II")
_MAX_BLOCK = 1 << 30


class Guide(Fields):
    """Where the blocks of an index lie: first those of items, then those of terms."""

    seal: Annotated[int, Field(ge=0, lt=HASHES)]
    """A number that begins each block, so that a block of another index is noticed."""
    items: Count
    items_per_block: Annotated[int, Field(ge=1)]
    postings: Count
    """The sum of each item's number of terms."""
    newest: Many[int]
    """The time of the first item in each block of items."""
    sizes: Many[Count]


class ItemBlock(Fields):
    """A block of items, in columns. Each time and each place is given as a step from the last."""

    times: Many[int]
    places: Many[int]
    """Positions in `records` and `slices`."""
    records: Many[str]
    slices: Many[str]


class Entry(NamedTuple):
    """What an index knows of an item. Entries sort as hits do, the oldest first."""

    time: int
    """In Unix microseconds."""
    record: str
    """The key that stands for the record."""
    slice: str


class TermBlock(NamedTuple):
    """A block of terms, in columns of 32-bit numbers."""

    hashes: "array[int]"
    """In ascending order."""
    counts: "array[int]"
    """How many items have each term."""
    steps: "array[int]"
    """For each term in turn, the number of its first item, and the steps to each of the others."""

    def pack(self) -> bytes:
        """The block's content.

        A column is stored as the lowest byte of every number, then the next byte of every number,
        and so on, which compresses far better.
        """
        columns = array("I", [len(self.hashes), len(self.steps)]), *self
        return b"".join(map(_planes, columns))

    def items(self, hash: int) -> Sequence[int]:
        """The ascending numbers of the items that have the term with this hash."""
        at = bisect_left(self.hashes, hash)
        if at == len(self.hashes) or self.hashes[at] != hash:
            return ()
        start = sum(self.counts[:at])
        return array("I", accumulate(self.steps[start : start + self.counts[at]]))


_GUIDE = Form("the guide to an index", Guide)
_ITEMS = Form("a block of items", ItemBlock)


def hashed(terms: Iterable[bytes]) -> Iterator[int]:
    """How the terms are stored."""
    return map(crc32, terms)


def frame(seal: int, number: int, content: bytes) -> bytes:
    """The stored form of an index's block."""
    return frames.compress(_START.pack(seal, number) + content, 1)


class Index:
    """A stored index, whose bytes `read(start, stop)` fetches. Damage raises `CorruptError`."""

    def __init__(self, key: str, guide: object, read: Callable[[int, int], bytes]) -> None:
        self._key, self._read = key, read
        known = _GUIDE.check(key, guide)
        self._seal, self.newest = known["seal"], known["newest"]
        self.items, self.items_per_block = known["items"], known["items_per_block"]
        self.postings = known["postings"]
        self._offsets = [0, *accumulate(known["sizes"])]
        self._term_blocks = len(known["sizes"]) - len(self.newest)
        if self._term_blocks < 1 or len(self.newest) != -(-self.items // self.items_per_block):
            raise CorruptError(key, "the guide to an index contradicts itself")

    def look_up(self, term: bytes) -> Sequence[int]:
        """The ascending numbers of the items that have the term, in one request."""
        (hash,) = hashed([term])
        (block,) = self.terms(hash, hash + 1)
        return block.items(hash)

    def terms(self, low: int, high: int) -> Iterator[TermBlock]:
        """The blocks that cover the hashes from `low` up to `high`, in one request."""
        first, last = (len(self.newest) + h * self._term_blocks // HASHES for h in (low, high - 1))
        for content in self._blocks(first, last + 1):
            terms, steps = _numbers(content[:8])
            edges = [*accumulate((8, 4 * terms, 4 * terms, 4 * steps))]
            yield TermBlock(*map(_numbers, map(content.__getitem__, map(slice, edges, edges[1:]))))

    def entries(self, first: int, stop: int) -> Iterator[list[Entry]]:
        """The entries in each of these blocks of items, in one request."""
        for content in self._blocks(first, stop):
            block = _ITEMS.load(self._key, content)
            records, slices = block["records"], block["slices"]
            rows = zip(accumulate(block["times"]), accumulate(block["places"]), strict=True)
            yield [Entry(time, records[place], slices[place]) for time, place in rows]

    def _blocks(self, first: int, stop: int) -> Iterator[bytes]:
        start = self._offsets[first]
        body = memoryview(self._read(start, self._offsets[stop]))
        for number in range(first, stop):
            stored = body[self._offsets[number] - start : self._offsets[number + 1] - start]
            content = frames.expand(self._key, stored, _MAX_BLOCK)
            if not content.startswith(_START.pack(self._seal, number)):
                raise CorruptError(self._key, "a block of its index is out of place")
            yield content[_START.size :]


# The stored planes go from the lowest byte to the highest.
_BYTES = range(4) if sys.byteorder == "little" else range(3, -1, -1)


def _planes(numbers: "array[int]") -> bytes:
    raw = numbers.tobytes()
    return b"".join(raw[byte::4] for byte in _BYTES)


def _numbers(planes: bytes) -> "array[int]":
    raw, count = bytearray(len(planes)), len(planes) // 4
    for plane, byte in enumerate(_BYTES):
        raw[byte::4] = planes[plane * count : (plane + 1) * count]
    return array("I", raw)
