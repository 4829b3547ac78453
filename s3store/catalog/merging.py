"""Rewriting parts: to keep them few, and to be rid of their dead slices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from s3store.catalog import building, ledger
from s3store.catalog.building import Built
from s3store.catalog.ledger import Edit, Part
from s3store.catalog.storage import Storage

PART_WEIGHT = 192 * 2**20
"""The most that a part may weigh. A part is built and merged in memory."""
_FANOUT, _SMALLEST = 4, 2**20


def due(parts: Mapping[str, Part]) -> list[str]:
    """Some parts that are worth merging into one, if there are any.

    Parts of about one weight are a tier, so that a row is rewritten only a few times on its way to
    a part that is full.
    """

    def tier(id: str) -> int:
        return int(math.log(max(parts[id].weight / _SMALLEST, 1), _FANOUT))

    light = [id for id, part in parts.items() if part.weight < PART_WEIGHT / 2]
    for _, peers in groupby(sorted(light, key=lambda id: parts[id].weight), tier):
        chosen, weight = [], 0
        for id in peers:
            chosen.append(id)
            weight += parts[id].weight
            if len(chosen) == _FANOUT or weight >= PART_WEIGHT / 2:
                return chosen
    wasteful = (id for id, part in parts.items() if part.dead.bit_count() > part.slices * 3 / 4)
    return [*wasteful][:1]


def merge(storage: Storage, parts: Mapping[str, Part], ids: Sequence[str]) -> None:
    """Put one part with their live slices in place of these, unless another pass is first.

    `parts` must be those of the head that the storage saw last.
    """
    since, sources = storage.seq, []
    for id in ids:
        if (data := storage.download(id, parts[id])) is None:
            return
        sources.append(Built(parts[id], data))
    built = building.combine(storage.address, sources)
    sources.clear()
    olds = [(id, number) for id in ids for number in parts[id].live_numbers]
    numbers = {old: new for new, old in enumerate(olds)}
    keys = sorted({key for key, _ in built.places()})
    upload, new_id = storage.uploader(*built), storage.new_id()

    def change(edit: Edit) -> None:
        if not edit.parts.keys() >= set(ids):
            return
        part, now = upload(edit), {id: edit.parts.pop(id) for id in ids}
        # A slice that has died since the parts were read may have content that was removed.
        dead = sum(1 << new for (id, n), new in numbers.items() if n in now[id].dead_numbers)
        weight = sum(source.weight for source in now.values())
        edit.parts[new_id] = replace(part, dead=dead, dirty=since + 1 if dead else 0, weight=weight)
        for key, entry in ledger.entries_of(edit.draft, keys).items():
            moved = {
                name: indexed._replace(part=new_id, number=numbers[indexed.part, indexed.number])
                for name, indexed in entry.slices.items()
                if indexed.part in now
            }
            if moved:
                edit.put(key, entry._replace(slices=entry.slices | moved))

    # On an old head, the commit would upload content that `erase` has removed in the meantime.
    storage.read(lambda view: None)
    storage.edit(change)
