"""Storing a tree's large pieces by reference to another tree, wherever in that tree they lie.

A patch compares two trees place by place, so it cannot tell that a long list has moved, or has been
copied. Here such a piece is replaced by null, and described by a loan: `[to, source, patch]`. Both
`to` and `source` are paths, which are lists of keys and indexes.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

from s3store.codec import Tree, dump_tree
from s3store.journal import delta
from s3store.journal.delta import MisfitError

Path: TypeAlias = list[str | int]
Loan: TypeAlias = Sequence[Any]

LEAST = 2048
"""The bytes from which a piece is worth borrowing."""
MOST = 2**27
"""The bytes of the largest tree that may borrow, so that forged loans cannot multiply for ever."""
_SAMPLE = 64
_DEPTH, _ITEMS_SEARCHED, _CHECKSUMS, _SUMMED_CHARACTERS, _KEYS_LEAST = 12, 3, 4, 128, 16


class Piece(NamedTuple):
    """A list, a text or a dict of many keys, which is large enough to borrow."""

    size: int
    path: Path
    tree: Tree
    checksums: list[int]
    """Checksums of its first few items. Pieces that share one are likely to share much more."""


def pieces(tree: Tree) -> list[Piece]:
    """The pieces that a tree has to lend, the largest first."""
    return sorted(_pieces(tree, []), key=lambda piece: -piece.size)


def borrow(lender: Tree, tree: Tree) -> tuple[Tree, list[Loan]]:
    """The tree without the pieces that `lender` has too, and the loans that put them back."""
    offered, loans = pieces(lender), list[Loan]()

    def strip(node: Tree, path: Path) -> Tree:
        if _is_collection(node):
            if (piece := _piece(node, path)) is None:
                return node
            if loan := _best_loan(offered, piece):
                loans.append(loan)
                return None
        if len(path) < _DEPTH and type(node) is dict:
            return {key: strip(item, [*path, key]) for key, item in node.items()}
        if len(path) < _DEPTH and type(node) is list:
            return [strip(item, [*path, index]) for index, item in enumerate(node)]
        return node

    return strip(tree, []) if offered else tree, loans


def restore(lender: Tree, tree: Tree, loans: Sequence[Loan]) -> Tree:
    """A copy of the tree with its borrowed pieces. Raises `MisfitError` for a bad loan."""
    for to, source, patch in loans:
        piece = lender
        for step in source:
            piece = _child(piece, step)
        tree = _with(tree, to, delta.apply(piece, [patch]))
    return tree


def check_size(tree: Tree) -> None:
    """Raise `MisfitError` if loans have made the tree larger than any writer would have."""
    sizes: dict[int, int] = {}  # By identity, since one piece may be in the tree many times.

    def size(node: Tree) -> int:
        if type(node) not in (list, dict):
            return len(node) + 1 if type(node) is str else 1
        if id(node) not in sizes:
            items = [*node, *node.values()] if type(node) is dict else node
            sizes[id(node)] = 1 + sum(map(size, items))
        return sizes[id(node)]

    try:
        if size(tree) > MOST:
            raise MisfitError("its borrowed pieces are too large")
    except RecursionError:
        raise MisfitError("its borrowed pieces are nested too deeply") from None


def _pieces(node: Tree, path: Path) -> Iterator[Piece]:
    if _is_collection(node):
        if (piece := _piece(node, path)) is None:
            return
        yield piece
    if len(path) < _DEPTH and type(node) in (list, dict):
        children = node.items() if type(node) is dict else enumerate(node)
        for step, child in islice(children, _ITEMS_SEARCHED if _is_collection(node) else None):
            yield from _pieces(child, [*path, step])


def _is_collection(node: Tree) -> bool:
    """Whether the node holds many things of one sort, and is not an object with a few fields."""
    if type(node) is list:
        is_short_tag = 0 < len(node) <= 3 and type(node[0]) is str and node[0].startswith("$")
        return not is_short_tag
    return type(node) is str or (type(node) is dict and len(node) >= _KEYS_LEAST)


def _piece(node: Tree, path: Path) -> Piece | None:
    if (size := _rough_size(node)) < LEAST:
        return None
    first = [node[:_SUMMED_CHARACTERS]] if type(node) is str else islice(node, _CHECKSUMS)
    return Piece(size, path, node, [crc32(dump_tree(item)) for item in first])


def _rough_size(node: Tree) -> int:
    """The length of the node's JSON, which for a long list is judged from a sample."""
    if type(node) is list and len(node) > _SAMPLE:
        step = len(node) // _SAMPLE
        return step * len(dump_tree(node[::step]))
    return len(node if type(node) is str else dump_tree(node))


def _best_loan(offered: Sequence[Piece], wanted: Piece) -> Loan | None:
    """The loan with the smallest patch, if one saves at least half of the piece."""
    alike = (piece for piece in offered if not set(piece.checksums).isdisjoint(wanted.checksums))
    loans = [
        [wanted.path, p.path, delta.diff(p.tree, wanted.tree)] for p in islice(alike, _CHECKSUMS)
    ]
    best = min(loans, key=lambda loan: len(dump_tree(loan)), default=None)
    return best if best and 2 * len(dump_tree(best)) <= wanted.size else None


def _child(node: Tree, step: str | int) -> Tree:
    is_item = type(node) is list and type(step) is int and 0 <= step < len(node)
    if not (is_item or (type(node) is dict and step in node)):
        raise MisfitError("a loan does not fit its document")
    return node[step]


def _with(node: Tree, path: Path, piece: Tree) -> Tree:
    """A copy of the node with `piece` at this path."""
    if len(path) > _DEPTH:
        raise MisfitError("a loan is nested too deeply")
    if not path:
        return piece
    child, copy = _child(node, path[0]), node.copy()
    copy[path[0]] = _with(child, path[1:], piece)
    return copy
