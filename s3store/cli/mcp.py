"""`s3store mcp`."""

import asyncio
import signal
from typing import Annotated

import typer

from s3store import settings
from s3store.cli._common import Place, new_app, open_archive
from s3store.tools import backend
from s3store.tools.artifacts import ArtifactTools

app = new_app()


@app.command()
def mcp(
    ctx: typer.Context,
    conversation: Annotated[
        str, typer.Option(metavar="ID", help="The only conversation that the tools can reach.")
    ],
    workspace: Annotated[
        str | None, typer.Option(metavar="DIR", help="The only folder that they can reach.")
    ] = None,
) -> None:
    """Serve artifact_put, artifact_get and artifact_list over MCP, on stdin and stdout."""
    from s3store.tools.mcp import serve  # Here, so that --help needs no extra.

    tools = ArtifactTools(conversation, workspace, _store(ctx))
    # The SDK reads stdin on a thread that a KeyboardInterrupt would wait for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve(tools))


def _store(ctx: typer.Context) -> backend.Backend:
    """--url, else the `artifact_store` setting, else the `url` setting."""
    place: Place = ctx.obj
    if place.url is None and (named := settings.load().artifact_store):
        if backend.is_factory(named):
            if place.scope or place.endpoint_url:
                ctx.fail(f"--scope and --endpoint-url mean nothing to the artifact store {named}.")
            return named
        ctx.obj = place._replace(url=named)
    return open_archive(ctx, create=True)
