"""Simulated time and threads. One greenlet runs at a time, until it has to wait."""

import heapq
from contextlib import suppress
from functools import partial
from itertools import count

from greenlet import getcurrent, greenlet

from s3store.calls import Cancelled, InFlight, shielded
from s3store.runtime import Runtime

START = 1_800_000_000.0
MAX_STEPS = 100_000


class Violation(AssertionError):
    """The library broke a promise."""


class Crash(BaseException):
    """Unwinds a thread. If its process is dead, it can send nothing on its way out."""


class Scheduler:
    def __init__(self, rng):
        self.rng, self.now = rng, 0.0
        self.hub = getcurrent()
        self.threads = {}
        self._due, self._order = [], count()

    def after(self, seconds, action):
        heapq.heappush(self._due, (self.now + max(seconds, 1e-6), next(self._order), action))

    def run(self):
        """Until every thread has ended and every late request has landed."""
        try:
            for _ in range(MAX_STEPS):
                if not self._due:
                    break
                self.now, _, action = heapq.heappop(self._due)
                action()
            if self.threads:
                raise Violation("Some threads never end.")
        finally:
            for process in self.threads.values():
                process.dead = True
            while self.threads:
                with suppress(Crash):
                    self.threads.popitem()[0].throw(Crash)


class Process(Runtime):
    """What one process of a user's program has of time, randomness and threads."""

    def __init__(self, scheduler, name, skew=0.0):
        self.scheduler, self.name, self.skew = scheduler, name, skew
        self.dead = False
        self.paused_until = 0.0
        self.sends, self._chores = InFlight(), []

    def clock(self):
        """Its belief of the server's time."""
        return START + self.scheduler.now + self.skew

    def reset(self):
        pass

    def monotonic(self):
        return self.scheduler.now

    def random(self):
        return self.scheduler.rng.random()

    def token(self):
        return f"{self.scheduler.rng.getrandbits(64):016x}"

    def event(self):
        return Event(self)

    def lock(self):
        return Lock(self)

    def sleep(self, seconds):
        Event(self).wait(seconds)

    def daemon(self, job):
        scheduler = self.scheduler

        def main():
            try:
                with suppress(Crash):
                    job()
            finally:
                scheduler.threads.pop(thread, None)

        thread = greenlet(main, scheduler.hub)
        scheduler.threads[thread] = self
        scheduler.after(self.random() * 1e-3, thread.switch)

    def offload(self, job, *, at_once=False):
        self.daemon(job)

    def start(self, job):
        return self._start(self._bound(job))

    def _start(self, job):
        done, outcome = Event(self), {}

        def work():
            try:
                outcome["result"] = job()
            except (Exception, Cancelled) as error:
                outcome["error"] = error
            finally:
                done.set()

        def result():
            done.wait()
            if "error" in outcome:
                raise outcome["error"]
            return outcome["result"]

        self.daemon(work)
        return result

    def background(self, chore):
        self._chores.append(self._start(self._bound(partial(shielded, chore))))

    def drain(self):
        while self._chores:
            self._chores.pop()()


class Event:
    def __init__(self, process):
        self._process, self._scheduler = process, process.scheduler
        self._is_set, self._waiting = False, []

    def set(self):
        self._is_set = True
        for wake in self._waiting:
            self._scheduler.after(0, wake)

    def wait(self, timeout=None):
        process, scheduler = self._process, self._scheduler
        asleep = [getcurrent()]

        def wake():
            if scheduler.now < process.paused_until:
                scheduler.after(process.paused_until - scheduler.now, wake)
            elif asleep:
                asleep.pop().switch()

        if not (self._is_set or process.dead):
            self._waiting.append(wake)
            if timeout is not None:
                scheduler.after(timeout, wake)
            scheduler.hub.switch()
        if process.dead:
            raise Crash
        return self._is_set


class Lock:
    def __init__(self, process):
        self._process, self._released = process, None

    def __enter__(self):
        while self._released:
            self._released.wait()
        self._released = Event(self._process)

    def __exit__(self, *error):
        self._released.set()
        self._released = None


class Inline(Runtime):
    """For looking at the bucket from outside the simulation, between two of its steps."""

    def __init__(self):
        pass

    def start(self, job):
        return job
