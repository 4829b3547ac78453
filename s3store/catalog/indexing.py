"""A pass, which brings a catalog up to date with the records.

It reads the catalog's entries, then lists the records, and reads those whose versions differ. Their
new slices go into parts, each of which lands in one commit with its records' entries. So a pass
that is killed loses at most one part's work, and any number may run at once: a commit takes a
record's update only if its entry is still the one from which the update was made.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from s3store.catalog import building, kind, ledger, merging, records, updates
from s3store.catalog.building import Builder, Built
from s3store.catalog.ledger import Edit, Entry, Indexed
from s3store.catalog.records import Record
from s3store.catalog.storage import Storage, Uploader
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
from s3store.upkeep.work import LARGE, Work, log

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
    inventory.require_archive(engine)
    job = Pass(work, storage, scope, share)
    with work.deleting():
        if rebuild:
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


@dataclass
class _Change:
    """One record's update, on its way to a commit."""

    key: str
    entry: Entry
    """The entry from which the update is made."""
    since: int = 0
    """The catalog's latest known commit before the record was read."""
    update: Update = field(default_factory=Update)
    new: dict[str, Indexed] = field(default_factory=dict)
    """The slices that it adds to the part which is being built."""


class Pass:
    """One shard's pass over a scope, which is the catalog's or lies inside it.

    A pass that is `cleaning` is a step of `gc` or `erase`, and also rewrites the dirty parts.
    """

    def __init__(
        self, work: Work, storage: Storage, scope: Scope, shard: Shard, *, cleaning: bool = False
    ) -> None:
        self._work, self._storage, self._scope, self._shard = work, storage, scope, shard
        self._cleaning, self._shows_progress = cleaning, not cleaning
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
        if self._shows_progress:
            self._work.restart(len(survey.changed))
        self._update_all(survey.changed, survey.parts)
        if self._cleaning:
            self._clean()
        if self._scope != storage.address.scope:
            return
        while ids := merging.due(parts := storage.read(ledger.parts, cached=True)):
            merging.merge(storage, parts, ids)

        def finish(edit: Edit) -> None:
            if edit.draft.facts["lost"] > survey.seq:
                raise ledger.Replaced("Parts of the catalog were dropped during this pass.")
            edit.passed(self._shard, survey.began)

        if not self._failed:
            storage.edit(finish)

    def _update_all(self, entries: dict[str, Entry], parts: dict[str, ledger.Part]) -> None:
        """Update these records, and again those that were refused or are too large for one part."""
        setbacks: Counter[str] = Counter()
        while entries:
            refused, unfinished = self._update(entries, parts)
            setbacks.update(refused)
            for key in (key for key in refused if setbacks[key] == _ATTEMPTS):
                self._work.fail(self._absolute(key), "Other jobs kept changing its catalog entry.")
                self._failed = True
            keys = [key for key in refused + unfinished if setbacks[key] < _ATTEMPTS]
            entries, parts = self._storage.read(partial(_present, keys), cached=True)

    def _update(
        self, entries: dict[str, Entry], parts: dict[str, ledger.Part]
    ) -> tuple[list[str], list[str]]:
        """Read and commit the records. Returns the keys of the refused, and of the unfinished."""
        work, refused, unfinished = self._work, list[str](), list[str]()

        def read(key: str) -> _Change | None:
            return work.attempt(self._absolute(key), partial(self._read, key, entries[key], parts))

        def commit(batch: list[_Change], built: Built | None) -> None:
            landed = {change.key for change in self._commit(batch, built)}
            refused.extend(change.key for change in batch if change.key not in landed)
            unfinished.extend(c.key for c in batch if c.key in landed and c.update.unfinished)

        large = {
            key for key in entries if key in self._records and self._records[key].bytes >= LARGE
        }
        changes = chain(
            work.engine.runtime.stream(read, (key for key in entries if key not in large)),
            work.engine.runtime.stream(read, sorted(large), ahead=2),
        )
        batch, builder = list[_Change](), Builder()
        for change in changes:
            if change is None:
                self._failed = True
                continue
            weight = sum(loaded.indexed.weight for loaded in change.update.loaded.values())
            if builder.weight and builder.weight + weight > merging.PART_WEIGHT:
                commit(batch, builder.finish())
                batch, builder = [], Builder()
            self._add(change, builder)
            batch.append(change)
            if self._shows_progress and not change.update.unfinished:
                work.advance()
        if batch:
            commit(batch, builder.finish() if builder.weight else None)
        if self._shows_progress and refused:
            work.advance(-len(refused))
        return refused, unfinished

    def _read(self, key: str, entry: Entry, parts: dict[str, ledger.Part]) -> _Change:
        work, change = self._work, _Change(key, entry, self._storage.seq)
        address = records.address_of(key, self._storage.address)
        compare = partial(
            updates.compare,
            entry=entry,
            parts=parts,
            budget=merging.PART_WEIGHT / 4,
            terms=partial(_terms, address),
        )
        try:
            if record := self._records.get(key):
                known = work.path(address.scope.slugs)
                change.update = records.read(work.engine, record, compare, known) or Update()
        except CorruptError as damage:
            change.update.damage.append(damage)
        work.forget(address)
        work.learn(change.update.scope_names)
        for fault in change.update.damage:
            work.fail(fault.key, str(fault))
        return change

    def _add(self, change: _Change, builder: Builder) -> None:
        update = change.update
        for name, (new, rows, terms, _) in update.loaded.items():
            if rows:
                number = builder.add(
                    (change.key, name), update.scope_names, rows, new.weight, terms
                )
                new = new._replace(number=number)
            change.new[name] = new
        update.loaded.clear()

    def _commit(self, batch: list[_Change], built: Built | None) -> list[_Change]:
        """Land as many of the changes as the catalog still takes, and return those."""
        storage = self._storage
        # The head is read first, so that content which was erased meanwhile is not even uploaded.
        while taken := storage.read(partial(_admitted, batch)):
            if built and len(taken) < len(batch):
                built = _only(storage, built, taken)
            upload, batch = built and storage.uploader(*built), taken
            if storage.edit(partial(self._apply, batch, upload, storage.new_id())):
                self._count(batch, built)
                return batch
        return []

    def _apply(self, batch: list[_Change], upload: Uploader | None, id: str, edit: Edit) -> bool:
        entries = ledger.entries_of(edit.draft, [change.key for change in batch])
        if len(_admitted(batch, edit.draft, entries)) < len(batch):
            return False
        if upload:
            edit.parts[id] = upload(edit)
        for change in batch:
            update, entry, record = (
                change.update,
                entries[change.key],
                self._records.get(change.key),
            )
            slices = {name: entry.slices[name] for name in update.kept}
            slices |= {n: s._replace(part=id) if s.items else s for n, s in change.new.items()}
            is_whole = record and not (update.unfinished or update.damage)
            version = records.version(record.head) if record and is_whole else ""
            edit.replace(change.key, entry, version, slices, update.lossy)
        return True

    def _count(self, batch: list[_Change], built: Built | None) -> None:
        self.bytes += built.part.size if built else 0
        for change in batch:
            if not (change.update.kept or change.new):
                self.removed += bool(change.entry.slices)
            elif not change.update.unfinished:
                self.counts[self._records[change.key].kind.name] += 1

    def _clean(self) -> None:
        """Rewrite the parts that are dirty by now. Those that others dirty later can wait."""
        storage = self._storage
        parts, now = storage.read(ledger.parts), storage.seq
        while dirty := [id for id, part in parts.items() if 0 < part.dirty <= now]:
            merging.merge(storage, parts, dirty[:1])
            parts = storage.read(ledger.parts, cached=True)

    def _absolute(self, key: str) -> str:
        return self._storage.address.absolute(key)


def _terms(address: Address, name: str, some: Sequence[Item]) -> tuple[terms_writer.Entries, int]:
    key = kinds.of(address).key(address)
    entries = terms_writer.Entries.of(key, name, items.described(address, some))
    return entries, entries.memory


def _present(keys: Sequence[str], view: View) -> tuple[dict[str, Entry], dict[str, ledger.Part]]:
    return ledger.entries_of(view, keys), ledger.parts(view)


def _admitted(
    batch: list[_Change], view: View, entries: dict[str, Entry] | None = None
) -> list[_Change]:
    """The changes that can land on this head."""
    entries = entries or ledger.entries_of(view, [change.key for change in batch])
    same = (change for change in batch if entries[change.key].state == change.entry.state)
    return [change for change in same if not ledger.is_fenced(view, change.key, change.since)]


def _only(storage: Storage, built: Built, changes: list[_Change]) -> Built | None:
    """The part with only these changes' slices, which get new numbers. None if they have none."""
    wanted = [(c.new, name) for c in changes for name, new in c.new.items() if new.items]
    live = sum(1 << slices[name].number for slices, name in wanted)
    weight = sum(slices[name].weight for slices, name in wanted)
    for number, (slices, name) in enumerate(wanted):
        slices[name] = slices[name]._replace(number=number)
    part = replace(built.part, dead=(1 << built.part.slices) - 1 - live, weight=weight)
    return building.combine(storage.address, [Built(part, built.data)]) if wanted else None
