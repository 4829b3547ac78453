"""How an `await` runs blocking code: on a thread, but waiting for leases on the event loop.

A cancelled call starts no new commit, and releases its lease. A commit that it had already sent
may land, and this process's next call on that record waits to see whether it does.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

from s3store import calls
from s3store.journal.journal import Journal
from s3store.journal.lease import Block
from s3store.journal.turn import Parked, Parking, Turn, parking
from s3store.runtime import Runtime

P = ParamSpec("P")
R = TypeVar("R")

_END: Any = object()
_SHARED = Runtime()
shared_runtime = ContextVar("shared_runtime", default=_SHARED)
"""Lends threads to calls that belong to no one archive. The simulation puts its own here."""
_holds_lock = ContextVar("holds_lock", default=False)


async def call(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Run blocking code on a thread, with the caller's leases, transactions and context variables.

    Once the call is cancelled, the code's next request to an archive raises a `BaseException`.
    """
    return await run(shared_runtime.get(), partial(function, *args, **kwargs))


def each(items: Iterator[R]) -> AsyncIterator[R]:
    """Go through a blocking iterator with `async for`."""
    return iterate(shared_runtime.get(), items)


async def run(runtime: Runtime, work: Callable[[], R]) -> R:
    """Do the work on one of the runtime's threads, unless it is cancelled first."""

    def checked() -> R:
        calls.current().check()
        return work()

    return await _Offloaded(runtime, checked)


async def iterate(runtime: Runtime, items: Iterator[R]) -> AsyncIterator[R]:
    while (item := await run(runtime, partial(next, items, _END))) is not _END:
        yield item


async def run_in_turn(journal: Journal, work: Callable[[], R], *, to_the_end: bool = False) -> R:
    """Like `run`, for work that can be begun again. It holds no thread while the journal is leased.

    With `to_the_end`, the work cleans up after a cancellation before that is raised.
    """
    runtime, spot = journal.engine.runtime, Parking(journal)
    do = _to_the_end if to_the_end else run

    def parkable() -> R:
        parking.set(spot)
        return work()

    try:
        while True:
            with suppress(Parked):
                return await do(runtime, parkable)
            if spot.turn:
                await _wait_out(runtime, spot.turn)
    except BaseException:
        if spot.turn and not spot.turn.left:
            if to_the_end:
                await _to_the_end(runtime, spot.turn.leave)
            else:
                runtime.offload(spot.turn.leave)
        raise


@asynccontextmanager
async def entered(block: Block[R]) -> AsyncIterator[R]:
    """A lease or a transaction, for `async with`."""
    opened, failed, held_before = False, True, _holds_lock.get()

    def open() -> None:
        nonlocal opened
        block.open()
        opened = True

    try:
        await run_in_turn(block.journal, open, to_the_end=True)
        _holds_lock.set(held_before or block.locks)
        value = block.bind()
        try:
            yield value
        finally:
            block.unbind()
        failed = False
    finally:
        try:
            if opened:
                await run_in_turn(block.journal, partial(block.close, failed), to_the_end=True)
        finally:
            # `ContextVar.reset` would fail, as an abandoned generator is closed in another context.
            _holds_lock.set(held_before)


class _Offloaded(asyncio.Future[R]):
    """Blocking work that has been handed to a thread. Cancelling the future cancels the call."""

    def __init__(self, runtime: Runtime, work: Callable[[], R]) -> None:
        super().__init__()
        self._submitted = runtime.monotonic()
        self.call = calls.Call(min(self._submitted, calls.current().entered))
        start = partial(copy_context().run, self._run, runtime, work)
        # The holder of a lock never queues for a thread, since others are waiting for it.
        runtime.offload(start, at_once=_holds_lock.get())

    def cancel(self, msg: Any = None) -> bool:
        self.call.cancel()  # At once, whereas a callback would wait for the loop's next turn.
        return super().cancel(msg)

    def _run(self, runtime: Runtime, work: Callable[[], R]) -> None:
        self.call.queued = runtime.monotonic() - self._submitted
        try:
            finish = partial(self.set_result, self.call.run(work))
        # A future refuses to carry this exception, and would never finish.
        except StopIteration as error:
            finish = partial(self.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            finish = partial(self.set_exception, error)
        _finish_soon(self, finish)


def _finish_soon(future: asyncio.Future[Any], finish: Callable[[], object]) -> None:
    """From any thread, finish the future on its loop, unless it is finished by then."""
    with suppress(RuntimeError):  # The loop has been closed.
        future.get_loop().call_soon_threadsafe(lambda: future.done() or finish())


async def _to_the_end(runtime: Runtime, work: Callable[[], R]) -> R:
    """Await work that cleans up after itself if it is cancelled, and only then raise that."""
    future, cancelled = _Offloaded(runtime, work), None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
            future.call.cancel()
    if cancelled:
        future.exception()
        raise cancelled
    return future.result()


async def _wait_out(runtime: Runtime, turn: Turn) -> None:
    """Wait on the loop until it is time to commit. Only a poll takes a thread, and briefly."""
    while True:
        woken = asyncio.get_running_loop().create_future()
        turn.wake = partial(_finish_soon, woken, partial(woken.set_result, None))
        if not (pause := turn.behind_others() or await run(runtime, turn.poll)):
            return
        await asyncio.wait([woken], timeout=min(pause, 3600))
