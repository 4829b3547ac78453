"""The policies that one gc applies, by scope, and what they say of a record."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from s3store import units
from s3store.collections import kinds
from s3store.collections.kinds import ListedJournal, ListedObjects, Trimming, Verdict
from s3store.collections.policy import (
    KEEP_ALL,
    Policy,
    PolicyKind,
    from_facts,
    policy_address,
    stored_policy,
)
from s3store.journal.recency import version_of
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.upkeep import retention
from s3store.upkeep.holds import HeldScopes
from s3store.upkeep.notes import ExpiryState, Note, Notes
from s3store.upkeep.removal import Expiry
from s3store.upkeep.work import Work

FRESH = 60
"""For how many seconds a pass acts on a policy before it reads that policy again."""


class Rules:
    """The policy and the hold of each scope that a pass meets."""

    def __init__(self, work: Work, notes: Notes, policy: Policy) -> None:
        self._work, self._notes = work, notes
        # Ages are measured at the start, so a long pass does what its dry run would have shown.
        self.began = work.engine.client.now()
        self._policies = {work.scope: policy}
        self._held = HeldScopes(work)
        self._unconfirmed: dict[Scope, ListedJournal] = {}
        self._read_at: dict[Scope, float] = {}

    def find(self, records: Sequence[ListedJournal]) -> None:
        """Take in the policies and the holds of the scopes inside."""
        self._held.find(records)
        unknown = []
        for record in records:
            scope = record.address.scope
            inside = record.address.kind == PolicyKind.folder and scope != self._work.scope
            if inside and record.live and record.address == policy_address(scope):
                if (note := self._notes.get(record)) and note.policy:
                    self._policies[scope] = from_facts(note.policy)
                    self._unconfirmed[scope] = record
                else:
                    unknown.append(record)
        self._read(unknown)

    def confirm(self, scopes: Iterable[Scope]) -> None:
        """Read the policies over these scopes that came from notes, before they delete anything."""
        if self._unconfirmed:
            above = {s: self._unconfirmed.get(s) for scope in scopes for s in scope.upwards()}
            self._read([self._unconfirmed.pop(scope) for scope, record in above.items() if record])

    def refresh(self, scopes: Iterable[Scope]) -> None:
        """Before deleting in these scopes, take in their policies and holds as they are now."""
        engine = self._work.engine
        now = engine.client.now()

        def read(scope: Scope) -> None:
            self._policies[scope] = retention.policy_or_keep_all(self._work, scope)
            self._read_at[scope] = now

        stale = {scope for scope in scopes if now - self._read_at.get(scope, self.began) > FRESH}
        list(engine.runtime.stream(read, stale))
        self._held.refresh(stale)

    def state(self, view: View) -> ExpiryState:
        """All that these rules need to know of a record."""
        old = any(self._past(view.address, view.head.written, case) for case in (False, True))
        return ExpiryState.of(view, old=old)

    def expiry(self, address: Address, state: ExpiryState) -> Expiry | None:
        """Why the record may expire, or None. If `unfinished` is unknown, either limit counts."""
        for unfinished in (False, True) if state.unfinished is None else (state.unfinished,):
            age = self._past(address, state.written, unfinished)
            if age and not self.protected(address, state):
                if unfinished:
                    return Expiry("unfinished_runs", f"unfinished, {too_old(age)}")
                return Expiry(address.kind, too_old(age))
        return None

    def verdict(self, record: ListedObjects) -> tuple[str, Verdict] | None:
        """Why a plain record may go, if it may, and which writes go with it."""
        address = record.address
        age = self._past(address, record.kind.written(record), False) if record.live else None
        if not age or self._held.covering(address.scope):
            return None
        to_trash = age if self.has_trash(address.scope) else None
        return too_old(age), Verdict(self.began - age.total_seconds(), True, to_trash)

    def has_trash(self, scope: Scope) -> bool:
        """Whether what expires in the scope goes to the trash."""
        return self._policy(scope).trash is not None

    def overdue(self, address: Address, trashed: float | None) -> str | None:
        """Why what went to the trash at that time is to be deleted, if it is."""
        if trashed is None or self._held.covering(address.scope):
            return None
        if (period := self._policy(address.scope).trash) is None:
            return "in the trash"
        is_over = self.began - trashed > period.total_seconds()
        return f"in the trash for over {units.format_duration(period)}" if is_over else None

    def trimming(self, address: Address) -> Trimming | None:
        """What to remove from within the journal, if anything."""
        return kinds.of_journal(address).trimming(self._policy(address.scope))

    def protected(self, address: Address, state: ExpiryState) -> bool:
        """Whether a hold or a lease keeps the record and its trash as they are."""
        is_own = state.protected_until > self._work.engine.client.now()
        return is_own or self._held.covering(address.scope) is not None

    def _read(self, records: list[ListedJournal]) -> None:
        def read(record: ListedJournal) -> None:
            def reader(view: View) -> None:
                if policy := stored_policy(view):
                    self._policies[view.address.scope] = policy
                    self._notes.put(view.address, Note.of(view, version_of(record.head)))
                else:
                    del self._policies[view.address.scope]

            self._work.read(record.address, reader)

        # Under a policy that cannot be read, nothing expires.
        self._policies |= {record.address.scope: KEEP_ALL for record in records}
        list(self._work.each(read, records))

    def _policy(self, scope: Scope) -> Policy:
        return next(self._policies[s] for s in scope.upwards() if s in self._policies)

    def _past(self, address: Address, written: float, unfinished: bool) -> timedelta | None:
        """The record's age limit, if it is older than that."""
        age = kinds.of(address).age_limit(self._policy(address.scope), unfinished)
        return age if age and self.began - written > age.total_seconds() else None


class EmptyingRules(Rules):
    """The rules of `trash.empty`: all that is in the trash goes, and nothing else."""

    def trimming(self, address: Address) -> None:
        """Nothing is trimmed."""

    def _policy(self, scope: Scope) -> Policy:
        return Policy(trash=None)


def too_old(age: timedelta) -> str:
    """The reason for which a record goes under this age limit."""
    return f"not written for over {units.format_duration(age)}"
