"""Pydantic AI's `ConversationStore` on an archive's conversations."""

from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime, timedelta

from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from s3store import aio
from s3store.archive import ArchiveLike, as_archive
from s3store.errors import log_damage
from s3store.integrations._loaded import note_loaded
from s3store.integrations.pydantic_ai import _forms as forms
from s3store.integrations.pydantic_ai._history import History

_SKEW = timedelta(seconds=5)
"""How far a worker's clock, which dates a record, may be ahead of the server's."""

# Each method of the base class begins with `read_record`, but does not tell `read_history` which
# conversation it read, or give `write_record` a writer. This passes both on, which saves requests.
_last_read: ContextVar[History | None] = ContextVar("last_read", default=None)


class PydanticConversationStore(ConversationStore):
    """Keeps each of Pydantic AI's conversations in the archive's conversation of the same id.

    `archive` is an archive, a URL, or None for the settings. Use `load`, `save`, `branch`, `fork`,
    `update`, `list_conversations` and `delete` as with any `ConversationStore`.

    >>> import asyncio
    >>> from pydantic_ai import Agent
    >>> store = PydanticConversationStore("memory://")
    >>> async def chat():
    ...     await store.save(await Agent("test").run("Hello", conversation_id="c1"))
    >>> asyncio.run(chat())
    >>> [message.role for message in store.archive.readable("c1")]
    ['user', 'assistant']
    """

    def __init__(self, archive: ArchiveLike = None) -> None:
        self.archive = as_archive(archive)
        self._chats = self.archive.conversations

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        """The conversation's record, or None if Pydantic AI has stored none under this id."""
        history = History(self._chats, conversation_id)
        record = await aio.call(history.read)
        _last_read.set(history)
        note_loaded(self.archive, conversation_id)
        return record

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        """The records, most recently saved first. A damaged one is logged and left out."""

        def newest() -> list[ConversationRecord]:
            found: list[ConversationRecord] = []
            # A new title is a write but no save, so the order of writes only bounds that of saves.
            for written, record in self._records():
                if limit and len(found) >= limit and found[limit - 1].updated_at > written + _SKEW:
                    break
                if scope in (None, record.scope):
                    insort(found, record, key=lambda record: -record.updated_at.timestamp())
            return found[:limit]

        return [] if limit == 0 else await aio.call(newest)

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        """The entries up to `head_id`, or the last `limit` of them.

        It looks first in the conversation that this task last read, and then in all others.
        """

        def histories() -> Iterator[History]:
            if last := self._last_read():
                yield last
            if head_id and (holder := self._chats.locate(head_id)):
                yield History(self._chats, holder)
            for _, record in self._records():
                if record.branches:
                    yield History(self._chats, record.conversation_id)

        def read(head_id: str) -> list[ConversationEntry]:
            for history in histories():
                with suppress(LookupError):
                    return history.entries(head_id, limit)
            raise KeyError(head_id)

        return [] if head_id is None or limit == 0 else await aio.call(read, head_id)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        """The entry with this id, found as by `read_history`. Raises `KeyError` if none has it."""
        [entry] = await self.read_history(entry_id, limit=1)
        return entry

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        """Store the record and its new entries in one commit. A fork gets copies of its history."""
        history = await self._at(record.conversation_id, expected_revision)
        await aio.call(history.write, record, new_entries)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        """Set the title or the metadata. This never makes a save conflict."""
        history = await self._at(conversation_id, expected_revision)
        return await aio.call(history.write_details, details, expected or {})

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Delete the conversation with all its branches and files. Its forks keep their copies."""
        await aio.call((await self._at(conversation_id, expected_revision)).delete)

    def _last_read(self) -> History | None:
        last = _last_read.get()
        return last if last and last.chats is self._chats else None

    async def _at(self, conversation_id: str, revision: str | None) -> History:
        """A reading of the conversation at this revision, or else `ConversationConflict`."""
        history = self._last_read()
        if not history or (history.id, history.revision) != (conversation_id, revision):
            history = History(self._chats, conversation_id)
            await aio.call(history.read)
        if history.revision != revision:
            raise ConversationConflict(conversation_id)
        return history

    def _records(self) -> Iterator[tuple[datetime, ConversationRecord]]:
        """Each record with the time of its conversation's last write, the latest first."""
        for found in self._chats.iter(on_damage=log_damage):
            if forms.was_edited(found):
                if record := History(self._chats, found.id).read():
                    yield found.updated_at, record
            elif forms.RECORD in found.metadata:
                yield found.updated_at, forms.to_record(found)
