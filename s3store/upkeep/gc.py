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
from s3store.collections import checkpoints
from s3store.collections._files import Progress
from s3store.errors import InvalidValueError, LeasedError
from s3store.journal import sweep
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.head import Head
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Kind, Scope
from s3store.upkeep import inventory, retention
from s3store.upkeep.citations import CITED, Citations
from s3store.upkeep.inventory import Stock
from s3store.upkeep.notes import Note, Notes, Standing, tag, version_of
from s3store.upkeep.policy import Policy
from s3store.upkeep.removal import Remover, counted, sealed_bytes
from s3store.upkeep.reports import GcReport
from s3store.upkeep.rules import Rules
from s3store.upkeep.work import Work, log

BATCH = 500
_STALE_NOTES = 30 * 86_400


class Shard(NamedTuple):
    number: int
    of: int

    @classmethod
    def parse(cls, shard: tuple[int, int] | str | None) -> Self:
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
        return self.of == 1 or zlib.crc32(key.encode()) % self.of == self.number


@dataclass(frozen=True, slots=True)
class _Plan:
    """What reading one journal showed."""

    stock: Stock
    id: str
    expired: bool
    prunable: int
    prunable_bytes: int
    sweep: sweep.Sweep
    dead_bytes: int
    lapsed: bool
    """Nothing is left in the head but a lease that ran out, and with it the record's id."""

    @property
    def tidies(self) -> bool:
        return bool(self.prunable or self.lapsed or self.sweep.garbage or self.sweep.dirty)


def gc(
    engine: Engine,
    scope: Scope,
    dry_run: bool,
    shard: tuple[int, int] | str | None,
    min_age: timedelta | str,
    progress: Progress,
) -> GcReport:
    share, seconds = Shard.parse(shard), _seconds(min_age)
    work = Work(engine, scope, progress)
    policy = work.attempt(
        retention.policy_address(scope).head, partial(retention.nearest_policy, engine, scope)
    )
    if policy is None:
        inventory.require_archive(engine)
    if not dry_run:
        engine.prepare_to_write()
    engine.runtime.drain()  # What this process is deleting anyway is not garbage.
    report = _Pass(work, policy or Policy(), share, seconds, dry_run).run()
    engine.runtime.drain()
    verb = "would remove" if dry_run else "removed"
    log.info(
        "gc %s %s, %d bytes; %d failures", verb, report.counts, report.bytes, len(report.failures)
    )
    return report


class _Pass:
    def __init__(
        self, work: Work, policy: Policy, shard: Shard, min_age: float, dry_run: bool
    ) -> None:
        self._work, self._engine = work, work.engine
        self._shard, self._min_age, self._dry_run = shard, min_age, dry_run
        self._remover = Remover(work, dry_run)
        self._notes = Notes(work.engine.client, work.scope.notes(*shard))
        self._rules = Rules(work, self._notes, policy)
        expire = (lambda run: True) if dry_run else self._expire
        self._citations = Citations(work, self._notes, self._rules, expire)

    def run(self) -> GcReport:
        work, rules = self._work, self._rules
        found = work.take(self._wanted)
        if any(entry.key == self._notes.key for entry in found.notes):
            self._notes.load()
        rules.find(found.journals)

        mine = [stock for stock in found.journals if self._shard.owns(stock.address.head)]
        runs = [stock for stock in found.journals if stock.address.kind is Kind.RUN and stock.live]
        work.expect(len(mine) + len(found.outputs))
        self._tend([s for s in mine if s.address.kind not in CITED], set(), BATCH)
        # Each of these batches lists the runs again. Growing with them keeps the pass linear.
        cited, batch = self._citations.noted(runs), max(BATCH, len(runs) // 10)
        self._tend([s for s in mine if s.address.kind in CITED], cited, batch)
        rules.confirm(copies.key.scope for copies in found.outputs if rules.output_expiry(copies))
        due = [copies for copies in found.outputs if rules.output_expiry(copies)]
        rest = [copies for copies in found.outputs if not rules.output_expiry(copies)]
        for start in range(0, len(due), PAGE):
            rules.refresh(copies.key.scope for copies in due[start : start + PAGE])
            self._remover.outputs(due[start : start + PAGE], rules.output_expiry)
        self._remover.outputs(rest, lambda copies: None)
        self._remover.uploads(self._min_age, self._shard.owns)

        if not self._dry_run:
            work.attempt(self._notes.key, self._notes.save)
            self._remover.discard(
                entry.key
                for entry in found.notes
                if names.notes_workers(entry.key) != self._shard.of
                and entry.modified < rules.began - _STALE_NOTES
            )
            self._remover.flush()
        return GcReport(**self._remover.totals())

    def _wanted(self, key: str, owner: names.Address | None) -> bool:
        """Every worker needs all policies, and the heads of all runs."""
        if owner is None:
            return bool(names.notes_workers(key)) or self._shard.owns(names.stem(key))
        shared = owner.kind in (Kind.POLICY, Kind.RUN) and key == owner.head
        return shared or self._shard.owns(owner.head)

    def _tend(self, stocks: list[Stock], cited: set[str], batch: int) -> None:
        work = self._work
        pending = [stock for stock in stocks if not self._settled(stock, cited)]
        work.advance(len(stocks) - len(pending))
        self._rules.confirm(stock.address.scope for stock in pending)
        for start in range(0, len(pending), batch):
            taken = pending[start : start + batch]
            plans = {plan.stock.address: plan for plan in work.each(self._plan, taken) if plan}
            self._rules.refresh(a.scope for a, p in plans.items() if p.expired or p.prunable)
            spared = self._citations.spared([p.stock.address for p in plans.values() if p.expired])
            execute = partial(self._execute, plans, spared)
            work.advance(len(taken) - len(plans))
            busy = [plan.stock for plan in plans.values()]
            for stock, _ in zip(busy, work.each(execute, busy), strict=True):
                work.forget(stock.address)
                work.advance()
            self._remover.flush()

    def _settled(self, stock: Stock, cited: set[str]) -> bool:
        """Whether it is known without a read that there is nothing to do."""
        address, keep = stock.address, self._rules.keep(stock.address)
        if not stock.objects and (not stock.live or address.kind is Kind.POLICY):
            return True
        note = self._notes.get(stock)
        if note is None or not note.accounts_for(stock):
            return False
        if keep and note.pruned_to != keep and not self._rules.protected(note.standing):
            return False
        return not self._rules.expiry(address, note.standing) or tag(address) in cited

    def _plan(self, stock: Stock) -> _Plan | None:
        address, keep = stock.address, self._rules.keep(stock.address)
        min_age = self._min_age
        if stock.head and not stock.live:
            # What a delete left behind is not some writer's upload, so it need not wait.
            deleted = stock.head.modified
            min_age = 0 if any(entry.modified <= deleted for entry in stock.objects) else min_age

        def plan(view: View) -> _Plan:
            head, standing = view.head, Standing.of(view)
            free = not self._rules.protected(standing)
            expired = bool(view.facts and self._rules.expiry(address, standing))
            pruned, after = 0, head
            if keep and free and not expired and checkpoints.prunable(view, keep):
                trial = Draft(head, view.segments, head.epoch, {})
                pruned, after = checkpoints.prune(trial, keep), trial.finish() or head
            if stock.live:
                note = Note.of(view, version_of(stock.head), keep if free and not pruned else 0)
                self._notes.put(address, note)
            swept = sweep.plan(view, stock.objects, min_age)
            # Rows are compressed together, so the bytes of some are known only in proportion.
            stored = sealed_bytes(view) + (stock.head.size if stock.head else 0)
            ratio = stored / max(_weight(head) + swept.dead_bytes, 1)
            freed = max(round((_weight(head) - _weight(after)) * ratio), 0)
            lapsed = bool(head.lease) and free and not view.facts
            dead = round(swept.dead_bytes * ratio)
            return _Plan(stock, view.id, expired, pruned, freed, swept, dead, lapsed)

        planned = self._work.read(address, plan)
        if planned.expired or planned.tidies:
            return planned
        self._work.forget(address)
        return None

    def _execute(self, plans: dict[names.Address, _Plan], spared: set[str], stock: Stock) -> None:
        plan = plans[stock.address]
        if plan.expired and tag(stock.address) not in spared and self._expire(stock):
            return
        journal = Journal(self._engine, stock.address)
        self._remover.garbage(stock, plan.id, plan.sweep, plan.dead_bytes)
        pruned = plan.prunable
        if not self._dry_run and plan.tidies:
            pruned = 0
            with suppress(LeasedError):  # Any commit removes a lease that has run out.
                pruned = journal.commit(self._prune) if plan.prunable or plan.lapsed else 0
            self._note_changed(journal)
        if pruned:
            keep = self._rules.keep(stock.address)
            reason = f"{counted(pruned, 'checkpoint')} before the last {keep}"
            scope = stock.address.scope
            self._remover.report(scope, "checkpoints", plan.id, reason, plan.prunable_bytes)

    def _expire(self, stock: Stock) -> bool:
        with suppress(LeasedError):
            if self._remover.record(stock, lambda v: self._rules.expiry(v.address, Standing.of(v))):
                if not self._dry_run:
                    self._notes.drop(stock.address)
                return True
        return False

    def _prune(self, draft: Draft) -> int:
        keep = self._rules.keep(draft.address)
        if not (keep and draft.facts) or self._rules.protected(Standing.of(draft)):
            return 0
        draft.restore(draft.head)  # So that this is no user's write, and the thread keeps its age.
        pruned = checkpoints.prune(draft, keep)
        draft.wants_purge = pruned > 0
        return pruned

    def _note_changed(self, journal: Journal) -> None:
        """Note the head that this pass has just committed, or the next would read it again."""
        address, keep = journal.address, self._rules.keep(journal.address)
        self._notes.drop(address)
        stored = self._engine.cache.get(address.head)
        if stored and stored.head.facts:

            def note(view: View) -> Note:
                done = keep and not checkpoints.prunable(view, keep)
                return Note.of(view, stored.etag, keep if done else 0)

            self._notes.put(address, journal.read(note, listed_etag=stored.etag))


def _weight(head: Head) -> int:
    """Of the live rows, before compression."""
    return sum(
        contents.inline.weight + sum(s.weight for s in contents.segments) - contents.dead
        for contents in head.sections.values()
    )


def _seconds(min_age: timedelta | str) -> float:
    """Unlike an age in a policy, this may be zero: no data depends on it."""
    if min_age == timedelta(0) or re.fullmatch(r"\s*0+\s*[a-z]*\s*", str(min_age), re.IGNORECASE):
        return 0.0
    age = units.parse_duration(min_age)
    return age.total_seconds() if age else float("inf")
