"""The retention job: expire what the stored policy allows, empty the trash, and sweep up garbage.

It lists once, then plans and executes for a batch of records at a time. A dry run leaves out the
writes. A plan may be out of date, so each commit judges the head that it replaces (invariant 5).
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from s3store import names, units
from s3store.buckets.base import PAGE
from s3store.catalog import cleanup
from s3store.collections import kinds
from s3store.collections.files import Progress
from s3store.collections.kinds import (
    JournalKind,
    Kind,
    ListedJournal,
    ListedObjects,
    ListedRecord,
    TrashedObject,
)
from s3store.collections.policy import KEEP_ALL, Policy, PolicyKind
from s3store.collections.scope_holds import ScopeHoldKind
from s3store.errors import CorruptError, LeasedError
from s3store.journal import sweep, trash
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.recency import version_of
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.upkeep import inventory, restoring, retention
from s3store.upkeep.citations import Citations, cited_kinds
from s3store.upkeep.inventory import Inventory
from s3store.upkeep.notes import ExpiryState, Note, Notes, tag
from s3store.upkeep.order import renew_kinds_hints, renew_recency_hints
from s3store.upkeep.removal import Expiry, Remover, sealed_bytes
from s3store.upkeep.reports import GcReport
from s3store.upkeep.rules import EmptyingRules, Rules
from s3store.upkeep.shards import WHOLE, Shard
from s3store.upkeep.work import Work, log

BATCH = 500
_STALE_NOTES = 30 * 86_400
_Chosen = Callable[[ListedRecord[Kind]], bool]


@dataclass(frozen=True, slots=True)
class _Plan:
    """What reading one journal showed."""

    record: ListedJournal
    id: str
    expired: bool
    overdue: bool
    """Whether something in its trash is due to be deleted."""
    restorable: trash.Entry | None
    """What would bring the record back, if only the trash has it."""
    trimmable: int
    """How many checkpoints or memories are due to be removed from within it."""
    trimmable_bytes: int
    sweep: sweep.Sweep
    dead_bytes: int
    lapsed: bool
    """Whether the head has only a lease that ran out. It shows the record's id, so it must go."""
    hides_trash: bool
    """Whether it has trash that a listing does not show, because release 0.1.0 wrote the head."""

    @property
    def removes(self) -> bool:
        """Whether executing the plan removes any of a user's content."""
        return bool(self.expired or self.overdue or self.trimmable)

    @property
    def ends_record(self) -> bool:
        """Whether a run that cites the record would miss it afterwards."""
        return bool(self.expired or (self.overdue and self.restorable))

    @property
    def tidies(self) -> bool:
        """Whether executing the plan commits to a journal that is to stay."""
        return any(
            (self.trimmable, self.lapsed, self.hides_trash, self.sweep.garbage, self.sweep.dirty)
        )


def gc(
    engine: Engine,
    scope: Scope,
    dry_run: bool,
    shard: tuple[int, int] | str | None,
    min_age: timedelta | str,
    progress: Progress,
) -> GcReport:
    """Do the work of `Archive.gc`."""
    share, seconds = Shard.parse(shard), _seconds(min_age)
    work = Work(engine, scope, progress)
    return _run(work, None, share, seconds, dry_run)


def empty_trash(
    engine: Engine,
    scope: Scope,
    wanted: Callable[[Address], bool],
    dry_run: bool,
    progress: Progress,
) -> GcReport:
    """Do the work of `Trash.empty`: a pass over the wanted records that have trash."""

    def chosen(record: ListedRecord[Kind]) -> bool:
        return record.may_have_trash and wanted(record.address)

    work = Work(engine, scope, progress)
    return _run(work, chosen, WHOLE, math.inf, dry_run)


def _run(
    work: Work, emptied: _Chosen | None, shard: Shard, min_age: float, dry_run: bool
) -> GcReport:
    """Make a whole pass, or else only empty the trash of the records that `emptied` chooses."""
    policy = retention.policy_or_keep_all(work, work.scope)
    if policy in (Policy(), KEEP_ALL):  # Any other proves that there is an archive.
        inventory.require_archive(work.engine)
    if not dry_run:
        work.engine.prepare_to_write()
    remover = Remover(work, dry_run, reads_ids=dry_run)
    notes = Notes(work.engine, work.scope.notes(*shard))
    with work.deleting():
        rules = (EmptyingRules if emptied else Rules)(work, notes, policy)
        job = _Pass(work, remover, notes, rules, shard, min_age, dry_run)
        found = job.run(emptied or (lambda record: True))
        if not emptied:
            job.finish(found)
        if not dry_run:
            cleanup.after_gc(work, found, shard)
    report = GcReport(**remover.totals())
    verb = "would remove" if dry_run else "removed"
    log.info(
        "gc %s %s, %d bytes; %d failures", verb, report.counts, report.bytes, len(report.failures)
    )
    return report


class _Pass:
    """One pass over a shard. As in `citations`, "run" stands for any record that cites another."""

    def __init__(
        self,
        work: Work,
        remover: Remover,
        notes: Notes,
        rules: Rules,
        shard: Shard,
        min_age: float,
        dry_run: bool,
    ) -> None:
        self._work, self._engine = work, work.engine
        self._shard, self._min_age, self._dry_run = shard, min_age, dry_run
        self._remover = remover
        self._notes, self._rules = notes, rules
        expire = (lambda run: True) if dry_run else self._expire
        self._citations = Citations(work, notes, rules, expire)
        self._changed: set[Address] = set()
        self._trashed: list[ListedJournal] = []

    def run(self, chosen: _Chosen) -> Inventory:
        """Apply the rules to the chosen records of the shard. Returns the listing."""
        work, rules = self._work, self._rules
        found = work.take(self._wanted)
        if any(entry.key == self._notes.key for entry in found.notes):
            self._notes.load()
        rules.find(found.journals)

        mine = [r for r in found.journals if self._shard.owns(r.address.head) and chosen(r)]
        plain = [record for record in found.plain_records if chosen(record)]
        runs = [record for record in found.journals if record.kind.cited_folders and record.live]
        work.expect(len(mine) + len(plain))
        citable = cited_kinds()
        self._process_journals([r for r in mine if r.address.kind not in citable], BATCH)
        # Each batch of these lists the runs again. Larger batches for more runs keep that linear.
        cited, batch = [r for r in mine if r.address.kind in citable], max(BATCH, len(runs) // 10)
        for also_cites in True, False:  # A thread is judged before the conversation that it keeps.
            self._citations.note(runs)
            self._process_journals(
                [r for r in cited if bool(r.kind.cited_folders) == also_cites], batch
            )
        self._restore_cited()
        self._process_plain(plain)
        return found

    def finish(self, found: Inventory) -> None:
        """Abort old uploads, and leave the hints and notes that only a whole pass can."""
        work, rules = self._work, self._rules
        self._remover.abort_uploads(self._min_age, self._shard.owns)
        if not self._dry_run:
            renew_recency_hints(work, found, self._notes, self._changed, self._shard)
            renew_kinds_hints(work, found, self._notes, self._shard)
            work.attempt(self._notes.key, self._notes.save)
            self._remover.discard(
                entry.key
                for entry in found.notes
                if names.notes_workers(entry.key) != self._shard.of
                and entry.modified < rules.began - _STALE_NOTES
            )
            self._remover.flush()

    def _wanted(self, key: str, address: Address | None) -> bool:
        """Whether this shard needs the key.

        Beside its own records it needs all hints, policies and scope holds, and the heads of runs.
        """
        if address is None:
            return True
        kind = kinds.of(address)
        cites = isinstance(kind, JournalKind) and kind.cited_folders
        shared = (cites or isinstance(kind, PolicyKind | ScopeHoldKind)) and key == address.head
        return shared or self._shard.owns(kind.key(address))

    def _process_plain(self, records: list[ListedObjects]) -> None:
        rules = self._rules

        def overdue(record: ListedObjects, item: TrashedObject) -> str | None:
            return rules.overdue(record.address, item.kept)

        rules.confirm(r.address.scope for r in records if r.trash or rules.verdict(r))
        rules.refresh(record.address.scope for record in records if record.trash)
        self._remover.empty_plain_trash(records, overdue)
        due = [record for record in records if rules.verdict(record)]
        rest = [record for record in records if not rules.verdict(record)]
        for start in range(0, len(due), PAGE):
            rules.refresh(record.address.scope for record in due[start : start + PAGE])
            self._remover.remove_plain(due[start : start + PAGE], rules.verdict)
        self._remover.remove_plain(rest, lambda record: None)

    def _process_journals(self, records: list[ListedJournal], batch: int) -> None:
        work = self._work
        pending = [record for record in records if not self._needs_nothing(record)]
        work.advance(len(records) - len(pending))
        self._rules.confirm(record.address.scope for record in pending)
        for start in range(0, len(pending), batch):
            taken = pending[start : start + batch]
            plans = {plan.record.address: plan for plan in work.each(self._plan, taken) if plan}
            self._rules.refresh(address.scope for address, plan in plans.items() if plan.removes)
            spared = self._citations.spared([a for a, plan in plans.items() if plan.ends_record])
            execute = partial(self._execute, plans, spared)
            work.advance(len(taken) - len(plans))
            busy = [plan.record for plan in plans.values()]
            for record, _ in zip(busy, work.each(execute, busy), strict=True):
                work.forget(record.address)
                work.advance()
            self._remover.flush()

    def _restore_cited(self) -> None:
        """Bring back what this pass has trashed, if a run has begun to cite it meanwhile."""
        self._citations.spared(record.address for record in self._trashed)
        list(self._work.each(self._restore, filter(self._is_cited, self._trashed)))

    def _is_cited(self, record: ListedJournal) -> bool:
        return tag(record.address) in self._citations.cited

    def _needs_nothing(self, record: ListedJournal) -> bool:
        """Whether the listing and the notes show, without a read, that there is nothing to do."""
        address, rules = record.address, self._rules
        if not record.objects and (not record.live or isinstance(record.kind, PolicyKind)):
            return True
        note = self._notes.get(record)
        if note is None or not note.accounts_for(record):
            return False
        state, trimming = note.state, rules.trimming(address)
        due = trimming and state.exists and note.needs(trimming, rules.began)
        if (due or rules.overdue(address, state.trashed)) and not rules.protected(address, state):
            return False
        return state.exists if self._is_cited(record) else not rules.expiry(address, state)

    def _plan(self, record: ListedJournal) -> _Plan | None:
        """Read the journal and note it. Returns what to do to it, or None for nothing."""
        address, min_age, rules = record.address, self._min_age, self._rules
        if record.head and not record.live:
            # What a delete left behind is not some writer's upload, so it need not wait.
            deleted = record.head.modified
            min_age = 0 if any(entry.modified <= deleted for entry in record.objects) else min_age

        def plan(view: View) -> _Plan:
            head, state = view.head, rules.state(view)
            free = not rules.protected(address, state)
            expired = bool(view.facts and rules.expiry(address, state))
            trimming = rules.trimming(address) if view.facts and free and not expired else None
            note = Note.of(view, version_of(record.head), trimming, state)
            if record.live:
                self._notes.put(address, note)
            trimmed, after = 0, head
            if trimming and note.needs(trimming, self._engine.client.now()):
                trial = Draft.trial(view)
                trimmed, after = trimming.apply(trial), trial.finish() or head
            swept = sweep.plan(view, record.objects, min_age)
            # Rows are compressed together, so the bytes of some are known only in proportion.
            stored = sealed_bytes(view) + (record.head.size if record.head else 0)
            ratio = stored / max(head.weight + swept.dead_bytes, 1)
            return _Plan(
                record=record,
                id=view.id,
                expired=expired,
                overdue=free and bool(rules.overdue(address, state.trashed)),
                restorable=restoring.restorable(view),
                trimmable=trimmed,
                trimmable_bytes=max(round((head.weight - after.weight) * ratio), 0),
                sweep=swept,
                dead_bytes=round(swept.dead_bytes * ratio),
                lapsed=bool(head.lease) and free and not view.facts,
                hides_trash=head.format == 1 and head.has_trash and not record.may_have_trash,
            )

        planned = self._work.read(address, plan)
        if planned.removes or planned.tidies or (planned.restorable and self._is_cited(record)):
            return planned
        self._work.forget(address)
        return None

    def _execute(
        self, plans: dict[Address, _Plan], spared: set[str], record: ListedJournal
    ) -> None:
        """Carry out a journal's plan. `spared` has the `tag` of each record that a run may need."""
        plan, is_spared = plans[record.address], tag(record.address) in spared
        journal = Journal(self._engine, record.address)
        if plan.restorable and self._is_cited(record):
            if self._dry_run:
                self._remover.note_restored(record.address, plan.id, plan.restorable.size)
            else:
                self._restore(record)
            return
        if plan.overdue and not (plan.restorable and is_spared):
            with suppress(LeasedError):
                self._remover.empty_journal_trash(record, self._overdue)
        if plan.expired and not is_spared and self._expire(record):
            return
        self._remover.sweep_journal(record, plan.id, plan.sweep, plan.dead_bytes)
        trimmed = plan.trimmable
        if not self._dry_run and (plan.tidies or plan.overdue):
            if plan.hides_trash:
                journal.maintain(_write_again)
            trimmed, trim = 0, partial(self._trim, size=plan.trimmable_bytes)
            with suppress(LeasedError):  # Any commit removes a lease that has run out.
                trimmed = journal.commit(trim) if plan.trimmable or plan.lapsed else 0
            self._note_changed(record.address)
        if trimmed and (trimming := self._rules.trimming(record.address)):
            scope, reason = record.address.scope, trimming.reason(trimmed)
            size, trashed = plan.trimmable_bytes, self._rules.has_trash(scope)
            self._remover.report(scope, record.kind.folder, plan.id, reason, size, trashed)

    def _expire(self, record: ListedJournal) -> bool:
        """Expire the record if its present head is still due, and return whether it was."""

        def why(view: View) -> Expiry | None:
            return self._rules.expiry(view.address, self._rules.state(view))

        to_trash = self._rules.has_trash(record.address.scope)
        with suppress(LeasedError):
            if self._remover.remove_journal(record, why, to_trash):
                if not self._dry_run:
                    self._note_changed(record.address)
                    self._trashed += [record] * to_trash
                return True
        return False

    def _overdue(self, view: View, entry: trash.Entry) -> str | None:
        is_protected = self._rules.protected(view.address, ExpiryState.of(view, old=False))
        return None if is_protected else self._rules.overdue(view.address, entry.kept)

    def _restore(self, record: ListedJournal) -> None:
        with suppress(LeasedError):  # It stays in the trash for as long as the lease lasts.
            if done := restoring.cited(Journal(self._engine, record.address)):
                size = sum(entry.size for entry, _ in done.entries.values())
                self._remover.note_restored(record.address, done.view.id, size)
                self._note_changed(record.address)

    def _trim(self, draft: Draft, size: int) -> int:
        """Remove the checkpoints or memories that are due, and return how many."""
        address, rules = draft.address, self._rules
        trimming = rules.trimming(address)
        if not (trimming and draft.facts) or rules.protected(address, rules.state(draft)):
            return 0
        draft.by_user = False  # So that the record keeps its age and its format.
        trimmed = trimming.apply(draft)
        draft.wants_purge = trimmed > 0
        if trimmed and rules.has_trash(address.scope):
            before = View(draft.head, draft.segments)
            if part := kinds.of_journal(address).removed(before, draft):
                trash.put_part(draft, trimming.rule, part, trimming.reason(trimmed), size)
        return trimmed

    def _note_changed(self, address: Address) -> None:
        """Note the head that this pass has just committed, or the next would read it again."""
        self._changed.add(address)
        self._notes.drop(address)
        stored = self._engine.cache.get(address.head)
        if stored and (stored.head.facts or stored.head.has_trash):
            trimming = self._rules.trimming(address) if stored.head.facts else None
            note = partial(Note.of, version=stored.etag, trimming=trimming)
            with suppress(CorruptError):  # The next pass reads it, and reports the damage.
                journal = Journal(self._engine, address)
                self._notes.put(address, journal.read(note, listed_etag=stored.etag))


def _write_again(draft: Draft) -> None:
    """A change that has the head stored anew, at a size that tells a listing of its trash."""
    draft.wants_purge = True


def _seconds(min_age: timedelta | str) -> float:
    """`min_age` in seconds. Unlike an age in a policy it may be zero, as no data depends on it."""
    if min_age == timedelta(0) or re.fullmatch(r"\s*0+\s*[a-z]*\s*", str(min_age), re.IGNORECASE):
        return 0.0
    age = units.parse_duration(min_age)
    return age.total_seconds() if age else math.inf
