"""The items that may match a query, from the indexes of all of a catalog's parts."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from s3store.runtime import WORKERS, Runtime
from s3store.search.terms import Entry, Index

Condition = Sequence[bytes]
"""Terms of which an item must have at least one."""

_CONDITIONS_AT_ONCE = 4  # Twice as many, if one trip has room for their requests.
_MOST_CONDITIONS = 32
_FEW = 8  # Checking this many candidates costs less than looking up more terms.
_ABOVE_ANY_KEY = "\x7f"


@dataclass(slots=True)
class _Block:
    """A block of items, of which some are candidates."""

    index: Index
    number: int
    newest: int
    items: Sequence[int]
    entries: list[Entry] | None = None

    def fetch(self) -> None:
        (entries,) = self.index.entries(self.number, self.number + 1)
        self.entries = [entries[item % self.index.items_per_block] for item in self.items]


def newest_first(
    runtime: Runtime,
    indexes: Sequence[Index],
    conditions: Sequence[Condition],
    times: range,
    wanted: int,
) -> Iterator[Entry]:
    """Yield the items within the times that meet all conditions, and perhaps some that do not.

    The conditions that fewest items meet should come first. `wanted` is about how many items the
    caller will take, which are then fetched in one trip.
    """
    indexes = [index for index in indexes if index.items and index.newest[0] >= times.start]
    found = _meeting(runtime, indexes, conditions)
    parts = [[*_blocks(index, items, times)] for index, items in found.items()]
    waiting = sorted(chain(*parts), key=lambda block: block.newest, reverse=True)

    def fetch_from(needed: _Block) -> None:
        """Fetch a block, and with it those that are likely to be needed next."""
        batch, count = [needed], len(needed.items)
        for block in waiting:
            if len(batch) == WORKERS or (count >= 2 * wanted and len(batch) >= len(parts)):
                break
            if block.entries is None and block is not needed:
                batch.append(block)
                count += len(block.items)
        runtime.map(_Block.fetch, batch)

    def of_part(blocks: list[_Block]) -> Iterator[tuple[Entry, bool]]:
        """A part's candidates, each paired with true.

        Before each block comes an upper bound of its entries, paired with false. The merge asks for
        what follows that bound only when the block is needed, so no other block is fetched.
        """
        last = Entry(times.stop, "", "")
        for block in blocks:
            yield min(last, Entry(block.newest, _ABOVE_ANY_KEY, "")), False
            if block.entries is None:
                fetch_from(block)
            for last in block.entries or ():
                if last.time in times:
                    yield last, True

    merged = heapq.merge(*map(of_part, parts), key=lambda pair: pair[0], reverse=True)
    return (entry for entry, is_candidate in merged if is_candidate)


def _meeting(
    runtime: Runtime, indexes: Sequence[Index], conditions: Sequence[Condition]
) -> dict[Index, Sequence[int]]:
    """The ascending numbers of the candidates in each index that has any."""
    found: dict[Index, Sequence[int]] = {index: range(index.items) for index in indexes}
    at_once = _CONDITIONS_AT_ONCE * (1 if len(indexes) * _CONDITIONS_AT_ONCE * 2 > WORKERS else 2)
    for start in range(0, min(len(conditions), _MOST_CONDITIONS), at_once):
        some = conditions[start : start + at_once]
        asked = [*product(found, chain(*some))]
        answers = dict(
            zip(asked, runtime.map(lambda pair: Index.look_up(*pair), asked), strict=True)
        )
        for index in [*found]:
            lists = [_union([answers[index, term] for term in condition]) for condition in some]
            found[index] = _intersection([found[index], *lists], index.items)
        found = {index: items for index, items in found.items() if items}
        if sum(map(len, found.values())) <= _FEW:
            break
    return found


def _union(lists: list[Sequence[int]]) -> Sequence[int]:
    return lists[0] if len(lists) == 1 else sorted({*chain(*lists)})


def _intersection(lists: list[Sequence[int]], everything: int) -> Sequence[int]:
    shortest, *others = sorted(lists, key=len)
    for other in others:
        if len(other) == everything:
            continue
        if len(shortest) * 16 < len(other):
            shortest = [n for n in shortest if n in other[(at := bisect_left(other, n)) : at + 1]]
        else:
            shortest = sorted(set(shortest).intersection(other))
    return shortest


def _blocks(index: Index, items: Sequence[int], times: range) -> Iterator[_Block]:
    """The index's blocks that have any of the items and may reach into the times."""
    size, bounds = index.items_per_block, [*index.newest, times.start]
    for number, newest in enumerate(index.newest):
        inside = items[bisect_left(items, number * size) : bisect_left(items, (number + 1) * size)]
        if inside and newest >= times.start and bounds[number + 1] < times.stop:
            yield _Block(index, number, newest, inside)
