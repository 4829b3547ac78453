"""`s3store runs`."""

from typing import Annotated

import typer

from s3store import ModelCall, Run, ToolCall
from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Limit, paged, print_list
from s3store.cli._output import fields, heading, print_json, say

app = new_app("Runs, with their calls and history.")


@app.command()
def ls(
    ctx: typer.Context,
    state: Annotated[str | None, typer.Option(help="Such as failed or in-progress.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Created since 12h, yesterday, 2026-01-31...")
    ] = None,
    updated_since: Annotated[
        str | None, typer.Option(help="Entered its state since 12h, yesterday, 2026-01-31...")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Of this conversation or thread.")
    ] = None,
    parent: Annotated[str | None, typer.Option(metavar="ID", help="Started by this run.")] = None,
    limit: Limit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    archive = open_archive(ctx)
    filters = {"state": state, "since": since, "updated_since": updated_since}
    filters |= {"conversation_id": conversation, "parent_id": parent}
    print_list(
        archive,
        "such runs" if any(filters.values()) else "runs",
        paged(archive.runs, limit, cursor, all, **filters),
        {
            "id": lambda run: run.id,
            "state": lambda run: run.state,
            "created": lambda run: run.created_at,
            "plan": lambda run: run.plan_id,
            "name": lambda run: run.name,
            "conversation": lambda run: run.conversation_id,
            "error": lambda run: run.error,
        },
        json,
        cut=True,
        optional=("name", "conversation"),
    )


@app.command()
def show(
    ctx: typer.Context,
    id: str,
    version: Annotated[int | None, typer.Option(min=1, help="As an earlier save left it.")] = None,
    last: Annotated[int | None, typer.Option(min=0, help="Only the last calls.")] = None,
    json: Json = False,
) -> None:
    """Show a run, its tool calls and its model calls."""
    runs = open_archive(ctx).runs
    details = runs.details(id, version=version, last=last)
    run, calls, model_calls = details.run, details.tool_calls, details.model_calls
    if json:
        values = {name: runs.value(id, name) for name in details.value_names}
        print_json(dict(run) | {"tool_calls": calls, "model_calls": model_calls, "values": values})
        return
    heading(f"Run {run.id}")
    fields(
        {
            "name": run.name,
            "state": run.state,
            "error": run.error,
            "version": run.version,
            "plan": run.plan_id,
            "conversation": run.conversation_id,
            "parent": run.parent_id,
            "created": run.created_at,
            "updated": run.updated_at,
            "duration": _seconds(run.duration),
            "tokens": _tokens(run),
            "input": run.input,
            "output": run.output,
            "metadata": run.metadata,
            "data": run.data,
            "values": ", ".join(details.value_names) or None,
        },
        indent=2,
    )
    for call in calls:
        _show_tool_call(call)
    for model_call in model_calls:
        _show_model_call(model_call)


@app.command()
def history(ctx: typer.Context, id: str, json: Json = False) -> None:
    """List every save of a run, oldest first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "saves",
        archive.runs.history(id),
        {
            "version": lambda run: run.version,
            "state": lambda run: run.state,
            "saved": lambda run: run.updated_at,
            "error": lambda run: run.error,
        },
        json,
        cut=True,
    )


@app.command()
def rm(ctx: typer.Context, ids: list[str], json: Json = False) -> None:
    """Delete runs with their history and calls."""
    delete_each("run", ids, open_archive(ctx).runs.delete, json)


def _seconds(duration: float | None) -> str | None:
    return None if duration is None else f"{duration:.3f} s"


def _tokens(usage: Run | ModelCall) -> str | None:
    if not (usage.input_tokens or usage.output_tokens):
        return None
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens or 0:,} in{cached}, {usage.output_tokens or 0:,} out{reasoning}"


def _show_model_call(call: ModelCall) -> None:
    say()
    heading(f"Model call {call.model or ''}".rstrip())
    shown = {
        "started": call.started_at,
        "duration": _seconds(call.duration),
        "tokens": _tokens(call),
        "error": call.error,
    }
    fields(shown, indent=2)


def _show_tool_call(call: ToolCall) -> None:
    say()
    heading(f"Tool call {call.tool_name}: {call.status}")
    own = {
        "id": call.id,
        "step": call.step,
        "started": call.started_at,
        "duration": _seconds(call.duration),
        "input": call.input,
        "output": call.output,
        "error": call.error,
    }
    # Each on its own line, so that source code reads as code.
    extra = {f"metadata.{k}" if k in own else k: value for k, value in call.metadata.items()}
    fields(own | extra, indent=2)
