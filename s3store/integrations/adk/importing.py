"""Moving sessions, shared state and files in from any of ADK's services."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from google.adk.artifacts import BaseArtifactService, FileArtifactService
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session, State
from google.adk.sessions.sqlite_session_service import SqliteSessionService

from s3store import ConfigError, InvalidValueError, codec
from s3store.archive import ArchiveLike
from s3store.importing import (
    Database,
    ImportReport,
    Job,
    Location,
    Options,
    Record,
    Target,
    awaited,
)
from s3store.integrations.adk._forms import to_message, to_metadata
from s3store.integrations.adk._shared import Share
from s3store.integrations.adk.artifacts import REWOUND, AdkArtifactService
from s3store.readable.adk import STATE_STORE, USER_FILES, USER_PREFIX, under

_Owner = tuple[str, str]
"""An app's name and a user's id."""


def import_from(
    source: BaseSessionService | FileArtifactService | str | os.PathLike[str],
    archive: ArchiveLike = None,
    *,
    artifacts: BaseArtifactService | None = None,
    apps: Iterable[str] | None = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import a session service with its `app:` and `user:` state, and the files in `artifacts`.

    The source may also be a `FileArtifactService` or its folder, a SQLite file, a PostgreSQL URL,
    or the `.adk` folder of `adk web`. `apps` narrows the import to those names. It is needed for a
    service that keeps its sessions neither in memory nor in a SQL database.

    >>> import asyncio
    >>> old = InMemorySessionService()
    >>> _ = asyncio.run(old.create_session(app_name="shop", user_id="ann", state={"user:a": 1}))
    >>> import_from(old, "memory://").counts
    {'conversation': 1, 'reserved': 1}
    """
    with Job(source, archive, **options) as job:
        sessions, files = _opened(job, source)
        wanted = None if apps is None else {apps} if isinstance(apps, str) else set(apps)
        return job.run(_Source(job, sessions, artifacts or files).records(wanted))


aimport_from = awaited(import_from)


def _opened(job: Job, source: Any) -> tuple[BaseSessionService | None, BaseArtifactService | None]:
    if isinstance(source, BaseSessionService):
        return source, None
    if isinstance(source, FileArtifactService):
        return None, source
    if not (location := job.location()):
        raise job.wrong_source("a session service (with any other service as artifacts=) or a path")
    if location.form != "folder":
        return _in_database(job.database(location)), None
    folder = Path(location.where)
    folder = folder / ".adk" if (folder / ".adk").is_dir() else folder
    roots = [root for root in (folder / "artifacts", folder) if (root / "apps").is_dir()]
    file = Location("file", str(folder / "session.db"))
    if not (roots or os.path.isfile(file.where)):
        raise ConfigError(f"{folder} has neither ADK's session.db nor its artifacts.")
    sessions = _in_database(job.database(file)) if os.path.isfile(file.where) else None
    return sessions, FileArtifactService(roots[0]) if roots else None


def _in_database(database: Database) -> BaseSessionService:
    tables = database.tables("sessions of ADK", "user_states")
    if database.path and "adk_internal_metadata" not in tables:
        columns = database.select("SELECT name FROM pragma_table_info('events')")
        if ("event_data",) in columns:
            return SqliteSessionService(database.path)
    from google.adk.sessions import DatabaseSessionService

    return DatabaseSessionService(db_engine=database.engine())


class _Source:
    """A session service and an artifact service, either of which may be absent."""

    def __init__(
        self, job: Job, sessions: BaseSessionService | None, files: BaseArtifactService | None
    ) -> None:
        self._wait, self._sessions, self._files = job.wait, sessions, files

    def records(self, apps: set[str] | None) -> list[Record]:
        """A record for each session, each shared state, and each user's own files."""
        records: dict[object, Record] = {}

        def add(kind: str, id: str, scope: tuple[str, ...], play: Any, *args: Any) -> None:
            records[kind, id, scope] = Record(kind, id, partial(play, *args), scope)

        places = {*self._session_ids(apps), *self._owners_of_files()}
        for app, user, id in sorted(p for p in places if apps is None or p[0] in apps):
            if self._sessions and ("reserved", STATE_STORE, (app, user)) not in records:
                add("reserved", STATE_STORE, (app, user), self._user_state, (app, user))
            if self._sessions and id:
                add("reserved", STATE_STORE, (app,), self._app_state, (app, user), id)
            if self._files:
                inside, name = USER_FILES
                add("conversation", name, (app, user, inside), self._save_files, (app, user), None)
            if id:
                add("conversation", id, (app, user), self._session, (app, user), id)
        for app, values in self._app_states().items():
            if (apps is None or app in apps) and ("reserved", STATE_STORE, (app,)) not in records:
                add("reserved", STATE_STORE, (app,), self._state_without_sessions, app, values)
        return [*records.values()]

    def _session_ids(self, apps: set[str] | None) -> Iterable[tuple[str, str, str]]:
        """The app, user and id of each session. A user who has only state has the id ""."""
        source: Any = self._sessions
        if source is None:
            return ()
        # ADK's interface cannot list apps, nor the users who have no session left.
        if isinstance(source, InMemorySessionService):
            places = [(a, u, "") for a, users in source.user_state.items() for u in users]
            by_app = source.sessions.items()
            return places + [(a, u, id) for a, users in by_app for u in users for id in users[u]]
        if database := self._database():
            query = "SELECT app_name, user_id, id FROM sessions UNION "
            query += "SELECT app_name, user_id, '' FROM user_states"
            return [(a, u, id) for a, u, id in self._wait(Database.select_from(database, query))]
        if apps is None:
            raise InvalidValueError(f"{type(source).__name__} cannot list its apps. Give apps=.")
        found = [(self._wait(source.list_sessions(app_name=app))).sessions for app in apps]
        return [(s.app_name, s.user_id, s.id) for sessions in found for s in sessions]

    def _app_states(self) -> dict[str, Any]:
        """The state of each app, as a dict or as JSON, where the service's own storage tells it."""
        if isinstance(self._sessions, InMemorySessionService):
            return self._sessions.app_state
        if database := self._database():
            query = "SELECT app_name, state FROM app_states"
            return dict(self._wait(Database.select_from(database, query)))
        return {}

    def _database(self) -> Any:
        """The engine or the file of a service that keeps its sessions in SQL; else None."""
        source = self._sessions
        found = getattr(source, "db_engine", None) or getattr(source, "_db_path", None)
        return None if found == ":memory:" else found

    def _owners_of_files(self) -> Iterator[tuple[str, str, str]]:
        if isinstance(self._files, FileArtifactService):
            for user in filter(Path.is_dir, self._files.root_dir.glob("apps/*/users/*")):
                ids = [folder.parent.name for folder in user.glob("sessions/*/artifacts")]
                yield from ((user.parent.parent.name, user.name, id) for id in ["", *ids])

    def _get(self, owner: _Owner, id: str) -> Session | None:
        if self._sessions is None:
            return None
        return self._wait(
            self._sessions.get_session(app_name=owner[0], user_id=owner[1], session_id=id)
        )

    def _session(self, owner: _Owner, id: str, target: Target) -> None:
        if session := self._get(owner, id):
            # The events' changes of state are not applied again: the source has their sum.
            target.messages([(to_message(event), event.timestamp) for event in session.events])
            metadata = to_metadata(session.state, session.last_update_time)
            if target.state("state", metadata, session.last_update_time):
                target.archive.scope(*owner).conversations.extend(id, [], metadata=metadata)
        self._save_files(owner, id, target)

    def _app_state(self, owner: _Owner, id: str, target: Target) -> None:
        """ADK shows an app's state only as part of a session's."""
        assert self._sessions
        listed = self._wait(self._sessions.list_sessions(app_name=owner[0], user_id=owner[1]))
        if session := self._get(owner, id) or next(iter(listed.sessions), None):
            share, prefix = Share.of_app(target.archive, owner[0]), State.APP_PREFIX
            self._share(target, share, prefix, under(prefix, session.state), listed.sessions)

    def _state_without_sessions(self, app: str, state: Any, target: Target) -> None:
        values = json.loads(state) if isinstance(state, str) else state
        self._share(target, Share.of_app(target.archive, app), State.APP_PREFIX, values, [])

    def _user_state(self, owner: _Owner, target: Target) -> None:
        assert self._sessions
        ids, prefix = {"app_name": owner[0], "user_id": owner[1]}, State.USER_PREFIX
        sessions = (self._wait(self._sessions.list_sessions(**ids))).sessions
        try:
            values = self._wait(self._sessions.get_user_state(**ids))
        except NotImplementedError:
            session = self._get(owner, sessions[-1].id) if sessions else None
            values = under(prefix, session.state) if session else {}
        self._share(target, Share.of_user(target.archive, *owner), prefix, values, sessions)

    def _save_files(self, owner: _Owner, id: str | None, target: Target) -> None:
        """Save each version of the session's files, or else of the user's."""
        if (source := self._files) is None:
            return
        ids: dict[str, Any] = {"app_name": owner[0], "user_id": owner[1], "session_id": id}
        ours = AdkArtifactService(target.archive)

        def saved_times(file: dict[str, Any]) -> list[float] | None:
            return [v.create_time for v in self._wait(ours.list_artifact_versions(**file))] or None

        for filename in self._wait(source.list_artifact_keys(**ids)):
            if filename.startswith(USER_PREFIX) == (id is not None):
                continue
            file = ids | {"filename": filename}
            versions = {v.version: v for v in self._wait(source.list_artifact_versions(**file))}
            times = [version.create_time for version in versions.values()]
            here = partial(saved_times, file)
            if not (times and target.item(filename, times, min(times), here)):
                continue
            present = here() or []
            if present and not any(abs(time - times[0]) < 1e-3 for time in present):
                # The source has deleted the file, and begun it anew.
                self._wait(ours.delete_artifact(**file))
                present = []
            for number in range(len(present), max(versions) + 1):
                # A version that the source lacks, or hides after a rewind, still takes its number.
                part = self._wait(source.load_artifact(**file, version=number)) or REWOUND
                metadata = versions[number].custom_metadata if number in versions else None
                if number in versions:
                    target.at(versions[number].create_time)
                self._wait(ours.save_artifact(**file, artifact=part, custom_metadata=metadata))

    def _share(
        self,
        target: Target,
        share: Share,
        prefix: str,
        values: dict[str, Any],
        sessions: list[Session],
    ) -> None:
        """Write the keys of an app's or a user's state that are due. ADK keeps no time for them."""
        time = max((session.last_update_time for session in sessions), default=None)
        present = self._wait(share.read()).items

        def here(key: str) -> list[Any] | None:
            return [present[key]] if key in present else None

        due = {k: v for k, v in values.items() if target.item(k, [v], time, partial(here, k))}
        delta = codec.lenient({prefix + key: value for key, value in due.items()})
        self._wait(share.apply(self._wait(share.intend(delta, confirm=None))))
        present.update(due)
