"""A readable message, cut down to what a page can afford to show."""

import base64
import re
from contextlib import suppress
from typing import NamedTuple

from s3store import Part, ReadableMessage
from s3store.readable import adk
from s3store.readable.shapes.harness_utils import SHAPE as HARNESS_UTILS
from s3store.ui import previews, values

_FIRST, _LAST = 10, 30
"""How many of a long message's first and last parts are shown. The last hold a turn's answer."""
SILENT_CUT = re.compile(
    r"\.\.\. \((?:code )?truncated\)|\.\.\. [0-9]+ (?:items|frames|info lines) truncated \.\.\."
    r"|=== (?:ERRORS|WARNINGS|INFO \(sampled\)) ==="
)
"""What harness-utils puts in an output that it shortens by content. It names no id there."""


class Block(NamedTuple):
    """One part of a message, or its details, as a page shows it."""

    kind: str
    """The kind of a part, `error` for a result that failed, `image`, or `details`."""
    label: str
    node: values.Node
    part: int = 0
    """The part's index in its message."""
    is_cut: bool = False
    """Whether harness-utils has shortened it without saying which output has the whole."""


class Card(NamedTuple):
    """A message with the blocks that are shown of it."""

    message: ReadableMessage
    blocks: list[Block]
    omitted: range
    """The indexes of the parts that there was no room for."""

    @property
    def saved(self) -> list[tuple[str, int]]:
        """The name and version of each file that the message, an ADK event, says was saved."""
        return adk.saved_files(self.message)[:_LAST]


def card(message: ReadableMessage, room: int, parts: range | None = None) -> Card:
    """The message with these parts, or else with as many of its first and last as fit."""
    every = range(len(message.parts))
    omitted = every[_FIRST:-_LAST] if parts is None else range(0)
    blocks = []
    for index in reversed([n for n in parts or every if n not in omitted]):
        blocks.append(block := _block(message, index, max(room * 3 // 4, 300)))
        room -= block.node.cost
    blocks.reverse()
    if details := message.details:
        node = values.tree(details, max(room, 1000))
        blocks.append(Block("details", values.line(details, 70), node))
    return Card(message, blocks, omitted)


def image(part: Part) -> tuple[bytes, str] | None:
    """The bytes and the type of an image that the part itself holds. An address is not fetched."""
    media_type = (part.media_type or "").lower()
    if part.kind != "file" or media_type not in previews.IMAGES:
        return None
    if isinstance(part.value, bytes):
        return part.value, media_type
    start, _, text = part.value.partition(";base64,")
    if start.startswith("data:") and text:
        with suppress(ValueError):  # Google's SDK writes the alphabet that is safe in URLs.
            return base64.urlsafe_b64decode(f"{text}=="), media_type
    return None


def _block(message: ReadableMessage, index: int, room: int) -> Block:
    part = message.parts[index]
    label = values.name(name) if (name := part.name or part.media_type) else ""
    if part.kind == "file":
        # Of a file's contents, the start is enough to tell what it is.
        node = values.Node("literal", values.line(part.value, 200 if part.text else 60))
        return Block("image" if image(part) else "file", label, node, index)
    node = values.tree(part.value, room)
    may_be_cut = message.shape == HARNESS_UTILS and type(part.value) is str
    is_cut = may_be_cut and not node.outputs and bool(SILENT_CUT.search(part.value))
    return Block("error" if part.is_error else part.kind, label, node, index, is_cut)
