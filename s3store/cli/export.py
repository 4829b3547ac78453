"""`s3store export`."""

from typing import Annotated, Literal

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import table
from s3store.cli._progress import records_done
from s3store.cli._upkeep import finish
from s3store.units import format_size

app = new_app()


@app.command()
def export(
    ctx: typer.Context,
    folder: Annotated[
        str, typer.Argument(help="A new or empty folder. Parquet can go to s3://...")
    ],
    format: Annotated[
        Literal["jsonl", "parquet"], typer.Option(help="Parquet has the tables of `s3store sql`.")
    ] = "jsonl",
    since: Annotated[
        str | None, typer.Option(help="Parquet: only rows since 7d, 2026-01-31...")
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="JSON Lines: every state and every kept value.")
    ] = False,
    json: Json = False,
) -> None:
    """Write JSON Lines or Parquet, a folder for each table, for Athena, Trino or Spark."""
    with records_done("export") as progress:
        done = open_archive(ctx).export(
            folder, format=format, since=since, history=history, progress=progress
        )
    if done.counts and not json:
        table(["table", "rows"], ((name, f"{rows:,}") for name, rows in done.counts.items()))
    finish(done, json, f"Wrote {format_size(done.bytes)} to {folder}.")
