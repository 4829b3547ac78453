"""`s3store retention`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Annotated, Any

import typer

from s3store import Kept, Policy
from s3store.cli import _pipes
from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._listing import print_list
from s3store.cli._output import fields, members, note, print_json, report, say
from s3store.cli._progress import records_done
from s3store.cli._upkeep import Kind, summary
from s3store.units import counted, format_duration, format_size, spell_duration

app = new_app("How long records are kept after their last write. `gc` applies it.")


def _age(help: str) -> Any:
    return typer.Option(metavar="AGE", help=help)


@app.command("set")
def set_(
    ctx: typer.Context,
    runs: Annotated[str | None, _age("Finished runs.")] = None,
    unfinished_runs: Annotated[str | None, _age("Unfinished runs, and waiting threads.")] = None,
    plans: Annotated[str | None, _age("Plans that no kept run cites.")] = None,
    checkpoints: Annotated[str | None, _age("Whole checkpoint threads.")] = None,
    conversations: Annotated[str | None, _age("Conversations, with all they own.")] = None,
    outputs: Annotated[str | None, _age("Outputs that no conversation owns.")] = None,
    keep_checkpoints: Annotated[
        str | None, typer.Option(metavar="N", help="Keep the last N of each thread, or all.")
    ] = None,
    trash: Annotated[str | None, _age("How long what expires can be restored, or off.")] = None,
    json: Json = False,
) -> None:
    """Change some rules and keep the rest. An AGE is 90d, 36h, 2 weeks or never.

    It then says how much the next gc would expire, which takes a dry run of it.
    """
    rules: Any = {k: v for k, v in ctx.params.items() if k != "json" and v is not None}
    if not rules:
        ctx.fail("Give at least one rule, such as --runs 90d.")
    archive = open_archive(ctx, create=True)
    policy = archive.retention.set(**rules)
    if not json:
        _show(policy, json, spell_duration)
    with records_done("gc --dry-run") as progress:
        planned = archive.gc(dry_run=True, progress=progress)
    due = [item for item in planned.items if item.kind not in ("garbage", "upload")]
    if json:
        counts = Counter(item.kind for item in due)
        print_json(
            members(policy) | {"next_gc": {"counts": counts, "bytes": sum(i.bytes for i in due)}}
        )
    elif due:
        say(f"Next gc: {summary(replace(planned, items=due))}")
    else:
        say("Next gc: Nothing is old enough to expire.")
    if planned.failures:
        note(f"{counted(len(planned.failures), 'record')} could not be judged. See gc --dry-run.")


@app.command()
def show(ctx: typer.Context, json: Json = False) -> None:
    """Show the policy that applies here. JSON gives ages in seconds."""
    _show(open_archive(ctx).retention.get(), json)


@app.command()
def clear(ctx: typer.Context, json: Json = False) -> None:
    """Remove this scope's own policy, so that the one above it applies."""
    retention = open_archive(ctx).retention
    retention.clear()
    _show(retention.get(), json)


@app.command()
def holds(ctx: typer.Context, json: Json = False) -> None:
    """List the holds on this scope, its records, the scopes around it and those directly inside."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "holds",
        archive.retention.holds,
        {
            "kind": lambda hold: hold.kind,
            "id": lambda hold: hold.id,
            "since": lambda hold: hold.since,
            "reason": lambda hold: hold.reason,
        },
        json,
        covers_inner_scopes=True,
    )


@app.command()
def kept(ctx: typer.Context, kind: Kind, id: str, json: Json = False) -> None:
    """List what writes replaced or removed while the record was on hold."""
    archive = open_archive(ctx)
    print_list(
        archive,
        f"kept content of the {kind} {id}",
        archive.retention.kept(kind, id),
        {
            "item": lambda item: item.id,
            "kept": lambda item: item.kept_at,
            "reason": lambda item: item.reason,
            "section": lambda item: item.section,
            "key": lambda item: item.label,
            "value": lambda item: item.dated_value if item.size is None else format_size(item.size),
        },
        json,
        cut=True,
        document=_document,
    )


@app.command()
def fetch(
    ctx: typer.Context,
    kind: Kind,
    id: str,
    item: Annotated[str, typer.Argument(help="As `retention kept` lists it.")],
    file: Annotated[str, typer.Argument(help="A path, or - for stdout.")] = "-",
    json: Json = False,
) -> None:
    """Fetch a kept artifact or output. The file appears whole or not at all."""
    kept_file = partial(open_archive(ctx).retention.kept_file, kind, id, item)
    if found := _pipes.fetch(ctx, item, kept_file, file, json):
        sentence = f"Wrote {file}: {format_size(found.size or 0)}."
        report(json, _document(found) | {"path": file}, sentence)


def _document(item: Kept) -> dict[str, Any]:
    return members(item) | {"value": item.value}


def _show(
    policy: Policy, json: bool, words: Callable[[timedelta | None], str] = format_duration
) -> None:
    if json:
        print_json(policy)
        return
    ages = members(policy)
    keep, trash = ages.pop("keep_checkpoints"), ages.pop("trash")
    shown = {name.replace("_", "-"): words(age) for name, age in ages.items()}
    fields(
        shown
        | {
            "keep-checkpoints": str(keep or "all"),
            "trash": words(trash) if trash else "off",
        }
    )
