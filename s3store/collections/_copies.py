"""The stored copies of outputs that no conversation owns.

These need no journal. Each save is a new object, and the one with the highest key counts.
Deleting names just the keys that were listed, so a save that races it is kept.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from s3store import names
from s3store.buckets.base import Listed
from s3store.buckets.client import Client


class Copies(NamedTuple):
    """Every listed save of one output."""

    superseded: list[Listed]
    newest: Listed
    key: names.OutputKey

    @property
    def saved(self) -> float:
        """The key's time survives copying, and the server's bounds it."""
        return min(self.key.saved, self.newest.modified)


def group(listed: Iterable[Listed]) -> Iterator[Copies]:
    """Sort a listing into outputs, ignoring all other keys."""
    parsed = ((entry, key) for entry in listed if (key := names.parse_output_key(entry.key)))
    for _, saves in groupby(parsed, key=lambda save: names.stem(save[0].key)):
        *older, (newest, key) = saves
        yield Copies([entry for entry, _ in older], newest, key)


def delete(client: Client, doomed: Iterable[Copies], kept: Iterable[Copies] = ()) -> dict[str, str]:
    """Delete all copies of some outputs and the superseded ones of others. Returns failures.

    The newest copy goes last, and only if the others went: else an old text would come back.
    """
    doomed = list(doomed)
    failures = client.delete(e.key for copies in [*doomed, *kept] for e in copies.superseded)
    clear = (c for c in doomed if not any(entry.key in failures for entry in c.superseded))
    return failures | client.delete(copies.newest.key for copies in clear)
