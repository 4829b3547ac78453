"""`s3store mcp`."""

import asyncio
import signal
from typing import Annotated

import typer

from s3store import Archive, settings
from s3store.cli._common import Place, new_app, open_archive
from s3store.tools import backend
from s3store.tools.artifacts import ArtifactTools
from s3store.tools.base import Tools
from s3store.tools.outputs import OutputTools

app = new_app()


@app.command()
def mcp(
    ctx: typer.Context,
    conversation: Annotated[
        str, typer.Option(metavar="ID", help="The only conversation that the tools can reach.")
    ],
    workspace: Annotated[
        str | None, typer.Option(metavar="DIR", help="The one local folder that they can use.")
    ] = None,
    unowned: Annotated[
        bool, typer.Option("--unowned", help="Also reach the outputs that no conversation owns.")
    ] = False,
) -> None:
    """Serve the artifact tools and the output tools over MCP, on stdin and stdout."""
    from s3store.tools.mcp import serve  # Here, so that --help needs no extra.

    place: Place = ctx.obj
    store = _artifact_store(ctx)
    sets: list[Tools] = [ArtifactTools(conversation, workspace, store)]
    if place.url or settings.load().url:  # The `artifact_store` setting does not move the outputs.
        store = open_archive(ctx, create=True)
    if isinstance(store, Archive):
        sets.append(OutputTools(conversation, store, unowned=unowned))
    # The SDK reads stdin on a thread that a KeyboardInterrupt would wait for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve(*sets))


def _artifact_store(ctx: typer.Context) -> backend.Backend:
    """Where artifacts go: --url, or else the setting `artifact_store`, or else `url`."""
    place: Place = ctx.obj
    if place.url is None and (named := settings.load().artifact_store):
        if backend.is_factory(named):
            if place.scope or place.endpoint_url:
                ctx.fail(f"--scope and --endpoint-url mean nothing to the artifact store {named}.")
            return named
        return open_archive(ctx, create=True, url=named)
    return open_archive(ctx, create=True)
