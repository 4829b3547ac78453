"""`s3store export`."""

from typing import Annotated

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
    folder: Annotated[str, typer.Argument(help="A new or empty folder.")],
    json: Json = False,
) -> None:
    """Write JSON Lines, a folder for each table, for DuckDB, Athena or Spark to query."""
    with records_done("export") as progress:
        done = open_archive(ctx).export(folder, progress=progress)
    if done.counts and not json:
        table(["table", "rows"], ((name, f"{rows:,}") for name, rows in done.counts.items()))
    finish(done, json, f"Wrote {format_size(done.bytes)} to {folder}.")
