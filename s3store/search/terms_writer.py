"""Building the index that `terms` describes, from items or from other indexes.

The work is done in Arrow, a band of hashes at a time. So it takes four bytes for each term of each
new item, and merging takes memory only for the items.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import sub
from typing import IO, Any, NamedTuple, Self
from zlib import crc32

from s3store import codec, extras
from s3store.search import terms, words
from s3store.search.items import Described
from s3store.search.terms import HASHES, Guide, Index, ItemBlock, TermBlock

with extras.requires("search"):
    import pyarrow as pa
    import pyarrow.compute as pc

# A posting says that one item has one term.
_BLOCK_POSTINGS = 16_384
_BAND_POSTINGS = 500_000
_BLOCK_ITEMS = 256
_MOST_TERM_BLOCKS, _MOST_ITEM_BLOCKS = 1024, 128  # These keep the guide under 10 KB.
_ITEMS_AT_ONCE = 8192

Postings = Iterator[tuple[Any, Any]]
"""Arrays of hashes, each with an array of the numbers of their items."""


class Entries(NamedTuple):
    """The items of one slice, ready to be added to an index."""

    record: str
    slice: str
    times: list[int]
    hashes: "list[array[int]]"

    @classmethod
    def of(cls, record: str, slice: str, items: Iterable[Described]) -> Self:
        """Find the terms of some items."""
        found = cls(record, slice, [], [])
        for time, pieces, tags in items:
            # A term is listed once for each piece that has it. The repeats are dropped later.
            hashes = array("I")
            for piece in pieces:
                hashes.fromlist([*terms.hashed(words.terms(words.fold(piece)))])
            if hashes:
                hashes.extend(terms.hashed(tags))
                found.times.append(time)
                found.hashes.append(hashes)
        return found

    @property
    def memory(self) -> int:
        """Roughly the bytes that the items take in a `TermsWriter`."""
        return 4 * sum(map(len, self.hashes)) + 16 * len(self.times)


class Source(NamedTuple):
    """An index to merge. `keep` takes a record's key and a slice's name."""

    stored: Index
    keep: Callable[[str, str], bool]


class _Items:
    """Items in the order of their arrival."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str], int] = {}
        self._place_of, self._times = array("I"), array("q")

    def __len__(self) -> int:
        return len(self._times)

    def add(self, time: int, record: str, slice: str) -> int:
        """Add an item, and return its number."""
        self._place_of.append(self._places.setdefault((record, slice), len(self._places)))
        self._times.append(time)
        return len(self._times) - 1

    def seal(self) -> int:
        """A checksum of the items, which tells this index's blocks from those of another."""
        return crc32(self._times, crc32(codec.dumps([*map(list, self._places)])))

    def newest_first(self) -> Any:
        """The numbers of the items, in the order in which they are stored."""
        ranks = {place: rank for rank, place in enumerate(sorted(self._places))}
        places = _arrow(array("I", map(ranks.__getitem__, self._places)))
        table = pa.table(
            {"time": _arrow(self._times), "place": places.take(_arrow(self._place_of))}
        )
        return pc.sort_indices(table, [("time", "descending"), ("place", "descending")])

    def blocks(self, order: Any, size: int) -> Iterator[ItemBlock]:
        """The blocks of the items with these numbers."""
        every = [*self._places]
        for start in range(0, len(order), size):
            numbers = order[start : start + size].to_pylist()
            used: dict[int, int] = {}
            places = [used.setdefault(self._place_of[n], len(used)) for n in numbers]
            yield ItemBlock(
                times=_steps([self._times[n] for n in numbers]),
                places=_steps(places),
                records=[every[place][0] for place in used],
                slices=[every[place][1] for place in used],
            )


class TermsWriter:
    """Collects the terms of items, and writes their index."""

    def __init__(self) -> None:
        self._items, self._hashes, self._ends = _Items(), array("I"), array("i", [0])

    def add(self, some: Entries) -> None:
        """Add the items of one slice."""
        for time, hashes in zip(some.times, some.hashes, strict=True):
            self._items.add(time, some.record, some.slice)
            self._hashes += hashes
            self._ends.append(len(self._hashes))

    def write(self, file: IO[bytes]) -> Guide:
        """Write the index at the file's position, and return its guide."""
        lists = pa.ListArray.from_arrays(_arrow(self._ends), _arrow(self._hashes))

        def postings(low: int, high: int) -> Postings:
            for start in range(0, len(lists), _ITEMS_AT_ONCE):
                some = lists[start : start + _ITEMS_AT_ONCE]
                hashes, items = _within(low, high, some.flatten(), pc.list_parent_indices(some))
                yield hashes, pc.add(items, start)

        return _write(file, self._items, len(self._hashes), postings)


def merge(sources: Sequence[Source], file: IO[bytes]) -> Guide:
    """Write one index of the items that the sources keep, and return its guide."""
    items = _Items()

    def renumbered(index: Index, keep: Callable[[str, str], bool]) -> Any:
        """The new number of each of an index's items, or null."""
        old = (entry for block in index.entries(0, len(index.newest)) for entry in block)
        return pa.array((items.add(*e) if keep(*e[1:]) else None for e in old), pa.int64())

    def postings(low: int, high: int) -> Postings:
        for (index, _), new in zip(sources, numbers, strict=True):
            for block in index.terms(low, high):
                hashes, old = _within(low, high, *_postings_of(block))
                kept = (some := new.take(old)).is_valid()
                yield hashes.filter(kept), some.filter(kept)

    numbers = [renumbered(*source) for source in sources]
    estimate = sum(
        index.postings * (len(new) - new.null_count) // max(len(new), 1)
        for (index, _), new in zip(sources, numbers, strict=True)
    )
    return _write(file, items, estimate, postings)


def _write(
    file: IO[bytes], items: _Items, estimate: int, postings: Callable[[int, int], Postings]
) -> Guide:
    """Write an index of about `estimate` postings, which are fetched by ranges of their hashes."""
    per_block = max(_BLOCK_ITEMS, -(-len(items) // _MOST_ITEM_BLOCKS))
    guide = Guide(
        seal=items.seal(),
        items=len(items),
        items_per_block=per_block,
        postings=0,
        newest=[],
        sizes=[],
    )

    def put(content: bytes) -> None:
        file.write(frame := terms.frame(guide["seal"], len(guide["sizes"]), content))
        guide["sizes"].append(len(frame))

    order = items.newest_first()
    for block in items.blocks(order, per_block):
        guide["newest"].append(block["times"][0])
        put(codec.dumps(block))

    stored_numbers = pc.sort_indices(order)
    count = min(estimate // _BLOCK_POSTINGS + 1, _MOST_TERM_BLOCKS)
    edges = [-(-number * HASHES // count) for number in range(count + 1)]
    step = max(count * _BAND_POSTINGS // (estimate + 1), 1)
    for band in (edges[start : start + step + 1] for start in range(0, count, step)):
        keys = [
            pc.add(pc.shift_left(hashes.cast(pa.uint64()), _32), stored_numbers.take(numbers))
            for hashes, numbers in postings(band[0], band[-1])
        ]
        for term_block in _term_blocks(pa.chunked_array(keys, pa.uint64()).combine_chunks(), band):
            guide["postings"] += len(term_block.steps)
            put(term_block.pack())
    return guide


_32 = pa.scalar(32, pa.uint64())


def _term_blocks(keys: Any, edges: Sequence[int]) -> Iterator[TermBlock]:
    """The blocks between these hashes. A key is a posting's hash and then its item, in 64 bits."""
    keys = _runs(keys.sort()).values
    each_hash = pc.shift_right(keys, _32)
    same_term = pc.is_in(pc.pairwise_diff(each_hash), pa.array([0], pa.uint64()))
    steps = _python(pc.if_else(same_term, pc.pairwise_diff(keys), keys))
    runs = _runs(each_hash)
    hashes, starts = _python(runs.values), array("I", [0]) + _python(runs.run_ends)
    counts = array("I", map(sub, starts[1:], starts))
    for first, stop in pairwise(bisect_left(hashes, edge) for edge in edges):
        yield TermBlock(hashes[first:stop], counts[first:stop], steps[starts[first] : starts[stop]])


def _runs(numbers: Any) -> Any:
    """Each run of equal numbers, as its `values` and `run_ends`."""
    return pc.call_function("run_end_encode", [numbers])


def _within(low: int, high: int, hashes: Any, items: Any) -> tuple[Any, Any]:
    """The postings whose hashes lie from `low` up to `high`."""
    first, last = (pa.scalar(hash, pa.uint32()) for hash in (low, high - 1))
    inside = pc.and_(pc.greater_equal(hashes, first), pc.less_equal(hashes, last))
    return hashes.filter(inside), items.filter(inside)


def _postings_of(block: TermBlock) -> tuple[Any, Any]:
    """The hash and the item of each of the block's postings."""
    starts = _arrow(array("i", [0, *accumulate(block.counts)]))
    sums = pc.cumulative_sum(_arrow(array("I", [0]) + block.steps).cast(pa.int64()))
    owners = pc.list_parent_indices(pa.ListArray.from_arrays(starts, sums[1:]))
    return _arrow(block.hashes).take(owners), pc.subtract(sums[1:], sums.take(starts).take(owners))


def _steps(numbers: list[int]) -> list[int]:
    return [*map(sub, numbers, [0, *numbers])]


def _arrow(numbers: "array[int]") -> Any:
    type = {"I": pa.uint32(), "i": pa.int32(), "q": pa.int64()}[numbers.typecode]
    return pa.Array.from_buffers(type, len(numbers), [None, pa.py_buffer(numbers)])


def _python(numbers: Any) -> "array[int]":
    """The low 32 bits of each number."""
    low = numbers.cast(pa.uint32(), safe=False)
    return array("I", low.buffers()[1].slice(4 * low.offset, 4 * len(low)).to_pybytes())
