"""One seed: clients and two sweepers work on a faulty bucket, and then all is checked."""

import random
from collections import Counter, defaultdict
from datetime import timedelta
from functools import partial
from itertools import count

from greenlet import getcurrent

from s3store import names
from s3store.archive import Archive
from s3store.collections._transaction import StaleReadError
from s3store.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    LeasedError,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    UnavailableError,
)
from s3store.journal.engine import Engine
from tests.simulation import history
from tests.simulation.conditions import Conditions
from tests.simulation.scheduler import Crash, Inline, Process, Scheduler, Violation
from tests.simulation.server import Connection, Server
from tests.simulation.watch import Watch
from tests.simulation.workload import MIXES


class SeedFailed(AssertionError):
    def __init__(self, seed):
        super().__init__(
            f"Seed {seed} failed. Replay it: python -m tests.simulation --replay {seed}"
        )
        self.seed = seed


def run_seeds(seeds):
    """Returns how often each fault, quirk, error and path came up."""
    tally = Counter()
    for seed in seeds:
        world = World(seed)
        try:
            world.run()
        except Exception as error:
            raise SeedFailed(seed) from error
        tally.update(world.tally)
    return tally


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.conditions = Conditions(self.rng)
        self.mix, self.ids = self.rng.choice(MIXES), self.rng.choice([["x"], ["x"], ["x", "x1"]])
        self.scheduler = Scheduler(self.rng)
        self.server = Server(self)
        self.watch = Watch(self)
        roomy = self.conditions.settings.model_copy(update={"cache_bytes": 2**20})
        self.observer = Archive(Engine(self.server, Inline(), roomy))
        self.tally, self.trace = Counter(), []
        self.memory, self.expiries, self.refused_forks = {}, set(), []
        self.callers = set()
        """The user's own threads."""
        self.favourite = self.rng.choice([*self.rng.choice(self.mix).weights])
        self._calls, self._archives = defaultdict(list), {}
        self._texts, self._ticks = count(1), count(1)

    def run(self):
        with self.conditions.shrunk():
            if self.conditions.expiry and not self.conditions.ignored:
                self._quietly(self._set_policy)
            for number, threads in enumerate(self.conditions.threads):
                for _ in range(threads):
                    self._thread(f"client-{number}", self._work, self.conditions.steps)
            # A client may sweep too, unless its expiries could be taken for its deletes.
            shares = not self.conditions.expiry and self.rng.random() < 0.5
            for name in ("sweeper-0", "client-0" if shares else "sweeper-1"):
                self._thread(name, self._sweep, self.rng.randint(1, 2))
            self.scheduler.run()
            self._quietly(self._finish)
        models = {kind.kind: kind.model for kind in self.mix}
        for (kind, id), calls in self._calls.items():
            if id in self.ids:
                history.check(f"{kind}/{id}", models[kind](), calls, self.watch.landings)

    def log(self, *words):
        self.trace.append((self.scheduler.now, *words))

    def text(self):
        return f"t{next(self._texts)}"

    def calls(self, kind, id):
        return self._calls[kind, id]

    def tick(self):
        """Orders events more finely than the clock does."""
        return next(self._ticks)

    def begin(self, name, args, role, holder=None, process=None):
        call = history.Call(name, args, role, holder, process, self.scheduler.now, self.tick())
        self.log(f"call {call.start}:", name, args)
        return call

    def end(self, call, outcome):
        call.end, call.outcome = self.tick(), outcome
        self.log(f"call {call.start} gives", outcome)
        self.tally["total", f"{call.role} calls checked"] += 1

    def excuse(self, error):
        """Accept an error that says nothing about any record, if it has a cause."""
        self.log("fails with", type(error).__name__)
        self.tally["error", type(error).__name__] += 1
        self.tally["path", "commit forgotten"] += "no longer remembers" in str(error)
        causes = (LeasedError, StaleReadError)
        if self.conditions.ignored:
            causes += (ConfigError,)
        if self.server.faulty and not self.conditions.calm:
            causes += (AccessDeniedError, ConflictError, OutcomeUnknownError, UnavailableError)
        if not isinstance(error, causes):
            raise Violation(f"{type(error).__name__} without a cause: {error}") from error

    def expired(self, address):
        """A sweeper deleted the record just now, so its last write must be old enough."""
        conditions = self.conditions
        if not conditions.expiry:
            raise Violation(f"The {address} expired without a policy.")
        slack = 2 * conditions.skew + ("whole seconds" in conditions.quirks) + 1e-3
        self._by_sweeper(address, "expire", self.scheduler.now - conditions.expiry + slack)
        self.expiries.add((address.kind, address.slug))

    def pruned(self, address):
        self._by_sweeper(address, "trim", self.conditions.keep_checkpoints)

    def _by_sweeper(self, address, name, argument):
        self.end(call := self.begin(name, (argument,), "upkeep"), None)
        self.calls(str(address.kind), address.slug).append(call)
        self.tally["path", f"gc: {name}"] += 1

    def _open(self, name):
        """The archive of that process, which starts afresh after a crash."""
        archive = self._archives.get(name)
        if archive is None or archive._engine.runtime.dead:
            skew = self.rng.uniform(-1, 1) * self.conditions.skew
            process = Process(self.scheduler, name, skew)
            engine = Engine(Connection(self, process), process, self.conditions.settings)
            archive = self._archives[name] = Archive(engine)
        return archive

    def _thread(self, name, step, steps):
        archive = self._open(name)

        def main():
            self.callers.add(getcurrent())
            for done in range(1, steps + 1):
                try:
                    step(archive)
                except Crash:
                    return self.scheduler.after(
                        0.1, partial(self._thread, name, step, steps - done)
                    )
            return None

        archive._engine.runtime.daemon(main)

    def _quietly(self, step):
        self.server.faulty = False
        self._thread("sweeper-quiet", step, 1)
        self.scheduler.run()
        self.server.faulty = True

    def _set_policy(self, archive):
        age = timedelta(seconds=self.conditions.expiry)
        archive.retention.set(
            conversations=age,
            runs=age,
            checkpoints=age,
            keep_checkpoints=self.conditions.keep_checkpoints,
        )

    def _work(self, archive):
        rng = self.rng
        archive._engine.runtime.sleep(rng.random() * rng.choice([0, 0.05, 0.05, 0.3, 0.3, 3]))
        rng.choice(self.mix)(self, archive, rng.choice(self.ids)).step()

    def _sweep(self, archive):
        archive._engine.runtime.sleep(self.rng.random() * self.rng.choice([0.5, 2, 5]))
        try:
            self._gc(archive, self.conditions.min_age)
        except S3StoreError as error:
            if "There is no archive" not in str(error):  # It ran before the first write.
                self.excuse(error)

    def _gc(self, archive, min_age):
        for failure in archive.gc(min_age=timedelta(seconds=min_age)).failures:
            self.tally["error", "a failure in gc's report"] += 1
            expected = self.server.faulty and (
                not self.conditions.calm or "partial deletes" in self.conditions.quirks
            )
            if "is damaged" in failure.reason or not expected:
                raise Violation(f"gc failed without a cause: {failure}")

    def _finish(self, archive):
        """With nothing left in flight: read everything, sweep, and look for what should be gone."""
        if self.conditions.ignored:
            if written := self.server.objects.keys() - {names.ROOT_KEY}:
                raise Violation(f"A server that ignores conditions was trusted: {sorted(written)}")
            self.tally["path", "server refused"] += 1
            return
        for kind in self.mix:
            for id in self.ids:
                kind(self, archive, id).read_all()
            kind(self, archive, self.ids[0]).list()
        for id in self.refused_forks:
            try:
                archive.conversations.get(id)
            except NotFoundError:
                continue
            raise Violation(f"The refused fork {id} is there.")
        if names.ROOT_KEY in self.server.objects:
            archive._engine.runtime.sleep(2 * self.conditions.skew + 1)
            self._gc(archive, min_age=0)
        self.watch.check_clean()
