"""Calls: when they began, whether they are cancelled, and the writes that they have already sent.

A call's work may be spread over several threads. It finds its `Call` in a context variable, and
looks at it before each request. A write that has been sent cannot be taken back, so whoever comes
next waits for its outcome.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Protocol, TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Unwinds the work of a cancelled call. Its caller has left, so no user ever sees this."""


class Call:
    """One call into s3store, or a part of one that can also be cancelled by itself."""

    def __init__(self, entered: float = math.inf, whole: "Call | None" = None) -> None:
        self.entered = entered
        """When the call began, by the runtime's clock, if that is known. `timeout` runs from here.
        """
        self.queued: float = whole.queued if whole else 0.0
        """How long it waited for a thread, which counts towards its other waits too."""
        self._whole = whole
        self._cancelled = False

    @property
    def cancelled(self) -> bool:
        return self._cancelled or bool(self._whole and self._whole.cancelled)

    def cancel(self) -> None:
        _cancelled.add(self)
        self._cancelled = True

    def check(self) -> None:
        """Raise `Cancelled` if the call is cancelled."""
        if self.cancelled:
            raise Cancelled

    def part(self) -> "Call":
        """A call within this one. It is cancelled with this one, or by itself."""
        return Call(self.entered, self)

    def shielded(self, function: Callable[[], T]) -> T:
        """Run `function` within this call's `timeout`, even if the call is cancelled.

        That is for cleaning up, and for work that other callers wait for.
        """
        return Call(self.entered).run(function)

    def run(self, function: Callable[[], T]) -> T:
        """Run `function` as the work of this call."""
        context = copy_context()
        context.run(_current.set, self)
        return context.run(function)


_cancelled: weakref.WeakSet[Call] = weakref.WeakSet()
"""The cancelled calls that anything still refers to, as a write under way does."""
_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current() -> Call:
    """The call that this thread is working for."""
    return _current.get() or Call()


def shielded(function: Callable[[], T]) -> T:
    return current().shielded(function)


@contextmanager
def entering(now: float) -> Iterator[None]:
    """Make the block one call, unless it is part of one already."""
    outer = _current.get()
    if outer is None or outer.entered > now:
        _current.set(Call(now, outer))
    try:
        yield
    finally:
        _current.set(outer)


class Event(Protocol):
    """What one thread sets and others wait for. `Runtime.event` makes one."""

    def set(self) -> None: ...
    def wait(self, timeout: float | None = None) -> bool: ...


@dataclass(frozen=True, eq=False)
class _Write:
    place: str
    calls: Sequence[Call]
    settled: Event


class InFlight:
    """The writes that a process has under way. A place is the URL of an object or of a prefix.

    A sender lists its write and then checks for a cancellation. The next caller comes after the
    cancellation and then reads the list. So either the write is not sent, or it is waited for.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._writes: dict[_Write, None] = {}

    @contextmanager
    def sending(self, place: str, calls: Sequence[Call], settled: Event) -> Iterator[None]:
        """List a write on behalf of `calls` for the length of the block."""
        write = _Write(place, calls, settled)
        try:
            self._writes[write] = None
            yield
        finally:
            self._writes.pop(write, None)
            settled.set()

    def settle(self, place: str) -> None:
        """Wait for the outcome of whatever cancelled calls have sent to `place`."""
        if not _cancelled:  # The usual case, in which a busy process need not search its writes.
            return
        for write in self._writes.copy():
            overlaps = write.place.startswith(place) or place.startswith(write.place)
            if overlaps and any(call.cancelled for call in write.calls):
                write.settled.wait()
