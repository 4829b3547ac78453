"""JSON Lines for query engines: a folder for each table, with fixed columns.

Free-form values are JSON text. Engines infer a table's types from its first rows, and no two
frameworks' messages have one shape.
"""

import codecs
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from s3store import codec, names
from s3store.collections import kinds
from s3store.collections.files import FilePath, Progress
from s3store.collections.kinds import (
    ListedJournal,
    ListedObjects,
    PinnedJournal,
    Rows,
    columns,
    json_text,
)
from s3store.errors import InvalidValueError
from s3store.journal.engine import Engine
from s3store.journal.kept import rule_of
from s3store.journal.view import View
from s3store.upkeep import inventory, kept
from s3store.upkeep.reports import Report
from s3store.upkeep.work import Work, log

FILE_BYTES = 256 * 2**20
_SPOOL_BYTES = 2**20
_KEPT_VERSIONS = 10
"""How many versions of one large kept value are written. Writing all could take quadratic space."""


def empty_folder(folder: FilePath) -> Path:
    """Check that an export may go into this folder, which need not exist."""
    if re.match(r"\s*$|\w+://", os.fspath(folder)):
        raise InvalidValueError("An export goes into a local folder, or as Parquet also to s3://.")
    root = Path(folder).expanduser()
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InvalidValueError(f"{root} is not an empty folder. Two exports must not mix.")
    return root


def export(
    engine: Engine, scope: names.Scope, folder: FilePath, history: bool, progress: Progress
) -> Report:
    """Do the work of `Archive.export` for JSON Lines."""
    root = empty_folder(folder)
    inventory.require_archive(engine)
    work = Work(engine, scope, progress)
    found = work.take()
    records = [record for record in found.journals if record.live]
    work.expect(len(records) + len(found.plain_records))
    root.mkdir(parents=True, exist_ok=True)

    def journal(record: ListedJournal) -> _Spool:
        def reader(view: View) -> _Spool:
            own = (record.kind.rows_with_history if history else record.kind.rows)(
                PinnedJournal(engine, view)
            )
            rows = chain(own, _kept(view, history)) if view.facts else ()
            return _Spool(root, work.path(view.address.scope.slugs), rows)

        try:
            return work.read(record.address, reader)
        finally:
            work.forget(record.address)

    def plain(record: ListedObjects) -> _Spool:
        scope_names, rows = record.kind.rows(engine, record)
        work.learn(scope_names)
        return _Spool(root, work.path(record.address.scope.slugs), rows)

    hidden = HiddenFiles(root)
    with _Tables(hidden) as tables:
        for spool in work.through(journal, records):
            tables.add(spool)
        for spool in work.through_current(plain, found.plain_records):
            tables.add(spool)
    size = hidden.publish()
    log.info("export: %s, %d bytes", dict(tables.counts), size)
    return Report(counts=dict(sorted(tables.counts.items())), bytes=size, failures=work.failures())


def _kept(view: View, history: bool) -> Rows:
    owner = {"kind": kinds.of(view.address).name, "record_id": view.id}
    items = kept.items(view)
    left_out = set() if history else kept.superseded(items, _KEPT_VERSIONS)
    items.reverse()
    while items:  # Drop each item once it is written, as its value is far larger than its patch.
        item = items.pop()
        value = None if item.id in left_out else json_text(item.value)
        yield "kept", owner | columns(item) | {"value": value}
        if rule_of(item.section).text_blobs:
            parts = codecs.iterdecode(kept.content(view, item.id)[1], "utf-8", "surrogatepass")
            for number, part in enumerate(parts):
                yield "kept_output_parts", owner | {"id": item.id, "part": number, "text": part}


class _Spool:
    """One record's lines. They reach the tables only once all of the record has been read."""

    def __init__(
        self, folder: Path, scope: tuple[str, ...], rows: Iterable[tuple[str, dict[str, Any]]]
    ) -> None:
        self.tables: dict[str, IO[bytes]] = {}
        self.counts: Counter[str] = Counter()
        with ExitStack() as on_error:
            for table, row in rows:
                if table not in self.tables:
                    spool = on_error.enter_context(
                        SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))
                    )
                    self.tables[table] = spool
                times = {k: _time(v) for k, v in row.items() if isinstance(v, datetime)}
                line = codec.dump_tree(codec.to_jsonable({"scope": scope, **row, **times}))
                self.tables[table].write(line + b"\n")
                self.counts[table] += 1
            on_error.pop_all()


def _time(time: datetime) -> str:
    """The time as text that every query engine reads as a timestamp in UTC.

    A time that in UTC lies hours outside the years 1 to 9999 becomes the nearest one inside them.
    """
    try:
        naive = time.replace(tzinfo=None) - (time.utcoffset() or timedelta(0))
    except OverflowError:
        naive = datetime.min if time.year == 1 else datetime.max
    return naive.isoformat(timespec="microseconds") + "Z"


class HiddenFiles:
    """The files of an export into a folder, which have hidden names until all are complete."""

    def __init__(self, root: Path) -> None:
        self._root, self._hidden = root, dict[Path, Path]()

    def create(self, name: str) -> IO[bytes]:
        """Open a new file, which will have this path within the folder."""
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        hidden = self._hidden[path] = path.with_name(f".{path.name}.tmp")
        return hidden.open("xb")

    def publish(self) -> int:
        """Give the files their final names, and return their total size."""
        return sum(hidden.rename(path).stat().st_size for path, hidden in self._hidden.items())

    def delete(self) -> None:
        """Delete the unpublished files and their folders."""
        for hidden in self._hidden.values():
            hidden.unlink(missing_ok=True)
        for folder in {path.parent for path in self._hidden}:
            folder.rmdir()
        self._hidden.clear()


class _Tables(ExitStack):
    """Appends records' lines to the tables' files, and closes those at the end of a block."""

    def __init__(self, files: HiddenFiles) -> None:
        super().__init__()
        self._files = files
        self._open: dict[str, IO[bytes]] = {}
        self._started: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()

    def add(self, spool: _Spool) -> None:
        self.counts += spool.counts
        for table, lines in spool.tables.items():
            if table not in self._open or self._open[table].tell() >= FILE_BYTES:
                self._start(table)
            with lines:
                lines.seek(0)
                shutil.copyfileobj(lines, self._open[table])

    def _start(self, table: str) -> None:
        if table in self._open:
            self._open[table].close()
        name = f"{table}/part-{self._started[table]:05}.jsonl"
        self._open[table] = self.enter_context(self._files.create(name))
        self._started[table] += 1
