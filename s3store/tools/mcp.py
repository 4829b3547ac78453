"""Sets of tools as an MCP server."""

from importlib import metadata
from typing import Any

from s3store.extras import requires
from s3store.tools.base import Tools, unknown_tool

with requires("mcp"):
    from mcp import types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server


def server(*sets: Tools) -> Server[Any]:
    """A server that has the tools of all the sets."""
    owners = {name: tools for tools in sets for name in tools.names()}

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=spec.description,
                    input_schema=spec.schema(),
                    annotations=types.ToolAnnotations(read_only_hint=spec.read_only),
                )
                for tools in sets
                for name, spec in tools.SPECS.items()
            ]
        )

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if tools := owners.get(params.name):
            result = await tools.acall(params.name, params.arguments)
        else:
            result = unknown_tool(params.name, [*owners])
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=result.output)],
            structured_content=result.structured_output,
            is_error=result.is_error,
        )

    version = metadata.version("s3store")
    return Server("s3store", version=version, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve(*sets: Tools) -> None:
    """Answer on stdin and stdout until stdin closes."""
    app = server(*sets)
    async with stdio_server() as (reader, writer):
        await app.run(reader, writer, app.create_initialization_options())
