"""The queries behind the front page, in SQL that both DuckDB and SQLite understand.

They read three tables, which hold only the runs of the period and their calls:

    period(scope, id, name, state, error, micros, failed, inside)
    tools(scope, id, tool_name, failed, seconds)
    models(scope, id, model, used_in, used_out)

`scope` and `id` name a run. `micros` is when it entered its state, in Unix microseconds, and
`inside` is whether it is in a scope inside the page's own.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from s3store import Archive, CorruptError
from s3store.ui.activity.models import SLOT, TOP, Found, Selection, Slot, Summary, Tokens, Tool

Rows = list[Sequence[Any]]

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)

_SLOTS = f"""SELECT micros - micros % {SLOT * 10**6}, count(*),
    count(*) FILTER (WHERE failed), count(*) FILTER (WHERE inside) FROM period GROUP BY 1"""
_TOOLS = """SELECT tool_name, count(*), count(*) FILTER (WHERE failed),
    median(seconds), max(seconds) FROM tools GROUP BY 1"""
_MODELS = "SELECT model, count(*), sum(used_in), sum(used_out) FROM models GROUP BY 1"
_SCOPES = f"""SELECT scope, count(*), sum(used_in), sum(used_out) FROM models GROUP BY 1
    ORDER BY sum(used_in + used_out) DESC, scope LIMIT {TOP + 1}"""

# Each of these gives the runs that a part of a chart counts, with the amount that each adds to it.
_FAILURES = """SELECT scope, id, count(*) AS amount FROM tools
    WHERE tool_name = $tool AND failed GROUP BY scope, id"""
_LONGEST_CALL = """SELECT scope, id, max(seconds) AS amount FROM tools
    WHERE tool_name = $tool GROUP BY scope, id"""
_TOKENS = """SELECT scope, id, sum(used_in + used_out) AS amount FROM models
    WHERE ($model IS NULL OR model = $model) AND ($scope IS NULL OR scope = $scope)
    GROUP BY scope, id"""
_JOINED = "period JOIN ({}) AS amounts USING (scope, id)"
_EVERY_RUN = "period, (SELECT NULL AS amount) AS amounts"
_SELECT = """SELECT scope, id, name, state, error, micros, amount, count(*) OVER () FROM {runs}
    WHERE ($start IS NULL OR micros >= $start) AND ($stop IS NULL OR micros < $stop)
        AND ($state IS NULL OR state = $state)
    ORDER BY coalesce(amount, 0) DESC, micros DESC, scope, id LIMIT $limit OFFSET $skip"""


class Source(ABC):
    """Answers for the runs of one period. Its attributes are final once it has answered."""

    as_of: datetime | None = None
    """Set if the answers lack what was written after this time."""
    is_partial = False
    """Whether runs or scopes were left out to save time."""

    def __init__(self, archive: Archive, since: datetime | None) -> None:
        self._archive, self._since = archive, since
        self.damaged: list[CorruptError] = []

    def summary(self) -> Summary:
        """The totals of all the period's runs."""
        slots, tools, models, scopes = self._ask_each(_SLOTS, _TOOLS, _MODELS, _SCOPES)
        return Summary(
            [Slot(start // 10**6, *counts) for start, *counts in slots],
            [*map(Tool._make, tools)],
            [*map(Tokens._make, models)],
            [Tokens(tuple(scope), *usage) for scope, *usage in scopes],
        )

    def select(self, wanted: Selection, skip: int, limit: int) -> tuple[list[Found], int]:
        """Some selected runs and the number of all: the largest `amount` first, then the newest."""
        given: dict[str, Any] = {"start": micros(wanted.start), "stop": micros(wanted.stop)}
        given |= {"state": wanted.state, "skip": skip, "limit": limit}
        amounts = None
        if wanted.tool is not None:
            amounts = _FAILURES if wanted.failing else _LONGEST_CALL
            given |= {"tool": wanted.tool}
        elif wanted.model is not None or wanted.scope is not None:
            amounts = _TOKENS
            scope = None if wanted.scope is None else [*wanted.scope]
            given |= {"model": wanted.model, "scope": scope}
        runs = _JOINED.format(amounts) if amounts else _EVERY_RUN
        rows = self._ask(_SELECT.format(runs=runs), given, with_calls=bool(amounts))
        found = [
            Found(tuple(scope), id, name, state, error, _EPOCH + time * _MICROSECOND, amount)
            for scope, id, name, state, error, time, amount, _ in rows
        ]
        return found, rows[0][-1] if rows else 0

    @abstractmethod
    def _ask(self, query: str, parameters: dict[str, Any], *, with_calls: bool = True) -> Rows:
        """The rows of one query, in order. Without `with_calls`, it needs only `period`."""

    @abstractmethod
    def _ask_each(self, *queries: str) -> list[Rows]:
        """The rows of each query, in any order. The archive is read only once for them all."""


def micros(time: datetime | None) -> int | None:
    """The time as the table `period` has it."""
    return None if time is None else (time - _EPOCH) // _MICROSECOND
