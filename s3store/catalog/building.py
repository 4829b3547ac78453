"""Making a part, from slices of records or from other parts.

A part is its tables, as `parquet` stores them, and then the index of its terms. Each typed table
has the column `slice`, the number of the slice that a row belongs to, and the table `slices` gives
each number's record and name.
"""

import hashlib
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from s3store import codec, extras, units
from s3store.catalog import parquet
from s3store.catalog.ledger import Part
from s3store.collections.tables import TABLES, Table
from s3store.names import Address
from s3store.search import terms, terms_writer

with extras.requires("search"):
    import pyarrow as pa
    import pyarrow.compute as pc

SLICE, SLICES = "slice", "slices"

_TYPES: dict[str, Any] = {
    "text": pa.string(),
    "json": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "time": pa.timestamp("us", "UTC"),
}
_ROWS_AT_ONCE = 2048

Place = tuple[str, str]
"""A record's key in the catalog, and the name of one of its slices."""


def schema(table: Table) -> pa.Schema:
    """The Arrow schema of a typed table: `scope`, and then its own columns."""
    own = [(name, _TYPES[type]) for name, type in table.columns.items()]
    return pa.schema([("scope", pa.list_(pa.string())), *own])


class Built(NamedTuple):
    """A part with all of its bytes."""

    part: Part
    data: bytes

    def table(self, name: str) -> pa.Table:
        """One of its tables."""
        return parquet.decode(self.data, self.part.tables[name])

    def places(self) -> list[Place]:
        """What each of its slices is."""
        table = self.table(SLICES)
        return list(zip(table["record"].to_pylist(), table["name"].to_pylist(), strict=True))


class Builder:
    """Takes in slices, and numbers them in that order."""

    def __init__(self) -> None:
        self.weight = 0
        self._places: list[Place] = []
        self._rows: dict[str, list[tuple[int, tuple[str, ...], dict[str, Any]]]] = defaultdict(list)
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._terms = terms_writer.TermsWriter()

    def add(
        self,
        place: Place,
        scope: tuple[str, ...],
        rows: Iterable[tuple[str, dict[str, Any]]],
        weight: int,
        entries: terms_writer.Entries | None = None,
    ) -> int:
        """Add a slice, whose rows each come with the name of their table. Returns its number."""
        number = len(self._places)
        self._places.append(place)
        self.weight += weight
        if entries:
            self._terms.add(entries)
        for table, row in rows:
            self._rows[table].append((number, scope, row))
            if len(self._rows[table]) == _ROWS_AT_ONCE:
                self._convert(table)
        return number

    def finish(self) -> Built:
        """The part, which must have a slice. The builder cannot be used afterwards."""
        for name in list(self._rows):
            self._convert(name)
        tables = ((name, self._tables.pop(name)) for name in list(self._tables))
        return _assemble(self._places, tables, self._terms.write, self.weight)

    def _convert(self, name: str) -> None:
        numbers, scopes, rows = zip(*self._rows.pop(name), strict=True)
        columns = {SLICE: pa.array(numbers, pa.int32())}
        for field in schema(TABLES[name]):
            values = scopes if field.name == "scope" else [row.get(field.name) for row in rows]
            columns[field.name] = _array(values, field.type)
        self._tables[name].append(pa.table(columns))


def combine(catalog: Address, sources: Sequence[Built]) -> Built:
    """One part with the live slices of these, which are numbered afresh in that order."""
    live = [source.part.live_numbers for source in sources]
    places = [[*map(s.places().__getitem__, some)] for s, some in zip(sources, live, strict=True)]

    def pieces(name: str) -> list[pa.Table]:
        found, count = [], 0
        for source, numbers in zip(sources, live, strict=True):
            if name in source.part.tables:
                table = source.table(name)
                new = pc.index_in(table[SLICE], pa.array(numbers, pa.int32()))
                table = table.set_column(0, SLICE, pc.add(new, pa.scalar(count, pa.int32())))
                found.append(table.filter(pc.is_valid(new)) if new.null_count else table)
            count += len(numbers)
        return found

    def index(source: Built, kept: list[Place]) -> terms_writer.Source:
        wanted = {(catalog.absolute(key), name) for key, name in kept}
        data = memoryview(source.data)[source.part.terms :]
        stored = terms.Index(
            catalog.absolute(source.part.name), source.part.guide, lambda a, b: bytes(data[a:b])
        )
        return terms_writer.Source(stored, lambda record, name: (record, name) in wanted)

    return _assemble(
        [place for some in places for place in some],
        ((name, pieces(name)) for name in TABLES),
        lambda file: terms_writer.merge([*map(index, sources, places)], file),
        sum(source.part.weight for source in sources),
    )


def _assemble(
    places: Sequence[Place],
    tables: Iterable[tuple[str, list[pa.Table]]],
    write_terms: Callable[[io.BytesIO], Any],
    weight: int,
) -> Built:
    file, (keys, names) = io.BytesIO(), zip(*places, strict=True)
    extents = {SLICES: parquet.write(file, pa.table({"record": keys, "name": names}))}
    for name, pieces in tables:
        if any(piece.num_rows for piece in pieces):
            extents[name] = parquet.write(file, pa.concat_tables(pieces))
        pieces.clear()
    start, guide = file.tell(), write_terms(file)
    data = file.getvalue()
    sha256, span = hashlib.sha256(data).hexdigest(), (min(keys), max(keys))
    return Built(Part(len(data), sha256, extents, start, guide, len(places), weight, *span), data)


def _array(values: Sequence[Any], type: Any) -> Any:
    if pa.types.is_timestamp(type):
        values = [units.aware(v) if isinstance(v, datetime) else v for v in values]
    try:
        return pa.array(values, type)
    except UnicodeEncodeError:  # UTF-8 cannot hold half a surrogate pair.
        return pa.array(codec.to_jsonable(list(values)), type)
