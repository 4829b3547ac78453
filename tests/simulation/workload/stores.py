"""Calls on a store, and transactions."""

from functools import partial
from typing import ClassVar

from s3store.collections._transaction import StaleReadError
from tests.simulation.model.stores import Store
from tests.simulation.scheduler import Violation
from tests.simulation.workload.records import Records


class Stores(Records):
    kind, noun, model = "stores", "store", Store
    trash_weights: ClassVar = {}
    weights: ClassVar = {
        "transfer": 10,
        "set": 5,
        "pop": 3,
        "clear": 1,
        "read_all": 2,
        "list": 1,
        "delete": 1,
        "hold": 1,
        "kept": 1,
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

    def kept_text(self, item):
        return item.key, item.value

    def whole(self):
        return [*self.store.items()]
