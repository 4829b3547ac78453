"""The retention job: expire what the stored policy allows, and sweep up what nothing references.

It lists once, then takes records in batches: plan, then execute. A dry run only leaves out the
writes. A plan is never trusted: each commit judges the head that it replaces (invariant 5).
"""

import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self

from s3store import names, units
from s3store.buckets.base import PAGE
from s3store.collections import kinds
from s3store.collections.files import Progress
from s3store.collections.kinds import JournalKind, ListedJournal, ListedObjects
from s3store.collections.policy import Policy, PolicyKind, policy_address
from s3store.errors import InvalidValueError, LeasedError
from s3store.journal import sweep
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.head import Head
from s3store.journal.journal import Journal
from s3store.journal.recency import version_of
from s3store.journal.view import View
from s3store.names import Scope
from s3store.upkeep import inventory, retention
from s3store.upkeep.citations import Citations, cited_kinds
from s3store.upkeep.notes import ExpiryState, Note, Notes, tag
from s3store.upkeep.order import renew_hints, renew_own_hints
from s3store.upkeep.removal import Remover, sealed_bytes
from s3store.upkeep.reports import GcReport
from s3store.upkeep.rules import Rules
from s3store.upkeep.work import Work, log

BATCH = 500
_STALE_NOTES = 30 * 86_400


class Shard(NamedTuple):
    """One worker's share of a pass."""

    number: int
    of: int

    @classmethod
    def parse(cls, shard: tuple[int, int] | str | None) -> Self:
        """The shard that a user gave. None is the whole."""
        if shard is None:
            return cls(0, 1)
        text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:/|of)\s*([0-9]{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise InvalidValueError(
                f"{text!r:.40} is not a shard. Give I/N, counting from 0: 0/4 to 3/4 for 4 workers."
            )
        return cls(int(match[1]), int(match[2]))

    def owns(self, key: str) -> bool:
        """Whether the record or upload with this key is this worker's."""
        return self.of == 1 or zlib.crc32(key.encode()) % self.of == self.number


@dataclass(frozen=True, slots=True)
class _Plan:
    """What reading one journal showed."""

    record: ListedJournal
    id: str
    expired: bool
    trimmable: int
    trimmable_bytes: int
    sweep: sweep.Sweep
    dead_bytes: int
    lapsed: bool
    """Nothing is left in the head but a lease that ran out, and with it the record's id."""

    @property
    def tidies(self) -> bool:
        return bool(self.trimmable or self.lapsed or self.sweep.garbage or self.sweep.dirty)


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
    policy = work.attempt(
        policy_address(scope).head, partial(retention.nearest_policy, engine, scope)
    )
    if policy is None:
        inventory.require_archive(engine)
    if not dry_run:
        engine.prepare_to_write()
    remover = Remover(work, dry_run)
    with work.deleting():
        _Pass(work, remover, policy or Policy(), share, seconds, dry_run).run()
    report = GcReport(**remover.totals())
    verb = "would remove" if dry_run else "removed"
    log.info(
        "gc %s %s, %d bytes; %d failures", verb, report.counts, report.bytes, len(report.failures)
    )
    return report


class _Pass:
    def __init__(
        self,
        work: Work,
        remover: Remover,
        policy: Policy,
        shard: Shard,
        min_age: float,
        dry_run: bool,
    ) -> None:
        self._work, self._engine = work, work.engine
        self._shard, self._min_age, self._dry_run = shard, min_age, dry_run
        self._remover = remover
        self._notes = Notes(work.engine.client, work.scope.notes(*shard))
        self._rules = Rules(work, self._notes, policy)
        expire = (lambda run: True) if dry_run else self._expire
        self._citations = Citations(work, self._notes, self._rules, expire)
        self._touched: set[names.Address] = set()

    def run(self) -> None:
        work, rules = self._work, self._rules
        found = work.take(self._wanted)
        if any(entry.key == self._notes.key for entry in found.notes):
            self._notes.load()
        rules.find(found.journals)

        mine = [record for record in found.journals if self._shard.owns(record.address.head)]
        runs = [record for record in found.journals if record.kind.links and record.live]
        work.expect(len(mine) + len(found.others))
        citable = cited_kinds()
        self._tend([r for r in mine if r.address.kind not in citable], set(), BATCH)
        # Each of these batches lists the runs again. Growing with them keeps the pass linear.
        cited, batch = self._citations.noted(runs), max(BATCH, len(runs) // 10)
        self._tend([r for r in mine if r.address.kind in citable], cited, batch)
        self._tend_others(found.others)
        self._remover.uploads(self._min_age, self._shard.owns)

        if not self._dry_run:
            renew_hints(work, found, self._notes, self._touched, self._shard.owns, self._shard.of)
            renew_own_hints(work, found, self._notes, self._shard.owns, self._shard.of)
            work.attempt(self._notes.key, self._notes.save)
            self._remover.discard(
                entry.key
                for entry in found.notes
                if names.notes_workers(entry.key) != self._shard.of
                and entry.modified < rules.began - _STALE_NOTES
            )
            self._remover.flush()

    def _wanted(self, key: str, address: names.Address | None) -> bool:
        """Whether this worker needs the key: its shard's, hints, policies, and heads that cite."""
        if address is None:
            return True
        kind = kinds.of(address)
        cites = isinstance(kind, JournalKind) and kind.links
        shared = (cites or isinstance(kind, PolicyKind)) and key == address.head
        return shared or self._shard.owns(kind.key(address))

    def _tend_others(self, records: list[ListedObjects]) -> None:
        rules = self._rules
        rules.confirm(record.address.scope for record in records if rules.verdict(record))
        due = [record for record in records if rules.verdict(record)]
        rest = [record for record in records if not rules.verdict(record)]
        for start in range(0, len(due), PAGE):
            rules.refresh(record.address.scope for record in due[start : start + PAGE])
            self._remover.others(due[start : start + PAGE], rules.verdict)
        self._remover.others(rest, lambda record: None)

    def _tend(self, records: list[ListedJournal], cited: set[str], batch: int) -> None:
        work = self._work
        pending = [record for record in records if not self._settled(record, cited)]
        work.advance(len(records) - len(pending))
        self._rules.confirm(record.address.scope for record in pending)
        for start in range(0, len(pending), batch):
            taken = pending[start : start + batch]
            plans = {plan.record.address: plan for plan in work.each(self._plan, taken) if plan}
            self._rules.refresh(a.scope for a, p in plans.items() if p.expired or p.trimmable)
            spared = self._citations.spared([p.record.address for p in plans.values() if p.expired])
            execute = partial(self._execute, plans, spared)
            work.advance(len(taken) - len(plans))
            busy = [plan.record for plan in plans.values()]
            for record, _ in zip(busy, work.each(execute, busy), strict=True):
                work.forget(record.address)
                work.advance()
            self._remover.flush()

    def _settled(self, record: ListedJournal, cited: set[str]) -> bool:
        """Whether it is known without a read that there is nothing to do."""
        address, trimming = record.address, self._rules.trimming(record.address)
        if not record.objects and (not record.live or isinstance(record.kind, PolicyKind)):
            return True
        note = self._notes.get(record)
        if note is None or not note.accounts_for(record):
            return False
        due = trimming and note.needs(trimming, self._rules.began)
        if due and not self._rules.protected(note.state):
            return False
        return not self._rules.expiry(address, note.state) or tag(address) in cited

    def _plan(self, record: ListedJournal) -> _Plan | None:
        address, min_age = record.address, self._min_age
        if record.head and not record.live:
            # What a delete left behind is not some writer's upload, so it need not wait.
            deleted = record.head.modified
            min_age = 0 if any(entry.modified <= deleted for entry in record.objects) else min_age

        def plan(view: View) -> _Plan:
            head, state = view.head, ExpiryState.of(view)
            free = not self._rules.protected(state)
            expired = bool(view.facts and self._rules.expiry(address, state))
            stays = view.facts and not expired
            trimming = self._rules.trimming(address) if stays and free else None
            note = Note.of(view, version_of(record.head), trimming)
            if record.live:
                self._notes.put(address, note)
            trimmed, after = 0, head
            if trimming and note.needs(trimming, self._engine.client.now()):
                trial = Draft(head, view.segments, head.epoch, {})
                trimmed, after = trimming.apply(trial), trial.finish() or head
            swept = sweep.plan(view, record.objects, min_age)
            # Rows are compressed together, so the bytes of some are known only in proportion.
            stored = sealed_bytes(view) + (record.head.size if record.head else 0)
            ratio = stored / max(_weight(head) + swept.dead_bytes, 1)
            freed = max(round((_weight(head) - _weight(after)) * ratio), 0)
            lapsed = bool(head.lease) and free and not view.facts
            dead = round(swept.dead_bytes * ratio)
            return _Plan(record, view.id, expired, trimmed, freed, swept, dead, lapsed)

        planned = self._work.read(address, plan)
        if planned.expired or planned.tidies:
            return planned
        self._work.forget(address)
        return None

    def _execute(
        self, plans: dict[names.Address, _Plan], spared: set[str], record: ListedJournal
    ) -> None:
        plan = plans[record.address]
        if plan.expired and tag(record.address) not in spared and self._expire(record):
            return
        journal = Journal(self._engine, record.address)
        self._remover.garbage(record, plan.id, plan.sweep, plan.dead_bytes)
        trimmed = plan.trimmable
        if not self._dry_run and plan.tidies:
            trimmed = 0
            with suppress(LeasedError):  # Any commit removes a lease that has run out.
                trimmed = journal.commit(self._trim) if plan.trimmable or plan.lapsed else 0
            self._note_changed(journal)
        if trimmed and (trimming := self._rules.trimming(record.address)):
            scope, reason = record.address.scope, trimming.reason(trimmed)
            self._remover.report(scope, record.kind.folder, plan.id, reason, plan.trimmable_bytes)

    def _expire(self, record: ListedJournal) -> bool:
        def why(view: View) -> str | None:
            return self._rules.expiry(view.address, ExpiryState.of(view))

        with suppress(LeasedError):
            if self._remover.journal(record, why):
                if not self._dry_run:
                    self._notes.drop(record.address)
                return True
        return False

    def _trim(self, draft: Draft) -> int:
        trimming = self._rules.trimming(draft.address)
        if not (trimming and draft.facts) or self._rules.protected(ExpiryState.of(draft)):
            return 0
        draft.by_user = False  # So that the record keeps its age and its format.
        trimmed = trimming.apply(draft)
        draft.wants_purge = trimmed > 0
        return trimmed

    def _note_changed(self, journal: Journal) -> None:
        """Note the head that this pass has just committed, or the next would read it again."""
        address = journal.address
        self._touched.add(address)
        self._notes.drop(address)
        stored = self._engine.cache.get(address.head)
        if stored and stored.head.facts:
            note = partial(Note.of, version=stored.etag, trimming=self._rules.trimming(address))
            self._notes.put(address, journal.read(note, listed_etag=stored.etag))


def _weight(head: Head) -> int:
    """The weight of the live rows, before compression."""
    return sum(
        contents.inline.weight + sum(s.weight for s in contents.segments) - contents.dead
        for contents in head.sections.values()
    )


def _seconds(min_age: timedelta | str) -> float:
    """`min_age` in seconds. Unlike an age in a policy it may be zero, as no data depends on it."""
    if min_age == timedelta(0) or re.fullmatch(r"\s*0+\s*[a-z]*\s*", str(min_age), re.IGNORECASE):
        return 0.0
    age = units.parse_duration(min_age)
    return age.total_seconds() if age else float("inf")
