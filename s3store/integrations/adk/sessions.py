"""ADK sessions as conversations.

An event is a message, and the session's own state is the metadata under `state/`. The state that
an app's or a user's sessions share is a reserved store in that scope.
"""

import asyncio
import copy
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from s3store import (
    Archive,
    ConflictError,
    Conversation,
    InvalidNameError,
    NewMessage,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    aio,
    codec,
)
from s3store.archive import as_archive
from s3store.collections.conversations import Conversations

_OWN, _UPDATED, _SHARED = "state/", "last_update_time", "adk-state"
_SCOPED = (State.APP_PREFIX, State.USER_PREFIX, State.TEMP_PREFIX)
_MARKER = "s3store:"
_AUTH = "requested_auth_configs"


class AdkSessionService(BaseSessionService):
    """Appending to a `Session` that someone else has since written raises `StaleSessionError`."""

    def __init__(self, archive: Archive | str | os.PathLike[str] | None = None) -> None:
        self.archive = as_archive(archive)
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        id, initial = (session_id or "").strip() or new_uuid(), codec.lenient(dict(state or {}))
        shared = await self._shared(app_name, user_id)
        try:
            conversation = await aio.call(
                self._chats(app_name, user_id).create, id, metadata=_metadata(initial, get_time())
            )
        except ConflictError as error:
            raise AlreadyExistsError(f"Session with id {id} already exists.") from error
        shared |= await self._share(app_name, user_id, initial, f"The session {id!r} was created")
        return _session(app_name, user_id, conversation, shared)

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        chats, config = self._chats(app_name, user_id), config or GetSessionConfig()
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

        (conversation, events), shared = await asyncio.gather(
            aio.call(read), self._shared(app_name, user_id)
        )
        if conversation is None or not conversation.version:
            return None
        session = _session(app_name, user_id, conversation, shared)
        session.events = events
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        async def of(user: str) -> list[Session]:
            conversations, shared = await asyncio.gather(
                aio.call(lambda: [*self._chats(app_name, user).iter()]),
                self._shared(app_name, user),
            )
            return [_session(app_name, user, c, shared) for c in conversations if c.version]

        users = await self.archive.aio.scope(app_name).scopes() if user_id is None else [user_id]
        sessions = [session for some in await asyncio.gather(*map(of, users)) for session in some]
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Delete the session with its artifacts. `user:` artifacts and shared state stay."""
        chats = self._chats(app_name, user_id)
        with suppress(NotFoundError, InvalidNameError):
            if (await aio.call(chats.get, session_id.strip())).version:
                await aio.call(chats.delete, session_id.strip())

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return dict(await self._stores(app_name, user_id)[State.USER_PREFIX].items())

    async def append_event(self, session: Session, event: Event) -> Event:
        await self._append(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Append the events and their changes to the session's own state in one commit."""
        await self._append(session, events)
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> None:
        async def in_turn() -> None:
            # Tasks that share one `Session` object must not make each other stale.
            key = (asyncio.get_running_loop(), id(session))
            async with self._turns.setdefault(key, asyncio.Lock()):
                await self._commit(session, _new(session, whole))

        if whole := [event for event in events if not event.partial]:
            # A cancelled caller's write may land, and the session object must then know of it.
            await asyncio.shield(in_turn())

    async def _commit(self, session: Session, events: list[Event]) -> None:
        if not events:
            return
        delta = codec.lenient({k: v for e in events for k, v in _lasting_delta(e).items()})
        messages, time = [_message(event) for event in events], events[-1].timestamp
        version = await aio.call(self._write, session, messages, _metadata(delta, time))
        session._storage_update_marker, session.last_update_time = f"{_MARKER}{version}", time
        await self._share(session.app_name, session.user_id, delta, "The event was stored")
        for event in events:
            await super().append_event(session, event)

    def _write(self, session: Session, messages: list[NewMessage], metadata: dict[str, Any]) -> int:
        chats, marker = self._chats(session.app_name, session.user_id), _version(session)

        def stored() -> Conversation:
            with suppress(NotFoundError):
                if (conversation := chats.get(session.id)).version:
                    return conversation
            raise SessionNotFoundError(f"Session {session.id} not found.")

        def stale() -> StaleSessionError:
            return StaleSessionError(
                f"The session {session.id!r} was modified in storage since it was loaded. "
                "Nothing was written; get it again and retry."
            )

        if marker is None:  # Built by hand or from JSON, so only its time can tell.
            if _updated(conversation := stored()) > session.last_update_time:
                raise stale()
            marker = conversation.version
        try:
            written = chats.extend(session.id, messages, metadata=metadata, if_version=marker)
        except ConflictError as error:
            if stored().version == marker:
                raise  # Not stale, but under someone's lease.
            raise stale() from error
        return written[-1].conversation_version

    async def _shared(self, app_name: str, user_id: str) -> dict[str, Any]:
        """The `app:` and `user:` state."""
        stores = self._stores(app_name, user_id)
        found = await asyncio.gather(*(store.items() for store in stores.values()))
        pairs = zip(stores, found, strict=True)
        return {prefix + key: value for prefix, items in pairs for key, value in items}

    async def _share(
        self, app_name: str, user_id: str, state: Mapping[str, Any], done: str
    ) -> dict[str, Any]:
        """Write the `app:` and `user:` keys, and return them.

        They follow the session's own commit, so that a refused write changes none of them.
        """
        stores = self._stores(app_name, user_id)
        changes = [(store, _under(prefix, state)) for prefix, store in stores.items()]
        try:
            await asyncio.gather(*(store.update(items) for store, items in changes if items))
        except S3StoreError as error:
            raise OutcomeUnknownError(
                f"{done}, but its app: or user: state may not be: {error}"
            ) from error
        return {key: value for key, value in state.items() if key.startswith(tuple(stores))}

    def _chats(self, app_name: str, user_id: str) -> Conversations:
        return self.archive.scope(app_name, user_id).conversations

    def _stores(self, app_name: str, user_id: str) -> dict[str, aio.AsyncStore]:
        app = self.archive.scope(app_name)
        scopes = {State.APP_PREFIX: app, State.USER_PREFIX: app.scope(user_id)}
        return {prefix: scope.aio.stores.reserved(_SHARED) for prefix, scope in scopes.items()}


def _session(
    app_name: str, user_id: str, conversation: Conversation, shared: dict[str, Any]
) -> Session:
    session = Session(
        id=conversation.id,
        app_name=app_name,
        user_id=user_id,
        state=_under(_OWN, conversation.metadata) | copy.deepcopy(shared),
        last_update_time=_updated(conversation),
    )
    # ADK's own place for a service's revision, which its copies and buffers carry along.
    session._storage_update_marker = f"{_MARKER}{conversation.version}"
    return session


def _version(session: Session) -> int | None:
    marker = session._storage_update_marker or ""
    return int(marker.removeprefix(_MARKER)) if marker.startswith(_MARKER) else None


def _updated(conversation: Conversation) -> float:
    return float(conversation.metadata.get(_UPDATED, conversation.updated_at.timestamp()))


def _metadata(state: Mapping[str, Any], time: float) -> dict[str, Any]:
    own = {_OWN + key: value for key, value in state.items() if not key.startswith(_SCOPED)}
    return own | {_UPDATED: time}


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): value for k, value in values.items() if k.startswith(prefix)}


def _new(session: Session, events: list[Event]) -> list[Event]:
    """Without those that are delivered a second time."""
    ids = {event.id for event in events}
    seen = [event for event in session.events if event.id in ids]
    known = len(seen)
    for event in events:
        if not any(other.id == event.id and other == event for other in seen):
            seen.append(event)
    return seen[known:]


def _lasting_delta(event: Event) -> dict[str, Any]:
    delta = event.actions.state_delta
    return {key: value for key, value in delta.items() if not key.startswith(State.TEMP_PREFIX)}


def _message(event: Event) -> NewMessage:
    """Its id follows from its content, so a repeat is not doubled, nor a namesake replaced."""
    data = event.model_dump(exclude_none=True, exclude={"actions": {"state_delta"}})
    data["actions"]["state_delta"] = _lasting_delta(event)
    # Without its aliases, an auth scheme would come back as a custom one.
    auth = event.actions.model_dump(include={_AUTH}, by_alias=True, exclude_none=True)
    [data["actions"][_AUTH]] = auth.values()
    data = codec.lenient(data)
    return NewMessage(data, id=hashlib.sha256(codec.dumps(data)).hexdigest()[:32])
