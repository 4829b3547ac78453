"""Any stored value as a tree that a page can afford to show."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from s3store import Part, codec, units
from s3store.ui import colours

ITEM, PAGE = 20_000, 300_000
"""The room, in characters, for one value among many, and for a value that has a page to itself."""
_NODE = 50
"""How many characters of that room each node is charged for its markup."""
_DEPTH, _OUTPUTS = 16, 5


@dataclass
class Node:
    """A value, or as much of it as there was room for."""

    kind: str
    """`map`, `list`, `text` or `literal`."""
    text: str = ""
    children: list[tuple[str, "Node"]] = field(default_factory=list)
    omitted: int = 0
    """How many characters or children there was no room for."""
    outputs: list[tuple[str, int]] = field(default_factory=list)
    """The truncated outputs that the text names, each with its first missing line."""
    cost: int = _NODE
    """How much room it takes, with its children."""
    gap: int = 0
    """How many of the characters or children that are shown come before the omitted ones."""
    whole: Any = field(default=None, repr=False)
    """The value itself."""

    @property
    def short(self) -> bool:
        """Whether all of it fits beside its label."""
        more = self.children or self.omitted or self.outputs
        return not (more or "\n" in self.text or len(self.text) > 80)


def tree(value: Any, room: int = ITEM, depth: int = 0) -> Node:
    """As much of the value as fits. A text or a list that is too long loses its middle."""
    if isinstance(value, str) and value:
        return _text(value, max(room, _NODE))
    if not (found := entries(value)):
        text = line(value)
        return Node("literal", text, cost=_NODE + len(text))
    node = Node("map" if isinstance(value, dict) else "list", omitted=len(value), whole=value)
    if depth < _DEPTH and node.kind == "map":
        node.children = _fitted(node, found, room, depth)
        node.gap = len(node.children)
    elif depth < _DEPTH:
        # The end of a list has the newest messages, so it gets its room first, and most of it.
        items = value if isinstance(value, list | tuple) else [*value]
        backwards = zip(reversed(range(len(items))), reversed(items), strict=True)
        end = _fitted(node, backwards, room * 3 // 4 if len(items) > 1 else room, depth)
        start = _fitted(node, islice(found, node.omitted), room, depth)
        node.children, node.gap = start + end[::-1], len(start)
    flat = not node.omitted and all(child.short for _, child in node.children)
    if depth and flat and len(text := line(value)) <= 60:
        return Node("literal", text, cost=_NODE + len(text))
    return node


def _text(value: str, room: int) -> Node:
    node = Node("text", value, outputs=Part("text", value).outputs[:_OUTPUTS], whole=value)
    if len(value) > room:
        node.gap, node.omitted = room // 2, len(value) - room
        node.text = value[: node.gap] + value[node.gap + node.omitted :]
    node.cost += len(node.text) + sum(4 * _NODE + len(id) for id, _ in node.outputs)
    return node


def _fitted(
    node: Node, found: Iterable[tuple[Any, Any]], room: int, depth: int
) -> list[tuple[str, Node]]:
    """A child for each of the entries that fit. It updates the node's `cost` and `omitted`."""
    children = []
    for key, item in found:
        if (left := room - node.cost) < _NODE:
            break
        node.omitted -= 1
        # Half at most, so that one huge item cannot crowd out the others.
        child = tree(item, left // 2 if node.omitted else left, depth + 1)
        children.append((label(node, key), child))
        node.cost += child.cost + len(children[-1][0])
    return children


def label(node: Node, key: Any) -> str:
    """What the node's child with this key or index is called."""
    return name(key) if node.kind == "map" else f"[{key}]"


def digest(value: Any) -> str:
    """A short name for the value, which is the same whenever it is read."""
    return hashlib.sha256(codec.dump_tree(codec.to_jsonable(value))).hexdigest()[:16]


def name(key: Any) -> str:
    """A dict's key as a label. One that is not text, or is empty, is written as JSON would be."""
    return clip(key) if isinstance(key, str) and key else line(key)


def line(value: Any, room: int = 200) -> str:
    """The start of the value on one line, much as JSON has it."""
    if isinstance(value, str):
        return f'"{clip(colours.plain(value[: 10 * max(room, 20)]), room)}"'
    if isinstance(value, bytes | bytearray):
        more = f"… ({units.format_size(len(value))})" if len(value) > 32 else ""
        return repr(bytes(value[:32])) + more
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    # `str` refuses an int of thousands of digits.
    if isinstance(value, int) and value.bit_length() > 2000:
        return f"an integer of {value.bit_length():,} bits"
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return clip(str(value), room)
    shown, keyed = [], isinstance(value, dict)
    for key, item in entries(value):
        if room <= 0:
            shown.append("…")
            break
        shown.append((f"{name(key)}: " if keyed else "") + line(item, room - 4))
        room -= len(shown[-1]) + 2
    return ("{%s}" if keyed else "[%s]") % ", ".join(shown)


def clip(text: str, room: int = 200) -> str:
    """The start of a text, with an ellipsis if that is not all of it."""
    room = max(room, 20)
    return text if len(text) <= room else f"{text[:room]}…"


def entries(value: Any) -> Iterable[tuple[Any, Any]]:
    """The entries of a container. The result is falsy for a scalar or an empty container."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple | set | frozenset) and value else ()
