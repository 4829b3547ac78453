"""`s3store memories`."""

from typing import Annotated

import typer

from s3store import Memory, MemoryStore, NewMemory, NotFoundError
from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Since, paged, print_list
from s3store.cli._listing import Limit as PageLimit
from s3store.cli._output import print_json

app = new_app("Long-term memories, such as those of LangGraph's store.")

Namespace = Annotated[str, typer.Argument(help="A namespace, with dots between its labels.")]
Name = Annotated[str, typer.Option("--name", help="The memory store.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to show.")]
Offset = Annotated[int, typer.Option(min=0, help="How many to skip.")]


@app.command()
def ls(
    ctx: typer.Context,
    prefix: Namespace = "",
    name: Name = "langgraph",
    limit: Limit = 50,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List the items in a namespace and under it, most recently written first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "memories",
        archive.memories.open(name).search(_labels(prefix), limit=limit, offset=offset),
        {
            "namespace": lambda memory: ".".join(memory.namespace),
            "key": lambda memory: memory.key,
            "updated": lambda memory: memory.updated_at,
            "value": lambda memory: memory.value,
        },
        json,
        cut=True,
    )


@app.command()
def namespaces(
    ctx: typer.Context,
    since: Since = None,
    limit: PageLimit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List the namespaces of all memory stores, most recently written first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "such namespaces" if since else "namespaces",
        paged(archive.memories, limit, cursor, all, since=since),
        {
            "store": lambda info: info.store,
            "namespace": lambda info: ".".join(info.namespace),
            "items": lambda info: info.count,
            "updated": lambda info: info.updated_at,
        },
        json,
    )


@app.command()
def show(ctx: typer.Context, namespace: Namespace, key: str, name: Name = "langgraph") -> None:
    """Print an item as JSON."""
    print_json(_find(open_archive(ctx).memories.open(name), namespace, key))


@app.command()
def rm(
    ctx: typer.Context,
    namespace: Namespace,
    keys: list[str],
    name: Name = "langgraph",
    json: Json = False,
) -> None:
    """Delete items."""
    store = open_archive(ctx).memories.open(name)

    def delete(key: str) -> None:
        store.write([NewMemory(_find(store, namespace, key).namespace, key, None)])

    delete_each("item", keys, delete, json)


def _find(store: MemoryStore, namespace: str, key: str) -> Memory:
    [memory] = store.get([(_labels(namespace), key)])
    if memory is None:
        raise NotFoundError(f"The namespace {namespace!r} has no item {key!r}.")
    return memory


def _labels(namespace: str) -> list[str]:
    return [label for label in namespace.strip().split(".") if label]
