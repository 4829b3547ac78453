"""The commit loop. Follow a write from `Committer.commit` down through `_attempt` to `_land`.

A caller's `Request` joins the next attempt on its journal, which it shares with any other threads
that are waiting (see `group`). An attempt runs their changes on a head, and tries to replace that
very head (see `publish`). It leaves each request with an `Outcome`, which says what comes next.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from s3store import calls, names
from s3store.buckets.base import Missing
from s3store.errors import ConflictError, OutcomeUnknownError, S3StoreError, UnavailableError
from s3store.journal import head as heads
from s3store.journal import kept
from s3store.journal.compaction import Compaction, Rewrites, segments_of
from s3store.journal.draft import Draft, NotUploaded, Uploaded
from s3store.journal.engine import Engine
from s3store.journal.group import Ticket
from s3store.journal.head import Head
from s3store.journal.latest import LatestHead, Stored
from s3store.journal.pace import Pace
from s3store.journal.publish import publish
from s3store.journal.segments import Segments
from s3store.journal.view import MissingKeys, Stale

_UPLOAD_ROUNDS, _UPLOADS_AT_ONCE = 20, 8
_in_line: ContextVar[tuple[object, ...]] = ContextVar("in_line", default=())
"""The journals to which this thread is in the middle of a write."""


class Outcome(Enum):
    """What an attempt came to. Only after `SETTLED` does a request's result or error stand."""

    SETTLED = auto()
    LOST = auto()
    """Another writer's commit came between reading the head and replacing it."""
    VOID = auto()
    """The attempt committed nothing and lost no race: the cached head was old, for example."""


class Request(Ticket):
    """One caller's change, with all that lasts from one attempt to the next."""

    def __init__(
        self,
        change: Callable[[Draft], object],
        segments: Segments,
        *,
        linger: float = 0.0,
        until: float,
    ) -> None:
        self.change, self.linger = change, linger
        self.segments = segments
        """The caller's own `Segments`, whose address has the record's id and its scope's names. The
        leader's may lack those, if it found the journal by listing."""
        self.began, self.until = segments.client.runtime.monotonic(), until
        """When it began, and when it stops trying against other writers."""
        self.call = calls.current().part()
        self.context = copy_context()
        """The caller's context variables, which the change sees on whichever thread it runs."""
        self.missing_keys = MissingKeys()
        self.uploaded: Uploaded = {}
        self.rewrites: Rewrites = {}
        self.uploads = self.losses = 0

        self.retrying = False

        self.outcome: Outcome | None = None
        self.result: object = None
        self.error: BaseException | None = None
        self.draft: Draft | None = None
        """What it adds to the commit, if anything."""


class Committer:
    """Commits requests to one journal."""

    def __init__(self, engine: Engine, latest: LatestHead, segments: Segments) -> None:
        self._engine, self._latest, self._segments = engine, latest, segments
        self._client, self._runtime, self._address = engine.client, engine.runtime, segments.address
        self._pace = Pace.of(engine, self._address)

    def commit(self, request: Request) -> object:
        """On the caller's thread: join one attempt after another, until one settles the request."""
        self._client.settle(self._address.head)
        while True:
            copy_context().run(self._join, request)  # Not even Ctrl-C leaves `_in_line` set.
            if isinstance(request.error, NotUploaded):
                if request.uploads == _UPLOAD_ROUNDS:
                    request.error = self._conflict("Sweeps or rivals kept voiding uploads to")
                    break
                self._upload(request, request.error)
            elif request.outcome is Outcome.SETTLED:
                break
            elif request.outcome is Outcome.LOST and self._runtime.monotonic() >= request.until:
                seconds = self._engine.settings.conflict_timeout
                request.error = self._conflict(f"For {seconds:g} s, other writers kept changing")
                break
            request.linger, request.retrying = 0.0, request.outcome is not Outcome.SETTLED
        self._finish(request)
        if request.error:
            raise request.error
        return request.result

    def _attempt(self, batch: Sequence[Request]) -> Outcome:
        """On the group leader's thread: run the changes on a head, and try to replace that head."""
        eldest = batch[0]
        looked = self._pace.look_for_sign()
        # The cached head is a guess, worth a PUT unless it has failed or others are writing.
        guessing = not (self._pace.crowded or any(request.retrying for request in batch))
        guess = self._latest.cached() if guessing else None
        base = guess or self._latest.reload()
        looked()
        self._pace.saw(base.head)
        if self._pace.gives_way(eldest.began, eldest.until):
            return Outcome.VOID
        lost = Outcome.VOID if guess else Outcome.LOST
        try:
            if head := self._apply(batch, base.head):
                return self._land(batch, base, head) or lost
        except Stale:  # A later commit has dropped an object that `base` references.
            return lost
        # A refusal, or "nothing changed", must not rest on the cache (invariant 5).
        return Outcome.VOID if guess else Outcome.SETTLED

    def _apply(self, batch: Sequence[Request], base: Head) -> Head | None:
        """Run the changes in turn. One caller's refusal leaves the others' changes standing."""
        head = start = replace(base, by_user=False)
        for request in batch:
            draft = Draft(head, request.segments, base.epoch, request.uploaded)
            try:
                request.call.check()
                # A fork's change also reads its source.
                with request.missing_keys.judged(only=draft):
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

    def _land(self, batch: Sequence[Request], base: Stored, head: Head) -> Outcome | None:
        """Try to make `head` the successor of `base`. Returns None if another writer was first."""
        self._engine.prepare_to_write()
        drafts = [request.draft for request in batch if request.draft]
        callers = [request.call for request in batch if request.draft]
        purging = [request for request in batch if request.draft and request.draft.wants_purge]
        owner = (purging or batch)[0]
        compaction = Compaction(self._segments, base.head, owner.missing_keys, owner.rewrites)
        head = replace(
            compaction.settle(head, purge=bool(purging)),
            seq=base.head.seq + 1,
            commits=base.head.commits_with(self._pace.commit_id()),  # Unique bytes (invariant 3).
        )
        if head.is_tombstone:
            head = heads.tombstone(head)

        def withdrawn() -> bool:
            return any(call.cancelled for call in callers)

        # This commit references the rewrites. While it may land, their owner must not delete them.
        rewrites, owner.rewrites = owner.rewrites, {}
        with self._client.sending(self._address.head, callers), self._pace.timing_a_trip():
            stored = publish(
                self._client, self._address, base, head, self._latest.reload, withdrawn
            )
        if stored is None:
            owner.rewrites = rewrites
            self._discard(compaction.written)
            return Outcome.VOID if withdrawn() else None
        self._latest.remember(stored, base)
        self._pace.won(stored.head, len(compaction.written))
        for request in purging:  # Only those who asked for a purge need hear that it failed.
            request.error = compaction.damage
        used = {segment.name for c in head.sections.values() for segment in c.segments}
        spare = {*compaction.dropped, *compaction.written, *segments_of(rewrites)} - used
        self._discard([*(name for draft in drafts for name in -draft.counts), *sorted(spare)])
        return Outcome.SETTLED

    # What follows serves the four steps above.

    def _join(self, request: Request) -> None:
        """Return once some thread has made an attempt with `request` in it."""
        journal = (self._engine, self._address.head)
        # A change that commits to its own journal would wait for itself.
        if journal in _in_line.get():
            raise RuntimeError(
                f"A callback or signal handler cannot write to the {self._address} while its "
                "thread is in the middle of another write to it."
            )
        _in_line.set((*_in_line.get(), journal))
        request.context = copy_context()
        request.outcome = request.error = request.draft = None
        ready = partial(self._get_ready, request)
        try:
            # A leader commits for the others even if its own call is cancelled.
            calls.shielded(
                lambda: self._engine.groups.join(self._address.head, request, self._serve, ready)
            )
        except BaseException:
            request.call.cancel()  # After Ctrl-C, no other thread may go on to commit the change.
            raise
        if request.outcome is None:  # The leader was interrupted.
            doubt = f"A write to the {self._address} was interrupted; it may land."
            self._fail(request, OutcomeUnknownError(doubt))

    def _get_ready(self, leader: Request) -> bool:
        """Pause if other writers need room, and say whether the attempt may be shared."""
        self._pace.pause(leader.until)
        # In an outage each caller goes alone, so that each runs out of time at its own deadline.
        return not self._client.is_failing(self._address.head)

    def _serve(self, batch: Sequence[Request]) -> None:
        """Make one attempt, and leave each request with its outcome."""
        batch = sorted(batch, key=lambda request: request.began)
        began = self._runtime.monotonic()
        try:
            outcome = self._attempt(batch)
        except S3StoreError as error:
            for request in batch:  # Raising changes an exception, so each thread gets a copy.
                self._fail(request, error if request is batch[0] else copy(error))
            return
        for request in batch:
            # `NotUploaded` and a cancellation do not depend on the head, so they need no fresh one.
            final = isinstance(request.error, NotUploaded | calls.Cancelled)
            request.outcome = Outcome.SETTLED if final else outcome
            request.losses += outcome is Outcome.LOST
        if outcome is Outcome.LOST:
            self._pace.lost(batch[0].began, batch[0].losses, self._runtime.monotonic() - began)

    def _fail(self, request: Request, error: S3StoreError) -> None:
        """Settle a request whose attempt failed. One that added nothing is not in doubt."""
        if isinstance(error, OutcomeUnknownError) and not request.draft:
            error = UnavailableError(
                f"Could not confirm the {self._address}. This write was not made."
            )
        request.error, request.draft = error, None
        request.outcome = Outcome.SETTLED

    def _conflict(self, cause: str) -> ConflictError:
        return ConflictError(f"{cause} the {self._address}. This write was not made; try again.")

    def _upload(self, request: Request, wanted: NotUploaded) -> None:
        """Write the objects that the change asked for, without holding up other writers."""
        began = self._runtime.monotonic()
        self._engine.prepare_to_write()
        keys = {u: names.stamp(u.stem, wanted.epoch, self._runtime.token()) for u in wanted.uploads}
        warmed = self._runtime.start(wanted.meanwhile) if wanted.meanwhile else None
        large = [upload for upload in keys if not upload.small]  # Each may hold tens of MB.
        rounds = [
            large[at : at + _UPLOADS_AT_ONCE] for at in range(0, len(large), _UPLOADS_AT_ONCE)
        ]
        for some in [[upload for upload in keys if upload.small], *rounds]:
            self._runtime.map(lambda upload: upload.write(keys[upload]), some)
        request.uploaded.update({(upload, wanted.epoch): key for upload, key in keys.items()})
        if warmed:
            # The change will meet this error again, and decide what it means.
            with suppress(S3StoreError, Missing):
                warmed()
        # The time of an upload does not count towards `conflict_timeout`.
        took = self._runtime.monotonic() - began
        request.began, request.until = request.began + took, request.until + took
        request.uploads += 1

    def _finish(self, request: Request) -> None:
        """Delete what the request uploaded, unless a commit has it or yet may."""
        if request.rewrites:
            self._discard(segments_of(request.rewrites))
        if request.uploaded and not isinstance(request.error, OutcomeUnknownError):
            landed = request.draft if request.outcome is Outcome.SETTLED else None
            used = +landed.counts if landed else ()
            uploaded = map(self._address.relative, request.uploaded.values())
            self._discard(name for name in uploaded if name not in used)

    def _discard(self, unused: Iterable[str]) -> None:
        """Delete objects that nothing can reference again. The sweep gets any that stay."""
        keys = [self._address.absolute(name) for name in unused]
        if keys := [key for key in keys if names.owner(key) == self._address]:
            for key in keys:
                self._segments.forget(key)
            self._runtime.background(partial(self._client.discard, keys))
