"""The journal of one namespace: its items in the order of their last write.

Vectors and deadlines have sections of their own, so that a plain search fetches no vector and
renewing an item rewrites one small row.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from s3store import codec, names
from s3store.buckets.clock import TICK
from s3store.collections.memories import paths
from s3store.collections.memories.paths import Namespace
from s3store.errors import ConflictError
from s3store.journal import forms, kept, trash
from s3store.journal.draft import Draft
from s3store.journal.forms import Fields, Form, Time
from s3store.journal.head import IMPORTED
from s3store.journal.layer import Row
from s3store.journal.trash import Part
from s3store.journal.view import View
from s3store.units import moment

TTL_MOST = 1e10
"""The longest time to live, in seconds: some 300 years."""

ITEMS = kept.declare("memories", kept.Rule(stamps=("updated",)))
VECTORS = kept.declare("vectors", kept.BOOKKEEPING)
DEADLINES = kept.declare("deadlines", kept.BOOKKEEPING)
_FIRST_BATCH = 16


class _Item(Fields):
    created: Time
    updated: Time
    ttl: Annotated[float, Field(ge=-TTL_MOST, le=TTL_MOST)] | None
    value: Any


_ITEM = Form("a memory", _Item)
_DEADLINE: Form[float] = Form("a deadline", Time)


@dataclass(frozen=True, slots=True)
class Memory:
    """An item of a memory store, as it was read.

    Attributes:
        ttl: How long it lives after it was last written or renewed.
        score: In a search by vector, how near it is. Higher is nearer.
    """

    namespace: Namespace
    key: str
    value: Any
    created_at: datetime
    updated_at: datetime
    ttl: timedelta | None = None
    score: float | None = None


class Write(NamedTuple):
    """One item's new content, encoded before any request. An empty `value` deletes it."""

    key: str
    value: bytes
    vectors: bytes = b""
    ttl: float | None = None
    saved: float | None = None
    """For an item that is moved here, when it was written."""
    created: float | None = None
    """For an item that comes back from the trash, when it was first written."""


def memory(view: View, row: Row, score: float | None = None) -> Memory:
    fields = _ITEM.load(view.address.head, row.value)
    times = moment(fields["created"]), moment(fields["updated"])
    ttl = None if fields["ttl"] is None else timedelta(seconds=fields["ttl"])
    return Memory(paths.namespace_of(view.id), row.key, fields["value"], *times, ttl, score)


def value(view: View, row: Row) -> Any:
    return _ITEM.load(view.address.head, row.value)["value"]


def newest_first(view: View) -> Iterator[Row]:
    """The items, fetched only as far as the caller goes."""
    section, stop, batch = view[ITEMS], None, _FIRST_BATCH
    while rows := section.last(batch, stop=stop):
        yield from reversed(rows)
        stop, batch = rows[0].position, 4 * batch


def write(draft: Draft, writes: Collection[Write]) -> None:
    """Store and delete items. A delete also reaches the trash, unless that is on hold."""
    if (deleted := [write.key for write in writes if not write.value]) and not draft.hold:
        for entry in trash.parts_with(draft, ITEMS, deleted):
            part = trash.opened(draft, entry)
            trash.keep_only(draft, entry, _part(part, _keys(part).difference(deleted)))
        for entry in trash.entries(draft):  # A copy may have put the whole namespace there.
            if entry.part is None:
                _forget(draft, entry, deleted)
    _write(draft, writes)


def removed(before: View, after: View) -> Part | None:
    """The items that the namespace had before and lacks after."""
    return _part(before, _keys(before) - _keys(after))


def put_back(draft: Draft, part: View) -> Part | None:
    """Write the items again, with a fresh time to live. Returns those whose keys are taken."""
    head, rows = draft.address.head, part[ITEMS].rows()
    draft[ITEMS].look_up([row.key for row in rows], values=False)
    taken = {row.key for row in rows if draft[ITEMS].find(row.key)}
    if len(taken) == len(rows):
        raise ConflictError(
            f"The expired items of the {draft.address} have been written again. "
            "Restore the old ones under a new id."
        )

    def again(row: Row) -> Write:
        fields, vectors = _ITEM.load_tree(head, row.value), part[VECTORS].get(row.key)
        value, numbers = forms.dump(head, fields["value"]), vectors.value if vectors else b""
        return Write(row.key, value, numbers, fields["ttl"], created=fields["created"])

    _write(draft, [again(row) for row in rows if row.key not in taken])
    return _part(part, taken)


def _forget(draft: Draft, entry: trash.Entry, keys: Collection[str]) -> None:
    """Delete these items from a whole namespace that is in the trash."""

    def change(whole: Draft) -> None:
        for key in keys:
            _remove(whole, key)

    before = trash.opened(draft, entry)
    left = len((after := trash.edited(before, change))[ITEMS])
    if left < len(before[ITEMS]):
        trash.keep_only(draft, entry, Part(after, None) if left else None)


def _part(view: View, keys: Collection[str]) -> Part | None:
    """A namespace with only these items."""

    def change(draft: Draft) -> None:
        for name in draft.section_names():
            draft.remove_section(name)
        for name in (ITEMS, VECTORS):
            (section := view[name]).look_up(keys)
            draft[name].restore(sorted(filter(None, map(section.get, keys))), section.end)

    return Part(trash.edited(view, change), len(keys)) if keys else None


def _keys(view: View) -> set[str]:
    return {row.key for row in view[ITEMS].rows(values=False)}


def _write(draft: Draft, writes: Collection[Write]) -> None:
    items, facts = draft[ITEMS], draft.facts
    _look_up(draft, [write.key for write in writes])
    for key, value, vectors, ttl, saved, first in writes:
        old = items.get(key)
        _remove(draft, key)
        if not value:
            continue
        # A clock that is behind must not put a later write before an earlier one.
        updated = saved or max(draft.now(), facts.get("updated", 0) + TICK)
        facts["updated"] = max(updated, facts.get("updated", 0))
        created = _ITEM.load(draft.address.head, old.value)["created"] if old else first or updated
        header = codec.dumps({"created": created, "updated": updated, "ttl": ttl})
        items.append(key, b'%b,"value":%b}' % (header[:-1], value))
        if vectors:
            draft[VECTORS].append(key, vectors)
        if ttl is not None:
            _set_deadline(draft, key, ttl)
    settle(draft)


def renew(draft: Draft, keys: Iterable[str]) -> None:
    """Restart the time to live of those of these items that are still there and have one."""
    for row in filter(None, map(draft[ITEMS].get, keys)):
        if (ttl := _ITEM.load(draft.address.head, row.value)["ttl"]) is not None:
            _set_deadline(draft, row.key, ttl)


def expired(view: View, now: float) -> set[str]:
    if view.facts.get("expires", now) >= now:
        return set()
    return {key for key, deadline in _deadlines(view).items() if deadline < now}


def expire(draft: Draft) -> int:
    """Delete the items whose time is up, unless the namespace is on hold. Returns how many."""
    now = draft.now()
    if draft.hold or draft.facts.get("expires", now) >= now:
        return 0
    _look_up(draft, keys := expired(draft, now))
    for key in keys:
        _remove(draft, key)
    del draft.facts["expires"]
    if deadlines := _deadlines(draft):
        draft.facts["expires"] = min(deadlines.values())
    settle(draft)
    return len(keys)


def _deadlines(view: View) -> dict[str, float]:
    return {row.key: _DEADLINE.load(view.address.head, row.value) for row in view[DEADLINES].rows()}


def _look_up(draft: Draft, keys: Collection[str]) -> None:
    for section in (ITEMS, VECTORS, DEADLINES):
        draft[section].look_up(keys, values=section == ITEMS)


def _remove(draft: Draft, key: str) -> None:
    if draft[ITEMS].delete(key):
        draft[VECTORS].delete(key)
        draft[DEADLINES].delete(key)


def _set_deadline(draft: Draft, key: str, ttl: float) -> None:
    """Set an item's deadline. The fact `expires` bounds the earliest, so gc need not read them."""
    deadline = max(draft.now() + ttl, 0.0)
    draft[DEADLINES].put(key, codec.dumps(deadline))
    draft.facts["expires"] = min(deadline, draft.facts.get("expires", deadline))


def settle(draft: Draft) -> None:
    """Keep the namespace listed while it has items, and delete it once it has none.

    An imported namespace stays, unlisted, so that a later import can tell new items from deleted
    ones.
    """
    if len(draft[ITEMS]):
        draft.facts.setdefault("created", draft.now())
        draft.mark({paths.marker_index(draft.id): names.rank(0)})
    elif draft.hold or "moved" in draft.facts or len(draft[IMPORTED]):
        draft.mark({})
    else:
        draft.empty()
