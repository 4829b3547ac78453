"""Real processes that race, report, and can be stopped or killed."""

import multiprocessing
import os
import traceback
from contextlib import ExitStack

import s3store

PATIENCE = 300
PATIENT = {"timeout": PATIENCE, "conflict_timeout": PATIENCE, "lease_wait": PATIENCE}
"""Settings under which a slow machine only makes a test slow."""

# A child of plain fork would keep the proxy's sockets open, and spawn imports everything anew.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", "s3store", "s3store.buckets.s3"])


class Crash(Exception):
    """A worker raised."""


class Worker:
    """Runs `job(archive, pipe, *arguments)` on an archive of its own, and sends back its result."""

    def __init__(self, job, options, *arguments):
        self.pipe, theirs = _context.Pipe()
        self._process = _context.Process(
            target=_work, args=(job, options, theirs, arguments), daemon=True
        )
        self._process.start()
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.pipe.close()

    def receive(self):
        assert self.pipe.poll(PATIENCE), "the worker went silent"
        message = self.pipe.recv()
        if isinstance(message, Crash):
            raise message
        return message

    def signal(self, number):
        if self._process.is_alive():
            os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()
        self._process.join()


def race(job, options, count=8):
    """The results of `job(archive, number, start)` in `count` processes.

    `start()` returns when all have called it.
    """
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(_racer, options, job, n)) for n in range(count)]
        for worker in workers:
            assert worker.receive() == "ready"
        for worker in workers:
            worker.pipe.send("go")
        return [worker.receive() for worker in workers]


def _racer(archive, pipe, job, number):
    def start():
        pipe.send("ready")
        pipe.recv()

    return job(archive, number, start)


def _work(job, options, pipe, arguments):
    try:
        with s3store.open(**PATIENT | options) as archive:
            result = job(archive, pipe, *arguments)
    except Exception:
        result = Crash(traceback.format_exc())
    pipe.send(result)
