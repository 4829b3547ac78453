"""Deleting all that a scope holds, whatever its age, and leaving erasure marks that say so."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from s3store import names
from s3store.buckets.base import Listed, NoSpace
from s3store.catalog import cleanup
from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, ListedObjects, TrashedObject, Verdict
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
    """The records that a copy or an import must delete from a scope, because they were erased."""

    journals: dict[names.Address, float] = field(default_factory=dict)
    """The journals, each with the time of its last write. One that is written after that stays."""
    trash: dict[names.Address, set[str]] = field(default_factory=dict)
    """For journals that stay, the ids of the entries to delete from their trash."""
    objects: set[str] = field(default_factory=set)
    """For plain records, the keys of their heads and of items in their trash."""


class Cleared(NamedTuple):
    """What `clear` did."""

    report: EraseReport
    held: dict[names.Address, Hold]
    """The records that a hold kept, with slugs for the names of their scopes."""
    last_created: float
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
    report, held, last_created = clear(work)

    def note_spared(address: names.Address) -> None:
        """Note in a held replica that it outlived this erasure, so that copies go on taking it."""
        note = partial(origin.note_after, erasures=[erasure.id])
        work.attempt(address.head, partial(Journal(engine, address).maintain, note))

    list(engine.runtime.stream(note_spared, (a for a in held if a.kind in names.JOURNALS)))
    state = State.BEGUN if work.failures() else State.DONE
    ended = erasure._replace(until=max(erasure.until, last_created), state=state)
    work.attempt(scope.erasures, partial(ended.mark, engine, scope))
    return replace(report, failures=work.failures())


def clear(
    work: Work, only: Doomed | None = None, *, before: float | None = None, dry_run: bool = False
) -> Cleared:
    """Delete all in the work's scope that is not on hold, or `only` some of it, and all garbage.

    With `before`, uploads and saves that began after that time are left to their writers.
    """
    return _Clearing(work, only, before, dry_run).run()


class _Clearing:
    """One call of `clear`."""

    def __init__(self, work: Work, only: Doomed | None, before: float | None, dry_run: bool):
        self._work, self._client = work, work.engine.client
        self._only, self._before, self._dry_run = only, before, dry_run
        self._remover, self._held_scopes = Remover(work, dry_run), holds.HeldScopes(work)
        self._held: dict[names.Address, Hold] = {}
        self._creation_times = [0.0]

    def run(self) -> Cleared:
        work, remover, before = self._work, self._remover, self._before
        with work.deleting():
            # A scope's policy records the scope's name, so it goes too. The root's policy has no
            # name in it, and stays.
            root_policy = policy_address(names.ROOT)
            found = work.take(lambda key, owner: owner != root_policy)
            self._held_scopes.find(found.journals)
            verdict = Verdict(before or self._client.now(), by_age=False)
            for _ in work.each(self._clear_journal, found.journals):
                work.advance()
            remover.discard(entry.key for entry in found.notes)
            remover.flush()
            self._empty_hints(found.order_hints.values())
            self._clear_plain(found.plain_records, verdict)
            remover.abort_uploads(min_age=max(self._client.now() - before, 0) if before else 0)
            if not self._dry_run:
                cleanup.after_erase(work)
        held = work.named(self._held.values())
        report = EraseReport(**remover.totals(), held=held, existed=bool(found.records))
        log.info("erase: %s; %d held, %d failures", report.counts, len(held), len(report.failures))
        return Cleared(report, self._held, max(self._creation_times))

    def _clear_journal(self, record: ListedJournal) -> None:
        """Delete the journal, or its doomed trash. One that stays is swept."""
        remover = self._remover
        if self._only and record.address in self._only.trash:
            remover.empty_journal_trash(record, self._why_entry)
        else:
            is_deleted = record.live and remover.remove_journal(record, self._why_journal)
            if record.objects and not is_deleted:
                plan = partial(sweep.plan, listed=record.objects, min_age=0)
                planned = self._work.read(record.address, plan)
                remover.sweep_journal(record, record.address.slug, planned)
        self._work.forget(record.address)

    def _why_journal(self, view: View) -> Expiry | None:
        """The reason to delete the journal as of this head, or None if it must stay."""
        if self._only and self._only.journals.get(view.address) != view.head.written:
            return None
        if self._note_hold(view):
            return None
        self._creation_times.append(origin.created(view))
        return Expiry("erase", _REASON)

    def _why_entry(self, view: View, entry: trash.Entry) -> str | None:
        """The reason to delete one entry of the journal's trash, or None if it must stay."""
        self._work.learn(view.head.scope)
        is_doomed = self._only and entry.id in self._only.trash[view.address]
        return _IN_TRASH if is_doomed and not self._note_hold(view) else None

    def _note_hold(self, view: View) -> bool:
        """Note for the report whether a hold keeps the journal as of this head, and return that."""
        address = view.address
        if hold := view.head.hold or self._held_scopes.covering(address.scope):
            self._held[address] = holds.describe(view, hold, tuple(address.scope.slugs))
        else:
            self._held.pop(address, None)  # An earlier attempt at the commit may have met one.
        return hold is not None

    def _empty_hints(self, listed: Iterable[Listed]) -> None:
        """Overwrite the hints with nothing, since no IAM policy allows a delete under `heads/`."""
        for hints in listed:
            if hints.size and not self._dry_run:
                self._work.attempt(hints.key, partial(self._client.put, hints.key, b""))

    def _clear_plain(self, records: list[ListedObjects], verdict: Verdict) -> None:
        """Delete the plain records and their trash, except in the scopes that are on hold."""

        def why(record: ListedObjects) -> tuple[str, Verdict] | None:
            return (_REASON, verdict) if self._is_doomed(record.entries[-1]) else None

        def why_trashed(record: ListedObjects, item: TrashedObject) -> str | None:
            return _IN_TRASH if self._is_doomed(item.object) else None

        free = [record for record in records if not self._note_scope_hold(record)]
        self._creation_times += (r.kind.version(r.entries[-1])[0] for r in free if r.live)
        self._remover.remove_plain(free, why)
        self._remover.empty_plain_trash(free, why_trashed)

    def _note_scope_hold(self, record: ListedObjects) -> bool:
        """Like `_note_hold`, for a plain record, which only its scope's hold can keep."""
        address = record.address
        content = [*record.trash, record.entries[-1]] if record.live else record.trash
        hold = self._held_scopes.covering(address.scope)
        if hold and any(map(self._is_doomed, content)):
            what = tuple(address.scope.slugs), record.kind.name, address.slug
            self._held[address] = Hold(*what, moment(hold.since), hold.reason)
        return hold is not None

    def _is_doomed(self, entry: Listed) -> bool:
        return self._only is None or entry.key in self._only.objects
