"""Calls on a thread of checkpoints, and on its logs."""

from functools import partial
from typing import ClassVar

from s3store import LogWrite
from tests.simulation.model.threads import Thread
from tests.simulation.workload.records import BULK, Records


class Threads(Records):
    kind, noun, model = "checkpoints", "checkpoint", Thread
    guarded = ("save", "save", "add_writes")
    weights: ClassVar = {
        "save": 10,
        "add_writes": 3,
        "session": 2,
        "get": 3,
        "history": 1,
        "log": 2,
        "kept": 1,
        "list": 1,
        "prune": 2,
        "delete": 1,
        "lease": 1,
        "hold": 1,
    }

    @staticmethod
    def shown(saved):
        return saved.id, saved.state["text"], saved.parent, (*saved.writes,), (*saved.logs.items(),)

    def load(self, writer, line):
        return bool(self.collection.get(self.id, writer=writer))

    def save(self):
        text, latest = self.world.text(), self.remembered()
        id, parent = self.rng.choice([text, text, text, "again"]), self.rng.choice([None, latest])
        parent, if_latest = None if parent == id else parent, self.rng.choice([None, None, latest])
        # The checkpoint holds no log, adds to the last one that was written, or branches from it.
        name, end = self.remembered("log") or ("log", 0)
        log = self.rng.choice([None, (name, end, None), (text, self.rng.randint(0, end), name)])

        def do():
            saved = self.collection.save(
                self.id,
                id,
                {"": BULK, "text": text},
                parent=parent,
                if_latest=if_latest,
                logs=log and {log[0]: LogWrite(log[1], [text], log[2])},
                writer=self.writer,
            )
            self.remember(id)
            self.remember(next(iter(saved.logs.items()), None), "log")

        self.write("save", id, text, parent, if_latest, log, do=do)

    def log(self):
        name, _ = self.remembered("log") or ("log", 0)
        self.read("log", name, do=partial(self.collection.log, self.id, name))

    def add_writes(self):
        id, text = self.remembered() or "again", self.world.text()

        def do():
            self.collection.add_writes(self.id, id, {text: 1}, writer=self.writer)

        self.write("add_writes", id, text, do=do)

    def get(self):
        if found := self.read("get", do=lambda: self.shown(self.collection.get(self.id))):
            self.remember(found[0])

    def prune(self):
        keep = self.rng.randint(1, 3)
        self.write("prune", keep, do=partial(self.collection.prune, self.id, keep_last=keep))

    def list(self):
        self.listing(do=lambda: ((t.id, t.checkpoint_count) for t in self.collection.iter()))

    def history(self):
        self.read("history", do=lambda: [*map(self.shown, self.collection.history(self.id))])

    def kept_text(self, item):
        return item.value["state"]["text"]

    def whole(self):
        history = [*self.collection.history(self.id)]
        logs = {name: self.collection.log(self.id, name) for c in history for name in c.logs}
        updated = self.period(self.collection.thread(self.id).updated_at)
        return [*map(self.shown, history)], logs, updated
