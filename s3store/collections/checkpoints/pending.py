"""A checkpoint's pending writes.

Each write is a row. Before them comes an anchor, which says where they end, so that adding one
rewrites no other and reading them is a range. An owner is a checkpoint's key, which has no tab.
"""

from collections.abc import Callable, Collection, Container, Iterable
from typing import Any, NamedTuple

from s3store.codec import Tree
from s3store.collections.checkpoints import sharing
from s3store.errors import CorruptError
from s3store.journal import forms, kept
from s3store.journal.documents import Document
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.view import View


def _whole(view: View, row: Row) -> Tree:
    return sharing.whole(view, row.value).tree


SECTION = kept.declare(
    "writes", kept.Rule(is_bookkeeping=lambda key: "\t" not in key, complete=_whole)
)


class Write(NamedTuple):
    """One write to add, and whether it replaces an earlier one with its name."""

    name: str
    """The write's key as JSON."""
    value: Document
    overwrite: bool


def add(draft: Draft, owner: str, writes: Collection[Write]) -> list[Any]:
    """Add a checkpoint's writes. Returns the names that kept an earlier, different value."""
    section, refused = draft[SECTION], []
    fresh = section.find(owner) is None
    if fresh and writes:
        section.append(owner, b"0")
    end = section.end
    for name, value, overwrite in writes:
        key = f"{owner}\t{name}"
        old = None if fresh else section.get(key)
        if old is None:
            section.append(key, sharing.share(draft, value))
        elif sharing.whole(draft, old.value).line == sharing.whole(draft, value.line).line:
            continue
        elif overwrite:
            section.put(key, sharing.share(draft, value))
        else:
            refused.append(name_of(draft, name))
    if section.end > end:
        section.put(owner, b"%d" % section.end)
    return refused


def read(view: View, owners: Iterable[str]) -> dict[str, dict[Any, bytes]]:
    """The stored writes of each owner, in as few trips as those of one."""
    section, head = view[SECTION], view.address.head
    found: dict[str, dict[Any, bytes]] = {owner: {} for owner in owners}
    section.look_up(found, values=False)
    if anchors := [row.position for row in map(section.find, found) if row]:
        start = min(anchors)
        ends = (row.value for row in section.rows(start, max(anchors) + 1) if row.key in found)
        stop = max((forms.COUNT.load(head, end) for end in ends), default=start)
        for row in section.rows(start, stop):
            owner, _, name = row.key.partition("\t")
            if name and owner in found:
                found[owner][name_of(view, name)] = row.value
    return found


def values(
    view: View, lines: dict[Any, bytes], state_of: sharing.StateOf | None = None
) -> dict[Any, Any]:
    """The values of the writes that `read` gave for one owner."""
    return {name: sharing.load(view, line, state_of) for name, line in lines.items()}


def name_of(view: View, text: str) -> Any:
    """A write's key, from its JSON in the key of a row."""
    name = forms.VALUE.load(view.address.head, text.encode(errors="surrogatepass"))
    try:
        hash(name)
    except TypeError:
        raise CorruptError(view.address.head, "a pending write has a malformed key") from None
    return name


def drop(draft: Draft, owners: Container[str]) -> None:
    """Delete the writes of these owners."""
    for row in draft[SECTION].rows(values=False):
        if row.key.partition("\t")[0] in owners:
            draft[SECTION].delete(row.key)


def rewrite(draft: Draft, change: Callable[[str, bytes], bytes]) -> None:
    """Store each write in the form that `change` gives for its owner and its present form."""
    for row in draft[SECTION].rows():
        owner, _, name = row.key.partition("\t")
        if name and (line := change(owner, row.value)) != row.value:
            draft[SECTION].put(row.key, line)
