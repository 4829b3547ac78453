"""Listing sessions, of however many users, without keeping the event loop waiting."""

import asyncio
import copy

from google.adk.sessions import Session
from google.adk.sessions.base_session_service import ListSessionsResponse

from s3store import Archive, CorruptError, aio
from s3store.archive import uncached
from s3store.collections.tickets import Intent, Reading
from s3store.errors import log_damage
from s3store.integrations.adk._forms import to_session
from s3store.integrations.adk._shared import Share

_USERS_AT_ONCE = 8
"""Many more threads than this would keep the event loop waiting for the interpreter's lock."""


async def list_sessions(
    archive: Archive, app_name: str, user_id: str | None
) -> ListSessionsResponse:
    """The sound sessions of that user or of all, with their state, in ADK's order."""
    app = Share.of_app(archive, app_name)
    if user_id is None:
        archive = uncached(archive)
        users = iter(await archive.aio.scope(app_name).scopes(on_damage=log_damage))
    else:
        users = iter([user_id])
    app_reading = asyncio.ensure_future(_read_if_sound(app))
    sessions: list[Session] = []
    unfinished: list[Intent] = []

    async def add(user_id: str) -> None:
        chats = archive.scope(app_name, user_id).conversations
        user = Share.of_user(archive, app_name, user_id)
        found, reading = await asyncio.gather(
            aio.call(lambda: [c for c in chats.iter(on_damage=log_damage) if c.version]),
            _read_if_sound(user),
        )
        state = await user.finish(reading, user.unfinished(reading, found)) if reading else {}
        if reading := await app_reading:
            unfinished.extend(app.unfinished(reading, found))
        built = await aio.call(lambda: [to_session(app_name, user_id, c, state) for c in found])
        sessions.extend(built)

    async def add_users() -> None:
        for user_id in users:
            await add(user_id)

    def respond(app_state: dict[str, object]) -> ListSessionsResponse:
        for session in sessions:
            session.state.update(copy.deepcopy(app_state))
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    tasks = [asyncio.ensure_future(add_users()) for _ in range(_USERS_AT_ONCE)]
    try:
        reading, *_ = await asyncio.gather(app_reading, *tasks)
    finally:
        for task in (app_reading, *tasks):  # One failure ends them all.
            task.cancel()
    return await aio.call(respond, await app.finish(reading, unfinished) if reading else {})


async def _read_if_sound(share: Share) -> Reading | None:
    try:
        return await share.read()
    except CorruptError as damage:
        log_damage(damage)
        return None
