"""Rewriting parts: to keep them few, and to be rid of their dead slices."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from s3store.catalog import ledger
from s3store.catalog.building import Built
from s3store.catalog.ledger import Edit, Part
from s3store.catalog.storage import Storage

PART_WEIGHT = 192 * 2**20
"""The most that a part may weigh. A part is built and merged in memory."""
_FANOUT, _SMALLEST = 4, 2**20


def due(parts: Mapping[str, Part]) -> list[str]:
    """Some parts that are worth rewriting as one, if there are any."""
    wasteful = (id for id, part in parts.items() if part.dead.bit_count() > part.slices * 3 / 4)
    return _peers({id: part.weight for id, part in parts.items()}) or [*wasteful][:1]


def due_with(weight: int, parts: Mapping[str, Part]) -> list[str]:
    """The parts that a new one of this weight would soon be merged with, and so should include."""
    weights, taken = {"": weight} | {id: part.weight for id, part in parts.items()}, list[str]()
    while "" in (peers := _peers(weights)):
        weights[""] = sum([weights.pop(id) for id in peers])
        taken += filter(None, peers)
    return taken


def _peers(weights: Mapping[str, int]) -> list[str]:
    """Some parts of similar weight that are enough to merge, or none.

    Merging only similar parts rewrites a row just a few times on its way to a part that is full.
    """

    def tier(id: str) -> int:
        return int(math.log(max(weights[id] / _SMALLEST, 1), _FANOUT))

    light = [id for id, weight in weights.items() if weight < PART_WEIGHT / 2]
    for _, peers in groupby(sorted(light, key=weights.__getitem__), tier):
        chosen: list[str] = []
        for id in peers:
            chosen.append(id)
            if len(chosen) == _FANOUT or sum(map(weights.__getitem__, chosen)) >= PART_WEIGHT / 2:
                return chosen
    return []


class Merge:
    """Old parts on their way into a new one, whose first slices are their live ones."""

    def __init__(
        self, storage: Storage, ids: Sequence[str] = (), kept: Mapping[str, Container[str]] = {}
    ) -> None:
        """Download those of the parts that the catalog still has.

        For the records that the same commit updates, `kept` names the slices to bring. The rest it
        replaces, and the index of terms could not tell two slices of one name apart.
        """
        parts = storage.read(ledger.parts, cached=True) if ids else {}
        self._since, ids = storage.seq, [id for id in ids if id in parts]
        bodies = storage.engine.runtime.map(lambda id: storage.download(id, parts[id]), ids)
        self.sources: dict[str, Built] = {}
        self._keys: set[str] = set()
        for id, body in zip(ids, bodies, strict=True):
            if body:
                places, dead = Built(parts[id], body).places(), parts[id].dead
                for number, (key, name) in enumerate(places):
                    if key in kept and name not in kept[key]:
                        dead |= 1 << number
                self.sources[id] = Built(replace(parts[id], dead=dead), body)
                self._keys.update(key for key, _ in places)
        olds = [(id, n) for id, source in self.sources.items() for n in source.part.live_numbers]
        self._numbers = {old: new for new, old in enumerate(olds)}

    @property
    def slices(self) -> int:
        """How many slices it brings."""
        return len(self._numbers)

    def fits(self, parts: Mapping[str, Part]) -> bool:
        """Whether a head with these parts still has all of the old ones."""
        return parts.keys() >= self.sources.keys()

    def apply(self, edit: Edit, new_id: str, new: Part) -> None:
        """Put the new part in place of the old ones. Its weight must leave theirs out."""
        old, numbers = {id: edit.parts.pop(id) for id in self.sources}, self._numbers
        # A slice that has died since the parts were read may have content that was removed.
        dead = sum(1 << number for (id, n), number in numbers.items() if n in old[id].dead_numbers)
        weight, dirty = new.weight, self._since + 1 if dead else 0
        for key, entry in ledger.entries_of(edit.draft, self._keys).items():
            moved = {
                name: indexed._replace(part=new_id, number=numbers[indexed.part, indexed.number])
                for name, indexed in entry.slices.items()
                if (indexed.part, indexed.number) in numbers
            }
            if moved:
                edit.put(key, entry._replace(slices=entry.slices | moved))
                weight += sum(indexed.weight for indexed in moved.values())
        edit.parts[new_id] = replace(new, dead=dead, dirty=dirty, weight=weight)
