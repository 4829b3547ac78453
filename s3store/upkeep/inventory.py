"""What a scope and the scopes inside it hold, from one flat listing.

Keys that s3store would not have written are left out here, so no job can touch them.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from s3store import names
from s3store.buckets.base import Listed, Missing, Unfinished
from s3store.collections import _copies
from s3store.collections._copies import Copies
from s3store.collections._text import Text
from s3store.errors import ConfigError
from s3store.journal import sweep
from s3store.journal.engine import Engine
from s3store.journal.head import TOMBSTONE_SIZE


@dataclass(slots=True)
class Stock:
    """All that was listed of one journal."""

    address: names.Address
    head: Listed | None = None
    objects: list[Listed] = field(default_factory=list)
    """Segments, blobs and markers, whether the head references them or not."""

    @property
    def live(self) -> bool:
        return self.head is not None and self.head.size != TOMBSTONE_SIZE

    @property
    def etag(self) -> str:
        return self.head.etag if self.head else ""

    @property
    def bytes(self) -> int:
        return sum(entry.size for entry in (self.head, *self.objects) if entry)


@dataclass
class Inventory:
    journals: list[Stock]
    outputs: list[Copies]
    notes: list[Listed]


def take(
    engine: Engine,
    scope: names.Scope,
    wanted: Callable[[str, names.Address | None], bool] = lambda key, owner: True,
    counted: Callable[[int], object] = lambda records: None,
) -> Inventory:
    stocks: dict[names.Address, Stock] = {}
    outputs, notes = [], []
    for page in engine.client.pages(scope.prefix):
        for entry in page.objects:
            address = names.owner(entry.key)
            if not wanted(entry.key, address):
                continue
            if address:
                stock = stocks.get(address) or stocks.setdefault(address, Stock(address))
                if entry.key == address.head:
                    stock.head = entry
                else:
                    stock.objects.append(entry)
            elif names.parse_output_key(entry.key):
                outputs.append(entry)
            elif names.notes_workers(entry.key):
                notes.append(entry)
        counted(len(stocks) + len(outputs))
    return Inventory([*stocks.values()], [*_copies.group(outputs)], notes)


def records(engine: Engine, scope: names.Scope, kind: names.Kind) -> Iterator[Stock]:
    """The live heads of one kind in just this scope."""
    for entry in engine.client.objects(scope.heads(kind)):
        if (address := names.owner(entry.key)) and (stock := Stock(address, entry)).live:
            yield stock


def text(engine: Engine, key: str, size: int) -> Text:
    return Text(key, size, partial(engine.client.read, key))


def abandoned_uploads(engine: Engine, scope: names.Scope, min_age: float) -> list[Unfinished]:
    return [u for u in sweep.abandoned_uploads(engine, scope, min_age) if not u.key or _ours(u.key)]


def require_archive(engine: Engine) -> None:
    """A mistyped URL must not pass for an archive with nothing in it."""
    with suppress(Missing):
        engine.client.read(names.ROOT_KEY, 0, 1)
        return
    # A scope's folder is an archive too, and has no root key until it is written to as one.
    folders = [names.ROOT.outputs, names.ROOT.children, *map(names.ROOT.heads, names.Kind)]
    pages = engine.runtime.map(engine.client.page, folders)
    if not any(_ours(entry.key) for page in pages for entry in page.objects):
        raise ConfigError(f"There is no archive at {engine.settings.url}. Check the URL.")


def _ours(key: str) -> bool:
    return bool(names.owner(key) or names.parse_output_key(key))
