"""Letting a load wait for the saves that earlier runs in this process have left behind.

LangGraph saves in the background. When a run is cancelled, or its stream is left at an interrupt,
the caller goes on while those saves are still being made. A load that overtook them would miss the
last steps, and the next of them would then make the new run stale.
"""

import asyncio
import concurrent.futures
import threading
import time
import weakref
from collections.abc import Hashable, Iterable
from concurrent.futures import Future

from s3store import Archive
from s3store.archive import identity
from s3store.integrations.langgraph._loops import running_loop
from s3store.runtime import reset_after_fork

_PATIENCE = 2.0
"""Seconds to wait for any one save to end, before going on without it."""
_ROUNDS = 3
"""How often a load looks for more saves.

LangGraph hands a save over only when those before it have ended, so one look is not enough. The
limit keeps a run that is still going from holding the load up for ever.
"""
_LOOP_TURNS, _THREAD_PAUSE = 25, 0.005
"""How long a load waits for LangGraph to hand over its next save."""


class PendingSaves:
    """The saves to one checkpoint thread that are under way, or are known to be coming."""

    def __init__(self) -> None:
        self._saves: dict[Future[None], asyncio.AbstractEventLoop | None] = {}
        """Each save, and the event loop that must run for it to end."""

    def add(self) -> Future[None]:
        """Note a save. Set the result of the future when the save has ended, however it ends."""
        save: Future[None] = Future()
        save.set_running_or_notify_cancel()  # A waiter that is cancelled cannot cancel it now.
        self._saves[save] = running_loop()
        save.add_done_callback(lambda ended: self._forget([ended]))
        return save

    def wait_all(self) -> None:
        """Return when the saves have ended, or have stopped making progress.

        A blocking call on an event loop does not wait for the saves that need that loop.
        """
        for _ in range(_ROUNDS):
            if not (left := self._able_to_end(blocked=running_loop())):
                return
            while left:
                done, left = concurrent.futures.wait(left, _PATIENCE, "FIRST_COMPLETED")
                if not done:
                    self._forget(left)
                    return
            time.sleep(_THREAD_PAUSE)

    async def await_all(self) -> None:
        """Like `wait_all`, without blocking the event loop."""
        for _ in range(_ROUNDS):
            for _ in range(_LOOP_TURNS):
                await asyncio.sleep(0)
            if not (saves := self._able_to_end(blocked=None)):
                return
            left = set(map(asyncio.wrap_future, saves))
            while left:
                done, left = await asyncio.wait(
                    left, timeout=_PATIENCE, return_when="FIRST_COMPLETED"
                )
                if not done:
                    self._forget(saves)
                    return

    def _able_to_end(self, blocked: asyncio.AbstractEventLoop | None) -> set[Future[None]]:
        return {
            save
            for save, loop in self._saves.copy().items()
            if loop is None or (loop.is_running() and loop is not blocked)
        }

    def _forget(self, saves: Iterable[Future[None]]) -> None:
        for save in saves:
            self._saves.pop(save, None)


class PendingByThread:
    """Each checkpoint thread's pending saves, for as long as a run on it refers to them."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._all: weakref.WeakValueDictionary[Hashable, PendingSaves] = (
            weakref.WeakValueDictionary()
        )

    def of(self, archive: Archive, thread: str) -> PendingSaves:
        """The thread's pending saves, which are the same through every `open` of the archive."""
        key = identity(archive), thread
        with self._lock:
            return self._all.setdefault(key, PendingSaves())
