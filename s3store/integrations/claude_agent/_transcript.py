"""The stored form of a session, and the blocking reads and writes of its transcripts.

A session's main transcript and those of its subagents share one conversation, so that they are
held, expired and deleted together. A prefix of a message's id says which transcript it is in.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from claude_agent_sdk import (
    SessionKey,
    SessionStoreEntry,
    SessionSummaryEntry,
    fold_session_summary,
)

from s3store import (
    Archive,
    Conversation,
    InvalidNameError,
    InvalidValueError,
    NewMessage,
    NotFoundError,
)
from s3store.names import check_id

_MAIN = "claude_agent"
"""The key of the metadata that has the session's id and summary, once it has a main transcript."""
_SUB = "sub/"
"""Starts the prefix of a subpath's messages. The metadata has the subpath under that prefix."""
_HASHED = "sha256:"


class Transcript:
    """The transcript under one `SessionKey`."""

    def __init__(self, archive: Archive, key: SessionKey) -> None:
        self._key, self._subpath = key, key.get("subpath")
        self._chats = archive.scope(name_for(key["project_key"])).conversations
        self._id = name_for(key["session_id"])
        if self._subpath == "":
            raise InvalidNameError("The subpath is empty. Leave it out for the main transcript.")
        self._prefix = "" if self._subpath is None else f"{_SUB}{digest(self._subpath)}/"
        self.identity = (key["project_key"], self._id, self._prefix)
        """Equal for two objects that stand for the same transcript of an archive."""

    def message(self, entry: Any, otherwise: str) -> NewMessage:
        """The entry as a message. Its id comes from its `uuid`, or else from `otherwise`."""
        if not isinstance(entry, dict):
            raise InvalidValueError(f"An entry must be a dict, not {type(entry).__name__}.")
        uuid = entry.get("uuid")
        if not (uuid and isinstance(uuid, str)):
            return NewMessage(entry, id=f"{self._prefix}line/{otherwise}")
        is_plain = len(uuid) <= 64 and "/" not in uuid
        return NewMessage(entry, id=self._prefix + (uuid if is_plain else f"uuid/{digest(uuid)}"))

    def append(self, messages: Sequence[NewMessage]) -> None:
        """Store the messages and the summary in one commit. A known id replaces in place."""
        entries = {message.id: message.data for message in messages}

        def summarize(stored: dict[str, Any] | None, added: list[str]) -> dict[str, Any]:
            # An entry that is sent again would take the summary back to an earlier title or branch.
            new, before = [entries[id] for id in added], None
            if stored:
                before = SessionSummaryEntry(session_id="", mtime=0, data=stored["data"])
            data = fold_session_summary(before, self._key, new)["data"]
            return {"session_id": self._key["session_id"], "data": data}

        if self._prefix:
            self._chats.extend(self._id, messages, metadata={self._prefix: self._subpath})
        else:
            self._chats.extend(self._id, messages, fold={_MAIN: summarize})

    def load(self) -> list[SessionStoreEntry] | None:
        """The entries in order, or None if there are none."""
        with suppress(NotFoundError):
            found = self._chats.messages(self._id, prefix=self._prefix)
            return [m.data for m in found if self._prefix or not m.id.startswith(_SUB)] or None
        return None

    def subpaths(self) -> list[str]:
        """The subpaths of the session, in the order of their first appends."""
        with suppress(NotFoundError):
            metadata = self._chats.get(self._id).metadata
            return [subpath for key, subpath in metadata.items() if key.startswith(_SUB)]
        return []

    def delete(self) -> None:
        """Delete a subpath's transcript, or for the main one the whole conversation."""

        def forget(metadata: dict[str, Any]) -> dict[str, Any]:
            if metadata.pop(self._prefix, None) is None:
                raise NotFoundError(f"The session has no subpath {self._subpath!r}.")
            return metadata

        with suppress(NotFoundError):
            if self._prefix:
                self._chats.replace(self._id, [], prefix=self._prefix, metadata=forget)
            else:
                self._chats.delete(self._id)


def summary_of(conversation: Conversation) -> SessionSummaryEntry | None:
    """The session's summary, or None if the conversation has no main transcript."""
    if (stored := conversation.metadata.get(_MAIN)) is None:
        return None
    # A fork has the metadata of its source.
    is_own = name_for(stored["session_id"]) == conversation.id
    return {
        "session_id": stored["session_id"] if is_own else conversation.id,
        "mtime": int(conversation.updated_at.timestamp() * 1000),
        "data": stored["data"],
    }


def name_for(text: str) -> str:
    """The scope's name for a project key, or the id for a session: itself, if that is allowed."""
    if not isinstance(text, str):
        raise InvalidNameError(f"A key's parts must be strings, not {type(text).__name__}.")
    with suppress(InvalidNameError):
        if not text.startswith(_HASHED):
            return check_id(text)
    return _HASHED + digest(text)


def digest(value: object) -> str:
    """32 hex digits that stand for a JSON value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
