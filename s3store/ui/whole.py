"""All of a value that a page had to cut, a piece at a time.

No page needs a route for this. The link on a cut value is the page's own address with the value's
digest in `whole`. The page is built again, and the value with that digest is shown in its place. A
piece may cut values in turn, so `whole` is a list of hops, each a digest and its piece's start.
"""

import re
from itertools import islice
from typing import Any, NamedTuple

from s3store import InvalidValueError
from s3store.ui import values

_ITEMS, _HOPS = 100, 20


class Hop(NamedTuple):
    digest: str
    start: int = 0


class Piece(NamedTuple):
    """The characters or items of a value from `start` up to `stop`."""

    node: values.Node
    start: int
    stop: int
    total: int
    step: int
    """How many a full piece has."""


def parse(text: str) -> list[Hop]:
    """The hops in the field `whole` of an address."""
    found = [re.fullmatch(r"([0-9a-f]+)-([0-9]{1,18})", hop) for hop in text.split(".") if text]
    if not all(found) or len(found) > _HOPS:
        raise InvalidValueError("The address names no value that a page has cut.")
    return [Hop(match[1], int(match[2])) for match in found if match]


def spell(hops: list[Hop]) -> str:
    """The reverse of `parse`."""
    return ".".join(f"{digest}-{start}" for digest, start in hops)


def piece(value: Any, start: int) -> Piece:
    """The piece of a text or a container that begins at `start`, or else its last."""
    step = values.PAGE if isinstance(value, str) else _ITEMS
    start = min(start, (len(value) - 1) // step * step)
    stop = min(start + step, len(value))
    if isinstance(value, str):
        return Piece(values.tree(value[start:stop], step), start, stop, len(value), step)
    node = values.Node("map" if isinstance(value, dict) else "list")
    for key, item in islice(values.entries(value), start, stop):
        child = values.tree(item, values.PAGE // (stop - start), depth=1)
        node.children.append((values.label(node, key), child))
    return Piece(node, start, stop, len(value), step)
