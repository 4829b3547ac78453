"""Checkpoint threads as a kind of record: their facts, what expires them, and their export."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import NotRequired

from s3store.collections import _slices, kinds
from s3store.collections.checkpoints import exporting, salvage, waiting
from s3store.collections.checkpoints.collection import Checkpoints
from s3store.collections.checkpoints.messages import ThreadMessages
from s3store.collections.checkpoints.pruning import drop_replaced, prunable, prune
from s3store.collections.kinds import PinnedJournal, Rows, Trimming
from s3store.collections.policy import Policy
from s3store.collections.tables import CONVERSATIONS, MESSAGES, Slice
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Time
from s3store.journal.stored import Reference
from s3store.journal.trash import Part
from s3store.journal.view import View
from s3store.units import counted


class _Facts(Fields):
    created: Time
    version: NotRequired[Count]
    framework: NotRequired[str]
    ended: NotRequired[Count]
    by_id_below: NotRequired[Count]
    state_lenders: NotRequired[dict[str, Reference]]
    log_lenders: NotRequired[dict[str, str]]


@kinds.register
class ThreadKind(kinds.JournalKind):
    """Checkpoint threads, as upkeep sees them."""

    folder, name = Checkpoints.kind, "thread"
    noun, plural = "checkpoint thread", "checkpoint threads"
    holdable = by_recency = has_messages = True
    table_names = (CONVERSATIONS, MESSAGES)
    facts = _Facts
    head_tells_unfinished = False
    namesakes = ("conversations",)  # It owns the thread's outputs, artifacts and workspace.

    def unfinished(self, view: View) -> bool:
        return waiting.is_waiting(view)

    def age_limit(self, policy: Policy, unfinished: bool) -> timedelta | None:
        # A policy that keeps finished threads for ever keeps the others too.
        return policy.checkpoints and (policy.unfinished_runs if unfinished else policy.checkpoints)

    def trimming(self, policy: Policy) -> Trimming | None:
        if not (keep := policy.keep_checkpoints):
            return None
        return Trimming(
            rule="keep_checkpoints",
            setting=keep,
            due=lambda view: 0 if prunable(view, keep) else math.inf,
            apply=lambda draft: prune(draft, keep),
            reason=lambda count: f"{counted(count, 'checkpoint')} before the last {keep}",
        )

    def removed(self, before: View, after: View) -> Part | None:
        return salvage.removed(before, after)

    def put_back(self, draft: Draft, part: View) -> Part | None:
        return salvage.put_back(draft, part)

    def after_release(self, draft: Draft) -> None:
        drop_replaced(draft)

    def messages(self, pinned: PinnedJournal, *, subgraphs: bool = False) -> ThreadMessages:
        return ThreadMessages(pinned, subgraphs)

    def slices(self, pinned: PinnedJournal) -> Iterator[Slice]:
        messages = self.messages(pinned, subgraphs=True)
        yield _slices.of_conversation(self.name, pinned.view, messages, lambda: None)
        yield from _slices.of_messages(self.name, pinned.view.id, messages)

    def rows(self, pinned: PinnedJournal) -> Rows:
        return exporting.rows(pinned, history=False)

    def rows_with_history(self, pinned: PinnedJournal) -> Rows:
        return exporting.rows(pinned, history=True)
