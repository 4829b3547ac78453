"""One record's way into the archive, and what the retention policy will make of it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Literal, NamedTuple, Self, TypeVar

from s3store import names
from s3store.archive import Archive
from s3store.buckets.base import Missing
from s3store.collections import kinds
from s3store.collections.kinds import JournalKind, Kind, ObjectKind
from s3store.collections.policy import Policy
from s3store.errors import ConflictError, CorruptError
from s3store.importing.ledger import Ledger
from s3store.importing.target import ErasedError, Record, Target
from s3store.journal import trash
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.stage import Stage, StagedClient
from s3store.journal.view import View
from s3store.upkeep import restoring, retention
from s3store.upkeep.holds import HeldScopes
from s3store.upkeep.notes import ExpiryState, tag
from s3store.upkeep.work import Work

T = TypeVar("T")

_REFUSALS_SHOWN = 3


def once_for_each_scope(
    read: Callable[[Engine, names.Scope], T], engine: Engine
) -> Callable[[names.Scope], T]:
    """The function with its results remembered. Threads that ask for one scope share one read."""
    remembered, locks = cache(partial(read, engine)), dict[names.Scope, threading.Lock]()

    def shared(scope: names.Scope) -> T:
        with locks.setdefault(scope, threading.Lock()):
            return remembered(scope)

    return shared


class Forecast:
    """Counts what a `gc` would expire or prune now, of the records that it is shown."""

    def __init__(self, engine: Engine) -> None:
        self._now = engine.client.now()
        self._nearest = once_for_each_scope(retention.nearest_policy, engine)
        self._held = once_for_each_scope(_is_held, engine)
        self._due: dict[str, str] = {}
        self._cited: set[str] = set()

    def add(self, address: names.Address, state: ExpiryState, view: View | None = None) -> None:
        """Take in one record. A journal comes with its view."""
        policy = self._nearest(address.scope) or Policy()
        kind, is_free = kinds.of(address), state.protected_until <= self._now
        age = kind.age_limit(policy, bool(state.unfinished))
        if is_free and age and self._now - state.written > age.total_seconds():
            if self._held(address.scope):
                return
            self._due[tag(address)] = kind.name
            return
        self._cited.update(state.links)
        trimming = is_free and view and kinds.of_journal(address).trimming(policy)
        if view and trimming and trimming.due(view) <= self._now:
            trial = Draft(view.head, view.segments, view.head.epoch, {})
            if trimming.apply(trial) and not self._held(address.scope):
                self._due[f"pruned {tag(address)}"] = kind.folder

    def counts(self) -> dict[str, int]:
        """As in the report of `gc`. What a record that stays cites is spared."""
        due = Counter(kind for record, kind in self._due.items() if record not in self._cited)
        return dict(sorted(due.items()))


class Terms(NamedTuple):
    """What all the records of one import share."""

    archive: Archive
    dry_run: bool
    include_deleted: bool
    last_erased: Callable[[names.Scope], float | None]


class Arrival(NamedTuple):
    """A record that an import has created, with the times of its first and its last write."""

    address: names.Address
    began: float
    written: float


class Landing:
    """Takes a record through `open`, `play` and `finish`. After an error, the rest do nothing."""

    def __init__(self, record: Record, terms: Terms) -> None:
        archive, dry_run, include_deleted, self._last_erased = terms
        self.record = record
        self.kind: Kind = {kind.name: kind for kind in kinds.every()}[record.kind]
        self.outcome: Literal["imported", "unchanged", "deleted", None] = None
        self.error: Exception | None = None
        self.key, self.bytes = "", 0
        self.arrival: Arrival | None = None
        """Set if the import has created the record."""
        self._archive, self._engine = archive, archive._engine
        self._dry_run, self._include_deleted = dry_run, include_deleted
        self._client = StagedClient(self._engine.client, dry_run)
        self._stage: Stage | None = None
        self._target: Target | None = None
        self._is_due = self._is_expired = False

    def open(self) -> Self:
        """Read what the archive has in the record's place."""
        with self._noting_failure():
            scope, kind = self._archive.scope(*self.record.scope)._scope, self.kind
            self.address = kind.address(scope, self.record.id)
            if isinstance(kind, JournalKind):
                self._stage = Stage(self._engine, self.address, self._client)
                self._is_expired = not self._include_deleted and _take_from_trash(self._stage)
            self.key = kind.key(self.address)
            erased = self._last_erased(scope)
            target = Target(
                self._archive, self.record, self._client, self._stage, self._include_deleted, erased
            )
            was_deleted = target._was_deleted
            if isinstance(kind, ObjectKind):  # It has no ledger, so it is only ever added.
                if (found := kind.find_with_trash(self._engine, self.address)).live:
                    self.outcome = "unchanged"
                    return self
                was_deleted = bool(found.head or found.trash)
            if was_deleted and not self._include_deleted:
                self.outcome = "deleted"
            else:
                self._target = target
        return self

    def play(self) -> Self:
        """Have the importer write the record to the stage."""
        if target := self._target:
            with self._noting_failure():
                self.record.play(target)
                self._is_due = target._close() if self._stage else bool(self._client.uploaded)
        return self

    def finish(self, forecast: Forecast) -> Self:
        """Land what was staged, and read it back."""
        with self._noting_failure():
            if self._target and not self.error:
                self._land(self._target, forecast)
        if self._stage:
            self._stage.close()
        return self

    def _land(self, target: Target, forecast: Forecast) -> None:
        stage, kind = self._stage, self.kind
        if self._is_due:
            self.bytes = self._client.uploaded
            if stage:
                self.bytes += max(stage.head.weight - stage.base.weight, 0)
                stage.head = replace(stage.head, written=target._written)
            if stage and not self._dry_run:
                stage.land()
            elif isinstance(kind, ObjectKind) and not self._dry_run:
                kind.verify(self._engine, kind.find(self._engine, self.address), read_data=True)
            self.outcome = "imported"
            if not (self._dry_run or (stage and stage.base.facts)):
                self.arrival = Arrival(self.address, target._began, target._written)
        elif stage and stage.head.facts and not target._refusals:
            self.outcome = "deleted" if target._skipped_deleted or self._is_expired else "unchanged"
        if stage and stage.head.facts and (self._is_due or not self._is_expired):
            self._client.time = self._engine.client.now()
            forecast.add(self.address, ExpiryState.of(stage.view()), stage.view())
        elif self._is_due:
            forecast.add(self.address, ExpiryState(self._client.time, 0.0, False, (), None))
        if refusals := [*dict.fromkeys(target._refusals)]:
            more = len(refusals) - _REFUSALS_SHOWN
            rest = [f"So were {more:,} more."] if more > 0 else []
            raise ConflictError(" ".join([*refusals[:_REFUSALS_SHOWN], *rest]))

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except ErasedError:
            self.outcome, self._target = "deleted", None
        except Missing as missing:
            cause = "it is missing, or the record changed during its import"
            self.error = CorruptError(missing.key, cause)
        except Exception as error:  # A source may raise anything.
            self.error = error


def _take_from_trash(stage: Stage) -> bool:
    """Stage the restore of an imported record that has expired. Returns whether there is one.

    The restore lands only if the source has more, which shows that the record is still in use.
    """
    entry = restoring.restorable(view := stage.view())
    if not (entry and Ledger.of(trash.opened(view, entry))):
        return False
    restoring.cited(Journal(stage.engine, stage.address))
    stage.head = replace(stage.head, written=entry.written)
    return True


def _is_held(engine: Engine, scope: names.Scope) -> bool:
    held = HeldScopes(Work(engine, scope))
    held.refresh([scope])
    return held.covering(scope) is not None
