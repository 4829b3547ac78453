"""The policies that one gc applies, by scope, and what they say of a record."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from s3store import units
from s3store.collections import kinds
from s3store.collections.kinds import ListedJournal, ListedObjects, Trimming, Verdict
from s3store.collections.policy import Policy, PolicyKind, from_facts, policy_address, stored_policy
from s3store.journal.recency import version_of
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.upkeep import retention
from s3store.upkeep.notes import ExpiryState, Note, Notes
from s3store.upkeep.work import Work

FRESH = 60
"""For how many seconds a pass acts on a policy before it reads that policy again."""


class Rules:
    """The policy of each scope that a pass meets."""

    def __init__(self, work: Work, notes: Notes, policy: Policy) -> None:
        self._work, self._notes = work, notes
        # Ages are measured at the start, so a long pass does what its dry run would have shown.
        self.began = work.engine.client.now()
        self._policies = {work.scope: policy}
        self._unconfirmed: dict[Scope, ListedJournal] = {}
        self._read_at: dict[Scope, float] = {}

    def find(self, records: Iterable[ListedJournal]) -> None:
        """Take in the policies of the scopes inside."""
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
        """Read these scopes' policies, since nothing is deleted on the notes' word alone."""
        if self._unconfirmed:
            above = {s: self._unconfirmed.get(s) for scope in scopes for s in _upwards(scope)}
            self._read([self._unconfirmed.pop(scope) for scope, record in above.items() if record])

    def refresh(self, scopes: Iterable[Scope]) -> None:
        """Before deleting in these scopes, take in what was changed in their policies meanwhile."""
        engine = self._work.engine
        now = engine.client.now()

        def read(scope: Scope) -> None:
            nearest = partial(retention.nearest_policy, engine, scope)
            policy = self._work.attempt(policy_address(scope).head, nearest)
            self._policies[scope] = policy or Policy()
            self._read_at[scope] = now

        stale = {scope for scope in scopes if now - self._read_at.get(scope, self.began) > FRESH}
        list(engine.runtime.stream(read, stale))

    def expiry(self, address: Address, state: ExpiryState) -> str | None:
        """Why the record may go, if it may."""
        age = kinds.of(address).age_limit(self._policy(address.scope), state.unfinished)
        reason = self._too_old(state.written, age)
        if reason is None or self.protected(state):
            return None
        return f"unfinished, {reason}" if state.unfinished else reason

    def verdict(self, record: ListedObjects) -> tuple[str, Verdict] | None:
        """Why a record that is no journal may go, if it may, and which writes go with it."""
        age = record.kind.age_limit(self._policy(record.address.scope), False)
        if age and record.live and (reason := self._too_old(record.kind.written(record), age)):
            return reason, Verdict(self.began - age.total_seconds(), by_age=True)
        return None

    def trimming(self, address: Address) -> Trimming | None:
        """What to remove from within the journal, if anything."""
        return kinds.of_journal(address).trimming(self._policy(address.scope))

    def protected(self, state: ExpiryState) -> bool:
        """Whether a hold or a lease keeps the record as it is."""
        return state.protected_until > self._work.engine.client.now()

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
        self._policies |= {record.address.scope: Policy() for record in records}
        list(self._work.each(read, records))

    def _policy(self, scope: Scope) -> Policy:
        return next(self._policies[s] for s in _upwards(scope) if s in self._policies)

    def _too_old(self, written: float, age: timedelta | None) -> str | None:
        if age is None or self.began - written <= age.total_seconds():
            return None
        return f"not written for over {units.format_duration(age)}"


def _upwards(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.parent
