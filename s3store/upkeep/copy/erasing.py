"""Carrying erasures to a copy's destination: the erasure marks first, and then the removal.

It removes only replicas. What was written at the destination is reported, for its owner to erase.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from s3store.collections.kinds import Kind, ListedJournal, ListedObjects, ListedRecord
from s3store.collections.policy import PolicyKind, policy_address
from s3store.collections.scope_holds import hold_address
from s3store.errors import ConflictError
from s3store.journal import trash
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import ROOT, Address, Scope
from s3store.units import counted, moment
from s3store.upkeep import erase, holds, inventory, origin
from s3store.upkeep.copy.judge import Judge
from s3store.upkeep.copy.notes import Notes
from s3store.upkeep.copy.sides import Side
from s3store.upkeep.copy.transfer import Outcome
from s3store.upkeep.erasures import Erasure, State
from s3store.upkeep.inventory import Inventory
from s3store.upkeep.reports import Failure, Hold, Removal
from s3store.upkeep.work import Work


def refuse_erase_all(source: Side, target: Side) -> None:
    """Raise `ConflictError` if the copy would erase more there than the backup of a named scope.

    Otherwise one mistaken command would destroy the backup too: `erase --all` before the nightly
    copy, or a copy of an erased scope to a place in the backup that has other scopes' records.
    """
    known = target.erasures.along(())
    new = [e for e in source.erasures if not e.path and e.id not in known]
    is_of_root = any(erasure.is_of_root for erasure in new)
    has_same_name = source.scope.slugs[-1:] == target.scope.slugs[-1:]
    if not new or (has_same_name and not is_of_root):
        return
    # All of the scope is listed, since even a copy of one record would hand over the erasure mark.
    found = inventory.take(target.engine, target.scope)
    if not is_of_root and _is_backup_of_only(source, target, found):
        return
    records, erased = found.records.values(), moment(max(erasure.at for erasure in new))
    if count := sum(bool(r.live or r.trash) for r in records if not isinstance(r.kind, PolicyKind)):
        raise ConflictError(
            f"The source was erased as a whole at {erased:%Y-%m-%d %H:%M} UTC, and "
            f"the destination still has {counted(count, 'record')}. Nothing was copied or removed. "
            "To erase the destination too, for good, copy with --allow-erase-all "
            "(allow_erase_all=True). If the erasure was a mistake, copy the destination into a new "
            "archive. To keep it as it is, back up to a new place."
        )


def refuse_misplaced_erasure(source: Side, target: Side) -> None:
    """Raise `ConflictError` if an erasure reaches more at the destination than at the source.

    An erased scope that was once copied to the top of the destination has marked all of it as
    erased. A backup there would leave out every other scope's older records, and still succeed.
    """
    for erasure in source.erasures:
        around = erasure.path[:-1]
        if erasure.id in target.erasures.along(around).keys() - source.erasures.along(around):
            raise ConflictError(
                f"A scope that was erased at {moment(erasure.at):%Y-%m-%d %H:%M} UTC was copied to "
                "a wider place in the destination, which now refuses other scopes' records from "
                "before that time too. Nothing was copied or removed. Back up to a new place."
            )


def _is_backup_of_only(source: Side, target: Side, found: Inventory) -> bool:
    """Whether the source has been copied to the destination, and nothing else has.

    Notes alone cannot tell: a copy of chosen records leaves none, and a copy into an outer scope
    leaves them there.
    """

    def is_from_source(record: ListedJournal) -> bool:
        came = target.work.read(record.address, origin.Origin.of)
        original = source.counterpart(record.address, target)
        return came is None or came.place == origin.place(source.engine, original.scope)

    if [entry.key for entry in found.copy_notes] != [target.scope.copy_notes(source.place)]:
        return False
    return all(target.work.each(is_from_source, (r for r in found.journals if r.live)))


class Eraser:
    """Removes from the destination what either archive knows to be erased."""

    def __init__(self, source: Side, target: Side, notes: Notes) -> None:
        self._source, self._target, self._notes = source, target, notes
        self._at_source, self._at_target = Judge(source, target), Judge(target, source)
        self.removed: list[Removal] = []
        self.failures: list[Failure] = []
        self.held: dict[Address, Hold] = {}
        self._doomed = erase.Doomed()
        self._affected: set[Address] = set()
        """The records of which something is doomed."""
        self._scopes_in_use: set[Scope] = set()

    def hand_over_marks(self) -> bool:
        """Give the destination a mark of each erasure that it lacks. Returns whether any."""
        target = self._target

        def missing_mark(erasure: Erasure) -> Erasure | None:
            known = target.erasures.along(erasure.path).get(erasure.id)
            if known and known.until >= erasure.until:
                return None
            at = (known or self._at_target.translated(erasure)).at
            return erasure._replace(at=at, state=State.COPIED)

        marks = [*filter(None, map(missing_mark, self._source.erasures))]
        target.engine.runtime.map(lambda mark: mark.mark(target.engine, target.scope), marks)
        return bool(marks)

    def remove(self, too_late: Callable[[ListedObjects], bool] = lambda record: False) -> bool:
        """Remove what was erased. Returns whether the destination may have changed.

        `too_late` chooses further plain records: those that were copied while an `erase` ran.
        """
        target, notes, by_scope = self._target, self._notes, self._erased_scopes()
        self._doomed, self._affected = erase.Doomed(), set()
        inside = {record.address for _, records in by_scope.values() for record in records}
        inside.discard(policy_address(ROOT))  # It names no scope, and `erase` leaves it.
        journals = [r for r in target.found.journals if r.address in inside and r.live]
        unnoted = [record for record in journals if not notes.get(record.address)]
        list(target.work.each(self._examine_journal, unnoted))
        for record in target.found.plain_records:
            if record.address in inside:
                target.work.attempt(record.key, partial(self._examine_plain, record, too_late))

        changed, unfinished = False, set()
        for scope, (erasures, records) in by_scope.items():
            # Even with nothing to remove, garbage or a catalog may hold what was erased.
            new = (e for e in erasures if e.id not in notes.erasures and e.state is not State.DONE)
            affected = any(record.address in self._affected for record in records)
            if affected or (target.is_whole and any(new)):
                changed = True
                if not self._clear(scope, max(erasure.at for erasure in erasures)):
                    unfinished |= {erasure.id for erasure in erasures}
        known = {erasure.id for side in (self._source, target) for erasure in side.erasures}
        notes.erasures = known - unfinished
        return changed

    def _erased_scopes(self) -> dict[Scope, tuple[set[Erasure], list[ListedRecord[Kind]]]]:
        """The destination's records in each erased scope, with that scope's erasures."""
        target = self._target
        by_scope: dict[Scope, list[ListedRecord[Kind]]] = defaultdict(list)
        for record in target.found.records.values():
            by_scope[record.address.scope].append(record)
        erased: dict[Scope, tuple[set[Erasure], list[ListedRecord[Kind]]]] = {}
        for scope, records in by_scope.items():
            for erasure in self._at_target.erasures(records[0].address):
                whole = [*scope.upwards()][-1 - len(target.scope.slugs) - len(erasure.path)]
                erasures, inside = erased.setdefault(whole, (set(), []))
                erasures.add(erasure)
                inside += records
        return erased

    def _examine_journal(self, record: ListedJournal) -> None:
        address, settled = record.address, False
        try:
            settled = self._target.work.read(address, self._judge)
        finally:
            self._target.work.forget(address)
            if not settled:
                self._notes.unsettled.add(address)
        if not self._source.record(self._source.counterpart(address, self._target)).live:
            self._notes.put(address, Outcome.ABSENT)

    def _judge(self, view: View) -> bool:
        """Add the journal to the doomed if it was erased. Returns true if it needs nothing."""
        address = view.address
        if not (view.exists and self._at_target.reaching(view)):
            return self._judge_trash(view)
        original = self._source.counterpart(address, self._target)
        twin = self._source.work.read(original, lambda view: view)
        if self._at_source.spares(twin, view):
            return self._judge_trash(view)
        if view.head.hold and not self._release(view, twin):
            self.held[address] = holds.describe(view, view.head.hold, tuple(address.scope.slugs))
        elif origin.is_replica(view) or address == hold_address(address.scope):
            self._doomed.journals[address] = view.head.written
            self._affected.add(address)
        else:
            self._scopes_in_use.add(address.scope)
            self._judge_trash(view)
            raise _in_use(f"{address.noun} {view.id!r}")
        return False

    def _judge_trash(self, view: View) -> bool:
        """Like `_judge`, for the earlier records with this id that are in the journal's trash."""
        if view.head.hold:
            return True
        earlier = ((entry, trash.opened(view, entry)) for entry in trash.entries(view))
        erased = {
            entry.id
            for entry, content in earlier
            if self._at_target.reaching(content) and not origin.same_record(content, view)
        }
        if erased:
            self._doomed.trash[view.address] = erased
            self._affected.add(view.address)
        return not erased

    def _release(self, held: View, twin: View) -> bool:
        """Lift a hold that came from the source, if the source has since let the record go."""

        def change(draft: Draft) -> bool:
            if draft.hold == held.head.hold and draft.head.written == held.head.written:
                draft.hold = None
            return draft.hold is None

        gone = twin.head.seq > 0 and not origin.same_record(twin, held)
        if origin.has_own_hold(held) or not origin.is_replica(held) or not gone:
            return False
        return Journal(self._target.engine, held.address).maintain(change)

    def _examine_plain(
        self, record: ListedObjects, too_late: Callable[[ListedObjects], bool]
    ) -> None:
        address, judge = record.address, self._at_target
        trashed = (i for i in record.kind.trashed(record) if judge.reaches_trashed(record, i))
        keys = {item.object.key for item in trashed}
        twin = self._source.plain(self._source.counterpart(address, self._target))
        erased = record.live and judge.reaches_object(record)
        erased = erased and not self._at_source.spares_object(twin, record)
        # A plain record has no origin. It counts as the destination's own work if journals in its
        # scope are.
        if erased and address.scope in self._scopes_in_use:
            raise _in_use(f"{record.kind.name} {address.slug!r}")
        if erased or (record.live and too_late(record)):
            keys.add(record.key)
        if keys:
            self._doomed.objects |= keys
            self._affected.add(address)

    def _clear(self, scope: Scope, at: float) -> bool:
        """Erase what is doomed in the scope. Returns whether nothing failed."""
        work = Work(self._target.engine, scope)
        work.learn(self._target.scope.names)
        report, held, _ = erase.clear(work, self._doomed, before=at)
        self.removed += report.items
        self.failures += report.failures
        self.held |= held
        return not report.failures


def _in_use(record: str) -> ConflictError:
    return ConflictError(
        f"The {record} is from before its scope was erased, but it stays, because it was written "
        "at the destination. Delete it there, or erase the scope there."
    )
