"""The real `archive.aio` on simulated time, behind a face that the workload calls as usual."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from functools import partial

from s3store import aio, awaiting


class Loop(asyncio.AbstractEventLoop):
    """An event loop whose callbacks are steps of the scheduler. It needs no thread of its own."""

    def __init__(self, process):
        self._process, self._scheduler = process, process.scheduler

    def call_soon(self, callback, *args, context=None):
        return self.call_later(0, callback, *args, context=context)

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self._scheduler.after(delay, partial(self._run, handle))
        return handle

    def time(self):
        return self._scheduler.now

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        if "handle" in context:  # Other reports come from the garbage collector.
            raise context["exception"]

    def _run(self, handle):
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            if not handle.cancelled():
                handle._run()
        finally:
            asyncio._set_running_loop(outer)


def in_process(process, coroutine):
    """Start the coroutine as a task of that process. What it raises ends the simulation."""
    task = Loop(process).create_task(coroutine, context=Context())
    task.add_done_callback(asyncio.Task.result)


class Task:
    """One user's task. Its thread waits while each call runs on the loop. Some are cancelled."""

    def __init__(self, world, process):
        self._world, self._process, self._loop = world, process, Loop(process)
        self._context = Context()  # One for all calls, so that they share a lease.
        self._context.run(awaiting.shared_runtime.set, process)

    def face(self, archive):
        return _Twin(self, archive.aio)

    def wait(self, awaitable):
        """A `CancelledError` carries the tick from which the library knew of the cancellation."""
        world, loop, done, ticks = self._world, self._loop, self._process.event(), []

        def cancel():
            if task.cancel():
                world.log(self._process.name, "cancels a call")
                world.tally["path", "call cancelled"] += 1
                loop.call_soon(lambda: ticks.append(world.tick()))  # Once the task has had a turn.

        async def main():
            if world.rng.random() < world.conditions.cancel_rate:
                loop.call_later(10 ** world.rng.uniform(-3.5, -0.5), cancel)
            return await awaitable

        task = loop.create_task(main(), context=self._context)
        task.add_done_callback(lambda _: done.set())
        done.wait()
        if task.cancelled():
            raise asyncio.CancelledError(min([*ticks, world.tick()]))
        return task.result()

    def adapted(self, result):
        """What the sync interface would give in place of what the twin gave."""
        if isinstance(result, aio._Twin):
            return _Twin(self, result)
        if asyncio.iscoroutine(result):
            return self.wait(result)
        if isinstance(result, AsyncIterator):
            return iter(lambda: self.wait(anext(result, None)), None)
        if isinstance(result, AbstractAsyncContextManager):
            return _Block(self, result)
        if callable(result):
            return lambda *args, **options: self.adapted(result(*args, **options))
        return result


class _Twin:
    def __init__(self, task, twin):
        self._task, self._twin = task, twin

    def __getattr__(self, name):
        return self._task.adapted(getattr(self._twin, name))

    def __setitem__(self, key, value):
        self.set(key, value)


class _Block:
    def __init__(self, task, block):
        self._task, self._block = task, block

    def __enter__(self):
        return self._task.wait(self._block.__aenter__())

    def __exit__(self, *error):
        return self._task.wait(self._block.__aexit__(*error))
