"""What a scope and the scopes inside it hold, from one flat listing.

Keys that s3store would not have written are left out here, so no job can touch them.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from s3store import names
from s3store.buckets.base import Listed, Missing, Unfinished
from s3store.collections import kinds
from s3store.collections.kinds import JournalKind, Kind, ListedJournal, ListedObjects, ListedRecord
from s3store.errors import ConfigError
from s3store.journal import sweep
from s3store.journal.engine import Engine
from s3store.journal.head import lists_trash
from s3store.names import Address, Scope

Wanted = Callable[[str, Address | None], bool]
"""Whether to take in a key, given the record that it belongs to, if any."""


@dataclass
class Inventory:
    """The records and the hints that one listing showed."""

    records: dict[Address, ListedRecord[Kind]] = field(default_factory=dict)
    derived: dict[Address, ListedRecord[Kind]] = field(default_factory=dict)
    """The catalogs, wanted or not. They are apart from `records`, as few jobs treat them as
    data."""
    notes: list[Listed] = field(default_factory=list)
    """What earlier passes of `gc` left for the next."""
    order_hints: dict[tuple[Scope, str], Listed] = field(default_factory=dict)
    """What keeps listings by recency cheap, by scope and kind."""
    copy_notes: list[Listed] = field(default_factory=list)
    """What earlier copies into the archive left for the next."""
    erasures: list[Listed] = field(default_factory=list)
    """The erasure marks."""

    @property
    def journals(self) -> list[ListedJournal]:
        """The records that are journals."""
        found = [r for r in self.records.values() if isinstance(r.kind, JournalKind)]
        return cast(list[ListedJournal], found)

    @property
    def plain_records(self) -> list[ListedObjects]:
        """The records that are stored as plain objects, such as unowned outputs."""
        found = [r for r in self.records.values() if not isinstance(r.kind, JournalKind)]
        return cast(list[ListedObjects], found)


def take(
    engine: Engine,
    scope: Scope,
    wanted: Wanted = lambda key, address: True,
    counted: Callable[[int], object] = lambda records: None,
) -> Inventory:
    """List the scope. After each page, `counted` is told how many records there are so far."""
    found = Inventory()
    for page in engine.client.pages(scope.prefix):
        for entry in page.objects:
            address = kinds.locate(entry.key)
            is_derived = address is not None and kinds.of(address).derived
            if not (is_derived or wanted(entry.key, address)):
                continue
            if address:
                records = found.derived if is_derived else found.records
                if (record := records.get(address)) is None:
                    record = records[address] = ListedRecord(kinds.of(address), address)
                record.kind.add(record, entry)
            elif names.notes_workers(entry.key):
                found.notes.append(entry)
            elif place := names.order_hints_of(entry.key):
                found.order_hints[place] = entry
            elif names.COPY_NOTES_KEY.fullmatch(entry.key):
                found.copy_notes.append(entry)
            elif names.ERASURE_KEY.fullmatch(entry.key):
                found.erasures.append(entry)
        counted(len(found.records))
    return found


def without_content(key: str, address: Address | None) -> bool:
    """A `Wanted` that takes only what tells whether a record exists, and whether it has trash."""
    if address is None:
        return False
    return address.kind not in names.JOURNALS or key == address.head or lists_trash(key)


def heads(engine: Engine, scope: Scope, kind: JournalKind) -> Iterator[ListedJournal]:
    """The live heads of one kind in just this scope."""
    for entry in engine.client.objects(kind.prefix(scope)):
        if (address := names.owner(entry.key)) and not kind.is_tombstone(entry):
            yield ListedJournal(kind, address, entry)


def abandoned_uploads(engine: Engine, scope: Scope, min_age: float) -> list[Unfinished]:
    """The unfinished uploads of that age that s3store began."""
    uploads = sweep.abandoned_uploads(engine, scope, min_age)
    return [upload for upload in uploads if not upload.key or kinds.locate(upload.key)]


def require_archive(engine: Engine) -> None:
    """Raise `ConfigError` unless there is an archive, for a mistyped URL is not an empty one."""
    with suppress(Missing):
        engine.client.read(names.ROOT_KEY, 0, 1)
        return
    # A scope's folder is an archive too, and has no root key until it is written to as one.
    folders = [names.ROOT.children, *(kind.prefix(names.ROOT) for kind in kinds.every())]
    pages = engine.runtime.map(engine.client.page, folders)
    if not any(kinds.locate(entry.key) for page in pages for entry in page.objects):
        raise ConfigError(f"There is no archive at {engine.settings.url}. Check the URL.")
