"""All that the checkpointer and the recorder need of LangGraph beyond its public interface.

LangGraph does not tell a checkpointer which run a call belongs to, nor what that run was given.
The names that reveal it are gathered here and checked at import, so that a release which renames
one fails loudly, and cannot switch a safeguard off.
"""

import inspect
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import base as tools
from langgraph.constants import START
from langgraph.pregel import main
from langgraph.runtime import RunControl, Runtime

from s3store.extras import changed, private_name
from s3store.readable.tasks import any_due

_constant = "langgraph._internal._constants:{}".format
ERROR: str = private_name("langgraph", _constant("ERROR"))
INTERRUPT: str = private_name("langgraph", _constant("INTERRUPT"))
NULL_TASK_ID: str = private_name("langgraph", _constant("NULL_TASK_ID"))
_TASKS: str = private_name("langgraph", _constant("TASKS"))
_DURABILITY: str = private_name("langgraph", _constant("CONFIG_KEY_DURABILITY"))
_RUNTIME: str = private_name("langgraph", _constant("CONFIG_KEY_RUNTIME"))
_TASK_ID: str = private_name("langgraph", _constant("CONFIG_KEY_TASK_ID"))
_EDGE: str = private_name("langgraph", "langgraph.graph.state:_CHANNEL_BRANCH_TO").format("")
_CONTROL_WRITES = private_name("langgraph", "langgraph.pregel._task_status:CONTROL_WRITES")

_type = "langgraph.checkpoint.serde.types:{}".format
DeltaSnapshot: Any = private_name("langgraph-checkpoint", _type("_DeltaSnapshot"))
Transcript: Any = private_name("langgraph-checkpoint", _type("_Transcript"))
TranscriptEntry: Any = private_name("langgraph-checkpoint", _type("_TranscriptEntry"))
TranscriptRef: Any = private_name("langgraph-checkpoint", _type("_TranscriptRef"))
TranscriptWrite: Any = private_name("langgraph-checkpoint", _type("_TranscriptWrite"))

_STREAMS = {"Pregel.stream": "input", "Pregel.astream": "input"}
"""Every run goes through one of these methods. Each names the variable that holds the input."""
_UPDATES = {
    "Pregel.bulk_update_state": "perform_superstep",
    "Pregel.abulk_update_state": "aperform_superstep",
}
"""Every `update_state` goes through one of these. Each names a function that it makes anew."""
_CHECKPOINTERS = dict.fromkeys(_STREAMS, "checkpointer")
_TOOL_STATUSES = dict.fromkeys(["BaseTool.run", "BaseTool.arun"], "status")


def _missing() -> Iterator[str]:
    """Whatever else this module relies on, and the installed LangGraph lacks."""
    yield from _missing_variables(main, _STREAMS | _UPDATES)
    control = RunControl()
    if Runtime(control=control).merge(Runtime()).override(store=None).control is not control:
        yield "a Runtime.control that subgraphs inherit"
    for channel in START, f"{_EDGE}node", _TASKS:
        if not any_due({channel: ["value"]}):
            yield f"the earlier name of the channel {channel!r}"


def _missing_variables(module: ModuleType, wanted: Mapping[str, str]) -> Iterator[str]:
    """Those of the module's methods that lack the variable which is wanted of them."""
    # This reads the module's code and not its classes, whose methods a tracer may have wrapped.
    variables = {
        method.co_qualname: (*method.co_varnames, *method.co_cellvars)
        for owner in _parts(cast(Any, module.__spec__).loader.get_code(module.__name__))
        for method in _parts(owner)
    }
    for name, variable in wanted.items():
        if variable not in variables.get(name, ()):
            yield f"the variable {variable!r} of {name}"


def _parts(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


if _lacking := next(_missing(), None):
    raise changed("langgraph", _lacking)


@cache
def check_for_recorder() -> None:
    """Check what only the recorder relies on. A program without one does not depend on it."""
    if lacking := next(_missing_variables(main, _CHECKPOINTERS), None):
        raise changed("langgraph", lacking)
    if lacking := next(_missing_variables(tools, _TOOL_STATUSES), None):
        raise changed("langchain-core", lacking)


class Caller(NamedTuple):
    """The call into LangGraph that the current thread or task is inside."""

    input: Any = None
    """What a run was given."""
    update: object = None
    """For `update_state`, an object that lives as long as that call and stands for it."""


def caller() -> Caller | None:
    """The innermost run or `update_state` on the stack, which LangGraph's configs do not tell."""
    for frame in _stack():
        method = frame.f_code.co_qualname
        if method in _STREAMS:
            return Caller(input=frame.f_locals[_STREAMS[method]])
        if method in _UPDATES:
            return Caller(update=frame.f_locals.get(_UPDATES[method]))
    return None


def checkpointer() -> object:
    """The checkpointer of the innermost run on the stack, which callbacks are not told."""
    return _innermost(_CHECKPOINTERS)


def tool_has_failed() -> bool:
    """Whether the innermost tool on the stack has turned its own error into its answer."""
    return _innermost(_TOOL_STATUSES) == "error"


def _innermost(variables: Mapping[str, str]) -> object:
    """Given a variable for each of some methods, its value in the innermost that is running."""
    for frame in _stack():
        if variable := variables.get(frame.f_code.co_qualname):
            return frame.f_locals.get(variable)
    return None


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


class _Carrier(RunControl):
    """A wrapper around a run's `RunControl`, which carries an object of ours to every call.

    The control is the only object that all of a run's subgraphs inherit. It cannot identify the run
    by itself, because users may give one control to many runs.
    """

    def __init__(self, control: RunControl, runtime: Runtime[Any], cargo: object) -> None:
        self.control: RunControl = control.control if isinstance(control, _Carrier) else control
        self.cargo = cargo
        self.owner = runtime.stream_writer
        """Identifies the run, which makes its own. The runtime would form a reference cycle."""

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "control"), name)

    def request_drain(self, reason: str = "shutdown") -> None:
        self.control.request_drain(reason)


def is_top_level_run(config: RunnableConfig) -> bool:
    """Whether the config is that of a running graph which is no other graph's subgraph."""
    return _control(config) is not None and _TASK_ID not in config["configurable"]


def attach(config: RunnableConfig, cargo: object) -> None:
    """Make `attached` return `cargo` for every config of this top-level run and its subgraphs."""
    runtime = config["configurable"][_RUNTIME]
    object.__setattr__(runtime, "control", _Carrier(runtime.control, runtime, cargo))


def attached(config: RunnableConfig) -> object:
    """What `attach` was given for the run that this config belongs to, or None."""
    control = _control(config)
    if not isinstance(control, _Carrier):
        return None
    # A node may start an independent run, and pass its own control on.
    is_borrowed = control.owner is not config["configurable"][_RUNTIME].stream_writer
    return None if is_borrowed and is_top_level_run(config) else control.cargo


def is_draining(config: RunnableConfig) -> bool:
    """Whether the run has been asked to stop before its next step."""
    control = _control(config)
    return control is not None and control.drain_requested


def durability(config: RunnableConfig) -> str:
    """When the run saves: "sync", "async" or "exit"."""
    return str(config["configurable"].get(_DURABILITY, "async"))


def is_task_output(channel: str) -> bool:
    """Whether a write to this channel shows that its task has finished."""
    return channel not in _CONTROL_WRITES


def _control(config: RunnableConfig) -> RunControl | None:
    runtime = config["configurable"].get(_RUNTIME)
    return runtime.control if isinstance(runtime, Runtime) else None
