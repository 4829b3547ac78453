"""`s3store du`."""

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import print_json, table
from s3store.cli._upkeep import path
from s3store.units import format_size

app = new_app()


@app.command()
def du(ctx: typer.Context, json: Json = False) -> None:
    """Show what is stored, by scope and collection."""
    usage = open_archive(ctx).du()
    if json:
        print_json(usage)
        return
    rows = [(path(u.scope), u.collection, u.records, u.objects, u.bytes) for u in usage]
    sums = [sum(getattr(u, name) for u in usage) for name in ("records", "objects", "bytes")]
    rows.append(("total", "", sums[0], sums[1], sums[2]))
    table(
        ["scope", "collection", "records", "objects", "size"],
        ((s, c, f"{records:,}", f"{n:,}", format_size(size)) for s, c, records, n, size in rows),
    )
