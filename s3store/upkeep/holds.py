"""Holds on records and on scopes.

A scope's hold is a record in that scope, and also a hold on each record that the scope had when it
was placed. Those holds have the same `since` as the scope's, which tells them from a record's own.
Writers never read a scope's hold. So a record that is created later has no hold in its head, and is
protected only from the jobs that do read it, such as `gc` and `erase`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from s3store.collections import kinds, scope_holds
from s3store.collections._pages import OnDamage, sound
from s3store.collections.kinds import ListedJournal
from s3store.collections.policy import PolicyKind
from s3store.collections.scope_holds import ScopeHoldKind, hold_address
from s3store.errors import CorruptError, HeldError, NotFoundError, UnavailableError
from s3store.journal import head, kept
from s3store.journal.draft import HOLD, Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.units import counted, moment
from s3store.upkeep import inventory
from s3store.upkeep.reports import Hold
from s3store.upkeep.work import Work

_UNREADABLE = head.Hold(0.0, "The scope's hold could not be read.")


class _Place(NamedTuple):
    """A head that may have a hold, with the names of its scope and any ETag from a listing."""

    address: Address
    scope: tuple[str, ...]
    etag: str = ""


class HeldScopes:
    """The holds on scopes that one job must respect. One that cannot be read counts as a hold."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._holds: dict[Scope, head.Hold] = {}

    def find(self, records: Iterable[ListedJournal]) -> None:
        """Read the holds that a listing of the job's scope shows, and those around that scope."""
        inside = (r.address.scope for r in records if r.live and isinstance(r.kind, ScopeHoldKind))
        self._read([*inside, *[*self._work.scope.upwards()][1:]])

    def refresh(self, scopes: Iterable[Scope]) -> None:
        """Take in the holds that were placed on or around these scopes meanwhile."""
        self._read({above for scope in scopes if scope.prefix for above in scope.upwards()})

    def covering(self, scope: Scope, but: Scope | None = None) -> head.Hold | None:
        """The nearest hold on or around the scope, not counting that on `but`."""
        above = (self._holds.get(s) for s in scope.upwards() if s != but) if self._holds else ()
        return next(filter(None, above), None)

    def _read(self, scopes: Iterable[Scope]) -> None:
        def read(scope: Scope) -> None:
            def attempt() -> bool:
                if hold := scope_holds.read(self._work.engine, scope):
                    self._holds[scope] = hold
                return True

            if not self._work.attempt(hold_address(scope).head, attempt):
                self._holds[scope] = _UNREADABLE

        list(self._work.engine.runtime.stream(read, scopes))


def hold_record(journal: Journal, reason: str) -> Hold:
    """Give the record a hold of its own, which outlasts any on its scope."""
    scope = journal.address.scope
    of_scopes = {hold.since for hold in scope_holds.around(journal.engine, scope).values()}

    def change(draft: Draft) -> Hold:
        draft.require(or_trash=True)
        old = draft.hold
        if old is None or old.since in of_scopes:
            old = head.Hold(draft.now(), "")
        draft.hold = head.Hold(old.since, reason or old.reason)
        return describe(draft, draft.hold, scope.names)

    return journal.maintain(change)


def release_record(journal: Journal) -> bool:
    """Lift the record's own hold. In a scope that is on hold, that hold takes over."""
    of_scopes = [*scope_holds.around(journal.engine, journal.address.scope).values()]

    def change(draft: Draft) -> bool:
        draft.require(or_trash=True)
        if not (held := draft.hold):
            return False
        if any(held.since == hold.since for hold in of_scopes):
            raise HeldError(f"The {draft.address} is held with its scope. Release the scope.")
        _lift(draft, next(iter(of_scopes), None))
        return True

    return journal.maintain(change)


def hold_scope(engine: Engine, scope: Scope, reason: str) -> Hold:
    """Hold the scope, and then each record in it and in the scopes inside it."""
    if not any(kinds.locate(entry.key) for entry in engine.client.objects(scope.prefix, limit=100)):
        raise NotFoundError(f"There is no scope {scope.names[-1]!r}.")

    def place(draft: Draft) -> head.Hold:
        draft.facts.setdefault("created", now := draft.now())
        old = draft.hold or head.Hold(now, "")
        draft.hold = head.Hold(old.since, reason or old.reason)
        return draft.hold

    hold = Journal(engine, hold_address(scope)).maintain(place)

    def change(draft: Draft) -> None:
        is_free = draft.hold is None or draft.hold.since == hold.since
        if is_free and (draft.exists or draft.head.has_trash):
            draft.hold = hold

    work = Work(engine, scope)
    _change_each(work, work.take(inventory.without_content).journals, change, "held")
    return _describe_scope(scope.names, hold)


def release_scope(engine: Engine, scope: Scope) -> bool:
    """Release the records that the scope's hold holds, and then the scope."""
    if (hold := scope_holds.read(engine, scope)) is None:
        return False
    work = Work(engine, scope)
    records, others = work.take(inventory.without_content).journals, HeldScopes(work)
    others.find(records)

    def change(draft: Draft) -> None:
        if draft.hold and draft.hold.since == hold.since:
            _lift(draft, others.covering(draft.address.scope, but=scope))

    _check(work, "released")
    _change_each(work, records, change, "released")
    # The scope's own record goes last, so that a release which was cut short can be repeated.
    Journal(engine, hold_address(scope)).maintain(lambda draft: _lift(draft, None))
    return True


def listed(engine: Engine, scope: Scope, on_damage: OnDamage) -> list[Hold]:
    """The holds on the scope's records, on the scopes directly inside it, and on or around it."""

    def places() -> Iterator[_Place]:
        for above in scope.upwards() if scope.prefix else ():
            yield _Place(hold_address(above), above.names)
        for kind in kinds.holdable().values():
            for record in inventory.heads(engine, scope, kind):
                yield _Place(record.address, scope.names, record.etag)
        for child in map(Scope, engine.client.folders(scope.children)):
            yield _Place(hold_address(child), (*scope.names, child.slugs[-1]))

    def read(place: _Place) -> Hold | CorruptError | None:
        def reader(view: View) -> Hold | None:
            return describe(view, view.head.hold, place.scope) if view.head.hold else None

        try:
            return Journal(engine, place.address).read(reader, listed_etag=place.etag)
        except CorruptError as damage:
            return damage

    found = filter(None, engine.runtime.stream(read, places()))
    return sorted(sound(found, on_damage))


def describe(view: View, hold: head.Hold, scope: tuple[str, ...]) -> Hold:
    """The hold on this record, which is in the scope with these names, as users see it."""
    if view.address.kind == ScopeHoldKind.folder:
        # The caller may know the scope only by its slug, and the head has its name.
        named = view.head.scope[-1:] if scope and view.head.scope else scope[-1:]
        return _describe_scope((*scope[:-1], *named), hold)
    kind, in_trash = kinds.of(view.address).name, view.head.has_trash and not view.exists
    return Hold(scope, kind, view.id, moment(hold.since), hold.reason, in_trash)


def _describe_scope(path: tuple[str, ...], hold: head.Hold) -> Hold:
    name = path[-1] if path else ""  # A scope's folder may have been opened by its own URL.
    return Hold(path[:-1], ScopeHoldKind.name, name, moment(hold.since), hold.reason)


def _lift(draft: Draft, successor: head.Hold | None) -> None:
    """End the record's hold. What it kept is deleted, unless another hold takes over."""
    draft.hold, draft.by_user = successor, False
    if not successor and kept.drop(draft, HOLD):
        kinds.of_journal(draft.address).after_release(draft)


def _change_each(
    work: Work, records: Iterable[ListedJournal], change: Callable[[Draft], None], done: str
) -> None:
    def commit(record: ListedJournal) -> None:
        with suppress(CorruptError):  # Nothing can change or delete a head that cannot be read.
            Journal(work.engine, record.address).maintain(change)
        work.forget(record.address)

    content = (r for r in records if r.live and not isinstance(r.kind, PolicyKind | ScopeHoldKind))
    list(work.each(commit, content))
    _check(work, done)


def _check(work: Work, done: str) -> None:
    if failures := work.failures():
        raise UnavailableError(
            f"The scope is on hold, but {counted(len(failures), 'record')} in it could not be "
            f"{done}. Try again. The first failure was this: {failures[0].reason}"
        )
