"""Deleting all that a scope holds, whatever its age."""

from functools import partial

from s3store import names
from s3store.catalog import cleanup
from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, ListedObjects, Verdict
from s3store.collections.policy import policy_address
from s3store.journal import sweep
from s3store.journal.engine import Engine
from s3store.journal.view import View
from s3store.units import moment
from s3store.upkeep import holds, inventory
from s3store.upkeep.removal import Expiry, Remover
from s3store.upkeep.reports import EraseReport, Hold
from s3store.upkeep.work import Work, log

_REASON = "erased"


def erase(engine: Engine, scope: names.Scope, *, dry_run: bool, progress: Progress) -> EraseReport:
    """Do the work of `Archive.erase`."""
    work = Work(engine, scope, progress)
    remover = Remover(work, dry_run)
    held: dict[names.Address, Hold] = {}
    held_scopes = holds.HeldScopes(work)

    def why(view: View) -> Expiry | None:
        if hold := view.head.hold or held_scopes.covering(view.address.scope):
            held[view.address] = holds.describe(view, hold, tuple(view.address.scope.slugs))
            return None
        held.pop(view.address, None)
        return Expiry("erase", _REASON)

    def is_free(record: ListedObjects) -> bool:
        address = record.address
        if (hold := held_scopes.covering(address.scope)) and (record.live or record.trash):
            what = tuple(address.scope.slugs), record.kind.name, address.slug
            held[address] = Hold(*what, moment(hold.since), hold.reason)
        return hold is None

    def remove(record: ListedJournal) -> None:
        if not (record.live and remover.journal(record, why)) and record.objects:
            planned = work.read(
                record.address, partial(sweep.plan, listed=record.objects, min_age=0)
            )
            remover.garbage(record, record.address.slug, planned)
        work.forget(record.address)

    inventory.require_archive(engine)
    if not dry_run:
        engine.prepare_to_write()
    with work.deleting():
        # A scope's policy records the scope's name, so it goes too. The root's policy has no name
        # in it, and stays.
        root_policy = policy_address(names.ROOT)
        found = work.take(lambda key, owner: owner != root_policy)
        held_scopes.find(found.journals)
        verdict = Verdict(engine.client.now(), by_age=False)
        for _ in work.each(remove, found.journals):
            work.advance()
        remover.discard(entry.key for entry in found.notes)
        remover.flush()
        for hints in found.order_hints.values():
            # The hints are emptied, since no IAM policy allows a delete under `heads/`.
            if hints.size and not dry_run:
                work.attempt(hints.key, partial(engine.client.put, hints.key, b""))
        others = [*filter(is_free, found.others)]
        remover.others(others, lambda _: (_REASON, verdict))
        remover.others_trash(others, lambda *_: f"in the trash, {_REASON}")
        remover.uploads(min_age=0)
        if not dry_run:
            cleanup.after_erase(work)
    report = EraseReport(
        **remover.totals(), held=work.named(held.values()), existed=bool(found.records)
    )
    log.info("erase: %s; %d held, %d failures", report.counts, len(held), len(report.failures))
    return report
