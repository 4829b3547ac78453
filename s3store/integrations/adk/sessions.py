"""ADK sessions as conversations, in a scope for each app and user."""

import asyncio
from contextlib import suppress
from typing import Any

from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from s3store import (
    Conversation,
    InvalidNameError,
    NotFoundError,
    StaleError,
    aio,
    codec,
)
from s3store.archive import ArchiveLike, as_archive, one_call
from s3store.collections.conversations import Conversations
from s3store.integrations.adk._appender import Appender, turn
from s3store.integrations.adk._forms import to_metadata, to_session
from s3store.integrations.adk._listing import list_sessions
from s3store.integrations.adk._shared import Share, SharedState, after_commit
from s3store.names import check_id


class AdkSessionService(BaseSessionService):
    """Keeps ADK's sessions, with their events and state, in an archive.

    Give it an archive or a URL; by default it opens the one in the settings. `uri` and `agents_dir`
    are what ADK passes to a class in `services.yaml`: the first is the URL, and the second unused.
    """

    def __init__(
        self,
        archive: ArchiveLike = None,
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
        if not _storable(app_name, user_id, session_id := session_id.strip()):
            return None
        chats, shared = self._chats(app_name, user_id), self._shared(app_name, user_id)
        config = config or GetSessionConfig()
        count, since = config.num_recent_events, config.after_timestamp

        def read() -> tuple[Conversation | None, list[Event]]:
            try:
                # Timestamps need not be in order, so a filter by them must see every event.
                last = count if since is None else None
                conversation, messages = chats.read(session_id, last=last)
            except NotFoundError:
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
        if not _storable(app_name) or not (user_id is None or _storable(user_id)):
            return ListSessionsResponse()
        return await list_sessions(self.archive, app_name, user_id)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Delete the session with its artifacts. `user:` artifacts and shared state stay."""
        with suppress(NotFoundError, InvalidNameError):
            chats, id = self._chats(app_name, user_id), session_id.strip()
            with suppress(NotFoundError):  # The session may be in the trash.
                if not (conversation := await aio.call(chats.get, id)).version:
                    return
                await self._shared(app_name, user_id).apply(conversation.metadata)
            await aio.call(chats.delete, id)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        """The state that the user's sessions share, without the prefix `user:`."""
        if not _storable(app_name, user_id):
            return {}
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
            with one_call(self.archive):  # Also the wait for other tasks' appends.
                async with turn(session):
                    appender = await Appender.of(self.archive, session)
                    for event in await appender.append(session, whole):
                        await super().append_event(session, event)

    def _chats(self, app_name: str, user_id: str) -> Conversations:
        return self.archive.scope(app_name, user_id).conversations

    def _shared(self, app_name: str, user_id: str) -> SharedState:
        return SharedState.of(self.archive, app_name, user_id)


def _storable(*ids: str) -> bool:
    """Whether the archive takes these ids. If not, there is nothing to find under them."""
    with suppress(InvalidNameError):
        return all(map(check_id, ids))
    return False
