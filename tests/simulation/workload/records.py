"""The calls that every kind of record takes, and how a call is noted for the model to check."""

import re
from asyncio import CancelledError
from contextlib import suppress
from functools import partial
from typing import ClassVar, NamedTuple

from s3store import Writer, names
from s3store.errors import (
    ConflictError,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    StaleError,
)
from tests.simulation.model.record import ANSWERS, BLOBS, Guard, Period
from tests.simulation.scheduler import START, Crash, Violation

GAVE_UP = re.compile("Gave up waiting|writers kept")
TAKEN = re.compile("under a new id|before its parts")
BULK = "so that a patch is smaller than a copy " * 5


class Place(NamedTuple):
    """Where a record is: the names of its scope, and its id."""

    scope: tuple
    id: str

    def within(self, scope):
        return self.scope[: len(scope)] == scope

    def key(self, kind):
        """What the calls on the record are filed under. A listed address gives the same."""
        return tuple(map(names.slug, self.scope)), kind, self.id


class Records:
    """One thread's handle on one record. A method makes a call, and names it in the model."""

    kind: ClassVar[str]
    weights: ClassVar[dict[str, int]]
    """How often each method is called, before the seed's favourites are added."""
    guarded: ClassVar[tuple[str, ...]]
    """The methods that can write through a `Writer`."""
    lines: ClassVar = ("",)
    trash_weights: ClassVar = {"restore": 4, "trashed": 1}
    """The further methods for an archive with a trash. Empty for a kind that never expires."""

    def __init__(self, world, archive, place, task=None):
        """With a task, the calls go through the archive's async twin."""
        self.world, self.rng, self.process = world, world.rng, archive._engine.runtime
        self.root = task.face(archive) if task else archive
        self.archive, self.place, self.id = self.root.scope(*place.scope), place, place.id
        self.key = place.key(self.kind)
        self.holder = self.writer = self.guard = None

    @property
    def collection(self):
        return getattr(self.archive, self.kind)

    def step(self):
        favourites = self.world.conditions.favourites
        usual = self.weights | (self.trash_weights if self.world.conditions.trash else {})
        weights = [n + favourites.get(name, 0) for name, n in usual.items()]
        [name] = self.rng.choices([*usual], weights)
        getattr(self, name)()

    def call(self, role, name, args, do):
        """Returns the result, or None after an error."""
        call = self.world.begin(name, args, role, self.holder, self.process, self.guard)
        calls = self.world.calls[self.key]
        if role != "read":
            calls.append(call)  # A crash leaves it there, with its outcome unknown.
        try:
            result = outcome = do()
        except (Crash, CancelledError) as error:
            self.world.abandon(call, error)
            raise
        except OutcomeUnknownError as error:
            self.world.abandon(call, error)
            return self.world.excuse(error)
        except S3StoreError as error:
            if type(error) not in ANSWERS or GAVE_UP.search(str(error)):
                if role != "read":
                    calls.remove(call)
                return self.world.excuse(error)
            result, outcome = None, type(error)
        self.world.end(call, outcome)
        if role == "read":
            calls.append(call)
        return result

    def write(self, name, *args, do):
        return self.call("write", name, args, do)

    def read(self, name, *args, do):
        return self.call("read", name, args, do)

    def read_all(self):
        self.read("whole", do=self.whole)

    def everything(self):
        """In several reads, so only for a record that nobody is writing."""
        whole, kept = self.whole(), set()
        with suppress(NotFoundError):  # A store that does not exist is read as an empty one.
            for item in self.archive.retention.kept(self.noun, self.id):
                kept.add((item.section, self.kept_text(item)))
        return whole, tuple(sorted(kept))

    def kept(self):
        def do():
            items = self.archive.retention.kept(self.noun, self.id)
            return sorted({(i.section, self.kept_text(i)) for i in items if i.section not in BLOBS})

        self.read("kept_rows", do=do)

    def listing(self, *args, do):
        """A listing is no snapshot, but is a read of each record, also of those that it omits."""
        here = [place for place in self.world.conditions.places if place.scope == self.place.scope]
        calls = {place: self.world.begin("listed", args, "read") for place in here}
        try:
            found = [*do()]
        except S3StoreError as error:
            return self.world.excuse(error)
        if len(set(found)) < len(found):
            raise Violation(f"A listing repeats itself: {found}")
        for place, call in calls.items():
            self.world.end(call, dict(found).get(place.id), place.key(self.kind))
        return None

    def scopes(self):
        """Each record of a scope that is left out must have been absent at some moment."""
        world, parent = self.world, self.place.scope[:-1]
        inside = [p for p in world.conditions.places if p.within(parent) and p.scope != parent]
        calls = {place: world.begin("present", (), "read") for place in inside}
        try:
            found = self.root.scope(*parent).scopes()
        except S3StoreError as error:
            return world.excuse(error)
        for place, call in calls.items():
            if place.scope[len(parent)] not in found:
                world.end(call, False, place.key(self.kind))
        return None

    def remembered(self, *what):
        """What any thread last learned, which may be newer than this one's cache."""
        return self.world.memory.get((self.key, *what))

    def remember(self, value, *what):
        if value is not None:
            self.world.memory[self.key, *what] = value

    def expected(self, *what):
        return self.rng.choice([None, None, None, self.remembered(*what) or 0])

    def period(self, updated_at):
        """When that was in the simulation, by any process's clock."""
        time, slack = updated_at.timestamp() - START, self.world.conditions.skew + 0.01
        return Period(time - slack, time + slack)

    def delete(self):
        self.write("delete", do=partial(self.collection.delete, self.id))

    def restore(self):
        def do():
            try:
                report = self.archive.trash.restore(self.noun, self.id)
            except ConflictError as error:  # The model has an answer only for this conflict.
                raise StaleError(str(error)) if TAKEN.search(str(error)) else error from None
            for item in report.items:
                self.world.tally["path", f"restored: {'a part' if item.pruned else 'whole'}"] += 1
            return sorted(item.item for item in report.items)

        self.write("restore", do=do)

    def trashed(self):
        def do():
            here = (i for i in self.archive.trash.list(self.noun) if i.scope == self.place.scope)
            return sorted(item.item for item in here if item.id == self.id)

        self.read("trashed", do=do)

    def hold(self):
        def do():
            getattr(self.archive.retention, name)(self.noun, self.id)

        name = self.rng.choice(self.world.conditions.holding)
        self.call("upkeep", name, (), do)

    def lease(self):
        if self.holder:
            return
        holder, block = self.world.text(), self.collection.lease(self.id)
        call = self.world.begin("lease", (holder,), "upkeep")
        try:
            with block:
                self.world.end(call, None, self.key)
                self.holder = holder
                for _ in range(2):
                    self.process.sleep(self.rng.choice([0, 0, 0.1, 0.1, 2]))
                    self.step()
        except S3StoreError as error:
            self.world.excuse(error)
        finally:
            self.holder = None

    def session(self):
        """Load the record with a `Writer`, and write through it whatever becomes of each write."""
        name, line = self.world.text(), self.rng.choice(self.lines)
        writer = Writer(line=line)

        def load():
            with suppress(NotFoundError):
                return self.load(writer, line)
            return False

        def write():
            with suppress(CancelledError):
                getattr(self, self.rng.choice(self.guarded))()

        if (found := self.call("upkeep", "load", (name, line), load)) is None:
            return
        try:
            for _ in range(3):
                self.process.sleep(self.rng.choice([0, 0, 0.05, 0.3]))
                self.writer = writer
                self.guard = Guard(name, line, not (found or writer.has_written))
                if self.guard.found_nothing:  # Only a write that has ended tells if that is so.
                    getattr(self, self.rng.choice(self.guarded))()
                else:
                    self.process.map(lambda _: write(), range(self.rng.choice([1, 1, 2])))
        finally:
            self.writer = self.guard = None
