"""A checkpoint's pending writes.

Each write is a row. Before them comes an anchor, which says where they end, so that adding one
rewrites no other and reading them is a range. An owner is a checkpoint's key, which has no tab.
"""

from collections.abc import Collection, Container, Iterable
from typing import Any, NamedTuple

from s3store import codec
from s3store.journal import kept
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
            refused.append(codec.loads(name.encode()))
    if section.end > end:
        section.put(owner, b"%d" % section.end)
    return refused


def read(view: View, owners: Iterable[str]) -> dict[str, dict[Any, Any]]:
    """The writes of each owner, in as few trips as those of one."""
    section = view[SECTION]
    found: dict[str, dict[Any, Any]] = {owner: {} for owner in owners}
    if anchors := [row.position for row in map(section.find, found) if row]:
        start = min(anchors)
        stop = max(int(r.value) for r in section.rows(start, max(anchors) + 1) if r.key in found)
        for row in section.rows(start, stop):
            owner, _, name = row.key.partition("\t")
            if name and owner in found:
                found[owner][codec.loads(name.encode())] = codec.loads(row.value)
    return found


def drop(draft: Draft, owners: Container[str]) -> None:
    for row in draft[SECTION].rows(values=False):
        if row.key.partition("\t")[0] in owners:
            draft[SECTION].delete(row.key)
