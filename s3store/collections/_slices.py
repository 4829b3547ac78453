"""The slices that several kinds of record have in common: messages, and texts in blobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from s3store import names
from s3store.collections import searchable, tables
from s3store.collections.kinds import json_text
from s3store.collections.tables import SPAN, Item, Slice, digest
from s3store.journal.view import View
from s3store.readable import MessageList, Messages, Part, ReadableMessage
from s3store.units import moment


def of_record(
    table: str, view: View, item: Callable[[], tuple[dict[str, Any], list[Any]]]
) -> Slice:
    """The slice with a record's own row. `item` gives that row, and the values to search."""

    def items() -> list[Item]:
        row, searched = item()
        time = row[tables.TABLES[table].time].timestamp()
        texts = partial(searchable.of_values, *searched)
        return [Item(table, "", time, partial(as_row, table, row), texts)]

    counts = {name: contents.count for name, contents in view.head.sections.items()}
    return Slice("", digest(view.facts, view.head.written, counts), items)


def of_conversation(
    kind: str, view: View, messages: Messages, metadata: Callable[[], object]
) -> Slice:
    """The slice with the own row of a record that has messages."""

    def item() -> tuple[dict[str, Any], list[Any]]:
        times = {
            "created_at": moment(view.facts["created"]),
            "updated_at": moment(view.head.written),
        }
        fields = {"kind": kind, "id": view.id, "message_count": len(messages)}
        return fields | times | {"metadata": metadata()}, []

    return of_record(tables.CONVERSATIONS, view, item)


def as_row(table: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the fields that are the table's columns, with JSON text where that is their type."""
    return {
        name: json_text(value) if type == "json" else value
        for name, type in tables.TABLES[table].columns.items()
        if (value := fields.get(name)) is not None
    }


def range_name(table: str, start: int) -> str:
    """The name of the slice that has `SPAN` of a table's items from this position on."""
    return f"{table}/{start // SPAN:07}"


def of_messages(
    kind: str, id: str, messages: Messages, ranges: Iterable[tuple[int, str]] = ()
) -> Iterator[Slice]:
    """The slices of a record's messages.

    `ranges` are from `tables.ranges`, if each message is a row. A list that is stored as one value
    has none, and its slices are stamped with their content.
    """

    def item(message: ReadableMessage) -> Item:
        row, time = partial(_message_row, kind, id, message), message.created_at.timestamp()
        texts = partial(_message_texts, message)
        return Item(tables.MESSAGES, message.id, time, row, texts, message.position)

    def items(start: int) -> list[Item]:
        return [*map(item, messages.between(start, start + SPAN))]

    if is_list := isinstance(messages, MessageList):
        starts = range(0, len(messages), SPAN)
        ranges = ((start, digest(*(item.row() for item in items(start)))) for start in starts)
    for start, stamp in ranges:
        rows = None if is_list else (tables.MESSAGES, start)
        yield Slice(range_name(tables.MESSAGES, start), stamp, partial(items, start), rows=rows)


def of_blob(
    table: str,
    id: str,
    stamp: str,
    fields: Mapping[str, Any],
    texts: Callable[[], Iterable[str]],
) -> Slice:
    """The slice of an artifact or an output, whose text is fetched only when it is searched."""

    def named() -> Iterator[str]:
        yield fields.get("filename", "").replace("\n", " ") + "\n"
        yield from texts()

    time: datetime = fields[tables.TABLES[table].time]
    item = Item(table, id, time.timestamp(), partial(as_row, table, fields), named)
    return Slice(f"{table}/{names.slug(id)}", stamp, lambda: [item], has_blob=True)


def _message_row(kind: str, id: str, message: ReadableMessage) -> dict[str, Any]:
    usage, parts, text = message.usage, message.parts, message.text
    is_plain = all(part.kind == "text" for part in parts)
    return {
        "kind": kind,
        "conversation_id": id,
        "id": message.id,
        "position": message.position,
        "created_at": message.created_at,
        "role": message.role,
        "agent": message.agent,
        "model": message.model,
        "input_tokens": usage and min(usage.input_tokens, 2**62),
        "output_tokens": usage and min(usage.output_tokens, 2**62),
        "text": text,
        "parts": None
        if is_plain
        else json_text([_part(p, text) for p in parts if p.kind != "text"]),
    }


def _part(part: Part, message_text: str) -> dict[str, Any]:
    """A part's fields. Its text is left out if it is the message's, so as not to store it twice."""
    text = part.text
    fields = {"kind": part.kind, "name": part.name, "call_id": part.call_id}
    fields |= {"text": None if text == message_text else text}
    return {k: v for k, v in (fields | {"is_error": part.is_error}).items() if v}


def _message_texts(message: ReadableMessage) -> list[str]:
    found: list[Any] = []
    for part in message.parts:
        value = part.text if part.kind in ("file", "artifact") else part.value
        found += part.name, None if value == part.name else value, part.call_id
    return searchable.of_values(*found)
