"""Deleting all that a scope holds, whatever its age."""

from functools import partial

from s3store import names
from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, Verdict
from s3store.collections.policy import policy_address
from s3store.journal import sweep
from s3store.journal.engine import Engine
from s3store.journal.view import View
from s3store.upkeep import inventory, retention
from s3store.upkeep.removal import Remover
from s3store.upkeep.reports import EraseReport, Hold
from s3store.upkeep.work import Work, log

_REASON = "erased"


def erase(engine: Engine, scope: names.Scope, *, dry_run: bool, progress: Progress) -> EraseReport:
    """Do the work of `Archive.erase`."""
    work = Work(engine, scope, progress)
    remover = Remover(work, dry_run)
    held: dict[names.Address, Hold] = {}

    def why(view: View) -> str | None:
        if view.head.hold:
            slugs = tuple(view.address.scope.slugs)
            held[view.address] = retention.describe_hold(view, view.head.hold, slugs)
            return None
        held.pop(view.address, None)
        return _REASON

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
        verdict = Verdict(engine.client.now(), by_age=False)
        for _ in work.each(remove, found.journals):
            work.advance()
        remover.discard(entry.key for entry in found.notes)
        remover.flush()
        for hints in found.order_hints.values():
            # The hints are emptied, since no IAM policy allows a delete under `heads/`.
            if hints.size and not dry_run:
                work.attempt(hints.key, partial(engine.client.put, hints.key, b""))
        remover.others(found.others, lambda _: (_REASON, verdict))
        remover.uploads(min_age=0)
    report = EraseReport(**remover.totals(), held=work.named(held.values()))
    log.info("erase: %s; %d held, %d failures", report.counts, len(held), len(report.failures))
    return report
