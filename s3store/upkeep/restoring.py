"""Taking records out of the trash, for `trash.restore` and for `gc`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from s3store.collections import kinds
from s3store.collections.kinds import TrashedObject
from s3store.errors import ConflictError, NotFoundError
from s3store.journal import trash
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.trash import Entry, Part
from s3store.journal.view import View
from s3store.upkeep import origin

Choice = Callable[[Entry | TrashedObject], bool]
"""Whether an entry of a record's trash is to be restored."""


class Restored(NamedTuple):
    """What one record's restore came to."""

    view: View
    """The journal that had the entries, as it was."""
    entries: dict[str, tuple[Entry, Part | None]]
    """Each entry that came back, by its id, with any of its content that had to stay."""
    refusals: list[ConflictError]
    """Why older entries stayed."""


def in_place(journal: Journal, choice: Choice) -> Restored:
    """Restore the chosen entries under the record's own id, in one commit."""
    return journal.commit(lambda draft: _in_place(draft, choice))


def cited(journal: Journal) -> Restored | None:
    """Restore a record that another cites, if only the trash has it. Its pruned parts stay."""

    def change(draft: Draft) -> Restored | None:
        last = restorable(draft)
        return last and _in_place(draft, lambda entry: entry == last)

    return journal.commit(change)


def elsewhere(journal: Journal, target: Journal, choice: Choice) -> Restored:
    """Restore them under another id, and then take them out of the trash, unless it is on hold."""

    def reader(source: View) -> Restored:
        def change(draft: Draft) -> Restored:
            # A worker may remember a version of any record that had this id (invariant 3).
            if draft.exists or draft.highest_version:
                raise ConflictError(f"There is or was a {draft.address}. Choose an unused id.")
            return _put_back(draft, source, choice)

        return target.commit(change)

    def tidy(draft: Draft) -> None:
        draft.by_user = False
        if not draft.hold:
            _take_out(draft, restored)

    restored = journal.read(reader)
    journal.maintain(tidy)
    return restored


def restorable(view: View) -> Entry | None:
    """The entry that would make the record exist again, if only the trash has it."""
    whole = [] if view.exists else [entry for entry in trash.entries(view) if entry.part is None]
    return whole[-1] if whole and whole[-1].top == view.head.highest_version else None


def _in_place(draft: Draft, choice: Choice) -> Restored:
    restored = _put_back(draft, draft, choice)
    newest, _ = next(iter(restored.entries.values()))
    before = restored.view if restored.view.exists else trash.opened(restored.view, newest)
    origin.note_restored(draft, before)
    _take_out(draft, restored)
    return restored


def _put_back(draft: Draft, source: View, choice: Choice) -> Restored:
    """Put back the newest entry that is chosen, and then each older one that fits with it."""
    kind, entries = kinds.of_journal(draft.address), trash.entries(source)
    if not (chosen := [entry for entry in reversed(entries) if choice(entry)]):
        raise NotFoundError(f"The trash has no such {source.address}.")
    restored = Restored(View(source.head, source.segments), {}, [])
    stays = source.address == draft.address
    draft.renew(source.head)
    for entry in chosen:
        try:
            if entry.part is None or not draft.exists:
                _check_vacant(draft, entry, entries if stays else [])
            if entry.part is None:
                trash.put_back(draft, source, entry)
                kind.after_restore(draft)
                restored.entries[entry.id] = entry, None
            else:
                restored.entries[entry.id] = (
                    entry,
                    kind.put_back(draft, trash.opened(source, entry)),
                )
        except ConflictError as refusal:
            if not restored.entries:
                raise
            restored.refusals.append(refusal)
    return restored


def _check_vacant(draft: Draft, entry: Entry, same_id: Sequence[Entry]) -> None:
    """Raise `ConflictError` unless the entry can begin a record in this draft.

    `same_id` is the draft's trash if the entry comes from there, and is otherwise empty.

    Versions only grow (invariant 3), so an entry cannot follow a later record that had versions.
    """
    later = same_id[same_id.index(entry) + 1 :] if same_id else ()
    if entry.part is not None and any(other.part is None for other in later):
        raise ConflictError(f"The {draft.address} is in the trash. Restore it before its parts.")
    if draft.exists or (same_id and draft.highest_version > entry.top):
        raise ConflictError(
            f"The {draft.address} has been written again since it went to the trash. "
            "Restore the old one under a new id."
        )


def _take_out(draft: Draft, restored: Restored) -> None:
    for entry in trash.entries(draft):
        if found := restored.entries.get(entry.id):
            # An entry that a delete has cut down since must not get its old content back.
            trash.keep_only(draft, entry, found[1] if found[0] == entry else None)
