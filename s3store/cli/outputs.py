"""`s3store outputs`."""

import re
import sys
from functools import partial
from typing import Annotated

import typer

from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Limit, paged, print_list
from s3store.cli._output import members, print_json, print_text
from s3store.cli._pipes import download
from s3store.tools.outputs import listing
from s3store.units import format_size

app = new_app("Long tool outputs.")

Owner = Annotated[
    str | None, typer.Option("--conversation", "-c", help="The conversation that owns them.")
]


@app.command()
def ls(
    ctx: typer.Context,
    conversation: Owner = None,
    limit: Limit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List the outputs of a conversation, or those that none owns."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "outputs of this conversation" if conversation else "outputs outside conversations",
        paged(archive.outputs, limit, cursor, all, conversation_id=conversation),
        {
            "id": lambda output: output.id,
            "lines": lambda output: output.lines,
            "size": lambda output: format_size(output.size),
            "saved": lambda output: output.saved_at,
        },
        json,
    )


@app.command()
def show(
    ctx: typer.Context,
    id: str,
    conversation: Owner = None,
    lines: Annotated[
        str | None, typer.Option(metavar="RANGE", help="Such as 401-500, 401- or 7; from 1.")
    ] = None,
    json: Json = False,
) -> None:
    """Print an output, or fetch only some of its lines."""
    offset, limit = (0, None) if lines is None else _range(lines)
    outputs = open_archive(ctx).outputs
    if lines is None and not json and not sys.stdout.isatty():
        download(id, partial(outputs.get_file, id, conversation_id=conversation))
        return
    text = outputs.read(id, offset=offset, limit=limit, conversation_id=conversation)
    if json:
        print_json(members(outputs.info(id, conversation_id=conversation)) | {"text": text})
    else:
        print_text(text)


@app.command()
def read(
    ctx: typer.Context,
    id: str,
    conversation: Owner = None,
    start: Annotated[int, typer.Option(metavar="BYTE", help="Where to start; from 0.")] = 0,
    size: Annotated[int, typer.Option(metavar="BYTES", help="The most to print.")] = 16_000,
    end: Annotated[int | None, typer.Option(metavar="BYTE", help="Where to stop.")] = None,
    json: Json = False,
) -> None:
    """Print a piece of an output, by bytes. No character is split."""
    outputs = open_archive(ctx).outputs
    piece = outputs.read_bytes(id, start, size, end=end, conversation_id=conversation)
    if json:
        print_json(members(piece))
        return
    print_text(piece.text)
    if piece.next is not None:
        typer.echo(f"More follows: --start {piece.next}", err=True)


@app.command()
def grep(
    ctx: typer.Context,
    id: str,
    pattern: str,
    conversation: Owner = None,
    context: Annotated[int, typer.Option("--context", "-C", help="Lines on each side.")] = 0,
    ignore_case: Annotated[bool, typer.Option("--ignore-case", "-i", help="Ignore case.")] = False,
    literal: Annotated[bool, typer.Option("--literal", "-F", help="Match plain text.")] = False,
    limit: Annotated[int | None, typer.Option(help="Stop after this many matches.")] = None,
    json: Json = False,
) -> None:
    """Print the lines of an output that match a regular expression."""
    found = open_archive(ctx).outputs.grep(
        id,
        pattern,
        context=context,
        ignore_case=ignore_case,
        literal=literal,
        limit=limit,
        conversation_id=conversation,
    )
    if json:
        print_json({"items": [*map(members, found)], "next": found.next})
    else:
        print_text("".join(f"{line}\n" for lines in listing(found) for line in lines))


@app.command()
def rm(ctx: typer.Context, ids: list[str], conversation: Owner = None, json: Json = False) -> None:
    """Delete outputs."""
    delete = partial(open_archive(ctx).outputs.delete, conversation_id=conversation)
    delete_each("output", ids, delete, json)


def _range(typed: str) -> tuple[int, int | None]:
    """The offset and the limit for a range of lines such as `401-500`."""
    match = re.fullmatch(r"(\d{1,18})?\s*(-|:|\.\.|to)?\s*(\d{1,18})?", typed.strip().lower())
    if match and (match[1] or match[3]) and (match[2] or not match[3]):
        first = int(match[1] or 1)
        last = int(match[3]) if match[3] else None if match[2] else first
        if first >= 1 and (last is None or last >= first):
            return first - 1, None if last is None else last - first + 1
    raise typer.BadParameter(
        f"{typed!r} is not a range. Try 401-500, 401- or 7; the first line is 1.",
        param_hint="--lines",
    )
