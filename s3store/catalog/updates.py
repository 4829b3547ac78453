"""What has changed in one record since the catalog's entry for it was made. It needs no extra."""

import hashlib
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from s3store.catalog.ledger import Entry, Indexed
from s3store.catalog.records import Opened
from s3store.collections.tables import Item, Slice
from s3store.errors import CorruptError

_SLICE_WEIGHT, _ROW_WEIGHT = 1024, 128

Terms = Callable[[str, Sequence[Item]], tuple[Any, int]]
"""Finds the terms of a slice, given its name and items. Returns them with their weight."""


class Loaded(NamedTuple):
    """A slice that has been read, and is ready to go into a part."""

    indexed: Indexed
    rows: list[tuple[str, dict[str, Any]]]
    """Each row, with the name of its table."""
    terms: Any
    lossy: bool
    """Whether the slice that it replaces has words that it lacks."""


@dataclass
class Update:
    """What must happen to a record's entry. With nothing filled in, the record is removed."""

    scope_names: tuple[str, ...] = ()
    kept: list[str] = field(default_factory=list)
    """The names of the slices that stay as the catalog has them."""
    loaded: dict[str, Loaded] = field(default_factory=dict)
    lossy: bool = True
    """Whether the catalog has content that the record has lost."""
    unfinished: bool = False
    """Whether changed slices were left for another update."""
    damage: list[CorruptError] = field(default_factory=list)
    """What was wrong with the slices that could not be read, and so are left out."""

    @property
    def weight(self) -> int:
        """The weight of the loaded slices."""
        return sum(loaded.indexed.weight for loaded in self.loaded.values())


def compare(
    opened: Opened, entry: Entry, parts: Container[str], budget: float, terms: Terms | None = None
) -> Update:
    """Load the slices that the parts lack, until their weight reaches the budget."""
    update = Update(opened.scope_names, lossy=False)
    for slice in opened.slices:
        old = entry.slices.get(slice.name)
        if (is_present := entry.has(slice, parts)) or budget <= 0:
            update.unfinished |= not is_present
            update.kept += [slice.name] if old else []
            continue
        try:
            update.loaded[slice.name] = loaded = load(slice, old, terms)
        except CorruptError as damage:
            update.damage.append(damage)
        else:
            update.lossy |= loaded.lossy
            budget -= loaded.indexed.weight
    update.lossy |= bool(entry.slices.keys() - {*update.kept, *update.loaded})
    return update


def load(slice: Slice, old: Indexed | None = None, terms: Terms | None = None) -> Loaded:
    """Read a slice, and see whether it still begins with all the words of its old form."""
    items = slice.items()
    rows = [(item.table, item.row()) for item in items]
    found, weight = terms(slice.name, items) if terms else (None, 0)
    words = hashlib.sha1(slice.stamp.encode() if slice.has_blob else b"", usedforsecurity=False)
    lossy = bool(old and old.items)
    for count, (_, row) in enumerate(rows, 1):
        text = "\0".join([value for value in row.values() if isinstance(value, str)])
        words.update(data := text.encode(errors="surrogatepass") + b"\1")
        weight += len(data) + _ROW_WEIGHT
        if old and count == old.items:
            lossy = words.hexdigest()[:16] != old.digest
    indexed = Indexed(slice.stamp, len(rows), words.hexdigest()[:16], weight + _SLICE_WEIGHT)
    return Loaded(indexed, rows, found, lossy)
