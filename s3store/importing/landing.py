"""One record's way into the archive: reading its place, staging its writes, and committing them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple, Self

from s3store import names
from s3store.archive import Archive
from s3store.buckets.base import Missing
from s3store.collections import kinds
from s3store.collections.kinds import JournalKind, Kind, ObjectKind
from s3store.errors import ConflictError, CorruptError
from s3store.importing.ledger import Ledger
from s3store.importing.target import ErasedError, Playback, Played, Record
from s3store.journal import trash
from s3store.journal.journal import Journal
from s3store.journal.stage import Stage, StagedClient
from s3store.upkeep import restoring
from s3store.upkeep.forecast import Forecast
from s3store.upkeep.notes import ExpiryState

_REFUSALS_SHOWN = 3


class Shared(NamedTuple):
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

    def __init__(self, record: Record, shared: Shared) -> None:
        archive, dry_run, include_deleted, self._last_erased = shared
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
        self._target: Playback | None = None
        """Set by `open` unless the record is to be skipped."""
        self._played: Played | None = None
        """Set by `play` if it succeeds."""
        self._is_expired = False

    def open(self) -> Self:
        """Read what the archive has under the record's id, and decide whether to skip it."""
        with self._noting_failure():
            scope, kind = self._archive.scope(*self.record.scope)._scope, self.kind
            self.address = kind.address(scope, self.record.id)
            if isinstance(kind, JournalKind):
                self._stage = Stage(self._engine, self.address, self._client)
                self._is_expired = not self._include_deleted and _take_from_trash(self._stage)
            self.key = kind.key(self.address)
            erased = self._last_erased(scope)
            target = Playback(
                self._archive, self.record, self._client, self._stage, self._include_deleted, erased
            )
            was_deleted = target.was_deleted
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
                self._played = target.close()
        return self

    def finish(self, forecast: Forecast) -> Self:
        """Commit what was staged, and add the record to the forecast."""
        with self._noting_failure():
            if self._played:
                self._land(self._played, forecast)
        if self._stage:
            self._stage.close()
        return self

    def _land(self, played: Played, forecast: Forecast) -> None:
        stage, kind = self._stage, self.kind
        if played.has_writes:
            self.bytes = self._client.uploaded
            if stage:
                self.bytes += max(stage.head.weight - stage.base.weight, 0)
                stage.head = replace(stage.head, written=played.written)
            if stage and not self._dry_run:
                stage.land()
            elif isinstance(kind, ObjectKind) and not self._dry_run:
                kind.verify(self._engine, kind.find(self._engine, self.address), read_data=True)
            self.outcome = "imported"
            if not (self._dry_run or (stage and stage.base.facts)):
                self.arrival = Arrival(self.address, played.began, played.written)
        elif stage and stage.head.facts and not played.refusals:
            self.outcome = "deleted" if played.skipped_deleted or self._is_expired else "unchanged"
        if stage and stage.head.facts and (played.has_writes or not self._is_expired):
            self._client.time = self._engine.client.now()
            forecast.add(self.address, ExpiryState.of(stage.view()), stage.view())
        elif played.has_writes:
            forecast.add(self.address, ExpiryState(self._client.time, 0.0, False, (), None))
        if refusals := [*dict.fromkeys(played.refusals)]:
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

    The restore is committed only if the source has something new, which shows that the record is
    still in use.
    """
    entry = restoring.restorable(view := stage.view())
    if not (entry and Ledger.of(trash.opened(view, entry))):
        return False
    restoring.cited(Journal(stage.engine, stage.address))
    stage.head = replace(stage.head, written=entry.written)
    return True
