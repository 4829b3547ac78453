"""Truncated tool results for Pydantic AI, and its tools for outputs and artifacts."""

from dataclasses import replace
from typing import Any, Unpack

from pydantic_ai import RunContext, Tool, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, ToolReturn, ToolReturnPart
from pydantic_ai.toolsets import FunctionToolset

from s3store.archive import ArchiveLike
from s3store.tools.toolkit import (
    ArtifactKit,
    ArtifactOptions,
    Found,
    OutputKit,
    OutputOptions,
    Place,
    Toolkit,
)


class OutputCapability(AbstractCapability[Any]):
    """Truncates large tool results into outputs, and adds `output_read` and `output_grep`.

    Give it as `Agent(..., capabilities=[OutputCapability(archive)])`. The conversation is the run's
    `conversation_id`. `conversation=` and `scope=` are functions of the `RunContext` that choose
    another, and a scope. `max_lines`, `max_bytes` and `keep` are those of `outputs.truncate`.
    """

    def __init__(self, archive: ArchiveLike = None, **options: Unpack[OutputOptions]) -> None:
        self._kit = OutputKit(archive, _find, **options)
        self.archive = self._kit.archive

    @classmethod
    def get_serialization_name(cls) -> None:
        """None, since an agent's spec cannot hold an archive."""

    def get_ordering(self) -> CapabilityOrdering:
        """Outermost, so that other capabilities see a result whole, and may redact it first."""
        return CapabilityOrdering(position="outermost")

    def get_toolset(self) -> FunctionToolset[Any]:
        """The two tools."""
        tools = [_tool(self._kit, name) for name in self._kit.SPECS]
        return FunctionToolset(tools, id="s3store_outputs")

    async def after_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        result: Any,
    ) -> Any:
        """Put a preview in place of a large result."""
        if tool_def.tool_kind:  # The framework parses the results of its own kinds of tool.
            return result
        place, name = self._kit.place(ctx), call.tool_name
        if not isinstance(result, ToolReturn):
            return await self._shorten(place, name, result)
        value = await self._shorten(place, name, result.return_value)
        content = await self._shorten(place, name, result.content)
        return replace(result, return_value=value, content=content)

    async def _shorten(self, place: Place, name: str, value: Any) -> Any:
        """The value, or the preview of its text followed by its images and files."""
        part = ToolReturnPart(name, value)
        if (short := await self._kit.ashorten(place, name, part.model_response_str())) is None:
            return value
        return [short, *part.files] if part.files else short


def artifact_tools(
    archive: ArchiveLike = None, **options: Unpack[ArtifactOptions]
) -> list[Tool[Any]]:
    """`artifact_put`, `artifact_get` and `artifact_list`, for `Agent(tools=)`.

    They find their conversation as `OutputCapability` does. `workspace` is a folder, or a function
    of the `RunContext` that gives one.
    """
    kit = ArtifactKit(archive, _find, **options)
    return [_tool(kit, name) for name in kit.SPECS]


def _find(context: RunContext[Any]) -> Found:
    return Found(context.conversation_id)


def _tool(kit: Toolkit, name: str) -> Tool[Any]:
    async def run(context: RunContext[Any], /, **arguments: Any) -> str:
        result = await kit.acall(context, name, arguments)
        if result.is_error:
            raise ToolFailed(result.output)
        return result.output

    spec = kit.SPECS[name]
    return Tool.from_schema(run, name, spec.description, spec.schema(), takes_ctx=True)
