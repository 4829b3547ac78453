"""`s3store retention`."""

from functools import partial
from typing import Annotated, Any

import typer

from s3store import Kept, Policy
from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._listing import print_list
from s3store.cli._output import fields, members, print_json, report
from s3store.cli._pipes import download
from s3store.cli._progress import bytes_moved
from s3store.cli._upkeep import Kind
from s3store.units import format_duration, format_size

app = new_app("How long records are kept after their last write. `gc` applies it.")


def _age(help: str) -> Any:
    return typer.Option(metavar="AGE", help=help)


@app.command("set")
def set_(
    ctx: typer.Context,
    runs: Annotated[str | None, _age("Finished runs.")] = None,
    unfinished_runs: Annotated[str | None, _age("Runs that never finished.")] = None,
    plans: Annotated[str | None, _age("Plans that no kept run cites.")] = None,
    checkpoints: Annotated[str | None, _age("Whole checkpoint threads.")] = None,
    conversations: Annotated[str | None, _age("Conversations, with all they own.")] = None,
    outputs: Annotated[str | None, _age("Outputs that no conversation owns.")] = None,
    keep_checkpoints: Annotated[
        str | None, typer.Option(metavar="N", help="Keep the last N of each thread, or all.")
    ] = None,
    json: Json = False,
) -> None:
    """Change some rules and keep the rest. An AGE is 90d, 36h, 2 weeks or never."""
    rules: Any = {k: v for k, v in ctx.params.items() if k != "json" and v is not None}
    if not rules:
        ctx.fail("Give at least one rule, such as --runs 90d.")
    _show(open_archive(ctx, create=True).retention.set(**rules), json)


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
    """List the holds in this scope."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "holds",
        archive.retention.holds(),
        {
            "kind": lambda hold: hold.kind,
            "id": lambda hold: hold.id,
            "since": lambda hold: hold.since,
            "reason": lambda hold: hold.reason,
        },
        json,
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
            "value": lambda item: item.value if item.size is None else format_size(item.size),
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
    if file == "-" and json:
        ctx.fail("--json needs a file to write: the content itself would go to stdout.")
    kept_file = partial(open_archive(ctx).retention.kept_file, kind, id, item)
    if file == "-":
        download(item, kept_file)
        return
    with bytes_moved(item) as advance:
        found = kept_file(file, progress=advance)
    sentence = f"Wrote {file}: {format_size(found.size or 0)}."
    report(json, _document(found) | {"path": file}, sentence)


def _document(item: Kept) -> dict[str, Any]:
    return members(item) | {"value": item.value}


def _show(policy: Policy, json: bool) -> None:
    if json:
        print_json(policy)
        return
    ages = members(policy)
    keep = ages.pop("keep_checkpoints")
    shown = {name.replace("_", "-"): format_duration(age) for name, age in ages.items()}
    fields(shown | {"keep-checkpoints": str(keep or "all")})
