"""`s3store sql`."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Annotated, Any

import typer

from s3store import CorruptError, SqlResult
from s3store.cli._catalog import Fresh, note_source
from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import (
    cell,
    damage_as_json,
    exit_if_damaged,
    print_text,
    shorten,
    table,
    to_json,
    write,
)
from s3store.cli._progress import records_done

_WIDEST_CELL = 60

app = new_app()


@app.command()
def sql(
    ctx: typer.Context,
    query: Annotated[str, typer.Argument(help="In DuckDB's SQL. With -, it is read from stdin.")],
    fresh: Fresh = True,
    json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Query this scope and those inside it.

    \b
    s3store sql "show tables"
    s3store sql "describe tool_calls"
    s3store sql "select state, count(*) from runs group by all"
    """
    if json and as_csv:
        raise typer.BadParameter("Give --json or --csv, not both.")
    with answer(ctx, sys.stdin.read() if query == "-" else query, None, fresh) as (result, about):
        rows = ([*map(_plain, row)] for row in result)
        if json:
            _print_json(result.columns, rows, about)
        elif as_csv:
            _print_csv(result.columns, rows)
        else:
            _print_table(result.columns, rows)


@contextmanager
def answer(
    ctx: typer.Context, query: str, parameters: dict[str, Any] | None, fresh: bool
) -> Iterator[tuple[SqlResult, dict[str, Any]]]:
    """Run a query, for a block that prints its result. It also gets the other fields for JSON.

    Remarks are printed after the block. If damaged records were left out, they are named and the
    status is 1.
    """
    damaged: dict[str, CorruptError] = {}
    with records_done("Reading") as progress, _without_pandas():
        result = open_archive(ctx).sql(
            query,
            parameters,
            fresh=fresh,
            progress=progress,
            on_damage=lambda damage: damaged.update({damage.key: damage}),
        )
    yield result, {"as_of": result.as_of, "damaged": damage_as_json(damaged.values())}
    note_source(result, "queries", fresh)
    exit_if_damaged(damaged.values())


@contextmanager
def _without_pandas() -> Iterator[None]:
    """A block in which pandas seems not to be installed, unless it has been imported.

    pyarrow imports it on first use, only to recognize its types. That takes longer than a query.
    """

    class Hider:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, hider := Hider())
    try:
        yield
    finally:
        sys.meta_path.remove(hider)


def _plain(value: Any) -> Any:
    """The value with its decimals and durations as numbers. JSON would make text of them."""
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value.total_seconds() if isinstance(value, timedelta) else value


def _print_table(columns: Sequence[str], rows: Iterator[list[Any]]) -> None:
    if sys.stdout.isatty() and len(columns) > 1:
        rows = ([shorten(cell(value), _WIDEST_CELL) for value in row] for row in rows)
    table([shorten(cell(name), _WIDEST_CELL) for name in columns], rows)


def _print_json(columns: Sequence[str], rows: Iterator[list[Any]], about: dict[str, Any]) -> None:
    names: list[str] = []
    for name in columns:  # A join may give two columns one name.
        while name in names:
            name += "_1"
        names.append(name)
    write(b'{"items": [')
    for number, row in enumerate(rows):
        write(f"{',' * bool(number)}\n  {to_json(dict(zip(names, row, strict=True)))}".encode())
    write(f"\n], {to_json(about)[1:]}\n".encode())


def _print_csv(columns: Sequence[str], rows: Iterator[list[Any]]) -> None:
    for row in chain([columns], rows):
        csv.writer(line := io.StringIO()).writerow(map(_csv_field, row))
        print_text(line.getvalue().removesuffix("\r\n") + "\n")


def _csv_field(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list | dict | bool | bytes):
        return to_json(value).strip('"')
    return value
