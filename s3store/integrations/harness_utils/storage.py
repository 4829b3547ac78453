"""The 17 methods that harness-utils calls on a backend, translated onto the collections."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

from s3store import CorruptError, InvalidValueError, Message, NotFoundError, Store
from s3store.archive import ArchiveLike, as_archive, at_once
from s3store.cache import Cache
from s3store.integrations.harness_utils.merge import (
    Document,
    Load,
    Merge,
    merge_conversation,
    merge_memory,
)

log = logging.getLogger("s3store")

_OWNERS_REMEMBERED = 4096
_LOADS_REMEMBERED = 1024
_VALUE = "value"
_EMPTY = {"harness-utils:empty": True}
"""Stands for a conversation that was saved as `{}`, unlike one that has only messages."""

_Place = tuple[str | None, str]
"""A conversation's id, None for a message that was never saved, and the message's id."""


class StoredMessage(NamedTuple):
    """A message's id, what `save_message` was given, and its parts by their ids."""

    id: str
    data: Document
    parts: dict[str, Document]


class _Caller(threading.local):
    """What one Python thread's earlier calls have told.

    A call about a part names no conversation, and a save does not say what was loaded.
    harness-utils also loads messages and parts one at a time, so they are read ahead and kept here.
    """

    def __init__(self) -> None:
        self.owners = Cache(_OWNERS_REMEMBERED)  # Message id -> conversation id.
        self.loaded = Cache(_LOADS_REMEMBERED)  # The `Load` that each save is merged against.
        # The parts of the messages that a restore has dropped, and may be about to save again.
        self.dropped: dict[tuple[str, str, str], Document] = {}
        self.forget_listing()

    def forget_listing(self) -> None:
        self.listed: dict[str, str] = {}  # Like `owners`, for all of the last listing.
        # Read ahead, and each handed out once.
        self.data: dict[_Place, Document] = {}
        self.part_ids: dict[_Place, list[str]] = {}
        self.parts: dict[_Place, Document] = {}

    def forget(self, place: _Place) -> None:
        for unread in (self.data, self.part_ids, self.parts):
            unread.pop(place, None)


class HarnessStorage:
    """A backend for `ConversationManager(storage=...)`, on an archive, a URL or the settings.

    Every call is durable when it returns. Loading something that is absent raises
    `FileNotFoundError`.
    """

    def __init__(self, archive: ArchiveLike = None) -> None:
        self.archive = as_archive(archive)
        self.messages = _Restorable(self._begin_restore)
        self._chats = self.archive.conversations
        self._loose = self._store("parts")  # The parts of messages that are in no conversation.
        self._caller = _Caller()
        # Each message's conversation, as any thread last named it.
        self._owners = Cache(_OWNERS_REMEMBERED)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.archive,)

    def save_conversation(self, conversation_id: str, data: Document) -> None:
        """Save the metadata, keeping what others have changed since this thread loaded it."""
        with self._merging(("conversation", conversation_id), data, merge_conversation) as merged:
            self._chats.extend(
                conversation_id, [], metadata=lambda stored: merged(_unmarked(stored)) or _EMPTY
            )

    def load_conversation(self, conversation_id: str) -> Document:
        """The metadata that `save_conversation` stored."""
        with _as_missing_file():
            conversation = self._chats.get(conversation_id)
        if not conversation.metadata and (conversation.message_count or not conversation.version):
            raise FileNotFoundError(f"The conversation {conversation_id!r} was never saved.")
        return self._loaded(("conversation", conversation_id), _unmarked(conversation.metadata))

    def save_message(self, conversation_id: str, message_id: str, data: Document) -> None:
        """Add a message, or replace the data of one that is there and keep its parts."""
        key = conversation_id, message_id, repr(timestamp(data))
        self.focus(conversation_id, message_id)
        if parts := self._caller.dropped.pop(key, None):
            self._chats.append(conversation_id, data, parts, id=message_id)
        else:
            self._chats.set_data(conversation_id, message_id, data)

    def load_message(self, conversation_id: str, message_id: str) -> Document:
        """The data that `save_message` stored, without the parts."""
        place = conversation_id, message_id
        if (data := self._caller.data.pop(place, None)) is None:
            self._caller.forget(place)
            with _as_missing_file():
                data = self._chats.message(conversation_id, message_id).data
        self._note_owner(conversation_id, message_id)
        return data

    def list_messages(self, conversation_id: str) -> list[str]:
        """The messages' ids in order. It reads all the messages, for the loads that follow."""
        caller = self._caller
        caller.forget_listing()
        caller.dropped.clear()
        messages = self._read_messages(conversation_id)
        for message in messages:
            place = conversation_id, message.id
            caller.listed[message.id] = conversation_id
            caller.data[place] = message.data
            caller.parts[place] = message.parts
            caller.part_ids[place] = sorted(caller.parts[place])
        return [message.id for message in messages]

    def read_messages(self, conversation_id: str) -> list[StoredMessage]:
        """The messages with their parts, by timestamp and then by first save."""
        messages = self._read_messages(conversation_id)
        for message in messages:
            self.focus(conversation_id, message.id)
        return messages

    def save_part(self, message_id: str, part_id: str, data: Document) -> None:
        """Add or replace a part, in the conversation where this thread last used the message."""

        def keep_loose(store: Store) -> None:
            store[message_id] = store.get(message_id, {}) | {part_id: data}

        conversation_id, _ = place = self._place(message_id)
        self._caller.forget(place)
        if conversation_id is None:
            self._loose.transact(keep_loose)
        else:
            with _as_missing_file():
                self._chats.set_part(conversation_id, message_id, part_id, data)

    def load_part(self, message_id: str, part_id: str) -> Document:
        """The part that `save_part` stored."""
        place = self._place(message_id)
        if part_id not in (parts := self._caller.parts.get(place, {})):
            parts = self._read_parts(place)
        if part_id not in parts:
            raise FileNotFoundError(f"The message {message_id!r} has no part {part_id!r}.")
        part: Document = parts.pop(part_id)
        return part

    def list_parts(self, message_id: str) -> list[str]:
        """The ids of the message's parts, sorted.

        It reads the parts too, because harness-utils takes any error of `load_part` for a lost one.
        """
        caller, place = self._caller, self._place(message_id)
        if place in caller.part_ids:
            return caller.part_ids.pop(place)
        if not caller.part_ids:
            caller.parts.clear()
        caller.parts[place] = self._read_parts(place)
        return sorted(caller.parts[place])

    def save_truncated_output(self, output_id: str, content: str) -> None:
        """Store a tool's whole output, as an output that no conversation owns."""
        self.archive.outputs.save(output_id, content)

    def load_truncated_output(self, output_id: str) -> str:
        """The text that `save_truncated_output` stored."""
        with _as_missing_file():
            return self.archive.outputs.get(output_id)

    def cleanup_old_outputs(self, retention_days: int) -> int:
        """Delete the scope's unowned outputs that are older than this, and return how many."""
        return self.archive.outputs.cleanup(timedelta(days=retention_days))

    def save_project_memory(self, project_id: str | None, data: Document) -> None:
        """Save the memory, keeping what others have changed since this thread loaded it."""
        with self._merging(("memory", project_id), data, merge_memory) as merged:
            self._store("memory", project_id).transact(
                lambda store: store.update({_VALUE: merged(store.get(_VALUE, {}))})
            )

    def load_project_memory(self, project_id: str | None) -> Document:
        """The project's memory, or `{}` if it has none."""
        data = self._store("memory", project_id).get(_VALUE, {})
        return self._loaded(("memory", project_id), data)

    def delete_project_memory(self, project_id: str | None) -> None:
        """Forget the project's memory, if it has any."""
        self._store("memory", project_id).clear()
        self._caller.loaded.discard(("memory", project_id))

    def save_snapshot(self, snapshot_id: str, data: Document) -> None:
        """Store a snapshot, in place of any with that id."""
        self._store("snapshot", snapshot_id)[_VALUE] = data

    def load_snapshot(self, snapshot_id: str) -> Document:
        """The snapshot that `save_snapshot` stored."""
        data: Document | None = self._store("snapshot", snapshot_id).get(_VALUE)
        if data is None:
            raise FileNotFoundError(f"There is no snapshot {snapshot_id!r}.")
        return data

    def delete_snapshot(self, snapshot_id: str) -> None:
        """Delete the snapshot, if it is there."""
        self._store("snapshot", snapshot_id).clear()

    def focus(self, conversation_id: str, message_id: str) -> None:
        """Send this thread's part calls to that conversation, and read the message afresh."""
        self._caller.forget((conversation_id, message_id))
        self._caller.forget((None, message_id))
        self._note_owner(conversation_id, message_id)

    def _begin_restore(self, conversation_id: str) -> None:
        """Fetch the conversation's parts, since a restore saves its messages again without them.

        They stay in the archive, for a restore that is interrupted or that goes forward again.
        """
        caller = self._caller
        caller.forget_listing()
        caller.loaded.discard(("conversation", conversation_id))  # A restore is not merged.
        self._chats.rewind(conversation_id, [])
        caller.dropped = {
            (conversation_id, message.id, repr(timestamp(message.data))): _parts(message)
            for message in self._chats.dropped(conversation_id)
        }

    def _note_owner(self, conversation_id: str, message_id: str) -> None:
        for owners in (self._caller.owners, self._owners):
            owners.put(message_id, conversation_id, 1)

    def _place(self, message_id: str) -> _Place:
        """Find a message's conversation. Part calls name none, and several may have that id."""
        caller = self._caller
        owner = caller.owners.get(message_id) or caller.listed.get(message_id)
        if owner or caller.parts.get((None, message_id)):
            return owner, message_id
        if owner := self._owners.get(message_id) or self._chats.locate(message_id):
            self._owners.put(message_id, owner, 1)
        return owner, message_id

    def _read_messages(self, conversation_id: str) -> list[StoredMessage]:
        try:
            messages, loose = at_once(
                self.archive, lambda: self._chats.messages(conversation_id), self._all_loose_parts
            )
        except NotFoundError:
            return []
        return [
            StoredMessage(message.id, message.data, loose.get(message.id, {}) | _parts(message))
            for message in sorted(messages, key=_order)
        ]

    def _all_loose_parts(self) -> dict[str, Document]:
        """The parts of unsaved messages. Damage to their store must not hide conversations."""
        try:
            return dict(self._loose.items())
        except CorruptError as damage:
            log.warning("Left out any parts that were saved before their messages. %s", damage)
            return {}

    def _read_parts(self, place: _Place) -> Document:
        conversation_id, message_id = place
        loose = self._loose if conversation_id is None else self._all_loose_parts()
        parts: Document = loose.get(message_id, {})
        if conversation_id is not None:
            with suppress(NotFoundError):
                parts |= _parts(self._chats.message(conversation_id, message_id))
        return parts

    def _loaded(self, key: tuple[str, str | None], data: Document) -> Document:
        self._caller.loaded.put(key, Load(data), 1)
        return data

    @contextmanager
    def _merging(
        self, key: tuple[str, str | None], data: Document, merge: Merge
    ) -> Iterator[Callable[[Document], Document]]:
        """Gives a function from the stored document to the one to store in its place."""
        if not isinstance(data, dict):
            raise InvalidValueError(f"data must be a dict, not {type(data).__name__}.")
        load: Load | None = self._caller.loaded.get(key)
        yield lambda theirs: load.apply(data, theirs, merge) if load else data
        if load:  # The caller may go on editing it.
            self._loaded(key, data)

    def _store(self, kind: str, id: str | None = None) -> Store:
        return self.archive.stores.reserved(store_name(kind, id))


class _Restorable:
    """Stands in for `storage.messages`, through which `restore_snapshot` drops messages.

    It does so with `if id in storage.messages: storage.messages[id] = {}`.
    """

    def __init__(self, drop: Callable[[str], None]) -> None:
        self._drop = drop

    def __contains__(self, conversation_id: object) -> bool:
        return True  # Also when it has no messages left: that restore may have been interrupted.

    def __setitem__(self, conversation_id: str, messages: Document) -> None:
        if messages:
            raise ValueError("Only {} can be assigned. Use save_message to add a message.")
        self._drop(conversation_id)


@contextmanager
def _as_missing_file() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise FileNotFoundError(str(error)) from None


def _unmarked(metadata: Document) -> Document:
    return {key: value for key, value in metadata.items() if key not in _EMPTY}


def _parts(message: Message) -> Document:
    return dict(zip(message.part_ids, message.parts, strict=True))


def store_name(kind: str, id: str | None) -> str:
    """The reserved store that holds one project's memory, one snapshot, or the loose parts."""
    return f"harness-utils/{kind}" + ("" if id is None else f"/{id}")


def timestamp(data: Any) -> Any:
    """The time that harness-utils gave a message, in milliseconds, or None."""
    metadata = data.get("metadata") if isinstance(data, dict) else None
    return metadata.get("timestamp") if isinstance(metadata, dict) else None


def _order(message: Message) -> tuple[bool, Any, str]:
    """By timestamp, where ties keep the order of first save. Without one, at time 0 and by id."""
    time = timestamp(message.data)
    if not time or time != time:  # Only NaN differs from itself.
        return False, 0, message.id
    return (False, time, "") if isinstance(time, int | float) else (True, str(time), "")
