"""`s3store plans`."""

from typing import Annotated

import typer

from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Limit, Since, paged, print_list
from s3store.cli._output import fields, heading, print_json

app = new_app("Plans.")


@app.command()
def ls(
    ctx: typer.Context,
    query: Annotated[str | None, typer.Option(help="All plans with exactly this query.")] = None,
    since: Since = None,
    limit: Limit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List plans, most recently written first."""
    if query is not None and (since or limit or cursor):
        ctx.fail("--query takes none of --since, --limit and --cursor.")
    archive = open_archive(ctx)
    print_list(
        archive,
        "plans" if query is None and not since else "such plans",
        paged(archive.plans, limit, cursor, all, since=since)
        if query is None
        else archive.plans.find(query),
        {
            "id": lambda plan: plan.id,
            "updated": lambda plan: plan.updated_at,
            "query": lambda plan: plan.query,
        },
        json,
        cut=True,
    )


@app.command()
def show(ctx: typer.Context, id: str, json: Json = False) -> None:
    """Show a plan."""
    plan = open_archive(ctx).plans.get(id)
    if json:
        print_json(plan)
        return
    heading(f"Plan {plan.id}")
    fields(
        {
            "query": plan.query,
            "version": plan.version,
            "created": plan.created_at,
            "updated": plan.updated_at,
            "metadata": plan.metadata,
            "data": plan.data,
        },
        indent=2,
    )


@app.command()
def rm(ctx: typer.Context, ids: list[str], json: Json = False) -> None:
    """Delete plans."""
    delete_each("plan", ids, open_archive(ctx).plans.delete, json)
