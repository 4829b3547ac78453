"""Moving sessions in from Strands' file and S3 session managers, and from any `Storage`."""

import copy
import heapq
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Unpack
from uuid import NAMESPACE_URL, uuid5

from strands.session import FileSessionManager, S3SessionManager
from strands.storage import LocalFileStorage, S3Storage, Storage
from strands.types.session import SessionAgent, SessionMessage

from s3store import ConfigError, InvalidValueError, NotFoundError
from s3store.archive import ArchiveLike
from s3store.importing import ImportReport, Job, Location, Options, Record, Target, Time, awaited
from s3store.integrations.strands._member import Member
from s3store.integrations.strands._places import session_of
from s3store.integrations.strands._private import internal_state, repaired
from s3store.integrations.strands.storage import StrandsStorage


def import_from(
    source: FileSessionManager | S3SessionManager | Storage | str | os.PathLike[str],
    archive: ArchiveLike = None,
    *,
    sessions: Iterable[str] | None = None,
    endpoint_url: str | None = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import all sessions in a folder or under `s3://bucket/prefix`, or only `sessions`.

    A session manager stands for the place where it keeps its sessions. Those of a file or S3
    manager go on under `StrandsSessionManager`. Those that a `SnapshotSessionManager` wrote to a
    `Storage` go on under that manager, with `StrandsStorage`. `endpoint_url` is the server of an
    `s3://` source, if it is not the archive's.
    """
    with Job(source, archive, **options) as job:
        manager: Any = source if isinstance(source, FileSessionManager | S3SessionManager) else None
        storage: Any = source if hasattr(source, "list") and hasattr(source, "read") else None
        if location := job.location():
            manager, storage = _opened(job, location, endpoint_url)
        elif not (manager or storage):
            raise job.wrong_source("a file or S3 session manager, a Storage, a path or a URL")
        ids = set(_names(manager, "", "session_") if manager else ())
        keys = defaultdict(list)
        for key in [
            k for a in ("context/", "session/") if storage for k in job.wait(storage.list(a))
        ]:
            if id := session_of(key):
                keys[id].append(key)
        if location and not (ids or keys):
            raise ConfigError(f"There are no sessions of Strands at {location.where}.")

        def play(id: str, target: Target) -> None:
            if id not in ids and id not in keys:
                raise NotFoundError("The source has no such session.")
            time = _play_session(manager, id, target) if id in ids else None
            _play_keys(job, storage, keys.get(id, []), time, target)

        wanted = [sessions] if isinstance(sessions, str) else sessions
        found = sorted({*ids, *keys} if wanted is None else set(wanted))
        return job.run(Record("conversation", id, partial(play, id)) for id in found)


aimport_from = awaited(import_from)


def _opened(job: Job, location: Location, endpoint_url: str | None) -> tuple[Any, Any]:
    """A session manager and a storage on the location."""

    def manager(kind: type, *args: Any, **kwargs: Any) -> Any:
        # A manager creates its session as it is built.
        reader = type(kind.__name__, (kind,), {"create_session": lambda self, session: session})
        return reader("s3store-import", *args, **kwargs)

    with warnings.catch_warnings(action="ignore"):  # They are about how the source was written.
        if location.form == "folder":
            return manager(FileSessionManager, location.where), LocalFileStorage(location.where)
        if location.form != "s3":
            raise InvalidValueError("The source must be a folder, or s3://bucket/prefix.")
        settings, (bucket, _, prefix) = job.archive.settings, location.where.partition("/")
        server = {"endpoint_url": endpoint_url or settings.endpoint_url}
        opened = manager(S3SessionManager, bucket, prefix, region_name=settings.region, **server)
    same_client: Any = SimpleNamespace(client=lambda *_, **__: opened.client)
    return opened, S3Storage(bucket, prefix=prefix, boto_session=same_client)


def _names(manager: Any, folder: str, start: str) -> list[str]:
    """The ids in the names of a folder's subfolders. Strands' interface lists nothing."""
    if isinstance(manager, FileSessionManager):
        found = [p.name for p in Path(manager.storage_dir, folder).glob(f"{start}*") if p.is_dir()]
    else:
        prefix = "/".join(filter(None, [manager.prefix.strip("/"), folder, start]))
        paginator = manager.client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=manager.bucket, Prefix=prefix, Delimiter="/")
        found = [
            p["Prefix"].split("/")[-2] for page in pages for p in page.get("CommonPrefixes", ())
        ]
    return sorted(name.removeprefix(start) for name in found)


def _play_session(manager: Any, id: str, target: Target) -> Time:
    """Write the session's agents and orchestrators. Returns when it was last written."""
    if (session := manager.read_session(id)) is None:
        raise NotFoundError("The source has its folder, but no session.json in it.")
    chats, folder = target.archive.conversations, f"session_{id}"
    if target.step(session.created_at, None, session.created_at):
        chats.extend(id, [])
    agents = [
        _Agent(id, agent, manager.list_messages(id, name), Member(chats, id, "agent", name))
        for name in _names(manager, f"{folder}/agents", "agent_")
        if (agent := manager.read_agent(id, name))
    ]
    for _, save in heapq.merge(*(agent.saves(target) for agent in agents), key=lambda s: s[0]):
        save()
    time: str = max([session.updated_at, *(agent.updated_at for agent in agents)])
    for name in _names(manager, f"{folder}/multi_agents", "multi_agent_"):
        state = manager.read_multi_agent(id, name)
        if state and target.state(["orchestrator", name], state, time):
            (member := Member(chats, id, "orchestrator", name)).load()
            member.note([], state)
            member.flush()
    return time


class _Agent:
    """One agent of a session, with all the messages that it has had."""

    def __init__(
        self, session_id: str, agent: SessionAgent, saved: list[SessionMessage], member: Member
    ) -> None:
        self._agent, self._saved, self._member = agent, saved, member
        self.updated_at = max([agent.updated_at, *(message.updated_at for message in saved)])
        self._messages: list[Any] = [message.to_message() for message in saved]
        for number, message in enumerate(self._messages):
            name = f"{session_id}/{agent.agent_id}/{number}"
            message.setdefault("tracking_id", str(uuid5(NAMESPACE_URL, name)))
        member.load()

    def saves(self, target: Target) -> Iterator[tuple[str, Callable[[], None]]]:
        """Each message's save and then the state's, with their times."""
        for number, saved in enumerate(self._saved):
            yield saved.created_at, partial(self._save_message, number, target)
        yield self.updated_at, partial(self._save_state, target)

    def _save_message(self, number: int, target: Target) -> None:
        message, time = self._messages[number], self._saved[number].created_at
        if target.step([self._agent.agent_id, number, time], message, time):
            # The last import may have stored a summary under the number that this message has.
            self._member.make_room(number, datetime.fromisoformat(time))
            self._member.reset_to({}, number)
            self._member.note([message], {})
            self._member.flush()

    def _save_state(self, target: Target) -> None:
        """Save what Strands would restore: the state, any summary, and the window's messages."""
        agent, managing = self._agent, self._agent.conversation_manager_state
        state = {"state": agent.state, **internal_state(agent)}
        state |= {"conversation_manager_state": managing} if managing else {}
        window = dict(list(enumerate(self._messages))[managing.get("removed_message_count", 0) :])
        if target.state(["agent", agent.agent_id], [state, self._messages], self.updated_at):
            summary = [managing["summary_message"]] if managing.get("summary_message") else []
            self._member.reset_to(window, len(self._messages))
            self._member.note(repaired(copy.deepcopy([*summary, *window.values()])), state)
            self._member.flush()


def _play_keys(job: Job, source: Any, keys: list[str], time: Time, target: Target) -> None:
    """Write a session's snapshots, then its offloaded context, which has no time of its own."""
    ours = StrandsStorage(target.archive)

    def here(key: str) -> bytes | None:
        return job.wait(ours.read(key))

    for key in sorted(keys, key=lambda key: (key.startswith("context/"), key)):
        if (data := job.wait(source.read(key))) is not None:
            time = _time_of_snapshot(data) if key.startswith("session/") else time
            if target.item(key, data, time, partial(here, key)):
                job.wait(ours.write(key, data))


def _time_of_snapshot(data: bytes) -> Time:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(data)["created_at"])
    return None
