"""How the outputs that no conversation owns are stored.

These need no journal. Each save is a new object, whose key holds the time at which the save began
and is above every key that the save listed. The highest key counts, so a save that lands late
cannot replace one that began after it.

Removing an output first writes a tombstone, an empty object with a higher key:

1. A save is sent, and no answer comes.  2. Someone deletes the output, which leaves a tombstone.
3. The save, or its repeat, lands below the tombstone and does not count.
4. A later save lists the tombstone, takes a key above it, and counts.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import groupby
from typing import cast

from s3store import names
from s3store.buckets.base import Listed, Missing
from s3store.buckets.clock import TICK
from s3store.collections import kinds
from s3store.collections._text import CONTENT_TYPE, Text, text_rows
from s3store.collections.kinds import ListedObjects, Rows, Verdict
from s3store.collections.policy import Policy
from s3store.errors import CorruptError, S3StoreError, UnavailableError
from s3store.journal.engine import Engine
from s3store.names import Address, Scope

LATE = 3600
"""For how many seconds the tombstone of an expired output is kept. S3 refuses a request that was
signed 15 minutes ago, and a save that lands later still is itself past the age that expires it."""

# These tokens mark a tombstone, and sort above the token of any save.
_DELETED, _EXPIRED = "is-deleted", "is-expired"
_KEY = re.compile(
    rf"{names.SCOPES}outputs/(?P<slug>{names.SLUG})~\d{{17}}-"
    rf"(?:[0-9a-f]{{16}}|{_DELETED}|{_EXPIRED})"
)


@kinds.register
class OutputKind(kinds.ObjectKind):
    """Unowned outputs. `Outputs` is what users call, and `ObjectKind` describes most methods."""

    folder, name = "outputs", "output"

    def address(self, scope: Scope, id: str) -> Address:
        """Where the output with this id lives."""
        return Address(scope, self.folder, self.slug(id), id)

    def save(
        self, engine: Engine, address: Address, chunks: Iterable[bytes], *, minted: bool
    ) -> float:
        """Store an encoded text, and return the time in its key. A new id needs no listing."""
        engine.prepare_to_write()
        saved = engine.client.now()
        if not minted and (newest := self.find(engine, address).head):
            saved = max(saved, time_in(newest) + TICK)
        key = self._key(address, saved, engine.runtime.token())
        engine.client.upload(key, chunks, CONTENT_TYPE)
        return saved

    def delete(self, engine: Engine, record: ListedObjects) -> None:
        """Delete one output, and any save of it that has begun."""
        self._bury(engine, record, Verdict(engine.client.now(), by_age=False))
        with suppress(S3StoreError):  # The output is gone, and gc removes any text that stays.
            engine.client.delete(entry.key for entry in record.entries)

    def listed(self, engine: Engine, scope: Scope, after: str = "") -> Iterator[ListedObjects]:
        """The scope's outputs, removed ones too, whose slugs sort above `after`."""
        prefix = self.prefix(scope)
        entries = engine.client.objects(prefix, after=after and f"{prefix}{after}~~")
        for address, some in groupby(entries, lambda entry: self.address_of(entry.key)):
            if address:
                *older, newest = some
                yield ListedObjects(self, address, newest, older)

    def prefix(self, scope: Scope) -> str:
        return f"{scope.prefix}{self.folder}/"

    def address_of(self, key: str) -> Address | None:
        match = _KEY.fullmatch(key)
        return match and Address(Scope(match["scope"]), self.folder, match["slug"])

    def find(self, engine: Engine, address: Address) -> ListedObjects:
        record = ListedObjects(self, address)
        for entry in engine.client.objects(f"{self.key(address)}~"):
            if _KEY.fullmatch(entry.key):
                self.add(record, entry)
        return record

    def is_tombstone(self, head: Listed) -> bool:
        return head.key.endswith((_DELETED, _EXPIRED))

    def written(self, record: ListedObjects) -> float:
        # The key's time survives copying. The server's, which may be rounded down, bounds it.
        return min(time_in(newest(record)), newest(record).modified + 1)

    def age_limit(self, policy: Policy, unfinished: bool) -> timedelta | None:
        return policy.outputs

    def scope_names(self, engine: Engine, address: Address, entry: Listed) -> Sequence[str] | None:
        with suppress(Missing):
            return None if self.is_tombstone(entry) else _text(engine, entry).scope
        return None

    def verify(self, engine: Engine, record: ListedObjects, read_data: bool) -> Sequence[str]:
        text = _text(engine, save := newest(record))
        if self.slug(text.id) != record.address.slug:
            raise CorruptError(save.key, "it holds another output")
        if read_data:
            deque(_verified(engine, save), maxlen=0)
        return text.scope

    def rows(self, engine: Engine, record: ListedObjects) -> tuple[Sequence[str], Rows]:
        text = _text(engine, save := newest(record))
        download = partial(engine.client.download, save.key, save.size)
        return text.scope, text_rows(text, download, time_in(save), None)

    def copy(
        self, engine: Engine, record: ListedObjects, target: Engine, there: ListedObjects
    ) -> bool:
        # The copy keeps the key, which tells the output's age and which save is the newest.
        save = newest(record)
        key = self.key(there.address) + save.key.removeprefix(self.key(record.address))
        if there.live and there.key >= key:
            return False
        target.client.upload(key, _verified(engine, save), CONTENT_TYPE)
        # An output that was deleted at the destination is restored, as a journal would be.
        for above in (entry.key for entry in there.entries if entry.key > key):
            if stayed := target.client.delete([above]):
                raise UnavailableError(f"Could not delete {above}: {stayed[above]}.")
        return True

    def has_garbage(self, record: ListedObjects, now: float) -> bool:
        return bool(record.objects) or _lapsed(record, now)

    def remove(
        self, engine: Engine, records: Sequence[tuple[ListedObjects, Verdict | None]]
    ) -> dict[str, str]:
        client = engine.client
        doomed = [(record, verdict) for record, verdict in records if verdict]
        deque(engine.runtime.stream(lambda pair: self._bury(engine, *pair), doomed), maxlen=0)
        failures = client.delete(entry.key for record, _ in records for entry in record.objects)
        # An output's newest object goes last, and only if the rest went: else an old text returns.
        now = client.now()
        whole = (record for record, verdict in records if verdict or _lapsed(record, now))
        clear = (r for r in whole if not any(entry.key in failures for entry in r.objects))
        return failures | client.delete(record.key for record in clear)

    def _bury(self, engine: Engine, record: ListedObjects, verdict: Verdict) -> None:
        """Write a tombstone, unless the output expired too long ago for a save to be on its way."""
        until = max(verdict.until, time_in(newest(record)))
        if not verdict.by_age or until >= engine.client.now() - LATE:
            ending = _EXPIRED if verdict.by_age else _DELETED
            engine.client.put(self._key(record.address, until, ending), b"")

    def _key(self, address: Address, time: float, ending: str) -> str:
        return f"{self.key(address)}~{names.rank(time)}-{ending}"


UNOWNED = OutputKind()


def newest(record: ListedObjects) -> Listed:
    """The highest object of an output that has any."""
    return cast(Listed, record.head)


def time_in(entry: Listed) -> float:
    """The time in the key of a save or a tombstone."""
    return int(entry.key.rpartition("~")[2][:17]) / 1e6


def _lapsed(record: ListedObjects, now: float) -> bool:
    return record.key.endswith(_EXPIRED) and time_in(newest(record)) < now - LATE


def _text(engine: Engine, save: Listed) -> Text:
    return Text(save.key, save.size, partial(engine.client.read, save.key))


def _verified(engine: Engine, save: Listed) -> Iterator[bytes]:
    """The object's bytes. Damage is raised before their end, so a copy never stores it."""
    passed: list[bytes] = []

    def tapped() -> Iterator[bytes]:
        for chunk in engine.client.download(save.key, save.size):
            passed.append(chunk)
            yield chunk

    for _ in Text.decode(save.key, tapped()):
        yield from passed
        passed.clear()
    yield from passed
