"""Some records' updates, which land in one commit with the part that has their new slices.

A commit takes a record's update only if its entry is still the one from which the update was made,
and no fence has voided what was read. So any number of passes may run at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from s3store.catalog import building, ledger
from s3store.catalog.building import Builder, Built
from s3store.catalog.ledger import Edit, Entry, Indexed, Part
from s3store.catalog.merging import Merge
from s3store.catalog.storage import Storage, Uploader
from s3store.catalog.updates import Update
from s3store.journal.view import View


@dataclass
class Change:
    """One record's update, on its way to a commit."""

    key: str
    entry: Entry
    """The entry from which the update is made."""
    since: int
    """The catalog's latest known commit before the record was read."""
    version: str = ""
    """The version that the new entry will have."""
    update: Update = field(default_factory=Update)
    new: dict[str, Indexed] = field(default_factory=dict)
    """The slices that it has in its batch's part."""

    def fits(self, view: View, entry: Entry) -> bool:
        """Whether it can land on this head, where the record has this entry."""
        return entry.state == self.entry.state and not ledger.is_fenced(view, self.key, self.since)


class Batch:
    """Takes in changes, and then commits them."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self._builder = storage, Builder()
        self.changes: list[Change] = []
        self.size = 0
        """The bytes that its own slices took, once they have landed."""

    @property
    def weight(self) -> int:
        """The weight of its part so far."""
        return self._builder.weight

    def add(self, change: Change) -> None:
        """Move the change's loaded slices into the part."""
        scope = change.update.scope_names
        for name, (new, rows, terms, _) in change.update.loaded.items():
            if rows:
                number = self._builder.add((change.key, name), scope, rows, new.weight, terms)
                new = new._replace(number=number)
            change.new[name] = new
        change.update.loaded.clear()
        self.changes.append(change)

    def commit(self, merged: Sequence[str] = ()) -> list[Change]:
        """Land as many of the changes as the catalog still takes, and return those.

        The new part also takes the place of the `merged` ones, unless another pass is first.
        """
        storage, changes = self._storage, self.changes
        own = self._builder.finish() if self.weight else None
        self._builder = Builder()
        merge = Merge(storage, merged, {change.key: {*change.update.kept} for change in changes})
        while changes or merge.sources:
            built = self._combined(merge, own)
            # The head is read last, so that content which was erased meanwhile is not uploaded.
            fitting, parts = storage.read(partial(_fitting, changes))
            if len(fitting) < len(changes) or not merge.fits(parts):
                own = self._only(own, fitting) if own and len(fitting) < len(changes) else own
                changes, merge = fitting, Merge(storage)
                continue
            upload = storage.uploader(*built) if built else None
            if storage.edit(partial(_apply, changes, merge, upload, storage.new_id())):
                self.size = own.part.size if own else 0
                break
        return changes

    def _combined(self, merge: Merge, own: Built | None) -> Built | None:
        """The new part, with only the weight of the batch's own slices."""
        if not merge.sources:
            return own
        part, data = building.combine(
            self._storage.address, [*merge.sources.values(), *filter(None, [own])]
        )
        return Built(replace(part, weight=own.part.weight if own else 0), data)

    def _only(self, built: Built, changes: list[Change]) -> Built | None:
        """The part with only these changes' slices, numbered afresh. None if they have none."""
        wanted = [(c.new, name) for c in changes for name, new in c.new.items() if new.items]
        live = sum(1 << slices[name].number for slices, name in wanted)
        weight = sum(slices[name].weight for slices, name in wanted)
        for number, (slices, name) in enumerate(wanted):
            slices[name] = slices[name]._replace(number=number)
        part = replace(built.part, dead=(1 << built.part.slices) - 1 - live, weight=weight)
        return building.combine(self._storage.address, [Built(part, built.data)]) if live else None


def _fitting(changes: list[Change], view: View) -> tuple[list[Change], dict[str, Part]]:
    """The changes that can land on this head, and its parts."""
    entries = ledger.entries_of(view, [change.key for change in changes])
    return [c for c in changes if c.fits(view, entries[c.key])], ledger.parts(view)


def _apply(
    changes: list[Change], merge: Merge, upload: Uploader | None, id: str, edit: Edit
) -> bool:
    """Make all of the changes, or none if one does not fit. The new part gets this id."""
    fitting, parts = _fitting(changes, edit.draft)
    if len(fitting) < len(changes) or not merge.fits(parts):
        return False
    if upload:
        merge.apply(edit, id, upload(edit))
    entries = ledger.entries_of(edit.draft, [change.key for change in changes])
    for change in changes:
        entry = entries[change.key]
        slices = {name: entry.slices[name] for name in change.update.kept}
        for name, new in change.new.items():
            number = merge.slices + new.number
            slices[name] = new._replace(part=id, number=number) if new.items else new
        edit.replace(change.key, entry, change.version, slices, change.update.lossy)
    return True
