"""Rows, their index, and the layer of rows that a head holds inline.

A key gets a position when it is inserted and keeps it until it is deleted. Positions are never
reused, so a section is its segments and its inline layer laid over one another by position.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from operator import lt
from typing import NamedTuple, Self

from s3store.errors import CorruptError
from s3store.journal.stored import Index

ROW_OVERHEAD = 32
_ROW_MEMORY = 300


class Row(NamedTuple):
    """One key of a section, with its value."""

    position: int
    key: str
    size: int
    """The size of the value. Zero marks a deletion, which hides this position in older layers."""
    value: bytes = b""
    """One line of JSON; empty if only an index was read."""
    objects: tuple[str, ...] = ()
    """The blobs that live as long as this row does."""

    @property
    def weight(self) -> int:
        """Roughly its stored size before compression."""
        return self.size + len(self.key) + ROW_OVERHEAD + sum(map(len, self.objects))


def columns(rows: Sequence[Row]) -> Index:
    """The index of rows that are in order of position."""
    positions, keys, sizes, _, objects = zip(*rows, strict=True) if rows else [()] * 5
    return Index(
        positions=list(positions),
        keys=list(keys),
        sizes=list(sizes),
        objects={str(row.position): list(row.objects) for row in rows if row.objects}
        if any(objects)
        else {},
    )


def check_index(key: str, index: Index) -> None:
    """Raise `CorruptError` for the object `key` if its index contradicts itself."""
    positions, sizes = index["positions"], index["sizes"]
    if not len(positions) == len(sizes) == len(index["keys"]):
        raise CorruptError(key, "its columns differ in length")
    if not all(map(lt, positions, islice(positions, 1, None))):
        raise CorruptError(key, "its rows are out of order")
    for position, names in index["objects"].items():
        number = bisect_left(positions, int(position))
        if not (names and positions[number : number + 1] == [int(position)] and sizes[number]):
            raise CorruptError(key, "it has blobs that belong to no row")


class Layer:
    """The rows that a head holds inline. Only the draft that copied a layer changes it."""

    __slots__ = ("latest", "rows", "weight")

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        """`rows` must be in order of position."""
        self.rows = {row.position: row for row in rows}
        self.latest = {row.key: row for row in self.rows.values()}
        self.weight = sum(row.weight for row in self.rows.values())

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def memory(self) -> int:
        """Roughly the bytes that it takes in the cache."""
        return self.weight + _ROW_MEMORY * len(self)

    def copy(self) -> "Layer":
        """A layer with the same rows, which changes apart from this one."""
        twin = Layer()
        twin.rows, twin.latest, twin.weight = self.rows.copy(), self.latest.copy(), self.weight
        return twin

    def put(self, row: Row) -> None:
        """Add the row, in place of any at its position."""
        if old := self.rows.get(row.position):
            self.weight -= old.weight
        self.rows[row.position] = self.latest[row.key] = row
        self.weight += row.weight

    def remove(self, row: Row) -> None:
        """Take the row out, leaving no deletion in its place."""
        del self.rows[row.position], self.latest[row.key]
        self.weight -= row.weight

    def ordered(self) -> list[Row]:
        """The rows and deletions in order of position."""
        return [self.rows[position] for position in sorted(self.rows)]

    def between(self, start: int, stop: int, prefix: str = "") -> list[Row]:
        """The rows and deletions from position `start` up to `stop` whose keys have the prefix."""
        rows: Iterable[Row] = self.rows.values()
        if stop - start < len(self.rows):
            rows = filter(None, map(self.rows.get, range(start, stop)))
        return [row for row in rows if start <= row.position < stop and row.key.startswith(prefix)]

    def objects(self) -> list[str]:
        """The names of its rows' blobs."""
        return [name for row in self.rows.values() for name in row.objects]

    def encode(self) -> tuple[Index, list[bytes]]:
        """The index, and the values of the live rows."""
        rows = self.ordered()
        return columns(rows), [row.value for row in rows if row.size]

    @classmethod
    def decode(cls, key: str, index: Index, lines: Iterator[bytes]) -> Self:
        """The layer with this index in the head `key`, which takes its values from `lines`."""
        check_index(key, index)
        positions, sizes = index["positions"], index["sizes"]
        values = [next(lines, b"") if size else b"" for size in sizes]
        if list(map(len, values)) != sizes:
            raise CorruptError(key, "its values do not match its index")
        named = {int(position): tuple(keys) for position, keys in index["objects"].items()}
        objects = map(named.get, positions, repeat(()))
        return cls(
            map(Row._make, zip(positions, index["keys"], sizes, values, objects, strict=True))
        )
