"""A checkpoint's pending writes.

Each write is a row. Before them comes an anchor, which says where they end, so that adding one
rewrites no other and reading them is a range. An owner is a checkpoint's key, which has no tab.
"""

from collections.abc import Collection, Container, Iterable
from typing import Any, NamedTuple

from s3store.errors import CorruptError
from s3store.journal import forms, kept
from s3store.journal.draft import Draft
from s3store.journal.view import View

SECTION = kept.declare("writes", kept.Rule(is_bookkeeping=lambda key: "\t" not in key))


class Write(NamedTuple):
    name: str
    """As JSON, like the value."""
    value: bytes
    overwrite: bool


def add(draft: Draft, owner: str, writes: Collection[Write]) -> list[Any]:
    """Returns the names that kept an earlier, different value."""
    section, refused = draft[SECTION], []
    fresh = section.find(owner) is None
    if fresh and writes:
        section.append(owner, b"0")
    end = section.end
    for name, value, overwrite in writes:
        key = f"{owner}\t{name}"
        old = None if fresh else section.get(key)
        if old is None:
            section.append(key, value)
        elif old.value != value and overwrite:
            section.put(key, value)
        elif old.value != value:
            refused.append(name_of(draft, name))
    if section.end > end:
        section.put(owner, b"%d" % section.end)
    return refused


def read(view: View, owners: Iterable[str]) -> dict[str, dict[Any, Any]]:
    """The writes of each owner, in as few trips as those of one."""
    section, head = view[SECTION], view.address.head
    found: dict[str, dict[Any, Any]] = {owner: {} for owner in owners}
    if anchors := [row.position for row in map(section.find, found) if row]:
        start = min(anchors)
        ends = (row.value for row in section.rows(start, max(anchors) + 1) if row.key in found)
        stop = max((forms.COUNT.load(head, end) for end in ends), default=start)
        for row in section.rows(start, stop):
            owner, _, name = row.key.partition("\t")
            if name and owner in found:
                found[owner][name_of(view, name)] = forms.VALUE.load(head, row.value)
    return found


def name_of(view: View, text: str) -> Any:
    """A write's key, from its JSON in the key of a row."""
    name = forms.VALUE.load(view.address.head, text.encode(errors="surrogatepass"))
    try:
        hash(name)
    except TypeError:
        raise CorruptError(view.address.head, "a pending write has a malformed key") from None
    return name


def drop(draft: Draft, owners: Container[str]) -> None:
    for row in draft[SECTION].rows(values=False):
        if row.key.partition("\t")[0] in owners:
            draft[SECTION].delete(row.key)
