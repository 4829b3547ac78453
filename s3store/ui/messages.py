"""A readable message, cut down to what a page can afford to show."""

from typing import NamedTuple

from s3store import Part, ReadableMessage
from s3store.ui import values

_BLOCKS = 40


class Block(NamedTuple):
    kind: str
    """The kind of a part, `error` for a result that failed, or `details`."""
    label: str
    node: values.Node


class Card(NamedTuple):
    message: ReadableMessage
    blocks: list[Block]
    more: bool
    """Whether there are parts beyond the blocks."""


def card(message: ReadableMessage, room: int) -> Card:
    blocks = []
    for part in message.parts[:_BLOCKS]:
        blocks.append(block := _block(part, room * 3 // 4))
        room -= block.node.cost
    if details := message.details:
        blocks.append(Block("details", values.line(details, 70), values.tree(details, room)))
    return Card(message, blocks, len(message.parts) > _BLOCKS)


def _block(part: Part, room: int) -> Block:
    name = part.name or part.media_type
    # Of a file's contents, the start is enough to tell what it is.
    node = values.tree(part.value, 0 if part.kind == "file" and not part.text else room)
    return Block("error" if part.is_error else part.kind, values.name(name) if name else "", node)
