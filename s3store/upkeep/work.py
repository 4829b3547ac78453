"""Going through many records: in parallel, showing progress, and going on after a failure."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from s3store import names
from s3store.buckets.base import Listed
from s3store.collections import _copies, _scopes
from s3store.collections._copies import Copies
from s3store.collections._files import Progress
from s3store.errors import ConflictError, CorruptError, HeldError, S3StoreError
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import MissingKeys, Stale, View
from s3store.names import Kind
from s3store.runtime import WORKERS
from s3store.upkeep import inventory
from s3store.upkeep.inventory import Inventory, Stock
from s3store.upkeep.reports import Failure, Hold, Removal

R = TypeVar("R")
Record = TypeVar("Record", bound=Stock | Copies)
Scoped = TypeVar("Scoped", Failure, Hold, Removal)

log = logging.getLogger("s3store")

NOUNS = {
    Kind.CONVERSATION: "conversation",
    Kind.PLAN: "plan",
    Kind.POLICY: "policy",
    Kind.RESERVED: "reserved",
    Kind.RUN: "run",
    Kind.STORE: "store",
    Kind.THREAD: "thread",
}
LARGE = 2**20
PATIENCE = 2 * WORKERS
"""After this many failures in a row it is the server that fails, and not the records."""


class Work:
    """One job on one scope. Its methods may be called from the pool's threads."""

    def __init__(self, engine: Engine, scope: names.Scope, progress: Progress = None) -> None:
        self.engine, self.scope = engine, scope
        self._progress, self._done, self._total = progress, 0, 0
        self._failures: dict[str, Failure] = {}
        self._in_a_row = 0
        self._gave_up = False
        self._names = {names.slug(name): name for name in scope.names}

    def take(
        self, wanted: Callable[[str, names.Address | None], bool] = lambda key, owner: True
    ) -> Inventory:
        found = inventory.take(self.engine, self.scope, wanted, self.expect)
        self.expect(len(found.journals) + len(found.outputs))
        return found

    def expect(self, total: int) -> None:
        self._total = total
        self.advance(0)

    def advance(self, records: int = 1) -> None:
        self._done += records
        if self._progress:
            self._progress(self._done, self._total)

    def each(
        self, job: Callable[[Record], R], records: Iterable[Record], ahead: int = WORKERS
    ) -> Iterator[R | None]:
        """The job's results in order, with None for each record that it failed on."""
        return self.engine.runtime.stream(
            lambda record: self.attempt(_key(record), lambda: job(record)), records, ahead
        )

    def through(
        self, job: Callable[[Record], R | None], records: Sequence[Record], reads_data: bool = True
    ) -> Iterator[R]:
        """Like `each`, showing progress, with few large records at once, and without the Nones."""
        small = [r for r in records if not reads_data or _bytes(r) < LARGE]
        large = [r for r in records if reads_data and _bytes(r) >= LARGE]
        for result in chain(self.each(job, small), self.each(job, large, ahead=2)):
            self.advance()
            if result is not None:
                yield result

    def through_outputs(
        self, job: Callable[[Copies], R], outputs: Sequence[Copies], reads_data: bool = True
    ) -> Iterator[R]:
        """Like `through`. If a listed save is gone, the job gets the one that replaced it."""

        def newest(copies: Copies) -> R | None:
            missing_keys, prefix = MissingKeys(), f"{names.stem(copies.newest.key)}~"
            found = copies if copies.live else None
            while found:
                with suppress(Stale), missing_keys.judged():
                    return job(found)
                found = _copies.find(self.engine.client, prefix)
            return None

        return self.through(newest, outputs, reads_data)

    def attempt(self, key: str, job: Callable[[], R]) -> R | None:
        if self._gave_up:
            return None
        try:
            result = job()
        except CorruptError as damage:
            self.fail(damage.key, str(damage))
        except (ConflictError, HeldError) as refusal:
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
        if address := names.owner(key):
            scope, kind, id = address.scope, NOUNS[address.kind], address.slug
        elif output := names.parse_output_key(key):
            scope, kind, id = output.scope, "output", output.slug
        else:
            scope, kind, id = self.scope, "archive", ""
        self._failures[key] = Failure(tuple(scope.slugs), kind, known_id or id, key, reason)

    def failures(self) -> list[Failure]:
        return self.named(self._failures.values())

    def read(self, address: names.Address, reader: Callable[[View], R]) -> R:
        def learning(view: View) -> R:
            self.learn(view.head.scope)
            return reader(view)

        return Journal(self.engine, address).read(learning)

    def forget(self, address: names.Address) -> None:
        """A job meets each head once, so caching them all would only swell the process."""
        self.engine.cache.discard(address.head)

    def learn(self, scope_names: Iterable[str]) -> None:
        """A hashed scope's name is known only from what is stored inside it."""
        self._names.update({names.slug(name): name for name in scope_names})

    def learn_all(self, found: Inventory) -> None:
        """Read one record in each scope whose name is hashed."""
        samples = {copies.key.scope: copies.newest for copies in found.outputs if copies.live}
        samples |= {s.address.scope: s.head for s in found.journals if s.head and s.live}

        def read(entry: Listed) -> None:
            with suppress(CorruptError):  # The slug stands in for the name.
                self.learn(_scopes._path(self.engine, entry) or ())

        hashed = (entry for scope, entry in samples.items() if "/_" in scope.prefix)
        list(self.engine.runtime.stream(read, hashed))

    def path(self, slugs: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._names.get(slug, slug) for slug in slugs)

    def named(self, items: Iterable[Scoped]) -> list[Scoped]:
        """Sorted, with the names of their scopes in place of slugs as far as they are known."""
        return sorted(replace(i, scope=self.path(i.scope)) if i.scope else i for i in items)


def _bytes(record: Stock | Copies) -> int:
    return record.bytes if isinstance(record, Stock) else record.newest.size


def _key(record: Stock | Copies) -> str:
    return record.address.head if isinstance(record, Stock) else record.newest.key
