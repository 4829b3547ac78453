"""`s3store artifacts`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from s3store import filenames
from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import print_list
from s3store.cli._output import report
from s3store.cli._pipes import argument_text, fetch, uploadable
from s3store.cli._progress import bytes_moved
from s3store.units import format_size, parse_duration

app = new_app("The files of a conversation.")

Name = Annotated[str, typer.Argument(help="The artifact's name, or what its file is called.")]
Version = Annotated[int | None, typer.Option(min=1, help="An earlier version that was kept.")]


@app.command()
def ls(
    ctx: typer.Context,
    conversation: str,
    name: Annotated[str | None, typer.Argument(help="List this artifact's versions.")] = None,
    json: Json = False,
) -> None:
    """List a conversation's artifacts by name, or the versions of one."""
    archive = open_archive(ctx)
    artifacts = archive.artifacts
    infos = artifacts.versions(conversation, _typed(name)) if name else artifacts.list(conversation)
    print_list(
        archive,
        f"artifacts of the conversation {conversation}",
        infos,
        {
            "name": lambda info: info.filename,
            "size": lambda info: format_size(info.size),
            "version": lambda info: info.version,
            "updated": lambda info: info.updated_at,
            "type": lambda info: info.content_type,
        },
        json,
    )


@app.command()
def put(
    ctx: typer.Context,
    conversation: str,
    name: Name,
    file: Annotated[
        str | None, typer.Argument(help="A path, or - for stdin. By default, NAME is the path.")
    ] = None,
    content_type: Annotated[
        str | None, typer.Option(help="By default, it follows from the name's ending.")
    ] = None,
    if_version: Annotated[
        int | None, typer.Option(min=0, help="Only replace this version; 0 if it must be new.")
    ] = None,
    keep_previous: Annotated[
        bool, typer.Option("--keep-previous", help="Keep the version that this replaces.")
    ] = False,
    json: Json = False,
) -> None:
    """Store a file, in place of any artifact with this name."""
    if file is None:
        if name == "-":
            ctx.fail("Stdin has no name of its own. Give one: CONVERSATION NAME -")
        file, name = name, filenames.of_path(argument_text(name))
    else:
        name = _typed(name)  # A bad name is refused before stdin is used up.
    archive = open_archive(ctx, create=True)
    limit = archive.settings.artifact_max_bytes
    with uploadable(file, limit, "artifact_max_bytes") as path, bytes_moved(name) as advance:
        info = archive.artifacts.put_file(
            conversation,
            name,
            path,
            content_type or None,
            if_version=if_version,
            keep_previous=keep_previous,
            progress=advance,
        )
    report(json, info, f"Stored {name}: {format_size(info.size)}, version {info.version}.")


@app.command()
def get(
    ctx: typer.Context,
    conversation: str,
    name: Name,
    file: Annotated[str, typer.Argument(help="A path, a folder, or - for stdout.")] = "-",
    version: Version = None,
    json: Json = False,
) -> None:
    """Fetch an artifact. The file appears whole or not at all."""
    artifacts, name = open_archive(ctx).artifacts, _typed(name)
    get_file = partial(artifacts.get_file, conversation, name, version=version)
    path = file if file == "-" else Path(file)
    if isinstance(path, Path) and (file.endswith("/") or path.is_dir()):
        called = filenames.saved_as(artifacts.info(conversation, name).filename)
        path /= Path(os.fsdecode(called.encode())).name  # On Windows, `C:a` would name a drive.
    if info := fetch(ctx, name, get_file, path, json):
        report(json, vars(info) | {"path": str(path)}, f"Wrote {path}: {format_size(info.size)}.")


@app.command()
def url(
    ctx: typer.Context,
    conversation: str,
    name: Name,
    expires: Annotated[str, typer.Option(help="How long the link works; at most 7d.")] = "1h",
    version: Version = None,
    json: Json = False,
) -> None:
    """Print a link that downloads an artifact without credentials."""
    duration = parse_duration(f"{expires}s" if expires.strip().isdecimal() else expires)
    seconds = int(duration.total_seconds()) if duration else 0
    artifacts = open_archive(ctx).artifacts
    link = artifacts.url(conversation, _typed(name), expires=seconds, version=version)
    report(json, {"url": link, "expires": seconds}, link)


@app.command()
def rm(ctx: typer.Context, conversation: str, names: list[str], json: Json = False) -> None:
    """Delete artifacts with all their versions."""
    delete = partial(open_archive(ctx).artifacts.delete, conversation)
    delete_each("artifact", [*map(_typed, names)], delete, json)


def _typed(name: str) -> str:
    return filenames.as_typed(argument_text(name))
