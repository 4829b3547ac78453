"""`s3store ui`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from s3store.cli._common import new_app, open_archive
from s3store.cli._output import note, say

app = new_app()


@app.command()
def ui(
    ctx: typer.Context,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 0,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Offer no write, and refuse any.")
    ] = False,
) -> None:
    """Serve the dashboard on 127.0.0.1, and print the link that opens it."""
    from s3store.ui import Dashboard  # Here, so that --help needs no extra.

    archive = open_archive(ctx)
    if not archive.exists():  # Also brings out a wrong bucket or credentials now.
        note(f"Nothing is stored at {archive.url} yet.")
    dashboard = Dashboard(archive, port=port, read_only=read_only)
    note("Open this link. It holds the token, so keep it to yourself. Ctrl-C stops the dashboard.")
    say(dashboard.url)
    sys.stdout.flush()
    with suppress(KeyboardInterrupt):
        dashboard.serve()
