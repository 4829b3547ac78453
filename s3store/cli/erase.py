"""`s3store erase`."""

from typing import Annotated

import typer

from s3store import NotFoundError
from s3store.cli._common import Json, Yes, confirm, new_app, open_archive
from s3store.cli._output import complain
from s3store.cli._progress import records_done
from s3store.cli._upkeep import DryRun, finish_removal, path, show_holds

app = new_app()


@app.command()
def erase(
    ctx: typer.Context,
    dry_run: DryRun = False,
    yes: Yes = False,
    all: Annotated[bool, typer.Option("--all", help="Erase the whole archive.")] = False,
    missing_ok: Annotated[
        bool, typer.Option("--missing-ok", help="Succeed also if the scope never existed.")
    ] = False,
    json: Json = False,
) -> None:
    """Delete everything in a scope and the scopes inside it, for good. What is on hold stays."""
    archive = open_archive(ctx)
    if not (archive.scope_names or all):
        ctx.fail("Name a scope, as in s3store --scope NAME erase, or give --all.")
    if not (dry_run or yes):
        what = f"the scope {path(archive.scope_names)} of " if archive.scope_names else ""
        confirm(ctx, f"Erase all of {what}{archive.url}?", what="Erasing")
    # This is checked before erasing, which would leave an erasure mark under a mistyped name.
    if archive.scope_names and not (missing_ok or archive.du()):
        raise NotFoundError(
            f"Nothing was ever stored in the scope {path(archive.scope_names)}. "
            "Check its name, or give --missing-ok."
        )
    with records_done("erase") as progress:
        done = archive.erase(dry_run=dry_run, progress=progress)
    show_holds(done.held, complain)
    finish_removal(done, json)
