"""Pruned checkpoints in the trash, and putting them back.

What goes to the trash is a small thread of its own: the pruned checkpoints with all that they need.
Its rows keep their positions, which a thread never uses twice, so the two merge by position.
"""

from collections.abc import Callable, Collection, Sequence

from s3store.collections.checkpoints import ancestry, attempts, logs, pending, pruning
from s3store.collections.checkpoints.ancestry import Outline
from s3store.errors import ConflictError
from s3store.journal import documents, trash
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.trash import Part
from s3store.journal.view import View

_MERGED = (ancestry.SECTION, documents.SECTION, pending.SECTION, logs.SECTION)


def removed(before: View, after: View) -> Part | None:
    """The checkpoints that the thread had before and lacks after."""
    outlines = ancestry.outlines(before)
    left = {outline.ref.key for outline in ancestry.outlines(after)}
    lost = [outline for outline in outlines if outline.ref.key not in left]
    needed = pruning.with_ancestors(outlines, lost, lambda outline: outline.needs_parent)
    return Part(_only(before, outlines, needed), len(lost)) if lost else None


def put_back(draft: Draft, part: View) -> Part | None:
    """Merge the checkpoints into the thread. Returns those whose ids have been saved again."""
    if draft.exists and draft.facts["created"] != part.facts["created"]:
        raise ConflictError(
            f"The {draft.address} is not the one that these checkpoints were pruned from. "
            "Restore them under a new id."
        )
    outlines, present = ancestry.outlines(part), {o.key for o in ancestry.outlines(draft)}
    if present.issuperset(outline.key for outline in outlines):
        raise ConflictError(
            f"The pruned checkpoints of the {draft.address} have been saved again. "
            "Restore the old ones under a new id."
        )
    absent = _only(part, outlines, {outline.key for outline in outlines} - present)
    merged = {name: _merged(draft, absent, name) for name in _MERGED}
    latest = ancestry.latest(draft, "")
    draft.facts = draft.facts or dict(absent.facts)
    for name, rows in merged.items():
        draft[name].restore(rows, max(draft[name].end, part[name].end))
    ancestry.find_latest(draft, ancestry.outlines(draft))
    if latest != ancestry.latest(draft, "") and "version" in draft.facts:
        draft.facts["version"] = draft.next_version(draft.facts["version"])
    return removed(part, draft)


def forget(draft: Draft, is_doomed: Callable[[Outline], bool]) -> set[str]:
    """Delete pruned checkpoints for good, with those that need them. Returns the doomed keys."""
    found: set[str] = set()
    for entry in trash.entries(draft):
        if entry.part is None or not trash.is_of(draft, entry):
            continue
        outlines = ancestry.outlines(part := trash.opened(draft, entry))
        if gone := {outline.key for outline in outlines if is_doomed(outline)}:
            draft.check_not_held()
            found |= gone
            children = {o.key: o.parent_key for o in outlines if o.needs_parent}
            while orphans := {key for key in children.keys() - gone if children[key] in gone}:
                gone |= orphans
            left = {outline.key for outline in outlines} - gone
            rest = Part(_only(part, outlines, left), min(len(left), entry.part)) if left else None
            trash.keep_only(draft, entry, rest)
    return found


def _only(view: View, outlines: Sequence[Outline], keys: Collection[str]) -> View:
    """The thread with nothing but these checkpoints and what they hold."""

    def change(draft: Draft) -> None:
        draft[attempts.SECTION].clear()
        owners = {row.key.partition("\t")[0] for row in draft[pending.SECTION].rows(values=False)}
        pending.drop(draft, owners.difference(keys))
        pruning.keep_only(draft, outlines, keys)
        for name in draft.section_names():
            if name not in _MERGED:
                draft.remove_section(name)

    return trash.edited(view, change)


def _merged(draft: Draft, absent: View, name: str) -> list[Row]:
    """The rows of one section in both threads. Where both have a key, the draft's row counts."""
    rows, added = {row.key: row for row in draft[name].rows()}, absent[name].rows()
    if name == pending.SECTION:  # A checkpoint's writes lie in one range, which its anchor gives.
        added = [row for row in added if row.key.partition("\t")[0] not in rows]
    for row in added:
        ours = rows.setdefault(row.key, row)
        if name == logs.SECTION and ours != row:
            raise ConflictError(
                f"A log of the {draft.address} has been written over since these checkpoints were "
                "pruned. Restore them under a new id."
            )
    return sorted(rows.values())
