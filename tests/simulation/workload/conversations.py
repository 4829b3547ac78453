"""Calls on a conversation's messages, artifacts and outputs."""

import random
from contextlib import suppress
from functools import partial
from typing import ClassVar

from s3store.errors import NotFoundError, OutcomeUnknownError, S3StoreError
from tests.simulation.model.conversations import Conversation
from tests.simulation.model.record import BLOBS
from tests.simulation.workload.records import Records

NOISE = random.Random(0).randbytes(450).hex()
"""Enough for an upload in parts."""


class Messages(Records):
    kind, noun, model = "conversations", "conversation", Conversation
    guarded, lines = ("append", "append", "append", "replace", "pop"), ("", "", "agent")
    weights: ClassVar = {
        "append": 10,
        "replace": 1,
        "pop": 3,
        "transcript": 3,
        "session": 2,
        "updated": 1,
        "kept": 1,
        "scopes": 1,
        "list": 1,
        "fork": 1,
        "delete": 1,
        "lease": 1,
        "hold": 1,
    }

    def load(self, writer, line):
        about = self.collection.get(self.id, writer=writer)
        return line in about.metadata if line else about.version > 0

    def append(self):
        id, text = self.rng.choice([None, None, "m1", "m2"]), self.world.text()
        expected, line = self.expected(), self.guard and self.guard.line
        options = {"id": id, "metadata": {line: text} if line else None, "if_version": expected}

        def do():
            message = self.collection.append(self.id, text, writer=self.writer, **options)
            return message.conversation_version

        self.remember(self.write("append", id, text, expected, line, do=do))

    def replace(self):
        texts, expected = (
            [self.world.text() for _ in range(self.rng.randint(1, 8))],
            self.expected(),
        )

        def do():
            messages = self.collection.replace(
                self.id, texts, if_version=expected, writer=self.writer
            )
            return messages[0].conversation_version

        self.remember(self.write("replace", texts, expected, do=do))

    def pop(self):
        id = self.rng.choice([None, None, "m1"])
        pop = partial(self.collection.pop, self.id, id, writer=self.writer)
        self.write("pop", id, do=lambda: getattr(pop(), "data", None))

    def transcript(self):
        last = self.rng.choice([None, 1, 3])
        self.read("read", last, do=partial(self._transcript, last))

    def updated(self):
        self.read("updated", do=self._updated)

    def list(self):
        self.listing(do=lambda: ((c.id, c.version) for c in self.collection.iter()))

    def fork(self):
        """The copy shows what the fork read."""
        world, copy = self.world, self.place._replace(id=self.world.text())
        call = world.begin("contents", (), "read")
        try:
            self.collection.fork(self.id, copy.id)
        except NotFoundError:
            outcome = NotFoundError
        except S3StoreError as error:
            if not isinstance(error, OutcomeUnknownError):
                world.refused_forks.append(copy)
            return self.world.excuse(error)
        else:
            if copy.key(self.kind) in world.removed:
                return None
            outcome = Messages(world, world.observer, copy).contents()
        return world.end(call, outcome, self.key)

    def whole(self):
        return self._transcript(None), self.contents(), self._versions(), self._updated()

    def kept_text(self, item):
        if item.section not in BLOBS:
            return item.value["data"] if item.section == "messages" else item.value
        data = self.archive.retention.kept_bytes(self.noun, self.id, item.id)
        return data.decode().removesuffix(NOISE)

    def contents(self):
        artifacts, outputs = self.archive.artifacts, {}
        messages = [message.data for message in self.collection.messages(self.id)]
        texts = {
            info.name: artifacts.get(self.id, info.name).data.decode().removesuffix(NOISE)
            for info in artifacts.list(self.id)
        }
        with suppress(NotFoundError):
            outputs["out"] = self.archive.outputs.get("out", conversation_id=self.id)
        return messages, texts, outputs

    def _transcript(self, last):
        about, messages = self.collection.read(self.id, last=last)
        return about.version, about.message_count, [message.data for message in messages]

    def _versions(self):
        infos = self.archive.artifacts.list(self.id)
        return {info.name: [*info.previous_versions, info.version] for info in infos}

    def _updated(self):
        return self.period(self.collection.get(self.id).updated_at)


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
        self.read("versions", do=self._versions)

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
