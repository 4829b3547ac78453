"""Keeping an import from undoing an erasure, also one that runs while the import does.

An `erase` stores its erasure mark before it lists its scope. So a record that lands before the mark
is deleted by the `erase`. One that lands after it is deleted here, when the marks are next read.
"""

from collections import Counter, defaultdict
from functools import partial

from s3store.collections import kinds
from s3store.collections.kinds import ObjectKind
from s3store.importing.landing import Arrival
from s3store.journal.engine import Engine
from s3store.names import Scope
from s3store.upkeep import erase, erasures
from s3store.upkeep.reports import Failure
from s3store.upkeep.work import Work, once_for_each_scope

FRESH = 10
"""For how many seconds an import trusts the erasure marks that it has read."""


class ErasureWatch:
    """The erasures that one import must respect. With `include_deleted`, only those during it."""

    def __init__(self, engine: Engine, include_deleted: bool) -> None:
        self._engine, self._include_deleted = engine, include_deleted
        self._at_first: dict[Scope, float | None] = {}
        self._arrivals: dict[Scope, list[Arrival]] = defaultdict(list)
        self.removed: Counter[str] = Counter()
        """How many records of each kind the import has created, and then had to delete."""
        self.failures: list[Failure] = []
        self._forget_marks()

    def last_erased(self, scope: Scope) -> float | None:
        """When the scope was last erased, if that counts. Any Python thread may ask.

        A record that began at or before that time must not be imported.
        """
        time = self._read(scope)
        is_old = self._at_first.setdefault(scope, time) == time
        return None if is_old and self._include_deleted else time

    def add(self, arrival: Arrival) -> None:
        """Note a record that has landed, and read the erasure marks again if that is due."""
        self._arrivals[arrival.address.scope].append(arrival)
        if self._engine.runtime.monotonic() - self._read_at > FRESH:
            self.recheck()

    def recheck(self) -> None:
        """Read the erasure marks again, and delete what landed although its scope was erased."""
        self._forget_marks()
        arrivals, self._arrivals = self._arrivals, defaultdict(list)
        times = [*self._engine.runtime.stream(self.last_erased, arrivals)]
        for (scope, some), erased in zip(arrivals.items(), times, strict=True):
            if erased and (late := [arrival for arrival in some if arrival.began <= erased]):
                self._remove(scope, late, erased)

    def _forget_marks(self) -> None:
        self._read = once_for_each_scope(partial(erasures.last_erased, self._engine))
        self._read_at = self._engine.runtime.monotonic()

    def _remove(self, scope: Scope, arrivals: list[Arrival], erased: float) -> None:
        doomed = erase.Doomed()
        for address, _, written in arrivals:
            if not isinstance(kind := kinds.of(address), ObjectKind):
                doomed.journals[address] = written
            elif (found := kind.find(self._engine, address)).live and (
                kind.written(found) <= erased
            ):
                doomed.objects.add(found.key)
        report, held, _ = erase.clear(Work(self._engine, scope), doomed, before=erased)
        self.removed.update(kinds.of(a.address).name for a in arrivals if a.address not in held)
        self.failures += report.failures
