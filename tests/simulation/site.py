"""Processes around one healthy bucket, on simulated time: for measuring waits exactly."""

import random
from functools import partial

from s3store.archive import Archive
from s3store.buckets.base import Missing, Refused, Transient
from s3store.buckets.memory import MemoryBucket
from s3store.journal.engine import Engine
from s3store.settings import Settings
from tests.simulation.scheduler import START, Inline, Process, Scheduler


class Site:
    def __init__(self, seed=0):
        self.rng = random.Random(seed)
        self.scheduler = Scheduler(self.rng)
        self.server = MemoryBucket(lambda: START + self.now)
        self.observer = Archive(Engine(self.server, Inline(), Settings(url="memory://")))
        self.hangs = lambda verb: False
        """Says which requests get no reply."""

    @property
    def now(self):
        return self.scheduler.now

    def process(self, trip=0.025, **settings):
        """The archive of a new process. A request takes about `trip` seconds."""
        process = Process(self.scheduler, "process")
        settings = Settings(url="memory://", **settings)
        return Archive(Engine(_Connection(self, process, trip, settings), process, settings))

    def start(self, archive, job, *arguments):
        """Have a new thread of the archive's process do the job, once the site runs."""
        archive._engine.runtime.daemon(partial(job, archive, *arguments))

    def run(self):
        self.scheduler.run()


def sleep(archive, seconds):
    archive._engine.runtime.sleep(seconds)


class _Connection:
    def __init__(self, site, process, trip, settings):
        self._site, self._process, self._trip = site, process, trip
        self._patience = settings.request_timeout
        self.now, self.close = site.server.now, site.server.close

    def __getattr__(self, verb):
        def request(*arguments, **options):
            if self._site.hangs(verb):
                self._process.sleep(self._patience)
                raise Transient("timed out")
            self._travel()
            try:
                reply = getattr(self._site.server, verb)(*arguments, **options)
            except (Missing, Refused):
                self._travel()
                raise
            self._travel()
            return reply

        return request

    def _travel(self):
        self._process.sleep(self._trip / 2 * self._site.rng.uniform(0.8, 1.2))
