"""Going through many records: in parallel, showing progress, and going on after a failure."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import TypeVar

from s3store import names
from s3store.buckets.base import NoSpace
from s3store.collections import kinds
from s3store.collections.files import Progress
from s3store.collections.kinds import LARGE, Kind, ListedObjects, ListedRecord
from s3store.errors import ConflictError, CorruptError, HeldError, S3StoreError
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.runtime import WORKERS
from s3store.upkeep import inventory
from s3store.upkeep.inventory import Inventory, Wanted
from s3store.upkeep.reports import Failure, Hold, Removal, Trashed

R = TypeVar("R")
Record = TypeVar("Record", bound=ListedRecord[Kind])
Scoped = TypeVar("Scoped", Failure, Hold, Removal, Trashed)

log = logging.getLogger("s3store")

PATIENCE = 2 * WORKERS
"""After this many failures in a row, the job blames the server and stops."""


class Work:
    """One job on one scope. Its methods may be called from the pool's threads."""

    def __init__(self, engine: Engine, scope: names.Scope, progress: Progress = None) -> None:
        self.engine, self.scope = engine, scope
        self._progress, self._done, self._total = progress, 0, 0
        self._failures: dict[str, Failure] = {}
        self._in_a_row = 0
        self._gave_up = False
        self._names = {names.slug(name): name for name in scope.names}

    def take(self, wanted: Wanted = lambda key, address: True) -> Inventory:
        """List the scope, and expect to go through all of its records."""
        found = inventory.take(self.engine, self.scope, wanted, self.expect)
        self.expect(len(found.records))
        return found

    def expect(self, total: int) -> None:
        """Set how many records the progress counts up to."""
        self._total = total
        self.advance(0)

    def restart(self, total: int) -> None:
        """Count the progress from nothing again, up to this many records."""
        self._done = 0
        self.expect(total)

    def advance(self, records: int = 1) -> None:
        """Count records as done."""
        self._done += records
        if self._progress:
            self._progress(self._done, self._total)

    def each(
        self, function: Callable[[Record], R], records: Iterable[Record], ahead: int = WORKERS
    ) -> Iterator[R | None]:
        """The function's results in order, with None for each record that it failed on."""
        return self.engine.runtime.stream(
            lambda record: self.attempt(record.key, lambda: function(record)), records, ahead
        )

    def through(
        self,
        function: Callable[[Record], R | None],
        records: Sequence[Record],
        reads_data: bool = True,
    ) -> Iterator[R]:
        """Like `each`, showing progress, with few large records at once, and without the Nones."""
        small = [r for r in records if not reads_data or r.bytes < LARGE]
        large = [r for r in records if reads_data and r.bytes >= LARGE]
        for result in chain(self.each(function, small), self.each(function, large, ahead=2)):
            self.advance()
            if result is not None:
                yield result

    def through_current(
        self,
        function: Callable[[ListedObjects], R],
        records: Sequence[ListedObjects],
        reads_data: bool = True,
    ) -> Iterator[R]:
        """Like `through`. If a listed object is gone, the function gets whatever replaced it."""
        return self.through(lambda r: r.kind.current(self.engine, r, function), records, reads_data)

    def attempt(self, key: str, function: Callable[[], R]) -> R | None:
        """The function's result; or None, if it failed, which is then noted under this key."""
        if self._gave_up:
            return None
        try:
            result = function()
        except CorruptError as damage:
            self.fail(damage.key, str(damage))
        except (ConflictError, HeldError, NoSpace) as refusal:
            self.fail(key, str(refusal))
        except S3StoreError as error:
            self.fail(key, str(error))
            self._in_a_row += 1
            if self._in_a_row >= PATIENCE:
                self._gave_up = True
                self.fail("", f"Gave up after {PATIENCE} failures in a row. Run it again.")
        else:
            self._in_a_row = 0
            return result
        return None

    def fail(self, key: str, reason: str, known_id: str = "") -> None:
        """Note a failure, under the record that the key belongs to."""
        if address := kinds.locate(key):
            scope, kind, id = address.scope, kinds.of(address).name, address.slug
        else:
            scope, kind, id = self.scope, "archive", ""
        self._failures[key] = Failure(tuple(scope.slugs), kind, known_id or id, key, reason)

    def not_deleted(self, stayed: dict[str, str]) -> None:
        """Note a failure for each key that a delete left, given with the reason."""
        for key, cause in stayed.items():
            self.fail(key, f"Could not delete {key}: {cause}.")

    @contextmanager
    def deleting(self) -> Iterator[None]:
        """A block whose commits drop objects. It waits for their deletion, and notes failures."""

        def watch(stayed: dict[str, str]) -> None:  # It also hears of other callers' deletes.
            self.not_deleted({k: v for k, v in stayed.items() if k.startswith(self.scope.prefix)})

        self.engine.runtime.drain()  # What this process is deleting anyway is not garbage.
        with self.engine.client.watching_discards(watch):
            yield
            self.engine.runtime.drain()

    def failures(self) -> list[Failure]:
        """All that has failed so far, sorted."""
        return self.named(self._failures.values())

    def read(self, address: names.Address, reader: Callable[[View], R]) -> R:
        """Read a journal, and learn the names of its scopes."""

        def learning(view: View) -> R:
            self.learn(view.head.scope)
            return reader(view)

        return Journal(self.engine, address).read(learning)

    def forget(self, address: names.Address) -> None:
        """Drop a head from the cache. A job meets each once, and would only swell the process."""
        self.engine.cache.discard(address.head)

    def learn(self, scope_names: Iterable[str]) -> None:
        """Note the names of a record's scopes. A key may have only a hash of such a name."""
        self._names.update({names.slug(name): name for name in scope_names})

    def learn_all(self, found: Inventory) -> None:
        """Read one record in each scope whose name is hashed."""
        live = (record for record in found.records.values() if record.live)
        samples = {r.address.scope: r for r in live if "/_" in r.address.scope.prefix}

        def read(record: ListedRecord[Kind]) -> None:
            with suppress(CorruptError):  # The slug stands in for the name.
                path = record.kind.scope_names(self.engine, record.address, record.entries[-1])
                self.learn(path or ())

        list(self.engine.runtime.stream(read, samples.values()))

    def path(self, slugs: Iterable[str]) -> tuple[str, ...]:
        """The names of these scopes, or their slugs where the names are not known."""
        return tuple(self._names.get(slug, slug) for slug in slugs)

    def named(self, items: Iterable[Scoped]) -> list[Scoped]:
        """The items in order, with their scopes' names in place of slugs where those are known."""
        return sorted(replace(i, scope=self.path(i.scope)) if i.scope else i for i in items)


def once_for_each_scope(read: Callable[[names.Scope], R]) -> Callable[[names.Scope], R]:
    """The function with its results remembered. Threads that ask for one scope share one read."""
    remembered, locks = cache(read), dict[names.Scope, threading.Lock]()

    def shared(scope: names.Scope) -> R:
        with locks.setdefault(scope, threading.Lock()):
            return remembered(scope)

    return shared
