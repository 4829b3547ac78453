"""A bucket with the quirks of real servers, and the unreliable network in front of it."""

from functools import partial, partialmethod
from math import ceil, floor

from greenlet import getcurrent

from s3store.buckets.base import PAGE, Missing, Refused, Transient
from s3store.buckets.clock import TICK
from s3store.buckets.memory import MemoryBucket
from s3store.errors import AccessDeniedError
from tests.simulation.history import Landing
from tests.simulation.scheduler import START, Crash

UNAWAITED = ("lands late", "crash", "KeyboardInterrupt")
"""The faults after which a request lands when its sender has stopped waiting for it."""


class Server(MemoryBucket):
    """Shows `watch` every change, at the moment when it lands."""

    def __init__(self, world):
        super().__init__(lambda: START + world.scheduler.now)
        self._world, self._conditions = world, world.conditions
        self.objects = self._objects
        self.landing = None
        self.faulty = True

    def swap(self, key, data, etag):
        found = self.objects.get(key)
        if found and self.now() < found.modified + 1 and self._quirk("one write a second per key"):
            raise Transient("429")
        ignored = ("If-Match" if etag else "If-None-Match") in self._conditions.ignored
        if ignored or (etag and not found and self._quirk("If-Match creates a missing key")):
            etag = found and found.etag
        return super().swap(key, data, etag)

    def delete(self, keys):
        stayed = {k: "InternalError" for k in keys if self._quirk("partial deletes", chance=0.3)}
        keys = [key for key in keys if key not in stayed]
        self._world.watch.deleting(keys)
        super().delete(keys)
        return stayed

    def page(self, prefix, *, after="", token=None, limit=PAGE, folders=False):
        if self._quirk("short pages", chance=0.7):
            limit = min(limit, self._world.rng.choice([0, 1, 2, 5]))
        deep = not token and "/" in after.removeprefix(prefix)
        if deep and self._quirk("StartAfter skips across folders"):
            after = after.rpartition("/")[0] + "0"
        listing = super().page(prefix, after=after, token=token, limit=limit, folders=folders)
        objects = listing.objects
        if objects and self._quirk("no ETags in listings"):
            objects = [entry._replace(etag="") for entry in objects]
        for quirk, rounded in {"times rounded down": floor, "times rounded up": ceil}.items():
            if objects and self._quirk(quirk):
                objects = [entry._replace(modified=rounded(entry.modified)) for entry in objects]
        return listing._replace(objects=objects)

    def _store(self, key, data, content_type):
        old = self.objects.get(key)
        etag = super()._store(key, data, content_type)
        if self._quirk("opaque ETags"):
            etag = f"{self._world.rng.getrandbits(64):x}"
            self.objects[key] = self.objects[key]._replace(etag=etag)
        self._world.watch.stored(key, old and old.data, data, self.landing)
        return etag

    def _quirk(self, name, chance=1.0):
        if hit := self.faulty and name in self._conditions.quirks:
            hit = self._world.rng.random() < chance
            self._world.tally["quirk", name] += hit
        return hit


class Connection:
    """One process's bucket. Every request lets all other threads run, before and after it lands."""

    def __init__(self, world, process):
        self._world, self._process, self._rng = world, process, world.rng
        self._last = self._cut_until = 0.0
        self._first_sent = {}

    def now(self):
        self._last = max(self._process.clock(), self._last + TICK)
        return self._last

    def delete(self, keys):
        return self._request("delete", sorted(keys))  # Their order may come from a set.

    def close(self):
        pass

    def _request(self, verb, *args, **options):
        process, scheduler = self._process, self._world.scheduler
        if process.dead:
            raise Crash
        fault, sent = self._fault(verb, args), [self._world.tick()]
        if verb in ("put", "swap", "finish_upload") and fault != "connection refused":
            sent.append(self._first_sent.setdefault(args[:2], sent[0]))
        request = partial(self._land, sent, fault in UNAWAITED, verb, args, options)
        there, back = self._rng.uniform(0.002, 0.02), self._rng.uniform(0.002, 0.02)
        match fault:
            case "connection refused" | "409" | "429" | "503":
                process.sleep(there)
                raise Transient(fault, sent=fault != "connection refused")
            case "403":
                raise AccessDeniedError(fault)
            case "412 on an unchanged head":
                raise Refused
            case _ if fault in UNAWAITED:
                # Either in the thick of the retries, or at any time after.
                scheduler.after(self._rng.choice([4 * back, self._long()]), request)
                process.dead = fault == "crash"
                process.sleep(there)
                raise Transient(fault) if fault == "lands late" else Crash
            case "slow request":
                there = self._long()
            case "slow reply":
                back = self._long()
            case "pause":
                process.paused_until = scheduler.now + self._long()
            case "outage":
                self._cut_until = scheduler.now + self._long()
        replies = []
        scheduler.after(there, lambda: replies.append(request()))
        process.sleep(there + back)
        if fault in ("lost reply", "500 after landing", "outage"):
            raise Transient(fault)
        if isinstance(replies[0], Exception):
            raise replies[0]
        return replies[0]

    def _fault(self, verb, args):
        world, conditions = self._world, self._world.conditions
        if world.scheduler.now < self._cut_until:
            return "connection refused"
        # The commit is where faults matter most.
        rate = conditions.fault_rate * (2 if verb == "swap" else 0.5)
        if not (world.server.faulty and conditions.faults and self._rng.random() < rate):
            return None
        fault = self._rng.choice(conditions.faults)
        replaces_head = verb == "swap" and args[2] and "heads/" in args[0]
        if fault in ("409", "412 on an unchanged head") and not replaces_head:
            return None
        if fault == "KeyboardInterrupt" and getcurrent() not in world.callers:
            return None
        world.tally["fault", fault] += 1
        world.log(self._process.name, fault, "in", verb)
        return fault

    def _land(self, sent, late, verb, args, options):
        world = self._world
        world.server.landing = Landing(self._process, sent, world.tick(), late)
        world.tally["total", "requests"] += 1
        world.log(self._process.name, verb, *args[:1])
        try:
            return getattr(world.server, verb)(*args, **options)
        except (Missing, Refused, Transient) as error:
            world.log(self._process.name, "is answered", type(error).__name__)
            return error

    def _long(self):
        """From one round trip to many times any lease or timeout."""
        return 10 ** self._rng.uniform(-1.7, 1.3)

    get = partialmethod(_request, "get")
    read = partialmethod(_request, "read")
    put = partialmethod(_request, "put")
    swap = partialmethod(_request, "swap")
    page = partialmethod(_request, "page")
    start_upload = partialmethod(_request, "start_upload")
    put_part = partialmethod(_request, "put_part")
    finish_upload = partialmethod(_request, "finish_upload")
    abort_upload = partialmethod(_request, "abort_upload")
    unfinished = partialmethod(_request, "unfinished")
