"""What the `ls` commands share: paging, the two forms of output, and reporting damage."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

from s3store import Archive, CorruptError, Page
from s3store.cli._output import complain, note, table, to_json, write

T = TypeVar("T")

Limit = Annotated[
    int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="The page's size; 50.")
]
Cursor = Annotated[
    str | None, typer.Option("--cursor", metavar="CURSOR", help="Go on after an earlier page.")
]
Since = Annotated[str | None, typer.Option(help="Written since 12h, yesterday, 2026-01-31...")]
All = Annotated[bool, typer.Option("--all", "-a", help="List every page.")]


def paged(
    collection: Any, limit: int | None, cursor: str | None, all: bool, **filters: Any
) -> "Page[Any] | Callable[..., Iterator[Any]]":
    """The part of a collection that the paging options ask for, to pass to `print_list`."""
    if not all:
        page: Page[Any] = collection.list(limit=limit or 50, cursor=cursor, **filters)
        return page
    if limit or cursor:
        raise typer.BadParameter("--all takes neither --limit nor --cursor.")
    return partial(collection.iter, **filters)


def print_list(
    archive: Archive,
    noun: str,
    source: Iterable[T] | Callable[..., Iterable[T]],
    columns: Mapping[str, Callable[[T], Any]],
    json: bool,
    *,
    cut: bool = False,
    document: Callable[[T], Any] = lambda item: item,
) -> None:
    """Print the sound items, then name any damaged ones and exit with 1."""
    damaged: list[CorruptError] = [*source.damaged] if isinstance(source, Page) else []
    cursor = source.cursor if isinstance(source, Page) else None
    items = source(on_damage=damaged.append) if callable(source) else source
    if json:
        opening = '{"items": ['
        for item in items:  # One at a time, so that memory does not grow with the listing.
            write(f"{opening}\n  {to_json(document(item))}".encode())
            opening = ","
        faults = to_json([{"key": error.key, "reason": error.reason} for error in damaged])
        closing = "\n" if opening == "," else opening
        write(f'{closing}], "cursor": {to_json(cursor)}, "damaged": {faults}}}\n'.encode())
    elif rows := [[value(item) for value in columns.values()] for item in items]:
        table([*columns], rows, cut=cut)
    elif not damaged:
        scope = f", scope {' / '.join(archive.scope_names)}" if archive.scope_names else ""
        note(f"No {noun} in {archive.url}{scope}.")
    if cursor and not json:
        note(f"There may be more: add --all, or --cursor {shlex.quote(cursor)}")
    for error in damaged:
        complain(error)
    if damaged:
        raise typer.Exit(1)
