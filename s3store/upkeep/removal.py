"""The steps that delete, for `gc` and `erase`. In a dry run each only reports."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from s3store import names
from s3store.buckets.base import PAGE, Listed, Unfinished
from s3store.collections import _copies
from s3store.collections._copies import Copies, Verdict
from s3store.journal import sweep
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.upkeep import inventory
from s3store.upkeep.inventory import Stock
from s3store.upkeep.reports import Removal
from s3store.upkeep.work import NOUNS, Work


class Remover:
    def __init__(self, work: Work, dry_run: bool) -> None:
        self._work, self._client, self._dry_run = work, work.engine.client, dry_run
        self._items: list[Removal] = []
        self._unused: list[str] = []

    def report(self, scope: names.Scope, kind: str, id: str, reason: str, size: int) -> None:
        self._items.append(Removal(tuple(scope.slugs), kind, id, reason, size))

    def record(self, stock: Stock, why: Callable[[View], str | None]) -> bool:
        """Delete a record if `why` gives a reason for the very head that the delete replaces."""
        address = stock.address
        journal = Journal(self._work.engine, address)

        def judge(view: View) -> tuple[str, str, int] | None:
            self._work.learn(view.head.scope)
            reason = why(view) if view.facts else None
            sealed = 0 if stock.objects else sealed_bytes(view)  # Another worker's are not listed.
            return (view.id, reason, stock.bytes + sealed) if reason else None

        def change(draft: Draft) -> tuple[tuple[str, str, int] | None, set[str]]:
            if verdict := judge(draft):
                draft.delete()
            # Taking the dropped objects over deletes them by the thousand, and tells of failures.
            dropped = set(map(address.absolute, -draft.counts))
            draft.counts.clear()
            return verdict, dropped

        if self._dry_run:
            verdict = journal.read(judge, listed_etag=stock.etag)
            dropped = {entry.key for entry in stock.objects}
        else:
            verdict, dropped = journal.commit(change)
            self._unused += [key for key in sorted(dropped) if names.owner(key) == address]
        if verdict is None:
            return False
        self.report(address.scope, NOUNS[address.kind], *verdict)
        if strays := [entry for entry in stock.objects if entry.key not in dropped]:
            self._failed(sweep.sweep(journal, strays, min_age=0).failures)
        return True

    def garbage(self, stock: Stock, id: str, planned: sweep.Sweep, dead_bytes: int = 0) -> None:
        if not self._dry_run:
            journal = Journal(self._work.engine, stock.address)
            planned = sweep.execute(journal, stock.objects, planned)
            self._failed(planned.failures)
        found = [counted(len(planned.garbage), "unused object")] if planned.garbage else []
        if found := found + ["deleted entries"] * planned.dirty:
            reason = f"{' and '.join(found)} of a {stock.address.kind.noun}"
            size = _size(planned.garbage) + dead_bytes
            self.report(stock.address.scope, "garbage", id, reason, size)

    def outputs(
        self, outputs: Sequence[Copies], why: Callable[[Copies], tuple[str, Verdict] | None]
    ) -> None:
        """Delete the outputs for which there is a reason, and the earlier saves of the rest."""

        def judge(copies: Copies) -> Verdict | None:
            return found[1] if (found := why(copies)) else None

        now = self._client.now()
        busy = [c for c in outputs if (c.live and why(c)) or c.superseded or c.lapsed(now)]
        self._work.advance(len(outputs) - len(busy))
        for start in range(0, len(busy), PAGE):
            batch = busy[start : start + PAGE]
            stayed = self._delete(partial(_copies.remove, self._client, batch, judge))
            for copies in batch:
                found = why(copies) if copies.live else None
                gone = [*copies.superseded, copies.newest] if found else copies.superseded
                gone = [entry for entry in gone if entry.size]  # A tombstone is not worth a line.
                if gone and stayed is not None and not any(entry.key in stayed for entry in gone):
                    kind = "output" if found else "garbage"
                    earlier = f"{counted(len(gone), 'earlier save')} of an output"
                    reason = found[0] if found else earlier
                    self.report(copies.key.scope, kind, copies.key.slug, reason, _size(gone))
            self._work.advance(len(batch))

    def uploads(self, min_age: float, wanted: Callable[[str], bool] = lambda key: True) -> None:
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
        self._unused += keys

    def flush(self) -> None:
        """Delete what the records left. After a kill, the next gc finds it under tombstones."""
        keys, self._unused = self._unused, []
        if keys:
            self._delete(partial(self._client.delete, keys))

    def totals(self) -> dict[str, Any]:
        items = self._work.named(self._items)
        return {
            "dry_run": self._dry_run,
            "items": items,
            "counts": dict(sorted(Counter(item.kind for item in items).items())),
            "bytes": sum(item.bytes for item in items),
            "failures": self._work.failures(),
        }

    def _delete(self, request: Callable[[], dict[str, str]]) -> dict[str, str] | None:
        stayed = {} if self._dry_run else self._work.attempt(self._work.scope.prefix, request)
        self._failed(stayed or {})
        return stayed

    def _failed(self, stayed: dict[str, str]) -> None:
        for key, cause in stayed.items():
            self._work.fail(key, f"Could not delete {key}: {cause}.")


def sealed_bytes(view: View) -> int:
    return sum(s.size for contents in view.head.sections.values() for s in contents.segments)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _size(entries: Sequence[Listed]) -> int:
    return sum(entry.size for entry in entries)
