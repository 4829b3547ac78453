"""`s3store copy`."""

from typing import Annotated, Any

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._progress import records_done
from s3store.cli._upkeep import finish, tally
from s3store.units import format_size

app = new_app()


@app.command()
def copy(
    ctx: typer.Context,
    destination: Annotated[str, typer.Argument(help="s3://bucket/prefix or a folder.")],
    to_endpoint_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The destination's server, if another.")
    ] = None,
    to_profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="The destination's AWS profile.")
    ] = None,
    to_region: Annotated[
        str | None, typer.Option(metavar="NAME", help="The destination's region.")
    ] = None,
    json: Json = False,
) -> None:
    """Copy the archive, with its ages and holds. Run it again to copy what has changed."""
    archive = open_archive(ctx)
    if destination.strip().lower().startswith("memory:"):
        ctx.fail("memory:// is gone when its process ends. Use a folder or s3://.")
    settings = {"endpoint_url": to_endpoint_url, "profile": to_profile, "region": to_region}
    given: Any = {name: value for name, value in settings.items() if value is not None}
    with records_done("copy") as progress:
        done = archive.copy(destination, progress=progress, **given)
    unchanged = f" Already there: {done.unchanged:,}." if done.unchanged else ""
    finish(done, json, f"Copied {tally(done.counts)} ({format_size(done.bytes)}).{unchanged}")
