"""One call of `copy`: carry the erasures over, then the records, then look for new erasures."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, ListedObjects
from s3store.collections.policy import PolicyKind
from s3store.errors import InvalidValueError
from s3store.journal import recency
from s3store.journal.engine import Engine
from s3store.names import ROOT, Id, Scope
from s3store.upkeep import inventory, origin
from s3store.upkeep.copy.carrier import Carrier, Done
from s3store.upkeep.copy.erasing import Eraser, refuse_erase_all, refuse_misplaced_erasure
from s3store.upkeep.copy.notes import Notes
from s3store.upkeep.copy.sides import Side, select
from s3store.upkeep.copy.transfer import Outcome
from s3store.upkeep.reports import CopyReport
from s3store.upkeep.work import Work, log


def copy(
    engine: Engine,
    scope: Scope,
    target: Engine,
    target_scope: Scope,
    *,
    only: Iterable[tuple[str, Id]] | None,
    overwrite: bool,
    read_data: bool,
    allow_erase_all: bool,
    progress: Progress,
) -> CopyReport:
    """Do the work of `Archive.copy`."""
    if origin.place(engine, scope) == origin.place(target, target_scope):
        raise InvalidValueError("The destination is the archive itself. Name another place.")
    selection = None if only is None else select(scope, only)
    inventory.require_archive(engine)
    target.prepare_to_write()
    is_same_archive = origin.place(engine, ROOT) == origin.place(target, ROOT)
    is_inside = is_same_archive and target_scope.prefix.startswith(scope.prefix)
    source = Side(Work(engine, scope, progress), selection, target_scope if is_inside else None)
    destination = Side(Work(target, target_scope), selection)
    refuse_misplaced_erasure(source, destination)
    if not allow_erase_all:
        refuse_erase_all(source, destination)
    report = _Copy(source, destination, overwrite=overwrite, read_data=read_data).run()
    figures = report.counts, report.bytes, len(report.erased), len(report.failures)
    log.info("copy: %s, %d bytes; %d erased, %d failures", *figures)
    return report


class _Copy:
    def __init__(self, source: Side, target: Side, *, overwrite: bool, read_data: bool) -> None:
        self._source, self._target = source, target
        self._notes = Notes(source, target)
        self._eraser = Eraser(source, target, self._notes)
        self._carrier = Carrier(source, target, self._notes, overwrite, read_data)

    def run(self) -> CopyReport:
        source, target, eraser, carrier = self._source, self._target, self._eraser, self._carrier
        marked, removed = eraser.hand_over_marks(), eraser.remove()
        if marked or removed:
            target.refresh()
        known = {erasure.id for side in (source, target) for erasure in side.erasures}
        done = self._bring_all()
        if carrier.written:
            target.engine.runtime.drain()
            target.refresh()
            # Look for an `erase` that began at the destination meanwhile. One that begins after
            # this listing will find the new records itself.
            if late := {erasure.id for erasure in target.erasures} - known:
                eraser.remove(partial(self._arrived_unaware, late))
            else:
                carrier.note_written()
            self._write_hints()
        if source.is_whole:
            target.work.attempt(self._notes.key, self._notes.save)
        return self._report(done)

    def _bring_all(self) -> list[Done]:
        work, found, carrier = self._source.work, self._source.found, self._carrier
        journals = [record for record in found.journals if record.live]
        plain = [record for record in found.plain_records if record.live]
        work.expect(len(journals) + len(plain))
        done, unsettled = [], []
        for record in journals:
            if noted := carrier.noted(record):
                done.append(noted)
            else:
                unsettled.append(record)
        work.advance(len(done))
        cleared = [r for r in found.journals if _stage(r) == 0 and r.head and not r.live]
        done += filter(None, work.each(carrier.clear_policy, cleared))
        for stage in range(3):
            done += work.through(carrier.copy_journal, [r for r in unsettled if _stage(r) == stage])
        done += work.through_current(carrier.copy_plain, plain)
        if not self._source.is_whole:
            for wanted in found.records.values():
                if not wanted.live:
                    work.attempt(wanted.key, partial(carrier.fail_as_absent, wanted))
        return done

    def _arrived_unaware(self, late: set[str], record: ListedObjects) -> bool:
        """Whether this copy brought a record that one of the `late` erasures reaches."""
        erasures = self._target.erasures.over(record.address.scope).values()
        began, _ = record.kind.version(record.entries[-1])
        erased = any(erasure.id in late and began <= erasure.until for erasure in erasures)
        return erased and record.address in self._carrier.written

    def _write_hints(self) -> None:
        """Write hints for the copies, or their new times would make a listing read them all."""
        target, attempt = self._target, self._target.work.attempt
        changed = {(address.scope, address.kind) for address in self._carrier.written}
        journals = [r for r in target.found.journals if r.live]
        journals = [r for r in journals if (r.address.scope, r.address.kind) in changed]
        listed = (record.address for record in journals if record.kind.by_recency)
        for place, count in Counter((address.scope, address.kind) for address in listed).items():
            if count > recency.FEW:
                write = partial(recency.write_hints, target.engine, *place, all_heads=False)
                attempt(place[0].order_hints(place[1]), write)
        for scope, kind in {(r.address.scope, r.kind) for r in journals if r.kind.needs_hints(r)}:
            attempt(scope.order_hints(kind.folder), partial(kind.write_hints, target.engine, scope))

    def _report(self, done: list[Done]) -> CopyReport:
        eraser, there = self._eraser, self._target.work
        outcomes = Counter(item.outcome for item in done)
        copied = [item for item in done if item.outcome in (Outcome.COPIED, Outcome.REPAIRED)]
        return CopyReport(
            counts=dict(sorted(Counter(item.kind for item in copied).items())),
            bytes=sum(item.bytes for item in copied),
            unchanged=outcomes[Outcome.UNCHANGED],
            repaired=outcomes[Outcome.REPAIRED],
            left_out=outcomes[Outcome.LEFT_OUT],
            erased=sorted(eraser.removed),
            held=there.named(eraser.held.values()),
            failures=sorted({*self._source.work.failures(), *there.failures(), *eraser.failures}),
        )


def _stage(record: ListedJournal) -> int:
    """The stage of a copy, from 0 to 2, in which the record is brought.

    Policies go first, since they say whether there is a trash. Runs go next: until they are there,
    a gc of the destination would not know to keep the plans that they cite.
    """
    return 0 if isinstance(record.kind, PolicyKind) else 1 if record.kind.links else 2
