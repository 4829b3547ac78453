"""What the source and the destination of a copy hold, as far as listings show."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from s3store.collections import kinds
from s3store.collections.kinds import Kind, ListedJournal, ListedObjects, ListedRecord, ObjectKind
from s3store.errors import InvalidValueError
from s3store.names import Address, Id, Scope
from s3store.upkeep import inventory, origin
from s3store.upkeep.erasures import Erasures
from s3store.upkeep.work import Work


def select(scope: Scope, only: Iterable[tuple[str, Id]]) -> list[Address]:
    """The records that a user named. Raises `InvalidValueError` for a wrong kind or shape."""
    selection = []
    for pair in only:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidValueError(
                f'`only` takes pairs of a kind and an id, as in [("conversation", "c1")], '
                f"not {pair!r:.60}."
            )
        copied = [kind for kind in kinds.every() if not kind.derived]
        if (kind := kinds.named(pair[0], copied)) is None:
            known = ", ".join(kind.name for kind in copied)
            raise InvalidValueError(f"{pair[0]!r:.40} is not a kind of record: use {known}.")
        selection.append(kind.address(scope, pair[1]))
    return selection


class Side:
    """One of the two archives: all of the job's scope, or only the selected records in it.

    It leaves out the scope `without`, so that a copy into the source does not copy its own copies.
    """

    def __init__(self, work: Work, only: list[Address] | None, without: Scope | None = None):
        self._left_out = (without.prefix,) if without else ()
        self.work, self.engine, self.scope = work, work.engine, work.scope
        self.place = origin.place(self.engine, self.scope)
        self._only = only and [replace(address, scope=self.scope) for address in only]
        self.is_whole = only is None
        self.refresh()

    def refresh(self) -> None:
        """List the archive again."""
        if self._only is None:
            self.found = self.work.take(lambda key, _: not key.startswith(self._left_out))
            self.erasures = Erasures(self.engine, self.scope, self.found.erasures)
        else:
            records = self.engine.runtime.stream(self._find, self._only)
            self.found = inventory.Inventory({record.address: record for record in records})
            self.erasures = Erasures(self.engine, self.scope)

    def record(self, address: Address) -> ListedRecord[Kind]:
        """What was listed of the record, which may be nothing."""
        return self.found.records.get(address) or ListedRecord(kinds.of(address), address)

    def journal(self, address: Address) -> ListedJournal:
        """Like `record`, for a journal."""
        return cast(ListedJournal, self.record(address))

    def plain(self, address: Address) -> ListedObjects:
        """Like `record`, for a plain record."""
        return cast(ListedObjects, self.record(address))

    def counterpart(self, address: Address, other: "Side") -> Address:
        """Where a record of the other archive belongs in this one."""
        inner = address.scope.prefix.removeprefix(other.scope.prefix)
        return replace(address, scope=Scope(self.scope.prefix + inner))

    def has_notes_from(self, other: "Side") -> bool:
        """Whether the other archive has been copied into this one."""
        key = self.scope.copy_notes(other.place)
        return any(entry.key == key for entry in self.found.copy_notes)

    def _find(self, address: Address) -> ListedRecord[Kind]:
        kind = kinds.of(address)
        if isinstance(kind, ObjectKind):
            return kind.find_with_trash(self.engine, address)
        first = next(self.engine.client.objects(address.head, limit=1), None)
        head = first if first and first.key == address.head else None
        objects = [*self.engine.client.objects(address.object_stem(""))]
        return ListedRecord(kind, address, head, objects)
