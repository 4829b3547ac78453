"""A store."""

from tests.simulation.model.record import Record


class Store(Record):
    def empty(self):
        super().empty()
        self.values = {}

    def set(self, key, number):
        self.exists, self.values[key] = True, number

    def pop(self, key):
        return self.values.pop(key, None)

    def clear(self):
        self.values = {}

    def evidence(self):
        return {("items", item) for item in self.values.items()}

    def whole(self):
        return [*self.values.items()]

    def transfer(self, source, target):
        before = self.values.get(source, 0), self.values.get(target, 0)
        self.set(source, before[0] - 1)
        self.set(target, before[1] + 1)
        return before

    def listed(self):
        return len(self.values) if self.exists else None
