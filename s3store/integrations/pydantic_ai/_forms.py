"""The stored form of a Pydantic AI conversation.

Its present history is the conversation's messages, and the branches that it left are the messages
that `rewind` took out. Pydantic AI's `ConversationRecord`, which "record" means in this package, is
in the conversation's metadata. The record's *details*, its title and the application's metadata,
have keys of their own there, because they change while the revision stays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ModelMessagesTypeAdapter, RunUsage
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord

from s3store import Conversation, Message, NewMessage

RECORD, PARENT = "pydantic_ai", "parent_entry_id"
_LENGTH = "message_count"
_DETAILS = {"title": "pydantic_ai/title", "metadata": "pydantic_ai/metadata"}
_RECORDS = TypeAdapter(ConversationRecord)


def to_messages(entries: Sequence[ConversationEntry]) -> list[NewMessage]:
    """Each entry as Pydantic AI's own JSON for its message, with the id of its parent."""
    dumped = ModelMessagesTypeAdapter.dump_python([e.message for e in entries], mode="json")
    pairs = zip(entries, dumped, strict=True)
    return [NewMessage(data | {PARENT: entry.parent_id}, id=entry.id) for entry, data in pairs]


def to_entries(messages: Sequence[Message], limit: int | None) -> list[ConversationEntry]:
    """The entries for the last `limit` of these successive messages."""
    start = 0 if limit is None else max(len(messages) - limit, 0)
    ids = [None, *(message.id for message in messages)][start:]
    loaded = ModelMessagesTypeAdapter.validate_python([m.data for m in messages[start:]])
    return [
        ConversationEntry(id=message.id, parent_id=parent_id, message=content)
        for message, parent_id, content in zip(messages[start:], ids, loaded, strict=False)
    ]


def record_metadata(record: ConversationRecord, message_count: int) -> dict[str, Any]:
    """The metadata that holds the record, but for its details."""
    dumped = _RECORDS.dump_python(record, mode="json", exclude={*_DETAILS})
    return {RECORD: dumped | {_LENGTH: message_count}}


def details_metadata(details: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata that holds these details: a title, the application's metadata, or both."""
    if unknown := details.keys() - _DETAILS.keys():
        raise NotImplementedError(f"s3store does not store a conversation's {min(unknown)!r}.")
    return {_DETAILS[name]: value for name, value in details.items()}


def details_of(record: ConversationRecord) -> dict[str, Any]:
    """The record's title and metadata, by name."""
    return {name: getattr(record, name) for name in _DETAILS}


def was_edited(conversation: Conversation) -> bool:
    """Whether `archive.conversations` has forked it, or added or removed messages, since a save."""
    if (stored := conversation.metadata.get(RECORD)) is None:
        return False
    saved = stored["conversation_id"], stored[_LENGTH]
    return saved != (conversation.id, conversation.message_count)


def to_record(conversation: Conversation, last: Sequence[Message] = ()) -> ConversationRecord:
    """The conversation's record. One that `was_edited` needs its `last` message, if it has any."""
    details = {name: conversation.metadata.get(key) for name, key in _DETAILS.items()}
    record = _RECORDS.validate_python(conversation.metadata[RECORD])
    record.title, record.metadata = details["title"], details["metadata"]
    if not was_edited(conversation):
        return record
    head_id = last[-1].id if last else None
    if head_id != record.head_id:
        record.deferred_tool_requests = None
    if conversation.id != record.conversation_id:
        record.forked_from, record.forked_at = record.conversation_id, head_id
        record.branches, record.branch_deferred_tool_requests = [], {}
        record.usage = record.usage if head_id == record.head_id else RunUsage()
    # A copy that was loaded before the edit must not be saved over it.
    revision = f"{record.revision}/{conversation.message_count}"
    return replace(record, conversation_id=conversation.id, head_id=head_id, revision=revision)
