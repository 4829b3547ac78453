"""Deciding when `gc` renews the hints that keep listings cheap."""

from collections import defaultdict
from collections.abc import Callable, Container
from functools import partial

from s3store.collections.kinds import JournalKind, ListedJournal
from s3store.journal import recency
from s3store.journal.head import written_by_user
from s3store.names import Address, Scope
from s3store.upkeep.inventory import Inventory
from s3store.upkeep.notes import Notes
from s3store.upkeep.work import Work


def renew_hints(
    work: Work,
    found: Inventory,
    notes: Notes,
    touched: Container[Address],
    mine: Callable[[str], bool],
    workers: int,
) -> None:
    """Renew the hints of each listing that has heads out of place, or that this pass `touched`.

    One of the workers sees to each listing, and judges it by its own share of the heads.
    """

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
            recency.write_hints(work.engine, scope, kind, all_heads=all_heads)

    listings: dict[tuple[Scope, str], list[ListedJournal]] = defaultdict(list)
    for record in found.journals:
        if record.kind.by_recency and record.live:
            listings[record.address.scope, record.address.kind].append(record)
    for (scope, kind), records in listings.items():
        if mine(key := scope.order_hints(kind)) and len(records) * workers > recency.FEW:
            work.attempt(key, partial(renew, scope, kind, records))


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
