"""LangChain's `create_agent`: truncated tool results, and the tools for outputs and artifacts."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Unpack

from s3store import ToolResult, aio
from s3store.archive import ArchiveLike
from s3store.extras import requires
from s3store.tools.toolkit import (
    ArtifactKit,
    ArtifactOptions,
    Found,
    OutputKit,
    OutputOptions,
    Place,
    Toolkit,
)

with requires("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
    from langchain.tools import ToolRuntime
    from langchain_core.messages import ToolMessage, convert_to_messages
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langgraph.types import Command

    from s3store.integrations.langgraph._finding import find_thread

__all__ = ["OutputMiddleware", "artifact_tools"]

_HINT = 'Pass config={"configurable": {"thread_id": ...}}'

_Result = ToolMessage | Command[Any]


class OutputMiddleware(AgentMiddleware[Any, Any]):
    """Truncates large tool results into outputs, and adds `output_read` and `output_grep`.

    Give it as `create_agent(..., middleware=[OutputMiddleware(archive)])`, ahead of any middleware
    that should see results whole. The conversation is the call's `thread_id`, in the scope of its
    `LangGraphSaver`. `conversation=` and `scope=` are functions of the `ToolRuntime` that choose
    others. `max_lines`, `max_bytes` and `keep` are those of `outputs.truncate`.
    """

    def __init__(self, archive: ArchiveLike = None, **options: Unpack[OutputOptions]) -> None:
        self._kit = OutputKit(archive, _find, _HINT, **options)
        self.archive = self._kit.archive
        self.tools = [_tool(self._kit, name) for name in self._kit.SPECS]

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        """Run the tool, and put a preview in place of a large result."""
        place = self._kit.place(request.runtime)
        shortened: _Result = self._shorten(place, request, handler(request))
        return shortened

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        """Like `wrap_tool_call`, without blocking the event loop."""
        place = self._kit.place(request.runtime)
        shortened: _Result = await aio.call(self._shorten, place, request, await handler(request))
        return shortened

    def _shorten(self, place: Place, request: ToolCallRequest, result: Any) -> Any:
        """The result with a preview in this call's message, wherever in it that message is."""
        call = request.tool_call
        if request.tool and request.tool.return_direct:  # It is the agent's answer.
            return result
        if isinstance(result, list):
            return [self._shorten(place, request, item) for item in result]
        if isinstance(result, Command) and isinstance(result.update, dict):
            if "messages" not in result.update:
                return result
            messages = self._shorten(place, request, result.update["messages"])
            return replace(result, update=result.update | {"messages": messages})
        if isinstance(result, dict) and result.get("tool_call_id") == call["id"]:
            [result] = convert_to_messages([result])
        if not (isinstance(result, ToolMessage) and result.tool_call_id == call["id"]):
            return result
        blocks = [result.content] if isinstance(result.content, str) else result.content
        texts = [text for text in map(_text, blocks) if text is not None]
        if (short := self._kit.shorten(place, call["name"], "\n".join(texts))) is None:
            return result
        others = [block for block in blocks if _text(block) is None]
        content = [{"type": "text", "text": short}, *others] if others else short
        return result.model_copy(update={"content": content})


def artifact_tools(
    archive: ArchiveLike = None, **options: Unpack[ArtifactOptions]
) -> list[BaseTool]:
    """`artifact_put`, `artifact_get` and `artifact_list`, for `create_agent(tools=)`.

    They find their conversation as `OutputMiddleware` does. `workspace` is a folder, or a function
    of the `ToolRuntime` that gives one.
    """
    kit = ArtifactKit(archive, _find, _HINT, **options)
    return [_tool(kit, name) for name in kit.SPECS]


def _find(runtime: ToolRuntime[Any, Any]) -> Found:
    return find_thread(runtime.config)


def _tool(kit: Toolkit, name: str) -> BaseTool:
    def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        return _answer(kit.call(runtime, name, arguments))

    async def arun(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        return _answer(await kit.acall(runtime, name, arguments))

    spec = kit.SPECS[name]
    return StructuredTool(
        name=name,
        description=spec.description,
        args_schema=spec.schema(),
        func=run,
        coroutine=arun,
        handle_tool_error=True,
    )


def _answer(result: ToolResult) -> str:
    if result.is_error:
        raise ToolException(result.output)
    return result.output


def _text(block: str | dict[str, Any]) -> str | None:
    if isinstance(block, str):
        return block
    return block.get("text") if block.get("type") == "text" else None
