"""`s3store hold`."""

from typing import Annotated

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import report
from s3store.cli._upkeep import Held

app = new_app()


@app.command()
def hold(
    ctx: typer.Context,
    kind: Held,
    id: str,
    reason: Annotated[str, typer.Option(help="Shown with the hold.")] = "",
    json: Json = False,
) -> None:
    """Protect a record or a scope from gc, rm and erase. What a write replaces is then kept."""
    held = open_archive(ctx).retention.hold(kind, id, reason)
    report(json, held, f"The {held.kind} {id} is on hold.")
