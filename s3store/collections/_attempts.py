"""Tentative writes: pending writes that count only once their writer makes a firm one.

They are kept apart, under their writer's token, and do not move the thread's version. So several
writers can each have an attempt under way. The first firm write takes its own writer's attempt in,
and drops all the others, whose writers it has just overtaken.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from s3store import codec
from s3store.collections import _pending
from s3store.collections._pending import Write
from s3store.journal import kept
from s3store.journal.draft import Draft
from s3store.journal.view import View

SECTION = kept.declare("attempts", kept.BOOKKEEPING)


class Attempt(NamedTuple):
    """The tentative writes of a writer that has made no firm write yet."""

    label: Any
    """What the writer last gave as `tentative=`."""
    writes: dict[tuple[str, str], dict[Any, Any]]
    """The writes for each checkpoint, which is named by its namespace and id."""


def add(draft: Draft, token: str, label: bytes, owner: str, writes: Iterable[Write]) -> None:
    """Add to the attempt of the writer with this token. `owner` is a checkpoint's key."""
    section = draft[SECTION]
    section.put(token, label)
    for name, value, overwrite in writes:
        key = f"{token}\t{owner}\t{name}"
        if overwrite or section.find(key) is None:
            section.put(key, b"[%d,%b]" % (overwrite, value))


def read(view: View) -> dict[str, Attempt]:
    """Every attempt by its writer's token, in the order in which they began."""
    rows = view[SECTION].rows()
    found = {row.key: Attempt(codec.loads(row.value), {}) for row in rows if "\t" not in row.key}
    for token, owner, (name, value, _) in _writes(view):
        namespace, id = codec.loads(owner.encode())
        writes = found[token].writes.setdefault((namespace, id), {})
        writes[codec.loads(name.encode())] = codec.loads(value)
    return found


def settle(draft: Draft, winner: str | None) -> None:
    """Turn the winner's tentative writes into pending writes, and drop everyone else's."""
    if winner and draft[SECTION].find(winner):
        for token, owner, write in _writes(draft):
            if token == winner:
                _pending.add(draft, owner, [write])
    draft[SECTION].clear()


def _writes(view: View) -> Iterator[tuple[str, str, Write]]:
    for row in view[SECTION].rows():
        if "\t" in row.key:
            token, owner, name = row.key.split("\t")
            yield token, owner, Write(name, row.value[3:-1], row.value.startswith(b"[1"))
