"""Deleting checkpoints, with all that only they held, and choosing which to delete."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from s3store.collections.checkpoints import (
    ancestry,
    attempts,
    lenders,
    logs,
    pending,
    sharing,
    subgraphs,
)
from s3store.collections.checkpoints.ancestry import SECTION, Outline
from s3store.journal import documents
from s3store.journal.draft import Draft
from s3store.journal.view import View

_REPLACED_LEAST = 32


def prunable(view: View, keep_last: int) -> int:
    """How many checkpoints `prune` would delete."""
    if len(view[SECTION]) <= keep_last:
        return 0
    outlines = ancestry.outlines(view)
    return len(outlines) - len(_survivors(view, outlines, keep_last))


def prune(draft: Draft, keep_last: int) -> int:
    """Keep the last few of each namespace, and what they need. Returns how many went."""
    draft.require()
    outlines = ancestry.outlines(draft)
    return keep_only(draft, outlines, _survivors(draft, outlines, keep_last))


def with_ancestors(
    outlines: Sequence[Outline], tips: Iterable[Outline], follow: Callable[[Outline], bool]
) -> set[str]:
    """The keys of the tips, and of the parent of each checkpoint that `follow` accepts."""
    by_key = {outline.key: outline for outline in outlines}
    keys: set[str] = set()
    for tip in tips:
        outline: Outline | None = tip
        while outline and outline.key not in keys:
            keys.add(outline.key)
            outline = by_key.get(outline.parent_key) if follow(outline) else None
    return keys


def keep_only(draft: Draft, outlines: Sequence[Outline], keep: Collection[str]) -> int:
    """Delete the other checkpoints, and all that only they held. Returns how many went."""
    kept = [outline for outline in outlines if outline.key in keep]
    dropped = dict.fromkeys(outline.key for outline in outlines if outline.key not in keep)
    if not dropped:
        return 0
    draft.check_not_held()
    ancestry.drop(draft, dropped, kept)
    pending.drop(draft, dropped)
    attempts.drop(draft, dropped)
    _keep_states(draft, kept)
    logs.keep_only(draft, [(r.namespace, *log) for r in kept for log in r.logs.items()])
    return len(dropped)


def drop_replaced(draft: Draft) -> None:
    """Delete the old states of the checkpoints that have been saved again under the same id."""
    if documents.stored(draft) > len(draft[SECTION]) > 0:
        _keep_states(draft, ancestry.outlines(draft))


def collect_replaced(draft: Draft) -> None:
    """Drop replaced states once they outnumber the live ones.

    Any later state may be a patch on one, and finding out means reading the whole thread. Waiting
    keeps that cost, averaged over saves, the same at any length.
    """
    live = len(draft[SECTION])
    if documents.stored(draft) - live > max(live, _REPLACED_LEAST):
        drop_replaced(draft)


def _survivors(view: View, outlines: Sequence[Outline], keep_last: int) -> set[str]:
    seen: Counter[str] = Counter()
    newest = []
    for outline in reversed(outlines):
        seen[outline.namespace] += 1
        if seen[outline.namespace] <= keep_last:
            newest.append(outline)
    over = subgraphs.finished(view, outlines, {outline.key for outline in newest})
    tips = (outline for outline in newest if outline.namespace not in over)
    return with_ancestors(outlines, tips, lambda outline: outline.needs_parent)


def _keep_states(draft: Draft, kept: Sequence[Outline]) -> None:
    """Delete every other state.

    A write that borrowed from one of those now borrows from the state of its own checkpoint.
    """
    states = {outline.key: outline.ref for outline in kept}
    positions = {ref.position for ref in states.values()}
    lenders.keep_only(draft, positions)

    def detach(owner: str, line: bytes) -> bytes:
        if (lender := sharing.lender(draft, line)) is None or lender.position in positions:
            return line
        return sharing.share(draft, sharing.whole(draft, line), states.get(owner))

    pending.rewrite(draft, detach)
    attempts.rewrite(draft, detach)
    documents.keep_only(draft, states.values())
