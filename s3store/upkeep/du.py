"""Sizes by scope and collection, from a listing."""

from collections import defaultdict

from s3store import names
from s3store.journal.engine import Engine
from s3store.upkeep import inventory
from s3store.upkeep.reports import Usage
from s3store.upkeep.work import Work


def du(engine: Engine, scope: names.Scope) -> list[Usage]:
    inventory.require_archive(engine)
    engine.runtime.drain()
    work = Work(engine, scope)
    found = work.take()
    work.learn_all(found)
    rows: dict[tuple[names.Scope, str], list[int]] = defaultdict(lambda: [0, 0, 0])

    def add(scope: names.Scope, collection: str, *figures: int) -> None:
        row = rows[scope, collection]
        row[:] = map(sum, zip(row, figures, strict=True))

    for stock in found.journals:
        objects = bool(stock.head) + len(stock.objects)
        add(stock.address.scope, stock.address.kind.value, stock.live, objects, stock.bytes)
    for superseded, newest, key in found.outputs:
        size = newest.size + sum(entry.size for entry in superseded)
        add(key.scope, "outputs", not key.tombstone, 1 + len(superseded), size)
    for entry in found.notes:
        add(
            names.Scope(entry.key.rpartition("notes/")[0]),
            names.Kind.POLICY.value,
            0,
            1,
            entry.size,
        )
    return sorted(Usage(work.path(s.slugs), name, *row) for (s, name), row in rows.items())
