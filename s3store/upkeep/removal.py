"""The steps that delete, for `gc` and `erase`. In a dry run each only reports."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from s3store import names
from s3store.buckets.base import PAGE, Listed, Missing, Unfinished
from s3store.collections import kinds
from s3store.collections.kinds import ListedJournal, ListedObjects, TrashedObject, Verdict
from s3store.errors import CorruptError
from s3store.journal import sweep, trash
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.units import counted
from s3store.upkeep import inventory
from s3store.upkeep.reports import Removal
from s3store.upkeep.work import Work

T = TypeVar("T")


class Expiry(NamedTuple):
    """Why a record goes: the name of the rule, and the reason in words."""

    rule: str
    reason: str


class Remover:
    """Deletes for one job, and keeps the list of what went.

    The key of a plain record may have only a hash of its id or its scope's name. With `reads_ids`,
    such a record is read, so that the report can give the true names.
    """

    def __init__(self, work: Work, dry_run: bool, *, reads_ids: bool = False) -> None:
        self._work, self._client, self._dry_run = work, work.engine.client, dry_run
        self._reads_ids, self._ids = reads_ids, dict[names.Address, str]()
        self._items: list[Removal] = []
        self._restored: list[Removal] = []
        self._unused: list[str] = []

    def report(
        self, scope: names.Scope, kind: str, id: str, reason: str, size: int, trashed: bool = False
    ) -> None:
        """Add an item to the list of what went."""
        self._items.append(Removal(tuple(scope.slugs), kind, id, reason, size, trashed))

    def remove_journal(
        self, record: ListedJournal, why: Callable[[View], Expiry | None], to_trash: bool = False
    ) -> bool:
        """Remove a journal if `why` gives a reason, and return whether it did.

        `why` is asked inside the commit, about the head that the commit replaces.

        Unless the record goes `to_trash`, it is deleted together with whatever it has there.
        """
        address = record.address
        journal = Journal(self._work.engine, address)

        def judge(view: View) -> tuple[str, Expiry, int] | None:
            self._work.learn(view.head.scope)
            expiry = why(view) if view.exists or view.head.has_trash else None
            # The objects of a record in another worker's shard are not listed, so ask its head.
            size = record.bytes + (0 if record.objects else sealed_bytes(view))
            if expiry and to_trash:
                size = max(size - sum(entry.size for entry in trash.entries(view)), 0)
            return (view.id, expiry, size) if expiry else None

        def change(draft: Draft) -> tuple[tuple[str, Expiry, int] | None, set[str]]:
            if not (verdict := judge(draft)):
                return None, set()
            if not to_trash:
                draft.delete()
                return verdict, set()
            _, expiry, size = verdict
            draft.by_user = False
            # What users have deleted from the record must not live on in the trash.
            draft.wants_purge = sweep.needs_purge(draft)
            trash.put(draft, expiry.rule, expiry.reason, size)
            with suppress(CorruptError):  # Damage must not stop an expiry.
                return verdict, draft.references()
            return verdict, {entry.key for entry in record.objects}

        if self._dry_run:
            verdict, strays = journal.read(judge, listed_etag=record.etag), []
        else:
            (verdict, referenced), dropped = self._commit(journal, change)
            strays = [e for e in record.objects if e.key not in dropped and e.key not in referenced]
        if verdict is None:
            return False
        id, expiry, size = verdict
        self.report(address.scope, record.kind.name, id, expiry.reason, size, to_trash)
        if strays:
            self._work.not_deleted(sweep.sweep(journal, strays, min_age=0).failures)
        return True

    def empty_journal_trash(
        self, record: ListedJournal, why: Callable[[View, trash.Entry], str | None]
    ) -> None:
        """Delete each entry of a journal's trash for which `why` gives a reason."""

        def judge(view: View) -> tuple[str, list[tuple[trash.Entry, str]]]:
            return view.id, [(e, reason) for e in trash.entries(view) if (reason := why(view, e))]

        def change(draft: Draft) -> tuple[str, list[tuple[trash.Entry, str]]]:
            id, doomed = judge(draft)
            draft.by_user = False
            trash.drop(draft, [entry for entry, _ in doomed])
            return id, doomed

        journal = Journal(self._work.engine, record.address)
        if self._dry_run:
            id, doomed = journal.read(judge, listed_etag=record.etag)
        else:
            (id, doomed), _ = self._commit(journal, change)
        for entry, reason in doomed:
            what = f"{'part of ' * (entry.part is not None)}{_one(record.address.noun)}"
            self.report(record.address.scope, "trash", id, f"{what} {reason}", entry.size)

    def empty_plain_trash(
        self,
        records: Iterable[ListedObjects],
        why: Callable[[ListedObjects, TrashedObject], str | None],
    ) -> None:
        """Delete each item in the trash of these plain records for which `why` gives a reason."""
        items = ((record, item) for record in records for item in record.kind.trashed(record))
        doomed = [(record, item, reason) for record, item in items if (reason := why(record, item))]
        self._identify((record, item.object) for record, item, _ in doomed)
        keys = [item.object.key for _, item, _ in doomed]
        stayed = self._delete(partial(self._client.delete, keys)) if keys else None
        for record, item, reason in doomed:
            if stayed is not None and item.object.key not in stayed:
                reason, scope = f"{_one(record.kind.name)} {reason}", record.address.scope
                self.report(scope, "trash", self._id(record), reason, item.object.size)

    def note_restored(self, address: names.Address, id: str, size: int) -> None:
        """Note that a record has come back from the trash, where this job may have put it."""
        kind, reason = kinds.of(address).name, "a kept run cites it"
        self._restored.append(Removal(tuple(address.scope.slugs), kind, id, reason, size))

    def sweep_journal(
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

    def remove_plain(
        self,
        records: Sequence[ListedObjects],
        why: Callable[[ListedObjects], tuple[str, Verdict] | None],
    ) -> None:
        """Remove the plain records for which `why` gives a reason, and the garbage of the rest."""
        now = self._client.now()
        busy = [r for r in records if (r.live and why(r)) or r.kind.has_garbage(r, now)]
        self._work.advance(len(records) - len(busy))
        self._identify((record, record.entries[-1]) for record in busy if record.live)
        for kind in dict.fromkeys(record.kind for record in busy):
            some = [record for record in busy if record.kind is kind]
            for start in range(0, len(some), PAGE):
                batch = [(r, why(r) if r.live else None) for r in some[start : start + PAGE]]
                verdicts = [(record, found and found[1]) for record, found in batch]
                stayed = self._delete(partial(kind.remove, self._work.engine, verdicts))
                for record, found in batch if stayed is not None else ():
                    self._report_plain(record, found, stayed or {})
                self._work.advance(len(batch))

    def abort_uploads(
        self, min_age: float, wanted: Callable[[str], bool] = lambda key: True
    ) -> None:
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
        """Delete the objects that the commits have dropped.

        After a kill, the next gc sweeps them.
        """
        keys, self._unused = self._unused, []
        if keys:
            self._delete(partial(self._client.delete, keys))

    def totals(self) -> dict[str, Any]:
        """The fields of the job's report."""
        back = {(item.scope, item.kind, item.id) for item in self._restored}
        items = self._work.named(i for i in self._items if (i.scope, i.kind, i.id) not in back)
        return {
            "dry_run": self._dry_run,
            "items": items,
            "restored": self._work.named(self._restored),
            "counts": dict(sorted(Counter(item.kind for item in items).items())),
            "bytes": sum(item.bytes for item in items),
            "failures": self._work.failures(),
        }

    def _commit(self, journal: Journal, change: Callable[[Draft], T]) -> tuple[T, set[str]]:
        """Commit a change, and return its result and the keys of the objects that it dropped.

        The commit would delete those itself, so its counts of references are cleared. They are left
        to `flush`, which deletes a thousand in one request and reports failures.
        """
        address = journal.address

        def taking(draft: Draft) -> tuple[T, set[str]]:
            result, dropped = change(draft), set(map(address.absolute, -draft.counts))
            draft.counts.clear()
            return result, dropped

        result, dropped = journal.commit(taking)
        self._unused += [key for key in sorted(dropped) if names.owner(key) == address]
        return result, dropped

    def _report_plain(
        self, record: ListedObjects, found: tuple[str, Verdict] | None, stayed: Container[str]
    ) -> None:
        reason, trashed = found and found[0], bool(found and found[1].to_trash)
        gone = record.entries if reason else record.objects
        gone = [entry for entry in gone if not record.kind.is_tombstone(entry)]
        if gone and not any(entry.key in stayed for entry in [*gone, *record.trash]):
            kind = record.kind.name if reason else "garbage"
            reason = reason or f"{counted(len(gone), 'earlier save')} of {_one(record.kind.name)}"
            self.report(record.address.scope, kind, self._id(record), reason, _size(gone), trashed)

    def _identify(self, found: Iterable[tuple[ListedObjects, Listed]]) -> None:
        """Learn each record's id and the names of its scopes from the object given with it."""

        def read(pair: tuple[ListedObjects, Listed]) -> None:
            record, entry = pair
            known = (record.address.slug, *self._work.path(record.address.scope.slugs))
            if any(name.startswith("_") for name in known):
                with suppress(Missing, CorruptError):  # The hash stands in for the name.
                    id, scope_names = record.kind.identify(self._work.engine, entry)
                    self._ids[record.address] = id
                    self._work.learn(scope_names)

        if self._reads_ids:
            list(self._work.engine.runtime.stream(read, found))

    def _id(self, record: ListedObjects) -> str:
        return self._ids.get(record.address, record.address.slug)

    def _delete(self, request: Callable[[], dict[str, str]]) -> dict[str, str] | None:
        """Send a delete. Returns the keys that stayed, with reasons, or None if it all failed."""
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
