"""Moving conversations, outputs and project memory in from a backend of harness-utils."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from s3store import ConfigError, NewMessage
from s3store.archive import ArchiveLike
from s3store.extras import requires
from s3store.importing import ImportReport, Job, Options, Record, Target, awaited
from s3store.integrations.harness_utils.merge import Document
from s3store.integrations.harness_utils.storage import HarnessStorage, store_name, timestamp

_Found = Mapping[str, float | None]
"""Ids, each with the time of its last write if that is known."""


def import_from(
    source: Any,
    archive: ArchiveLike = None,
    *,
    conversations: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    projects: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import a storage backend, or the folder of a `FilesystemStorage`.

    The interface of a backend lists nothing, so one that is not harness-utils' own needs the ids of
    its `conversations`, truncated `outputs` and `projects`. Given any, only those are imported.
    """
    with Job(source, archive, **options) as job:
        if location := job.location():
            source = _in_folder(location.folder("a FilesystemStorage"))
        if not hasattr(source, "load_conversation"):
            raise job.wrong_source("a storage backend or a folder")
        found, given = _listed(source), (conversations, outputs, projects)
        if given != (None, None, None):
            found = [
                {id: times.get(id) for id in ([ids] if isinstance(ids, str) else ids or ())}
                for ids, times in zip(given, found or [{}, {}, {}], strict=True)
            ]
        elif not found:
            raise job.wrong_source("given with conversations=, or be harness-utils' own")
        chats, texts, memories = (some.items() for some in found)
        return job.run(
            [
                *(Record("conversation", i, partial(_chat, source, i, t)) for i, t in chats),
                *(Record("output", i, partial(_output, source, i, t)) for i, t in texts),
                *(
                    Record("reserved", store_name("memory", i), partial(_memory, source, i, t))
                    for i, t in memories
                ),
            ]
        )


aimport_from = awaited(import_from)


def _in_folder(folder: Path) -> Any:
    with requires("harness-utils"):
        from harnessutils.config import StorageConfig
        from harnessutils.storage.filesystem import FilesystemStorage

    if not (folder / "conversations").is_dir():
        raise ConfigError(f"{folder} is no storage of harness-utils: it has no conversations/.")
    # The class creates any of its folders that is missing.
    reader = type("Reader", (FilesystemStorage,), {"_ensure_directories": lambda self: None})
    return reader(StorageConfig(base_path=folder))


def _listed(source: Any) -> list[_Found]:
    """The conversations, outputs and projects in harness-utils' own backends."""

    def files(folder: Path, pattern: str) -> _Found:
        paths, ending = sorted(filter(Path.is_file, folder.glob(pattern))), pattern.strip("*/")
        return {path.name.removesuffix(ending): os.path.getmtime(path) for path in paths}

    if hasattr(source, "conversations_dir"):
        return [
            files(source.conversations_dir, "*/*.json"),
            files(source.outputs_dir, "*"),
            files(source.memory_dir, "*.json"),
        ]
    if hasattr(source, "truncated_outputs"):
        outputs = {id: time for id, (_, time) in source.truncated_outputs.items()}
        return [dict.fromkeys(source.conversations), outputs, dict.fromkeys(source._project_memory)]
    return []


def _chat(source: Any, id: str, saved: float | None, target: Target) -> None:
    document, ours = source.load_conversation(id), HarnessStorage(target.archive)
    updated = _seconds(document.get("updated")) or saved
    created = _seconds(document.get("created")) or updated
    if target.step(document.get("created"), None, created):
        ours.save_conversation(id, document)
    messages = []
    for name in source.list_messages(id):
        data = source.load_message(id, name)
        parts = {part: source.load_part(name, part) for part in source.list_parts(name)}
        messages.append((NewMessage(data, parts, name), _seconds(timestamp(data)) or created))
    target.messages(messages)
    if target.state("conversation", document, updated):
        ours.save_conversation(id, document)


def _output(source: Any, id: str, saved: float | None, target: Target) -> None:
    target.at(saved)
    HarnessStorage(target.archive).save_truncated_output(id, source.load_truncated_output(id))


def _memory(source: Any, id: str, saved: float | None, target: Target) -> None:
    """Each key of a project's memory is imported by itself, beside any that were set here."""
    ours = HarnessStorage(target.archive)

    def here(key: str) -> list[Any] | None:
        memory = ours.load_project_memory(id)
        return [memory[key]] if key in memory else None

    theirs: Document = source.load_project_memory(id)
    due = {k: v for k, v in theirs.items() if target.item(k, [v], saved, partial(here, k))}
    if due:
        ours.save_project_memory(id, ours.load_project_memory(id) | due)


def _seconds(milliseconds: Any) -> float | None:
    with suppress(TypeError):
        return float(milliseconds / 1000)
    return None
