"""Truncated tool results for the OpenAI Agents SDK, and its tools for outputs and artifacts."""

from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    FunctionTool,
    ItemHelpers,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.tool_context import ToolContext

from s3store.archive import ArchiveLike
from s3store.integrations.openai_agents._runner import note_run, noted_runs
from s3store.integrations.openai_agents.session import archive_of
from s3store.tools.toolkit import (
    ArtifactKit,
    ArtifactOptions,
    Found,
    OutputKit,
    OutputOptions,
    Toolkit,
)

A = TypeVar("A", bound=Agent[Any])

_HINT = "Pass session= to the runner"


def truncate_outputs(agent: A, archive: ArchiveLike = None, **options: Unpack[OutputOptions]) -> A:
    """Make the agent truncate large tool results into outputs, and give it the tools to read them.

    It changes and returns the agent, and likewise each `Agent` in its `handoffs`. It covers the
    function tools and MCP servers that they have at this point. The conversation is the run's
    session, in the scope of its `OpenAISession`. `conversation=` and `scope=` are functions of the
    `RunContextWrapper` that choose others. `max_lines`, `max_bytes` and `keep` are those of
    `outputs.truncate`.
    """
    kit = OutputKit(archive, _find, _HINT, **options)
    waiting: list[Agent[Any]] = [agent]
    while waiting:
        if _kit_of(member := waiting.pop()) is kit:
            continue
        theirs = [tool for tool in member.tools if not _kit_in(tool)]
        # A tool is copied, since other agents may have it too.
        theirs = [_guarded(copy(t)) if isinstance(t, FunctionTool) else t for t in theirs]
        member.tools = [*theirs, *(_tool(kit, name) for name in kit.SPECS)]
        for server in member.mcp_servers:
            _guarded(server)
        waiting += [other for other in member.handoffs if isinstance(other, Agent)]
    return agent


def artifact_tools(
    archive: ArchiveLike = None, **options: Unpack[ArtifactOptions]
) -> list[FunctionTool]:
    """`artifact_put`, `artifact_get` and `artifact_list`, for `Agent(tools=)`.

    They find their conversation as `truncate_outputs` does. `workspace` is a folder, or a function
    of the `RunContextWrapper` that gives one.
    """
    kit = ArtifactKit(archive, _find, _HINT, **options)
    return [_tool(kit, name) for name in kit.SPECS]


@dataclass(frozen=True)
class _Invoker:
    kit: Toolkit
    name: str

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str:
        return (await self.kit.acall(context, self.name, arguments)).output


class _Tool(FunctionTool):
    """One of our tools, which notes each run that it is offered in.

    The SDK calls every hook in a task apart from the runner, where the session cannot be found.
    But the runner itself reads each tool's name, before any tool is called.
    """

    @property
    def name(self) -> str:
        note_run()
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name


def _tool(kit: Toolkit, name: str) -> FunctionTool:
    spec, invoker = kit.SPECS[name], _Invoker(kit, name)
    # Strict mode would make every argument required.
    return _Tool(name, spec.description, spec.schema(), invoker, strict_json_schema=False)


def _kit_in(tool: object) -> OutputKit | None:
    invoker = getattr(tool, "on_invoke_tool", None)
    kit = invoker.kit if isinstance(invoker, _Invoker) else None
    return kit if isinstance(kit, OutputKit) else None


def _kit_of(agent: Agent[Any]) -> OutputKit | None:
    return next(filter(None, map(_kit_in, agent.tools)), None)


def _find(context: RunContextWrapper[Any]) -> Found:
    """The nearest run's session. An agent that runs as a tool has that of the run that calls it."""
    runs = [*noted_runs()]
    for session, _ in runs:
        if session is not None:
            return Found(session.session_id, stored_in=archive_of(session))
    return Found(next(filter(None, (run.conversation_id for run in runs)), None))


def _check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Fail a run that has no conversation before its tool runs, and not after."""
    if kit := _kit_of(data.agent):
        kit.place(data.context)
    return ToolGuardrailFunctionOutput.allow()


async def _truncate(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Put a preview in place of a large result.

    A guardrail is the SDK's only hook that can replace a result, which it does by "rejecting" it.
    """
    context, whole = data.context, ToolGuardrailFunctionOutput.allow()
    # An MCP server may also serve agents that do not truncate.
    if not (kit := _kit_of(data.agent)) or not _goes_to_the_model(data):
        return whole
    sent = _as_sent(data)
    parts = [{"type": "input_text", "text": sent}] if isinstance(sent, str) else sent
    text = "\n".join(part["text"] for part in parts if part["type"] == "input_text")
    if (short := await kit.ashorten(kit.place(context), context.tool_name, text)) is None:
        return whole
    given = data.output if isinstance(data.output, list | tuple) else [data.output]
    files = [item for item, part in zip(given, parts, strict=False) if part["type"] != "input_text"]
    message: Any = [{"type": "text", "text": short}, *files] if files else short
    return ToolGuardrailFunctionOutput.reject_content(message)


_GUARDRAILS: dict[str, object] = {
    "tool_input_guardrails": ToolInputGuardrail(_check, "s3store_conversation"),
    "tool_output_guardrails": ToolOutputGuardrail(_truncate, "s3store_outputs"),
}


def _guarded(holder: Any) -> Any:
    """Give a tool or a server our guardrails. They come last, so others see the whole result."""
    for kind, ours in _GUARDRAILS.items():
        others = [guardrail for guardrail in getattr(holder, kind) or () if guardrail is not ours]
        setattr(holder, kind, [*others, ours])
    return holder


def _goes_to_the_model(data: ToolOutputGuardrailData) -> bool:
    """False for a result that is the agent's answer, or that a model's program will parse."""
    context, behavior = data.context, data.agent.tool_use_behavior
    stops = behavior["stop_at_tool_names"] if isinstance(behavior, dict) else ()
    caller = getattr(context.tool_call, "caller", None)
    return not (
        behavior == "stop_on_first_tool"
        or {context.tool_name, context.qualified_tool_name} & {*stops}
        or getattr(caller, "type", None) == "program"
    )


def _as_sent(data: ToolOutputGuardrailData) -> Any:
    """The result as the SDK would send it: a text, or a list of texts, images and files."""
    name, call = data.context.qualified_tool_name, data.context.tool_call
    if isinstance(data.output, str) or call is None:
        return str(data.output)
    tools = (t for t in data.agent.tools if isinstance(t, FunctionTool))
    schema = next((t.output_json_schema for t in tools if t.qualified_name == name), None)
    return ItemHelpers.tool_call_output_item(call, data.output, output_json_schema=schema)["output"]
