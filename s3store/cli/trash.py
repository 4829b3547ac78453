"""`s3store trash`."""

from functools import partial
from typing import Annotated

import typer

from s3store import Trashed
from s3store.cli._common import Json, Yes, confirm, new_app, open_archive
from s3store.cli._listing import print_list
from s3store.cli._progress import records_done
from s3store.cli._upkeep import DryRun, finish, finish_removal, path, tally
from s3store.collections import kinds
from s3store.units import format_size

app = new_app("What `gc` has expired or pruned, until a later `gc` deletes it.")

_KINDS = ", ".join(kind.name for kind in kinds.restorable())
Kind = Annotated[str | None, typer.Argument(help=f"One of {_KINDS}.")]
Id = Annotated[str | None, typer.Argument(help="The id of a record in this scope.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="What went to the trash since then: 12h, or 2026-01-31."),
]


@app.command()
def ls(ctx: typer.Context, kind: Kind = None, since: Since = None, json: Json = False) -> None:
    """List the trash of this scope and those inside it, the most recently trashed first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "such trash" if kind or since else "trash",
        partial(archive.trash.list, kind, since=since),
        {
            "scope": lambda item: path(item.scope),
            "kind": lambda item: item.kind,
            "id": lambda item: item.id,
            "trashed": lambda item: item.trashed_at,
            "until": lambda item: item.until,
            "size": lambda item: format_size(item.bytes),
            "rule": _rule,
            "item": lambda item: item.item,
        },
        json,
        covers_inner_scopes=True,
    )


@app.command()
def restore(
    ctx: typer.Context,
    kind: Kind = None,
    id: Id = None,
    since: Since = None,
    new_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Restore it under this unused id.")
    ] = None,
    item: Annotated[
        str | None, typer.Option(metavar="ITEM", help="One row of `ls`, if the id has several.")
    ] = None,
    json: Json = False,
) -> None:
    """Restore one record, or all that was trashed since a time. Its age starts again."""
    if id is None and (since is None or new_id or item):
        ctx.fail("Name a kind and an id, as in trash restore conversation c1, or give --since.")
    with records_done("restore") as progress:
        done = open_archive(ctx).trash.restore(
            kind, id, since=since, new_id=new_id, item=item, progress=progress
        )
    finish(done, json, f"Restored {tally(done.counts)}.")


@app.command()
def empty(
    ctx: typer.Context,
    kind: Kind = None,
    id: Id = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Delete the trash for good, here and in every scope inside. What is on hold stays."""
    archive = open_archive(ctx)
    if not (dry_run or yes):
        what = " ".join(filter(None, (kind, id))) or "everything"
        where = " in ".join(filter(None, (path(archive.scope_names), archive.url)))
        confirm(ctx, f"Delete {what} from the trash of {where}?")
    with records_done("empty") as progress:
        done = archive.trash.empty(kind, id, dry_run=dry_run, progress=progress)
    finish_removal(done, json)


def _rule(item: Trashed) -> str:
    return ": ".join(filter(None, (item.rule.replace("_", "-"), item.reason)))
