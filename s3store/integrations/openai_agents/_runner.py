"""What the recorder reads from the variables of the SDK's runner.

The SDK's spans do not tell a run's input, session or outcome. These private names are checked when
a recorder is made and not on import, so that a program with only a session does not depend on them.
"""

import inspect
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from s3store.extras import changed, private_name

_SDK = "openai-agents"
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
    found = {}
    for path, own in _RUNNERS.items():
        code = inspect.unwrap(private_name(_SDK, path)).__code__
        if lacking := {*_SHARED, *own} - {*code.co_varnames, *code.co_cellvars}:
            raise changed(_SDK, f"the variable {min(lacking)!r} of {path}")
        found[code] = own
    return found


class RunnerCall(NamedTuple):
    """One call of the runner that has not returned."""

    frame: FrameType

    @classmethod
    def current(cls) -> Self | None:
        """The innermost call on the stack."""
        frame, runners = inspect.currentframe(), runner_functions()
        while frame and frame.f_code not in runners:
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
