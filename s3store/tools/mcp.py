"""The artifact tools as an MCP server."""

from importlib import metadata
from typing import Any

from s3store.extras import requires
from s3store.tools.artifacts import ArtifactTools
from s3store.tools.specs import SPECS

with requires("mcp"):
    from mcp import types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server


def server(tools: ArtifactTools) -> Server[Any]:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=spec.description,
                    input_schema=spec.schema(),
                    # A get can write a workspace file.
                    annotations=types.ToolAnnotations(read_only_hint=name == "artifact_list"),
                )
                for name, spec in SPECS.items()
            ]
        )

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        result = await tools.acall(params.name, params.arguments)
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=result.output)],
            structured_content=result.structured_output,
            is_error=result.is_error,
        )

    version = metadata.version("s3store")
    return Server("s3store", version=version, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve(tools: ArtifactTools) -> None:
    """Answer on stdin and stdout until stdin closes."""
    app = server(tools)
    async with stdio_server() as (reader, writer):
        await app.run(reader, writer, app.create_initialization_options())
