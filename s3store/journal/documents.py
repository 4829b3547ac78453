"""Documents that are saved again and again, each stored as a patch against its parent.

A full copy is stored when the patches since the last one outweigh twice the document, so the
bytes stored and the bytes read to rebuild any one document both stay linear.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from s3store import codec
from s3store.codec import Tree
from s3store.errors import CorruptError, TooLargeError
from s3store.journal import delta, forms
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.stored import FULL_DOCUMENT, PATCHED_DOCUMENT
from s3store.journal.view import View

SECTION = "documents"
_PATCH_OVERHEAD = 100
_MEMORY_PER_BYTE = 3
_RECENT = 8
_NOTHING: Mapping[int, Tree] = {}


class Ref(NamedTuple):
    """Enough to find a document in the cache, or to read it in one trip."""

    key: str
    position: int
    base: int
    """The position of the full copy that its patches start from."""
    weight: int
    """Of those patches."""


class Document(NamedTuple):
    tree: Tree
    line: bytes

    @classmethod
    def of(cls, tree: Tree, limit: int) -> "Document":
        line = codec.dump_tree(tree)
        if len(line) > limit:
            raise TooLargeError(
                f"A record of {len(line)} bytes is over record_max_bytes ({limit}). "
                "Keep large content in an output or an artifact.",
                limit,
            )
        return cls(tree, line)


def save(draft: Draft, document: Document, parent: Ref | None, name: str = SECTION) -> Ref:
    """Add the document to the section `name`, as a patch on `parent` if that is worth it."""
    section, cache = draft[name], draft.segments.cache
    key = draft.segments.client.runtime.token()
    ref, value = Ref(key, section.end, section.end, 0), _full(document.line)
    if parent:
        patched = _patch(load(draft, parent, name), document.tree, parent.position, parent.base)
        weight = parent.weight + len(patched) + _PATCH_OVERHEAD
        if len(patched) < len(value) and weight <= 2 * len(document.line):
            ref, value = Ref(key, section.end, parent.base, weight), patched
        # The parent stays cached in case this commit loses a race; its own parent has had its day.
        if cached := cache.get(_slot(draft, parent.key)):
            cache.discard(cached[1])
    section.append(key, value)
    entry = (document.tree, parent and _slot(draft, parent.key))
    cache.put(_slot(draft, key), entry, _MEMORY_PER_BYTE * len(document.line))
    return ref


def load(view: View, ref: Ref, name: str = SECTION) -> Tree:
    """The document. It is shared with the cache, so unpack it before handing it out."""
    if cached := view.segments.cache.get(_slot(view, ref.key)):
        return cached[0]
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
            section.put(ref.key, _patch(known[ancestor], tree, ancestor, ref.base))
        known = {ref.position: tree}
    for row in section.rows(values=False):
        if row.position not in positions:
            section.delete(row.key)


class _Link(NamedTuple):
    """One row of a chain. Without a parent, its content is a full copy; with one, a patch."""

    parent: int | None
    base: int
    content: Tree


class Chains:
    """The stored patches in a range of positions, read in one trip. Building takes no request."""

    def __init__(self, view: View, start: int, stop: int, name: str = SECTION) -> None:
        self._key = view.address.head
        self._rows: dict[int, Row] = {row.position: row for row in view[name].rows(start, stop)}
        self._links: dict[int, _Link] = {}

    @classmethod
    def covering(cls, view: View, refs: Collection[Ref], name: str = SECTION) -> "Chains":
        start, last = min(ref.base for ref in refs), max(ref.position for ref in refs)
        return cls(view, start, last + 1, name)

    @classmethod
    def reaching(cls, view: View, start: int, stop: int) -> "Chains":
        """Enough to build the range, in a line of documents that each patch the one before."""
        return cls(view, cls(view, start, start + 1)._link(start).base, stop)

    def parent(self, position: int) -> int | None:
        """The position of the document that this one patches; None for a full copy."""
        return self._link(position).parent

    def build(self, position: int, known: Mapping[int, Tree] = _NOTHING) -> Tree:
        """The document at this position, from its nearest ancestor that is `known` or whole."""
        patches = []
        while position not in known and (link := self._link(position)).parent is not None:
            patches.append(link.content)
            position = link.parent
        tree = known[position] if position in known else self._link(position).content
        try:
            return delta.apply(tree, patches[::-1])
        except delta.MisfitError as misfit:
            raise CorruptError(self._key, str(misfit)) from None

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
            self._links[position] = self._decode(position)
        return self._links[position]

    def _decode(self, position: int) -> _Link:
        if (row := self._rows.get(position)) is None:
            raise CorruptError(self._key, "a document that it refers to is missing")
        tree = FULL_DOCUMENT.parse(self._key, row.value)
        if not (type(tree) is dict and "parent" in tree):
            return _Link(None, position, FULL_DOCUMENT.check(self._key, tree)["full"])
        fields = PATCHED_DOCUMENT.check(self._key, tree)
        if fields["parent"] >= position:
            raise CorruptError(self._key, "a patch comes before its parent")
        return _Link(fields["parent"], fields["base"], fields["patch"])


def _full(line: bytes) -> bytes:
    return b'{"full":%b}' % line


def _patch(old: Tree, new: Tree, parent: int, base: int) -> bytes:
    return codec.dump_tree({"parent": parent, "base": base, "patch": delta.diff(old, new)})


def _slot(view: View, key: str) -> tuple[str, str]:
    return view.address.head, key
