"""The blocking reads and writes of one Pydantic AI conversation."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
)

from s3store import (
    ConflictError,
    InvalidNameError,
    InvalidValueError,
    LeasedError,
    Message,
    NotFoundError,
    StaleError,
    Writer,
)
from s3store.collections.conversations import Conversations
from s3store.integrations.pydantic_ai import _forms as forms

log = logging.getLogger("s3store")


@dataclass
class History:
    """A conversation as of one `read`. A write lands only if nobody has saved it since.

    Each write goes through its own copy of the writer. So of two writes that follow one read, only
    the first lands.
    """

    chats: Conversations
    id: str
    revision: str | None = None
    """The record's revision, or None if there was no record."""
    head_id: str | None = None
    length: int = 0
    version: int = 0
    writer: Writer = field(default_factory=lambda: Writer(line=forms.RECORD))

    def read(self) -> ConversationRecord | None:
        """Read the record, if there is one, and guard the conversation from here on."""
        try:
            found, last = self.chats.read(
                self.id, last=lambda found: int(forms.was_edited(found)), writer=self.writer
            )
        except (NotFoundError, InvalidNameError):
            return None
        self.length, self.version = found.message_count, found.version
        if forms.RECORD not in found.metadata:
            return None
        record = forms.to_record(found, last)
        self.revision, self.head_id = record.revision, record.head_id
        return record

    def entries(self, head_id: str, limit: int | None) -> list[ConversationEntry]:
        """The last `limit` entries up to this one, on any branch, or else a `LookupError`."""
        if limit is not None:
            window = self.chats.messages(self.id, last=limit + 1)
            if window and window[-1].id == head_id:
                return forms.to_entries(window, limit)
        shared, left = self._path(head_id)
        return forms.to_entries(shared + left, limit)

    def write(self, record: ConversationRecord, entries: Sequence[ConversationEntry]) -> None:
        """Store the record and its new entries in one commit. Stored details stay as they are."""
        if entries and entries[-1].id != record.head_id:
            raise InvalidValueError("The last of the new entries must be the record's head.")
        if self.length and self.revision is None:
            message = f"The conversation {self.id!r} has messages that Pydantic AI did not store."
            raise ConversationConflict(self.id, message=message)
        parent_id = entries[0].parent_id if entries else record.head_id
        new: list[Any] = forms.to_messages(entries)

        def metadata(length: int) -> dict[str, Any]:
            details = forms.details_of(record) if self.revision is None else {}
            return forms.record_metadata(record, length) | forms.details_metadata(details)

        try:
            if parent_id == self.head_id:
                changes = metadata(self.length + len(new))
                self.chats.extend(self.id, new, metadata=changes, writer=copy(self.writer))
                return
            is_fork = self.revision is None and record.forked_from is not None
            source = History(self.chats, record.forked_from or self.id) if is_fork else self
            shared, left = source._path(parent_id)
            new, at = left + new, shared[-1].id if shared else None
            changes = metadata(len(shared) + len(new))
            if is_fork and at:
                source._fork(self.id, at, new, changes)
            else:
                self.chats.rewind(
                    self.id, new, after=at, metadata=changes, writer=copy(self.writer)
                )
        except (StaleError, LookupError) as error:
            raise ConversationConflict(self.id) from error

    def write_details(
        self, details: Mapping[str, Any], expected: Mapping[str, Any]
    ) -> ConversationRecord:
        """Set these details if the `expected` ones are there, and return the record."""
        new, wanted = forms.details_metadata(details), forms.details_metadata(expected)

        def change(present: dict[str, Any]) -> dict[str, Any]:
            if any(present.get(key) != value for key, value in wanted.items()):
                raise ConversationConflict(self.id)
            return present | new

        try:
            written = self.chats.update(self.id, change, writer=copy(self.writer))
        except StaleError as error:
            raise ConversationConflict(self.id) from error
        last = self.chats.messages(self.id, last=1) if forms.was_edited(written) else []
        return forms.to_record(written, last)

    def delete(self) -> None:
        """Delete the conversation with all that it owns."""
        reading = self
        while reading.revision == self.revision:
            with suppress(StaleError, NotFoundError):
                return self.chats.delete(self.id, if_version=reading.version)
            reading = History(self.chats, self.id)  # Perhaps only its details have changed.
            reading.read()
        raise ConversationConflict(self.id)

    def _path(self, entry_id: str | None) -> tuple[list[Message], list[Message]]:
        """The messages up to an entry: those in the present history, and then those left behind.

        A message that was taken out stays among the dropped ones, so no write that comes between
        the two reads can hide it.
        """
        present = self.chats.messages(self.id) if entry_id else []
        ends: dict[str | None, int] = {None: 0}
        ends |= {message.id: end for end, message in enumerate(present, 1)}
        dropped = {} if entry_id in ends else {m.id: m for m in self.chats.dropped(self.id)}
        left = []
        while entry_id is not None and entry_id not in ends:
            left.append(message := dropped.pop(entry_id))
            entry_id = message.data.get(forms.PARENT)
        return present[: ends[entry_id]], left[::-1]

    def _fork(self, new_id: str, at: str, then: list[Any], metadata: dict[str, Any]) -> None:
        def fork(workspace: bool) -> None:
            self.chats.fork(
                self.id, new_id, at=at, messages=then, metadata=metadata, workspace=workspace
            )

        try:
            try:
                fork(workspace=True)
            except NotFoundError as error:
                fork(workspace=False)  # Pydantic AI lets a fork start at any message, however old.
                log.warning("The fork %r starts without a workspace. %s", new_id, error)
        except LeasedError:
            raise
        except ConflictError as error:
            raise ConversationConflict(new_id) from error
