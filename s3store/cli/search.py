"""`s3store search`."""

import shlex
from typing import Annotated

import typer

from s3store import Hit, Hits
from s3store.cli._catalog import Fresh, note_source
from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._listing import Cursor, Since
from s3store.cli._output import (
    cell,
    damage_as_json,
    exit_if_damaged,
    heading,
    members,
    note,
    print_json,
    say,
)
from s3store.cli._progress import records_done
from s3store.cli._upkeep import path

app = new_app()


@app.command()
def search(
    ctx: typer.Context,
    words: Annotated[list[str], typer.Argument(help="Words that one item must all have.")],
    since: Since = None,
    until: Annotated[str | None, typer.Option(help="Written before that time.")] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help="Such as run or artifact. Repeat it for more."),
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many hits.")] = 20,
    cursor: Cursor = None,
    fresh: Fresh = True,
    json: Json = False,
) -> None:
    """Find words and phrases in this scope and those inside it, newest first.

    \b
    s3store search refund '"order 4711"' --since 7d
    s3store search -- --force    (for a word that starts with a dash)
    """
    archive = open_archive(ctx)
    with records_done("Searching") as progress:
        hits = archive.search(
            " ".join(words),
            since=since,
            until=until,
            kinds=kind or None,
            limit=limit,
            cursor=cursor,
            fresh=fresh,
            progress=progress,
        )
    if json:
        print_json(members(hits) | {"damaged": damage_as_json(hits.damaged)})
    else:
        print_hits(hits)
        _remark(hits, fresh)
    exit_if_damaged(hits.damaged)


def print_hits(hits: Hits) -> None:
    """Print each hit's time and place, and its snippet below them."""
    for hit in hits:
        heading(f"{cell(hit.time)}  {_place(hit)}")
        say(f"  {hit.snippet}")


def _place(hit: Hit) -> str:
    places = [f"scope {path(hit.scope)}"] if hit.scope else []
    places.append(f"{hit.kind} {hit.id}")
    if hit.item is not None:
        places.append(f"{hit.item_kind.replace('_', ' ')} {hit.item}")
    if hit.line is not None:
        places.append(f"line {hit.line + 1}")
    return ", ".join(places)


def _remark(hits: Hits, fresh: bool) -> None:
    if not hits:
        note("Nothing was found. Only whole words match, and punctuation alone matches nothing.")
    if hits.cursor:
        note(f"There may be more: add --cursor {shlex.quote(hits.cursor)}")
    note_source(hits, "searches", fresh)
