"""The front page's tables for an archive without a catalog: the runs are read into SQLite."""

import json
import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from s3store import Archive, CorruptError, NotFoundError, Page, Run, RunState
from s3store.archive import at_once
from s3store.collections.runs.measures import has_failed, valid_duration
from s3store.ui import inner
from s3store.ui.activity.source import Rows, Source, micros

_ROUND = 200
"""How many runs are read at a time, where there is no limit."""
_COLUMNS = {
    "period": ("scope", "id", "name", "state", "error", "micros", "failed", "inside"),
    "tools": ("scope", "id", "tool_name", "failed", "seconds"),
    "models": ("scope", "id", "model", "used_in", "used_out"),
}


class Limit(NamedTuple):
    """How much is read at most."""

    runs: int
    scopes: int


class Reading(Source):
    """Reads the newest runs of some scopes, or without a limit all of them."""

    def __init__(self, archive: Archive, since: datetime | None, limit: Limit | None) -> None:
        super().__init__(archive, since)
        self._limit = limit
        self.runs_read = 0

    def _ask(self, query: str, parameters: dict[str, Any], *, with_calls: bool = True) -> Rows:
        with self._database(with_calls=with_calls) as database:
            return _rows(database, query, parameters)

    def _ask_each(self, *queries: str) -> list[Rows]:
        with self._database(with_calls=True) as database:
            return [_rows(database, query, {}) for query in queries]

    @contextmanager
    def _database(self, *, with_calls: bool) -> Iterator[sqlite3.Connection]:
        """A database in memory, filled with the period's runs."""
        with closing(sqlite3.connect(":memory:")) as database:
            database.create_aggregate("median", 1, _Median)  # type: ignore[arg-type]
            for table, columns in _COLUMNS.items():
                database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            for run in self._read(with_calls):
                for table, rows in run.items():
                    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(_COLUMNS[table]))})"
                    database.executemany(insert, ([*map(_encoded, row)] for row in rows))
            yield database

    def _read(self, with_calls: bool) -> Iterator[dict[str, Rows]]:
        """The rows of each run. In each round, the scopes that have more runs share the limit."""
        scopes = inner.scopes(self._archive, self._limit.scopes if self._limit else None)
        self.damaged += scopes.damaged
        waiting: list[tuple[Archive, str | None]] = [(s, None) for s in (self._archive, *scopes)]
        left = self._limit.runs if self._limit else _ROUND
        while waiting and left > 0:
            share = max(left // len(waiting), 1)
            turn, waiting = waiting[:left], waiting[left:]
            pages = at_once(self._archive, *(partial(self._page, *at, share) for at in turn))
            reads = []
            for (scope, _), page in zip(turn, pages, strict=True):
                self.damaged += page.damaged
                waiting += [(scope, page.cursor)] if page.cursor else []
                reads += [partial(self._rows_of, scope, run.id, with_calls) for run in page]
            yield from at_once(self._archive, *reads)
            self.runs_read += len(reads)
            left -= len(reads) if self._limit else 0
        self.is_partial = bool(waiting) or scopes.is_partial

    def _page(self, scope: Archive, cursor: str | None, limit: int) -> Page[Run]:
        return scope.runs.list(updated_since=self._since, limit=limit, cursor=cursor)

    def _rows_of(self, scope: Archive, id: str, with_calls: bool) -> dict[str, Rows]:
        """The rows that one run adds to each table."""
        try:
            details = scope.runs.details(id, last=None if with_calls else 0)
        except NotFoundError:  # It was deleted after it was listed.
            return {}
        except CorruptError as damage:
            self.damaged.append(damage)
            return {}
        run, key = details.run, (scope.scope_names, id)
        failed, inside = run.state == RunState.FAILED, key[0] != self._archive.scope_names
        changed = micros(details.state_changed_at)
        return {
            "period": [(*key, run.name, str(run.state), run.error, changed, failed, inside)],
            "tools": [
                (*key, call.tool_name, has_failed(call), valid_duration(call.duration))
                for call in details.tool_calls
            ],
            "models": [
                (*key, call.model or "", call.input_tokens or 0, call.output_tokens or 0)
                for call in details.model_calls
            ],
        }


class _Median:
    """DuckDB's `median`, which SQLite lacks."""

    def __init__(self) -> None:
        self._numbers: list[float] = []

    def step(self, number: float | None) -> None:
        if number is not None:
            self._numbers.append(number)

    def finalize(self) -> float | None:
        return statistics.median(self._numbers) if self._numbers else None


def _encoded(value: Any) -> Any:
    """Texts and scopes go in as JSON, because SQLite takes neither lists nor lone surrogates."""
    return json.dumps(value) if isinstance(value, str | list | tuple) else value


def _rows(database: sqlite3.Connection, query: str, parameters: dict[str, Any]) -> Rows:
    found = database.execute(query, {name: _encoded(value) for name, value in parameters.items()})
    return [[json.loads(cell) if isinstance(cell, str) else cell for cell in row] for row in found]
