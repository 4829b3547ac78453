"""`s3store trash`."""

import sys
from typing import Annotated

import typer

from s3store import Trashed
from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._listing import print_list
from s3store.cli._output import complain, safe
from s3store.cli._progress import records_done
from s3store.cli._upkeep import DryRun, finish, finish_removal, path, tally
from s3store.collections import kinds
from s3store.errors import CorruptError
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
    """List the trash of this scope and those inside it, the last to go there first."""
    archive = open_archive(ctx)
    damaged: list[CorruptError] = []
    print_list(
        archive,
        "such trash" if kind or since else "trash",
        archive.trash.list(kind, since=since, on_damage=damaged.append),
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
    )
    for damage in damaged:
        complain(damage)
    if damaged:
        raise typer.Exit(1)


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
        str | None, typer.Option(metavar="ITEM", help="Which of several, as `ls` names it.")
    ] = None,
    json: Json = False,
) -> None:
    """Bring back one record, or all since a time, whole and with a fresh age."""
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
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    json: Json = False,
) -> None:
    """Delete for good what is in the trash, here and in every scope inside, but for holds."""
    archive = open_archive(ctx)
    if not (dry_run or yes):
        if not sys.stdin.isatty():
            ctx.fail("This cannot be undone. Give --yes, or --dry-run to see what would go.")
        what = " ".join(filter(None, (kind, id))) or "everything"
        where = " in ".join(filter(None, (path(archive.scope_names), archive.url)))
        typer.confirm(safe(f"Delete {what} from the trash of {where}?"), abort=True, err=True)
    with records_done("empty") as progress:
        done = archive.trash.empty(kind, id, dry_run=dry_run, progress=progress)
    finish_removal(done, json)


def _rule(item: Trashed) -> str:
    return ": ".join(filter(None, (item.rule.replace("_", "-"), item.reason)))
