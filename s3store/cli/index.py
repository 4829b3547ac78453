"""`s3store index`."""

from typing import Annotated

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._progress import records_done
from s3store.cli._upkeep import Shard, finish, tally
from s3store.units import format_size

app = new_app()


@app.command()
def index(
    ctx: typer.Context,
    shard: Shard = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Throw the catalog away, and read every record.")
    ] = False,
    json: Json = False,
) -> None:
    """Build or update the catalog for search and SQL, here and in every scope inside."""
    with records_done("index") as progress:
        done = open_archive(ctx).index(shard=shard, rebuild=rebuild, progress=progress)
    size = f" ({format_size(done.bytes)})" if done.bytes else ""
    rest = f"{done.unchanged:,} unchanged, {done.removed:,} removed"
    waiting = " The catalog is whole once every shard has run." if shard and not done.as_of else ""
    finish(done, json, f"Indexed {tally(done.counts)}{size}; {rest}.{waiting}")
