"""Moving conversations in from any of the SDK's sessions."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any, Unpack

from agents.memory import Session, SQLiteSession, resolve_session_limit

from s3store import NewMessage
from s3store.archive import ArchiveLike
from s3store.importing import Database, ImportReport, Job, Options, Record, Target, Time, awaited
from s3store.integrations.openai_agents.session import as_json, unwrapped

_ALL = 2**31 - 1
_Opener = Callable[[], AbstractContextManager[Any]]


def import_from(
    source: Session | Iterable[Session] | str | os.PathLike[str],
    archive: ArchiveLike = None,
    **options: Unpack[Options],
) -> ImportReport:
    """Import a session, several sessions, or all those in a SQLite file or at a PostgreSQL URL.

    Of a wrapper such as `EncryptedSession`, the items are imported as its backend has them.

    >>> import asyncio
    >>> old = SQLiteSession("s1")
    >>> asyncio.run(old.add_items([{"role": "user", "content": "Hello"}]))
    >>> import_from(old, "memory://").counts
    {'conversation': 1}
    """
    with Job(source, archive, **options) as job:
        if location := job.location():
            openers = _in_database(job.database(location))
        else:
            given: list[Any] = [*source] if isinstance(source, Iterable) else [source]
            if not all(hasattr(session, "get_items") for session in given):
                raise job.wrong_source("a session, a list of sessions, a path or a URL")
            openers = [(session.session_id, partial(nullcontext, session)) for session in given]
        return job.run(Record("conversation", id, partial(_play, job, o)) for id, o in openers)


aimport_from = awaited(import_from)


def _in_database(database: Database) -> list[tuple[str, _Opener]]:
    database.tables("sessions of the OpenAI Agents SDK", "agent_messages")
    rows = database.select("SELECT DISTINCT session_id FROM agent_messages ORDER BY session_id")
    engine = None if database.path else database.engine()

    def opened(id: str) -> AbstractContextManager[Any]:
        if database.path:
            return closing(SQLiteSession(id, database.path))
        from agents.extensions.memory import SQLAlchemySession

        return nullcontext(SQLAlchemySession(id, engine=engine))  # type: ignore[arg-type]

    return [(id, partial(opened, id)) for (id,) in rows]


def _play(job: Job, opened: _Opener, target: Target) -> None:
    with opened() as given:
        session = unwrapped(given)
        # A limit in the session's settings would hide the items that have left the window.
        is_limited = resolve_session_limit(None, getattr(session, "session_settings", None))
        items = as_json(job.wait(session.get_items(None if is_limited is None else _ALL)))
        times = job.wait(_times(session))
    times += [None] * (len(items) - len(times))
    target.messages([(NewMessage(item), time) for item, time in zip(items, times, strict=False)])


async def _times(session: Any) -> list[Time]:
    """When each item was added. The SDK's SQL tables know, though its interface does not tell."""
    if hasattr(session, "messages_table") and os.path.isfile(session.db_path):
        database, table = session.db_path, session.messages_table
    elif hasattr(session, "engine") and hasattr(session, "_messages"):
        database, table = session.engine, session._messages.name
    else:
        return []
    query = f"SELECT created_at FROM {table} WHERE session_id = :id ORDER BY id"
    return [time for (time,) in await Database.select_from(database, query, id=session.session_id)]
