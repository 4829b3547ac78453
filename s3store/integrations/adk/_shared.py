"""The state that an app's or a user's sessions share, which is a reserved store in that scope.

An event changes both its session and that store, but a commit covers only one record. So the
session's commit notes the change as an *intent*, in its metadata under `shared/`. The writer then
applies the intent to the store. If it fails to, whoever next loads the session does.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from google.adk.sessions import State

from s3store import (
    Archive,
    Conversation,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    aio,
)
from s3store.archive import one_call
from s3store.collections.tickets import Intent, Reading, Tickets
from s3store.readable.adk import INTENTS, STATE_STORE, under

log = logging.getLogger("s3store")


class Share:
    """The state under one of ADK's prefixes, `app:` or `user:`, and the store that holds it."""

    def __init__(self, scope: Archive, prefix: str) -> None:
        self._scope, self._prefix = scope, prefix
        self._tickets = Tickets(scope.stores.reserved(STATE_STORE))

    @classmethod
    def of_app(cls, archive: Archive, app_name: str) -> Self:
        """The `app:` state."""
        return cls(archive.scope(app_name), State.APP_PREFIX)

    @classmethod
    def of_user(cls, archive: Archive, app_name: str, user_id: str) -> Self:
        """The `user:` state."""
        return cls(archive.scope(app_name, user_id), State.USER_PREFIX)

    async def read(self) -> Reading:
        """What the store holds."""
        return await aio.call(self._tickets.read)

    async def intend(
        self, delta: Mapping[str, Any], confirm: Callable[[], Awaitable[object]] | None
    ) -> dict[str, Any]:
        """The metadata that notes this share's keys of `delta` as intents.

        `confirm` is awaited before the store is created. It raises if the session is gone, so that
        an agent that is still running does not bring an erased user's name back.
        """
        if not (values := under(self._prefix, delta)):
            return {}
        try:
            ticket = await aio.call(self._tickets.issue, create=confirm is None)
        except NotFoundError:
            if confirm:
                await confirm()
            ticket = await aio.call(self._tickets.issue, create=True)
        return {INTENTS + self._prefix + key: [*ticket, value] for key, value in values.items()}

    def intents(self, metadata: Mapping[str, Any]) -> list[Intent]:
        """This share's intents in a session's metadata."""
        noted = under(INTENTS + self._prefix, metadata)
        return [Intent(key, *fields) for key, fields in noted.items()]

    async def apply(self, metadata: Mapping[str, Any]) -> None:
        """Apply the intents in a session's metadata."""
        if intents := self.intents(metadata):
            await aio.call(self._tickets.apply, intents)

    def unfinished(self, reading: Reading, sessions: Iterable[Conversation]) -> list[Intent]:
        """The sessions' intents that had not been applied when the store was read."""
        return [i for s in sessions for i in self.intents(s.metadata) if reading.lacks(i)]

    async def finish(self, reading: Reading, unfinished: list[Intent]) -> dict[str, Any]:
        """Apply the intents that writers left unfinished, and return the state with its prefix."""
        if unfinished:
            with one_call(self._scope):
                try:
                    await aio.call(self._tickets.apply, unfinished)
                except S3StoreError as error:  # A reader that may not write still gets it all.
                    log.info("Left a change of %s state for a later load: %s", self._prefix, error)
                reading = await self.read()
        return {self._prefix + key: value for key, value in reading.after(unfinished).items()}


class SharedState(NamedTuple):
    """Both shares of one session, whose requests go out together."""

    app: Share
    user: Share

    @classmethod
    def of(cls, archive: Archive, app_name: str, user_id: str) -> Self:
        """The shared state of that user's sessions."""
        return cls(Share.of_app(archive, app_name), Share.of_user(archive, app_name, user_id))

    async def read(self) -> list[Reading]:
        """What each store holds."""
        return await asyncio.gather(*(share.read() for share in self))

    async def intend(
        self, delta: Mapping[str, Any], confirm: Callable[[], Awaitable[object]] | None = None
    ) -> dict[str, Any]:
        """The metadata that notes the `app:` and `user:` keys of `delta` as intents."""
        app, user = await asyncio.gather(*(share.intend(delta, confirm) for share in self))
        return app | user

    async def apply(self, metadata: Mapping[str, Any]) -> None:
        """Apply the intents in a session's metadata."""
        await asyncio.gather(*(share.apply(metadata) for share in self))

    async def finish(self, readings: list[Reading], session: Conversation) -> dict[str, Any]:
        """Apply what the session's writers left unfinished, and return the state."""
        pairs = zip(self, readings, strict=True)
        app, user = await asyncio.gather(
            *(share.finish(seen, share.unfinished(seen, [session])) for share, seen in pairs)
        )
        return app | user


@contextmanager
def after_commit(done: str) -> Iterator[None]:
    """A block after the session's commit. Its errors say that the commit itself has landed."""
    try:
        yield
    except S3StoreError as error:
        raise OutcomeUnknownError(
            f"{done}, but the call could not finish. Any change of app: or user: state takes "
            f"effect when the session is next loaded. {error}"
        ) from error
