"""The import of one record: deciding what of it is due, and noting what was written."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from s3store import names, units
from s3store.archive import Archive
from s3store.buckets.clock import TICK
from s3store.collections.conversations import Message, NewMessage
from s3store.errors import ConflictError, NotFoundError
from s3store.importing.ledger import DIGEST_LENGTH, Ledger, digest
from s3store.journal.stage import Stage, StagedClient

Time = float | datetime | str | None
"""Unix seconds, a datetime or its ISO text, or None if it is not known. Without a zone, UTC."""

_STEP, _STATE, _ITEM = "s", "t", "i"
"""The first letter of an entry's slot in the ledger. The digest of its key follows."""


class Record(NamedTuple):
    """One record that an import writes, and the function that writes it."""

    kind: str
    """The name of its kind, such as `conversation` or `thread`."""
    id: names.Id
    play: "Callable[[Target], object]"
    """Reads the source, and writes to the target each entry that the target says is due."""
    scope: tuple[str, ...] = ()
    """The names of its scopes, below the archive that is imported into."""


class ErasedError(Exception):
    """The record began before its scope was erased here, so none of it may come in."""


class Target:
    """Where a record's `play` writes. It calls `step`, `state` or `item` before each write.

    These return whether the entry is due: new, or changed in the source since the last import. Each
    is given a `key`, which is the same in every import, and the `content`, which differs if the
    entry has changed. If the entry is due, the writes that follow get its `time`.

    Write through `archive`. All that is written lands in one commit after `play` returns.
    """

    def __init__(
        self,
        archive: Archive,
        record: Record,
        client: StagedClient,
        stage: Stage | None,
        include_deleted: bool,
        erased: float | None,
    ) -> None:
        engine = stage.engine if stage else archive._engine.variant(client=client)
        self.archive = Archive(engine, archive._scope)
        """The archive, as it would be after these writes. Only this record may be written."""
        self._record, self._client, self._stage = record, client, stage
        self._now, self._include_deleted = client.time, include_deleted
        found = Ledger.of(stage.view()) if stage else None
        self._ledger = found or Ledger()
        self._is_outdated = bool(stage and self._ledger.is_outdated(stage.view()))
        self._has_ledger = found is not None
        self._erased = None if found else erased
        # The time of the last write must rise with every import, as `copy` tells a change by it.
        self._written = stage.head.written + TICK if stage and stage.head.facts else 0.0
        self._began = math.inf
        self._due: dict[str, str] = {}
        self._items: dict[str, Callable[[], object]] = {}
        self._shares_a_step = False
        self._refusals: list[str] = []
        self._skipped_deleted = False

    def at(self, time: Time) -> None:
        """Set the time of the writes that follow. An unknown or a future time counts as now."""
        if isinstance(time, str):
            time = datetime.fromisoformat(time)
        if isinstance(time, datetime):
            time = units.utc_if_naive(time).timestamp()
        self._began = min(self._began, time or 0)
        if self._erased and self._began <= self._erased:
            raise ErasedError
        self._client.time = float(time) if time and 0 < time < self._now else self._now
        self._written = max(self._written, self._client.time)

    def step(self, key: object, content: object, time: Time) -> bool:
        """Whether a step of the record's history is due, such as a checkpoint or a message.

        No step is due once the record has been written to here, since two histories cannot be
        merged. A source that shares no key with the steps that were imported before is taken for
        another record with the same id, and refused.
        """
        slot = _STEP + digest(key)
        self._shares_a_step |= slot in self._ledger.entries
        return self._is_due(slot, content, time)

    def state(self, key: object, content: object, time: Time) -> bool:
        """Like `step`, for an entry that every record has, such as its metadata.

        Its key is the same in all records, so it does not count in telling one history from
        another.
        """
        return self._is_due(_STATE + digest(key), content, time)

    def item(self, key: object, content: object, time: Time, here: Callable[[], object]) -> bool:
        """Whether an entry is due that depends on no other, such as a file or a key of a store.

        `here` returns what the archive has in the entry's place, or None. An entry that was written
        in the archive is never replaced; the report names it as a failure.
        """
        slot, new = _ITEM + digest(key), digest(content)
        noted = self._ledger.entries.get(slot, "")
        # The ledger has two digests: of the source's content, and of what the import made of it.
        old, imported = noted[:DIGEST_LENGTH], noted[DIGEST_LENGTH:]
        if new == old and not self._include_deleted:
            return False
        if (present := here()) is None:
            if old and not self._include_deleted:
                self._skipped_deleted = True
                return False
        elif new in (old, found := digest(present)):
            return False
        elif found != imported:
            self._refusals.append(f"Its {key!r:.100} was written here, and was left as it is.")
            return False
        self._due[slot], self._items[slot] = new, here
        self.at(time)
        return True

    def messages(self, messages: Sequence[tuple[NewMessage, Time]]) -> None:
        """Make these the conversation's messages, each with its time.

        If the source has taken out some that were imported, they stay readable through `dropped`.
        """
        if not (messages or _STATE + digest("messages") in self._ledger.entries):
            return
        contents = [digest([message.data, message.parts]) for message, _ in messages]
        keys = [[m.id or c, str(t)] for (m, t), c in zip(messages, contents, strict=True)]
        entries = zip(keys, contents, messages, strict=True)
        due = [self.step(key, content, time) for key, content, (_, time) in entries]
        if not self.state("messages", [keys, contents], messages[-1][1] if messages else 1):
            return
        chats, id = self.archive.scope(*self._record.scope).conversations, self._record.id
        present: list[Message] = []
        with suppress(NotFoundError):
            present = chats.messages(id)
        pairs = zip(present, messages, strict=False)
        if len(present) > len(messages) or not all(_is(old, new) for old, (new, _) in pairs):
            chats.rewind(id, [])
            present = []
        for number, (message, time) in enumerate(messages):
            if number >= len(present) or (due[number] and message.id):
                self.at(time)
                chats.extend(id, [message])

    def _is_due(self, slot: str, content: object, time: Time) -> bool:
        if (new := digest(content)) == self._ledger.entries.get(slot):
            return False
        if self._is_outdated:
            self._refusals.append(
                "It was written both here and in the source, and was left as it is here."
            )
            return False
        self._due[slot] = new
        self.at(time)
        return True


class Played(NamedTuple):
    """What came of playing a record."""

    has_writes: bool
    began: float
    """The time of its earliest entry."""
    written: float
    """The time of its latest entry, which becomes that of the record's last write."""
    refusals: list[str]
    """Why entries that were new in the source were not written."""
    skipped_deleted: bool
    """Whether an entry was left out because it had been deleted here."""


class Playback(Target):
    """A `Target` with the methods that only the import itself calls, before and after `play`."""

    @property
    def was_deleted(self) -> bool:
        """Whether the record was deleted here. That removes its ledger, and retires a version."""
        return bool(self._stage and self._stage.base.retired_version and not self._has_ledger)

    def close(self) -> Played:
        """End the playing, and say what there is to land."""
        has_writes = self._add_ledger(self._stage) if self._stage else bool(self._client.uploaded)
        return Played(has_writes, self._began, self._written, self._refusals, self._skipped_deleted)

    def _add_ledger(self, stage: Stage) -> bool:
        """Add the ledger to the staged commits. Returns whether there is anything to land."""
        ledger = self._ledger
        if not (self._due and stage.head.facts):
            return False
        has_steps = (any(slot[0] == _STEP for slot in some) for some in (ledger.entries, self._due))
        if all(has_steps) and not self._shares_a_step:
            raise ConflictError(
                "Another history was imported under this id, and was left as it is. "
                "Import each source into a scope of its own. If the source has rewritten this one, "
                "delete it here, and import it with what was deleted included."
            )
        ledger.entries |= self._due
        for slot, here in self._items.items():
            ledger.entries[slot] += digest(here())
        if not self._is_outdated:
            ledger.written, ledger.version = self._written, stage.head.facts.get("version")
        stage.commit(stage.address, ledger.store)
        # `was_deleted` goes by a retired version, so even a record that has no versions gets one.
        stage.head = replace(stage.head, highest_version=stage.head.highest_version or 1)
        return True


def _is(old: Message, new: NewMessage) -> bool:
    return old.id == str(new.id) if new.id else digest(old.data) == digest(new.data)
