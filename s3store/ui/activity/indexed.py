"""Activity from the catalog. Each answer is one query, so the archive is listed at most once."""

from datetime import datetime
from typing import Any

from s3store import Archive, CorruptError
from s3store.ui.activity.models import SLOT, TOP, Found, Selection, Slot, Summary, Tokens, Tool
from s3store.ui.timeline import FAILED_STATUSES, LONGEST

_PERIOD = f"""
    WITH period AS (FROM runs WHERE $since IS NULL OR updated_at >= $since),
    tools AS (
        SELECT scope, run_id AS id, tool_name,
            coalesce(error, '') != '' OR upper(status) IN {FAILED_STATUSES} AS failed,
            CASE WHEN duration >= 0 AND duration < {LONGEST} THEN duration END AS seconds
        FROM tool_calls),
    models AS (
        SELECT scope, run_id AS id, coalesce(model, '') AS model,
            coalesce(input_tokens, 0) AS used_in, coalesce(output_tokens, 0) AS used_out
        FROM model_calls)"""

_USAGE = "count(*), sum(used_in)::BIGINT, sum(used_out)::BIGINT"
_PARTS = (
    f"""SELECT (epoch_us(updated_at) // {SLOT * 10**6}) * {SLOT}, count(*),
        count(*) FILTER (state = 'FAILED'), count(*) FILTER (len(scope) > $depth)
        FROM period GROUP BY 1""",
    """SELECT tool_name, count(*), count(*) FILTER (failed), median(seconds), max(seconds)
        FROM tools SEMI JOIN period USING (scope, id) GROUP BY 1""",
    f"SELECT model, {_USAGE} FROM models SEMI JOIN period USING (scope, id) GROUP BY 1",
    f"""SELECT scope, {_USAGE} FROM models SEMI JOIN period USING (scope, id) GROUP BY 1
        ORDER BY sum(used_in + used_out) DESC, scope LIMIT {TOP + 1}""",
)
_SUMMARY = f"{_PERIOD} SELECT " + ", ".join(
    f"(SELECT coalesce(list(found), []) FROM ({part}) AS found)" for part in _PARTS
)

_FAILURES = "SELECT scope, id, count(*) FROM tools WHERE tool_name = $tool AND failed GROUP BY ALL"
_LONGEST_CALL = "SELECT scope, id, max(seconds) FROM tools WHERE tool_name = $tool GROUP BY ALL"
_TOKENS = """SELECT scope, id, sum(used_in + used_out)::BIGINT FROM models
    WHERE ($model IS NULL OR model = $model) AND ($scope IS NULL OR scope = $scope) GROUP BY ALL"""
_SELECT = """
    SELECT scope, id, name, state, error, updated_at, amount, count(*) OVER () FROM {runs}
    WHERE ($start IS NULL OR updated_at >= $start) AND ($stop IS NULL OR updated_at < $stop)
        AND ($state IS NULL OR state = $state)
    ORDER BY coalesce(amount, 0) DESC, updated_at DESC, scope, id LIMIT $limit OFFSET $skip"""


class Indexed:
    """A `Source` that answers as of the catalog's pass at `as_of`, or with None as of now."""

    is_partial = False

    def __init__(self, archive: Archive, since: datetime | None, as_of: datetime | None) -> None:
        self._archive, self._since, self.as_of = archive, since, as_of
        self.damaged: list[CorruptError] = []

    def summary(self) -> Summary:
        [lists] = self._ask(_SUMMARY, depth=len(self._archive.scope_names))
        slots, tools, models, scopes = ([[*row.values()] for row in rows] for rows in lists)
        return Summary(
            [*map(Slot._make, slots)],
            [*map(Tool._make, tools)],
            [*map(Tokens._make, models)],
            [Tokens(tuple(scope), *usage) for scope, *usage in scopes],
        )

    def select(self, wanted: Selection, skip: int, limit: int) -> tuple[list[Found], int]:
        given: dict[str, Any] = {"start": wanted.start, "stop": wanted.stop, "state": wanted.state}
        join = "period JOIN ({}) AS amounts(scope, id, amount) USING (scope, id)"
        if wanted.tool is not None:
            runs = join.format(_FAILURES if wanted.failing else _LONGEST_CALL)
            given |= {"tool": wanted.tool}
        elif wanted.model is not None or wanted.scope is not None:
            runs = join.format(_TOKENS)
            scope = None if wanted.scope is None else [*wanted.scope]
            given |= {"model": wanted.model, "scope": scope}
        else:
            runs = "period, (SELECT NULL::DOUBLE AS amount)"
        rows = self._ask(_PERIOD + _SELECT.format(runs=runs), **given, skip=skip, limit=limit)
        found = [Found(tuple(scope), *fields) for scope, *fields, _ in rows]
        return found, rows[0][-1] if rows else 0

    def _ask(self, query: str, **given: Any) -> list[tuple[Any, ...]]:
        given["since"] = self._since
        fresh, on_damage = self.as_of is None, self.damaged.append
        return self._archive.sql(query, given, fresh=fresh, on_damage=on_damage).fetchall()
