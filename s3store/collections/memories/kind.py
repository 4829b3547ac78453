"""Memories as upkeep sees them: each namespace is a record."""

import math
from typing import TYPE_CHECKING

from s3store.collections import kinds
from s3store.collections.memories import items, paths
from s3store.journal.draft import Draft
from s3store.journal.forms import Fields, Time
from s3store.journal.trash import Part
from s3store.journal.view import View
from s3store.units import counted

if TYPE_CHECKING:
    from s3store.collections.policy import Policy


class _Facts(Fields, total=False):
    created: Time
    updated: Time
    expires: Time
    moved: Time


@kinds.register
class MemoryKind(kinds.JournalKind):
    """No policy expires a namespace, but `gc` removes the items whose own time is up."""

    folder, name = "memories", "memory"
    noun, plural = "memory namespace", "memory namespaces"
    facts = _Facts
    holdable = by_recency = True
    id_max_bytes = 8192

    def slug(self, id: str) -> str:
        return paths.slug(id)

    def trimming(self, policy: "Policy") -> kinds.Trimming:
        return kinds.Trimming(
            setting=0,
            due=lambda view: view.facts.get("expires", math.inf),
            apply=items.expire,
            reason=lambda count: f"{counted(count, 'item')} past the time to live",
        )

    def removed(self, before: View, after: View) -> Part | None:
        return items.removed(before, after)

    def put_back(self, draft: Draft, part: View) -> Part | None:
        # A copy tells erased records by this time, so a restore must not make it later.
        draft.facts.setdefault("created", part.facts["created"])
        return items.put_back(draft, part)

    def after_restore(self, draft: Draft) -> None:
        items.settle(draft)

    def after_release(self, draft: Draft) -> None:
        items.settle(draft)

    def rows(self, pinned: kinds.PinnedJournal) -> kinds.Rows:
        view = pinned.view
        for row in view[items.ITEMS].rows():
            columns = kinds.columns(items.memory(view, row), "value")
            del columns["score"]
            yield "memories", {"store": paths.name_of(view.id)} | columns
