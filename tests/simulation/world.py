"""One seed: clients and jobs work on a faulty bucket, and then all is checked."""

import random
from asyncio import CancelledError
from collections import Counter, defaultdict
from contextlib import suppress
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
    UnavailableError,
)
from s3store.journal.engine import Engine
from tests.simulation import history
from tests.simulation.conditions import Conditions
from tests.simulation.focus import FOCUSES
from tests.simulation.scheduler import Crash, Inline, Process, Scheduler, Violation
from tests.simulation.server import Connection, Server
from tests.simulation.twin import Task
from tests.simulation.watch import Watch
from tests.simulation.workload import jobs


class SeedFailed(AssertionError):
    def __init__(self, seed, focus):
        super().__init__(seed, focus)
        self.seed, self.focus = seed, focus

    def __str__(self):
        command = f"python -m tests.simulation --replay {self.seed}"
        return f"Seed {self.seed} failed. Replay it: {command}" + (
            f" --focus '{self.focus}'" if self.focus else ""
        )


def run_seeds(seeds, focus=None):
    """Returns how often each fault, quirk, error and path came up."""
    tally = Counter()
    for seed in seeds:
        world = World(seed, focus)
        try:
            world.run()
        except Exception as error:
            raise SeedFailed(seed, focus) from error
        tally.update(world.tally)
    return tally


class World:
    def __init__(self, seed, focus=None):
        """With no focus given, one seed in four takes each of them in turn."""
        turn = [*FOCUSES][seed // 4 % len(FOCUSES)] if seed % 4 == 3 else "anything"
        self.rng = random.Random(seed)
        self.conditions = Conditions(self.rng, FOCUSES[focus or turn])
        self.scheduler = Scheduler(self.rng)
        self.server = Server(self)
        self.watch = Watch(self)
        roomy = self.conditions.settings.model_copy(update={"cache_bytes": 2**20})
        self.observer = Archive(Engine(self.server, Inline(), roomy))
        self.tally, self.trace = Counter(), []
        self.memory, self.refused_forks = {}, []
        self.removed = {}
        """When a job last deleted or pruned each record."""
        self.callers = set()
        """The user's own threads."""
        self.calls, self._archives = defaultdict(list), {}
        self._texts, self._ticks = count(1), count(1)

    def run(self):
        conditions = self.conditions
        with conditions.shrunk():
            if conditions.expiry and not conditions.ignored:
                self._quietly(self._set_policy)
            for number, threads in enumerate(conditions.threads):
                for _ in range(threads):
                    self._thread(f"client-{number}", self._work, conditions.steps)
            # A client may sweep too, unless its expiries could be taken for its deletes.
            shares = not conditions.expiry and self.rng.random() < 0.5
            for name in ("sweeper-0", "client-0" if shares else "sweeper-1"):
                self._thread(name, partial(self._job, jobs.gc), conditions.passes)
            if name := conditions.job:
                self._thread(name, partial(self._job, getattr(jobs, name)), conditions.passes + 1)
            self.scheduler.run()
            self._quietly(self._finish)
        for kind, model in {kind.kind: kind.model for kind in conditions.mix}.items():
            for place in conditions.places:
                name, calls = "/".join([*place.scope, kind, place.id]), self.calls[place.key(kind)]
                history.check(name, model(), calls, self.watch.landings, conditions.skew)

    def log(self, *words):
        self.trace.append((self.scheduler.now, *words))

    def text(self):
        return f"t{next(self._texts)}"

    def tick(self):
        """Orders events more finely than the clock does."""
        return next(self._ticks)

    def begin(self, name, args, role, holder=None, process=None, guard=None):
        call = history.Call(name, args, role, holder, process, self.scheduler.now, self.tick())
        call.guard = guard
        self.log(f"call {call.start}:", name, args)
        return call

    def end(self, call, outcome, key=None):
        """With a key, the call is also filed under that record."""
        call.end, call.until, call.outcome = self.tick(), self.scheduler.now, outcome
        if key:
            self.calls[key].append(call)
        self.log(f"call {call.start} gives", outcome)
        self.tally["total", f"{call.role} calls checked"] += 1

    def abandon(self, call, error):
        """The caller will never learn the outcome, which stays unknown."""
        call.cancelled = isinstance(error, CancelledError)
        call.end, call.until = error.args[0] if call.cancelled else self.tick(), self.scheduler.now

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
        if self.conditions.job == "erase" and "was aborted by another" in str(error):
            causes += (UnavailableError,)  # An erasure does not wait for uploads in parts.
        if not isinstance(error, causes):
            raise Violation(f"{type(error).__name__} without a cause: {error}") from error

    def expired(self, address, entry):
        """A sweeper removed the record just now, so its last write must be old enough."""
        conditions = self.conditions
        if not conditions.expiry:
            raise Violation(f"The {address} expired without a policy.")
        slack = 2 * conditions.skew + ("times rounded down" in conditions.quirks) + 1e-3
        self._by_job("gc", address, "expire", self.scheduler.now - conditions.expiry + slack, entry)

    def pruned(self, address, entry):
        self._by_job("gc", address, "trim", self.conditions.keep_checkpoints, entry)

    def discarded(self, job, address, entry):
        self._by_job(job, address, "discard", entry)

    def erased(self, address):
        if not self.conditions.in_job_scope(address):
            raise Violation(f"An erasure reached outside its scope: {address.head}")
        self._by_job("erase", address, "delete")

    def _by_job(self, job, address, name, *args):
        key = (tuple(address.scope.slugs), str(address.kind), address.slug)
        self.end(self.begin(name, args, "upkeep"), None, key)
        self.removed[key] = self.tick()
        self.tally["path", f"{job}: {name}"] += 1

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
            plans=age,
            checkpoints=age,
            keep_checkpoints=self.conditions.keep_checkpoints,
            trash=self.conditions.trash and timedelta(seconds=self.conditions.trash),
        )

    def _work(self, archive):
        rng, conditions = self.rng, self.conditions
        archive._engine.runtime.sleep(rng.random() * rng.choice(conditions.pauses))
        kind, place = rng.choice(conditions.mix), rng.choice(conditions.places)
        task = Task(self, archive._engine.runtime) if rng.random() < conditions.awaiting else None
        with suppress(CancelledError):
            kind(self, archive, place, task).step()

    def _job(self, job, archive):
        longest = self.rng.choice(self.conditions.job_pauses)
        archive._engine.runtime.sleep(self.rng.random() * longest)
        job(self, archive)

    def _finish(self, archive):
        """With nothing left in flight: read everything, sweep, and look for what should be gone."""
        if self.conditions.ignored:
            if written := self.server.objects.keys() - {names.ROOT_KEY}:
                raise Violation(f"A server that ignores conditions was trusted: {sorted(written)}")
            self.tally["path", "server refused"] += 1
            return
        for kind in self.conditions.mix:
            for place in self.conditions.places:
                records = kind(self, archive, place)
                records.read("everything", do=records.everything)
                if self.conditions.trash and records.trash_weights:
                    records.trashed()
                    records.restore()
                    records.read("everything", do=records.everything)
            records.list()
        for scope, id in self.refused_forks:
            with suppress(NotFoundError):
                archive.scope(*scope).conversations.get(id)
                raise Violation(f"The refused fork {id} is there.")
        if names.ROOT_KEY in self.server.objects:
            archive._engine.runtime.sleep(2 * self.conditions.skew + 1)
            jobs.gc(self, archive, min_age=0)
        self.watch.check_clean()
        known = {place.scope[0] for place in self.conditions.places if place.scope} | {jobs.BACKUP}
        scopes = sorted(filter(self.watch.holds_anything, known))
        if (listed := archive.scopes()) != scopes:
            raise Violation(f"The scopes are {scopes}, but are listed as {listed}.")
