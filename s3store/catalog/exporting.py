"""The typed tables as Parquet files for other engines, in a folder or under an `s3://` prefix."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from s3store import buckets, extras
from s3store.catalog import reading
from s3store.catalog.building import schema
from s3store.collections._pages import Since, time_of
from s3store.collections.files import FilePath, Progress
from s3store.collections.tables import TABLES, Table
from s3store.errors import AccessDeniedError, InvalidValueError
from s3store.journal.engine import Engine
from s3store.names import Scope
from s3store.units import moment
from s3store.upkeep import inventory
from s3store.upkeep.export import FILE_BYTES, HiddenFiles, empty_folder
from s3store.upkeep.reports import Report
from s3store.upkeep.work import Work, log

with extras.requires("search"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

GROUP_BYTES = 64 * 2**20
"""About how much memory the rows of one row group take."""
_CHUNK = 2**20
_DONE = "_SUCCESS"


def export(
    engine: Engine, scope: Scope, destination: FilePath, since: Since, progress: Progress
) -> Report:
    """Do the work of `Archive.export` for Parquet."""
    earliest = None if since is None else moment(time_of(since, engine.client.now()))
    inventory.require_archive(engine)
    work = Work(engine, scope)

    def write_tables(catalog: reading.Catalog) -> tuple[dict[str, int], int]:
        place.clear()  # This is called again if the catalog changes meanwhile.
        counts, size = dict[str, int](), 0
        for table in TABLES.values():
            for number, (file, rows) in enumerate(_files(table, _groups(catalog, table, earliest))):
                counts[table.name] = counts.get(table.name, 0) + rows
                size += file.tell()
                file.seek(0)
                chunks = iter(partial(file.read, _CHUNK), b"")
                place.add(f"{table.name}/part-{number:05}.parquet", chunks)
        return {name: rows for name, rows in sorted(counts.items()) if rows}, size

    with closing(_open(engine, destination)) as place:
        try:
            counts, size = reading.read(
                engine,
                scope,
                write_tables,
                progress=progress,
                on_damage=lambda damage: work.fail(damage.key, str(damage)),
            )
            place.publish()
        except BaseException:
            with suppress(Exception):  # The first error says more.
                place.clear()
            raise
    log.info("export: %s, %d bytes", counts, size)
    return Report(counts=counts, bytes=size, failures=work.failures())


def _groups(
    catalog: reading.Catalog, table: Table, earliest: datetime | None
) -> Iterator[pa.Table]:
    """The table's rows from that time on, in pieces that suit a row group."""
    shape, waiting, size = schema(table), [], 0
    for piece in catalog.table(table.name):
        if earliest:
            times = piece[table.time]
            piece = piece.filter(pc.greater_equal(times, pa.scalar(earliest, times.type)))
        if piece.num_rows:
            waiting.append(piece.cast(shape))
            size += piece.nbytes
        if size >= GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _files(table: Table, groups: Iterator[pa.Table]) -> Iterator[tuple[IO[bytes], int]]:
    """Temporary Parquet files, and their rows. An empty table has one, to tell its columns."""
    group = next(groups, None)
    while True:
        with tempfile.TemporaryFile() as file:
            rows = 0
            with pq.ParquetWriter(file, schema(table), compression="zstd") as writer:
                while group is not None and file.tell() < FILE_BYTES:
                    writer.write_table(group)
                    rows, group = rows + group.num_rows, next(groups, None)
            yield file, rows
        if group is None:
            return


class _Place(Protocol):
    """Where an export goes. It is empty at first."""

    def add(self, name: str, chunks: Iterator[bytes]) -> None: ...
    def clear(self) -> None: ...
    def publish(self) -> None: ...
    def close(self) -> None: ...


def _open(engine: Engine, destination: FilePath) -> _Place:
    if (url := os.fspath(destination)).strip().lower().startswith("s3://"):
        return _Prefix(engine, url)
    return _Folder(empty_folder(destination))


class _Folder:
    """A local folder."""

    def __init__(self, root: Path) -> None:
        self._root, self._files = root, HiddenFiles(root)

    def add(self, name: str, chunks: Iterator[bytes]) -> None:
        with self._files.create(name) as file:
            file.writelines(chunks)

    def clear(self) -> None:
        self._files.delete()

    def publish(self) -> None:
        self._files.publish()
        (self._root / _DONE).touch()

    def close(self) -> None:
        pass


class _Prefix:
    """A prefix on the archive's server. Only `_SUCCESS`, written last, shows it complete."""

    def __init__(self, engine: Engine, url: str) -> None:
        settings: dict[str, Any] = {"url": buckets.canonical_url(url), "read_only": False}
        target = Engine.connect(engine.settings.model_copy(update=settings))
        self._client, self._keys = target.client, list[str]()
        if next(self._client.objects("", limit=1), None):
            self.close()
            raise InvalidValueError(f"{url} is not an empty prefix. Two exports must not mix.")

    def add(self, name: str, chunks: Iterator[bytes]) -> None:
        self._keys.append(name)
        self._client.upload(name, chunks)

    def clear(self) -> None:
        for key, cause in self._client.delete(self._keys).items():
            raise AccessDeniedError(f"Could not delete {key} of an unfinished export: {cause}.")
        self._keys.clear()

    def publish(self) -> None:
        self.add(_DONE, iter(()))

    def close(self) -> None:
        self._client.close()
