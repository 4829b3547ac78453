"""Truncated tool results for ADK, and its tools for outputs and artifacts."""

import json
from typing import Any, Unpack

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types
from pydantic_core import to_jsonable_python

from s3store.archive import ArchiveLike
from s3store.integrations.adk._private import outermost
from s3store.integrations.adk.sessions import AdkSessionService
from s3store.tools.toolkit import (
    ArtifactKit,
    ArtifactOptions,
    Found,
    OutputKit,
    OutputOptions,
    Toolkit,
)

_ANSWERS = ("set_model_response", "finish_task")
"""The tools whose results ADK reads as an agent's answer."""


class OutputPlugin(BasePlugin):
    """Truncates large tool results into outputs, and adds `output_read` and `output_grep`.

    Give it as `App(..., plugins=[OutputPlugin(archive)])`. The conversation is the session, in the
    scope of its app and user. `conversation=` and `scope=` are functions of the `ReadonlyContext`
    that choose others. `max_lines`, `max_bytes` and `keep` are those of `outputs.truncate`.
    """

    def __init__(self, archive: ArchiveLike = None, **options: Unpack[OutputOptions]) -> None:
        super().__init__("s3store_outputs")
        self._kit = OutputKit(archive, _find, **options)
        self.archive = self._kit.archive
        self._tools = [_Tool(self._kit, name) for name in self._kit.SPECS]

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        """Offer the model `output_read` and `output_grep`."""
        config, present = llm_request.config, llm_request.tools_dict
        # Some models refuse functions beside a built-in tool or a response schema.
        if present or not (config.tools or config.response_schema):
            llm_request.append_tools([tool for tool in self._tools if tool.name not in present])

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: Event
    ) -> None:
        """Put a preview in place of each large result, before the session stores the event.

        An `after_tool_callback` that did this would make ADK skip the agent's own, which may be
        there to redact the result.
        """
        if event.partial or event.actions.skip_summarization:  # The result is the agent's answer.
            return
        for result in event.get_function_responses():
            name, response = result.name or "", result.response
            if not response or name in _ANSWERS or name.startswith("adk_"):
                continue
            place = self._kit.place(ReadonlyContext(invocation_context))
            if short := await self._kit.ashorten(place, name, _text(response)):
                result.response = {"error" if response.get("error") else "result": short}


def artifact_tools(
    archive: ArchiveLike = None, **options: Unpack[ArtifactOptions]
) -> list[BaseTool]:
    """`artifact_put`, `artifact_get` and `artifact_list`, for `Agent(tools=)`.

    They find their conversation as `OutputPlugin` does. `workspace` is a folder, or a function of
    the `ReadonlyContext` that gives one.
    """
    kit = ArtifactKit(archive, _find, **options)
    return [_Tool(kit, name) for name in kit.SPECS]


class _Tool(BaseTool):
    def __init__(self, kit: Toolkit, name: str) -> None:
        super().__init__(name=name, description=kit.SPECS[name].description)
        self._kit = kit

    def _get_declaration(self) -> types.FunctionDeclaration:
        schema = self._kit.SPECS[self.name].schema()
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        result = await self._kit.acall(tool_context, self.name, args)
        return {"error" if result.is_error else "result": result.output}


def _find(context: ReadonlyContext) -> Found:
    invocation = outermost(context)
    session, service = invocation.session, invocation.session_service
    scope = (session.app_name, session.user_id)
    stored_in = service.archive.scope(*scope) if isinstance(service, AdkSessionService) else None
    return Found(session.id, scope, stored_in)


def _text(response: dict[str, Any]) -> str:
    """The response as JSON. A text that ADK has only wrapped is given as it is, with its lines."""
    text = response.get("result", response.get("error"))
    if len(response) == 1 and isinstance(text, str):
        return text
    plain = to_jsonable_python(response, bytes_mode="base64", serialize_unknown=True)
    return json.dumps(plain, ensure_ascii=False)
