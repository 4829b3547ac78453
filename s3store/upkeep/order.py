"""Deciding when `gc` renews the hints that keep listings cheap."""

from collections import defaultdict
from collections.abc import Callable, Container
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
from s3store.upkeep.work import Work

_FEW_TRASHED = 2
"""A listing reads so many trashed heads for about the cost of the hints."""


def renew_hints(
    work: Work,
    found: Inventory,
    notes: Notes,
    touched: Container[Address],
    mine: Callable[[str], bool],
    workers: int,
) -> None:
    """Renew the hints of each listing that has heads out of place, or that this pass `touched`.

    One of the workers sees to each listing, and judges it by its own share of the heads. Each
    other adds the records that it has in the trash, which takes no reads.
    """

    def is_trashed(entry: Listed) -> bool:
        address = cast(Address, owner(entry.key))
        return _is_trashed(notes.get(ListedJournal(kinds.of_journal(address), address, entry)))

    def renew(scope: Scope, kind: str, records: list[ListedJournal]) -> None:
        hints = recency.read_hints(work.engine, found.order_hints.get((scope, kind)))
        loose, copied = any(record.address in touched for record in records), 0
        for record in records:
            if record.head and recency.hint_name(record.head) not in hints:
                if not written_by_user(record.head.size):
                    loose = True
                elif note := notes.get(record):  # A file copier gives every head a new time.
                    copied += record.head.modified > note.state.written + recency.SKEW
        if (all_heads := copied * workers > recency.FEW) or loose:
            reads = mine(scope.order_hints(kind))
            recency.write_hints(
                work.engine, scope, kind, all_heads=all_heads, is_trashed=is_trashed, reads=reads
            )

    listings: dict[tuple[Scope, str], list[ListedJournal]] = defaultdict(list)
    for record in found.journals:
        if record.kind.by_recency and record.live:
            listings[record.address.scope, record.address.kind].append(record)
    for (scope, kind), records in listings.items():
        key = scope.order_hints(kind)
        trashed = sum(_is_trashed(notes.latest(record.address)) for record in records)
        is_new = (scope, kind) not in found.order_hints or any(
            r.address in touched for r in records
        )
        is_large = mine(key) and len(records) * workers > recency.FEW
        if is_large or (is_new and trashed > _FEW_TRASHED):
            work.attempt(key, partial(renew, scope, kind, records))


def _is_trashed(note: Note | None) -> bool:
    return note is not None and not note.state.exists


def renew_own_hints(
    work: Work, found: Inventory, notes: Notes, mine: Callable[[str], bool], workers: int
) -> None:
    """Have each kind write the hints that it lacks, and renew those whose records have changed.

    One of several workers cannot tell whether the others' records have changed, so it renews.
    """
    due: dict[tuple[Scope, JournalKind], None] = {}
    for record in found.journals:
        scope, kind = record.address.scope, record.kind
        stored = found.order_hints.get((scope, kind.folder))
        if stored and stored.size:
            if workers > 1 or notes.changed(record.address):
                due[scope, kind] = None
        elif kind.needs_hints(record):
            due[scope, kind] = None

    def renew(place: tuple[Scope, JournalKind]) -> None:
        scope, kind = place
        if mine(key := scope.order_hints(kind.folder)):
            work.attempt(key, partial(kind.write_hints, work.engine, scope))

    list(work.engine.runtime.stream(renew, due, ahead=8))
