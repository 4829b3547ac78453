"""What users do. Each method makes one call of the public interface, and names its twin in the
model."""

import random
import re
from contextlib import suppress
from functools import partial
from typing import ClassVar

import s3store
from s3store.collections._transaction import StaleReadError
from s3store.errors import (
    HeldError,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    StaleError,
    TooManyError,
)
from tests.simulation import model
from tests.simulation.scheduler import Crash, Violation

ANSWERS = (StaleError, HeldError, NotFoundError, TooManyError)
"""Errors that say something about the record, so that the model must give them too."""
GAVE_UP = re.compile("Gave up waiting|writers kept")
STATES = ("IN_PROGRESS", "NEED_CLARIFICATION", model.FINISHED, model.FINISHED)
BULK = "so that a patch is smaller than a copy " * 5
NOISE = random.Random(0).randbytes(450).hex()
"""Enough for an upload in parts."""


class Records:
    """One thread's handle on one record."""

    kind: ClassVar[str]
    weights: ClassVar[dict[str, int]]
    """How often each method is called. Each seed favours one."""

    def __init__(self, world, archive, id):
        self.world, self.archive, self.id, self.rng = world, archive, id, world.rng
        self.process, self.holder = archive._engine.runtime, None

    @property
    def collection(self):
        return getattr(self.archive, self.kind)

    def step(self):
        weights = [n + 8 * (name == self.world.favourite) for name, n in self.weights.items()]
        [name] = self.rng.choices([*self.weights], weights)
        getattr(self, name)()

    def call(self, role, name, args, do):
        """Returns the result, or None after an error."""
        call = self.world.begin(name, args, role, self.holder, self.process)
        calls = self.world.calls(self.kind, self.id)
        if role != "read":
            calls.append(call)  # A crash leaves it there, with its outcome unknown.
        try:
            result = outcome = do()
        except Crash:
            call.end = self.world.tick()
            raise
        except OutcomeUnknownError as error:
            call.end = self.world.tick()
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

    def listing(self, *args, do):
        """A listing is no snapshot, but is a read of each record, also of those that it omits."""
        calls = {id: self.world.begin("listed", args, "read") for id in self.world.ids}
        try:
            found = [*do()]
        except S3StoreError as error:
            return self.world.excuse(error)
        if len(set(found)) < len(found):
            raise Violation(f"A listing repeats itself: {found}")
        for id, call in calls.items():
            self.world.end(call, dict(found).get(id))
            self.world.calls(self.kind, id).append(call)
        return None

    def remembered(self, *what):
        """What any thread last learned, which may be newer than this one's cache."""
        return self.world.memory.get((self.kind, self.id, *what))

    def remember(self, value, *what):
        if value is not None:
            self.world.memory[self.kind, self.id, *what] = value

    def expected(self, *what):
        return self.rng.choice([None, None, None, self.remembered(*what) or 0])

    def delete(self):
        self.write("delete", do=partial(self.collection.delete, self.id))

    def hold(self):
        def do():
            getattr(self.archive.retention, name)(self.noun, self.id)

        name = self.rng.choice(["hold", "release", "release"])
        self.call("upkeep", name, (), do)

    def lease(self):
        if self.holder:
            return
        holder, block = self.world.text(), self.collection.lease(self.id)
        call = self.world.begin("lease", (holder,), "upkeep")
        try:
            with block:
                self.world.end(call, None)
                self.world.calls(self.kind, self.id).append(call)
                self.holder = holder
                for _ in range(2):
                    self.process.sleep(self.rng.choice([0, 0, 0.1, 0.1, 2]))
                    self.step()
        except S3StoreError as error:
            self.world.excuse(error)
        finally:
            self.holder = None


class Messages(Records):
    kind, noun, model = "conversations", "conversation", model.Conversation
    weights: ClassVar = {
        "append": 10,
        "replace": 1,
        "pop": 3,
        "transcript": 3,
        "list": 1,
        "fork": 1,
        "delete": 1,
        "lease": 1,
        "hold": 1,
    }

    def append(self):
        id, text = self.rng.choice([None, None, "m1", "m2"]), self.world.text()
        expected = self.expected()

        def do():
            message = self.collection.append(self.id, text, id=id, if_version=expected)
            return message.conversation_version

        self.remember(self.write("append", id, text, expected, do=do))

    def replace(self):
        texts, expected = (
            [self.world.text() for _ in range(self.rng.randint(1, 8))],
            self.expected(),
        )

        def do():
            messages = self.collection.replace(self.id, texts, if_version=expected)
            return messages[0].conversation_version

        self.remember(self.write("replace", texts, expected, do=do))

    def pop(self):
        id = self.rng.choice([None, None, "m1"])
        self.write("pop", id, do=lambda: getattr(self.collection.pop(self.id, id), "data", None))

    def transcript(self, whole=False):
        last = None if whole else self.rng.choice([None, 1, 3])

        def do():
            about, messages = self.collection.read(self.id, last=last)
            return about.version, about.message_count, [message.data for message in messages]

        self.read("read", last, do=do)

    def list(self):
        self.listing(do=lambda: ((c.id, c.version) for c in self.collection.iter()))

    def fork(self):
        """The copy shows what the fork read."""
        world, copy = self.world, self.world.text()
        call = world.begin("contents", (), "read")
        try:
            self.collection.fork(self.id, copy)
        except NotFoundError:
            outcome = NotFoundError
        except S3StoreError as error:
            if not isinstance(error, OutcomeUnknownError):
                world.refused_forks.append(copy)
            return self.world.excuse(error)
        else:
            if (self.kind, copy) in world.expiries:
                return None
            outcome = contents(world.observer, copy)
        world.end(call, outcome)
        return world.calls(self.kind, self.id).append(call)

    def read_all(self):
        self.transcript(whole=True)
        self.read("contents", do=partial(contents, self.archive, self.id))


class Artifacts(Messages):
    weights: ClassVar = {
        "put": 10,
        "get": 4,
        "versions": 1,
        "remove": 3,
        "save_output": 2,
        "output": 1,
        "append": 1,
        "fork": 2,
        "delete": 1,
        "lease": 1,
        "hold": 1,
    }

    def name(self):
        return self.rng.choice(["a", "a", "a/b", "c"])

    def put(self):
        name, text, keep = self.name(), self.world.text(), self.rng.random() < 0.2
        data, expected = text + self.rng.choice(["", "", "", NOISE]), self.expected(name)
        put = partial(self.archive.artifacts.put, if_version=expected, keep_previous=keep)
        version = self.write(
            "put", name, text, expected, keep, do=lambda: put(self.id, name, data).version
        )
        self.remember(version, name)

    def get(self):
        name = self.name()

        def do():
            artifact = self.archive.artifacts.get(self.id, name)
            return artifact.version, artifact.data.decode().removesuffix(NOISE)

        self.read("get", name, do=do)

    def versions(self):
        def do():
            infos = self.archive.artifacts.list(self.id)
            return {info.name: [*info.previous_versions, info.version] for info in infos}

        self.read("versions", do=do)

    def remove(self):
        name = self.name()
        self.write("remove", name, do=partial(self.archive.artifacts.delete, self.id, name))

    def save_output(self):
        text = self.world.text()

        def do():
            self.archive.outputs.save("out", text, conversation_id=self.id)

        self.write("save_output", text, do=do)

    def output(self):
        self.read("output", do=partial(self.archive.outputs.get, "out", conversation_id=self.id))

    def read_all(self):
        super().read_all()
        self.versions()


def contents(archive, id):
    """In several reads, so only for a conversation that nobody is writing."""
    messages = [message.data for message in archive.conversations.messages(id)]
    artifacts = {
        info.name: archive.artifacts.get(id, info.name).data.decode().removesuffix(NOISE)
        for info in archive.artifacts.list(id)
    }
    outputs = {}
    with suppress(NotFoundError):
        outputs["out"] = archive.outputs.get("out", conversation_id=id)
    return messages, artifacts, outputs


class Runs(Records):
    kind, noun, model = "runs", "run", model.Run
    weights: ClassVar = {
        "save": 6,
        "update": 5,
        "add_tool_call": 3,
        "get": 1,
        "history": 1,
        "list": 3,
        "delete": 1,
        "lease": 1,
        "hold": 1,
    }

    @staticmethod
    def shown(run):
        return run.version, str(run.state), run.data["text"]

    def save(self):
        state, text = self.rng.choice(STATES), self.world.text()
        version = self.rng.choice([0, *3 * [self.remembered() or 0]])
        run = s3store.Run(id=self.id, state=state, data={"": BULK, "text": text}, version=version)
        saved = self.write(
            "save", state, text, version, do=lambda: self.collection.save(run).version
        )
        self.remember(saved)

    def update(self):
        state = self.rng.choice(STATES)
        update = partial(self.collection.update, self.id, state=state)
        self.remember(self.write("update", state, do=lambda: update().version))

    def add_tool_call(self):
        id, text = self.rng.choice([None, "call"]), self.world.text()

        def do():
            self.collection.add_tool_call(self.id, s3store.ToolCall(id=id, tool_name=text))

        self.write("add_tool_call", id, text, do=do)

    def get(self):
        if found := self.read("get", do=lambda: self.shown(self.collection.get(self.id))):
            self.remember(found[0])

    def history(self):
        self.read("history", do=lambda: [*map(self.shown, self.collection.history(self.id))])

    def list(self):
        state, limit = self.rng.choice([None, *STATES]), self.rng.choice([1, 50])

        def do():
            page = self.collection.list(state=state, limit=limit)
            while True:
                yield from ((run.id, run.version) for run in page)
                if not page.cursor:
                    return
                page = self.collection.list(state=state, limit=limit, cursor=page.cursor)

        self.listing(state, do=do)

    def read_all(self):
        self.history()
        calls = partial(self.collection.tool_calls, self.id)
        self.read("tool_calls", do=lambda: [call.tool_name for call in calls()])


class Stores(Records):
    kind, model = "stores", model.Store
    weights: ClassVar = {
        "transfer": 10,
        "set": 5,
        "pop": 3,
        "clear": 1,
        "read_all": 2,
        "list": 1,
        "delete": 1,
    }

    def __init__(self, *args):
        super().__init__(*args)
        self.store = self.collection.open(self.id)

    def set(self):
        key, number = self.rng.choice("abcd"), self.rng.randrange(10**6)
        self.write("set", key, number, do=partial(self.store.__setitem__, key, number))

    def pop(self):
        key = self.rng.choice("abcd")
        self.write("pop", key, do=partial(self.store.pop, key, None))

    def clear(self):
        self.write("clear", do=self.store.clear)

    def transfer(self):
        store, lock = self.store, self.rng.random() < 0.5
        source, target = self.rng.sample("abcd", 2)

        def do():
            try:
                with store.transaction(lock=lock):
                    first = store.get(source, 0)
                    self.process.sleep(self.rng.choice([0, 0, 0.05, 0.05, 2]))
                    second = store.get(target, 0)
                    store[source], store[target] = first - 1, second + 1
                    self.reached = True
            except StaleReadError:
                if lock and self.reached:
                    raise Violation("Another wrote under a transaction's lock.") from None
                raise
            return first, second

        self.reached = False
        self.write("transfer", source, target, do=do)

    def list(self):
        self.listing(do=lambda: ((info.name, info.count) for info in self.collection.iter()))

    def read_all(self):
        self.read("items", do=lambda: [*self.store.items()])


class Threads(Records):
    kind, noun, model = "checkpoints", "checkpoint", model.Thread
    weights: ClassVar = {
        "save": 10,
        "add_writes": 3,
        "get": 3,
        "read_all": 1,
        "list": 1,
        "prune": 2,
        "delete": 1,
        "hold": 1,
    }

    @staticmethod
    def shown(checkpoint):
        return checkpoint.id, checkpoint.state["text"], checkpoint.parent, (*checkpoint.writes,)

    def save(self):
        text, latest = self.world.text(), self.remembered()
        id, parent = self.rng.choice([text, text, text, "again"]), self.rng.choice([None, latest])
        parent, if_latest = None if parent == id else parent, self.rng.choice([None, None, latest])

        def do():
            state = {"": BULK, "text": text}
            self.collection.save(self.id, id, state, parent=parent, if_latest=if_latest)
            self.remember(id)

        self.write("save", id, text, parent, if_latest, do=do)

    def add_writes(self):
        id, text = self.remembered() or "again", self.world.text()

        def do():
            self.collection.add_writes(self.id, id, {text: 1})

        self.write("add_writes", id, text, do=do)

    def get(self):
        if found := self.read("get", do=lambda: self.shown(self.collection.get(self.id))):
            self.remember(found[0])

    def prune(self):
        keep = self.rng.randint(1, 3)
        self.write("prune", keep, do=partial(self.collection.prune, self.id, keep_last=keep))

    def list(self):
        self.listing(do=lambda: ((t.id, t.checkpoint_count) for t in self.collection.iter()))

    def read_all(self):
        self.read("history", do=lambda: [*map(self.shown, self.collection.history(self.id))])


class Outputs(Records):
    kind, model = "outputs", model.Output
    weights: ClassVar = {"save": 4, "read_all": 3, "list": 1}

    def save(self):
        text = self.world.text()

        def do():
            self.collection.save(self.id, text)

        self.write("save", text, do=do)

    def list(self):
        self.listing(do=lambda: ((info.id, True) for info in self.collection.iter()))

    def read_all(self):
        self.read("get", do=partial(self.collection.get, self.id))


MIXES = (
    *([kind] for kind in (Messages, Messages, Artifacts, Artifacts, Runs, Stores, Threads)),
    [Messages, Artifacts],
    [Artifacts, Outputs],
    [Runs, Stores],
)
"""Each seed keeps to one or two kinds of record, so that its threads collide."""
