"""The rows of a typed table: from a catalog's parts, and from the records that have changed."""

import mmap
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from math import inf
from typing import TYPE_CHECKING

from s3store import extras
from s3store.catalog import merging, records, updates
from s3store.catalog.building import SLICE, SLICES, Builder
from s3store.catalog.parquet import TableFile
from s3store.catalog.reading import PartReader
from s3store.catalog.records import Opened, Record
from s3store.catalog.updates import Update
from s3store.collections.tables import TABLES
from s3store.errors import CorruptError
from s3store.runtime import WORKERS
from s3store.upkeep.work import LARGE

with extras.requires("search"):
    import pyarrow as pa
    import pyarrow.compute as pc

if TYPE_CHECKING:
    from s3store.catalog.reading import Catalog

_BYTES_AHEAD = 128 * 2**20


class Scan:
    """Reads one catalog's tables. The changed records are read once, whatever tables are used."""

    def __init__(self, catalog: "Catalog") -> None:
        self._catalog, self._runtime = catalog, catalog.engine.runtime

    def table(self, name: str, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """Do the work of `Catalog.table`."""
        columns = ["scope", *TABLES[name].columns] if columns is None else list(columns)
        stored = self._catalog.readers.items()
        superseded, spooled = self._changes
        parts = [(part, part.part.dead_numbers | superseded[id]) for id, part in stored]
        parts += [(part, frozenset()) for part in spooled]
        parts = [(part, unwanted) for part, unwanted in parts if name in part.part.tables]
        files = self._runtime.map(lambda pair: self._file(pair[0], name), parts)

        def fetch(number: int) -> Callable[[], pa.Table]:
            (part, unwanted), file = parts[number], files[number]
            unwanted |= self._outside(part)
            # Without any column, only that of the slices would tell how many rows there are.
            decode = file.fetch([SLICE, *columns] if unwanted or not columns else columns)
            return lambda: _without(decode(), unwanted).select(columns)

        largest = max((file.size(columns) for file in files), default=0)
        ahead = min(max(_BYTES_AHEAD // (largest + 1), 1), WORKERS)
        return (decode() for decode in self._runtime.stream(fetch, range(len(parts)), ahead))

    def _file(self, part: PartReader, name: str) -> TableFile:
        return TableFile(self._runtime, part.key, part.part.tables[name], part.read)

    def _outside(self, part: PartReader) -> set[int]:
        """The numbers of the part's slices that belong to other scopes."""
        prefix = self._catalog.prefix
        if part.part.first.startswith(prefix) and part.part.last.startswith(prefix):
            return set()
        keys = self._file(part, SLICES).fetch(["record"])()["record"].to_pylist()
        return {number for number, key in enumerate(keys) if not str(key).startswith(prefix)}

    @cached_property
    def _changes(self) -> tuple[dict[str, set[int]], list[PartReader]]:
        """The slices of each part that are out of date, and temporary parts with the new ones."""
        catalog, builder = self._catalog, Builder()
        stale = [indexed for entry in catalog.gone for indexed in entry.slices.values()]
        spooled = []
        for record, update in self._updates():
            key, kept = records.key_of(record.address, catalog.address), set(update.kept)
            stale += [s for name, s in catalog.entry(record).slices.items() if name not in kept]
            for name, loaded in update.loaded.items():
                builder.add((key, name), update.scope_names, loaded.rows, loaded.indexed.weight)
                if builder.weight >= merging.PART_WEIGHT / 2:
                    spooled.append(_spool(builder))
                    builder = Builder()
        superseded: dict[str, set[int]] = defaultdict(set)
        for indexed in stale:
            superseded[indexed.part].add(indexed.number)
        return superseded, [*spooled, _spool(builder)] if builder.weight else spooled

    def _updates(self) -> Iterator[tuple[Record, Update]]:
        catalog = self._catalog

        def read(record: Record) -> tuple[Record, Update]:
            def compare(opened: Opened) -> Update:
                return updates.compare(opened, catalog.entry(record), catalog.readers, inf)

            try:
                update = records.read(catalog.engine, record, compare, catalog.scope.names)
            except CorruptError as damage:
                update = Update(damage=[damage])
            catalog.engine.cache.discard(record.address.head)
            return record, update or Update()

        changed = catalog.changed
        found = chain(
            self._runtime.stream(read, (record for record in changed if record.bytes < LARGE)),
            self._runtime.stream(read, (record for record in changed if record.bytes >= LARGE), 2),
        )
        for done, (record, update) in enumerate(found, 1):
            for damage in update.damage:
                if catalog.on_damage is None:
                    raise damage
                catalog.on_damage(damage)
            if catalog.progress:
                catalog.progress(done, len(changed))
            yield record, update


def _spool(builder: Builder) -> PartReader:
    """The builder's part in a temporary file, which goes when the reader does."""
    part, data = builder.finish()
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return PartReader("a temporary file", part, lambda start, stop: mapped[start:stop])


def _without(table: pa.Table, slices: frozenset[int]) -> pa.Table:
    if not slices:
        return table
    return table.filter(pc.invert(pc.is_in(table[SLICE], pa.array(slices, pa.int32()))))
