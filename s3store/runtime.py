"""Time, randomness and threads, behind one object that the simulation can replace."""

import os
import queue
import random
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Protocol, TypeVar

from s3store import calls
from s3store.calls import Event, InFlight

T = TypeVar("T")
R = TypeVar("R")

WORKERS = 32
ASYNC_CALLS = 128


class Resettable(Protocol):
    def reset(self) -> None:
        """Forget the locks, threads and connections of the parent process."""


_resettable: weakref.WeakSet[Resettable] = weakref.WeakSet()


def reset_after_fork(owner: Resettable) -> None:
    """Have `owner.reset()` called in every child of `fork`."""
    _resettable.add(owner)


def _reset_all() -> None:
    for owner in list(_resettable):
        owner.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)


class _Latch:
    """An event. A KeyboardInterrupt inside `threading.Event` can leave it locked for ever."""

    def __init__(self) -> None:
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self._tokens.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            self._tokens.put(self._tokens.get(timeout=timeout))
        except queue.Empty:
            return False
        return True


class Runtime:
    """The real clock, real randomness and a pool of threads."""

    sends = InFlight()
    """Shared by every archive that the process has open."""
    reset_after_fork(sends)

    def __init__(self) -> None:
        self._random = random.SystemRandom()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._pool = ThreadPoolExecutor(WORKERS, thread_name_prefix="s3store")
        self._async_pool = ThreadPoolExecutor(ASYNC_CALLS, thread_name_prefix="s3store-aio")
        self._chores: set[Future[object]] = set()

    def monotonic(self) -> float:
        return time.monotonic()

    def call(self) -> AbstractContextManager[None]:
        """A block whose requests share one `timeout`, as do the jobs that it starts."""
        return calls.entering(self.monotonic())

    def deadline(self, seconds: float) -> float:
        """When a wait that begins now ends, counting any time that its call queued for a thread."""
        return self.monotonic() - calls.current().queued + seconds

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def random(self) -> float:
        return self._random.random()

    def token(self) -> str:
        """Sixteen hex digits that will not come up again."""
        return f"{self._random.getrandbits(64):016x}"

    def event(self) -> Event:
        return _Latch()

    def lock(self) -> AbstractContextManager[object]:
        """A lock that its holder may keep while it waits for a request."""
        return threading.Lock()

    def daemon(self, job: Callable[[], object]) -> None:
        """Start a long-lived job that does not keep the process alive."""
        threading.Thread(target=Context().run, args=[job], name="s3store", daemon=True).start()

    def offload(self, job: Callable[[], object], *, at_once: bool = False) -> None:
        """Start the work of an async call: when a thread is free, or else on a new one."""
        if at_once:
            threading.Thread(target=job, name="s3store-aio").start()
        else:
            self._async_pool.submit(job)

    def start(self, job: Callable[[], R]) -> Callable[[], R]:
        """Start `job` and return a function that waits for its result.

        A job that no worker has taken yet is run by whoever waits for it, so jobs can start
        jobs without exhausting the pool. Either way it sees the context variables of its starter.
        """
        job = self._bound(job)
        try:
            future = self._pool.submit(job)
        except RuntimeError:  # The interpreter is exiting, and a last save must still work.
            return job
        return lambda: job() if future.cancel() else future.result()

    def background(self, chore: Callable[[], object]) -> None:
        """Start a chore that outlives its call. Only `drain` waits for it. It may never run."""
        with suppress(RuntimeError):
            future = self._pool.submit(self._bound(partial(calls.shielded, chore)))
            self._chores.add(future)
            future.add_done_callback(self._chores.discard)

    def drain(self) -> None:
        wait(self._chores.copy())

    def stream(
        self, job: Callable[[T], R], items: Iterable[T], ahead: int = WORKERS
    ) -> Iterator[R]:
        """Like `map`, with up to `ahead` jobs under way."""
        started: deque[Callable[[], R]] = deque()
        for item in items:
            started.append(self.start(partial(job, item)))
            if len(started) >= ahead:
                yield started.popleft()()
        while started:
            yield started.popleft()()

    def map(self, job: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Run all jobs at once, the first of them on this thread."""
        jobs = [partial(job, item) for item in items]
        results: list[Callable[[], R]] = [*jobs[:1], *(self.start(other) for other in jobs[1:])]
        return [result() for result in results]

    def attempts(self, seconds: float, first: float = 0.02, most: float = 1.0) -> Iterator[int]:
        """Count attempts for `seconds`, with a growing random pause after each.

        There is always one attempt, and one more when the time is up.
        """
        for attempt, pause in enumerate(self.pauses(self.monotonic() + seconds, first, most)):
            if attempt:
                self.sleep(pause)
            yield attempt

    def pauses(self, deadline: float, first: float = 0.02, most: float = 1.0) -> Iterator[float]:
        """The pause before each of those attempts, for a caller who does the sleeping."""
        ceiling = first
        yield 0.0
        while (left := deadline - self.monotonic()) > 0:
            yield min(left, ceiling * self.random())
            ceiling = min(2 * ceiling, most)

    def _bound(self, job: Callable[[], R]) -> Callable[[], R]:
        """The job, tied to the present call and its context variables."""
        with self.call():
            return partial(copy_context().run, job)
