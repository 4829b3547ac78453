"""The trash as users see it: what `gc` has expired or pruned, and can still bring back."""

import builtins
from bisect import insort
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial
from typing import cast

from s3store import names
from s3store.buckets.base import Missing
from s3store.collections import kinds
from s3store.collections._pages import OnDamage, Since, page_size, sound, time_of
from s3store.collections.files import Progress
from s3store.collections.kinds import (
    JournalKind,
    Kind,
    ListedObjects,
    ListedRecord,
    ObjectKind,
    TrashedObject,
)
from s3store.errors import ConflictError, CorruptError, InvalidValueError, NotFoundError
from s3store.journal import recency, trash
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import moment
from s3store.upkeep import gc, inventory, restoring, retention
from s3store.upkeep.reports import GcReport, RestoreReport, Trashed
from s3store.upkeep.restoring import Choice
from s3store.upkeep.rules import too_old
from s3store.upkeep.work import Work


class Trash:
    """What `gc` has expired or pruned, until a later `gc` deletes it. This is `archive.trash`.

    >>> import s3store
    >>> archive = s3store.open("memory://trash")
    >>> _ = [archive.checkpoints.save("t1", step, {"step": step}) for step in range(3)]
    >>> _ = archive.retention.set(keep_checkpoints=1), archive.gc()
    >>> [(item.kind, item.id, item.rule) for item in archive.trash.list()]
    [('thread', 't1', 'keep_checkpoints')]
    >>> archive.trash.restore("thread", "t1").ok, archive.checkpoints.thread("t1").checkpoint_count
    (True, 3)
    """

    def __init__(self, engine: Engine, scope: names.Scope) -> None:
        self._engine, self._scope = engine, scope

    def list(
        self,
        kind: str | None = None,
        *,
        since: Since = None,
        limit: int | None = None,
        on_damage: OnDamage = None,
    ) -> builtins.list[Trashed]:
        """What is in the trash of this scope and the scopes inside it, the last to go there first.

        `since` leaves out what went there earlier, and `limit` keeps only so many. It lists the
        whole scope, and then reads the records that could be in the answer. Damage goes to
        `on_damage`, or else is raised.
        """
        limit = None if limit is None else page_size(limit)
        work, earliest = Work(self._engine, self._scope), self._time(since)

        def items(record: ListedRecord[Kind]) -> builtins.list[Trashed | CorruptError]:
            try:
                if isinstance(record.kind, ObjectKind):
                    saves = [item for item in _saves(record) if item.kept >= earliest]
                    return [*filter(None, (_describe_object(work, record, s) for s in saves))]
                return [*work.read(record.address, partial(_describe_all, earliest))]
            except CorruptError as damage:
                return [damage]
            finally:
                work.forget(record.address)

        records = sorted(self._with_trash(work, kind, earliest), key=_trashed_by, reverse=True)
        listed: builtins.list[Trashed] = []  # The last to go to the trash first.
        for record, some in zip(records, self._engine.runtime.stream(items, records), strict=True):
            if len(listed) == limit and listed[-1].trashed_at.timestamp() > _trashed_by(record):
                break
            for item in sound(some, on_damage):
                insort(listed, item, key=lambda item: -item.trashed_at.timestamp())
            del listed[limit or len(listed) :]
        return [*self._finished(work, listed)]

    def restore(
        self,
        kind: str | None = None,
        id: Id | None = None,
        *,
        since: Since = None,
        new_id: Id | None = None,
        item: str | None = None,
        progress: Progress = None,
    ) -> RestoreReport:
        """Bring back one record of this scope, or all that went to the trash `since` a time.

        A record comes back whole, with what was pruned from it and what it cites, and with a fresh
        age. Change the policy first, or `gc` takes it again once that age is up.

        If the id has been written since, this raises `ConflictError` unless it is given an unused
        `new_id`. Of several records with one id it takes the last, or else the `item` that `list`
        names. With only `since`, it covers the scopes inside, and reports what it cannot restore.
        """
        if id is None and (since is None or new_id is not None or item is not None):
            raise InvalidValueError(
                "Name a kind and an id to restore, or else only a time, since=."
            )
        work, earliest = Work(self._engine, self._scope, progress), self._time(since)
        job = _Restore(work, lambda entry: entry.kept >= earliest and item in (None, entry.id))
        with work.deleting():
            if id is None:
                job.all(self._with_trash(work, kind, earliest))
            else:
                job.one(_kind(kind), id, new_id)
        counts = Counter(item.kind for item in job.items)
        return RestoreReport(
            counts=dict(sorted(counts.items())),
            bytes=sum(item.bytes for item in job.items),
            failures=work.failures(),
            items=work.named(job.items),
        )

    def empty(
        self,
        kind: str | None = None,
        id: Id | None = None,
        *,
        dry_run: bool = False,
        progress: Progress = None,
    ) -> GcReport:
        """Delete for good all that is in the trash, here and in every scope inside.

        `kind` narrows that to one kind, and `id` to one record of this scope. As in `gc`, what is
        on hold or leased stays, and what a kept run cites is restored instead. With `dry_run` it
        only reports. `progress` gets the records done and in all.
        """
        only = None if kind is None and id is None else _kind(kind)
        one = None if only is None or id is None else only.address(self._scope, id)

        def wanted(address: names.Address) -> bool:
            return only in (None, kinds.of(address)) and one in (None, address)

        return gc.empty_trash(self._engine, self._scope, wanted, dry_run, progress)

    def _time(self, since: Since) -> float:
        # Times that users see are rounded to microseconds.
        return time_of(since, self._engine.client.now()) - 1e-6

    def _with_trash(
        self, work: Work, kind: str | None, earliest: float
    ) -> builtins.list[ListedRecord[Kind]]:
        """The records that may have gained trash since that time."""
        only = None if kind is None else _kind(kind)
        records = work.take(inventory.without_content).records.values()
        with_trash = (r for r in records if r.may_have_trash and only in (None, r.kind))
        return [record for record in with_trash if _trashed_by(record) >= earliest]

    def _finished(self, work: Work, items: builtins.list[Trashed]) -> Iterator[Trashed]:
        """Give the items the names of their scopes, and the time from which `gc` deletes them."""

        @cache
        def period(slugs: tuple[str, ...]) -> timedelta | None:
            scope = names.Scope("".join(f"scopes/{slug}/" for slug in slugs))
            return retention.policy_or_keep_all(work, scope).trash

        list(self._engine.runtime.stream(period, {item.scope for item in items}))
        for item in items:
            until = None
            with suppress(OverflowError):
                until = item.trashed_at + (period(item.scope) or timedelta(0))
            yield replace(item, scope=work.path(item.scope), until=until)


class _Restore:
    """One call of `Trash.restore`, and what it has brought back."""

    def __init__(self, work: Work, choice: Choice) -> None:
        self._work, self._engine, self._choice = work, work.engine, choice
        self.items: list[Trashed] = []
        self._cited: set[names.Address] = set()
        self._listings: set[tuple[JournalKind, names.Scope]] = set()

    def one(self, kind: Kind, id: Id, new_id: Id | None) -> None:
        address = kind.address(self._work.scope, id)
        target = address if new_id is None else kind.address(address.scope, new_id)
        if isinstance(kind, ObjectKind):
            self._plain(kind.find_with_trash(self._engine, address), target)
        else:
            self._journal(address, target)
        self._finish()

    def all(self, records: list[ListedRecord[Kind]]) -> None:
        def restore(record: ListedRecord[Kind]) -> None:
            with suppress(NotFoundError):  # Nothing of it went to the trash in that time.
                if isinstance(record.kind, ObjectKind):
                    refusals = self._plain(record, record.address)
                else:
                    refusals = self._journal(record.address, record.address)
                if refusals:
                    raise refusals[0]

        self._work.expect(len(records))
        list(self._work.through(restore, records))
        self._finish()

    def _journal(self, address: names.Address, target: names.Address) -> list[ConflictError]:
        journal = Journal(self._engine, address)
        if target == address:
            done = restoring.in_place(journal, self._choice)
        else:
            done = restoring.elsewhere(journal, Journal(self._engine, target), self._choice)
        self._note(done)
        return done.refusals

    def _note(self, done: restoring.Restored) -> None:
        address, kind = done.view.address, kinds.of_journal(done.view.address)
        self._work.learn(done.view.head.scope)
        self._work.forget(address)
        for entry, left in done.entries.values():
            self.items.append(_describe(done.view, entry))
            self._cited.update(kind.cited(address, entry.facts))
            if left:
                taken = f"Some of what was pruned from the {address} has been written again"
                self._work.fail(address.head, f"{taken}, and stays in the trash.", done.view.id)
        if done.view.head.format == 1:
            self._listings.add((kind, address.scope))

    def _plain(self, record: ListedRecord[Kind], target: names.Address) -> list[ConflictError]:
        chosen = [item for item in _saves(record) if self._choice(item)]
        if not chosen or not (found := _describe_object(self._work, record, chosen[-1])):
            raise NotFoundError(f"The trash has no such {record.kind.name} {record.address.id!r}.")
        objects = _objects(record)
        objects.kind.restore(self._engine, objects, chosen[-1], target)
        self.items.append(found)
        older = f"An earlier {record.kind.name} {found.id!r} stays. Restore it under a new id."
        return [ConflictError(older) for _ in chosen[:-1]]

    def _finish(self) -> None:
        """Restore what the restored runs cite, and renew the hints that list the runs of 0.1.0."""

        def restore(address: names.Address) -> None:
            if done := restoring.cited(Journal(self._engine, address)):
                self._note(done)

        def attempt(address: names.Address) -> None:
            self._work.attempt(address.head, partial(restore, address))

        list(self._engine.runtime.stream(attempt, [*self._cited]))
        for kind, scope in self._listings:
            hints = partial(kind.write_hints, self._engine, scope)
            self._work.attempt(scope.order_hints(kind.folder), hints)


def _trashed_by(record: ListedRecord[Kind]) -> float:
    """A time by which the record had all its trash, since it takes a write to gain any."""
    listed = filter(None, (record.head, *record.trash))
    return max((entry.modified for entry in listed), default=0) + recency.SKEW


def _kind(name: str | None) -> Kind:
    choices = kinds.restorable()
    if (kind := kinds.named(name, choices)) is None:
        known = ", ".join(choice.name for choice in choices)
        raise InvalidValueError(f"{name!r:.40} is not a kind that the trash has: use {known}.")
    return kind


def _objects(record: ListedRecord[Kind]) -> ListedObjects:
    return cast(ListedObjects, record)


def _saves(record: ListedRecord[Kind]) -> list[TrashedObject]:
    return _objects(record).kind.trashed(_objects(record))


def _describe_all(earliest: float, view: View) -> list[Trashed]:
    return [_describe(view, entry) for entry in trash.entries(view) if entry.kept >= earliest]


def _describe(view: View, entry: trash.Entry) -> Trashed:
    return Trashed(
        scope=tuple(view.address.scope.slugs),
        kind=kinds.of(view.address).name,
        id=view.id,
        trashed_at=moment(entry.kept),
        item=entry.id,
        rule=entry.rule,
        reason=entry.reason,
        pruned=entry.part,
        bytes=entry.size,
    )


def _describe_object(work: Work, record: ListedRecord[Kind], item: TrashedObject) -> Trashed | None:
    """None if the object has left the trash since it was listed."""
    kind = _objects(record).kind
    with suppress(Missing):
        id, scope_names = kind.identify(work.engine, item.object)
        work.learn(scope_names)
        return Trashed(
            scope=tuple(record.address.scope.slugs),
            kind=kind.name,
            id=id,
            trashed_at=moment(item.kept),
            item=item.id,
            rule=kind.folder if item.limit else "copy",
            reason=too_old(item.limit) if item.limit else "replaced",
            pruned=None,
            bytes=item.object.size,
        )
    return None
