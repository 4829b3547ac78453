"""A run and a plan."""

from s3store.errors import StaleError
from tests.simulation.model.record import Record

FINISHED = "COMPLETE"


class Run(Record):
    def empty(self):
        super().empty()
        self.saves, self.calls = (), {}

    def save(self, state, text, expected):
        self.version = self.following(self.version, expected)
        self.saves += ((self.version, state, text),)
        return self.version

    def update(self, state):
        return self.save(state, self.get()[2], None)

    def get(self):
        self.require()
        return self.saves[-1]

    def history(self):
        self.require()
        return [*self.saves]

    def add_tool_call(self, id, text):
        self.require()
        self.calls[id or text] = text

    def tool_calls(self):
        self.require()
        return [*self.calls.values()]

    def evidence(self):
        return {("tool_calls", text) for text in self.calls.values()}

    def whole(self):
        return self.history(), self.tool_calls()

    def listed(self, state):
        return self.version if self.exists and state in (None, self.get()[1]) else None

    def expire(self, cutoff, id):
        if self.get()[1] != FINISHED:
            raise StaleError
        super().expire(cutoff, id)


class Plan(Record):
    def empty(self):
        super().empty()
        self.query = self.text = None

    def save(self, query, text, expected):
        self.version, self.query, self.text = self.following(self.version, expected), query, text
        return self.version

    def evidence(self):
        return {("plan", self.text)} if self.exists else set()

    def whole(self):
        self.require()
        return self.version, self.query, self.text

    def listed(self, query):
        return self.version if self.exists and query in (None, self.query) else None
