"""`s3store release`."""

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import report
from s3store.cli._upkeep import Held

app = new_app()


@app.command()
def release(ctx: typer.Context, kind: Held, id: str, json: Json = False) -> None:
    """Lift a hold, and delete what it kept. The next gc may then expire the record."""
    released = open_archive(ctx).retention.release(kind, id)
    sentence = f"Released {id}." if released else f"{id} was not on hold."
    report(json, {"id": id, "released": released}, sentence)
