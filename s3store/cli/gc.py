"""`s3store gc`."""

from typing import Annotated

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._progress import records_done
from s3store.cli._upkeep import DryRun, Shard, finish_removal

app = new_app()


@app.command()
def gc(
    ctx: typer.Context,
    dry_run: DryRun = False,
    shard: Shard = None,
    min_age: Annotated[
        str, typer.Option(metavar="AGE", help="Sweep only garbage that is older than this.")
    ] = "1h",
    json: Json = False,
) -> None:
    """Apply the retention policy and sweep up garbage, here and in every scope inside."""
    with records_done("gc") as progress:
        done = open_archive(ctx).gc(dry_run, shard, min_age, progress)
    finish_removal(done, json)
