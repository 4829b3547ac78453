"""A `ConversationManager` whose writes of many records are one commit."""

import sys
import time
from os import PathLike
from typing import Any

from s3store import Archive, NewMessage, OutcomeUnknownError
from s3store.extras import MissingExtraError, requires
from s3store.integrations.harness_utils.merge import Document
from s3store.integrations.harness_utils.storage import HarnessStorage

if sys.version_info < (3, 12):  # Where the extra installs nothing.
    raise MissingExtraError(
        "harness-utils needs Python 3.12 or newer. "
        'With that, in a checkout of s3store, run: pip install ".[harness-utils]"'
    )

with requires("harness-utils"):
    from harnessutils import ConversationManager
    from harnessutils.models.conversation import Conversation
    from harnessutils.models.message import Message
    from harnessutils.models.parts import part_from_dict


def conversation_manager(
    archive: Archive | str | PathLike[str] | None = None, **kwargs: Any
) -> ConversationManager:
    """A `ConversationManager(**kwargs)` whose `add_message` and `restore_snapshot` are atomic."""
    return _AtomicManager(HarnessStorage(archive), **kwargs)


class _AtomicManager(ConversationManager):
    storage: HarnessStorage

    def add_message(self, conversation_id: str, message: Message) -> None:
        hooks = self.message_hooks
        if hooks and hooks.on_before_add_message:
            message = hooks.on_before_add_message(conversation_id, message)
        now = int(time.time() * 1000)
        message.metadata.setdefault("timestamp", now)

        def touch(stored: Document) -> Document:
            if "id" not in stored:
                raise FileNotFoundError(
                    f"There is no conversation {conversation_id!r}. Call create_conversation."
                )
            conversation = Conversation.from_dict(stored)
            conversation.updated = now
            if message.tokens:
                conversation.update_velocity(message.tokens.total)
            return stored | conversation.to_dict()

        self.storage.note_written(conversation_id, message.id)
        chats = self.storage.archive.conversations
        try:
            chats.extend(conversation_id, [_new(message)], metadata=touch)
        except OutcomeUnknownError:
            self._message_cache.pop(conversation_id, None)
            raise
        # Only a cache that is already filled: a new one would pass for the whole conversation.
        if (cached := self._message_cache.get(conversation_id)) is not None:
            cached.append(message)
        if hooks and hooks.on_after_add_message:
            hooks.on_after_add_message(conversation_id, message)

    def restore_snapshot(self, snapshot_id: str) -> str:
        if (snapshot := self.snapshot_manager.get_snapshot(snapshot_id)) is None:
            raise FileNotFoundError(f"Snapshot {snapshot_id} not found")
        conversation_id, messages = snapshot.conversation_id, []
        for data in snapshot.messages:
            message = Message.from_dict(data)
            message.parts = [part_from_dict(part) for part in data.get("parts", [])]
            messages.append(_new(message))
            self.storage.note_written(conversation_id, message.id)
        self._message_cache.pop(conversation_id, None)
        self.storage.archive.conversations.rewind(
            conversation_id, messages, metadata=lambda _: snapshot.conversation
        )
        return conversation_id


def _new(message: Message) -> NewMessage:
    parts = {f"{index:04d}": part.to_dict() for index, part in enumerate(message.parts)}
    return NewMessage(message.to_dict(), parts, message.id)
