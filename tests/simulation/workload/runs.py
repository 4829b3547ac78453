"""Calls on a run, and on a plan."""

from functools import partial
from typing import ClassVar

import s3store
from tests.simulation.model.runs import FINISHED, Plan, Run
from tests.simulation.workload.records import BULK, Records

STATES = ("IN_PROGRESS", "NEED_CLARIFICATION", FINISHED, FINISHED)
QUERIES = ("why", "how")


class Runs(Records):
    kind, noun, model = "runs", "run", Run
    guarded = ("save", "update")
    weights: ClassVar = {
        "save": 6,
        "update": 5,
        "add_tool_call": 3,
        "kept": 1,
        "session": 2,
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

    def load(self, writer, line):
        return bool(self.collection.get(self.id, writer=writer))

    def save(self):
        state, text = self.rng.choice(STATES), self.world.text()
        version = self.rng.choice([0, *3 * [self.remembered() or 0]])
        run = s3store.Run(id=self.id, state=state, data={"": BULK, "text": text}, version=version)
        save = partial(self.collection.save, run, writer=self.writer)
        expected = None if self.writer else version
        self.remember(self.write("save", state, text, expected, do=lambda: save().version))

    def update(self):
        state = self.rng.choice(STATES)
        update = partial(self.collection.update, self.id, state=state, writer=self.writer)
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

    def kept_text(self, item):
        return item.value["tool_name"]

    def whole(self):
        history = [*map(self.shown, self.collection.history(self.id))]
        return history, [call.tool_name for call in self.collection.tool_calls(self.id)]


class Plans(Records):
    kind, noun, model = "plans", "plan", Plan
    weights: ClassVar = {
        "save": 8,
        "read_all": 2,
        "find": 4,
        "list": 1,
        "scopes": 1,
        "delete": 2,
        "hold": 1,
    }

    def save(self):
        query, text, expected = self.rng.choice(QUERIES), self.world.text(), self.expected()
        plan = s3store.Plan(id=self.id, query=query, data=[BULK, text])
        save = partial(self.collection.save, plan, if_version=expected)
        self.remember(self.write("save", query, text, expected, do=lambda: save().version))

    def find(self):
        query = self.rng.choice(QUERIES)
        self.listing(query, do=lambda: ((p.id, p.version) for p in self.collection.find(query)))

    def list(self):
        self.listing(None, do=lambda: ((plan.id, plan.version) for plan in self.collection.iter()))

    def kept_text(self, item):
        return item.value["data"][1]

    def whole(self):
        plan = self.collection.get(self.id)
        return plan.version, plan.query, plan.data[1]
