"""What the recorder and the tools read from the variables of the SDK's runner.

The SDK's spans do not tell a run's input, session or outcome, and a tool is not told the session.
These private names are checked on first use and not on import, so that a program with only a
session does not depend on them.
"""

import inspect
from collections.abc import Container, Iterator
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from s3store.extras import changed, private_name

_SDK = "openai-agents"
_NOTE = "s3store_run"
_RUNNERS = {
    "agents.run:AgentRunner._run_impl": ("input", "completed_result"),
    "agents.run_internal.run_loop:start_streaming": ("starting_input", "streamed_result"),
}
"""Every run goes through one of these functions. Each names its input and its result."""
_SHARED = (
    "run_config",
    "session",
    "conversation_id",
    "is_resumed_state",
    "starting_agent",
    "current_agent",
)


@cache
def runner_functions() -> dict[CodeType, tuple[str, str]]:
    """`_RUNNERS` by each function's code. Raises `ImportError` if the SDK lacks any name."""
    for name in "_cancel_mode", "_stored_exception":
        private_name(_SDK, f"agents:RunResultStreaming.{name}")
    return {_code_of(path, {*_SHARED, *own}): own for path, own in _RUNNERS.items()}


class NotedRun(NamedTuple):
    """What identifies a run's conversation."""

    session: Any
    conversation_id: str | None
    """The id that the run's traces or OpenAI's server know it by."""


def note_run() -> None:
    """If the runner is on the stack, note its run for the tools, which have tasks of their own."""
    gate = _gate().get()
    if gate and _NOTE not in vars(gate) and (frame := _innermost(_session_holders())):
        variables = frame.f_locals
        on_server = getattr(variables.get("server_conversation_tracker"), "conversation_id", None)
        id = variables["run_config"].group_id or on_server
        vars(gate)[_NOTE] = NotedRun(variables["session"], id)


def noted_runs() -> Iterator[NotedRun]:
    """The present run if it was noted, and then likewise each run that calls it as a tool."""
    gate = _gate().get()
    while gate:
        if _NOTE in vars(gate):
            yield vars(gate)[_NOTE]
        gate = gate.awaited_parent


@cache
def _gate() -> Any:
    """The context variable in which each run keeps an object of its own, until it ends."""
    return private_name(_SDK, "agents.run_internal.guardrails:_input_guardrail_tool_gate")


@cache
def _session_holders() -> set[CodeType]:
    """The runner's functions that know the session. A run's first turn has a task of its own."""
    path = "agents.run_internal.run_loop:run_single_turn"
    return {*runner_functions(), _code_of(path, {"session", "run_config"})}


def _code_of(path: str, variables: set[str]) -> CodeType:
    code: CodeType = inspect.unwrap(private_name(_SDK, path)).__code__
    if lacking := variables - {*code.co_varnames, *code.co_cellvars}:
        raise changed(_SDK, f"the variable {min(lacking)!r} of {path}")
    return code


def _innermost(functions: Container[CodeType]) -> FrameType | None:
    frame = inspect.currentframe()
    while frame and frame.f_code not in functions:
        frame = frame.f_back
    return frame


class RunnerCall(NamedTuple):
    """One call of the runner that has not returned."""

    frame: FrameType

    @classmethod
    def current(cls) -> Self | None:
        """The innermost call on the stack."""
        frame = _innermost(runner_functions())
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
        name, _ = runner_functions()[self.frame.f_code]
        return None if variables["is_resumed_state"] else variables[name]

    @property
    def result(self) -> Any:
        """The result so far, which is None for a run that is neither streamed nor complete."""
        _, name = runner_functions()[self.frame.f_code]
        return self.frame.f_locals.get(name)

    @property
    def stream_error(self) -> BaseException | None:
        """The failure for which a stream's reader has cancelled the run, such as a guardrail's."""
        return getattr(self.result, "_stored_exception", None)

    @property
    def stream_is_cancelled(self) -> bool:
        return getattr(self.result, "_cancel_mode", "none") != "none"
