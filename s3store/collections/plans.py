"""Plans: what an agent meant to do, found by id or by the query that it answers."""

import builtins
from datetime import datetime, timedelta
from typing import Any

from pydantic import Field

from s3store import names
from s3store.collections import _slices, kinds, tables
from s3store.collections._base import IdField, Model, check_count, check_version
from s3store.collections._pages import BATCH, ByRecency, OnDamage, every
from s3store.collections.kinds import PinnedJournal, Rows, columns
from s3store.collections.policy import Policy
from s3store.errors import CorruptError
from s3store.journal import listing
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form, Time
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import moment

_PLAN = "plan"


class _Facts(Fields):
    created: Time
    updated: Time
    version: Count


class _StoredPlan(Fields):
    query: str
    data: Any
    metadata: dict[str, Any]


_FORM = Form("the plan", _StoredPlan)


class Plan(Model):
    """What an agent meant to do. `data` is any storable value, and `query` what the plan answers.

    The archive sets `version`, `created_at` and `updated_at`.
    """

    id: IdField
    query: str = ""
    data: Any = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    version: int = 0
    created_at: datetime | None = None
    updated_at: datetime | None = None


class Plans(ByRecency[Plan]):
    """An archive's plans, as `archive.plans`.

    >>> import s3store
    >>> plans = s3store.open("memory://plans").plans
    >>> plans.save(s3store.Plan(id="p1", query="Summarise Q3", data=["search", "write"])).version
    1
    >>> [plan.data for plan in plans.find("Summarise Q3")]
    [['search', 'write']]
    """

    kind = "plans"

    def save(self, plan: Plan, *, if_version: int | None = None) -> Plan:
        """Store the plan, in place of any other with its id, and return it as stored.

        Raises `StaleError` if `if_version` is given and is not the stored version, or 0 for none.
        """
        plan = Plan._checked(plan)
        check_count("if_version", if_version)
        value = self._encode(query=plan.query, data=plan.data, metadata=plan.metadata)
        began = self._engine.client.now()  # Fixed, so that a new plan's marker is written once.

        def change(draft: Draft) -> Plan:
            facts = draft.facts
            check_version(draft.address, facts.get("version", 0), if_version)
            facts["updated"] = draft.now()
            created = facts.setdefault("created", began)
            facts["version"] = draft.next_version(facts.get("version", 0))
            draft.mark({names.digest(plan.query): names.rank(created)})
            draft[_PLAN].clear()
            draft[_PLAN].append(_PLAN, value)
            return self._load(draft)

        return self._journal(plan.id).commit(change)

    def get(self, id: Id) -> Plan:
        """Return the plan, or raise `NotFoundError`."""
        return self._journal(id).read(self._load)

    def find(self, query: str, *, on_damage: OnDamage = None) -> builtins.list[Plan]:
        """The plans with exactly this query, the first saved first.

        A damaged one raises `CorruptError`, unless `on_damage` is given to take that error.
        """
        index = names.digest(Plan._checked({"id": "", "query": query}).query)
        found = listing.marked(
            self._engine, self._scope, self.kind, [index], self._load, batch=BATCH
        )
        return [*every(found, on_damage)]

    def delete(self, id: Id) -> None:
        """Delete the plan, or raise `NotFoundError`. Runs that link to it stay."""
        self._delete(id)

    def _load(self, view: View) -> Plan:
        view.require()
        if (row := view[_PLAN].get(_PLAN)) is None:
            raise CorruptError(view.address.head, "it holds no plan")
        return Plan.model_construct(
            id=view.id,
            version=view.facts["version"],
            created_at=moment(view.facts["created"]),
            updated_at=moment(view.facts["updated"]),
            **_FORM.load(view.address.head, row.value),
        )


@kinds.register
class PlanKind(kinds.JournalKind):
    """Plans, as upkeep sees them."""

    folder, name = Plans.kind, "plan"
    holdable = by_recency = True
    table_names = (tables.PLANS,)
    facts = _Facts

    def age_limit(self, policy: Policy, unfinished: bool) -> timedelta | None:
        return policy.plans

    def slices(self, pinned: PinnedJournal) -> builtins.list[tables.Slice]:
        def item() -> tuple[dict[str, Any], builtins.list[Any]]:
            plan = Plans._as_of(pinned).get(pinned.view.id)
            return vars(plan), [plan.query, plan.data]

        return [_slices.of_record(tables.PLANS, pinned.view, item)]

    def rows(self, pinned: PinnedJournal) -> Rows:
        yield "plans", columns(Plans._as_of(pinned).get(pinned.view.id), "data", "metadata")
