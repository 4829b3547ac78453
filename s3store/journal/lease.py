"""Taking, renewing and releasing the lease in a journal's head."""

import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from types import TracebackType
from typing import Any, Generic, TypeVar

from s3store import calls
from s3store.errors import (
    InvalidValueError,
    LeasedError,
    LeaseLostError,
    OutcomeUnknownError,
    S3StoreError,
)
from s3store.journal.draft import Draft
from s3store.journal.head import Lease
from s3store.journal.journal import Journal
from s3store.journal.own_lease import OwnLease, admit, own_lease, own_leases
from s3store.journal.view import View

T = TypeVar("T", covariant=True)

_LONGEST = 1e9  # Seconds. A later expiry would fit neither a head nor a timer.


def check_wait(journal: Journal, wait: float | None) -> float:
    wait = journal.engine.settings.lease_wait if wait is None else wait
    if not isinstance(wait, int | float) or not wait >= 0:
        raise InvalidValueError(f"wait must be zero or more seconds, not {wait!r:.80}.")
    return wait


def forget(bindings: ContextVar[Mapping[Hashable, Any]], mine: object) -> None:
    """Not `reset`: generators end their blocks out of order, and servers in another context."""
    bindings.set({key: bound for key, bound in bindings.get().items() if bound is not mine})


class Block(ABC, Generic[T]):
    """A `with` block in steps, so that `archive.aio` can run the slow ones on a thread.

    `open` and `close` may wait. `bind` and `unbind` tie the block to the calling thread or task.
    """

    def __init__(self, *, locks: bool) -> None:
        self.locks = locks
        self._in_use = threading.Lock()

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def bind(self) -> T: ...

    @abstractmethod
    def unbind(self) -> None: ...

    @abstractmethod
    def close(self, failed: bool) -> None: ...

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
        super().__init__(locks=True)
        self._journal, self._runtime = journal, journal.engine.runtime
        self._seconds = min(journal.engine.settings.lease_seconds, _LONGEST)
        self._wait = check_wait(journal, wait)

    def open(self) -> None:
        if own_lease(self._journal.identity):
            raise RuntimeError(f"This thread or task already holds the {self._journal.address}.")
        self._own = OwnLease(self._runtime.token())
        self._stopped = self._runtime.event()
        self._sent = False
        try:
            self._acquire()
        except BaseException:
            self.close(failed=True)  # An unanswered request may have taken it.
            raise
        self._runtime.daemon(self._keep_renewing)

    def bind(self) -> None:
        own_leases.set({**own_leases.get(), self._journal.identity: self._own})

    def unbind(self) -> None:
        forget(own_leases, self._own)

    def close(self, failed: bool) -> None:
        """Release the lease. If that fails, it runs out by itself."""
        own = self._own
        if own.ended or own.pid != os.getpid():
            return
        self.end()
        held = True
        if self._sent:
            with suppress(S3StoreError):
                held = calls.shielded(lambda: self._journal.maintain(self._release))
        if not (held or failed or own.told):
            raise LeaseLostError(
                f"The lease on the {self._journal.address} ran out before the block ended, "
                "so others may have written since."
            )

    def end(self) -> None:
        """Stop renewing, as after a commit that released the lease itself."""
        self._own.ended = True
        self._stopped.set()

    def check(self, draft: Draft) -> None:
        admit(draft, self._own)

    def _acquire(self) -> None:
        refusal: S3StoreError | None = None
        for _ in self._runtime.attempts(self._wait, most=0.25):
            try:
                self.view = self._journal.maintain(self._take)
                return
            except (LeasedError, OutcomeUnknownError) as error:
                refusal = error
        if isinstance(refusal, OutcomeUnknownError):
            raise refusal
        raise LeasedError(f"Gave up waiting after {self._wait:g} s. {refusal}")

    def _take(self, draft: Draft) -> View:
        if not self._is_mine(draft):  # Else an earlier attempt took it, and we never heard.
            admit(draft, None)
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        draft.lease = Lease(self._own.token, holder, draft.now() + self._seconds)
        self._sent = True
        return View(draft.head, draft.segments)

    def _keep_renewing(self) -> None:
        pause = self._seconds / 3
        while not self._stopped.wait(pause):
            try:
                self._journal.maintain(self._renew)
                pause = self._seconds / 3
            except LeaseLostError:
                return
            except S3StoreError:
                pause = self._seconds / 10

    def _renew(self, draft: Draft) -> None:
        self.check(draft)
        if draft.lease:
            draft.lease = replace(draft.lease, expires=draft.now() + self._seconds)

    def _release(self, draft: Draft) -> bool:
        if mine := self._is_mine(draft):
            draft.lease = None
        return mine

    def _is_mine(self, draft: Draft) -> bool:
        return draft.lease is not None and draft.lease.token == self._own.token
