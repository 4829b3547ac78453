"""The OpenAI Agents SDK: a session is a conversation, and each item a message."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile
from typing import Any, TypeVar

from s3store import Archive, ConflictError, Message, NotFoundError, aio
from s3store.archive import as_archive
from s3store.extras import requires
from s3store.names import Id, check_id

with requires("openai-agents"):
    from agents import TResponseInputItem as Item
    from agents.memory import (
        SessionABC,
        SessionSettings,
        await_session_mutation,
        coerce_session_settings,
        resolve_session_limit,
    )
    from agents.memory.session import _CompactionSnapshot


T = TypeVar("T")


class OpenAISession(SessionABC):
    """For `Runner.run(..., session=)`. Each write is atomic, and settles before a cancellation."""

    def __init__(
        self,
        archive: Archive | str | os.PathLike[str] | None,
        session_id: Id,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self.session_id = check_id(session_id, "session id")
        self.session_settings = coerce_session_settings(session_settings or {})
        self._chats = self.archive.conversations

    async def get_items(self, limit: int | None = None) -> list[Item]:
        limit = resolve_session_limit(limit, self.session_settings)
        if window := self._take_history_window():
            window.limit = limit
        last = None if limit is None or limit < 0 else limit  # Negative is no limit, as in SQLite.
        return [message.data for message in await aio.call(self._messages, last)]

    async def add_items(self, items: list[Item]) -> None:
        if items:
            await _settled(self._chats.extend, self.session_id, _as_json(items))

    async def pop_item(self) -> Item | None:
        with suppress(NotFoundError):
            if message := await _settled(self._chats.pop, self.session_id):
                return message.data  # type: ignore[no-any-return]
        return None

    async def clear_session(self) -> None:
        """Remove the items. The conversation's artifacts and metadata stay."""

        def clear() -> None:
            with suppress(NotFoundError):
                if self._chats.get(self.session_id).message_count:
                    self._chats.replace(self.session_id, [])

        await _settled(clear)

    def _messages(self, last: int | None = None) -> list[Message]:
        with suppress(NotFoundError):
            return self._chats.messages(self.session_id, last=last)
        return []

    # The SDK's wrappers look for the four names below. Without them, compaction would clear the
    # session and then refill it, and `pop_item` under a wrong encryption key would drain it.

    _windowed_get_items = get_items
    _validatable_pop = pop_item

    async def _pop_item_with_validation(self, validate: Callable[[Item], None]) -> Item | None:
        def pop() -> Item | None:
            while True:
                try:
                    conversation, tail = self._chats.read(self.session_id, last=1)
                    if not tail:
                        return None
                    item: Item = tail[0].data
                    validate(item)
                    self._chats.pop(self.session_id, if_version=conversation.version)
                    return item
                except NotFoundError:
                    return None
                except ConflictError:
                    if self._chats.get(self.session_id).version == conversation.version:
                        raise  # Not a lost race, but someone's lease.

        return await _settled(pop)

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[Item], bool] | None = None
    ) -> _CompactionSnapshot | None:
        if type(self).get_items is not OpenAISession.get_items:
            return None  # A subclass that transforms items must not be bypassed.
        try:
            conversation, tail = await aio.call(self._chats.read, self.session_id, last=limit)
        except NotFoundError:
            return None

        def replace_suffix(start: int, output: list[Item]) -> bool:
            with suppress(ConflictError, NotFoundError):
                kept = self._chats.messages(self.session_id, before=tail[start].id)
                if prune_prefix:
                    kept = [*dropwhile(lambda message: prune_prefix(message.data), kept)]
                messages = [*kept, *_as_json(output)]
                self._chats.replace(self.session_id, messages, if_version=conversation.version)
                return True
            return False

        return _CompactionSnapshot(
            items=[message.data for message in tail],
            complete=len(tail) == conversation.message_count,
            replace_suffix=lambda start, output: _settled(
                lambda: start < len(tail) and replace_suffix(start, output)
            ),
        )


async def _settled(function: Callable[..., T], *args: Any) -> T:
    return await await_session_mutation(aio.call(function, *args))


def _as_json(items: list[Item]) -> list[Any]:
    """A copy, in the form that the model's API and the SDK's own sessions give them."""
    return [json.loads(json.dumps(item)) for item in items]
