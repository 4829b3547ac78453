"""How the outputs that no conversation owns are stored.

These need no journal. Each save is a new object, whose key holds the time at which the save began
and is above every key that the save listed. The highest key counts, so a save that lands late
cannot replace one that began after it.

Removing an output first writes a tombstone, an empty object with a higher key:

1. A save is sent, and no answer comes.  2. Someone deletes the output, which leaves a tombstone.
3. The save, or its repeat, lands below the tombstone and does not count.
4. A later save lists the tombstone, takes a key above it, and counts.

An output that expires is first copied to `trash/outputs/`, where no listing of outputs and no older
release comes across it. A delete's tombstone voids such a copy too, whenever the copy lands.
"""

import re
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import groupby
from typing import cast

from s3store import names
from s3store.buckets.base import Listed, Missing
from s3store.buckets.clock import TICK
from s3store.collections import _slices, kinds, searchable, tables
from s3store.collections._text import CONTENT_TYPE, Encoder, Text, text_rows
from s3store.collections.kinds import (
    Kind,
    ListedObjects,
    ListedRecord,
    Rows,
    TrashedObject,
    Verdict,
)
from s3store.collections.policy import Policy
from s3store.errors import (
    ConflictError,
    CorruptError,
    NotFoundError,
    S3StoreError,
    UnavailableError,
)
from s3store.journal.engine import Engine
from s3store.names import Address, Id, Scope
from s3store.units import moment

LATE = 3600
"""For how many seconds the tombstone of an expired output is kept. S3 refuses a request that was
signed 15 minutes ago, so no save is under way for that long. If one did land later, it would be old
enough to expire again."""

# These tokens mark a tombstone, and sort above the token of any save.
_DELETED, _EXPIRED = "is-deleted", "is-expired"
_KEY = re.compile(
    rf"{names.SCOPES}outputs/(?P<slug>{names.SLUG})~\d{{17}}-"
    rf"(?:[0-9a-f]{{16}}|{_DELETED}|{_EXPIRED})"
)
_TRASHED_KEY = re.compile(
    rf"{names.SCOPES}trash/outputs/(?P<slug>{names.SLUG})~(?P<save>\d{{17}}-[0-9a-f]{{16}})~"
    r"(?P<kept>\d{17})-(?P<limit>\d{17})"
)
_RESTORED = "00000000"
"""Begins the token of a save that came back from the trash. The rest of that token is the time of
the original save, in seconds as hex digits."""


@kinds.register
class OutputKind(kinds.ObjectKind):
    """Unowned outputs. `Outputs` is what users call, and `ObjectKind` describes most methods."""

    folder, name = "outputs", "output"
    table_names = (tables.OUTPUTS,)

    def address(self, scope: Scope, id: Id) -> Address:
        id = names.check_id(id, "output id")
        return Address(scope, self.folder, self.slug(id), id)

    def save(
        self, engine: Engine, address: Address, chunks: Iterable[bytes], *, minted: bool
    ) -> float:
        """Store an encoded text, and return the time in its key. A new id needs no listing."""
        engine.prepare_to_write()
        began = engine.client.now()
        there = ListedObjects(self, address) if minted else self.find(engine, address)
        return self._store(engine, there, chunks, began)

    def delete(self, engine: Engine, record: ListedObjects) -> None:
        """Delete one output, its trash, and any save of it that has begun."""
        self._write_tombstone(engine, record, Verdict(engine.client.now(), by_age=False))
        with suppress(S3StoreError):  # The output is gone, and gc removes any text that stays.
            engine.client.delete(entry.key for entry in [*record.trash, *record.entries])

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
        match = _KEY.fullmatch(key) or _TRASHED_KEY.fullmatch(key)
        return match and Address(Scope(match["scope"]), self.folder, match["slug"])

    def find(self, engine: Engine, address: Address) -> ListedObjects:
        record = ListedObjects(self, address)
        for entry in engine.client.objects(f"{self.key(address)}~"):
            if _KEY.fullmatch(entry.key):
                self.add(record, entry)
        return record

    def find_with_trash(self, engine: Engine, address: Address) -> ListedObjects:
        trash = engine.runtime.start(lambda: [*engine.client.objects(self._trash_prefix(address))])
        record = self.find(engine, address)
        record.trash = [entry for entry in trash() if _TRASHED_KEY.fullmatch(entry.key)]
        return record

    def add(self, record: ListedRecord[Kind], entry: Listed) -> None:
        if _TRASHED_KEY.fullmatch(entry.key):
            record.trash.append(entry)
        else:
            super().add(record, entry)

    def put_in_trash(self, engine: Engine, record: ListedObjects, limit: timedelta | None) -> None:
        save, client = newest(record), engine.client
        times = f"{names.rank(client.now())}-{names.rank(limit.total_seconds() if limit else 0)}"
        key = f"{self._trash_prefix(record.address)}{_name(save)}~{times}"
        client.upload(key, client.download(save.key, save.size), CONTENT_TYPE)

    def trashed(self, record: ListedObjects) -> list[TrashedObject]:
        deleted = max((_name(e) for e in record.entries if e.key.endswith(_DELETED)), default="")
        # A gc that was killed may have copied a save and not removed it. A later one copies again.
        by_save = {item.id: item for item in map(_trashed, record.trash) if item.id > deleted}
        return [item for id, item in by_save.items() if not record.key.endswith(id)]

    def identify(self, engine: Engine, entry: Listed) -> tuple[str, Sequence[str]]:
        text = _text(engine, entry)
        return text.id, text.scope

    def restore(
        self, engine: Engine, record: ListedObjects, item: TrashedObject, target: Address
    ) -> None:
        client, stored = engine.client, item.object
        # As in any save, the time comes first, so that a save or a delete that begins later wins.
        saved, there = client.now(), self.find(engine, target)
        try:
            id, scope_names = self.identify(engine, stored)
            if there.live:
                raise ConflictError(
                    f"There is an output {target.id or id!r}. Restore the old one under a new id."
                )
            engine.prepare_to_write()
            text = Text.decode(stored.key, client.download(stored.key, stored.size))
            token = f"{_RESTORED}{int(self.created(stored)):08x}"
            self._store(engine, there, Encoder(target.id or id, text, scope_names), saved, token)
        except Missing:
            raise NotFoundError(f"The output {record.address.id!r} has left the trash.") from None
        with suppress(S3StoreError):  # The output is back, and gc deletes any copy that stays.
            client.delete(entry.key for entry in record.trash if _trashed(entry).id == item.id)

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

    def slices(
        self, engine: Engine, record: ListedObjects
    ) -> tuple[Sequence[str], str, list[tables.Slice]]:
        text = _text(engine, save := newest(record))
        saved, stamp = moment(time_in(save)), tables.digest(save.key)
        fields = {"id": text.id, "size": text.size, "lines": text.lines, "saved_at": saved}

        def texts() -> Iterator[str]:
            return searchable.of_text(
                text.utf8(partial(engine.client.download, save.key, save.size))
            )

        return text.scope, text.id, [_slices.of_blob(tables.OUTPUTS, text.id, stamp, fields, texts)]

    def rows(self, engine: Engine, record: ListedObjects) -> tuple[Sequence[str], Rows]:
        text = _text(engine, save := newest(record))
        download = partial(engine.client.download, save.key, save.size)
        return text.scope, text_rows(text, download, time_in(save), None)

    def version(self, entry: Listed) -> tuple[float, str]:
        name = _trashed(entry).id if _TRASHED_KEY.fullmatch(entry.key) else _name(entry)
        return _time(name), name.partition("-")[2]

    def created(self, entry: Listed) -> float:
        began, token = self.version(entry)
        return int(token, 16) if token.startswith(_RESTORED) else began

    def copy(
        self, engine: Engine, record: ListedObjects, target: Engine, there: ListedObjects
    ) -> None:
        # The copy keeps the key, which tells the output's age and which save is the newest.
        save = newest(record)
        key = self.key(there.address) + save.key.removeprefix(self.key(record.address))
        target.client.upload(key, _verified(engine, save), CONTENT_TYPE)
        # An output that was deleted at the destination is restored, as a journal would be.
        for above in (entry.key for entry in there.entries if entry.key > key):
            if stayed := target.client.delete([above]):
                raise UnavailableError(f"Could not delete {above}: {stayed[above]}.")

    def has_garbage(self, record: ListedObjects, now: float) -> bool:
        has_leftovers = bool(record.objects or self._useless_copies(record))
        return has_leftovers or _has_old_tombstone(record, now)

    def remove(
        self, engine: Engine, records: Sequence[tuple[ListedObjects, Verdict | None]]
    ) -> dict[str, str]:
        client = engine.client
        # Delete a copy in the trash before the tombstone that voids it, or it would count again.
        # Delete an output only once its copy is in the trash.
        failures = client.delete(key for pair in records for key in self._useless_copies(*pair))
        failures |= self._all_to_trash(engine, records)
        records = [pair for pair in records if not _any_in(pair[0], failures)]
        doomed = [(record, verdict) for record, verdict in records if verdict]
        list(engine.runtime.stream(lambda pair: self._write_tombstone(engine, *pair), doomed))
        failures |= client.delete(entry.key for record, _ in records for entry in record.objects)
        # An output's newest object goes last, and only if the rest went: else an old text returns.
        now = client.now()
        whole = (r for r, verdict in records if verdict or _has_old_tombstone(r, now))
        clear = (r for r in whole if not _any_in(r, failures))
        return failures | client.delete(record.key for record in clear)

    def _store(
        self,
        engine: Engine,
        there: ListedObjects,
        chunks: Iterable[bytes],
        began: float,
        token: str = "",
    ) -> float:
        """Upload a save under a key above all that were listed. Returns the time in that key."""
        saved = max(began, time_in(there.head) + TICK) if there.head else began
        key = self._key(there.address, saved, token or engine.runtime.token())
        engine.client.upload(key, chunks, CONTENT_TYPE)
        return saved

    def _all_to_trash(
        self, engine: Engine, records: Sequence[tuple[ListedObjects, Verdict | None]]
    ) -> dict[str, str]:
        """Copy the outputs whose verdicts say so, few large ones at once. Returns failures."""
        failures = {}

        def copy(pair: tuple[ListedObjects, timedelta]) -> None:
            try:
                with suppress(Missing):  # It was deleted, or another gc was first.
                    self.put_in_trash(engine, *pair)
            except S3StoreError as error:
                failures[pair[0].key] = f"it could not be put in the trash ({error})"

        due = [(record, v.to_trash) for record, v in records if v and v.to_trash]
        list(engine.runtime.stream(copy, (p for p in due if p[0].bytes < kinds.LARGE)))
        list(engine.runtime.stream(copy, (p for p in due if p[0].bytes >= kinds.LARGE), ahead=2))
        return failures

    def _useless_copies(self, record: ListedObjects, verdict: Verdict | None = None) -> list[str]:
        """The copies in the trash that a delete has voided, or that a later copy repeats.

        A gc may be about to rely on a copy of the present save, so only an erasure takes that.
        """
        sound = {item.object for item in self.trashed(record)}
        others = (entry for entry in record.trash if entry not in sound)
        is_erased = verdict is not None and not verdict.by_age
        return [e.key for e in others if is_erased or not record.key.endswith(_trashed(e).id)]

    def _trash_prefix(self, address: Address) -> str:
        return f"{address.scope.prefix}trash/{self.folder}/{address.slug}~"

    def _write_tombstone(self, engine: Engine, record: ListedObjects, verdict: Verdict) -> None:
        """Write a tombstone, unless the output expired too long ago for a save to be on its way."""
        times = [*map(time_in, record.entries), *(_time(_trashed(e).id) for e in record.trash)]
        until = max(verdict.until, *times)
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
    return _time(_name(entry))


def _time(rank: str) -> float:
    return int(rank[:17]) / 1e6


def _name(entry: Listed) -> str:
    """What tells a save or a tombstone from the output's others, and orders it among them."""
    return entry.key.rpartition("~")[2]


def _trashed(entry: Listed) -> TrashedObject:
    match = cast(re.Match[str], _TRASHED_KEY.fullmatch(entry.key))
    limit = timedelta(seconds=_time(match["limit"])) or None
    return TrashedObject(match["save"], _time(match["kept"]), limit, entry)


def _any_in(record: ListedObjects, keys: Container[str]) -> bool:
    return any(entry.key in keys for entry in [*record.trash, *record.entries])


def _has_old_tombstone(record: ListedObjects, now: float) -> bool:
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
