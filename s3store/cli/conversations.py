"""`s3store conversations`."""

from functools import partial
from typing import Annotated

import typer

from s3store import Message
from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Limit, Since, paged, print_list
from s3store.cli._output import cell, fields, heading, members, print_json, say

app = new_app("Conversations and their messages.")


@app.command()
def ls(
    ctx: typer.Context,
    since: Since = None,
    limit: Limit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List conversations, most recently written first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "such conversations" if since else "conversations",
        paged(archive.conversations, limit, cursor, all, since=since),
        {
            "id": lambda chat: chat.id,
            "messages": lambda chat: chat.message_count,
            "updated": lambda chat: chat.updated_at,
            "metadata": lambda chat: chat.metadata or None,
        },
        json,
        cut=True,
    )


@app.command()
def show(
    ctx: typer.Context,
    id: str,
    last: Annotated[int | None, typer.Option(min=0, help="Only the last messages.")] = None,
    json: Json = False,
) -> None:
    """Show a conversation and its messages, oldest first."""
    chat, messages = open_archive(ctx).conversations.read(id, last=last)
    if json:
        print_json(members(chat) | {"messages": messages})
        return
    heading(f"Conversation {chat.id}")
    fields(
        {
            "messages": chat.message_count,
            "version": chat.version,
            "created": chat.created_at,
            "updated": chat.updated_at,
            "metadata": chat.metadata,
        },
        indent=2,
    )
    for message in messages:
        _show_message(message)


@app.command()
def rm(ctx: typer.Context, ids: list[str], json: Json = False) -> None:
    """Delete conversations with their artifacts and outputs."""
    delete_each("conversation", ids, open_archive(ctx).conversations.delete, json)


@app.command("rm-message")
def rm_message(ctx: typer.Context, id: str, message_ids: list[str], json: Json = False) -> None:
    """Delete messages of a conversation, also those that a rewind took out."""
    pop = partial(open_archive(ctx).conversations.pop, id)
    delete_each("message", message_ids, pop, json)


def _show_message(message: Message) -> None:
    say()
    heading(f"Message {message.id}, {cell(message.created_at)}")
    _show_value("data", message.data, indent=2)
    for id, part in zip(message.part_ids, message.parts, strict=True):
        say(f"  part {id}")
        _show_value("value", part, indent=4)


def _show_value(name: str, value: object, indent: int) -> None:
    """Print a value. A dict gets a line for each key, so that its strings are not quoted."""
    fields(value if isinstance(value, dict) else {name: value}, indent=indent)
