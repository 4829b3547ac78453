"""`s3store scopes`."""

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._listing import print_list

app = new_app()


@app.command()
def scopes(ctx: typer.Context, json: Json = False) -> None:
    """List the scopes directly inside this one that hold anything."""
    archive = open_archive(ctx)
    print_list(archive, "scopes", archive.scopes, {"name": str}, json, covers_inner_scopes=True)
