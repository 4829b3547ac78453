"""`s3store import`."""

import difflib
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import s3store.integrations
from s3store import InvalidValueError
from s3store.cli._common import PARSING, Json, new_app, open_archive
from s3store.cli._progress import records_done
from s3store.cli._upkeep import finish, tally
from s3store.units import format_size

KINDS = [
    module.name.replace("_", "-")
    for module in pkgutil.iter_modules(s3store.integrations.__path__)
    if Path(s3store.integrations.__path__[0], module.name, "importing.py").exists()
]
"""The integrations that have an importer. Finding them imports no framework."""

app = new_app()


# Typer's own error for an extra argument would print it, and it may hold a password.
@app.command(context_settings=PARSING | {"allow_extra_args": True})
def import_(
    ctx: typer.Context,
    kind: Annotated[str, typer.Argument(help=f"One of {', '.join(KINDS)}.")],
    source: Annotated[
        str, typer.Argument(help="A path, sqlite:///path, postgresql://... or s3://bucket/prefix.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be imported; write nothing.")
    ] = False,
    include_deleted: Annotated[
        bool, typer.Option("--include-deleted", help="Also bring back what was deleted here.")
    ] = False,
    from_endpoint_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The server of an s3:// source, if another.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Burr's table, if not burr_state.")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="The owner of the files of Deep Agents.")
    ] = None,
    json: Json = False,
) -> None:
    """Import what a framework has stored elsewhere. Run it again to add what is new."""
    if ctx.args:
        ctx.fail("Give one KIND and one SOURCE. Put quotes around a source that has spaces.")
    name = _kind(kind)
    module = importlib.import_module(f"s3store.integrations.{name.replace('-', '_')}.importing")
    options: dict[str, Any] = {"dry_run": dry_run, "include_deleted": include_deleted}
    given = {
        "--from-endpoint-url": ("endpoint_url", from_endpoint_url),
        "--table": ("table", table),
        "--conversation": ("conversation_id", conversation),
    }
    for option, (keyword, value) in given.items():
        if value is not None:
            if keyword not in inspect.signature(module.import_from).parameters:
                ctx.fail(f"{option} does not apply to {name}.")
            options[keyword] = value
    archive = open_archive(ctx, create=True)
    with records_done("import") as progress:
        done = module.import_from(source, archive, progress=progress, **options)

    verb = "Would import" if dry_run else "Imported"
    lines = [f"{verb} {tally(done.counts)} ({format_size(done.bytes)})."]
    if done.unchanged:
        lines.append(f"Nothing new in {done.unchanged:,}.")
    if done.deleted:
        lines.append(f"Left out, as deleted here: {done.deleted:,} (see --include-deleted).")
    if done.expiring:
        lines.append(f"Under the present policy, the next gc takes {tally(done.expiring)}.")
    finish(done, json, " ".join(lines))


def _kind(typed: str) -> str:
    """The kind that was typed. The start of its name is enough, as in `openai`."""
    word = re.sub(r"[\s_]", "-", typed.strip().lower())
    if len(found := [kind for kind in KINDS if f"{kind}-".startswith(f"{word}-")]) == 1:
        return found[0]
    hint = f"Use one of {', '.join(KINDS)}."
    if near := difflib.get_close_matches(word, KINDS, n=1):
        hint = f"Did you mean {near[0]}?"
    is_a_word = re.fullmatch(r"[a-z-]{1,30}", word)  # Anything else may hold a password.
    cause = f"No such kind {typed!r}." if is_a_word else "KIND comes before SOURCE."
    raise InvalidValueError(f"{cause} {hint}")
