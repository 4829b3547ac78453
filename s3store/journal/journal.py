"""Reading a journal, and committing changes to it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from s3store import calls, names
from s3store.buckets.base import Missing
from s3store.errors import (
    ConflictError,
    LeaseLostError,
    OutcomeUnknownError,
    S3StoreError,
    UnavailableError,
)
from s3store.journal import frames, kept
from s3store.journal import head as heads
from s3store.journal.compaction import Compaction
from s3store.journal.draft import Draft, NotUploaded, Uploaded
from s3store.journal.engine import Engine
from s3store.journal.group import Ticket
from s3store.journal.head import Head
from s3store.journal.own_lease import admit, own_lease
from s3store.journal.publish import Stored, publish
from s3store.journal.segments import Segments
from s3store.journal.view import MissingKeys, Stale, View

T = TypeVar("T")
log = logging.getLogger("s3store")

_UPLOAD_ROUNDS, _UPLOADS_AT_ONCE = 20, 8
_NEVER_WRITTEN = Stored(Head(), None)
_NO_ANSWER = (NotUploaded, calls.Cancelled)
_in_line: ContextVar[tuple[object, ...]] = ContextVar("in_line", default=())


class Request(Ticket):
    """One caller's change, and what came of it the last time it ran."""

    def __init__(
        self, change: Callable[[Draft], object], linger: float, segments: Segments
    ) -> None:
        self.change, self.linger = change, linger
        self.segments = segments
        """The caller's own: a leader that found the journal by listing knows no id or scope."""
        self.call = calls.Call(calls.current())
        self.context = copy_context()
        """The caller's context variables, which the change sees on whichever thread it runs."""
        self.uploaded: Uploaded = {}
        self.result: object = None
        self.error: BaseException | None = UnavailableError(  # Stands if the change never runs.
            "The thread that was to commit this write was interrupted, so it was not made."
        )
        self.draft: Draft | None = None
        """What it adds to the commit, if anything."""


class Journal:
    """A handle that costs nothing to make; all state is in the engine and the bucket."""

    def __init__(self, engine: Engine, address: names.Address) -> None:
        self.engine, self.address = engine, address
        self.identity = (engine, address.head)
        self._client, self._runtime = engine.client, engine.runtime
        self._segments = Segments(engine.client, engine.cache, address)

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self.engine, self.address)

    def read(self, reader: Callable[[View], T], *, listed_etag: str = "") -> T:
        """Apply `reader` to the present head, again if a commit takes objects from under it.

        An ETag from a listing saves the request for a head that is cached. A fact or a value that
        a reader or a change fails to parse is damage, so check arguments beforehand.
        """
        self._client.settle(self.address.head)
        missing_keys = MissingKeys()
        stored = self._cached()
        if not (stored and stored.etag == listed_etag):
            stored = self._reload()
        for _ in self._runtime.attempts(self.engine.settings.conflict_timeout):
            with suppress(Stale), missing_keys.judged(), frames.parsing(self.address.head):
                return reader(View(stored.head, self._segments))
            stored = self._reload()
        raise UnavailableError(f"The {self.address} changes faster than it can be read.")

    def read_ahead(self, reader: Callable[[View], T], valid: Callable[[View, T], bool]) -> T:
        """Like `read`, but try `reader` on the cached head while the present one is fetched."""
        self._client.settle(self.address.head)
        if cached := self._cached():
            reloaded = self._runtime.start(self._reload)
            with suppress(S3StoreError, Missing), frames.parsing(self.address.head):
                guess = reader(View(cached.head, self._segments))
                if valid(View(reloaded().head, self._segments), guess):
                    return guess
        return self.read(reader)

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

    def maintain(self, change: Callable[[Draft], T], *, linger: float = 0.0) -> T:
        """Like `commit`, whoever holds the lease: for leases, holds and sweeps."""
        self._client.settle(self.address.head)
        request = Request(change, linger, self._segments)
        for _ in range(_UPLOAD_ROUNDS):
            copy_context().run(self._join, request)  # Not even Ctrl-C leaves `_in_line` set.
            if not isinstance(request.error, NotUploaded):
                break
            self._upload(request.error, request.uploaded)
        else:
            request.error = ConflictError(
                f"Sweeps or other writers kept voiding uploads to the {self.address}. "
                "This write was not made; try again."
            )
        if not isinstance(request.error, OutcomeUnknownError):
            # No commit has these, and none is under way that could.
            uploaded = map(self.address.relative, request.uploaded.values())
            used = +request.draft.counts if request.draft else ()
            self._discard(name for name in uploaded if name not in used)
        if request.error:
            raise request.error
        return cast(T, request.result)

    def _join(self, request: Request) -> None:
        if self.identity in _in_line.get():  # It would wait for itself.
            raise RuntimeError(
                f"A callback or signal handler cannot write to the {self.address} while its "
                "thread is in the middle of another write to it."
            )
        _in_line.set((*_in_line.get(), self.identity))
        request.context = copy_context()
        try:
            # A leader commits for the others even if its own call is cancelled.
            calls.shielded(lambda: self.engine.groups.join(self.address.head, request, self._serve))
        except BaseException:
            request.call.cancel()  # After Ctrl-C, no other thread may go on to commit the change.
            raise

    def _serve(self, batch: Sequence[Request]) -> None:
        """Commit the batch, and leave each request with its own result or error."""
        try:
            self._commit(batch)
        except BaseException as error:
            for request in batch:
                verdict = self._verdict(request, error)
                # Raising changes an exception, so each thread needs its own.
                request.error = verdict if request is batch[0] else copy(verdict)
                request.draft = None
            if not isinstance(error, S3StoreError):
                raise

    def _verdict(self, request: Request, error: BaseException) -> Exception:
        if isinstance(error, S3StoreError) and not isinstance(error, OutcomeUnknownError):
            return error
        if not request.draft:
            return UnavailableError(f"Could not confirm the {self.address}, so this write failed.")
        if isinstance(error, OutcomeUnknownError):
            return error
        return OutcomeUnknownError(f"A write to the {self.address} was interrupted; it may land.")

    def _commit(self, batch: Sequence[Request]) -> None:
        """The commit loop: run the changes on a head, then try to replace that very head."""
        missing_keys = MissingKeys()
        for base, fresh in self._bases():
            with suppress(Stale):
                if head := self._apply(batch, base.head, missing_keys):
                    if self._land(batch, base, head, missing_keys):
                        return
                # A refusal, or "nothing changed", must not rest on the cache (invariant 5).
                elif fresh or all(isinstance(request.error, _NO_ANSWER) for request in batch):
                    return
        raise ConflictError(
            f"Other writers kept changing the {self.address} for "
            f"{self.engine.settings.conflict_timeout:g} s. This write was not made; try again."
        )

    def _bases(self) -> Iterator[tuple[Stored, bool]]:
        """The heads to try: the cached one, which is a guess, then fresh ones until time is up."""
        if cached := self._cached():
            yield cached, False
        for _ in self._runtime.attempts(self.engine.settings.conflict_timeout, 0.005, most=0.5):
            yield self._reload(), True

    def _apply(
        self, batch: Sequence[Request], base: Head, missing_keys: MissingKeys
    ) -> Head | None:
        """Run the changes in turn. One caller's refusal leaves the others' changes standing."""
        head = start = replace(base, by_user=False)
        for request in batch:
            request.error = request.draft = None
            draft = Draft(head, request.segments, base.epoch, request.uploaded)
            try:
                request.call.check()
                # A fork's change also reads its source.
                with missing_keys.judged(only=draft), frames.parsing(self.address.head):
                    request.result = request.context.run(request.change, draft)
                    kept.keep_outgoing(draft)
            except Stale:
                raise
            except (Exception, calls.Cancelled) as error:
                request.error = error
            else:
                if changed := draft.finish():
                    head, request.draft = changed, draft
        return None if head is start else head

    def _land(
        self, batch: Sequence[Request], base: Stored, head: Head, missing_keys: MissingKeys
    ) -> bool:
        """Try to make `head` the successor of `base`, then delete whatever that leaves unused."""
        self.engine.prepare_to_write()
        drafts = [request.draft for request in batch if request.draft]
        compaction = Compaction(self._segments, base.head.epoch, missing_keys)
        head = replace(
            compaction.settle(head, purge=any(draft.wants_purge for draft in drafts)),
            seq=base.head.seq + 1,
            commits=base.head.commits_with(self._runtime.token()),  # Unique bytes (invariant 3).
        )
        if head.is_tombstone:
            head = heads.tombstone(head)
        callers = [request.call for request in batch if request.draft]

        def withdrawn() -> bool:
            return any(call.cancelled for call in callers)

        with self._client.sending(self.address.head, callers):
            stored = publish(self._client, self.address, base, head, self._reload, withdrawn)
        if stored is None:
            self._discard(compaction.written)
            return False
        self._remember(stored, base)
        for request in batch:  # Only those who asked for a purge need hear that it failed.
            if request.draft and request.draft.wants_purge:
                request.error = compaction.damage
        self._discard([*(name for draft in drafts for name in -draft.counts), *compaction.dropped])
        return True

    def _upload(self, wanted: NotUploaded, uploaded: Uploaded) -> None:
        self.engine.prepare_to_write()
        keys = {u: names.stamp(u.stem, wanted.epoch, self._runtime.token()) for u in wanted.uploads}
        warmed = self._runtime.start(wanted.meanwhile) if wanted.meanwhile else None
        large = [upload for upload in keys if not upload.small]  # Each may hold tens of MB.
        rounds = [
            large[at : at + _UPLOADS_AT_ONCE] for at in range(0, len(large), _UPLOADS_AT_ONCE)
        ]
        for some in [[upload for upload in keys if upload.small], *rounds]:
            self._runtime.map(lambda upload: upload.write(keys[upload]), some)
        uploaded.update({(upload, wanted.epoch): key for upload, key in keys.items()})
        if warmed:
            # The change will meet it again, and judge it.
            with suppress(S3StoreError, Missing), frames.parsing(self.address.head):
                warmed()

    def _discard(self, unused: Iterable[str]) -> None:
        """Delete objects that nothing can reference again. The sweep gets any that stay."""
        keys = [self.address.absolute(name) for name in unused]
        if keys := [key for key in keys if names.owner(key) == self.address]:
            for key in keys:
                self._segments.forget(key)
            self._runtime.background(partial(self._delete, keys))

    def _delete(self, keys: list[str]) -> None:
        left = len(keys)
        with suppress(S3StoreError):
            left = len(self._client.delete(keys))
        if left:
            log.info("Left %d unused objects for the next gc.", left)

    def _cached(self) -> Stored | None:
        cached: Any = self.engine.cache.get(self.address.head)
        return cast(Stored | None, cached)

    def _reload(self) -> Stored:
        """The present head, in one request that carries no body if the cached one still holds."""
        known = self._cached()
        try:
            fetched = self._client.get(
                self.address.head, limit=heads.MAX_BYTES, unless=known.etag if known else None
            )
        except Missing:
            return self._remember(_NEVER_WRITTEN, known)
        if fetched is None:
            return cast(Stored, known)
        return self._remember(Stored(heads.decode(self.address, fetched.data), fetched.etag), known)

    def _remember(self, stored: Stored, replacing: Stored | None) -> Stored:
        cached = self._cached()
        if cached is None or cached is replacing or cached.head.seq < stored.head.seq:
            self.engine.cache.put(self.address.head, stored, stored.head.memory)
        return stored
