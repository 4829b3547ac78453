"""A `ConversationManager` that several processes can share."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

from s3store import NewMessage, NotFoundError
from s3store.archive import ArchiveLike
from s3store.extras import MissingExtraError, requires
from s3store.integrations.harness_utils.merge import Document
from s3store.integrations.harness_utils.storage import HarnessStorage

if sys.version_info < (3, 12):  # On this Python, the extra installs nothing.
    raise MissingExtraError(
        "harness-utils needs Python 3.12 or newer. "
        'With that, in a checkout of s3store, run: pip install ".[harness-utils]"'
    )

with requires("harness-utils"):
    from harnessutils import ConversationManager
    from harnessutils.models.conversation import Conversation
    from harnessutils.models.message import Message
    from harnessutils.models.parts import Part, part_from_dict

log = logging.getLogger("s3store")


def conversation_manager(archive: ArchiveLike = None, **kwargs: Any) -> ConversationManager:
    """A `ConversationManager(**kwargs)` on an archive, a URL, or None for the settings.

    Its `add_message` and `restore_snapshot` are one commit each, and its `get_messages` always
    gives what is stored, whichever process wrote it.
    """
    return _SharedManager(HarnessStorage(archive), **kwargs)


class _SharedManager(ConversationManager):
    storage: HarnessStorage

    def add_message(self, conversation_id: str, message: Message) -> None:
        """Store the message, its parts and the conversation's new figures in one commit."""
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

        self.storage.focus(conversation_id, message.id)
        self.storage.archive.conversations.extend(conversation_id, [_new(message)], metadata=touch)
        if hooks and hooks.on_after_add_message:
            hooks.on_after_add_message(conversation_id, message)

    def get_messages(self, conversation_id: str) -> list[Message]:
        """The stored messages with their parts, as of one commit."""
        return [message for message, _ in self._load(conversation_id)]

    def prune_before_turn(self, conversation_id: str, *args: Any, **kwargs: Any) -> Document:
        """Prune as harness-utils does, and also store the summaries that it writes."""
        with self._editing(conversation_id) as editor:
            return editor.prune_before_turn(conversation_id, *args, **kwargs)

    def cleanup_stale_data(self, conversation_id: str, *args: Any, **kwargs: Any) -> Document:
        """Clean up as harness-utils does, but write only the parts that it changes."""
        with self._editing(conversation_id) as editor:
            return editor.cleanup_stale_data(conversation_id, *args, **kwargs)

    def restore_snapshot(self, snapshot_id: str) -> str:
        """Put the snapshot's messages, parts and metadata in place in one commit."""
        if (snapshot := self.snapshot_manager.get_snapshot(snapshot_id)) is None:
            raise FileNotFoundError(f"Snapshot {snapshot_id} not found")
        conversation_id, messages = snapshot.conversation_id, []
        for data in snapshot.messages:
            message = Message.from_dict(data)
            message.parts = [part_from_dict(part) for part in data.get("parts", [])]
            messages.append(_new(message))
            self.storage.focus(conversation_id, message.id)
        self.storage.archive.conversations.rewind(
            conversation_id, messages, metadata=lambda _: snapshot.conversation
        )
        return conversation_id

    def _load(self, conversation_id: str) -> list[tuple[Message, dict[str, Part]]]:
        """Each message, and its parts by their ids."""
        loaded = []
        for stored in self.storage.read_messages(conversation_id):
            message, parts = Message.from_dict(stored.data), {}
            for id in sorted(stored.parts):
                try:
                    parts[id] = part_from_dict(stored.parts[id])
                except (AttributeError, KeyError, TypeError):  # The stock manager skips it too.
                    log.warning("Skipped part %r of message %r: it is malformed.", id, stored.id)
            message.parts = [*parts.values()]
            loaded.append((message, parts))
        return loaded

    @contextmanager
    def _editing(self, conversation_id: str) -> Iterator[ConversationManager]:
        """A stock manager that edits messages in memory. The parts that it changed are then saved.

        Left to itself it would save every message again, even one that has since been removed.
        """
        loaded = self._load(conversation_id)
        parts = [(m.id, id, part) for m, by_id in loaded for id, part in by_id.items()]
        before = deepcopy([part.to_dict() for _, _, part in parts])
        yield _Editor(self, [message for message, _ in loaded])
        chats = self.storage.archive.conversations
        for (message_id, part_id, part), old in zip(parts, before, strict=True):
            if (new := part.to_dict()) != old:
                with suppress(NotFoundError):
                    chats.set_part(conversation_id, message_id, part_id, new)


class _Editor(ConversationManager):
    """Works on the messages that it is given, and stores only the conversation's metadata."""

    def __init__(self, manager: _SharedManager, messages: list[Message]) -> None:
        storage: Any = SimpleNamespace(
            load_conversation=manager.storage.load_conversation,
            save_conversation=manager.storage.save_conversation,
            save_message=lambda *_: None,
            save_part=lambda *_: None,
        )
        super().__init__(storage, manager.config)
        self._given = messages

    def get_messages(self, conversation_id: str) -> list[Message]:
        return self._given


def _new(message: Message) -> NewMessage:
    parts = {f"{index:04d}": part.to_dict() for index, part in enumerate(message.parts)}
    return NewMessage(message.to_dict(), parts, message.id)
