"""A thread's tree of checkpoints, without their states: finding them, and cutting some out."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from s3store import codec
from s3store.codec import Tree
from s3store.collections import _logs, _pending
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


class _StoredRecord(_StoredLatest):
    namespace: str
    parent: str | None
    needs_parent: bool
    created: Time
    logs: dict[str, Count]
    metadata: dict[str, Any]


_POINTER = Form("the latest checkpoint's row", _StoredLatest)
_RECORD = Form("a checkpoint", _StoredRecord)


def _with_state(view: View, row: Row) -> Tree:
    """A checkpoint's row, with its state in place of the reference to it."""
    fields = _RECORD.load_tree(view.address.head, row.value)
    state = documents.load(view, Record.of(view, row).ref)
    del fields["ref"]
    return fields | {"state": state}


SECTION = keeping.declare("checkpoints", keeping.Rule(stamps=("created",), complete=_with_state))
"""In the order of saving, so a namespace's latest is its last."""
_LATEST = keeping.declare("latest", keeping.BOOKKEEPING)
"""A row for each namespace, small enough to stay in the head."""


class Record(NamedTuple):
    namespace: str
    id: str
    parent: str | None
    needs_parent: bool
    created: float
    ref: Ref
    logs: dict[str, int]
    metadata: dict[str, Any]

    @classmethod
    def of(cls, view: View, row: Row) -> "Record":
        fields: Any = _RECORD.load(view.address.head, row.value)
        fields["ref"] = Ref(*fields["ref"])
        if (record := cls(**fields)).key != row.key:
            raise CorruptError(view.address.head, "it has a checkpoint with the wrong ids")
        return record

    @property
    def key(self) -> str:
        return key(self.namespace, self.id)

    @property
    def parent_key(self) -> str:
        return key(self.namespace, self.parent) if self.parent else ""


def key(namespace: str, id: str) -> str:
    return codec.dumps([namespace, id]).decode()


def records(view: View) -> list[Record]:
    return [Record.of(view, row) for row in view[SECTION].rows()]


def find(view: View, namespace: str, id: str) -> Row:
    if (row := view[SECTION].get(key(namespace, id))) is None:
        raise NotFoundError(f"The {view.address} has no checkpoint {id!r}.")
    return row


def latest(view: View, namespace: str) -> tuple[str, Ref] | None:
    if (row := view[_LATEST].get(namespace)) is None:
        return None
    fields = _POINTER.load(view.address.head, row.value)
    return fields["id"], Ref(*fields["ref"])


def put_last(draft: Draft, key: str, value: bytes) -> Record:
    """Make the record its namespace's latest, in place of any with its id."""
    draft[SECTION].delete(key)
    record = Record.of(draft, draft[SECTION].append(key, value))
    _set_latest(draft, record)
    return record


def survivors(records: Sequence[Record], keep_last: int) -> set[str]:
    """The keys of the last few of each namespace, and of all that those need."""
    seen: Counter[str] = Counter()
    newest = []
    for record in reversed(records):
        seen[record.namespace] += 1
        if seen[record.namespace] <= keep_last:
            newest.append(record)
    return with_ancestors(records, newest, lambda record: record.needs_parent)


def with_ancestors(
    records: Sequence[Record], tips: Iterable[Record], follow: Callable[[Record], bool]
) -> set[str]:
    by_key = {record.key: record for record in records}
    keys: set[str] = set()
    for tip in tips:
        record: Record | None = tip
        while record and record.key not in keys:
            keys.add(record.key)
            record = by_key.get(record.parent_key) if follow(record) else None
    return keys


def keep_only(draft: Draft, records: Sequence[Record], keep: Collection[str]) -> int:
    """Delete the other checkpoints, and all that only they held. Returns how many went."""
    kept = [record for record in records if record.key in keep]
    dropped = dict.fromkeys(record.key for record in records if record.key not in keep)
    if not dropped:
        return 0
    draft.check_not_held()
    for gone in dropped:
        draft[SECTION].delete(gone)
    documents.keep_only(draft, [record.ref for record in kept])
    _pending.drop(draft, dropped)
    _logs.keep_only(draft, [(r.namespace, *log) for r in kept for log in r.logs.items()])
    draft[_LATEST].clear()
    for record in {record.namespace: record for record in kept}.values():
        _set_latest(draft, record)
    return len(dropped)


def drop_replaced(draft: Draft) -> None:
    """Delete the states of checkpoints that were saved again, which otherwise stay a while."""
    if documents.stored(draft) > len(draft[SECTION]) > 0:
        documents.keep_only(draft, [record.ref for record in records(draft)])


def _set_latest(draft: Draft, record: Record) -> None:
    draft[_LATEST].put(record.namespace, codec.dumps({"id": record.id, "ref": [*record.ref]}))
