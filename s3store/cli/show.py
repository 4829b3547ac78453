"""`s3store show`."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

from s3store import Archive, NotFoundError, ReadableMessage
from s3store.cli import _messages
from s3store.cli._common import Json, new_app, open_archive, scope_hint
from s3store.cli._output import fields, members, note, print_json, print_warnings, to_json, write
from s3store.collections.checkpoints.plain import PlainThread

app = new_app()


@app.command()
def show(
    ctx: typer.Context,
    id: str,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new messages.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Write Markdown.")] = False,
    last: Annotated[int | None, typer.Option(min=0, help="Only the last messages.")] = None,
    subgraphs: Annotated[
        bool, typer.Option("--subgraphs", help="Add what LangGraph's subagents said.")
    ] = False,
    kind: Annotated[
        str | None, typer.Option(help="conversation or thread, if both have the id.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Stop after this many seconds with no message.")
    ] = None,
    json: Json = False,
) -> None:
    """Show a conversation or a checkpoint thread as people read it, from any framework."""
    if json and markdown:
        ctx.fail("Give --json or --markdown, not both.")
    if timeout is not None and not follow:
        ctx.fail("--timeout goes with --follow.")
    archive = open_archive(ctx)
    read = partial(archive.readable, id, kind=kind, subgraphs=subgraphs)
    messages: Iterable[ReadableMessage]
    if follow:
        after = None
        if last is not None:
            with suppress(NotFoundError):
                after = ends[0].id if len(ends := read(last=last + 1)) > last else None
        print_warnings(ctx, "s3store")  # `follow` logs an outage, and keeps trying.
        messages = archive.follow(id, kind=kind, after=after, timeout=timeout, subgraphs=subgraphs)
    else:
        try:
            messages = read(last=last)
        except NotFoundError as error:
            raise NotFoundError(f"{error}{scope_hint(archive)}") from None
        if json:
            return print_json([*map(_document, messages)])
        if not messages and last != 0:
            return _show_state(archive, id, kind, markdown)
    if markdown:
        write(_messages.markdown_title(id).encode())
    for message in messages:
        if json:
            write(f"{to_json(_document(message))}\n".encode())
        elif markdown:
            write(_messages.as_markdown(message).encode())
        else:
            _messages.print_message(message)
        if follow:
            sys.stdout.flush()
    return None


def _document(message: ReadableMessage) -> dict[str, Any]:
    parts = [{k: v for k, v in members(part).items() if k != "call"} for part in message.parts]
    usage = message.usage and message.usage._asdict()
    return members(message) | {"parts": parts, "usage": usage, "text": message.text}


def _show_state(archive: Archive, id: str, kind: str | None, markdown: bool) -> None:
    """Say that there are no messages. Of a thread, show the latest state in their place."""
    note(f"There are no messages in {id}.")
    if kind != "conversation":
        with suppress(NotFoundError):
            latest = archive.checkpoints.get(id)
            state = PlainThread(archive.checkpoints, id).channels(latest)
            if markdown:
                write(f"{_messages.markdown_title(id)}{_messages.fenced(state)}\n".encode())
            else:
                fields({"state": state})
