"""Bringing one record over, unless it was erased, and making sure that its copy is sound."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from s3store.buckets.base import Missing
from s3store.collections import kinds, scope_holds
from s3store.collections.kinds import Kind, ListedJournal, ListedObjects, ListedRecord, ObjectKind
from s3store.collections.policy import Policy, PolicyKind
from s3store.errors import ConflictError, CorruptError, HeldError
from s3store.journal import damaged
from s3store.journal.draft import Draft
from s3store.journal.head import written_by_user
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.upkeep import check, origin, retention
from s3store.upkeep.copy.judge import Judge, same_write
from s3store.upkeep.copy.notes import Notes
from s3store.upkeep.copy.sides import Side
from s3store.upkeep.copy.transfer import Outcome, Transfer, are_equal, refusal
from s3store.upkeep.erasures import State
from s3store.upkeep.notes import fingerprint
from s3store.upkeep.origin import Origin

_LONGEST_SAVE = 60
"""Within this many seconds of its start, a save of a plain record is taken to have landed."""


class Done(NamedTuple):
    """What became of one record of the source."""

    outcome: Outcome
    kind: str
    bytes: int


class _Committed(NamedTuple):
    """A head that the copy wrote."""

    etag: str
    references: str
    """The `fingerprint` of the keys of its objects."""


class Carrier:
    """Copies the records for one call of `copy`.

    Its methods may be called from the pool's threads.
    """

    def __init__(
        self, source: Side, target: Side, notes: Notes, overwrite: bool, read_data: bool
    ) -> None:
        self._source, self._target, self._notes = source, target, notes
        self._overwrite, self._read_data = overwrite, read_data
        self._at_source, self._at_target = Judge(source, target), Judge(target, source)
        self._source_is_restored = source.has_notes_from(target)
        self._has_trash = cache(self._policy_has_trash)
        self.written: dict[Address, _Committed | None] = {}
        """The destination's records that this copy has written, or may have."""

    def noted(self, record: ListedJournal) -> Done | None:
        """What would become of the journal, if the notes can tell."""
        if self._read_data or self._overwrite:
            return None
        outcome = self._notes.get(self._destination_of(record.address))
        return outcome and Done(outcome, record.kind.name, 0)

    def copy_journal(self, record: ListedJournal) -> Done:
        """Copy a journal."""
        address = self._destination_of(record.address)
        try:
            outcome = self._source.work.read(record.address, self._bring)
        finally:
            self._source.work.forget(record.address)
            self._target.work.forget(address)
        if outcome is Outcome.ABSENT and not self._source.is_whole:
            self.fail_as_absent(record)
        if outcome not in (Outcome.COPIED, Outcome.REPAIRED):
            self._notes.put(address, outcome)
        return Done(outcome, record.kind.name, record.bytes)

    def copy_plain(self, record: ListedObjects) -> Done:
        """Copy a plain record."""
        there, kind = self._target.plain(self._destination_of(record.address)), record.kind
        head, target, outcome = record.entries[-1], self._target.engine, Outcome.COPIED
        what = f"{kind.name} {record.address.id or record.address.slug!r}"
        erased = self._at_source.reaches_object(record)
        if erased and not self._at_target.spares_object(there, record):
            return Done(self._left_out(what), kind.name, 0)
        if same_write(record, there):
            if not self._is_sound(there, head.size):
                outcome = Outcome.REPAIRED
            # If an erasure spared it, store it again. Its new time tells later copies that it
            # stays.
            elif not self._at_target.reaches_object(there):
                return Done(Outcome.UNCHANGED, kind.name, 0)
        elif there.live:
            if is_later := kind.version(there.entries[-1]) > kind.version(head):
                if not self._overwrite:
                    if _is_restore_of(there, record):
                        return Done(Outcome.UNCHANGED, kind.name, 0)
                    raise refusal(what)
                scope_holds.check_not_held(target, there.address.scope)
            if (is_later or _may_be_saved_there(there)) and self._has_trash(there.address.scope):
                with suppress(Missing, CorruptError):
                    kind.put_in_trash(target, there, None)
        self.written[there.address] = None
        kind.copy(self._source.engine, record, target, there)
        return Done(outcome, kind.name, head.size)

    def clear_policy(self, record: ListedJournal) -> Done | None:
        """Clear the copy of a policy that the source has cleared.

        No other delete travels, but a wrong policy that stayed would go on destroying the backup.
        """

        def exists(view: View) -> bool:
            return view.exists

        def change(draft: Draft) -> bool:
            if not origin.is_replica(draft) or self._source.work.read(record.address, exists):
                return False
            draft.delete()
            return True

        there = self._target.record(self._destination_of(record.address))
        with suppress(HeldError):
            if there.live and Journal(self._target.engine, there.address).commit(change):
                return Done(Outcome.COPIED, record.kind.name, 0)
        return None

    def fail_as_absent(self, record: ListedRecord[Kind]) -> None:
        """Fail for a record that a user asked for, and that the source does not have."""
        raise ConflictError(f"The source has no {record.kind.name} {record.address.id!r}.")

    def note_written(self) -> None:
        """Note each written journal that the destination's listing shows as it was committed."""
        for address, committed in self.written.items():
            record = self._target.record(address)
            if committed and (head := record.head):
                same = head.etag == committed.etag if head.etag else not written_by_user(head.size)
                keys = (entry.key for entry in record.objects)
                if same and fingerprint(keys) == committed.references:
                    self._notes.unsettled.discard(address)
                    self._notes.put(address, Outcome.UNCHANGED)

    def _destination_of(self, address: Address) -> Address:
        return self._target.counterpart(address, self._source)

    def _bring(self, source: View) -> Outcome:
        """Copy the journal as of this head, and repair the destination's objects if need be."""
        if not source.facts:
            return Outcome.ABSENT
        address = replace(self._destination_of(source.address), id=source.id)
        journal, transfer = Journal(self._target.engine, address), self._transfer(source, address)
        erased = self._at_source.reaching(source)

        def update(draft: Draft) -> tuple[Outcome, View]:
            before = View(draft.head, draft.segments)
            if erased and not self._at_target.spares(draft, source):
                return Outcome.LEFT_OUT, before
            if self._was_cleared(source, draft):
                return Outcome.ABSENT, before
            if (outcome := transfer.update(draft)) is Outcome.COPIED:
                self.written[address] = None
            return outcome, before

        try:
            outcome, before = journal.commit(update)
        except CorruptError as damage:
            etag = damage.key == address.head and damaged.etag_if_damaged(journal.engine, address)
            if not etag:
                raise
            if not self._overwrite:
                raise ConflictError(
                    f"The destination's {address} has a damaged head, so it may hold work of its "
                    "own. Copy it with overwrite to replace it."
                ) from None
            damaged.abandon(journal.engine, address, etag)
            outcome, before = journal.commit(update)
        if outcome is Outcome.LEFT_OUT:
            unfinished = any(e.state is not State.UNKNOWN for e in erased)
            went_on = source.head.written > max(erasure.at for erasure in erased)
            is_free_work = not (origin.is_replica(source) or source.head.hold)
            return self._left_out(str(address), is_free_work and (unfinished or went_on))
        if outcome is Outcome.ABSENT:
            return outcome
        if outcome is Outcome.UNCHANGED or are_equal(before, source):
            outcome = self._mend(journal, before, transfer) or outcome
        if outcome is not Outcome.UNCHANGED:
            self.written[address] = self._committed(journal, source)
        return outcome

    def _was_cleared(self, source: View, present: View) -> bool:
        """Whether it is a policy that the destination once had, and has cleared since."""
        asked_for = self._overwrite or not self._source.is_whole
        if source.address.kind != PolicyKind.folder or present.exists or asked_for:
            return False
        came, here = Origin.of(source), origin.place(self._target.engine, present.address.scope)
        return present.head.seq > 0 and came is not None and came.place == here

    def _transfer(self, source: View, address: Address) -> Transfer:
        head, work = source.head, self._source.work
        place = origin.place(self._source.engine, source.address.scope)
        is_restorable = kinds.of(address) in kinds.restorable()
        held = head.hold.since if head.hold else None
        inner = work.path(source.address.scope.slugs[len(work.scope.slugs) :])
        # With `read_data`, a size is not proof enough that an object is sound.
        trusted = () if self._read_data else self._target.journal(address).objects
        return Transfer(
            source,
            stamp=Origin(place, head.written, held, head.seq, self._at_source.after(source)),
            scope_names=(*self._target.scope.names, *inner),
            overwrite=self._overwrite,
            source_is_restored=self._source_is_restored,
            check=partial(self._check, address),
            has_trash=lambda: is_restorable and self._has_trash(address.scope),
            sizes={entry.key: entry.size for entry in trusted},
        )

    def _left_out(self, record: str, in_use: bool = False) -> Outcome:
        """Pass over an erased record.

        That is a failure if it was asked for, or is still `in_use`.
        """
        if in_use:
            raise ConflictError(
                f"The source's {record} is from before its scope was erased, so it was not "
                "copied. Delete it at the source, or erase the scope there."
            )
        if not self._source.is_whole:
            raise ConflictError(f"The {record} was erased, and no copy brings it back.")
        return Outcome.LEFT_OUT

    def _mend(self, journal: Journal, present: View, transfer: Transfer) -> Outcome | None:
        """Store the destination's record anew if an object of it is lost or damaged."""
        sections = {name: present.head.sections[name] for name in present.live_sections()}
        record = View(replace(present.head, sections=sections), present.segments)
        listed = self._target.journal(journal.address)
        if not (faults := check.faults(self._target.work, listed, record, self._read_data)):
            return None
        if (outcome := journal.commit(transfer.repair)) is Outcome.UNCHANGED:
            raise ConflictError(
                f"At the destination, {next(iter(faults))} is damaged, and the source has only a "
                f"part of that {journal.address}. Copy it with overwrite to replace it."
            )
        return outcome

    def _is_sound(self, there: ListedObjects, size: int) -> bool:
        if self._read_data:
            try:
                there.kind.verify(self._target.engine, there, read_data=True)
            except (CorruptError, Missing):
                return False
        return there.entries[-1].size == size

    def _committed(self, journal: Journal, source: View) -> _Committed | None:
        """What a note needs to know of the head that was just committed, if it may have one."""
        stored = self._target.engine.cache.get(journal.address.head)
        if not stored or stored.head.written != source.head.written:
            return None
        if stored.head.has_trash and self._at_target.erasures(journal.address):
            return None  # The next copy looks whether what went to the trash was erased.
        with suppress(CorruptError):
            references = journal.read(View.references, listed_etag=stored.etag)
            return _Committed(stored.etag, fingerprint(references))
        return None

    def _policy_has_trash(self, scope: Scope) -> bool:
        with suppress(CorruptError):
            policy = retention.nearest_policy(self._target.engine, scope) or Policy()
            return policy.trash is not None
        return True

    def _check(self, address: Address, forced: bool) -> None:
        """Raise unless the record may be written. `forced` says that this replaces other work."""
        if forced:
            scope_holds.check_not_held(self._target.engine, address.scope)
        if address.kind == PolicyKind.folder and not self._overwrite:
            self._check_policy_fits(address)

    def _check_policy_fits(self, address: Address) -> None:
        """Raise `ConflictError` for a policy that would expire the destination's own records."""
        source, target = self._source, self._target
        for record in target.found.records.values():
            if record.live and record.address.scope.prefix.startswith(address.scope.prefix):
                original = source.record(source.counterpart(record.address, target))
                if not original.live and self._is_own(record, original):
                    raise ConflictError(
                        "The retention policy was not copied: the destination has records of its "
                        "own, which it would expire too. Set the policy there if that is wanted."
                    )

    def _is_own(self, record: ListedRecord[Kind], original: ListedRecord[Kind]) -> bool:
        """Whether a record that the source lacks was written at the destination."""
        if isinstance(record.kind, ObjectKind):
            was_at_source = bool(original.head or original.trash)
            return not was_at_source and _may_be_saved_there(self._target.plain(record.address))
        view = self._target.work.read(record.address, lambda view: view)
        return view.exists and not origin.is_replica(view)


def _is_restore_of(there: ListedObjects, original: ListedObjects) -> bool:
    """Whether the destination's plain record is the original, restored from the trash there."""
    kind, head = there.kind, there.entries[-1]
    created = kind.created(head)
    return created != kind.version(head)[0] and created == int(kind.created(original.entries[-1]))


def _may_be_saved_there(record: ListedObjects) -> bool:
    """Whether a plain record may have been saved where it is, since it landed soon after it began.

    A copy keeps the time at which the save began, and usually arrives much later.
    """
    head = record.entries[-1]
    return abs(head.modified - record.kind.version(head)[0]) < _LONGEST_SAVE
