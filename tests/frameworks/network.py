"""What stands between a process and the bucket: two gates for each request, and the faults."""

from concurrent.futures import Future
from functools import partial

from s3store.buckets.base import Transient
from tests.frameworks.ledger import current_turn
from tests.frameworks.process import Crashed, settle

FAULTS = ("lost reply", "lands late", "outage", "crash", "cancel")
_LOCAL = ("now", "close", "url")


class Connection:
    """One process's bucket. The faults are drawn on the scheduler's thread."""

    def __init__(self, world, process):
        self._world, self._process, self._scheduler = world, process, world.scheduler
        self._cut_until = 0.0

    def __getattr__(self, name):
        member = getattr(self._world.bucket, name)
        return partial(self._request, name) if callable(member) and name not in _LOCAL else member

    def _request(self, verb, *args, **options):
        world, process, scheduler = self._world, self._process, self._scheduler
        if process.dead:
            raise Crashed
        key = args[0] if args and isinstance(args[0], str) else ""
        label, reply = f"{process.name} {verb} {key}", Future()
        turn = current_turn()
        # A commit may carry the writes of every turn that is under way in its process.
        writers = list(process.turns) if verb == "swap" and "heads/" in key else []

        def land():
            try:
                result = getattr(world.bucket, verb)(*args, **options)
            except Exception as error:
                scheduler.log(f"{label}: {type(error).__name__}")
                return partial(settle, reply, error=error)
            scheduler.log(label)
            for writer in writers:
                writer.landed += 1
            return partial(settle, reply, result)

        def arrive():
            if process.dead:
                return
            if scheduler.now < self._cut_until:
                scheduler.log(f"{label}: connection refused")
                settle(reply, error=Transient("connection refused", sent=False))
                return
            world.tally["total", "requests"] += 1
            fault = world.draw_fault(label, turn, weight=2 if writers else 0.5)
            answer = partial(settle, reply, error=Transient(fault))
            if fault == "cancel":  # The request goes on regardless, and may be slow.
                scheduler.soon(label, partial(finish, turn), scheduler.long_delay() / 4)
                return
            if fault is None:
                finish(None)
                return
            if fault == "lost reply" or (fault != "lands late" and scheduler.rng.random() < 0.5):
                land()
            elif fault == "lands late" or scheduler.rng.random() < 0.5:
                scheduler.soon(label, land, scheduler.long_delay())
            if fault == "outage":
                timeout = process.archive.settings.timeout
                self._cut_until = scheduler.now + timeout * scheduler.rng.uniform(0.5, 3)
            if fault == "crash":
                process.kill()
            scheduler.soon(label, answer)

        def finish(cancelled):
            answer = land()

            def come_back():
                if not cancelled and world.draw_fault(label, turn, among=("cancel",)):
                    scheduler.soon(label, answer)
                else:
                    answer()

            scheduler.soon(label, come_back)

        scheduler.soon(label, arrive)
        return process.block(reply)
