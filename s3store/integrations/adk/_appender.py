"""Appending events through one `Session` object.

A call that fails or is cancelled may still have stored its events. The object would then lack
events that the archive has. So such events are remembered, and the next append looks them up and
gives the object those that landed.
"""

import asyncio
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar, Self

from google.adk.errors import StaleSessionError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.sessions import Session

from s3store import (
    Archive,
    ConflictError,
    Conversation,
    InvalidNameError,
    NewMessage,
    NotFoundError,
    StaleError,
    Writer,
)
from s3store.integrations.adk._forms import last_update_time, to_message, to_metadata
from s3store.integrations.adk._private import set_version, version_of
from s3store.integrations.adk._shared import SharedState, after_commit

_turns: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


def turn(session: Session) -> asyncio.Lock:
    """The lock under which tasks append, so that the object's order of events is the stored one."""
    return _turns.setdefault((asyncio.get_running_loop(), id(session)), asyncio.Lock())


class Appender:
    """Holds the `Writer` of one `Session` object. A copy of the object gets another."""

    _by_session: ClassVar[dict[int, Any]] = {}

    def __init__(self, archive: Archive, session: Session) -> None:
        self._basis = _basis(archive, session)
        self._archive, self._id = archive, session.id
        self._chats = archive.scope(session.app_name, session.user_id).aio.conversations
        self._shared = SharedState.of(archive, session.app_name, session.user_id)
        self._writer = Writer(version_of(session))
        self._unsure: dict[str, Event] = {}
        """By message id, the events that were sent and are not yet known to have landed."""

    @classmethod
    async def of(cls, archive: Archive, session: Session) -> Self:
        """The session's appender, which lives as long as the session does."""
        known: Self | None = cls._by_session.get(id(session))
        if known and known._basis == _basis(archive, session):
            return known
        appender = cls(archive, session)
        # A session built by hand or from JSON has no version, so its time tells if it is stale.
        if version_of(session) is None:
            conversation = await appender._conversation()
            if last_update_time(conversation) > session.last_update_time:
                raise appender._stale()
            appender._writer = Writer(conversation.version)
        if not known:
            weakref.finalize(session, cls._by_session.pop, id(session), None)
        cls._by_session[id(session)] = appender
        return appender

    async def append(self, session: Session, events: list[Event]) -> list[Event]:
        """Store those of the events that are not stored yet, in one commit.

        Returns the events to add to the session object, in the order in which they were stored.
        They include any that an earlier call stored although it raised.
        """
        # An event that the object has already is a second delivery, and is skipped.
        ids = {event.id for event in events}
        present = {to_message(event).id for event in session.events if event.id in ids}
        earlier, new = [*self._unsure], {}
        for event in events:
            if (message := to_message(event)).id not in present:
                new[str(message.id)], self._unsure[str(message.id)] = message, event

        try:
            written, intents = await self._commit(new.values())
        except ConflictError:  # Some of them are stored already, so the others go again alone.
            if not (repeated := await self._versions(new)):
                raise
            written, intents = await self._commit(new[id] for id in new if id not in repeated)

        with after_commit("The event was stored"):
            versions = await self._versions(earlier) | written
            if earlier or len(written) < len(events):  # An earlier call may have left intents.
                intents = (await self._conversation()).metadata
            await self._shared.apply(intents)

        landed = [self._unsure.pop(id) for id in sorted(versions, key=versions.__getitem__)]
        # A commit replaces the head that earlier sends were conditional on, so none can land now.
        for id in [*self._unsure] if written else new:
            self._unsure.pop(id, None)
        if landed:
            set_version(session, max(version_of(session) or 0, *versions.values()))
            session.last_update_time = landed[-1].timestamp
            self._basis = _basis(self._archive, session)
        return landed

    async def _commit(self, new: Iterable[NewMessage]) -> tuple[dict[str, int], dict[str, Any]]:
        """Append the messages. Returns the version of each, and the intents that went with them."""
        if not (messages := [*new]):
            return {}, {}
        delta = {k: v for m in messages for k, v in m.data["actions"]["state_delta"].items()}
        intents = await self._shared.intend(delta, confirm=self._conversation)
        metadata = to_metadata(delta, messages[-1].data["timestamp"]) | intents
        try:
            written = await self._chats.extend(
                self._id, messages, metadata=metadata, if_new=True, writer=self._writer
            )
        except StaleError as error:
            await self._conversation()  # ADK has another error for a deleted session.
            raise self._stale() from error
        return {message.id: message.conversation_version for message in written}, intents

    async def _versions(self, ids: Iterable[str]) -> dict[str, int]:
        """The version at which each of these messages was stored, for those that were."""
        versions = {}
        for id in ids:
            with suppress(NotFoundError):
                versions[id] = (await self._chats.message(self._id, id)).conversation_version
        return versions

    async def _conversation(self) -> Conversation:
        with suppress(NotFoundError, InvalidNameError):
            if (conversation := await self._chats.get(self._id)).version:
                return conversation
        raise SessionNotFoundError(f"Session {self._id} not found.")

    def _stale(self) -> StaleSessionError:
        return StaleSessionError(
            f"The session {self._id!r} was modified in storage since it was loaded. "
            "This event was refused; get the session again and retry."
        )


def _basis(archive: Archive, session: Session) -> tuple[object, ...]:
    """The fields of a session that its appender rests on. If they change, a new one is made."""
    return archive, session.app_name, session.user_id, session.id, version_of(session)
