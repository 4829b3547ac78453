"""SQL over the typed tables.

DuckDB runs the query, and can reach no file, no network and no extension. It sees each table as an
Arrow dataset, and so asks for just the columns that it needs, piece by piece, as it needs them.
"""

import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from s3store import calls, extras
from s3store.catalog import reading
from s3store.catalog.building import schema
from s3store.catalog.results import SqlResult
from s3store.collections._pages import OnDamage
from s3store.collections.files import Progress
from s3store.collections.tables import TABLES, Table
from s3store.errors import InvalidValueError
from s3store.journal.engine import Engine
from s3store.names import Scope
from s3store.units import moment

with extras.requires("search"):
    import duckdb
    import pyarrow as pa
    import pyarrow.dataset as ds

T = TypeVar("T")
Parameters = Sequence[Any] | Mapping[str, Any] | None

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # Or a query could read the caller's variables.
}
_LOCK_DOWN = """
    SET TimeZone = 'UTC';
    SET enable_progress_bar = false;
    SET enable_external_access = false;
    SET lock_configuration = true;
"""
_LONGEST_MESSAGE = 400
_POLL = 0.05


def sql(
    engine: Engine,
    scope: Scope,
    query: str,
    parameters: Parameters,
    fresh: bool,
    progress: Progress,
    on_damage: OnDamage,
) -> SqlResult:
    """Do the work of `Archive.sql`."""
    if not isinstance(query, str):
        raise InvalidValueError(f"A query must be text, not {type(query).__name__}.")
    began = moment(engine.client.now())

    def run_query(catalog: reading.Catalog) -> SqlResult:
        feed = _Feed(catalog)
        try:
            table = _run(feed, query, parameters)
        except (duckdb.Error, UnicodeError) as error:
            # DuckDB wraps what the feed raised, which may be an outage or a reason to try again.
            raise feed.failure or InvalidValueError(_brief(error)) from None
        if feed.failure:
            raise feed.failure
        as_of = began if catalog.fresh else catalog.as_of or began
        return SqlResult(_with_plain_types(table), as_of, feed.is_used and not catalog.as_of)

    return reading.read(
        engine, scope, run_query, fresh=fresh, progress=progress, on_damage=on_damage
    )


def _run(feed: "_Feed", query: str, parameters: Parameters) -> pa.Table:
    with (
        tempfile.TemporaryDirectory(prefix="s3store-sql-") as spill,
        duckdb.connect(config=_SETTINGS | {"temp_directory": spill}) as database,
        ThreadPoolExecutor(1, "s3store-sql") as thread,
    ):
        for table in TABLES.values():
            database.register(table.name, _Dataset(feed, table))
        database.execute(_LOCK_DOWN)
        # DuckDB may not notice Ctrl-C for as long as the query runs, so this thread only waits.
        running = thread.submit(_execute, database, query, parameters)
        try:
            while not wait([running], _POLL).done:
                feed.call.check()
        except BaseException:
            feed.call.cancel()
            while not wait([running], _POLL).done:
                database.interrupt()
            raise
        return running.result()


def _execute(database: duckdb.DuckDBPyConnection, query: str, parameters: Parameters) -> pa.Table:
    if (answer := database.sql(query, params=parameters)) is None:
        raise InvalidValueError("Give a query that has a result, such as a SELECT.")
    rows: pa.Table = answer.to_arrow_table()
    return rows


class _Feed:
    """Lets DuckDB's threads read the catalog: one at a time, and as part of the caller's call."""

    def __init__(self, catalog: reading.Catalog) -> None:
        self._catalog, self._lock = catalog, threading.Lock()
        self.call = calls.current().part()
        self._context = self.call.run(copy_context)
        self.is_used = False
        self.failure: BaseException | None = None

    def pieces(self, name: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The pieces of a table. Any changed records are read before this returns."""
        self.is_used = True
        pieces = self._in_turn(lambda: self._catalog.table(name, columns))
        return iter(lambda: self._in_turn(lambda: next(pieces, None)), None)

    def _in_turn(self, step: Callable[[], T]) -> T:
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                return self._context.run(step)
            except BaseException as failure:
                self.failure = failure
                raise


class _Scanner(NamedTuple):
    """As much of an Arrow scanner as DuckDB uses."""

    to_reader: Callable[[], pa.RecordBatchReader]


class _Dataset(ds.Dataset):
    """As much of an Arrow dataset as DuckDB uses."""

    def __init__(self, feed: _Feed, table: Table) -> None:
        self._feed, self._name, self._schema = feed, table.name, schema(table)

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> _Scanner:  # type: ignore[override]
        """The rows that pass the filter, with these columns. The filter may use others."""
        every = self._schema.names
        wanted = every if columns is None else columns
        # An expression does not list its fields. A text in it that looks like one is harmless.
        used = {*wanted, *re.findall(r"\w+", "" if filter is None else str(filter))}
        pieces = self._feed.pieces(self._name, [name for name in every if name in used])
        shape = pa.schema([self._schema.field(name) for name in wanted])

        def batches() -> Iterator[pa.RecordBatch]:
            for piece in pieces:
                rows = piece if filter is None else piece.filter(filter)
                yield from rows.select(wanted).cast(shape).to_batches()

        return _Scanner(lambda: pa.RecordBatchReader.from_batches(shape, batches()))


def _with_plain_types(table: pa.Table) -> pa.Table:
    """The table with sums as integers and not decimals, and with intervals as durations."""
    for number, field in enumerate(table.schema):
        column = table.column(number)
        with suppress(pa.ArrowInvalid, OverflowError):  # What does not fit stays as it is.
            if field.type == pa.decimal128(38, 0):
                table = table.set_column(number, field.name, column.cast(pa.int64()))
            elif pa.types.is_interval(field.type):
                durations = pa.array(map(_duration, column.to_pylist()), pa.duration("us"))
                table = table.set_column(number, field.name, durations)
    return table


def _duration(interval: Any) -> timedelta | None:
    if interval is None:
        return None
    months, days, nanoseconds = interval
    return timedelta(days=30 * months + days, microseconds=nanoseconds // 1000)  # As DuckDB counts.


def _brief(error: Exception) -> str:
    """The engine's message and its first hint, without the copy of the query."""
    lines = str(error).partition("\n\n")[0].splitlines()[:2]
    return " ".join(line.strip() for line in lines)[:_LONGEST_MESSAGE]
