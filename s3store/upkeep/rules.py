"""The policies that one gc applies, by scope, and what they say of a record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial

from s3store import units
from s3store.collections._copies import Copies, Verdict
from s3store.journal.view import View
from s3store.names import Address, Kind, Scope
from s3store.upkeep import retention
from s3store.upkeep.inventory import Stock
from s3store.upkeep.notes import Note, Notes, Standing, version_of
from s3store.upkeep.policy import Policy, from_facts
from s3store.upkeep.work import Work

FRESH = 60
"""For how many seconds a pass acts on a policy before it reads that policy again."""


class Rules:
    def __init__(self, work: Work, notes: Notes, policy: Policy) -> None:
        self._work, self._notes = work, notes
        # Ages are measured at the start, so a long pass does what its dry run would have shown.
        self.began = work.engine.client.now()
        self._policies = {work.scope: policy}
        self._unconfirmed: dict[Scope, Stock] = {}
        self._read_at: dict[Scope, float] = defaultdict(partial(float, self.began))

    def find(self, stocks: Iterable[Stock]) -> None:
        """Take in the policies of the scopes inside."""
        unknown = []
        for stock in stocks:
            scope = stock.address.scope
            inside = stock.address.kind is Kind.POLICY and scope != self._work.scope
            if inside and stock.live and stock.address == retention.policy_address(scope):
                if (note := self._notes.get(stock)) and note.policy:
                    self._policies[scope], self._unconfirmed[scope] = from_facts(note.policy), stock
                else:
                    unknown.append(stock)
        self._read(unknown)

    def confirm(self, scopes: Iterable[Scope]) -> None:
        """A policy from the notes may show that there is nothing to do, and no more."""
        if self._unconfirmed:
            above = {s: self._unconfirmed.get(s) for scope in scopes for s in _upwards(scope)}
            self._read([self._unconfirmed.pop(scope) for scope, stock in above.items() if stock])

    def refresh(self, scopes: Iterable[Scope]) -> None:
        """Before deleting in these scopes, take in what was changed in their policies meanwhile."""
        engine = self._work.engine
        now = engine.client.now()

        def read(scope: Scope) -> None:
            nearest = partial(retention.nearest_policy, engine, scope)
            policy = self._work.attempt(retention.policy_address(scope).head, nearest)
            self._policies[scope] = policy or Policy()
            self._read_at[scope] = now

        list(engine.runtime.stream(read, {s for s in scopes if now - self._read_at[s] > FRESH}))

    def expiry(self, address: Address, standing: Standing) -> str | None:
        """Why the record may go, if it may."""
        policy = self._policy(address.scope)
        age = {
            Kind.RUN: policy.unfinished_runs if standing.unfinished else policy.runs,
            Kind.PLAN: policy.plans,
            Kind.THREAD: policy.checkpoints,
            Kind.CONVERSATION: policy.conversations,
        }.get(address.kind)
        reason = self._too_old(standing.written, age)
        if reason is None or self.protected(standing):
            return None
        return f"unfinished, {reason}" if standing.unfinished else reason

    def output_expiry(self, copies: Copies) -> tuple[str, Verdict] | None:
        """Why the output may go, if it may, and which of its saves go with it."""
        age = self._policy(copies.key.scope).outputs
        if age and copies.live and (reason := self._too_old(copies.saved, age)):
            return reason, Verdict(self.began - age.total_seconds(), "expired")
        return None

    def keep(self, address: Address) -> int:
        """How many checkpoints to keep; 0 for all."""
        policy = self._policy(address.scope)
        return (policy.keep_checkpoints or 0) if address.kind is Kind.THREAD else 0

    def protected(self, standing: Standing) -> bool:
        return standing.protected_until > self._work.engine.client.now()

    def _read(self, stocks: list[Stock]) -> None:
        def read(stock: Stock) -> None:
            def reader(view: View) -> None:
                if policy := retention.stored_policy(view):
                    self._policies[view.address.scope] = policy
                    self._notes.put(view.address, Note.of(view, version_of(stock.head)))
                else:
                    del self._policies[view.address.scope]

            self._work.read(stock.address, reader)

        # Under a policy that cannot be read, nothing expires.
        self._policies |= {stock.address.scope: Policy() for stock in stocks}
        list(self._work.each(read, stocks))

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
