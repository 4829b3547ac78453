"""One seed: a bucket, the workers that race on it, and the record of their turns."""

import asyncio
import inspect
import random
import threading
from collections import Counter
from concurrent.futures import Future
from functools import partial
from itertools import count

from s3store import Archive, S3StoreError
from s3store.buckets.memory import MemoryBucket
from s3store.journal.engine import Engine
from s3store.runtime import Runtime
from s3store.settings import Settings
from tests.frameworks import ledger
from tests.frameworks.ledger import Turn, current_turn
from tests.frameworks.network import FAULTS, Connection
from tests.frameworks.process import Process, settle
from tests.frameworks.scheduler import START, Scheduler

# Every attempt is a step of the schedule, so a short timeout keeps an outage cheap.
_SETTINGS = {"url": "memory://races", "timeout": 0.5, "lease_seconds": 6, "lease_wait": 20}


class World:
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.scheduler = Scheduler(random.Random(self.rng.getrandbits(64)))
        self.bucket = MemoryBucket(lambda: START + self.scheduler.now)
        self.settings = Settings(**_SETTINGS)
        self.turns, self.tally = [], Counter()
        self.turn_numbers = {name: count(1) for name in "abcdefgh"}
        self._faults, self._fault_rate, self._processes = (), 0.0, []

    def archive(self):
        """A new client with no gates and no faults, for use before and after `run`."""
        return Archive(Engine(self.bucket, Runtime(), self.settings))

    def run(self, work, *, workers=None, shared=None, faults=FAULTS, **settings):
        """Call `work(worker)` on each worker's thread, until they and their requests have ended.

        The seed decides how many `workers` there are and whether they have one `shared` process,
        unless told, and which of the `faults` occur. Other keywords are settings of the archive.
        """
        rng, scheduler = self.rng, self.scheduler
        self.settings = Settings(**_SETTINGS | settings)
        names = list(self.turn_numbers)[: workers or rng.choice([2, 2, 3])]
        shared = rng.random() < 0.25 if shared is None else shared
        self._faults = [fault for fault in faults if rng.random() < 0.7]
        self._fault_rate = rng.choice([0, 0.03, 0.06, 0.12])
        scheduler.log(f"workers {names}, {shared=}, {self._faults} at {self._fault_rate}")
        host, ended = _Host(self, "all"), [Future() for _ in names]

        def main(worker, end):
            try:
                settle(end, work(worker))
            except BaseException as error:
                settle(end, error=error)

        for name, end in zip(names, ended, strict=True):
            worker = Worker(self, name, host if shared else _Host(self, name))
            thread = threading.Thread(target=main, args=(worker, end), name=name, daemon=True)
            scheduler.soon(name, thread.start)
        try:
            scheduler.run(lambda: all(end.done() for end in ended))
        finally:
            while self._processes:
                self._processes.pop().close()
            for end in ended:  # A worker's own failure explains more than the hang that follows.
                if end.done():
                    end.result()
        scheduler.now += 2 * self.settings.lease_seconds  # The leases of the dead run out.

    def check(self, names, turns=None):
        """Assert that the turn `names` read from the final state agree with the turns' outcomes.

        An acknowledged turn is there once, a refused one not at all, and no turn twice.
        """
        ledger.check(self.turns if turns is None else turns, names)

    def count(self, label):
        """Note that something which the scenario is about has happened."""
        self.tally["event", label] += 1
        self.log(label)

    def log(self, text):
        """Add a line to the schedule that a failure prints."""
        turn = current_turn()
        self.scheduler.log(f"{turn.name}: {text}" if turn else text)

    def pause(self):
        """Let other workers get ahead, as while a model thinks. The turn may end here."""
        turn, over = current_turn(), self._pause()
        turn.process.block(over) if turn else over.result()

    async def apause(self):
        """Like `pause`, without blocking the event loop."""
        await asyncio.shield(asyncio.wrap_future(self._pause()))

    def draw_fault(self, where, turn, *, weight=1.0, among=FAULTS):
        """Perhaps choose a fault for this gate. A cancellation is also carried out."""
        rng = self.scheduler.rng
        if not self._faults or rng.random() >= self._fault_rate * weight:
            return None
        fault = rng.choice(self._faults)
        cancel = turn and turn.cancel
        if fault not in among or (fault == "cancel" and not cancel):
            return None
        self.tally["fault", fault] += 1
        self.scheduler.log(f"FAULT {fault} at {where}")
        if fault == "cancel":
            turn.cancel = None
            cancel()
        return fault

    def start_process(self, name):
        process = Process(self.scheduler, name)
        process.archive = Archive(Engine(Connection(self, process), process, self.settings))
        self._processes.append(process)
        return process

    def _pause(self):
        turn, over, scheduler = current_turn(), Future(), self.scheduler
        label = f"{turn.name if turn else 'a thread'} pauses"

        def begin():
            scheduler.log(label)
            if turn and self.draw_fault(label, turn, among=("cancel", "crash")) == "crash":
                turn.process.kill()
            delay = scheduler.long_delay() if scheduler.rng.random() < 0.3 else None
            scheduler.soon(label, partial(settle, over), delay)

        scheduler.soon(label, begin)
        return over


class _Host:
    """Where a process runs, and is started again after a crash."""

    def __init__(self, world, name):
        self._start, self._lock = partial(world.start_process, name), threading.Lock()
        self._process = None

    def living_process(self):
        with self._lock:
            if self._process is None or self._process.dead:
                self._process = self._start()
            return self._process


class Worker:
    """One caller of the framework, who takes one turn after another."""

    def __init__(self, world, name, host):
        self.world, self.name, self._host = world, name, host
        self.rng = random.Random(world.rng.getrandbits(64))
        self._process = host.living_process()

    @property
    def archive(self):
        """The archive of this worker's process. Use it only inside a turn."""
        return self._process.archive

    def shared(self, factory, key=None):
        """The result of `factory()`, made once for each process. `factory` must send nothing."""
        with self._process.setup_lock:
            return self._once((None, key or _identity(factory)), factory)

    def own(self, factory, key=None):
        """The result of `factory()`, made once for this worker in each of its processes."""
        return self._once((self.name, key or _identity(factory)), factory)

    def turn(self, job, *, name=None, expect=(), think=True):
        """Call `job(turn)`, which may be async, and enter what comes of it in `world.turns`.

        An error fails the seed unless it is, or wraps, an `S3StoreError` or one of `expect`.
        Without `think`, the turn starts the moment that the last one has ended.
        """
        world = self.world
        if think:
            ready = Future()
            world.scheduler.soon(self.name, partial(settle, ready))
            ready.result()
        process = self._process = self._host.living_process()
        turn = Turn(name or f"{self.name}{next(world.turn_numbers[self.name])}", process)
        world.turns.append(turn)
        process.turns.append(turn)
        process.adopt_caller()
        token = ledger.running.set(turn)
        world.log("starts")
        try:
            turn.result = job(turn)
            if inspect.isawaitable(turn.result):
                turn.result = process.submit(_cancellable(turn, turn.result)).result()
        except Exception as error:
            turn.result, turn.error = None, error
        finally:
            ledger.running.reset(token)
            process.turns.remove(turn)
        turn.interrupted |= process.dead
        turn.ended = True
        world.log(f"{turn} ends")
        expected = turn.raised((S3StoreError, expect)) and not turn.raised(AssertionError)
        if turn.error and not (process.dead or expected):
            raise turn.error
        return turn

    def _once(self, key, factory):
        if key not in (objects := self._process.objects):
            objects[key] = factory()
        return objects[key]


def _identity(factory):
    """The same for every closure that one `def` or `lambda` makes."""
    return getattr(factory, "__code__", factory)


async def _cancellable(turn, awaitable):
    task, loop = asyncio.ensure_future(awaitable), asyncio.get_running_loop()
    cancel = turn.cancel = partial(loop.call_soon_threadsafe, task.cancel)
    try:
        return await task
    except asyncio.CancelledError as error:
        if turn.cancel is cancel and not turn.process.dead:
            raise AssertionError("The turn was cancelled, though not by its caller.") from error
        turn.interrupted = True
    finally:
        turn.cancel = None
