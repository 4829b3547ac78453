"""A pass, which brings a catalog up to date with the records.

It reads the catalog's entries, then lists the records, and reads those whose versions differ. They
are committed in batches of one part each, so a pass that is killed loses at most one part's work.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from s3store.catalog import kind, ledger, merging, records, updates
from s3store.catalog.batches import Batch, Change
from s3store.catalog.ledger import Edit, Entry
from s3store.catalog.records import Record
from s3store.catalog.storage import Storage
from s3store.catalog.updates import Update
from s3store.collections import kinds
from s3store.collections.files import Progress
from s3store.collections.tables import Item
from s3store.errors import CorruptError, InvalidValueError
from s3store.journal.engine import Engine
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.search import items, terms_writer
from s3store.units import moment
from s3store.upkeep import inventory
from s3store.upkeep.reports import IndexReport
from s3store.upkeep.shards import Shard
from s3store.upkeep.work import Work, log

_ATTEMPTS = 20


def index(
    engine: Engine,
    scope: Scope,
    shard: tuple[int, int] | str | None,
    rebuild: bool,
    progress: Progress,
) -> IndexReport:
    """Do the work of `Archive.index`."""
    share = Shard.parse(shard)
    if rebuild and share.of > 1:
        raise InvalidValueError(
            "A rebuild discards the work of all shards. Run it without a shard."
        )
    work, storage = Work(engine, scope, progress), Storage(engine, kind.address(scope))
    job = Pass(work, storage, scope, share)
    with work.deleting():
        if rebuild:
            inventory.require_archive(engine)
            storage.clear()
        storage.attempt(job.run, create=True)
    as_of = storage.read(ledger.as_of, cached=True)
    log.info("index: %s, %d bytes; %d failures", dict(job.counts), job.bytes, len(work.failures()))
    return IndexReport(
        counts=dict(sorted(job.counts.items())),
        bytes=job.bytes,
        failures=work.failures(),
        unchanged=job.unchanged,
        removed=job.removed,
        as_of=None if as_of is None else moment(as_of),
    )


class Pass:
    """One shard's pass over a scope, which is the catalog's or lies inside it.

    A pass that is `cleaning` is a step of `gc` or `erase`. It shows no progress of its own, and
    also rewrites the dirty parts.
    """

    def __init__(
        self, work: Work, storage: Storage, scope: Scope, shard: Shard, *, cleaning: bool = False
    ) -> None:
        self._work, self._storage, self._scope, self._shard = work, storage, scope, shard
        self._cleaning = cleaning
        self._met: set[str] = set()
        self._records: dict[str, Record] = {}
        self._failed = False
        self.counts: Counter[str] = Counter()
        self.bytes = self.unchanged = self.removed = 0

    def run(self) -> None:
        """Make the pass. Raises `Replaced` if it must be made again."""
        storage = self._storage
        survey = storage.survey(self._scope, self._shard)
        self._records, self._failed = survey.records, False
        self.unchanged = len(survey.records.keys() - survey.changed.keys())
        if not self._cleaning:
            self._met.clear()
            self._work.restart(len(survey.changed))
        self._update_all(survey.changed, survey.parts)
        if self._cleaning:
            self._clean()
        if self._scope != storage.address.scope:
            return
        while ids := merging.due(storage.read(ledger.parts, cached=True)):
            Batch(storage).commit(ids)

        def finish(edit: Edit) -> None:
            if edit.draft.facts["lost"] > survey.seq:
                raise ledger.Replaced("Parts of the catalog were dropped during this pass.")
            edit.passed(self._shard, survey.began)
            edit.compact()

        if not self._failed:
            storage.edit(finish)

    def _update_all(self, entries: dict[str, Entry], parts: dict[str, ledger.Part]) -> None:
        """Update these records, and again those that were refused or are too large for one go."""
        refusals: Counter[str] = Counter()
        while entries:
            again = []
            for batch in self._batches(entries, parts):
                present = self._storage.read(ledger.parts, cached=True)
                merged = merging.due_with(batch.weight, present) if batch.weight else ()
                landed = {change.key for change in batch.commit(merged)}
                self.bytes += batch.size
                for change in batch.changes:
                    refusals[change.key] += change.key not in landed
                    if change.key in landed and not change.update.unfinished:
                        self._count(change)
                    elif refusals[change.key] < _ATTEMPTS:
                        again.append(change.key)
                    else:
                        key, self._failed = self._storage.address.absolute(change.key), True
                        self._work.fail(key, "Other jobs kept changing its entry in the catalog.")
            entries, parts = self._storage.read(partial(_present, again), cached=True)

    def _batches(self, entries: dict[str, Entry], parts: dict[str, ledger.Part]) -> Iterator[Batch]:
        """Read the records, and yield a batch whenever its part is full."""
        work, storage = self._work, self._storage

        def read(key: str) -> Change | None:
            change = Change(key, entries[key], storage.seq)
            return work.attempt(storage.address.absolute(key), partial(self._read, change, parts))

        batch, keys = Batch(storage), list(entries)
        sizes = [self._records[key].bytes if key in self._records else 0 for key in keys]
        for key, change in zip(keys, records.stream(work.engine, read, keys, sizes), strict=True):
            if not self._cleaning and key not in self._met:
                self._met.add(key)
                work.advance()
            if change is None:
                self._failed = True
                continue
            if batch.weight and batch.weight + change.update.weight > merging.PART_WEIGHT:
                yield batch
                batch = Batch(storage)
            batch.add(change)
        yield batch

    def _read(self, change: Change, parts: dict[str, ledger.Part]) -> Change:
        """Fill in the change from its record. If the record is gone, the change stays empty."""
        if (record := self._records.get(change.key)) is None:
            return change
        work, address = self._work, record.address

        def compare(opened: records.Opened) -> Update:
            work.learn(opened.scope_names)
            budget = merging.PART_WEIGHT / 4
            return updates.compare(opened, change.entry, parts, budget, partial(_terms, address))

        try:
            known = work.path(address.scope.slugs)
            change.update = records.read(work.engine, record, compare, known) or Update()
        except CorruptError as damage:
            change.update = Update(damage=[damage])
        work.forget(address)
        for fault in change.update.damage:
            work.fail(fault.key, str(fault))
        if not (change.update.unfinished or change.update.damage):
            change.version = records.version(record.head)
        return change

    def _count(self, change: Change) -> None:
        if change.update.kept or change.new:
            self.counts[self._records[change.key].kind.name] += 1
        elif change.entry.slices:
            self.removed += 1

    def _clean(self) -> None:
        """Rewrite the parts that are dirty by now. Those that others dirty later can wait."""
        storage = self._storage
        parts, now = storage.read(ledger.parts), storage.seq
        while dirty := [id for id, part in parts.items() if 0 < part.dirty <= now]:
            Batch(storage).commit(dirty[:1])
            parts = storage.read(ledger.parts, cached=True)


def _terms(address: Address, name: str, some: Sequence[Item]) -> tuple[terms_writer.Entries, int]:
    key = kinds.of(address).key(address)
    entries = terms_writer.Entries.of(key, name, items.described(address, some))
    return entries, entries.memory


def _present(keys: Sequence[str], view: View) -> tuple[dict[str, Entry], dict[str, ledger.Part]]:
    return ledger.entries_of(view, keys), ledger.parts(view)
