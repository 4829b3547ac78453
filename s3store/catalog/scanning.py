"""The rows of a typed table: from a catalog's parts, and from the records that have changed."""

import mmap
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from s3store import extras
from s3store.catalog import merging, records, updates
from s3store.catalog.building import SLICE, SLICES, Builder
from s3store.catalog.parquet import TableFile
from s3store.catalog.reading import PartReader
from s3store.catalog.records import Opened, Record
from s3store.catalog.updates import Update
from s3store.collections import kinds
from s3store.collections.tables import TABLES
from s3store.errors import CorruptError
from s3store.runtime import WORKERS

with extras.requires("search"):
    import pyarrow as pa
    import pyarrow.compute as pc

if TYPE_CHECKING:
    from s3store.catalog.reading import Catalog

_BYTES_AHEAD, _HELD_AS_OBJECTS = 128 * 2**20, 16 * 2**20


class Scan:
    """Reads one catalog's tables. A changed record is read once, when one of its tables is."""

    def __init__(self, catalog: "Catalog") -> None:
        self._catalog, self._runtime = catalog, catalog.engine.runtime
        self._unread = list(kinds.every())
        self._superseded: dict[str, set[int]] = defaultdict(set)
        """The slices of each part that are out of date."""
        self._spooled: list[PartReader] = []
        """Temporary parts with the slices that are new."""

    def table(self, name: str, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """Do the work of `Catalog.table`."""
        columns = ["scope", *TABLES[name].columns] if columns is None else list(columns)
        stored = self._catalog.parts.items()
        if wanted := [kind for kind in self._unread if name in kind.table_names]:
            self._take_in([record for record in self._catalog.changed if record.kind in wanted])
            self._unread = [kind for kind in self._unread if kind not in wanted]
        parts = [(part, part.part.dead_numbers | self._superseded[id]) for id, part in stored]
        parts += [(part, frozenset()) for part in self._spooled]
        parts = [(part, unwanted) for part, unwanted in parts if name in part.part.tables]
        files = self._runtime.map(lambda pair: self._file(pair[0], name), parts)

        def fetch(number: int) -> Callable[[], pa.Table]:
            (part, unwanted), file = parts[number], files[number]
            unwanted |= self._outside(part)
            # A query may want no column, as `count(*)` does. The slices' column then gives the
            # count.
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

    def _take_in(self, changed: Sequence[Record]) -> None:
        """Read these changed records, and note what they and the deleted ones supersede."""
        catalog, spool = self._catalog, _Spool()
        stale = [indexed for entry in catalog.gone for indexed in entry.slices.values()]
        found = records.stream(catalog.engine, self._read, changed, [r.bytes for r in changed])
        for done, (record, (update, own)) in enumerate(zip(changed, found, strict=True), 1):
            for damage in update.damage:
                if catalog.on_damage is None:
                    raise damage
                catalog.on_damage(damage)
            kept = set(update.kept)
            stale += [s for name, s in catalog.entry(record).slices.items() if name not in kept]
            spool.parts += own
            spool.add(self._key(record), update)
            if catalog.progress:
                catalog.progress(done, len(changed))
        for indexed in stale:
            self._superseded[indexed.part].add(indexed.number)
        self._spooled += spool.finish()

    def _read(self, record: Record) -> tuple[Update, list[PartReader]]:
        """What has changed in a record. A large change comes in temporary parts of its own."""
        catalog = self._catalog

        def compare(opened: Opened) -> tuple[Update, list[PartReader]]:
            entry, spool = catalog.entry(record), _Spool()
            whole, unseen = Update(opened.scope_names), catalog.unseen(record, opened)
            whole.kept = [s.name for s in opened.slices if entry.has(s, catalog.parts)]
            weight = 0
            for slice in unseen:
                whole.loaded[slice.name] = loaded = updates.load(slice)
                if (weight := weight + loaded.indexed.weight) > _HELD_AS_OBJECTS:
                    spool.add(self._key(record), whole)
                    weight = 0
            return whole, spool.finish()

        try:
            found = records.read(catalog.engine, record, compare, catalog.scope.names)
        except CorruptError as damage:
            found = Update(damage=[damage]), []
        catalog.engine.cache.discard(record.address.head)
        return found or (Update(), [])

    def _key(self, record: Record) -> str:
        return records.key_of(record.address, self._catalog.address)


class _Spool:
    """Makes parts in temporary files, each of which goes when its reader does."""

    def __init__(self) -> None:
        self._builder = Builder()
        self.parts: list[PartReader] = []

    def add(self, key: str, update: Update) -> None:
        """Take the loaded slices out of a record's update."""
        for name, loaded in update.loaded.items():
            self._builder.add((key, name), update.scope_names, loaded.rows, loaded.indexed.weight)
        update.loaded.clear()
        if self._builder.weight >= merging.PART_WEIGHT / 2:
            self.finish()

    def finish(self) -> list[PartReader]:
        """End the present part, and return all."""
        if self._builder.weight:
            (part, data), self._builder = self._builder.finish(), Builder()
            with tempfile.TemporaryFile() as file:
                file.write(data)
                file.flush()
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self.parts.append(PartReader("", part, lambda start, stop: mapped[start:stop]))
        return self.parts


def _without(table: pa.Table, slices: frozenset[int]) -> pa.Table:
    if not slices:
        return table
    return table.filter(pc.invert(pc.is_in(table[SLICE], pa.array(slices, pa.int32()))))
