"""The steps that delete, for `gc` and `erase`. In a dry run each only reports."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any

from s3store import names
from s3store.buckets.base import PAGE, Listed, Unfinished
from s3store.collections.kinds import ListedJournal, ListedObjects, Verdict
from s3store.journal import sweep
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.units import counted
from s3store.upkeep import inventory
from s3store.upkeep.reports import Removal
from s3store.upkeep.work import Work


class Remover:
    """Deletes for one job, and keeps the list of what went."""

    def __init__(self, work: Work, dry_run: bool) -> None:
        self._work, self._client, self._dry_run = work, work.engine.client, dry_run
        self._items: list[Removal] = []
        self._unused: list[str] = []

    def report(self, scope: names.Scope, kind: str, id: str, reason: str, size: int) -> None:
        """Add an item to the list."""
        self._items.append(Removal(tuple(scope.slugs), kind, id, reason, size))

    def journal(self, record: ListedJournal, why: Callable[[View], str | None]) -> bool:
        """Delete a record if `why` gives a reason for the very head that the delete replaces."""
        address = record.address
        journal = Journal(self._work.engine, address)

        def judge(view: View) -> tuple[str, str, int] | None:
            self._work.learn(view.head.scope)
            reason = why(view) if view.exists else None
            # The objects of a record in another worker's shard are not listed, so ask its head.
            sealed = 0 if record.objects else sealed_bytes(view)
            return (view.id, reason, record.bytes + sealed) if reason else None

        def change(draft: Draft) -> tuple[tuple[str, str, int] | None, set[str]]:
            if verdict := judge(draft):
                draft.delete()
            # Take the dropped objects from the commit, so that `flush` can delete them a thousand
            # to a request and report failures.
            dropped = set(map(address.absolute, -draft.counts))
            draft.counts.clear()
            return verdict, dropped

        if self._dry_run:
            verdict = journal.read(judge, listed_etag=record.etag)
            dropped = {entry.key for entry in record.objects}
        else:
            verdict, dropped = journal.commit(change)
            self._unused += [key for key in sorted(dropped) if names.owner(key) == address]
        if verdict is None:
            return False
        self.report(address.scope, record.kind.name, *verdict)
        if strays := [entry for entry in record.objects if entry.key not in dropped]:
            self._work.not_deleted(sweep.sweep(journal, strays, min_age=0).failures)
        return True

    def garbage(
        self, record: ListedJournal, id: str, planned: sweep.Sweep, dead_bytes: int = 0
    ) -> None:
        """Carry out a journal's planned sweep."""
        if not self._dry_run:
            journal = Journal(self._work.engine, record.address)
            planned = sweep.execute(journal, record.objects, planned)
            self._work.not_deleted(planned.failures)
        found = [counted(len(planned.garbage), "unused object")] if planned.garbage else []
        if found := found + ["deleted entries"] * planned.dirty:
            reason = f"{' and '.join(found)} of {_one(record.address.noun)}"
            size = _size(planned.garbage) + dead_bytes
            self.report(record.address.scope, "garbage", id, reason, size)

    def others(
        self,
        records: Sequence[ListedObjects],
        why: Callable[[ListedObjects], tuple[str, Verdict] | None],
    ) -> None:
        """Of records that are no journals, delete those with a reason, and the rest's garbage."""
        now = self._client.now()
        busy = [r for r in records if (r.live and why(r)) or r.kind.has_garbage(r, now)]
        self._work.advance(len(records) - len(busy))
        for kind in dict.fromkeys(record.kind for record in busy):
            some = [record for record in busy if record.kind is kind]
            for start in range(0, len(some), PAGE):
                batch = [(r, why(r) if r.live else None) for r in some[start : start + PAGE]]
                verdicts = [(record, found and found[1]) for record, found in batch]
                stayed = self._delete(partial(kind.remove, self._work.engine, verdicts))
                for record, found in batch if stayed is not None else ():
                    self._report_other(record, found and found[0], stayed or {})
                self._work.advance(len(batch))

    def uploads(self, min_age: float, wanted: Callable[[str], bool] = lambda key: True) -> None:
        """Abort the unfinished uploads of that age."""
        work = self._work

        def abort(upload: Unfinished) -> None:
            if not self._dry_run:
                self._client.abort_upload(upload.key, upload.upload)
            self.report(work.scope, "upload", upload.key or upload.upload, "unfinished", 0)

        find = partial(inventory.abandoned_uploads, work.engine, work.scope, min_age)
        for upload in work.attempt("unfinished uploads", find) or ():
            if wanted(upload.key or upload.upload):
                work.attempt(upload.key, partial(abort, upload))

    def discard(self, keys: Iterable[str]) -> None:
        """Have the next `flush` delete these keys."""
        self._unused += keys

    def flush(self) -> None:
        """Delete what the records left. After a kill, the next gc finds it under tombstones."""
        keys, self._unused = self._unused, []
        if keys:
            self._delete(partial(self._client.delete, keys))

    def totals(self) -> dict[str, Any]:
        """The fields of the job's report."""
        items = self._work.named(self._items)
        return {
            "dry_run": self._dry_run,
            "items": items,
            "counts": dict(sorted(Counter(item.kind for item in items).items())),
            "bytes": sum(item.bytes for item in items),
            "failures": self._work.failures(),
        }

    def _report_other(
        self, record: ListedObjects, reason: str | None, stayed: Container[str]
    ) -> None:
        gone = record.entries if reason else record.objects
        gone = [entry for entry in gone if not record.kind.is_tombstone(entry)]
        if gone and not any(entry.key in stayed for entry in gone):
            kind = record.kind.name if reason else "garbage"
            reason = reason or f"{counted(len(gone), 'earlier save')} of {_one(record.kind.name)}"
            self.report(record.address.scope, kind, record.address.slug, reason, _size(gone))

    def _delete(self, request: Callable[[], dict[str, str]]) -> dict[str, str] | None:
        stayed = {} if self._dry_run else self._work.attempt(self._work.scope.prefix, request)
        self._work.not_deleted(stayed or {})
        return stayed


def sealed_bytes(view: View) -> int:
    """The stored size of the journal's segments."""
    return sum(s.size for contents in view.head.sections.values() for s in contents.segments)


def _one(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _size(entries: Sequence[Listed]) -> int:
    return sum(entry.size for entry in entries)
