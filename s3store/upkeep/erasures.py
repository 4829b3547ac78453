"""Erasure marks, by which an archive remembers that a scope was erased, so that no copy undoes it.

A mark is an empty object whose key says everything, so a listing is enough to know all erasures.
It names no record, and names a scope only by digests. Marks are never deleted.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple, Self

from s3store import names
from s3store.buckets.base import Listed
from s3store.journal.engine import Engine
from s3store.names import Scope

Path = tuple[str, ...]
"""The way from a scope to one inside it: a digest of each scope's slug in turn."""

before_erase: list[Callable[[Engine, Scope], None]] = []
"""Functions that `erase` calls first. Recorders add one that stores their queued runs, which would
otherwise land after the erasure."""


class State(StrEnum):
    """What one archive knows of an erasure."""

    BEGUN = "begun"
    """`erase` ran here, and was killed or had failures, or is still running."""
    DONE = "done"
    """`erase` ran here, and left nothing but what was on hold."""
    COPIED = "copied"
    """It ran in another archive, and a copy brought its mark."""
    UNKNOWN = "unknown"
    """Only the other archive of a copy has its mark."""


class Erasure(NamedTuple):
    """One call of `erase`, as one archive knows it."""

    id: str
    path: Path
    """The way from the job's scope to the erased one. It is empty if that is the job's scope, or
    one around it."""
    at: float
    """When it began, on this archive's clock."""
    until: float
    """The latest time at which any erased record was created, by the clock that dated that record.

    It is later than `at` if a record was copied here from a server whose clock is ahead.
    """
    state: State
    learnt: float = math.inf
    """When this archive stored its first mark of the erasure."""
    is_of_root: bool = False
    """Whether it erased the whole archive, as `erase --all` does, and not a named scope."""

    @classmethod
    def beginning(cls, engine: Engine) -> Self:
        """A new erasure of the job's scope."""
        now = engine.client.now()
        return cls(engine.runtime.token(), (), now, now, State.BEGUN)

    def mark(self, engine: Engine, scope: Scope) -> None:
        """Store a mark in the job's scope."""
        parts = self.id, _digits(self.at), _digits(self.until), self.state, *self.path
        engine.client.put(scope.erasures + ".".join(parts), b"")


class Erasures:
    """The erasures that an archive knows of in one scope, inside it and around it."""

    def __init__(self, engine: Engine, scope: Scope, listed: Iterable[Listed] | None = None):
        """List the erasure marks of the scope and of those around it.

        `listed` gives the marks in and inside the scope, if the caller has listed those. Without
        it, erasures of inner scopes are left out.
        """
        self.scope = scope
        self._by_path: dict[Path, dict[str, Erasure]] = defaultdict(dict)
        folders = [outer.erasures for outer in scope.upwards() if listed is None or outer != scope]
        found = engine.runtime.map(lambda folder: [*engine.client.objects(folder)], folders)
        for entries in (*found, listed or ()):
            for entry in entries:
                self._add(entry)

    def __iter__(self) -> Iterator[Erasure]:
        return (erasure for some in self._by_path.values() for erasure in some.values())

    def over(self, scope: Scope) -> dict[str, Erasure]:
        """The erasures of this scope or of one around it, by id. It must lie within the job's."""
        return self.along(_path(scope)[len(self.scope.slugs) :]) if self._by_path else {}

    def along(self, path: Path) -> dict[str, Erasure]:
        """Like `over`, for the scope at the end of a path."""
        found: dict[str, Erasure] = {}
        for depth in range(len(path) + 1):
            for erasure in self._by_path.get(path[:depth], {}).values():
                _merge(found, erasure)
        return found

    def _add(self, entry: Listed) -> None:
        if match := names.ERASURE_KEY.fullmatch(entry.key):
            path = (*_path(Scope(match["scope"])), *match["path"].split(".")[1:])
            mine = _path(self.scope)
            if path[: len(mine)] == mine[: len(path)]:
                at, until = int(match["at"]) / 1e6, int(match["until"]) / 1e6
                state, inner = State(match["state"]), path[len(mine) :]
                erasure = Erasure(match["id"], inner, at, until, state, entry.modified, not path)
                _merge(self._by_path[inner], erasure)


def last_erased(engine: Engine, scope: Scope) -> float | None:
    """When this scope, or one around it, was last erased; None if the archive knows of none."""
    return max((erasure.at for erasure in Erasures(engine, scope)), default=None)


def _merge(found: dict[str, Erasure], new: Erasure) -> None:
    """Add what one more mark says of an erasure."""
    old = found.get(new.id, new)
    state = min(old.state, new.state, key=[State.DONE, State.BEGUN, State.COPIED].index)
    until, learnt = max(old.until, new.until), min(old.learnt, new.learnt)
    found[new.id] = old._replace(state=state, until=until, learnt=learnt)


def _path(scope: Scope) -> Path:
    return tuple(names.digest(slug)[1:25] for slug in scope.slugs)


def _digits(time: float) -> str:
    """A time in microseconds, rounded up so that it is still no earlier than any erased record."""
    micros = int(names.rank(time))
    return f"{micros + (micros / 1e6 < time):017d}"
