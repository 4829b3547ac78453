"""The front page's tables as views on the catalog, which DuckDB queries."""

from datetime import datetime
from typing import Any

from s3store import Archive
from s3store.collections.runs.measures import HAS_FAILED_SQL, VALID_DURATION_SQL
from s3store.ui.activity.source import Rows, Source

_TABLES = f"""
    WITH period AS (
        SELECT scope, id, name, state, error, epoch_us(state_changed_at) AS micros,
            state = 'FAILED' AS failed, len(scope) > $depth AS inside
        FROM runs WHERE $since IS NULL OR state_changed_at >= $since),
    tools AS (
        FROM (SELECT scope, run_id AS id, tool_name,
                {HAS_FAILED_SQL} AS failed, {VALID_DURATION_SQL} AS seconds
            FROM tool_calls)
        SEMI JOIN period USING (scope, id)),
    models AS (
        FROM (SELECT scope, run_id AS id, coalesce(model, '') AS model,
                coalesce(input_tokens, 0) AS used_in, coalesce(output_tokens, 0) AS used_out
            FROM model_calls)
        SEMI JOIN period USING (scope, id))
"""


class Indexed(Source):
    """Answers as of the catalog's pass at `as_of`, or with None as of now."""

    def __init__(self, archive: Archive, since: datetime | None, as_of: datetime | None) -> None:
        super().__init__(archive, since)
        self.as_of = as_of

    def _ask(self, query: str, parameters: dict[str, Any], *, with_calls: bool = True) -> Rows:
        given = parameters | {"since": self._since, "depth": len(self._archive.scope_names)}
        fresh, on_damage = self.as_of is None, self.damaged.append
        return [*self._archive.sql(_TABLES + query, given, fresh=fresh, on_damage=on_damage)]

    def _ask_each(self, *queries: str) -> list[Rows]:
        columns = (f"(SELECT coalesce(list(found), []) FROM ({q}) AS found)" for q in queries)
        [lists] = self._ask(f"SELECT {', '.join(columns)}", {})
        return [[[*row.values()] for row in rows] for rows in lists]
