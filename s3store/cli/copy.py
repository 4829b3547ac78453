"""`s3store copy`."""

from collections import Counter
from typing import Annotated, Any

import typer

from s3store.archive import open_destination
from s3store.cli._common import NO_MEMORY, Json, new_app, open_archive
from s3store.cli._output import note
from s3store.cli._progress import records_done
from s3store.cli._upkeep import finish, show_holds, show_removals, tally
from s3store.units import format_size

app = new_app()


@app.command()
def copy(
    ctx: typer.Context,
    destination: Annotated[str, typer.Argument(help="s3://bucket/prefix or a folder.")],
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND:ID", help="Just this record, as in run:r1. Repeat it for more."),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace records that were written there; trash them."),
    ] = False,
    read_data: Annotated[
        bool, typer.Option("--read-data", help="Verify every byte there, and repair what is wrong.")
    ] = False,
    allow_erase_all: Annotated[
        bool,
        typer.Option("--allow-erase-all", help="After erase --all, empty the destination too."),
    ] = False,
    to_scope: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Copy into this scope there. Repeat it to nest."),
    ] = None,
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
    """Back up, restore or move the archive. Run it again to copy changes and erasures."""
    archive = open_archive(ctx)
    if destination.strip().lower().startswith("memory:"):
        ctx.fail(NO_MEMORY)
    if wrong := [record for record in only or () if ":" not in record]:
        ctx.fail(f"--only takes a kind and an id, as in conversation:c1, not {wrong[0]!r}.")
    records: Any = [record.split(":", 1) for record in only] if only else None
    if archive.scope_names and not to_scope:
        note("The records go to the top of the destination. To name a scope there, add --to-scope.")
    settings = {"endpoint_url": to_endpoint_url, "profile": to_profile, "region": to_region}
    given = {name: value for name, value in settings.items() if value is not None}
    there = ctx.with_resource(open_destination(archive, destination, **given))
    with records_done("copy") as progress:
        done = archive.copy(
            there.scope(*to_scope or ()),
            only=records,
            overwrite=overwrite,
            read_data=read_data,
            allow_erase_all=allow_erase_all,
            progress=progress,
        )
    figures = {
        "Repaired": done.repaired,
        "Already there": done.unchanged,
        "Left out as erased": done.left_out,
    }
    summary = f"Copied {tally(done.counts)} ({format_size(done.bytes)})."
    summary += "".join(f" {label}: {count:,}." for label, count in figures.items() if count)
    if done.erased:
        summary += f" Erased there: {tally(Counter(item.kind for item in done.erased))}."
    if not json:
        show_removals(done.erased)
    show_holds(done.held, note)
    finish(done, json, summary)
