"""Verifying what is stored. It writes nothing, and trusts no cache."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from s3store import names
from s3store.buckets.base import Missing
from s3store.collections import kinds
from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, ListedObjects
from s3store.errors import CorruptError
from s3store.journal.blobs import Blob
from s3store.journal.engine import Engine
from s3store.journal.view import View
from s3store.upkeep import inventory
from s3store.upkeep.reports import Report
from s3store.upkeep.work import Work, log


def check(engine: Engine, scope: names.Scope, *, read_data: bool, progress: Progress) -> Report:
    """Do the work of `Archive.check`."""
    inventory.require_archive(engine)
    work = Work(engine, scope, progress)
    found = work.take()
    found.records |= found.derived
    work.expect(len(found.records))

    def journal(record: ListedJournal) -> str | None:
        work.forget(record.address)
        view = work.read(record.address, lambda view: view)
        for key, damage in faults(work, record, view, read_data).items():
            work.fail(key, str(damage), view.id)
        work.forget(record.address)
        return record.kind.name if view.facts else None

    def plain(record: ListedObjects) -> str:
        work.learn(record.kind.verify(engine, record, read_data))
        return record.kind.name

    def trashed(record: ListedObjects) -> None:
        for item in record.kind.trashed(record):
            with suppress(Missing):  # It has been restored or deleted since.
                record.kind.verify(engine, replace(record, head=item.object), read_data)

    counts = Counter(work.through(journal, found.journals, reads_data=read_data))
    counts.update(work.through_current(plain, found.plain_records, reads_data=read_data))
    list(work.each(trashed, (record for record in found.plain_records if record.trash), ahead=8))
    size = sum(
        e.size for record in found.records.values() for e in (*record.entries, *record.trash)
    )
    report = Report(counts=dict(sorted(counts.items())), bytes=size, failures=work.failures())
    log.info("check: %s; %d failures", report.counts, len(report.failures))
    return report


def faults(
    work: Work, record: ListedJournal, view: View, read_data: bool
) -> dict[str, CorruptError]:
    """The damage in what the head references, by key. The record's listing saves requests."""
    return _Journal(work, record, view, read_data).verify()


class _Journal:
    """Verifies each object that one head references, going on past those that are damaged."""

    def __init__(self, work: Work, record: ListedJournal, view: View, read_data: bool) -> None:
        self._work, self._view, self._read_data = work, view, read_data
        self._sizes = {entry.key: entry.size for entry in record.objects}
        self._faults: dict[str, CorruptError] = {}

    def verify(self) -> dict[str, CorruptError]:
        view = self._view
        kinds.of_journal(view.address).verify(view)
        for name in view.head.marks.values():
            with self._noting():
                self._present(view.address.absolute(name), 0)
        for section in view.head.sections:
            self._section(section)
        if self._faults:
            # A commit may have dropped the object since (invariant 6).
            with suppress(CorruptError):
                needed = self._work.read(view.address, View.references) | {view.address.head}
                self._faults = {key: e for key, e in self._faults.items() if key in needed}
        return self._faults

    def _section(self, name: str) -> None:
        view, before = self._view, len(self._faults)
        contents = view.head.sections[name]
        for segment in contents.segments:
            with self._noting():
                self._present(view.address.absolute(segment.name), segment.size)
                view.segments.fetch(segment, values=self._read_data)
        if len(self._faults) > before:
            return
        with self._noting():
            rows = view[name].rows(values=False)
            if len(rows) != contents.count:
                raise CorruptError(view.address.head, f"it miscounts its {name}")
            for row in view[name].rows() if any(row.objects for row in rows) else ():
                if row.objects:
                    with self._noting():
                        blob = Blob(view, row)
                        self._present(blob.key, blob.size)
                        if self._read_data:
                            deque(blob.chunks(), maxlen=0)

    def _present(self, key: str, size: int) -> None:
        if key in self._sizes:
            right = self._sizes[key] == size
        else:  # Written since the listing, or missing.
            tail = self._work.engine.client.read(key, max(size - 1, 0), size + 1)
            right = len(tail) == min(size, 1)
        if not right:
            raise CorruptError(key, f"it does not have the {size:,} bytes that were written")

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Missing as missing:
            self._faults[missing.key] = CorruptError(missing.key, "it is missing")
        except CorruptError as damage:
            self._faults[damage.key] = damage
