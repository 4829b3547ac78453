"""What `gc` and `erase` do to catalogs, so that none keeps a word of what was removed.

Both first remove records, and only then come here. Each catalog gets a fence, which voids what
running passes have read. A pass over the scope then finds what has gone, and the parts that have it
are rewritten. Rewriting needs the extra `search`, so without that they are dropped. Last comes a
sweep, which takes the entries that were replaced and any part that a killed pass left.
"""

from contextlib import suppress
from functools import partial

from s3store.catalog import kind, ledger, records, updates
from s3store.catalog.ledger import Edit, Entry
from s3store.catalog.storage import Storage, Survey, log
from s3store.errors import CorruptError
from s3store.extras import MissingExtraError
from s3store.journal.listing import denial_excused_if_absent
from s3store.names import Address
from s3store.upkeep.inventory import Inventory
from s3store.upkeep.shards import WHOLE, Shard
from s3store.upkeep.work import Work


def after_gc(work: Work, found: Inventory, shard: Shard) -> None:
    """Update and clean the catalogs in the listing with which `gc` began, and those around it."""
    for address, record in found.derived.items():
        if record.live:
            work.attempt(address.head, partial(_refresh, work, address, shard))
        elif record.objects:
            work.attempt(address.head, partial(_sweep, work, Storage(work.engine, address)))
    _refresh_around(work, shard)


def after_erase(work: Work) -> None:
    """Clean every catalog that covers some of the scope, and delete those with no record left."""
    # The scope is listed again, since a first pass may have begun while its records were removed.
    listing = partial(records.listed, work.engine, work.scope)
    found = work.attempt(work.scope.prefix, listing) or Inventory()
    left = {address.scope.prefix for address, record in found.records.items() if record.live}
    for address, record in found.derived.items():
        if record.live and any(prefix.startswith(address.scope.prefix) for prefix in left):
            work.attempt(address.head, partial(_refresh, work, address, WHOLE))
        elif record.live or record.objects:
            work.attempt(address.head, partial(_delete, work, address))
    _refresh_around(work, WHOLE)


def _refresh_around(work: Work, shard: Shard) -> None:
    for address in kind.around(work.scope)[1:]:
        work.attempt(address.head, partial(_refresh, work, address, shard))


def _delete(work: Work, address: Address) -> None:
    storage = Storage(work.engine, address)
    storage.delete()
    _sweep(work, storage)


def _refresh(work: Work, address: Address, shard: Shard) -> None:
    storage = Storage(work.engine, address)
    scope = max(address.scope, work.scope, key=lambda scope: len(scope.prefix))

    def clean() -> None:
        storage.edit(lambda edit: edit.fence(scope, shard))
        try:
            from s3store.catalog.indexing import Pass
        except MissingExtraError:
            _drop_removed(work, storage, storage.survey(scope, shard))
        else:
            Pass(work, storage, scope, shard, cleaning=True).run()
        _sweep(work, storage)

    with denial_excused_if_absent(work.engine, address):
        storage.attempt(clean, create=False)


def _sweep(work: Work, storage: Storage) -> None:
    work.not_deleted(storage.sweep().failures)


def _drop_removed(work: Work, storage: Storage, survey: Survey) -> None:
    """Take the records that have lost content out of the catalog, and drop the dirty parts."""
    known = [key for key, entry in survey.changed.items() if entry != ledger.ABSENT]

    def is_intact(key: str) -> bool | None:
        return work.attempt(storage.address.absolute(key), partial(_is_intact, work, survey, key))

    sizes = (survey.records[key].bytes if key in survey.records else 0 for key in known)
    answers = records.stream(work.engine, is_intact, known, sizes)
    keys = [key for key, intact in zip(known, answers, strict=True) if not intact]

    def change(edit: Edit) -> int:
        for key, entry in ledger.entries_of(edit.draft, keys).items():
            edit.replace(key, entry, "", {}, lossy=True)
        dirty = [id for id, part in edit.parts.items() if part.dirty]
        if dirty or keys:
            edit.lose(dirty)
        return len(dirty)

    if storage.edit(change):
        log.warning(
            "Parts of the catalog were dropped, as rewriting them needs the search extra. "
            "Searches are slower until `s3store index` has run."
        )


def _is_intact(work: Work, survey: Survey, key: str) -> bool:
    """Whether the record still has all that the catalog has of it."""
    entry: Entry = survey.changed[key]

    def compare(opened: records.Opened) -> bool:
        slices = {slice.name: slice for slice in opened.slices}
        return all(
            name in slices
            and (slices[name].stamp == old.stamp or not updates.load(slices[name], old).lossy)
            for name, old in entry.slices.items()
        )

    with suppress(CorruptError):
        if record := survey.records.get(key):
            return bool(records.read(work.engine, record, compare))
    return False
