"""Every private name of the SDK that the session needs.

The SDK's runner and wrappers look for private hooks on a session, and quietly do without any that
they do not find. Compaction would then clear the session and refill it, losing what other workers
have added, and `pop_item` under a wrong encryption key would drain it. So this module checks on
import that the SDK's own sessions still have each hook.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from agents import TResponseInputItem as Item
from agents.memory import SessionABC

from s3store.extras import private_name

Check = Callable[[Item], object]

_SDK = "openai-agents"
_Snapshot = private_name(_SDK, "agents.memory.session:_CompactionSnapshot")
_tail = private_name(_SDK, "agents.memory.session:_compaction_tail")
for _path in (
    "agents.memory.session:_CompactionSnapshot.tail_id",
    "agents.memory.session:_CompactionTail.row_id",
    "agents.memory:OpenAIResponsesCompactionSession._compaction_scope",
    "agents.memory:SQLiteSession._get_compaction_snapshot",
    "agents.memory:SQLiteSession._pop_item_with_validation",
    "agents.memory:SessionABC._take_history_window",
    "agents.memory:SQLiteSession._validatable_pop",
    "agents.memory:SessionABC._windowed_get_items",
):
    private_name(_SDK, _path)

# The SDK compacts by hand in one guarded step only if a session names its present branch, and the
# row at which that branch ends. A conversation has one branch, and a `Writer` guards its end.
_BRANCH, _ROW = ("main",), 0


class Suffix(NamedTuple):
    """The last items of a session, as of one commit."""

    items: list[Item]
    is_whole: bool
    replace: Callable[[int, list[Item]], Awaitable[bool]]
    """Puts new items in place of those from an index on, unless the session has changed."""


class HookedSession(SessionABC):
    """Has the private hooks that the SDK looks for. A subclass supplies `_pop` and `_suffix`."""

    def __init_subclass__(cls) -> None:
        # The SDK trusts these two only while they are the session's very methods. So they are set
        # for `OpenAISession` alone: a user's subclass may override them to transform items.
        if HookedSession in cls.__bases__:
            cls._windowed_get_items = cls.get_items
            cls._validatable_pop = cls.pop_item  # type: ignore[attr-defined]
            cls._plain_methods = (cls.get_items, cls.add_items)

    _plain_methods: tuple[object, object]

    @abstractmethod
    async def _pop(self, check: Check | None) -> Item | None:
        """Remove and return the last item, unless `check` raises for it."""

    @abstractmethod
    async def _suffix(self, limit: int, has_expired: Check | None) -> Suffix:
        """The last `limit` items. Replacing them also drops leading items that have expired."""

    def _announce_read(self, limit: int | None) -> None:
        """Tell the runner which limit a read applies, so that it drops halves of tool calls."""
        if window := self._take_history_window():
            window.limit = limit
        if tail := _tail.get():
            tail.row_id = _ROW

    @property
    def _compaction_scope(self) -> tuple[str] | None:
        is_plain = (type(self).get_items, type(self).add_items) == self._plain_methods
        return _BRANCH if is_plain else None

    async def _pop_item_with_validation(self, validate: Check | None = None) -> Item | None:
        return await self._pop(validate)

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Check | None = None
    ) -> Any:
        if self._compaction_scope is None:
            return None
        suffix = await self._suffix(limit, prune_prefix)
        return _Snapshot(
            items=suffix.items,
            complete=suffix.is_whole,
            replace_suffix=suffix.replace,
            tail_id=_ROW,
        )
