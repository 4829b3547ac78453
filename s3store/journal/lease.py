"""Taking, renewing and releasing the lease in a journal's head."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from types import TracebackType
from typing import Any, Generic, TypeVar

from s3store.errors import (
    LeaseLostError,
    S3StoreError,
)
from s3store.journal.draft import Draft
from s3store.journal.head import Lease
from s3store.journal.journal import Journal
from s3store.journal.own_lease import OwnLease, admit, own_lease, own_leases
from s3store.journal.turn import Turn, check_wait, pass_on, this_process
from s3store.journal.view import View

T = TypeVar("T", covariant=True)

# The longest lease, in seconds. A later expiry would fit neither a head nor a timer.
_LONGEST = 1e9


def forget(bindings: ContextVar[Mapping[Hashable, Any]], mine: object) -> None:
    """Remove one `with` block's entry from a context variable that maps journals to such entries.

    `ContextVar.reset` would not do: generators end their blocks out of order, and servers end them
    in another context.
    """
    bindings.set({key: bound for key, bound in bindings.get().items() if bound is not mine})


class Block(ABC, Generic[T]):
    """A `with` block in steps, so that `archive.aio` can run the slow ones on a thread.

    `open` and `close` may wait, and are called again if they were `Parked`. `bind` and `unbind`
    tie the block to the calling thread or task.
    """

    def __init__(self, journal: Journal, *, locks: bool) -> None:
        self.journal, self.locks = journal, locks
        self._in_use = threading.Lock()

    @abstractmethod
    def open(self) -> None:
        """Make the requests that begin the block."""

    @abstractmethod
    def bind(self) -> T:
        """Tie the block to the calling thread or task, and return what `with ... as` gives."""

    @abstractmethod
    def unbind(self) -> None:
        """Undo `bind`."""

    @abstractmethod
    def close(self, failed: bool) -> None:
        """Make the requests that end the block. `failed` says that its body raised."""

    def __enter__(self) -> T:
        if not self._in_use.acquire(blocking=False):
            raise RuntimeError(
                "This lease or transaction is already open. Make one for each block."
            )
        try:
            self.open()
        except BaseException:
            self._in_use.release()
            raise
        return self.bind()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self.unbind()
            self.close(failed=kind is not None)
        finally:
            self._in_use.release()


class LeaseBlock(Block[None]):
    """Keeps every other writer out of a journal for the length of a `with` block."""

    view: View
    """The journal as it was when the lease was taken."""

    def __init__(self, journal: Journal, wait: float | None) -> None:
        super().__init__(journal, locks=True)
        self._seconds = min(journal.engine.settings.lease_seconds, _LONGEST)
        self._wait = check_wait(journal, wait)

    def open(self) -> None:
        """Wait for the lease, take it, and keep renewing it. `with` calls this."""
        if own_lease(self.journal.identity):
            raise RuntimeError(f"This thread or task already holds the {self.journal.address}.")
        self._turn = Turn.of(self.journal, self._wait, keeps=True)
        self._own = OwnLease(self._turn.token)
        self._stopped = self.journal.engine.runtime.event()
        self.view = self._turn.commit(self._take)
        self.journal.engine.runtime.daemon(self._keep_renewing)

    def bind(self) -> None:
        """Let the calling thread or task write under the lease."""
        own_leases.set({**own_leases.get(), self.journal.identity: self._own})

    def unbind(self) -> None:
        """Undo `bind`."""
        forget(own_leases, self._own)

    def close(self, failed: bool, *, let_go: bool = False) -> None:
        """Release the lease, unless `let_go` says that a commit has.

        If the release fails, the lease runs out by itself.
        """
        own = self._own
        if own.ended or own.pid != os.getpid():
            return
        own.ended = True
        self._stopped.set()
        if not (self._turn.leave(let_go=let_go) or failed or own.told):
            raise LeaseLostError(
                f"The lease on the {self.journal.address} ran out before the block ended, "
                "so others may have written since."
            )

    def commit_and_close(self, change: Callable[[Draft], object]) -> None:
        """Make a last write under the lease, and release it in the same commit."""

        def last(draft: Draft) -> None:
            admit(draft, self._own)
            change(draft)
            pass_on(draft, self._seconds)

        self.journal.maintain(last)
        self.close(failed=False, let_go=True)

    def _take(self, draft: Draft) -> View:
        draft.lease = Lease(self._own.token, this_process(), draft.now() + self._seconds)
        return View(draft.head, draft.segments)

    def _keep_renewing(self) -> None:
        pause = self._seconds / 3
        while not self._stopped.wait(pause):
            try:
                self.journal.maintain(self._renew)
                pause = self._seconds / 3
            except LeaseLostError:
                self._turn.stand_aside()
                return
            except S3StoreError:
                pause = self._seconds / 10

    def _renew(self, draft: Draft) -> None:
        admit(draft, self._own)
        if draft.lease:
            draft.lease = replace(draft.lease, expires=draft.now() + self._seconds)
