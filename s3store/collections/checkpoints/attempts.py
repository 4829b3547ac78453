"""Tentative writes: pending writes that count only once their writer makes an ordinary write.

They are kept apart, under their writer's token, and do not move the thread's version. So several
writers can each have an attempt under way. The first write that is not tentative turns its own
writer's attempt into pending writes, and drops the attempts of the other writers, which are now
stale.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import StrictStr

from s3store.collections.checkpoints import pending, sharing
from s3store.collections.checkpoints.pending import Write
from s3store.errors import CorruptError
from s3store.journal import forms, kept
from s3store.journal.documents import Document
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Form
from s3store.journal.view import View

SECTION = kept.declare("attempts", kept.BOOKKEEPING)
_OWNER = Form("a checkpoint's key", tuple[StrictStr, StrictStr])
_WRITE = Form("a tentative write", tuple[Count, Any])


class Attempt(NamedTuple):
    """The writes that one `Writer` gave to `add_writes(tentative=)`, and that do not count yet.

    Attributes:
        label: What the writer last gave as `tentative=`.
        writes: The writes for each checkpoint, which is named by its namespace and id.
    """

    label: Any
    writes: dict[tuple[str, str], dict[Any, Any]]


def add(draft: Draft, token: str, label: bytes, owner: str, writes: Iterable[Write]) -> None:
    """Add to the attempt of the writer with this token. `owner` is a checkpoint's key."""
    draft[SECTION].put(token, label)
    for write in writes:
        if write.overwrite or draft[SECTION].find(_key(token, owner, write)) is None:
            _put(draft, token, owner, write, sharing.share(draft, write.value))


def read(view: View) -> dict[str, Attempt]:
    """Every attempt by its writer's token, in the order in which they began."""
    head, labels = view.address.head, (row for row in view[SECTION].rows() if "\t" not in row.key)
    found = {row.key: Attempt(forms.VALUE.load(head, row.value), {}) for row in labels}
    for token, owner, (name, value, _) in _writes(view):
        if token not in found:
            raise CorruptError(head, "a tentative write belongs to no attempt")
        checkpoint = _OWNER.load(head, owner.encode(errors="surrogatepass"))
        writes = found[token].writes.setdefault(checkpoint, {})
        writes[pending.name_of(view, name)] = sharing.load(view, value.line)
    return found


def settle(draft: Draft, winner: str | None) -> None:
    """Turn the winner's tentative writes into pending writes, and drop everyone else's."""
    if winner and draft[SECTION].find(winner):
        for token, owner, write in _writes(draft):
            if token == winner:
                pending.add(draft, owner, [write])
    draft[SECTION].clear()


def drop(draft: Draft, owners: Container[str]) -> None:
    """Like `pending.drop`, for tentative writes."""
    for token, owner, write in _writes(draft):
        if owner in owners:
            draft[SECTION].delete(_key(token, owner, write))


def rewrite(draft: Draft, change: Callable[[str, bytes], bytes]) -> None:
    """Like `pending.rewrite`, for tentative writes."""
    for token, owner, write in _writes(draft):
        if (line := change(owner, write.value.line)) != write.value.line:
            _put(draft, token, owner, write, line)


def _put(draft: Draft, token: str, owner: str, write: Write, line: bytes) -> None:
    draft[SECTION].put(_key(token, owner, write), b"[%d,%b]" % (write.overwrite, line))


def _key(token: str, owner: str, write: Write) -> str:
    return f"{token}\t{owner}\t{write.name}"


def _writes(view: View) -> Iterator[tuple[str, str, Write]]:
    head = view.address.head
    for row in view[SECTION].rows():
        token, _, rest = row.key.partition("\t")
        if rest:
            owner, _, name = rest.partition("\t")
            overwrite, tree = _WRITE.check(head, _WRITE.parse(head, row.value))
            yield token, owner, Write(name, Document(tree, forms.dump(head, tree)), bool(overwrite))
