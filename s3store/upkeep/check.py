"""Verifying what is stored. It writes nothing, and trusts no cache."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from s3store import names
from s3store.buckets.base import Missing
from s3store.collections._copies import Copies
from s3store.collections._files import Progress
from s3store.collections._text import Text
from s3store.errors import CorruptError
from s3store.journal.blobs import Blob
from s3store.journal.engine import Engine
from s3store.journal.view import View
from s3store.upkeep import inventory, retention
from s3store.upkeep.inventory import Stock
from s3store.upkeep.reports import Report
from s3store.upkeep.work import NOUNS, Work, log

_exhaust: Callable[[Iterator[bytes]], object] = partial(deque, maxlen=0)


def check(engine: Engine, scope: names.Scope, *, read_data: bool, progress: Progress) -> Report:
    inventory.require_archive(engine)
    work = Work(engine, scope, progress)
    found = work.take()

    def journal(stock: Stock) -> str | None:
        work.forget(stock.address)
        view = work.read(stock.address, lambda view: view)
        _Journal(work, stock, view, read_data).verify()
        work.forget(stock.address)
        return NOUNS[stock.address.kind] if view.facts else None

    def output(copies: Copies) -> str:
        key, size = copies.newest.key, copies.newest.size
        text = inventory.text(engine, key, size)
        work.learn(text.scope)
        if names.slug(text.id) != copies.key.slug:
            raise CorruptError(key, "it holds another output")
        if read_data:
            _exhaust(Text.decode(key, engine.client.download(key, size)))
        return "output"

    counts = Counter(work.through(journal, found.journals, reads_data=read_data))
    counts.update(work.through_outputs(output, found.outputs, reads_data=read_data))
    size = sum(s.bytes for s in found.journals) + sum(c.newest.size for c in found.outputs)
    report = Report(counts=dict(sorted(counts.items())), bytes=size, failures=work.failures())
    log.info("check: %s; %d failures", report.counts, len(report.failures))
    return report


class _Journal:
    """Verifies each object that one head references, going on past those that are damaged."""

    def __init__(self, work: Work, stock: Stock, view: View, read_data: bool) -> None:
        self._work, self._view, self._read_data = work, view, read_data
        self._sizes = {entry.key: entry.size for entry in stock.objects}
        self._faults: dict[str, CorruptError] = {}

    def verify(self) -> None:
        view = self._view
        if view.address.kind is names.Kind.POLICY:
            retention.stored_policy(view)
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
        for key, damage in self._faults.items():
            self._work.fail(key, str(damage), view.id)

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
                            _exhaust(blob.chunks())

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
