"""What every command starts from: its Typer app, its archive and the usual options."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, NamedTuple

import typer

import s3store
from s3store import ConfigError, HeldError, NotFoundError, S3StoreError, settings
from s3store.cli._output import complain, print_json, safe, say

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]

NO_MEMORY = "memory:// is gone when its process ends. Use a folder or s3://."

# A command's own `context_settings` replace its app's, so they start from these.
PARSING = {"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower}


class Place(NamedTuple):
    """The options that come before the command, and name its archive. This is `ctx.obj`."""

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
    ctx: typer.Context, *, create: bool = False, url: str | None = None
) -> "s3store.Archive":
    """The archive and scope that the call names, closed when the command ends.

    Without `create`, an absent or unrelated folder is an error: it would pass for an empty archive.
    `url` takes the place of the setting, but not of --url.
    """
    place: Place = ctx.obj
    url = (url or settings.load().url) if place.url is None else place.url
    if url is None:
        raise ConfigError(
            "No archive is named. Put --url s3://bucket/prefix or --url FOLDER before the "
            "command, or set S3STORE_URL."
        )
    archive = ctx.with_resource(s3store.open(url, endpoint_url=place.endpoint_url))
    if archive.url.startswith("memory://"):
        raise ConfigError(NO_MEMORY)
    if not create and os.path.isabs(folder := archive.url):
        if not os.path.isdir(folder):
            raise ConfigError(f"There is no archive at {folder}: no such folder.")
        if not archive.exists() and any(not name.startswith(".") for name in os.listdir(folder)):
            raise ConfigError(f"There is no archive at {folder}: the folder holds other files.")
    return archive.scope(*place.scope)


def confirm(ctx: typer.Context, question: str, *, what: str = "This") -> None:
    """Ask before something that cannot be undone. Without a terminal to ask on, refuse."""
    if not sys.stdin.isatty():
        ctx.fail(f"{what} cannot be undone. Give --yes, or --dry-run to see what would go.")
    typer.confirm(safe(question), abort=True, err=True)


def scope_hint(archive: "s3store.Archive") -> str:
    """A sentence to add when nothing was found, if a wrong --scope may be why. Else it is empty."""
    if nested := next((name for name in archive.scope_names if "/" in name), None):
        options = " ".join(f"--scope {shlex.quote(name)}" for name in nested.split("/") if name)
        return f" To nest scopes, repeat the option: {options}"
    with suppress(S3StoreError):
        for name in archive.scopes(limit=1):
            return f" There are scopes inside, such as {name}: add --scope NAME."
    return ""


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
