"""The 17 methods that harness-utils calls on a backend, translated onto the collections."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from os import PathLike
from typing import Any

from s3store import Archive, Message, NotFoundError, Store, codec
from s3store.archive import as_archive
from s3store.cache import Cache
from s3store.integrations.harness_utils.merge import Document, merge, merge_conversation

_OWNERS_REMEMBERED = 4096
_LOADS_REMEMBERED = 1024
_VALUE = "value"

_Place = tuple[str | None, str]
"""A conversation's id, None for a message that was never saved, and the message's id."""


class _Caller(threading.local):
    """What harness-utils leaves out of a call, and the same thread's earlier calls supply."""

    def __init__(self) -> None:
        self.owners = Cache(_OWNERS_REMEMBERED)  # Message id -> conversation id.
        self.loaded = Cache(_LOADS_REMEMBERED)  # The base of each merge, encoded.
        self.dropped: dict[tuple[str, str, str], Document] = {}  # Parts, during a restore.
        self.forget_listing()

    def forget_listing(self) -> None:
        self.listed: dict[str, str] = {}  # Like `owners`.
        # Read ahead, and each handed out once.
        self.data: dict[_Place, Document] = {}
        self.part_ids: dict[_Place, list[str]] = {}
        self.parts: dict[_Place, Document] = {}

    def forget(self, place: _Place) -> None:
        for unread in (self.data, self.part_ids, self.parts):
            unread.pop(place, None)


class HarnessStorage:
    """For `ConversationManager(storage=...)`. Every call is durable when it returns."""

    def __init__(self, archive: Archive | str | PathLike[str] | None = None) -> None:
        self.archive = as_archive(archive)
        self.messages = _Restorable(self._begin_restore)
        self._chats = self.archive.conversations
        self._loose = self._store("parts")  # Of messages that no conversation had.
        self._caller = _Caller()
        self._owners = Cache(_OWNERS_REMEMBERED)  # As any thread last named them.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.archive,)

    def save_conversation(self, conversation_id: str, data: Document) -> None:
        """Merged with whatever others have saved since this thread loaded it."""
        with self._merging(("conversation", conversation_id), data, merge_conversation) as merged:
            self._chats.extend(conversation_id, [], metadata=merged)

    def load_conversation(self, conversation_id: str) -> Document:
        with _as_missing_file():
            conversation = self._chats.get(conversation_id)
        if not conversation.metadata and (conversation.message_count or not conversation.version):
            raise FileNotFoundError(f"The conversation {conversation_id!r} was never saved.")
        return self._loaded(("conversation", conversation_id), conversation.metadata)

    def save_message(self, conversation_id: str, message_id: str, data: Document) -> None:
        key = conversation_id, message_id, repr(_timestamp(data))
        self.note_written(conversation_id, message_id)
        if parts := self._caller.dropped.pop(key, None):
            self._chats.append(conversation_id, data, parts, id=message_id)
        else:
            self._chats.set_data(conversation_id, message_id, data)

    def load_message(self, conversation_id: str, message_id: str) -> Document:
        place = conversation_id, message_id
        if (data := self._caller.data.pop(place, None)) is None:
            self._caller.forget(place)
            with _as_missing_file():
                data = self._chats.message(conversation_id, message_id).data
        self._name(conversation_id, message_id)
        return data

    def list_messages(self, conversation_id: str) -> list[str]:
        """Reads the whole conversation, for the loads that follow."""
        caller = self._caller
        caller.forget_listing()
        caller.dropped.clear()
        with ThreadPoolExecutor(1) as pool:
            scan = pool.submit(self._loose.items)
            try:
                messages = sorted(self._chats.messages(conversation_id), key=_order)
            except NotFoundError:
                return []
        loose = dict(scan.result())
        for message in messages:
            place = conversation_id, message.id
            caller.listed[message.id] = conversation_id
            caller.data[place] = message.data
            caller.parts[place] = loose.get(message.id, {}) | _parts(message)
            caller.part_ids[place] = sorted(caller.parts[place])
        return [message.id for message in messages]

    def save_part(self, message_id: str, part_id: str, data: Document) -> None:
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
        place = self._place(message_id)
        if part_id not in (parts := self._caller.parts.get(place, {})):
            parts = self._read_parts(place)
        if part_id not in parts:
            raise FileNotFoundError(f"The message {message_id!r} has no part {part_id!r}.")
        part: Document = parts.pop(part_id)
        return part

    def list_parts(self, message_id: str) -> list[str]:
        """Reads the bodies too: harness-utils takes any error of `load_part` for a lost part."""
        caller, place = self._caller, self._place(message_id)
        if place in caller.part_ids:
            return caller.part_ids.pop(place)
        if not caller.part_ids:
            caller.parts.clear()
        caller.parts[place] = self._read_parts(place)
        return sorted(caller.parts[place])

    def save_truncated_output(self, output_id: str, content: str) -> None:
        self.archive.outputs.save(output_id, content)

    def load_truncated_output(self, output_id: str) -> str:
        with _as_missing_file():
            return self.archive.outputs.get(output_id)

    def cleanup_old_outputs(self, retention_days: int) -> int:
        return self.archive.outputs.cleanup(timedelta(days=retention_days))

    def save_project_memory(self, project_id: str | None, data: Document) -> None:
        """Merged with whatever others have saved since this thread loaded it."""
        with self._merging(("memory", project_id), data, merge) as merged:
            self._store("memory", project_id).transact(
                lambda store: store.update({_VALUE: merged(store.get(_VALUE, {}))})
            )

    def load_project_memory(self, project_id: str | None) -> Document:
        data = self._store("memory", project_id).get(_VALUE, {})
        return self._loaded(("memory", project_id), data)

    def delete_project_memory(self, project_id: str | None) -> None:
        self._store("memory", project_id).clear()
        self._caller.loaded.discard(("memory", project_id))

    def save_snapshot(self, snapshot_id: str, data: Document) -> None:
        self._store("snapshot", snapshot_id)[_VALUE] = data

    def load_snapshot(self, snapshot_id: str) -> Document:
        data: Document | None = self._store("snapshot", snapshot_id).get(_VALUE)
        if data is None:
            raise FileNotFoundError(f"There is no snapshot {snapshot_id!r}.")
        return data

    def delete_snapshot(self, snapshot_id: str) -> None:
        self._store("snapshot", snapshot_id).clear()

    def note_written(self, conversation_id: str, message_id: str) -> None:
        """Send this thread's part calls to that conversation, and read the message afresh."""
        self._caller.forget((conversation_id, message_id))
        self._caller.forget((None, message_id))
        self._name(conversation_id, message_id)

    def _begin_restore(self, conversation_id: str) -> None:
        """A restore saves the messages again without their parts, so have those at hand.

        They stay in the archive, for a restore that is interrupted or that goes forward again.
        """
        caller = self._caller
        caller.forget_listing()
        caller.loaded.discard(("conversation", conversation_id))  # A restore is not merged.
        self._chats.rewind(conversation_id, [])
        caller.dropped = {
            (conversation_id, message.id, repr(_timestamp(message.data))): _parts(message)
            for message in self._chats.dropped(conversation_id)
        }

    def _name(self, conversation_id: str, message_id: str) -> None:
        for owners in (self._caller.owners, self._owners):
            owners.put(message_id, conversation_id, 1)

    def _place(self, message_id: str) -> _Place:
        """Part calls name no conversation, and a message's id may be in use in several."""
        caller = self._caller
        owner = caller.owners.get(message_id) or caller.listed.get(message_id)
        if owner or caller.parts.get((None, message_id)):
            return owner, message_id
        if owner := self._owners.get(message_id) or self._chats.locate(message_id):
            self._owners.put(message_id, owner, 1)
        return owner, message_id

    def _read_parts(self, place: _Place) -> Document:
        conversation_id, message_id = place
        parts: Document = self._loose.get(message_id, {})
        if conversation_id is not None:
            with suppress(NotFoundError):
                parts |= _parts(self._chats.message(conversation_id, message_id))
        return parts

    def _loaded(self, key: tuple[str, str | None], data: Document) -> Document:
        self._caller.loaded.put(key, codec.dumps(data, "data"), 1)
        return data

    @contextmanager
    def _merging(
        self,
        key: tuple[str, str | None],
        data: Document,
        merge: Callable[[Document, Document, Document], Document],
    ) -> Iterator[Callable[[Document], Document]]:
        """Gives a function from the stored document to the one to store in its place."""
        base, mine = self._caller.loaded.get(key), codec.dumps(data, "data")
        yield lambda theirs: merge(codec.loads(base), codec.loads(mine), theirs) if base else data
        if base:
            self._caller.loaded.put(key, mine, 1)

    def _store(self, kind: str, id: str | None = None) -> Store:
        suffix = "" if id is None else f"/{id}"
        return self.archive.stores.reserved(f"harness-utils/{kind}{suffix}")


class _Restorable:
    """`restore_snapshot` drops messages only by `if id in storage.messages: ...[id] = {}`."""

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


def _parts(message: Message) -> Document:
    return dict(zip(message.part_ids, message.parts, strict=True))


def _timestamp(data: Any) -> Any:
    metadata = data.get("metadata") if isinstance(data, dict) else None
    return metadata.get("timestamp") if isinstance(metadata, dict) else None


def _order(message: Message) -> tuple[int, Any]:
    """By timestamp, else by id. The sort is stable, so ties keep the order of first save."""
    if (time := _timestamp(message.data)) is None:
        return 0, message.id
    return (1, time) if isinstance(time, int | float) else (2, str(time))
