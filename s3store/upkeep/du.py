"""Sizes by scope and collection, from a listing and the heads of the records in the trash."""

from collections import defaultdict
from collections.abc import Sequence

from s3store import names
from s3store.buckets.base import Listed
from s3store.collections.kinds import ListedJournal
from s3store.collections.policy import PolicyKind
from s3store.journal.engine import Engine
from s3store.journal.head import TRASH
from s3store.upkeep import inventory
from s3store.upkeep.reports import Usage
from s3store.upkeep.work import Work


def du(engine: Engine, scope: names.Scope) -> list[Usage]:
    """Do the work of `Archive.du`."""
    inventory.require_archive(engine)
    engine.runtime.drain()
    work = Work(engine, scope)
    found = work.take()
    work.learn_all(found)
    rows: dict[tuple[names.Scope, str], list[int]] = defaultdict(lambda: [0, 0, 0])

    def add(scope: names.Scope, folder: str, records: int, entries: Sequence[Listed]) -> None:
        row, figures = rows[scope, folder], (records, len(entries), sum(e.size for e in entries))
        row[:] = map(sum, zip(row, figures, strict=True))

    def is_trashed(record: ListedJournal) -> bool:
        try:
            return work.read(record.address, lambda view: view.head.has_trash and not view.exists)
        finally:
            work.forget(record.address)

    unsure = [record for record in found.journals if record.may_be_trashed]
    answers = zip(unsure, work.each(is_trashed, unsure), strict=True)
    trashed = {record.address for record, answer in answers if answer}
    for address, record in (found.records | found.derived).items():
        if record.entries:
            add(
                address.scope,
                TRASH if address in trashed else address.kind,
                record.live,
                record.entries,
            )
        if record.trash:
            add(address.scope, TRASH, 1, record.trash)
    for place, entry in found.order_hints.items():
        add(*place, 0, [entry])
    for entry in found.notes + found.copy_notes:
        add(names.Scope(entry.key.rpartition("notes/")[0]), PolicyKind.folder, 0, [entry])
    return sorted(Usage(work.path(s.slugs), name, *row) for (s, name), row in rows.items())
