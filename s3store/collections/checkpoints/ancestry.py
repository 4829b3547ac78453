"""A thread's tree of checkpoints, without their states: their rows, and the order of those."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from s3store import codec
from s3store.codec import Tree
from s3store.errors import CorruptError, NotFoundError
from s3store.journal import documents
from s3store.journal import kept as keeping
from s3store.journal.documents import Ref
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form, Time
from s3store.journal.layer import Row
from s3store.journal.stored import Reference
from s3store.journal.view import View


class _StoredLatest(Fields):
    id: str
    ref: Reference


class _StoredOutline(_StoredLatest):
    namespace: str
    parent: str | None
    needs_parent: bool
    created: Time
    logs: dict[str, Count]
    metadata: dict[str, Any]


_POINTER = Form("the latest checkpoint's row", _StoredLatest)
_OUTLINE = Form("a checkpoint", _StoredOutline)


def _with_state(view: View, row: Row) -> Tree:
    """A checkpoint's row, with its state in place of the reference to it."""
    fields = _OUTLINE.load_tree(view.address.head, row.value)
    state = documents.load(view, Outline.of(view, row).ref)
    del fields["ref"]
    return fields | {"state": state}


SECTION = keeping.declare("checkpoints", keeping.Rule(stamps=("created",), complete=_with_state))
"""A row for each checkpoint. They count in the order of saving, except that those below the
position in the fact `by_id_below` count in the order of their ids."""
_LATEST = keeping.declare("latest", keeping.BOOKKEEPING)
"""A row for each namespace, which names its latest checkpoint. Each save rewrites the row, so
that of a namespace in use stays inline."""


class Outline(NamedTuple):
    """A checkpoint's row. `ref` leads to its state."""

    namespace: str
    id: str
    parent: str | None
    needs_parent: bool
    created: float
    ref: Ref
    logs: dict[str, int]
    metadata: dict[str, Any]

    @classmethod
    def of(cls, view: View, row: Row) -> "Outline":
        """Decode a row, or raise `CorruptError`."""
        fields: Any = _OUTLINE.load(view.address.head, row.value)
        fields["ref"] = Ref(*fields["ref"])
        if (outline := cls(**fields)).key != row.key:
            raise CorruptError(view.address.head, "it has a checkpoint with the wrong ids")
        return outline

    @property
    def key(self) -> str:
        return key(self.namespace, self.id)

    @property
    def parent_key(self) -> str:
        return key(self.namespace, self.parent) if self.parent else ""


def key(namespace: str, id: str) -> str:
    """The key of a checkpoint's row."""
    return codec.dumps([namespace, id]).decode()


def outlines(view: View) -> list[Outline]:
    """All checkpoints, the oldest first, so that a namespace's latest is its last."""
    return [Outline.of(view, row) for row in reversed(before(view, None, len(view[SECTION])))]


def before(view: View, bound: Row | None, count: int, *, by_id: bool = False) -> list[Row]:
    """The last `count` rows before the row `bound`, or before the end, the newest first."""
    by_id_below = math.inf if by_id else view.facts.get("by_id_below", 0)
    if not by_id_below:
        return view[SECTION].last(count, stop=bound.position if bound else None)[::-1]

    def rank(row: Row) -> tuple[bool, str, int]:
        is_later = row.position >= by_id_below
        return is_later, "" if is_later else Outline.of(view, row).id, row.position

    end = rank(bound) if bound else (True, "", math.inf)
    ranked = sorted(((rank(row), row) for row in view[SECTION].rows()), reverse=True)
    return [row for place, row in ranked if place < end][:count]


def at(view: View, position: int) -> Row:
    """The row at this position, as a bound for `before`. It may stand in for a deleted one."""
    if position >= view.facts.get("by_id_below", 0):
        return Row(position, "", 0)
    for row in view[SECTION].rows(position, position + 1):
        return row
    raise NotFoundError(f"The {view.address} no longer has the checkpoint that ended that page.")


def find(view: View, namespace: str, id: str) -> Row:
    """The checkpoint's row, or else `NotFoundError`."""
    if (row := view[SECTION].get(key(namespace, id))) is None:
        raise NotFoundError(f"The {view.address} has no checkpoint {id!r}.")
    return row


def latest(view: View, namespace: str) -> tuple[str, Ref] | None:
    """The id and the state of the namespace's latest checkpoint, if it has one."""
    if (row := view[_LATEST].get(namespace)) is None:
        return None
    fields = _POINTER.load(view.address.head, row.value)
    return fields["id"], Ref(*fields["ref"])


def has_latest_inline(view: View, namespace: str) -> bool:
    """Whether `latest` can answer from the head alone."""
    return _LATEST in view.head.sections and namespace in view.head.sections[_LATEST].inline.latest


def latest_ids(view: View) -> dict[str, str]:
    """The id of the latest checkpoint of each namespace."""
    head = view.address.head
    return {row.key: _POINTER.load(head, row.value)["id"] for row in view[_LATEST].rows()}


def put_last(draft: Draft, key: str, value: bytes) -> Outline:
    """Make the checkpoint its namespace's latest, in place of any with its id."""
    _set_latest(draft, outline := _put(draft, key, value))
    return outline


def put_by_id(draft: Draft, key: str, value: bytes) -> Outline:
    """Add a checkpoint that is older than the latest. All that are there so far then go by id."""
    outline = _put(draft, key, value)
    draft.facts["by_id_below"] = draft[SECTION].end
    return outline


def drop(draft: Draft, keys: Collection[str], kept: Sequence[Outline]) -> None:
    """Delete these rows. `kept` is all the others, the oldest first."""
    draft[SECTION].look_up(keys, values=False)
    for gone in keys:
        draft[SECTION].delete(gone)
    find_latest(draft, kept)


def find_latest(draft: Draft, outlines: Sequence[Outline]) -> None:
    """Make the last of each namespace its latest. `outlines` is all of them, the oldest first."""
    draft[_LATEST].clear()
    for outline in {outline.namespace: outline for outline in outlines}.values():
        _set_latest(draft, outline)


def _put(draft: Draft, key: str, value: bytes) -> Outline:
    draft[SECTION].delete(key)
    return Outline.of(draft, draft[SECTION].append(key, value))


def _set_latest(draft: Draft, outline: Outline) -> None:
    draft[_LATEST].put(outline.namespace, codec.dumps({"id": outline.id, "ref": [*outline.ref]}))
