"""Rows, and the layers that hold them: a head's inline rows, or a segment's.

A key gets a position when it is inserted and keeps it until it is deleted. Positions are never
reused, so a section is its layers laid over one another by position, oldest first.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import repeat
from typing import Annotated, NamedTuple, Self

from pydantic import FailFast, Field, TypeAdapter
from typing_extensions import TypedDict

Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]

_ROW_OVERHEAD = 32
_ROW_MEMORY = 300


class Row(NamedTuple):
    position: int
    key: str
    size: int
    """Of the value. Zero marks a deletion, which hides this position in older layers."""
    value: bytes = b""
    """One line of JSON; empty if only the layer's index was read."""
    objects: tuple[str, ...] = ()
    """The blobs that live as long as this row does."""

    @property
    def weight(self) -> int:
        """Roughly its stored size before compression."""
        return self.size + len(self.key) + _ROW_OVERHEAD + sum(map(len, self.objects))


class Index(TypedDict):
    """A layer without its values, in columns."""

    # Without FailFast, a million bad items make a million errors.
    positions: Annotated[list[Count], FailFast()]
    keys: Annotated[list[str], FailFast()]
    sizes: Annotated[list[Count], FailFast()]
    objects: dict[str, Annotated[list[str], FailFast()]]


@cache
def _index_adapter() -> TypeAdapter[Index]:
    return TypeAdapter(Index)


class Layer:
    """Mutated only by the draft that copied it."""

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
        return self.weight + _ROW_MEMORY * len(self)

    def copy(self) -> "Layer":
        twin = Layer()
        twin.rows, twin.latest, twin.weight = self.rows.copy(), self.latest.copy(), self.weight
        return twin

    def put(self, row: Row) -> None:
        if old := self.rows.get(row.position):
            self.weight -= old.weight
        self.rows[row.position] = self.latest[row.key] = row
        self.weight += row.weight

    def remove(self, row: Row) -> None:
        del self.rows[row.position], self.latest[row.key]
        self.weight -= row.weight

    def ordered(self) -> list[Row]:
        return [self.rows[position] for position in sorted(self.rows)]

    def objects(self) -> list[str]:
        return [name for row in self.rows.values() for name in row.objects]

    def encode(self) -> tuple[Index, list[bytes]]:
        """The index, and the values of the live rows."""
        rows = self.ordered()
        positions, keys, sizes, values, objects = zip(*rows, strict=True) if rows else [()] * 5
        index = Index(
            positions=list(positions),
            keys=list(keys),
            sizes=list(sizes),
            objects={str(row.position): list(row.objects) for row in rows if row.objects}
            if any(objects)
            else {},
        )
        return index, list(filter(None, values))

    @classmethod
    def decode(cls, fields: object, lines: Iterator[bytes] | None = None) -> Self:
        """The layer with this index, taking its values from `lines` if they were read."""
        index = _index_adapter().validate_python(fields, strict=True)
        positions, sizes = index["positions"], index["sizes"]
        if not len(positions) == len(sizes) == len(index["keys"]):
            raise ValueError("its columns differ in length")
        if positions != sorted(set(positions)):
            raise ValueError("its rows are out of order")
        values = [b""] * len(sizes)
        if lines is not None:
            values = [next(lines, b"") if size else b"" for size in sizes]
            if list(map(len, values)) != sizes:
                raise ValueError("its values do not match its index")
        named = {int(position): tuple(keys) for position, keys in index["objects"].items()}
        objects = map(named.get, positions, repeat(()))
        columns = zip(positions, index["keys"], sizes, values, objects, strict=True)
        layer = cls(map(Row._make, columns))
        if not all(keys and at in layer.rows and layer.rows[at].size for at, keys in named.items()):
            raise ValueError("it has blobs that belong to no row")
        return layer
