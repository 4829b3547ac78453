"""Documents that are saved again and again, each stored as a patch against its parent.

A full copy is stored when the patches since the last one outweigh twice the document, so the
bytes stored and the bytes read to rebuild any one document both stay linear. Other
documents may lie between those of one chain and are read with it, so they count too.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from s3store import codec
from s3store.cache import Cache
from s3store.codec import Tree
from s3store.errors import CorruptError, TooLargeError
from s3store.journal import borrowing, delta, forms
from s3store.journal.borrowing import Loan
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.stored import FULL_DOCUMENT, PATCHED_DOCUMENT
from s3store.journal.view import View

SECTION = "documents"
_PATCH_OVERHEAD = 100
_MEMORY_PER_BYTE = 3
_RECENT = 8
_SPAN_FREE = 2**20
_NOTHING: Mapping[int, Tree] = {}


class Ref(NamedTuple):
    """Enough to find a document in the cache, or to read it in one trip."""

    key: str
    position: int
    base: int
    """The position of the full copy that its patches start from."""
    weight: int
    """The total weight of the patches since that copy."""


class Document(NamedTuple):
    """A tree to save, with its JSON."""

    tree: Tree
    line: bytes

    @classmethod
    def of(cls, tree: Tree, limit: int) -> "Document":
        """Raises `TooLargeError` if the JSON is longer than `limit`."""
        line = codec.dump_tree(tree)
        if len(line) > limit:
            raise TooLargeError(
                f"A value of {len(line)} bytes is over record_max_bytes ({limit}). "
                "Keep large content in an output or an artifact.",
                limit,
            )
        return cls(tree, line)


@dataclass(frozen=True)
class Held:
    """A document that `load` can find for as long as this object lives, however small the cache."""

    tree: Tree


_held: WeakValueDictionary[tuple[Cache, str, str], Held] = WeakValueDictionary()


def hold(view: View, ref: Ref, tree: Tree) -> Held:
    """Keep a document at hand for a caller who has it in memory anyway."""
    cache, slot = view.segments.cache, _slot(view, ref.key)
    entry = cache.get(slot)
    return _held.setdefault((cache, *slot), Held(entry[0] if entry else tree))


def cached(view: View, ref: Ref) -> Tree:
    """The document if it is in the cache, or else None. Like that of `load`, it is shared."""
    entry = view.segments.cache.get(_slot(view, ref.key))
    return entry and entry[0]


def save(
    draft: Draft,
    document: Document,
    parent: Ref | None,
    name: str = SECTION,
    *,
    relatives: Iterable[Ref] = (),
    is_side_branch: bool = False,
) -> Ref:
    """Add the document to the section `name`, as a patch on `parent` if that is worth it.

    `relatives` are tried in turn while a quarter of the document would still be stored. A side
    branch, which will soon end, leaves full copies to the chain that it starts from.
    """
    section, cache = draft[name], draft.segments.cache
    key, size = draft.segments.client.runtime.token(), len(document.line)
    allowance = 1.5 * size if is_side_branch else size
    ref, tree, patch = Ref(key, section.end, section.end, 0), document.tree, b""

    def try_patching(other: Ref) -> None:
        nonlocal ref, tree, patch
        old = load(draft, other, name)
        row = _patch(draft, old, document, other.position, other.base)
        chained = Ref(key, section.end, other.base, other.weight + len(row) + _PATCH_OVERHEAD)
        is_smaller = len(row) < len(patch or document.line)
        if is_smaller and not _is_too_long(draft, name, chained, allowance):
            # Rebuilt from its parent, the cached tree shares the memory of all that is unchanged.
            ref, tree, patch = chained, _apply(old, [_decode(draft.address.head, row)]), row

    if parent:
        try_patching(parent)
    others = (other for other in relatives if other != parent)
    while 4 * len(patch or document.line) > size and (other := next(others, None)):
        try_patching(other)
    # The parent stays cached in case this commit loses a race, but its own parent is not needed.
    if parent and (entry := cache.get(_slot(draft, parent.key))):
        cache.discard(entry[1])
    section.append(key, patch or _full(document.line))
    entry = (tree, parent and _slot(draft, parent.key))
    cache.put(_slot(draft, key), entry, _MEMORY_PER_BYTE * size)
    return ref


def load(view: View, ref: Ref, name: str = SECTION) -> Tree:
    """The document. It is shared with the cache, so unpack it before handing it out."""
    if entry := view.segments.cache.get(_slot(view, ref.key)):
        return entry[0]
    if held := _held.get((view.segments.cache, *_slot(view, ref.key))):
        return held.tree
    tree = Chains(view, ref.base, ref.position + 1, name).build(ref.position)
    size = _MEMORY_PER_BYTE * len(forms.dump(view.address.head, tree))
    view.segments.cache.put(_slot(view, ref.key), (tree, None), size)
    return tree


def count(view: View) -> int:
    """How many documents were ever saved; the first has position 0."""
    return view[SECTION].end


def stored(view: View) -> int:
    """How many documents there are now."""
    return len(view[SECTION])


def keep_only(draft: Draft, kept: Collection[Ref]) -> None:
    """Delete all other documents. A patch on one of those moves to its nearest kept ancestor."""
    section, positions = draft[SECTION], {ref.position for ref in kept}
    if not kept:
        section.clear()
        return
    chains = Chains.covering(draft, kept)
    known: dict[int, Tree] = {}
    for ref in sorted(kept, key=lambda ref: ref.position):
        if (ancestor := chains.parent(ref.position)) is None or ancestor in positions:
            continue
        while ancestor is not None and ancestor not in positions:
            ancestor = chains.parent(ancestor)
        if ancestor is not None:
            known = {ancestor: chains.build(ancestor, known)}
        tree = chains.build(ref.position, known)
        line = forms.dump(draft.address.head, tree)
        if ancestor is None:
            section.put(ref.key, _full(line))
        else:
            patch = _patch(draft, known[ancestor], Document(tree, line), ancestor, ref.base)
            section.put(ref.key, patch)
        known = {ref.position: tree}
    for row in section.rows(values=False):
        if row.position not in positions:
            section.delete(row.key)


class _Link(NamedTuple):
    """One row of a chain. Without a parent, its content is a full copy; with one, a patch."""

    parent: int | None
    base: int | None
    content: Tree
    loans: Sequence[Loan] = ()


class Chains:
    """The stored patches in a range of positions, read in one trip. Building takes no request."""

    def __init__(self, view: View, start: int, stop: int, name: str = SECTION) -> None:
        self._key, self._range = view.address.head, range(start, stop)
        self._rows: dict[int, Row] = {row.position: row for row in view[name].rows(start, stop)}
        self._links: dict[int, _Link] = {}

    @classmethod
    def covering(cls, view: View, refs: Collection[Ref], name: str = SECTION) -> "Chains":
        """Read enough to build these documents."""
        start, last = min(ref.base for ref in refs), max(ref.position for ref in refs)
        return cls(view, start, last + 1, name)

    @classmethod
    def reaching(cls, view: View, start: int, stop: int) -> "Chains":
        """Read enough to build the range, if each document is a patch on the one before it."""
        base = cls(view, start, start + 1)._link(start).base
        return cls(view, start if base is None else base, stop)

    def covers(self, refs: Iterable[Ref]) -> bool:
        """Whether it has read enough to build these documents."""
        return all(ref.base in self._range and ref.position in self._range for ref in refs)

    def parent(self, position: int) -> int | None:
        """The position of the document that this one patches; None for a full copy."""
        return self._link(position).parent

    def build(self, position: int, known: Mapping[int, Tree] = _NOTHING) -> Tree:
        """The document at this position, from its nearest ancestor that is `known` or whole."""
        links = []
        while position not in known and (link := self._link(position)).parent is not None:
            links.append(link)
            position = link.parent
        tree = known[position] if position in known else self._link(position).content
        try:
            tree = _apply(tree, links[::-1])
            if any(link.loans for link in links):
                borrowing.check_size(tree)
        except delta.MisfitError as misfit:
            raise CorruptError(self._key, str(misfit)) from None
        return tree

    def build_each(self, positions: Iterable[int]) -> Iterator[Tree]:
        """Given ascending positions, builds each from a recent one, sharing unchanged parts."""
        recent: dict[int, Tree] = {}
        for position in positions:
            recent[position] = self.build(position, recent)
            yield recent[position]
            if len(recent) > _RECENT:
                del recent[next(iter(recent))]

    def _link(self, position: int) -> _Link:
        if position not in self._links:
            if (row := self._rows.get(position)) is None:
                raise CorruptError(self._key, "a document that it refers to is missing")
            link = _decode(self._key, row.value)
            if link.parent is not None and link.parent >= position:
                raise CorruptError(self._key, "a patch comes before its parent")
            self._links[position] = link
        return self._links[position]


def _decode(key: str, line: bytes) -> _Link:
    tree = FULL_DOCUMENT.parse(key, line)
    if not (type(tree) is dict and "parent" in tree):
        return _Link(None, None, FULL_DOCUMENT.check(key, tree)["full"])
    fields = PATCHED_DOCUMENT.check(key, tree)
    return _Link(fields["parent"], fields["base"], fields["patch"], fields.get("loans", ()))


def _apply(tree: Tree, links: Iterable[_Link]) -> Tree:
    """The tree after each link in turn. Those that borrow nothing are applied together."""
    patches: list[delta.Patch] = []
    for link in links:
        if link.loans:
            lender, patches = delta.apply(tree, patches), []
            tree = borrowing.restore(lender, delta.apply(lender, [link.content]), link.loans)
        else:
            patches.append(link.content)
    return delta.apply(tree, patches)


def _full(line: bytes) -> bytes:
    return b'{"full":%b}' % line


def _patch(draft: Draft, old: Tree, new: Document, parent: int, base: int) -> bytes:
    """The row that turns `old` into `new`. It borrows only if that saves most of a large patch."""
    fields = {"parent": parent, "base": base}
    plain = codec.dump_tree(fields | {"patch": delta.diff(old, new.tree)})
    # A reader of format 1 would ignore the loans, and take the nulls for the document's own.
    if draft.format == 1 or len(plain) < borrowing.LEAST or len(new.line) > borrowing.MOST:
        return plain
    rest, loans = borrowing.borrow(old, new.tree)
    if not loans:
        return plain
    borrowed = codec.dump_tree(fields | {"patch": delta.diff(old, rest), "loans": loans})
    return borrowed if 2 * len(borrowed) < len(plain) else plain


def _is_too_long(view: View, name: str, ref: Ref, size: float) -> bool:
    """Whether reading a document of this size through its chain costs more than a full copy saves.

    A chain that has only just begun is never too long, or many interleaved chains would each
    lengthen the others with their full copies.
    """
    contents = view.head.sections.get(name)
    span = sum(s.weight for s in contents.segments if s.low > ref.base) if contents else 0
    return ref.weight > 2 * size or (span > 8 * size + _SPAN_FREE and 16 * ref.weight > size)


def _slot(view: View, key: str) -> tuple[str, str]:
    return view.address.head, key
