"""Calls on an output that no conversation owns."""

from asyncio import CancelledError
from contextlib import contextmanager
from datetime import timedelta
from typing import ClassVar

from s3store.errors import NotFoundError, S3StoreError
from tests.simulation.model.outputs import Output
from tests.simulation.scheduler import Crash
from tests.simulation.workload.records import Records


@contextmanager
def deleting(world, process, places):
    """A block that deletes several outputs. It notes for each whether it was there, if it knows."""
    calls = {place: world.begin("delete", (), "write", process=process) for place in places}
    outcomes, cause = {}, None
    try:
        yield outcomes
    except (Crash, CancelledError) as error:
        cause = error
        raise
    finally:
        for place, call in calls.items():
            world.calls[place.key(Outputs.kind)].append(call)
            if place in outcomes:
                world.end(call, None if outcomes[place] else NotFoundError)
            else:
                world.abandon(call, cause)


class Outputs(Records):
    kind, model = "outputs", Output
    trash_weights: ClassVar = {}
    weights: ClassVar = {
        "save": 4,
        "read_all": 3,
        "delete": 2,
        "cleanup": 1,
        "list": 1,
        "scopes": 1,
    }

    def save(self):
        text = self.world.text()

        def do():
            self.collection.save(self.id, text)

        self.write("save", text, do=do)

    def cleanup(self):
        here = [place for place in self.world.conditions.places if place.scope == self.place.scope]
        with deleting(self.world, self.process, here) as outcomes:
            try:
                count = self.collection.cleanup(timedelta(0))
            except S3StoreError as error:
                return self.world.excuse(error)
            if count in (0, len(here)):  # Any other count does not tell which of them went.
                outcomes |= dict.fromkeys(here, bool(count))
        return None

    def list(self):
        self.listing(do=lambda: ((info.id, True) for info in self.collection.iter()))

    def everything(self):
        return self.whole(), ()

    def whole(self):
        return self.collection.get(self.id)
