"""The stored copies of outputs that no conversation owns.

These need no journal. Each save is a new object, whose key holds the time at which the save began
and is above every key that the save listed. The highest key counts, so a save that lands late
cannot replace one that began after it.

Removing an output first writes a tombstone, an empty object with a higher key:

1. A save is sent, and no answer comes.  2. Someone deletes the output, which leaves a tombstone.
3. The save, or its repeat, lands below the tombstone and does not count.
4. A later save lists the tombstone, takes a key above it, and counts.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from s3store import names
from s3store.buckets.base import Listed
from s3store.buckets.client import Client

LATE = 3600
"""For how many seconds the tombstone of an expired output is kept. S3 refuses a request that was
signed 15 minutes ago, and a save that lands later still is itself past the age that expires it."""


class Copies(NamedTuple):
    """Every listed save and tombstone of one output."""

    superseded: list[Listed]
    newest: Listed
    key: names.OutputKey

    @property
    def live(self) -> bool:
        """Whether the output exists."""
        return not self.key.tombstone

    @property
    def saved(self) -> float:
        """The key's time survives copying. The server's, perhaps rounded down, bounds it."""
        return min(self.key.saved, self.newest.modified + 1)

    def lapsed(self, now: float) -> bool:
        """Whether the output ends in a tombstone that has served its time."""
        return self.key.tombstone == "expired" and self.key.saved < now - LATE


class Verdict(NamedTuple):
    """To remove an output, with any save of it that began up to a time and has yet to land."""

    until: float
    tombstone: names.Tombstone


def group(listed: Iterable[Listed]) -> Iterator[Copies]:
    """Sort a listing into outputs, ignoring all other keys."""
    parsed = ((entry, key) for entry in listed if (key := names.parse_output_key(entry.key)))
    for _, saves in groupby(parsed, key=lambda save: names.stem(save[0].key)):
        *older, (newest, key) = saves
        yield Copies([entry for entry, _ in older], newest, key)


def find(client: Client, prefix: str) -> Copies | None:
    """The output whose keys start with `prefix`, unless it was removed or never saved."""
    return next((copies for copies in group(client.objects(prefix)) if copies.live), None)


def bury(client: Client, copies: Copies, verdict: Verdict) -> None:
    """Write the output's tombstone, unless it expired too long ago for a save to be on its way."""
    until = max(verdict.until, copies.key.saved)
    if verdict.tombstone == "deleted" or until >= client.now() - LATE:
        client.put(names.tombstone_key(copies.newest.key, until, verdict.tombstone), b"")


def remove(
    client: Client, outputs: Sequence[Copies], judge: Callable[[Copies], Verdict | None]
) -> dict[str, str]:
    """Remove the outputs that get a verdict, and what the others do not need. Returns failures.

    An output's newest object goes last, and only if the rest went: else an old text would return.
    """
    doomed = [(copies, verdict) for copies in outputs if copies.live and (verdict := judge(copies))]
    list(client.runtime.stream(lambda pair: bury(client, *pair), doomed))
    now = client.now()
    whole = [copies for copies, _ in doomed] + [c for c in outputs if c.lapsed(now)]
    failures = client.delete(entry.key for copies in outputs for entry in copies.superseded)
    clear = (c for c in whole if not any(entry.key in failures for entry in c.superseded))
    return failures | client.delete(copies.newest.key for copies in clear)
