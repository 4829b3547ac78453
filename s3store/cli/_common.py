"""What every command starts from: its Typer app, its archive and the usual options."""

import os
from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple

import typer

import s3store
from s3store import ConfigError, HeldError, NotFoundError, settings
from s3store.cli._output import complain, print_json, say

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

# A command's own `context_settings` replace its app's, so they start from these.
PARSING = {"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower}


class Place(NamedTuple):
    """The options before the command. It is `ctx.obj`."""

    url: str | None
    endpoint_url: str | None
    scope: tuple[str, ...]


def new_app(help: str | None = None) -> typer.Typer:
    """A Typer app. With one `@app.command()` it is a plain command; with more, a group."""
    return typer.Typer(
        help=help,
        add_completion=False,
        rich_markup_mode=None,
        context_settings=PARSING,
    )


def open_archive(
    ctx: typer.Context, *, create: bool = False, default_url: str | None = None
) -> "s3store.Archive":
    """The archive and scope that the call names, closed when the command ends.

    Without `create`, an absent or unrelated folder is an error: it would pass for an empty archive.
    """
    place: Place = ctx.obj
    url = place.url
    if url is None and (url := settings.load().url or default_url) is None:
        raise ConfigError(
            "No archive is named. Put --url s3://bucket/prefix or --url FOLDER before the "
            "command, or set S3STORE_URL."
        )
    archive = ctx.with_resource(s3store.open(url, endpoint_url=place.endpoint_url))
    if archive.url.startswith("memory://"):
        raise ConfigError("memory:// is gone when its process ends. Use a folder or s3://.")
    if not create and os.path.isabs(folder := archive.url):
        if not os.path.isdir(folder):
            raise ConfigError(f"There is no archive at {folder}: no such folder.")
        if not archive.exists() and any(not name.startswith(".") for name in os.listdir(folder)):
            raise ConfigError(f"There is no archive at {folder}: the folder holds other files.")
    return archive.scope(*place.scope)


def delete_each(noun: str, ids: Iterable[str], delete: Callable[[str], object], json: bool) -> None:
    """Delete each id. Like rm(1), go on past one that is absent or held, and then exit with 1."""
    deleted, failed = [], []
    for id in dict.fromkeys(ids):
        try:
            delete(id)
        except (NotFoundError, HeldError) as error:
            complain(error)
            failed.append({"id": id, "error": str(error)})
        else:
            deleted.append(id)
            if not json:
                say(f"Deleted the {noun} {id}.")
    if json:
        print_json({"deleted": deleted, "failed": failed})
    if failed:
        raise typer.Exit(1)
