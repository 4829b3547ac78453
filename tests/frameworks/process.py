"""A simulated process: its runtime and its event loop, which both run on virtual time."""

import asyncio
import random
import selectors
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from s3store import aio
from s3store.runtime import Runtime


class Crashed(Exception):
    """Unwinds a thread of a dead process, which can send nothing on its way out."""


class Process(Runtime):
    def __init__(self, scheduler, name):
        super().__init__()
        self._random = random.Random(scheduler.rng.getrandbits(64))
        self.scheduler, self.name = scheduler, name
        if hasattr(self, "sends"):  # Release 0.1.0 keeps no list of the writes under way.
            self.sends = type(self.sends)()
        self.archive = None
        self.dead = False
        self.turns = []
        """The turns that are under way in it."""
        self.objects = {}
        self.setup_lock = threading.RLock()
        self._waits, self._loop = set(), None

    def monotonic(self):
        return self.scheduler.now

    def sleep(self, seconds):
        self.event().wait(seconds)

    def event(self):
        return _Event(self)

    def daemon(self, job):
        def until_the_crash():
            with suppress(Crashed):
                job()

        super().daemon(until_the_crash)

    def adopt_caller(self):
        """Have the calling thread's async calls run on this process's threads."""
        if hasattr(aio, "_runtime"):  # Release 0.1.0 has one pool for all.
            aio._runtime.set(self)

    def block(self, future):
        """Wait for `future`, or raise `Crashed` as soon as the process is dead."""
        self._waits.add(future)
        try:
            if not self.dead:
                future.exception()
        finally:
            self._waits.discard(future)
        if self.dead:
            raise Crashed
        return future.result()

    def kill(self):
        self.dead = True
        for future in self._waits.copy():
            settle(future)

    def submit(self, coroutine):
        """Run `coroutine` on the process's one event loop, and return a future of its result."""
        with self.setup_lock:
            if self._loop is None:
                self._loop = _Loop(self)
                threading.Thread(target=self._serve, name=f"{self.name} loop", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self):
        self.kill()
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
        for pool in vars(self).values():  # Each idle thread would slow every later step.
            if isinstance(pool, ThreadPoolExecutor):
                pool.shutdown(wait=False)

    def _serve(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            # A task that was left behind by a crash or a cancellation may fail unobserved.
            runner.get_loop().set_exception_handler(lambda loop, context: None)
            self._loop.run_forever()


_settling = threading.RLock()


def settle(future, result=None, error=None):
    """Complete `future`, unless it is complete already."""
    with _settling:
        if not future.done():
            future.set_exception(error) if error else future.set_result(result)


class _Event:
    def __init__(self, process):
        self._process, self._set = process, Future()

    def set(self):
        settle(self._set)

    def wait(self, timeout=None):
        process, woken, timer = self._process, Future(), None
        self._set.add_done_callback(lambda _: settle(woken))
        if timeout is not None:
            timer = process.scheduler.timer(process.name, lambda: settle(woken), timeout)
        try:
            process.block(woken)
        finally:
            if timer:
                timer.withdrawn = True
        return self._set.done()


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, process):
        self._process = process
        super().__init__(_Selector(process, self._wake))

    def time(self):
        return self._process.scheduler.now

    def _wake(self):
        with suppress(RuntimeError):  # The loop is closed.
            self.call_soon_threadsafe(lambda: None)


class _Selector(selectors.DefaultSelector):
    def __init__(self, process, wake):
        super().__init__()
        self._process, self._wake = process, wake

    def select(self, timeout=None):
        if not timeout:
            return super().select(timeout)
        timer = self._process.scheduler.timer(self._process.name, self._wake, timeout)
        try:
            return super().select(None)
        finally:
            timer.withdrawn = True
