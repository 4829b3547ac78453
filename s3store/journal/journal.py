"""Reading a journal, and committing changes to it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from s3store import names
from s3store.buckets.base import Missing
from s3store.errors import CorruptError, LeaseLostError, S3StoreError, UnavailableError
from s3store.journal.commit import Committer, Request
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.latest import LatestHead
from s3store.journal.own_lease import admit, own_lease
from s3store.journal.segments import Segments
from s3store.journal.view import MissingKeys, Stale, View

T = TypeVar("T")


class Journal:
    """Reads and changes one record. It is cheap to make: its state is in the engine and bucket."""

    def __init__(self, engine: Engine, address: names.Address) -> None:
        self.engine, self.address = engine, address
        self.identity = (engine, address.head)
        self._client, self._runtime = engine.client, engine.runtime
        self._segments = Segments(engine.client, engine.cache, address)
        self._latest = LatestHead(engine, address)

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self.engine, self.address)

    def read(self, reader: Callable[[View], T], *, listed_etag: str = "") -> T:
        """Apply `reader` to the present head, again if a commit deletes an object it needs.

        An ETag from a listing saves the request for a head that is cached.
        """
        if (stage := self.engine.stage) and stage.address == self.address:
            return reader(stage.view())
        with self._runtime.call():
            self._client.settle(self.address.head)
            missing_keys = MissingKeys()
            stored = self._latest.cached()
            if not (stored and stored.etag == listed_etag):
                stored = self._latest.reload()
            for _ in self._runtime.attempts(self.engine.settings.conflict_timeout):
                with suppress(Stale), missing_keys.judged():
                    return reader(View(stored.head, self._segments))
                stored = self._latest.reload()
        raise UnavailableError(f"The {self.address} changes faster than it can be read.")

    def read_ahead(self, reader: Callable[[View], T], valid: Callable[[View, T], bool]) -> T:
        """Like `read`, but try `reader` on the cached head while the present one is fetched."""
        with self._runtime.call():
            self._client.settle(self.address.head)
            if cached := self._latest.cached():
                reloaded = self._runtime.start(self._latest.reload)
                with suppress(S3StoreError, Missing):
                    guess = reader(View(cached.head, self._segments))
                    if valid(View(reloaded().head, self._segments), guess):
                        return guess
            return self.read(reader)

    def peek(self, reader: Callable[[View], T]) -> T | None:
        """Apply `reader` to the cached head, for a guess. None if that cannot be done.

        Damage gives None too, since only the present head can show that the record is damaged.
        """
        if not self.engine.stage and (cached := self._latest.cached()):
            with self._runtime.call(), suppress(Missing, CorruptError):
                return reader(View(cached.head, self._segments))
        return None

    def assume_new(self) -> None:
        """Let the next commit skip reading the head. If the record exists, that costs a trip."""
        self._latest.assume_absent()

    def commit(self, change: Callable[[Draft], T], *, linger: float = 0.0) -> T:
        """Apply `change` atomically and exactly once, if no other holder's lease forbids it.

        `change` runs again on every head that it might replace (invariant 5), perhaps on another
        thread, so it must do nothing but read and write the draft.
        """
        own = own_lease(self.identity)

        def admitted(draft: Draft) -> T:
            admit(draft, own)
            return change(draft)

        try:
            return self.maintain(admitted, linger=linger)
        except LeaseLostError:
            if own:
                own.told = True
            raise

    def maintain(
        self, change: Callable[[Draft], T], *, linger: float = 0.0, until: float | None = None
    ) -> T:
        """Like `commit`, whoever holds the lease: for leases, holds and sweeps.

        `until` is when to stop trying against other writers, if that time is already running.
        """
        if self.engine.stage:
            return self.engine.stage.commit(self.address, change)
        with self._runtime.call():
            until = until or self._runtime.deadline(self.engine.settings.conflict_timeout)
            request = Request(change, self._segments, linger=linger, until=until)
            return cast(T, Committer(self.engine, self._latest, self._segments).commit(request))
