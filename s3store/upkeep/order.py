"""Deciding when `gc` renews the hints that keep listings cheap.

A listing by last write goes by the modification times of the heads. Such a time misleads after a
hold, a sweep or a copy, and hints then give the true time (see `journal.recency`).
"""

from collections import defaultdict
from collections.abc import Container
from functools import partial
from typing import cast

from s3store.buckets.base import Listed
from s3store.collections import kinds
from s3store.collections.kinds import JournalKind, ListedJournal
from s3store.journal import recency
from s3store.journal.head import written_by_user
from s3store.names import Address, Scope, owner
from s3store.upkeep.inventory import Inventory
from s3store.upkeep.notes import Note, Notes
from s3store.upkeep.shards import Shard
from s3store.upkeep.work import Work

_FEW_TRASHED = 2
"""Up to this many trashed heads, a listing reads them as cheaply as it would read hints."""


def renew_recency_hints(
    work: Work, found: Inventory, notes: Notes, changed: Container[Address], shard: Shard
) -> None:
    """Renew the hints of each listing whose times mislead. This pass has `changed` some heads.

    Each listing belongs to one shard, which judges the whole of it by its own share of the heads.
    Any other shard only adds hints for the records that it has trashed, which takes no reads.
    """

    def is_trashed(entry: Listed) -> bool:
        address = cast(Address, owner(entry.key))
        return _is_trashed(notes.get(ListedJournal(kinds.of_journal(address), address, entry)))

    def renew(scope: Scope, kind: str, records: list[ListedJournal], has_changed: bool) -> None:
        hints = recency.read_hints(work.engine, found.order_hints.get((scope, kind)))
        by_upkeep, by_copier = _misleading(records, hints, notes)
        all_heads = by_copier * shard.of > recency.FEW
        if has_changed or by_upkeep or all_heads:
            reads = shard.owns(scope.order_hints(kind))
            recency.write_hints(
                work.engine, scope, kind, all_heads=all_heads, is_trashed=is_trashed, reads=reads
            )

    listings: dict[tuple[Scope, str], list[ListedJournal]] = defaultdict(list)
    for record in found.journals:
        if record.kind.by_recency and record.live:
            listings[record.address.scope, record.address.kind].append(record)
    for (scope, kind), records in listings.items():
        key = scope.order_hints(kind)
        has_changed = any(record.address in changed for record in records)
        lacks_hints = has_changed or (scope, kind) not in found.order_hints
        trashed = sum(_is_trashed(notes.latest(record.address)) for record in records)
        is_large = shard.owns(key) and len(records) * shard.of > recency.FEW
        if is_large or (lacks_hints and trashed > _FEW_TRASHED):
            work.attempt(key, partial(renew, scope, kind, records, has_changed))


def renew_kinds_hints(work: Work, found: Inventory, notes: Notes, shard: Shard) -> None:
    """Renew the hints that a kind keeps for itself, if they are missing or its records changed.

    One of several shards cannot tell whether the others' records have changed, so it always renews.
    """
    due: dict[tuple[Scope, JournalKind], None] = {}
    for record in found.journals:
        scope, kind = record.address.scope, record.kind
        stored = found.order_hints.get((scope, kind.folder))
        if stored and stored.size:
            if shard.of > 1 or notes.changed(record.address):
                due[scope, kind] = None
        elif kind.needs_hints(record):
            due[scope, kind] = None

    def renew(place: tuple[Scope, JournalKind]) -> None:
        scope, kind = place
        if shard.owns(key := scope.order_hints(kind.folder)):
            work.attempt(key, partial(kind.write_hints, work.engine, scope))

    list(work.engine.runtime.stream(renew, due, ahead=8))


def _misleading(
    records: list[ListedJournal], hints: Container[str], notes: Notes
) -> tuple[int, int]:
    """Count the heads that have no hint, and whose modification time is not a user's last write.

    The first count is of those that upkeep or a lease wrote last. The second is of those that look
    like a user's write, but got a new time from a file copier such as `cp -r`.
    """
    by_upkeep = by_copier = 0
    for record in records:
        if record.head and recency.hint_name(record.head) not in hints:
            if not written_by_user(record.head.size):
                by_upkeep += 1
            elif note := notes.get(record):
                by_copier += record.head.modified > note.state.written + recency.SKEW
    return by_upkeep, by_copier


def _is_trashed(note: Note | None) -> bool:
    return note is not None and not note.state.exists
