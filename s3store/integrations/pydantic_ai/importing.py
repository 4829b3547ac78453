"""Moving conversations in from any `ConversationStore`, or from files of Pydantic AI's JSON."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Unpack

from pydantic_ai import ModelMessagesTypeAdapter, ModelResponse
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord, ConversationStore

from s3store import ConfigError, InvalidValueError
from s3store.archive import ArchiveLike
from s3store.importing import ImportReport, Job, Location, Options, Record, Target, awaited
from s3store.integrations.pydantic_ai import _forms as forms
from s3store.integrations.pydantic_ai._history import History

_Content = tuple[ConversationRecord, list[ConversationEntry]]
"""A record, and the entries of all its branches, each after its parent."""


def import_from(
    source: ConversationStore | str | os.PathLike[str],
    archive: ArchiveLike = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import all of a store's conversations, with their branches, entry ids and revisions.

    The source may also be a JSON file, or a folder of `*.json` files. Each holds a `Conversation`,
    or else a list of messages, which takes the file's name as its id.
    """
    with Job(source, archive, **options) as job:
        readers: list[tuple[str, Callable[[], _Content]]]
        if location := job.location():
            readers = [(id, partial(_from_file, p, id)) for id, p in _files(location).items()]
        elif isinstance(source, ConversationStore):
            records = job.wait(source.read_records())
            readers = [(r.conversation_id, partial(_from_store, job, source, r)) for r in records]
        else:
            raise job.wrong_source("a ConversationStore, a JSON file or a folder of them")
        return job.run(Record("conversation", id, partial(_play, read)) for id, read in readers)


aimport_from = awaited(import_from)


def _play(read: Callable[[], _Content], target: Target) -> None:
    record, entries = read()
    chats, id = target.archive.conversations, record.conversation_id

    def write(record: ConversationRecord, *entries: ConversationEntry) -> None:
        history = History(chats, id)
        history.read()
        history.write(record, entries)

    for entry in entries:
        if target.step(entry.id, entry.parent_id, entry.message.timestamp or record.updated_at):
            write(ConversationRecord(conversation_id=id, head_id=entry.id), entry)
    details = forms.details_metadata(forms.details_of(record))
    if target.state("record", [record.revision, details], record.updated_at):
        write(record)
        chats.update(id, details)


def _from_store(job: Job, store: ConversationStore, record: ConversationRecord) -> _Content:
    # The store may have moved on since it was listed.
    record = job.wait(store.read_record(record.conversation_id)) or record
    lines = (job.wait(store.read_history(tip)) for tip in [*record.branches, record.head_id])
    return record, [*{entry.id: entry for line in lines for entry in line}.values()]


def _files(location: Location) -> dict[str, Path]:
    """The files at the location, by the ids of their conversations."""
    if location.form == "file":
        paths = [Path(location.where)]
    elif not (paths := sorted(location.folder("Pydantic AI's JSON files").glob("*.json"))):
        raise ConfigError(f"The folder {location.where} has no *.json files.")
    found: dict[str, Path] = {}
    for path in paths:
        id = path.stem
        with suppress(OSError, ValueError, LookupError, TypeError):  # `_from_file` reports damage.
            id = str(json.loads(path.read_bytes())["conversation_id"])
        if found.setdefault(id, path) != path:
            raise ConfigError(f"Both {found[id]} and {path} hold the conversation {id!r}.")
    return found


def _from_file(path: Path, id: str) -> _Content:
    text = path.read_bytes()
    match json.loads(text):
        case list(dumped):
            conversation = Conversation(messages=ModelMessagesTypeAdapter.validate_json(text))
            for message in conversation.messages:
                if isinstance(message, ModelResponse):
                    conversation.usage.incr(message.usage)
                    conversation.usage.requests += 1
        case {"messages": list(dumped)}:
            conversation = ConversationTypeAdapter.validate_json(text)
        case _:
            raise InvalidValueError(f"{path} holds neither a conversation nor a list of messages.")
    # A file has no ids, so each is a digest of the history so far, the same in every import.
    entries, head_id = [], None
    for message, data in zip(conversation.messages, dumped, strict=True):
        entry_id = _digest(json.dumps([head_id, data], sort_keys=True).encode())
        entries.append(ConversationEntry(id=entry_id, parent_id=head_id, message=message))
        head_id = entry_id
    record = ConversationRecord(
        conversation_id=id,
        head_id=head_id,
        usage=conversation.usage,
        deferred_tool_requests=conversation.deferred_tool_requests,
        revision=_digest(text),
        updated_at=datetime.fromtimestamp(path.stat().st_mtime, UTC),
    )
    return record, entries


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
