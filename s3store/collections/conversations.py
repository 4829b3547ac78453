"""Conversations: messages in the order of their commits, with parts and metadata."""

import builtins
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple, NotRequired

from s3store import codec, names
from s3store.collections import _slices, kinds, tables
from s3store.collections._base import Prepared, check_count, check_metadata, check_version
from s3store.collections._moments import MESSAGES, Moment
from s3store.collections._pages import BATCH, ByRecency, every
from s3store.collections._strands import snapshot_messages
from s3store.collections._transaction import ITEMS, LAYOUTS
from s3store.collections.artifacts import Artifacts, artifact_slices, copy_artifacts
from s3store.collections.kinds import PinnedJournal, Rows, columns, json_text
from s3store.collections.outputs import copy_outputs, output_rows, output_slices
from s3store.collections.policy import Policy
from s3store.collections.stores import Store
from s3store.collections.workspaces.owned import (
    verify_workspace,
    workspace_copier,
    workspace_rows,
    workspace_slices,
)
from s3store.collections.writer import Revision, Writer
from s3store.errors import ConflictError, CorruptError, InvalidValueError, NotFoundError
from s3store.journal import forms, kept, recency, trash
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form, Many, Time
from s3store.journal.layer import Row
from s3store.journal.lease import LeaseBlock
from s3store.journal.section import Section
from s3store.journal.view import View
from s3store.names import Id
from s3store.readable import Messages, ReadableMessage, translate
from s3store.units import moment

_MESSAGES = kept.declare(MESSAGES, kept.Rule(stamps=("version", "created"), minted_keys=True))
_METADATA = "metadata"
_EXPORT_BATCH = 500
_WINDOW = 8192
_REWIND = "rewind"  # The reason for which dropped messages are kept.
_DROPPED = "dropped"  # The section in which format 1 keeps them.


class _Facts(Fields):
    created: Time
    version: NotRequired[Count]


class _StoredMessage(Fields):
    version: Count
    created: Time
    data: Any
    parts: Many[Any]
    part_ids: NotRequired[Many[str]]


_MESSAGE = Form("a message", _StoredMessage)

Parts = Sequence[Any] | Mapping[str, Any]
"""A list, whose parts get the ids "0", "1"..., or a mapping from ids to parts."""

MetadataChange = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]]
"""Keys to set, or a function from the present metadata to all of the new.

The function runs inside the commit, again after a lost race, and must not use the archive.
"""

Fold = Mapping[str, Callable[[Any, list[str]], Any]]
"""For each of some metadata keys, a function of its value or None, and the ids of new messages."""


@dataclass(frozen=True, slots=True)
class NewMessage:
    """A message to store. Without an `id` it gets a new one; a known `id` replaces in place."""

    data: Any
    parts: Parts = ()
    id: Id | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """A stored message. `part_ids` has the id of each of its `parts`.

    Attributes:
        conversation_version: The version that the last write of this message gave the conversation.
    """

    id: str
    data: Any
    parts: list[Any]
    part_ids: list[str]
    created_at: datetime
    conversation_version: int


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation's metadata, size, version and times, without its messages.

    Attributes:
        version: Rises with each write. It is 0 while the conversation has only artifacts or
            outputs.
    """

    id: str
    metadata: dict[str, Any]
    message_count: int
    version: int
    created_at: datetime
    updated_at: datetime


class Transcript(NamedTuple):
    """A conversation and its messages, as of one commit."""

    conversation: Conversation
    messages: list[Message]


class Conversations(ByRecency[Conversation]):
    """The conversations of an archive: `archive.conversations`.

    >>> import s3store
    >>> chats = s3store.open("memory://conversations").conversations
    >>> _ = chats.append("c1", {"role": "user", "content": "Hello"})
    >>> reply = chats.append("c1", {"role": "assistant", "content": "Hi"}, id="reply")
    >>> [message.data["content"] for message in chats.messages("c1")]
    ['Hello', 'Hi']
    >>> chats.messages("c1", last=1) == [reply]
    True

    Each write to messages or metadata can be guarded, by `if_version=` or by `writer=`, which takes
    a `Writer`. It then raises `StaleError` if someone else has written. A read raises
    `NotFoundError` if there is no such conversation.
    """

    kind = "conversations"

    def append(
        self,
        conversation_id: Id,
        data: Any,
        parts: Parts = (),
        *,
        id: Id | None = None,
        metadata: MetadataChange | None = None,
        if_version: int | None = None,
        writer: Writer | None = None,
    ) -> Message:
        """Add a message, creating the conversation if need be. A known `id` replaces in place.

        `data` is any storable value. `parts` are further values that `set_part` can replace one by
        one: a list, or a mapping from ids to parts. `metadata` changes the conversation's metadata
        in the same commit, as `update` does.
        """
        messages = [NewMessage(data, parts, id)]
        return self.extend(
            conversation_id, messages, metadata=metadata, if_version=if_version, writer=writer
        )[0]

    def extend(
        self,
        conversation_id: Id,
        messages: Iterable[Any],
        *,
        metadata: MetadataChange | None = None,
        if_version: int | None = None,
        if_new: bool = False,
        writer: Writer | None = None,
        fold: Fold | None = None,
    ) -> builtins.list[Message]:
        """Add messages, each a `NewMessage` or just its data, in one commit.

        With `if_new`, an id that is already there raises `ConflictError`, and nothing is written.
        `fold` is for metadata that sums up the messages, such as a count. It maps a key to a
        function. That gets the key's value, or None, and the ids that this commit adds, and returns
        the key's new value.
        """
        return self._write(
            conversation_id, messages, metadata, if_version, writer, if_new=if_new, fold=fold
        )

    def replace(
        self,
        conversation_id: Id,
        messages: Iterable[Any],
        *,
        metadata: MetadataChange | None = None,
        if_version: int | None = None,
        writer: Writer | None = None,
        prefix: str = "",
    ) -> builtins.list[Message]:
        """Put these messages in place of all others. Artifacts and outputs stay.

        With `prefix`, only the messages whose ids start with it go, and these come after the rest.
        """
        _check_prefix(prefix)

        def take_out(draft: Draft) -> None:
            if prefix:
                ids = [row.key for row in draft[_MESSAGES].starting_with(prefix)]
                draft[_MESSAGES].look_up(ids, values=False)
                for id in ids:
                    draft[_MESSAGES].delete(id)
            else:
                draft[_MESSAGES].clear()

        return self._write(
            conversation_id, messages, metadata, if_version, writer, take_out, keeps_times=True
        )

    def rewind(
        self,
        conversation_id: Id,
        messages: Iterable[Any],
        *,
        metadata: MetadataChange | None = None,
        if_version: int | None = None,
        writer: Writer | None = None,
        after: Id | None = None,
    ) -> builtins.list[Message]:
        """Like `replace`, but the messages that were there stay readable through `dropped`.

        With `after`, that message and those before it stay in place.
        """
        key = None if after is None else names.check_id(after, "message id")

        def take_out(draft: Draft) -> None:
            start = _find(draft, key, Section.find).position + 1 if key else 0
            kept.set_aside(draft, _MESSAGES, _REWIND, start)

        return self._write(conversation_id, messages, metadata, if_version, writer, take_out)

    def dropped(self, conversation_id: Id) -> builtins.list[Message]:
        """Each distinct message that `rewind` has taken out, in the order of their removal."""

        def reader(view: View) -> builtins.list[Message]:
            view.require()
            head = view.address.head
            found = [(row.key.partition(":")[2], row.value) for row in view[_DROPPED].rows()]
            found += [(e.key, forms.dump(head, e.value)) for e in kept.entries(view, _REWIND)]
            # A message may have been dropped in both formats. Its last time counts.
            distinct: dict[tuple[str, bytes], Row] = {}
            for id, value in reversed(found):
                content = _MESSAGE.load_tree(head, value) | {"version": 0, "created": 0}
                distinct.setdefault((id, forms.dump(head, content)), Row(0, id, len(value), value))
            return _messages(head, reversed(distinct.values()))

        return self._journal(conversation_id).read(reader)

    def messages(
        self,
        conversation_id: Id,
        *,
        last: int | None = None,
        first: int | None = None,
        before: Id | None = None,
        after: Id | None = None,
        prefix: str = "",
    ) -> builtins.list[Message]:
        """The conversation's messages, oldest first.

        `after` and `before` are ids of messages, and keep only those between them. `first` or
        `last` keeps only so many from that end. `prefix` keeps those whose ids start with it.
        """
        window = _window(last, first, before, after, prefix)
        journal = self._journal(conversation_id)
        return _messages(journal.address.head, journal.read(window))

    def read(
        self,
        conversation_id: Id,
        *,
        last: int | Callable[[Conversation], int] | None = None,
        writer: Writer | None = None,
    ) -> Transcript:
        """The conversation and its messages as of one commit, as `get` and `messages` give them.

        `last` is a number of messages, or a function from the `Conversation` to that number.
        """
        if not callable(last):
            _window(last, None, None, None)  # Refuse a bad `last` before any request.

        def reader(view: View) -> Transcript:
            conversation = self._load(view)
            window = _window(last(conversation) if callable(last) else last, None, None, None)
            return Transcript(conversation, _messages(view.address.head, window(view)))

        return self._read(conversation_id, reader, writer)

    def message(self, conversation_id: Id, id: Id) -> Message:
        """The message with that id. Raises `NotFoundError` if the conversation has none."""
        key = names.check_id(id, "message id")
        return self._journal(conversation_id).read(
            lambda v: _message(v, _find(v, key, Section.get))
        )

    def locate(self, message_id: Id) -> str | None:
        """The id of the most recently written conversation with that message, if any has it.

        There is no index, so this reads conversations, newest first, until it finds one.
        """
        key = names.check_id(message_id, "message id")

        def holder(view: View) -> str | None:
            return view.id if view[_MESSAGES].find(key) else None

        found = recency.recent(self._engine, self._scope, self.kind, holder, batch=BATCH)
        return next(filter(None, every(found, None)), None)

    def set_data(
        self,
        conversation_id: Id,
        message_id: Id,
        data: Any,
        *,
        if_version: int | None = None,
        writer: Writer | None = None,
    ) -> Message:
        """Like `append` under an id, but a message that is there already keeps its parts."""
        key = names.check_id(message_id, "message id")
        new = self._prepare(NewMessage(data, id=key))
        check_count("if_version", if_version)

        def change(draft: Draft) -> Message:
            message = new
            if row := draft[_MESSAGES].get(key):
                given = codec.loads(new.value)["data"]
                message = self._prepare(dataclasses.replace(_message(draft, row), data=given))
            return _message(draft, _store(draft, message, _advance(draft, if_version)))

        return self._commit(conversation_id, change, writer)

    def set_part(
        self,
        conversation_id: Id,
        message_id: Id,
        part_id: Id,
        part: Any,
        *,
        if_version: int | None = None,
        writer: Writer | None = None,
    ) -> Message:
        """Replace the message's part of that id, or else add it after the others."""
        key = names.check_id(message_id, "message id")
        part_id = names.check_id(part_id, "part id")
        encoded = self._encode(part=part)
        check_count("if_version", if_version)

        def change(draft: Draft) -> Message:
            old = _message(draft, _find(draft, key, Section.get))
            parts = dict(zip(old.part_ids, old.parts, strict=True))
            parts[part_id] = codec.loads(encoded)["part"]
            message = self._prepare(NewMessage(old.data, parts, key))
            return _message(draft, _store(draft, message, _advance(draft, if_version)))

        return self._commit(conversation_id, change, writer)

    def pop(
        self,
        conversation_id: Id,
        id: Id | None = None,
        *,
        check: Callable[[Message], object] | None = None,
        if_version: int | None = None,
        writer: Writer | None = None,
    ) -> Message | None:
        """Remove and return the message of that id, or the last; None if there are none.

        Given an id, it also deletes what `rewind` took out under that id, and reaches the trash.
        If `check(message)` raises, the message stays. It runs inside the commit, again after a
        lost race, and must not use the archive.
        """
        key = None if id is None else names.check_id(id, "message id")
        check_count("if_version", if_version)

        def change(draft: Draft) -> Message | None:
            draft.require(or_trash=key is not None)
            check_version(draft.address, draft.facts.get("version", 0), if_version)
            if key is not None:
                return trash.delete_within(draft, partial(delete, key=key), or_older=True)[0]
            row = next(iter(draft[_MESSAGES].last(1)), None)
            return row and take(draft, row)

        def delete(draft: Draft, key: str) -> Message:
            if dropped := _forget_dropped(draft, key):
                return take(draft, draft[_MESSAGES].get(key) or dropped)
            return take(draft, _find(draft, key, Section.get))

        def take(draft: Draft, row: Row) -> Message:
            if check:
                check(_message(draft, row))
            if not draft[_MESSAGES].delete(row.key):
                return _message(draft, row)
            version = _advance(draft, None)
            return dataclasses.replace(_message(draft, row), conversation_version=version)

        return self._commit(conversation_id, change, writer)

    def create(
        self, conversation_id: Id, *, metadata: Mapping[str, Any] | None = None
    ) -> Conversation:
        """Make a conversation that has no messages yet.

        Raises `ConflictError` if it exists, unless all that it has so far is artifacts or outputs.
        """
        return self.update(conversation_id, check_metadata(metadata), if_version=0)

    def update(
        self,
        conversation_id: Id,
        metadata: MetadataChange,
        *,
        if_version: int | None = None,
        writer: Writer | None = None,
    ) -> Conversation:
        """Set the given keys of the conversation's metadata, and keep the rest.

        `metadata` may instead be a function from the present metadata to all of the new. It runs
        inside the commit, again after a lost race, and must not use the archive.
        """
        edit = self._metadata_edit(metadata)
        check_count("if_version", if_version)

        def change(draft: Draft) -> Conversation:
            if if_version != 0:
                draft.require()
            _advance(draft, if_version)
            edit(draft)
            return _conversation(draft, draft.written)

        return self._commit(conversation_id, change, writer)

    def get(self, conversation_id: Id, *, writer: Writer | None = None) -> Conversation:
        """The conversation's metadata, version and times, without its messages."""
        return self._read(conversation_id, self._load, writer)

    def store(self, conversation_id: Id) -> Store:
        """The store that the conversation owns: it is forked, held, expired and deleted with it.

        This makes no request. A write to the store leaves the conversation's version as it is.
        """
        return Store(self._journal(conversation_id))

    def fork(
        self,
        conversation_id: Id,
        new_id: Id,
        *,
        at: Id | None = None,
        workspace: bool = True,
        messages: Iterable[Any] = (),
        metadata: MetadataChange | None = None,
    ) -> Conversation:
        """Copy the conversation up to and including message `at`, with all that it owns.

        The workspace and the artifacts come as they were until the next message was added: the
        artifacts as far as those versions were kept. If that state of the workspace was pruned,
        this raises `NotFoundError`, unless `workspace` is false, which leaves the workspace out.

        `messages` and `metadata` are written to the copy in the same commit, as by `extend`.
        """
        target = self._journal(new_id)
        prepared, edit = self._prepare_all(messages), self._metadata_edit(metadata)
        key = None if at is None else names.check_id(at, "message id")

        def reader(source: View) -> Conversation:
            source.require()
            when = Moment(source, key)
            head, messages = source.address.head, source[_MESSAGES].rows(0, when.stop)
            positions = [row.position for row in messages]
            copy_workspace = workspace_copier(source, when, positions) if workspace else None
            whole = {name: source[name].rows() for name in (_METADATA, ITEMS, LAYOUTS)}

            def change(draft: Draft) -> Conversation:
                if draft.facts:
                    raise ConflictError(f"The {draft.address} exists. Fork under another id.")
                copy_artifacts(source, draft, when, positions)
                copy_outputs(source, draft)
                if copy_workspace:
                    copy_workspace(draft)
                version = _advance(draft, None)
                for row in messages:
                    restamped = _MESSAGE.load_tree(head, row.value) | {"version": version}
                    draft[_MESSAGES].append(row.key, forms.dump(head, restamped))
                for name, rows in whole.items():
                    for row in rows:
                        forms.VALUE.load_tree(head, row.value)  # Damage is not copied.
                        draft[name].append(row.key, row.value)
                for message in prepared:
                    _store(draft, message, version)
                edit(draft)
                return _conversation(draft, draft.written)

            return target.commit(change)

        return self._journal(conversation_id).read(reader)

    def delete(self, conversation_id: Id, *, if_version: int | None = None) -> None:
        """Delete the conversation with all that it owns, in one commit, also from the trash."""
        check_count("if_version", if_version)
        self._delete(conversation_id, if_version)

    def lease(self, conversation_id: Id, *, wait: float | None = None) -> LeaseBlock:
        """A `with` block during which nobody else can write to the conversation.

        It waits up to `wait` seconds for another holder, by default the setting `lease_wait`, and
        then raises `LeasedError`.
        """
        return LeaseBlock(self._journal(conversation_id), wait)

    def _load(self, view: View) -> Conversation:
        view.require()
        return _conversation(view, view.head.written)

    def _revision(self, view: View, line: str) -> Revision:
        if not line:
            return self._version(view)
        row = view[_METADATA].get(line)
        return hashlib.sha256(row.value).hexdigest()[:16] if row else 0

    def _write(
        self,
        conversation_id: Id,
        messages: Iterable[Any],
        metadata: MetadataChange | None,
        if_version: int | None,
        writer: Writer | None,
        take_out: Callable[[Draft], None] | None = None,
        *,
        keeps_times: bool = False,
        if_new: bool = False,
        fold: Fold | None = None,
    ) -> builtins.list[Message]:
        check_count("if_version", if_version)
        prepared = self._prepare_all(messages)
        given = [message.id for message in prepared if not message.minted]
        edit, folds = self._metadata_edit(metadata), check_metadata(fold, "fold")

        def change(draft: Draft) -> builtins.list[Row]:
            version = _advance(draft, if_version)
            edit(draft)
            if take_out:
                take_out(draft)
            draft[_MESSAGES].look_up(given)
            known = dict.fromkeys(filter(draft[_MESSAGES].get, given))
            if if_new and known:
                raise ConflictError(f"The {draft.address} has a message {next(iter(known))!r}.")
            if folds:
                self._fold(draft, folds, [*{m.id: None for m in prepared if m.id not in known}])
            earlier = None
            # A hold keeps no copy of a message that comes back unchanged, so its time stays.
            if keeps_times and draft.hold:
                earlier = View(draft.head, draft.segments)[_MESSAGES]
                earlier.look_up(given)
            return [_store(draft, message, version, earlier) for message in prepared]

        rows = self._commit(conversation_id, change, writer)
        return _messages(self._scope.address(self.kind, conversation_id).head, rows)

    def _prepare_all(self, messages: Iterable[Any]) -> builtins.list[Prepared]:
        if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
            raise InvalidValueError("messages must be a list of messages. Use append for one.")
        return [self._prepare(message) for message in messages]

    def _prepare(self, message: Any) -> Prepared:
        if isinstance(message, Message):
            parts = dict(zip(message.part_ids, message.parts, strict=True))
            message = NewMessage(message.data, parts, message.id)
        elif not isinstance(message, NewMessage):
            message = NewMessage(message)
        fields = {"data": message.data, "parts": message.parts}
        if isinstance(message.parts, Mapping):
            fields["parts"] = [*message.parts.values()]
            ids = [names.check_id(id, "part id") for id in message.parts]
            if len({*ids}) < len(ids):
                raise InvalidValueError("Two parts have one id: an int stands for its digits.")
            if ids != [*map(str, range(len(ids)))]:
                fields["part_ids"] = ids
        elif isinstance(message.parts, builtins.list | tuple):
            fields["parts"] = [*message.parts]
        else:
            raise InvalidValueError("parts must be a list, or a mapping from ids to parts.")
        return self._prepared(message.id, "message id", fields)

    def _metadata_bytes(self, key: str, value: Any) -> bytes:
        return codec.dumps(value, f"metadata[{key!r}]", self._limit)

    def _fold(self, draft: Draft, folds: Fold, added: builtins.list[str]) -> None:
        section = draft[_METADATA]
        section.look_up(folds)
        for key, fold in folds.items():
            row = section.get(key)
            old = forms.VALUE.load(draft.address.head, row.value) if row else None
            new = self._metadata_bytes(key, fold(old, added))
            if not row or new != row.value:
                section.put(key, new)

    def _metadata_edit(self, metadata: MetadataChange | None) -> Callable[[Draft], None]:
        def encoded(values: Mapping[str, Any] | None) -> dict[str, bytes]:
            return {key: self._metadata_bytes(key, v) for key, v in check_metadata(values).items()}

        given = {} if callable(metadata) else encoded(metadata)

        def edit(draft: Draft) -> None:
            section, changes = draft[_METADATA], given
            if callable(metadata):
                old = {row.key: row.value for row in section.rows()}
                present = _metadata(draft)
                if (result := metadata(present)) is None:
                    raise InvalidValueError("The function must return the new metadata.")
                new = encoded(result)
                for key in old:
                    if key not in new:
                        section.delete(key)
                changes = {key: value for key, value in new.items() if value != old.get(key)}
            section.look_up(changes, values=False)
            for key, value in changes.items():
                section.put(key, value)

        return edit


def _advance(draft: Draft, if_version: int | None) -> int:
    """Give the conversation its next version, creating it if need be."""
    version = draft.facts.get("version", 0)
    check_version(draft.address, version, if_version)
    draft.facts.setdefault("created", draft.now())
    draft.facts["version"] = version = draft.next_version(version)
    return version


def _store(draft: Draft, message: Prepared, version: int, earlier: Section | None = None) -> Row:
    """Store a message that is encoded already, adding the version and time of this commit."""
    section = draft[_MESSAGES]
    old = None if message.minted else (earlier or section).get(message.id)
    created = _MESSAGE.load(draft.address.head, old.value)["created"] if old else draft.now()
    value = b'{"version":%d,"created":%.6f,%b' % (version, created, message.value[1:])
    return message._replace(value=value).write(section)


def _forget_dropped(draft: Draft, key: str) -> Row | None:
    """Delete each message with this id that `rewind` took out. Returns the last of them."""
    old = [row for row in draft[_DROPPED].rows() if row.key.partition(":")[2] == key]
    for row in old:
        draft[_DROPPED].delete(row.key)
    new = kept.forget(draft, _REWIND, _MESSAGES, key)
    values = [row.value for row in old] + [forms.dump(draft.address.head, e.value) for e in new]
    if not values:
        return None
    draft.wants_purge = True
    return Row(0, key, len(values[-1]), values[-1])


def _find(view: View, key: str, lookup: Callable[[Section, str], Row | None]) -> Row:
    view.require()
    if (row := lookup(view[_MESSAGES], key)) is None:
        raise NotFoundError(f"The {view.address} has no message {key!r}.")
    return row


def _check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str):
        raise InvalidValueError(f"prefix must be a string, not {type(prefix).__name__}.")


def _window(
    last: int | None, first: int | None, before: Id | None, after: Id | None, prefix: str = ""
) -> Callable[[View], list[Row]]:
    _check_prefix(prefix)
    check_count("last", last)
    check_count("first", first)
    if last is not None and first is not None:
        raise InvalidValueError("Give last or first, not both.")
    low, high = (None if id is None else names.check_id(id, "message id") for id in (after, before))

    def reader(view: View) -> list[Row]:
        view.require()
        section = view[_MESSAGES]
        start = _find(view, low, Section.find).position + 1 if low else 0
        stop = _find(view, high, Section.find).position if high else None
        if prefix:
            rows = section.starting_with(prefix, start, first)
            rows = [row for row in rows if stop is None or row.position < stop]
            return rows if last is None else rows[max(len(rows) - last, 0) :]
        if last is not None:
            return section.last(last, start, stop)
        return section.rows(start, stop) if first is None else section.first(first, start, stop)

    return reader


def _message(view: View, row: Row) -> Message:
    return _messages(view.address.head, [row])[0]


def _messages(head: str, rows: Iterable[Row]) -> list[Message]:
    """The messages in these rows of the conversation whose head has the key `head`."""
    messages = []
    for row in rows:
        fields = _MESSAGE.load(head, row.value)
        parts, ids = fields["parts"], fields.get("part_ids")
        if ids is None:
            ids = [*map(str, range(len(parts)))] if parts else []
        elif len(ids) != len(parts) or not all(ids):
            raise CorruptError(head, "a message's parts do not match their ids")
        created = moment(fields["created"])
        messages.append(Message(row.key, fields["data"], parts, ids, created, fields["version"]))
    return messages


def _metadata(view: View) -> dict[str, Any]:
    head = view.address.head
    return {row.key: forms.VALUE.load(head, row.value) for row in view[_METADATA].rows()}


def _conversation(view: View, updated: float) -> Conversation:
    return Conversation(
        id=view.id,
        metadata=_metadata(view),
        message_count=len(view[_MESSAGES]),
        version=view.facts.get("version", 0),
        created_at=moment(view.facts["created"]),
        updated_at=moment(updated),
    )


class ConversationMessages(Messages):
    """A conversation's messages in the plain form. A message's position is that of its row."""

    def __init__(self, view: View) -> None:
        self._head, self._section = view.address.head, view[_MESSAGES]
        # A section holds on to all that it has read, so each window of positions gets its own.
        self._window = lru_cache(2)(lambda number: view[_MESSAGES])

    def __len__(self) -> int:
        return len(self._section)

    def _positions(self) -> Sequence[int]:
        return self._section.positions()

    def _position_of(self, id: str) -> int | None:
        return row.position if (row := self._section.find(id)) else None

    def _first(self, count: int, start: int, stop: int | None) -> list[ReadableMessage]:
        return self._translated(self._window(start // _WINDOW).first(count, start, stop))

    def _last(self, count: int, stop: int | None) -> list[ReadableMessage]:
        section = self._window((self._section.end if stop is None else stop) // _WINDOW)
        return self._translated(section.last(count, 0, stop))

    def _with_ids(self, ids: set[str]) -> list[ReadableMessage]:
        self._section.look_up(ids)
        return self._translated(sorted(filter(None, map(self._section.get, ids))))

    def _translated(self, rows: Iterable[Row]) -> list[ReadableMessage]:
        found = []
        for row in rows:
            fields = _MESSAGE.load(self._head, row.value)
            found.append(message := translate(fields["data"], fields["parts"], row.key))
            message.position, message.created_at = row.position, moment(fields["created"])
            message.version = fields["version"]
        return found


@kinds.register
class ConversationKind(kinds.JournalKind):
    """Conversations, with their artifacts, outputs and workspaces, as upkeep sees them."""

    folder, name = Conversations.kind, "conversation"
    holdable = by_recency = has_messages = True
    table_names = (
        tables.CONVERSATIONS,
        tables.MESSAGES,
        tables.ARTIFACTS,
        tables.OUTPUTS,
        tables.FILES,
    )
    facts = _Facts

    def age_limit(self, policy: Policy, unfinished: bool) -> timedelta | None:
        """How long after its last write the policy lets a conversation expire."""
        return policy.conversations

    def messages(self, pinned: PinnedJournal, *, subgraphs: bool = False) -> Messages:
        """The conversation's messages. If it has none, those in Strands' snapshots in its store."""
        return ConversationMessages(pinned.view) or snapshot_messages(pinned.view)

    def slices(self, pinned: PinnedJournal) -> Iterator[tables.Slice]:
        """The conversation's own row, its messages, and its artifacts, outputs and files."""
        view, messages = pinned.view, self.messages(pinned)
        yield _slices.of_conversation(self.name, view, messages, lambda: _metadata(view))
        # A result takes the name of its tool from an earlier message, so the ranges are chained.
        ranges = tables.ranges(view, _MESSAGES, chained=True)
        yield from _slices.of_messages(self.name, view.id, messages, ranges)
        yield from artifact_slices(view)
        yield from output_slices(view, "conversation_id")
        yield from workspace_slices(view)

    def verify(self, view: View) -> None:
        """Raise `CorruptError` if the parts of the conversation's workspace do not fit together."""
        verify_workspace(view)

    def rows(self, pinned: PinnedJournal) -> Rows:
        """The rows that `export` writes for the conversation and all that it owns."""
        id, chats = pinned.view.id, Conversations._as_of(pinned)
        owner = {"conversation_id": id}
        yield "conversations", columns(chats.get(id), "metadata")
        position = start = 0
        while rows := pinned.view[_MESSAGES].first(_EXPORT_BATCH, start):
            for row in rows:
                fields = columns(_message(pinned.view, row), "data", "parts")
                yield "messages", owner | {"position": position} | fields
                position, start = position + 1, row.position + 1
        for message in chats.dropped(id):
            yield "dropped_messages", owner | columns(message, "data", "parts")
        for artifact in Artifacts._as_of(pinned).list(id):
            yield "artifacts", owner | columns(artifact, "metadata")
        for key, value in chats.store(id).items():
            yield "conversation_items", owner | {"key": key, "value": json_text(value)}
        yield from output_rows(pinned.view)
        yield from workspace_rows(pinned.view)
