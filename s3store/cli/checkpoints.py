"""`s3store checkpoints`."""

from functools import partial
from types import SimpleNamespace
from typing import Annotated

import typer

from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Limit, Since, paged, print_list
from s3store.cli._output import fields, heading, print_json, report
from s3store.collections.checkpoints.plain import PlainThread

app = new_app("Threads of checkpoints.")

Namespace = Annotated[str, typer.Option(help="The checkpoint's namespace.", show_default=False)]


@app.command()
def ls(
    ctx: typer.Context,
    thread: Annotated[str | None, typer.Argument(help="List this thread's checkpoints.")] = None,
    since: Since = None,
    limit: Limit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List threads, or the checkpoints of one, newest first."""
    if since and thread is not None:
        ctx.fail("--since picks threads, so it takes no THREAD.")
    archive = open_archive(ctx)
    if thread is None:
        print_list(
            archive,
            "such threads" if since else "checkpoints",
            paged(archive.checkpoints, limit, cursor, all, since=since),
            {
                "thread": lambda thread: thread.id,
                "checkpoints": lambda thread: thread.checkpoint_count,
                "updated": lambda thread: thread.updated_at,
            },
            json,
        )
        return
    plain = PlainThread(archive.checkpoints, thread)
    history = SimpleNamespace(
        list=partial(archive.checkpoints.page, thread, namespace=None),
        iter=lambda on_damage: archive.checkpoints.history(thread, namespace=None),
    )
    print_list(
        archive,
        "checkpoints of this thread",
        paged(history, limit, cursor, all),
        {
            "id": lambda checkpoint: checkpoint.id,
            "parent": lambda checkpoint: checkpoint.parent,
            "namespace": lambda checkpoint: checkpoint.namespace or None,
            "created": lambda checkpoint: checkpoint.created_at,
            "metadata": lambda checkpoint: plain.value(checkpoint.metadata) or None,
        },
        json,
        cut=True,
        document=plain.fields,
    )


@app.command()
def show(
    ctx: typer.Context,
    thread: str,
    id: Annotated[str | None, typer.Argument(help="By default, the last saved.")] = None,
    namespace: Namespace = "",
    json: Json = False,
) -> None:
    """Show a checkpoint with its state and pending writes."""
    checkpoints = open_archive(ctx).checkpoints
    checkpoint = checkpoints.get(thread, id, namespace=namespace)
    plain = PlainThread(checkpoints, thread)
    values = plain.fields(checkpoint) | {"state": plain.state(checkpoint)}
    if json:
        print_json(values)
        return
    heading(f"Checkpoint {checkpoint.id}")
    fields(
        {
            "thread": checkpoint.thread_id,
            "namespace": checkpoint.namespace or None,
            "parent": checkpoint.parent,
            "created": checkpoint.created_at,
        }
        | {name: values[name] for name in ("metadata", "writes", "state")},
        indent=2,
    )


@app.command()
def fork(
    ctx: typer.Context,
    thread: str,
    new_thread: str,
    at: Annotated[str | None, typer.Option(help="Only this checkpoint and its ancestors.")] = None,
    namespace: Namespace = "",
    json: Json = False,
) -> None:
    """Copy a thread under a new id."""
    new = open_archive(ctx).checkpoints.fork(thread, new_thread, at=at, namespace=namespace)
    report(json, new, f"Made the thread {new.id}. Checkpoints: {new.checkpoint_count:,}.")


@app.command()
def prune(
    ctx: typer.Context,
    thread: str,
    keep_last: Annotated[int, typer.Option(min=1, help="How many to keep in each namespace.")],
    json: Json = False,
) -> None:
    """Delete all but a thread's last checkpoints."""
    count = open_archive(ctx).checkpoints.prune(thread, keep_last=keep_last)
    report(json, {"pruned": count}, f"Pruned {count:,} from the thread {thread}.")


@app.command()
def rm(ctx: typer.Context, threads: list[str], json: Json = False) -> None:
    """Delete whole threads."""
    delete_each("thread", threads, open_archive(ctx).checkpoints.delete, json)
