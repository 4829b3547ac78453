"""Deleting all that a scope holds, whatever its age, and leaving marks that say so."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from s3store import names
from s3store.buckets.base import Listed, NoSpace
from s3store.catalog import cleanup
from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, ListedObjects, Verdict
from s3store.collections.policy import policy_address
from s3store.journal import sweep, trash
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.units import moment
from s3store.upkeep import holds, inventory, origin
from s3store.upkeep.erasures import Erasure, State, before_erase
from s3store.upkeep.removal import Expiry, Remover
from s3store.upkeep.reports import EraseReport, Hold
from s3store.upkeep.work import Work, log

_REASON, _IN_TRASH = "erased", "in the trash, erased"


@dataclass
class Doomed:
    """The part of a scope that a copy erases at its destination."""

    journals: dict[names.Address, float] = field(default_factory=dict)
    """Each with the time of its last write. One that has been written since stays."""
    trash: dict[names.Address, set[str]] = field(default_factory=dict)
    """The entries to delete from the trash of other journals."""
    objects: set[str] = field(default_factory=set)
    """For records that are no journals, the keys of their heads and of items in their trash."""


class Cleared(NamedTuple):
    """What `clear` did."""

    report: EraseReport
    held: dict[names.Address, Hold]
    """The records that a hold kept, with slugs for the names of their scopes."""
    latest: float
    """When the newest of the deleted records was created."""


def erase(engine: Engine, scope: names.Scope, *, dry_run: bool, progress: Progress) -> EraseReport:
    """Do the work of `Archive.erase`."""
    for store_queued in () if dry_run else before_erase:
        store_queued(engine, scope)
    work = Work(engine, scope, progress)
    inventory.require_archive(engine)
    if dry_run:
        return clear(work, dry_run=True).report
    engine.prepare_to_write()
    # The first mark comes before any delete, so that no restore undoes an erase that was killed.
    # On a full disk it may fail, and the deletes make room for the second.
    erasure = Erasure.beginning(engine)
    with suppress(NoSpace):
        erasure.mark(engine, scope)
    report, held, latest = clear(work)

    def spare(address: names.Address) -> None:
        note = partial(origin.note_after, erasures=[erasure.id])
        work.attempt(address.head, partial(Journal(engine, address).maintain, note))

    list(engine.runtime.stream(spare, (a for a in held if a.kind in names.JOURNALS)))
    state = State.BEGUN if work.failures() else State.DONE
    ended = erasure._replace(until=max(erasure.until, latest), state=state)
    work.attempt(scope.erasures, partial(ended.mark, engine, scope))
    return replace(report, failures=work.failures())


def clear(
    work: Work, only: Doomed | None = None, *, before: float | None = None, dry_run: bool = False
) -> Cleared:
    """Delete all in the work's scope that is not on hold, or `only` some of it, and all garbage.

    With `before`, uploads and saves that began after that time are left to their writers.
    """
    engine, remover = work.engine, Remover(work, dry_run)
    held: dict[names.Address, Hold] = {}
    held_scopes = holds.HeldScopes(work)
    times = [0.0]

    def is_held(view: View) -> bool:
        if hold := view.head.hold or held_scopes.covering(view.address.scope):
            held[view.address] = holds.describe(view, hold, tuple(view.address.scope.slugs))
        else:
            held.pop(view.address, None)
        return hold is not None

    def why(view: View) -> Expiry | None:
        if (only and only.journals.get(view.address) != view.head.written) or is_held(view):
            return None
        times.append(origin.created(view))
        return Expiry("erase", _REASON)

    def why_entry(view: View, entry: trash.Entry) -> str | None:
        work.learn(view.head.scope)
        chosen = only and entry.id in only.trash[view.address]
        return _IN_TRASH if chosen and not is_held(view) else None

    def is_chosen(entry: Listed) -> bool:
        return only is None or entry.key in only.objects

    def is_free(record: ListedObjects) -> bool:
        address = record.address
        content = [*record.trash, *record.entries[-1:] * record.live]
        if (hold := held_scopes.covering(address.scope)) and any(map(is_chosen, content)):
            what = tuple(address.scope.slugs), record.kind.name, address.slug
            held[address] = Hold(*what, moment(hold.since), hold.reason)
        return hold is None

    def remove(record: ListedJournal) -> None:
        if only and record.address in only.trash:
            remover.journal_trash(record, why_entry)
        elif not (record.live and remover.journal(record, why)) and record.objects:
            planned = work.read(
                record.address, partial(sweep.plan, listed=record.objects, min_age=0)
            )
            remover.garbage(record, record.address.slug, planned)
        work.forget(record.address)

    with work.deleting():
        # A scope's policy records the scope's name, so it goes too. The root's policy has no name
        # in it, and stays.
        root_policy = policy_address(names.ROOT)
        found = work.take(lambda key, owner: owner != root_policy)
        held_scopes.find(found.journals)
        verdict = Verdict(before or engine.client.now(), by_age=False)
        for _ in work.each(remove, found.journals):
            work.advance()
        remover.discard(entry.key for entry in found.notes)
        remover.flush()
        for hints in found.order_hints.values():
            # The hints are emptied, since no IAM policy allows a delete under `heads/`.
            if hints.size and not dry_run:
                work.attempt(hints.key, partial(engine.client.put, hints.key, b""))
        others = [*filter(is_free, found.others)]
        times += (record.kind.version(record.entries[-1])[0] for record in others if record.live)
        remover.others(others, lambda r: (_REASON, verdict) if is_chosen(r.entries[-1]) else None)
        remover.others_trash(others, lambda _, item: _IN_TRASH if is_chosen(item.object) else None)
        remover.uploads(min_age=max(engine.client.now() - before, 0) if before else 0)
        if not dry_run:
            cleanup.after_erase(work)
    report = EraseReport(
        **remover.totals(), held=work.named(held.values()), existed=bool(found.records)
    )
    log.info("erase: %s; %d held, %d failures", report.counts, len(held), len(report.failures))
    return Cleared(report, held, max(times))
