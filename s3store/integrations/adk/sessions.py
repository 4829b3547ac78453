"""ADK sessions as conversations, in a scope for each app and user."""

import asyncio
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from s3store import (
    Archive,
    Conversation,
    CorruptError,
    InvalidNameError,
    NotFoundError,
    StaleError,
    aio,
    codec,
)
from s3store.archive import as_archive
from s3store.collections.conversations import Conversations
from s3store.collections.tickets import Reading
from s3store.integrations.adk._appender import Appender, turn
from s3store.integrations.adk._forms import to_metadata, to_session
from s3store.integrations.adk._shared import Share, SharedState, after_commit

log = logging.getLogger("s3store")

_USERS_AT_ONCE = 8
"""More threads than this would keep the event loop waiting for the interpreter's lock."""


class AdkSessionService(BaseSessionService):
    """Keeps ADK's sessions, with their events and state, in an archive.

    Give it an archive or a URL; by default it opens the one in the settings. `uri` and `agents_dir`
    are what ADK passes to a class in `services.yaml`: the first is the URL, and the second unused.
    """

    def __init__(
        self,
        archive: Archive | str | os.PathLike[str] | None = None,
        *,
        uri: str | None = None,
        agents_dir: str | None = None,
    ) -> None:
        self.archive = as_archive(uri if archive is None else archive)

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        """Start a session. If the id is taken, raise `AlreadyExistsError` and change no state."""
        id, initial = (session_id or "").strip() or new_uuid(), codec.lenient(dict(state or {}))
        chats, shared = self._chats(app_name, user_id), self._shared(app_name, user_id)
        intents = await shared.intend(initial)
        readings = None if intents else await shared.read()
        try:
            conversation = await aio.call(
                chats.create, id, metadata=to_metadata(initial, get_time()) | intents
            )
        except StaleError as error:
            raise AlreadyExistsError(f"Session with id {id} already exists.") from error
        with after_commit(f"The session {id!r} was created"):
            await shared.apply(intents)
            values = await shared.finish(readings or await shared.read(), conversation)
        return to_session(app_name, user_id, conversation, values)

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        """The session with its events in the order of their commits, or None if there is none."""
        chats, shared = self._chats(app_name, user_id), self._shared(app_name, user_id)
        config = config or GetSessionConfig()
        count, since = config.num_recent_events, config.after_timestamp

        def read() -> tuple[Conversation | None, list[Event]]:
            try:
                # Timestamps need not be in order, so a filter by them must see every event.
                last = count if since is None else None
                conversation, messages = chats.read(session_id.strip(), last=last)
            except (NotFoundError, InvalidNameError):
                return None, []
            events = [m.data for m in messages if since is None or m.data["timestamp"] >= since]
            if count is not None:
                events = events[max(len(events) - count, 0) :]
            return conversation, [Event.model_validate(event) for event in events]

        (conversation, events), readings = await asyncio.gather(aio.call(read), shared.read())
        if conversation is None or not conversation.version:
            return None
        values = await shared.finish(readings, conversation)
        session = to_session(app_name, user_id, conversation, values)
        session.events = events
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        """The user's sessions, or every user's, without events and the least recently used first.

        A damaged record is logged and left out.
        """
        app = Share.of_app(self.archive, app_name)
        found: dict[str, tuple[list[Conversation], Mapping[str, Any]]] = {}
        names = await self.archive.aio.scope(app_name).scopes() if user_id is None else [user_id]
        users = iter(names)

        async def load_users() -> None:
            for user in users:
                found[user] = await self._sessions_of(app_name, user)

        def respond(shared: dict[str, Any]) -> ListSessionsResponse:
            sessions = [
                to_session(app_name, user, conversation, {**shared, **state})
                for user, (conversations, state) in found.items()
                for conversation in conversations
            ]
            sessions.sort(key=lambda s: (s.last_update_time, s.user_id, s.id))
            return ListSessionsResponse(sessions=sessions)

        loading = [asyncio.ensure_future(load_users()) for _ in range(_USERS_AT_ONCE)]
        try:
            reading, *_ = await asyncio.gather(_read_if_sound(app), *loading)
        finally:
            for task in loading:
                task.cancel()
        if reading is None:
            return await aio.call(respond, {})
        every = (conversation for some, _ in found.values() for conversation in some)
        unfinished = await aio.call(app.unfinished, reading, every)
        return await aio.call(respond, await app.finish(reading, unfinished))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Delete the session with its artifacts. `user:` artifacts and shared state stay."""
        chats = self._chats(app_name, user_id)
        with suppress(NotFoundError, InvalidNameError):
            if (conversation := await aio.call(chats.get, session_id.strip())).version:
                await self._shared(app_name, user_id).apply(conversation.metadata)
                await aio.call(chats.delete, conversation.id)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        """The state that the user's sessions share, without the prefix `user:`."""
        return (await Share.of_user(self.archive, app_name, user_id).read()).items

    async def append_event(self, session: Session, event: Event) -> Event:
        """Store the event and its change of state. A second delivery of it changes nothing.

        Raises `StaleSessionError` if someone else has written the session since it was loaded.
        """
        await self._append(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Like `append_event` for each of the events, but all or none of them are stored."""
        await self._append(session, events)
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> None:
        if whole := [event for event in events if not event.partial]:
            async with turn(session):
                appender = await Appender.of(self.archive, session)
                for event in await appender.append(session, whole):
                    await super().append_event(session, event)

    async def _sessions_of(
        self, app_name: str, user_id: str
    ) -> tuple[list[Conversation], Mapping[str, Any]]:
        """The user's sound sessions, and the user's state."""
        chats = self._chats(app_name, user_id)
        share = Share.of_user(self.archive, app_name, user_id)
        sessions, reading = await asyncio.gather(
            aio.call(lambda: [c for c in chats.iter(on_damage=_left_out) if c.version]),
            _read_if_sound(share),
        )
        if reading is None:
            return sessions, {}
        unfinished = await aio.call(share.unfinished, reading, sessions)
        return sessions, await share.finish(reading, unfinished)

    def _chats(self, app_name: str, user_id: str) -> Conversations:
        return self.archive.scope(app_name, user_id).conversations

    def _shared(self, app_name: str, user_id: str) -> SharedState:
        return SharedState.of(self.archive, app_name, user_id)


async def _read_if_sound(share: Share) -> Reading | None:
    try:
        return await share.read()
    except CorruptError as damage:
        _left_out(damage)
        return None


def _left_out(damage: CorruptError) -> None:
    log.warning("list_sessions left out a record. %s", damage)
