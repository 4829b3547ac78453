"""Every private name of the SDK that the integration needs.

The SDK's runner and wrappers look for private hooks on a session, and quietly do without any that
they do not find. Compaction would then clear the session and refill it, losing what other workers
have added, and `pop_item` under a wrong encryption key would drain it. So this module checks on
import that the SDK's own sessions still have each hook.

The SDK's spans do not tell a run's input, session or outcome, so the recorder reads those from the
runner's variables. Their names are checked on import too.
"""

import inspect
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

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
    "agents:RunResultStreaming._cancel_mode",
    "agents:RunResultStreaming._stored_exception",
):
    private_name(_SDK, _path)

_SHARED = (
    "run_config",
    "session",
    "conversation_id",
    "is_resumed_state",
    "starting_agent",
    "current_agent",
)
_RUNNERS: dict[CodeType, tuple[str, str]] = {}
"""Every run goes through one of these functions. Each names its input and its result."""
for _path, _own in (
    ("agents.run:AgentRunner._run_impl", ("input", "completed_result")),
    ("agents.run_internal.run_loop:start_streaming", ("starting_input", "streamed_result")),
):
    _code = inspect.unwrap(private_name(_SDK, _path)).__code__
    if _lacking := {*_SHARED, *_own} - {*_code.co_varnames, *_code.co_cellvars}:
        raise ImportError(
            f"s3store relies on the variable {min(_lacking)!r} of {_path}, which the installed "
            f"{_SDK} does not have. Upgrade s3store, or install an earlier {_SDK}."
        )
    _RUNNERS[_code] = _own

# The SDK compacts by hand in one guarded step only if a session names its present branch, and the
# row at which that branch ends. A conversation has one branch, and a `Writer` guards its end.
_BRANCH, _ROW = ("main",), 0


class RunnerCall(NamedTuple):
    """One call of the runner that has not returned."""

    frame: FrameType

    @classmethod
    def current(cls) -> Self | None:
        """The innermost call on the stack."""
        frame = inspect.currentframe()
        while frame and frame.f_code not in _RUNNERS:
            frame = frame.f_back
        return cls(frame) if frame else None

    @property
    def session(self) -> Any:
        return self.frame.f_locals["session"]

    @property
    def conversation_id(self) -> Any:
        """The id of the conversation that OpenAI's server keeps, if it keeps one."""
        return self.frame.f_locals["conversation_id"]

    @property
    def agent_name(self) -> Any:
        return self.frame.f_locals["starting_agent"].name

    @property
    def model_name(self) -> str | None:
        """The model of the agent that has the turn, if one is named."""
        variables = self.frame.f_locals
        model = variables["run_config"].model or variables["current_agent"].model
        name = model if isinstance(model, str) else getattr(model, "model", None)
        return name if isinstance(name, str) else model and type(model).__name__

    @property
    def traces_content(self) -> bool:
        return bool(self.frame.f_locals["run_config"].trace_include_sensitive_data)

    @property
    def input(self) -> Any:
        """What the runner was given. A resumed run has no input of its own."""
        variables = self.frame.f_locals
        return None if variables["is_resumed_state"] else variables[_RUNNERS[self.frame.f_code][0]]

    @property
    def result(self) -> Any:
        """The result so far, which is None for a run that is neither streamed nor complete."""
        return self.frame.f_locals.get(_RUNNERS[self.frame.f_code][1])

    @property
    def stream_error(self) -> BaseException | None:
        """The failure for which a stream's reader has cancelled the run, such as a guardrail's."""
        return getattr(self.result, "_stored_exception", None)

    @property
    def stream_is_cancelled(self) -> bool:
        return getattr(self.result, "_cancel_mode", "none") != "none"


class Suffix(NamedTuple):
    """The last items of a session, as of one commit."""

    items: list[Item]
    is_whole: bool
    replace: Callable[[int, list[Item]], Awaitable[bool]]
    """Puts new items in place of those from an index on, unless the session has changed."""


class HookedSession(SessionABC):
    """Offers the SDK its hooks, in terms of names that are ours."""

    def __init_subclass__(cls) -> None:
        # A user's subclass may transform items, so only the direct one offers its own methods.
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
