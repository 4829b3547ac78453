"""What the `ls` commands share: paging, the two forms of output, and reporting damage."""

import shlex
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

from s3store import Archive, CorruptError, Page
from s3store.cli._common import scope_hint
from s3store.cli._output import damage_as_json, exit_if_damaged, note, table, to_json, write

T = TypeVar("T")

Limit = Annotated[
    int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="How many; 50 by default.")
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
    optional: Container[str] = (),
    covers_inner_scopes: bool = False,
) -> None:
    """Print the items as a table or as JSON. Then name any damaged records, and exit with 1.

    `source` is the items, or a function that takes `on_damage` and gives them. `cut` is as for
    `table`, and `document` gives what JSON says of an item. An `optional` column is left out if it
    is empty in every row.
    """
    damaged: list[CorruptError] = [*source.damaged] if isinstance(source, Page) else []
    cursor = source.cursor if isinstance(source, Page) else None
    items = source(on_damage=damaged.append) if callable(source) else source
    if json:
        opening = '{"items": ['
        for item in items:  # One at a time, so that memory does not grow with the listing.
            write(f"{opening}\n  {to_json(document(item))}".encode())
            opening = ","
        faults = to_json(damage_as_json(damaged))
        closing = "\n" if opening == "," else opening
        write(f'{closing}], "cursor": {to_json(cursor)}, "damaged": {faults}}}\n'.encode())
    elif rows := [{name: value(item) for name, value in columns.items()} for item in items]:
        shown = [name for name in columns if name not in optional or any(r[name] for r in rows)]
        table(shown, ([row[name] for name in shown] for row in rows), cut=cut)
    elif not damaged:
        scope = f", scope {' / '.join(archive.scope_names)}" if archive.scope_names else ""
        hint = "" if covers_inner_scopes else scope_hint(archive)
        note(f"No {noun} in {archive.url}{scope}.{hint}")
    if cursor and not json:
        note(f"There may be more: add --all, or --cursor {shlex.quote(cursor)}")
    exit_if_damaged(damaged)
