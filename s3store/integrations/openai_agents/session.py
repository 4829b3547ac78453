"""A session of the SDK on a conversation."""

import json
import operator
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile
from typing import Any, TypeVar

from agents import TResponseInputItem as Item
from agents.memory import (
    SessionSettings,
    await_session_mutation,
    coerce_session_settings,
    resolve_session_limit,
)

from s3store import Archive, ConflictError, Message, NotFoundError, Writer, aio
from s3store.archive import ArchiveLike, as_archive
from s3store.integrations.openai_agents._private import Check, HookedSession, Suffix
from s3store.names import Id, check_id

T = TypeVar("T")


class OpenAISession(HookedSession):
    """A session for `Runner.run(..., session=)`, kept in the conversation `session_id`.

    `archive` is an archive, a URL, or None for the settings. `session_settings={"limit": n}` makes
    `get_items` give only the last n items by default. Each write is one commit. As the SDK asks of
    its sessions, a write that is cancelled finishes before the cancellation is raised.
    """

    def __init__(
        self,
        archive: ArchiveLike,
        session_id: Id,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self.session_id = check_id(session_id, "session id")
        self.session_settings = coerce_session_settings(session_settings or {})
        self._chats = self.archive.conversations

    async def get_items(self, limit: int | None = None) -> list[Item]:
        """The items, oldest first: all of them, or the last `limit` unless that is negative."""
        limit = resolve_session_limit(limit, self.session_settings)
        self._announce_read(limit)
        last = None if limit is None or limit < 0 else operator.index(limit)
        with suppress(NotFoundError):
            messages = await aio.call(self._chats.messages, self.session_id, last=last)
            return [message.data for message in messages]
        return []

    async def add_items(self, items: list[Item]) -> None:
        """Append all of the items, or none if `json.dumps` refuses one."""
        if messages := as_json(items or []):
            await _settled(self._chats.extend, self.session_id, messages)

    async def pop_item(self) -> Item | None:
        """Remove and return the last item, or return None if there are none."""
        return await self._pop(None)

    async def clear_session(self) -> None:
        """Remove the items. The conversation's artifacts and metadata stay."""

        def clear() -> None:
            with suppress(NotFoundError):
                if self._chats.get(self.session_id).message_count:
                    self._chats.replace(self.session_id, [])

        await _settled(clear)

    async def _pop(self, check: Check | None) -> Item | None:
        def check_message(message: Message) -> None:
            if check:
                check(message.data)

        with suppress(NotFoundError):
            if message := await _settled(self._chats.pop, self.session_id, check=check_message):
                return message.data  # type: ignore[no-any-return]
        return None

    async def _suffix(self, limit: int, has_expired: Check | None) -> Suffix:
        chats, id, writer = self._chats, self.session_id, Writer()
        count, tail = 0, list[Message]()
        with suppress(NotFoundError):
            conversation, tail = await aio.call(chats.read, id, last=limit, writer=writer)
            count = conversation.message_count

        def replace(start: int, output: list[Item]) -> bool:
            with suppress(ConflictError, NotFoundError):
                if start < len(tail):
                    kept = chats.messages(id, before=tail[start].id)
                    if has_expired:
                        kept = [*dropwhile(lambda message: has_expired(message.data), kept)]
                    chats.replace(id, [*kept, *as_json(output)], writer=writer)
                    return True
            return False

        return Suffix(
            items=[message.data for message in tail],
            is_whole=len(tail) == count,
            replace=lambda start, output: _settled(replace, start, output),
        )


async def _settled(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Make a write. If the task is cancelled, the write finishes before that is raised."""
    return await await_session_mutation(aio.call(function, *args, **kwargs))


def as_json(items: list[Item]) -> list[Any]:
    """The items after a round trip through JSON, as in the SDK's own sessions. None is dropped."""
    return [json.loads(json.dumps(item)) for item in items if item is not None]


def unwrapped(session: Any) -> Any:
    """The session that stores the items, inside any wrappers for compaction or encryption."""
    while hasattr(session, "underlying_session"):
        session = session.underlying_session
    return session


def archive_of(session: Any) -> Archive | None:
    """The archive that stores a session, if one does."""
    session = unwrapped(session)
    return session.archive if isinstance(session, OpenAISession) else None
