"""Moving an agent's files in from any other backend of Deep Agents."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Unpack

from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import BackendProtocol, FileInfo

from s3store import ConfigError, InvalidValueError, NotFoundError, Workspace
from s3store.archive import ArchiveLike
from s3store.importing import ImportReport, Job, Options, Record, Target, Time, awaited
from s3store.names import Id

_BATCH_FILES, _BATCH_BYTES = 1000, 32 * 2**20


def import_from(
    source: BackendProtocol | str | os.PathLike[str],
    archive: ArchiveLike = None,
    conversation_id: Id | None = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import the files of a backend, or of a `FilesystemBackend`'s folder, into a workspace.

    >>> from s3store.integrations.deepagents import DeepAgentsBackend
    >>> old = DeepAgentsBackend("memory://", "old")
    >>> _ = old.write("/notes.md", "Draft")
    >>> import_from(old, "memory://", "c1").counts
    {'conversation': 1}
    """
    with Job(source, archive, **options) as job:
        if conversation_id is None:
            raise InvalidValueError("Name the conversation that is to own the files.")
        if isinstance(source, str | os.PathLike):
            if not os.path.isdir(source):
                raise ConfigError(f"There is no folder {os.fspath(source)!r}.")
            source = FilesystemBackend(os.fspath(source), virtual_mode=True)
        if not isinstance(source, BackendProtocol):
            raise job.wrong_source("a backend of Deep Agents, or a folder")
        play = partial(_play, source, conversation_id)
        return job.run([Record("conversation", conversation_id, play)])


aimport_from = awaited(import_from)


def _play(source: BackendProtocol, conversation_id: Id, target: Target) -> None:
    files = target.archive.workspaces.open(conversation_id)
    for batch in _batches(source):
        due = {}
        for response in source.download_files(list(batch)):
            if response.content is None:
                raise ConfigError(f"The source cannot give {response.path!r}: {response.error}.")
            path, sha256 = response.path.lstrip("/"), hashlib.sha256(response.content).hexdigest()
            here = partial(_checksum, files, path)
            if target.item(["file", path], sha256, _time(batch[response.path]), here):
                due[path] = response.content
        if due:
            files.write_many(due)


def _batches(source: BackendProtocol) -> Iterator[dict[str, FileInfo]]:
    """Every file by its path, oldest first, in groups that fit in memory."""
    batch: dict[str, FileInfo] = {}
    size = 0
    for info in sorted(_walk(source), key=lambda info: info.get("modified_at", "")):
        if batch and (len(batch) == _BATCH_FILES or size + info.get("size", 0) > _BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[info["path"]], size = info, size + info.get("size", 0)
    if batch:
        yield batch


def _walk(source: BackendProtocol) -> Iterator[FileInfo]:
    """Goes by `ls`, because a backend's `glob` leaves out names that start with a dot."""
    waiting, seen = ["/"], {"/", "/./"}
    while waiting:
        listing = source.ls(folder := waiting.pop())
        if listing.error:
            raise ConfigError(f"The source cannot list {folder!r}: {listing.error}")
        for info in listing.entries or ():
            is_git = ".git" in info["path"].lower().split("/")
            if not is_git and info["path"] not in seen:  # A link is listed as its target.
                seen.add(info["path"])
                if info.get("is_dir"):
                    waiting.append(info["path"])
                else:
                    yield info


def _time(info: FileInfo) -> Time:
    """A backend's time without a zone is local."""
    with suppress(ValueError):
        return datetime.fromisoformat(info.get("modified_at", "")).timestamp()
    return None


def _checksum(files: Workspace, path: str) -> str | None:
    with suppress(NotFoundError):
        info = files.info(path)
        return info.sha256 or info.kind
    return None
