"""Tentative writes: pending writes that count only once their writer makes a firm one.

They are kept apart, under their writer's token, and do not move the thread's version. So several
writers can each have an attempt under way. The first firm write takes its own writer's attempt in,
and drops all the others, whose writers it has just overtaken.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import StrictStr

from s3store.collections import _pending
from s3store.collections._pending import Write
from s3store.errors import CorruptError
from s3store.journal import forms, kept
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Form
from s3store.journal.view import View

SECTION = kept.declare("attempts", kept.BOOKKEEPING)
_OWNER = Form("a checkpoint's key", tuple[StrictStr, StrictStr])
_WRITE = Form("a tentative write", tuple[Count, Any])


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
    head, labels = view.address.head, (row for row in view[SECTION].rows() if "\t" not in row.key)
    found = {row.key: Attempt(forms.VALUE.load(head, row.value), {}) for row in labels}
    for token, owner, (name, value, _) in _writes(view):
        if token not in found:
            raise CorruptError(head, "a tentative write belongs to no attempt")
        checkpoint = _OWNER.load(head, owner.encode(errors="surrogatepass"))
        writes = found[token].writes.setdefault(checkpoint, {})
        writes[_pending.name_of(view, name)] = forms.VALUE.load(head, value)
    return found


def settle(draft: Draft, winner: str | None) -> None:
    """Turn the winner's tentative writes into pending writes, and drop everyone else's."""
    if winner and draft[SECTION].find(winner):
        for token, owner, write in _writes(draft):
            if token == winner:
                _pending.add(draft, owner, [write])
    draft[SECTION].clear()


def _writes(view: View) -> Iterator[tuple[str, str, Write]]:
    head = view.address.head
    for row in view[SECTION].rows():
        token, _, rest = row.key.partition("\t")
        if rest:
            owner, _, name = rest.partition("\t")
            overwrite, tree = _WRITE.check(head, _WRITE.parse(head, row.value))
            yield token, owner, Write(name, forms.dump(head, tree), bool(overwrite))
