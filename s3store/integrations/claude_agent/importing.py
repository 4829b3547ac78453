"""Moving sessions in from a folder of local transcripts, or from another `SessionStore`."""

import heapq
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from claude_agent_sdk import SessionKey, SessionStore

from s3store import ConfigError, InvalidValueError, NewMessage
from s3store.archive import ArchiveLike
from s3store.importing import ImportReport, Job, Options, Record, Target, awaited
from s3store.integrations.claude_agent._transcript import Transcript, digest, name_for
from s3store.units import utc_if_naive

_Transcripts = Iterator[tuple[SessionKey, list[Any]]]


class _Session(NamedTuple):
    key: SessionKey
    modified: float
    read: Callable[[SessionKey], _Transcripts]


def import_from(
    source: SessionStore | str | os.PathLike[str],
    archive: ArchiveLike = None,
    *,
    projects: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import sessions with their subagents, from local transcripts or from another store.

    A folder is `~/.claude`, its `projects`, or one project's folder in that. `projects` are the
    project keys to import. A store cannot list its own, so it needs them.
    """
    with Job(source, archive, **options) as job:
        wanted = [projects] if isinstance(projects, str) else projects and [*projects]
        if location := job.location():
            found = _in_folder(location.folder("Claude's transcripts, such as ~/.claude/projects"))
            sessions = [s for s in found if wanted is None or s.key["project_key"] in wanted]
        elif not hasattr(source, "list_sessions"):
            raise job.wrong_source("a folder, or a SessionStore that has list_sessions")
        elif wanted is None:
            raise InvalidValueError("A SessionStore cannot list its projects. Pass projects=.")
        else:
            sessions = [s for project in wanted for s in _in_store(job, source, project)]
        return job.run(map(_record, sessions))


aimport_from = awaited(import_from)


def _record(session: _Session) -> Record:
    def play(target: Target) -> None:
        lines = [
            _lines(Transcript(target.archive, key), entries, session.modified)
            for key, entries in session.read(session.key)
        ]
        # By time, a subagent's lines come where it was called. Each transcript keeps its own order.
        for time, transcript, message in heapq.merge(*lines, key=lambda line: line[0]):
            if target.step(message.id, message.data, time):
                transcript.append([message])

    project, id = name_for(session.key["project_key"]), name_for(session.key["session_id"])
    return Record("conversation", id, play, (project,))


def _lines(
    transcript: Transcript, entries: list[Any], modified: float
) -> Iterator[tuple[float, Transcript, NewMessage]]:
    """A transcript's messages with their times. Their ids are the same in every import.

    An entry that has no time gets that of the one before it.
    """
    seen: Counter[str] = Counter()
    messages = {}
    for entry in entries:
        seen[content := digest(entry)] += 1
        message = transcript.message(entry, f"{content}-{seen[content]}")
        messages[message.id] = message
    time = next(filter(None, map(_time, entries)), modified)
    for message in messages.values():
        time = _time(message.data) or time
        yield time, transcript, message


def _time(entry: Any) -> float | None:
    with suppress(KeyError, TypeError, ValueError):
        return utc_if_naive(datetime.fromisoformat(entry["timestamp"])).timestamp()
    return None


def _in_store(job: Job, store: Any, project: str) -> Iterator[_Session]:
    def read(main: SessionKey) -> _Transcripts:
        subpaths: list[str] = []
        with suppress(NotImplementedError):
            subpaths = job.wait(store.list_subkeys(main)) if hasattr(store, "list_subkeys") else []
        for key in main, *(_under(main, subpath) for subpath in subpaths):
            yield key, job.wait(store.load(key)) or []

    for found in job.wait(store.list_sessions(project)):
        key = SessionKey(project_key=project, session_id=found["session_id"])
        yield _Session(key, found["mtime"] / 1000, read)


def _in_folder(folder: Path) -> list[_Session]:
    # The folder of settings has `*.jsonl` files of its own, which are no transcripts.
    if (folder / "projects").is_dir():
        paths = sorted(folder.glob("projects/*/*.jsonl"))
    else:
        paths = sorted(folder.glob("*.jsonl")) or sorted(folder.glob("*/*.jsonl"))
    if not paths:
        raise ConfigError(f"The folder {folder} has no transcripts (PROJECT/SESSION.jsonl).")
    return [
        _Session(
            SessionKey(project_key=path.parent.name, session_id=path.stem),
            path.stat().st_mtime,
            partial(_read_files, path),
        )
        for path in paths
    ]


def _read_files(path: Path, main: SessionKey) -> _Transcripts:
    yield main, _read_lines(path)
    folder = path.with_suffix("")
    for file in sorted(folder.glob("subagents/**/*.jsonl")):
        entries = _read_lines(file)
        # The SDK gives a store this file as an entry, and passes over one that it cannot parse.
        with suppress(FileNotFoundError, ValueError, TypeError):
            about = json.loads(file.with_suffix(".meta.json").read_bytes())
            entries.append(about | {"type": "agent_metadata"})
        yield _under(main, file.relative_to(folder).with_suffix("").as_posix()), entries


def _read_lines(path: Path) -> list[Any]:
    entries = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entries.append(json.loads(line))
            except ValueError as error:
                # A last line without its end is still being written.
                if line.strip() and line.endswith(b"\n"):
                    raise InvalidValueError(f"Line {number} of {path} is not JSON.") from error
    return entries


def _under(main: SessionKey, subpath: str) -> SessionKey:
    return {**main, "subpath": subpath}
