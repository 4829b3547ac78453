"""Deleting checkpoints, with all that only they held, and choosing which to delete."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from s3store.collections.checkpoints import (
    ancestry,
    attempts,
    calls,
    lenders,
    logs,
    pending,
    sharing,
)
from s3store.collections.checkpoints.ancestry import SECTION, Record
from s3store.journal import documents
from s3store.journal.draft import Draft
from s3store.journal.view import View

_REPLACED_LEAST = 32


def prunable(view: View, keep_last: int) -> int:
    """How many checkpoints `prune` would delete."""
    if len(view[SECTION]) <= keep_last:
        return 0
    records = ancestry.records(view)
    return len(records) - len(_survivors(view, records, keep_last))


def prune(draft: Draft, keep_last: int) -> int:
    """Keep the last few of each namespace, and what they need. Returns how many went."""
    draft.require()
    records = ancestry.records(draft)
    return keep_only(draft, records, _survivors(draft, records, keep_last))


def with_ancestors(
    records: Sequence[Record], tips: Iterable[Record], follow: Callable[[Record], bool]
) -> set[str]:
    """The keys of the tips, and of the parent of each checkpoint that `follow` accepts."""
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
    ancestry.drop(draft, dropped, kept)
    pending.drop(draft, dropped)
    _keep_states(draft, kept)
    logs.keep_only(draft, [(r.namespace, *log) for r in kept for log in r.logs.items()])
    return len(dropped)


def drop_replaced(draft: Draft) -> None:
    """Delete the states of checkpoints that were saved again, which otherwise stay a while."""
    if documents.stored(draft) > len(draft[SECTION]) > 0:
        _keep_states(draft, ancestry.records(draft))


def collect_replaced(draft: Draft) -> None:
    """Drop replaced states once they outnumber the live ones.

    Any later state may be a patch on one, and finding out means reading the whole thread. Waiting
    keeps that cost, averaged over saves, the same at any length.
    """
    live = len(draft[SECTION])
    if documents.stored(draft) - live > max(live, _REPLACED_LEAST):
        drop_replaced(draft)


def _survivors(view: View, records: Sequence[Record], keep_last: int) -> set[str]:
    seen: Counter[str] = Counter()
    newest = []
    for record in reversed(records):
        seen[record.namespace] += 1
        if seen[record.namespace] <= keep_last:
            newest.append(record)
    over = calls.finished(view, records, {record.key for record in newest})
    tips = (record for record in newest if record.namespace not in over)
    return with_ancestors(records, tips, lambda record: record.needs_parent)


def _keep_states(draft: Draft, kept: Sequence[Record]) -> None:
    """Delete every other state. A write that borrowed from one borrows from its own checkpoint."""
    states = {record.key: record.ref for record in kept}
    positions = {ref.position for ref in states.values()}
    lenders.keep_only(draft, positions)

    def detach(owner: str, line: bytes) -> bytes:
        if (lender := sharing.lender(draft, line)) is None or lender.position in positions:
            return line
        return sharing.share(draft, sharing.whole(draft, line), states.get(owner))

    pending.rewrite(draft, detach)
    attempts.rewrite(draft, detach)
    documents.keep_only(draft, states.values())
