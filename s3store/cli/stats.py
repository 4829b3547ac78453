"""`s3store stats`."""

from typing import Annotated, Any, NamedTuple

import typer

from s3store.cli._catalog import Fresh
from s3store.cli._common import Json, new_app
from s3store.cli._output import heading, print_json, say, table
from s3store.cli._upkeep import path
from s3store.cli.sql import answer
from s3store.collections.runs.measures import HAS_FAILED_SQL, VALID_DURATION_SQL
from s3store.units import parse_moment


class _Section(NamedTuple):
    title: str
    query: str
    order: str


_SECTIONS = {
    "runs": _Section(
        "Runs by state",
        """SELECT state, count(*) AS runs
        FROM runs WHERE $since IS NULL OR updated_at >= $since GROUP BY ALL""",
        "runs DESC, state",
    ),
    "tools": _Section(
        "Failures and latency by tool",
        f"""SELECT tool_name AS tool, count(*) AS calls,
            count(*) FILTER ({HAS_FAILED_SQL}) AS failures,
            median({VALID_DURATION_SQL}) AS median_seconds,
            quantile_cont({VALID_DURATION_SQL}, 0.95) AS p95_seconds
        FROM tool_calls WHERE $since IS NULL OR time >= $since GROUP BY ALL""",
        "failures DESC, calls DESC, tool",
    ),
    "tokens": _Section(
        "Tokens by scope and model",
        """SELECT scope, model, count(*) AS calls,
            sum(input_tokens)::BIGINT AS input_tokens, sum(cached_tokens)::BIGINT AS cached_tokens,
            sum(output_tokens)::BIGINT AS output_tokens,
            sum(reasoning_tokens)::BIGINT AS reasoning_tokens
        FROM model_calls WHERE $since IS NULL OR time >= $since GROUP BY ALL""",
        "input_tokens DESC, scope, model",
    ),
}
# One query with a list for each section, so that the archive is listed and read only once.
_QUERY = "SELECT " + ", ".join(
    f"(SELECT coalesce(list(found ORDER BY {order}), []) FROM ({query}) AS found)"
    for _, query, order in _SECTIONS.values()
)

app = new_app()


@app.command()
def stats(
    ctx: typer.Context,
    since: Annotated[str | None, typer.Option(help="Only since 7d, today, 2026-01-31...")] = None,
    fresh: Fresh = True,
    json: Json = False,
) -> None:
    """Show runs by state, failures and latency by tool, and tokens by scope and model."""
    parameters = {"since": None if since is None else parse_moment(since)}
    with answer(ctx, _QUERY, parameters, fresh) as (result, about):
        [lists] = result
        if json:
            print_json(dict(zip(_SECTIONS, lists, strict=True)) | about)
            return
        for number, (section, rows) in enumerate(zip(_SECTIONS.values(), lists, strict=True)):
            if number:
                say()
            heading(section.title if rows else f"{section.title}: none")
            if rows:
                headers = [name.replace("_", " ") for name in rows[0]]
                table(headers, ([*map(_cell, row.values())] for row in rows))


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return path(tuple(value))
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else value
