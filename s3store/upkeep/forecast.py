"""What the next `gc` would take of some records, as an import reports it."""

from collections import Counter

from s3store.collections import kinds
from s3store.collections.policy import Policy
from s3store.journal.draft import Draft
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.upkeep import retention
from s3store.upkeep.notes import ExpiryState, Notes, tag
from s3store.upkeep.rules import Rules
from s3store.upkeep.work import Work, once_for_each_scope


class Forecast:
    """Counts what a `gc` would expire or prune now, of the records that it is shown."""

    def __init__(self, work: Work) -> None:
        self._rules = _RulesWithoutListing(work)
        self._due: dict[str, str] = {}
        self._cited: set[str] = set()

    def add(self, address: Address, state: ExpiryState, view: View | None = None) -> None:
        """Take in one record. A journal comes with its view."""
        rules = self._rules
        if rules.expiry(address, state):
            self._due[tag(address)] = kinds.of(address).name
            return
        self._cited.update(state.links)
        if not (view and (trimming := rules.trimming(address))):
            return
        is_due = trimming.due(view) <= rules.began
        if is_due and trimming.apply(Draft.trial(view)) and not rules.protected(address, state):
            self._due[f"pruned {tag(address)}"] = address.kind

    def counts(self) -> dict[str, int]:
        """The counts that the report of `gc` would have. It spares what a kept record cites."""
        due = Counter(kind for record, kind in self._due.items() if record not in self._cited)
        return dict(sorted(due.items()))


class _RulesWithoutListing(Rules):
    """The rules of `gc`, which here read a scope's policy and holds when they first need them."""

    def __init__(self, work: Work) -> None:
        super().__init__(work, Notes(work.engine, ""), Policy())
        self._nearest = once_for_each_scope(lambda s: retention.nearest_policy(work.engine, s))
        self._read_holds = once_for_each_scope(lambda scope: self._held.refresh([scope]))

    def protected(self, address: Address, state: ExpiryState) -> bool:
        self._read_holds(address.scope)
        return super().protected(address, state)

    def _policy(self, scope: Scope) -> Policy:
        return self._nearest(scope) or Policy()
