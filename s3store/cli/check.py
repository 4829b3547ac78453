"""`s3store check`."""

from typing import Annotated

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._progress import records_done
from s3store.cli._upkeep import finish, tally
from s3store.units import format_size

app = new_app()


@app.command()
def check(
    ctx: typer.Context,
    read_data: Annotated[
        bool, typer.Option("--read-data", help="Also download everything and verify it.")
    ] = False,
    json: Json = False,
) -> None:
    """Verify every record's head and the objects that it references. This writes nothing."""
    with records_done("check") as progress:
        done = open_archive(ctx).check(read_data, progress=progress)
    verdict = f"Problems: {len(done.failures):,}." if done.failures else "No damage."
    finish(done, json, f"Checked {tally(done.counts)} ({format_size(done.bytes)}). {verdict}")
