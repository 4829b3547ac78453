"""`s3store stores`."""

import sys
from json import dumps
from typing import Annotated, Any

import typer

from s3store import InvalidValueError, NotFoundError, codec
from s3store.cli._common import PARSING, Json, delete_each, new_app, open_archive
from s3store.cli._listing import All, Cursor, Limit, Since, paged, print_list
from s3store.cli._output import note, print_text, report, safe_json, table, write
from s3store.cli._pipes import argument_text, uploadable

app = new_app("Key-value stores.")


@app.command()
def ls(
    ctx: typer.Context,
    since: Since = None,
    limit: Limit = None,
    cursor: Cursor = None,
    all: All = False,
    json: Json = False,
) -> None:
    """List stores, most recently written first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        "such stores" if since else "stores",
        paged(archive.stores, limit, cursor, all, since=since),
        {
            "name": lambda store: store.name,
            "keys": lambda store: store.count,
            "updated": lambda store: store.updated_at,
        },
        json,
    )


@app.command()
def show(
    ctx: typer.Context,
    store: str,
    prefix: Annotated[
        str, typer.Option(help="Only the keys that start with this.", show_default=False)
    ] = "",
    json: Json = False,
) -> None:
    """Show a store's keys and values, in insertion order."""
    stores = open_archive(ctx).stores
    items = dict(stores.open(store).scan(prefix))
    if not items:
        stores.info(store)  # A mistyped name is not an empty store.
    if json:
        _print_value(items)
    elif items:
        table(["key", "value"], [(key, _dump(value)) for key, value in items.items()], cut=True)
    else:
        note(f"No {'such ' if prefix else ''}keys in the store {store}.")


@app.command()
def get(ctx: typer.Context, store: str, key: str, json: Json = False) -> None:
    """Print a string as it is, and any other value as JSON. A pipe gets exactly what `set` read."""
    items = open_archive(ctx).stores.open(store)
    try:
        if not (json or sys.stdout.isatty()):
            print_text(items.get_text(key))
        elif isinstance(value := items[key], str) and not json:
            print_text(value)
        else:
            _print_value(value)
    except KeyError:
        raise _no_key(store, key) from None


# A value may start with a hyphen, as a negative number does, so there is no -h.
@app.command(
    context_settings=PARSING | {"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
def set(
    ctx: typer.Context,
    store: str,
    key: str,
    value: Annotated[str, typer.Argument(help="JSON or plain text, or - for stdin.")],
    string: Annotated[
        bool, typer.Option("--string", help="Take the value as text, even if it is JSON.")
    ] = False,
    json: Json = False,
) -> None:
    """Set a key. A value that is not JSON is stored as a string."""
    for word in (store, key, value):
        if word.startswith("--") and not string:
            ctx.fail(f"No such option: {word}. If it is text, add --string.")
    archive = open_archive(ctx, create=True)
    items, text = archive.stores.open(store), _text(value, archive.settings.record_max_bytes)
    if string or not _is_json(text, is_typed=value != "-"):
        items[key] = text
    else:
        items.set_json(key, text)
    report(json, {"store": store, "key": key}, f"Set {key} in the store {store}.")


@app.command()
def rm(
    ctx: typer.Context,
    store: str,
    keys: Annotated[list[str] | None, typer.Argument(help="Without any, the whole store.")] = None,
    json: Json = False,
) -> None:
    """Delete keys, or a whole store."""
    stores = open_archive(ctx).stores

    def delete_key(key: str) -> None:
        try:
            del stores.open(store)[key]
        except KeyError:
            raise _no_key(store, key) from None

    if keys:
        delete_each("key", keys, delete_key, json)
    else:
        delete_each("store", [store], stores.delete, json)


def _no_key(store: str, key: str) -> NotFoundError:
    return NotFoundError(f"The store {store!r} has no key {key!r}.")


def _dump(value: Any, indent: int | None = None) -> str:
    """A store's value as JSON. Unlike orjson, the json module writes integers of any size."""
    return safe_json(dumps(value, ensure_ascii=False, indent=indent))


def _print_value(value: Any) -> None:
    write(f"{_dump(value, indent=2)}\n".encode())


def _text(value: str, limit: int) -> str:
    """The argument, or all of stdin for `-`. Bytes that are not UTF-8 could not come back."""
    try:
        if value != "-":
            return argument_text(value).encode().decode()
        with uploadable("-", limit, "record_max_bytes") as path:
            return path.read_bytes().decode()
    except UnicodeError:
        raise InvalidValueError("The value is not UTF-8. Store it as an artifact.") from None


def _is_json(text: str, *, is_typed: bool) -> bool:
    """Whether the text is JSON.

    An argument that starts like JSON and is not JSON is refused as a typo. Such text from stdin,
    which may be a log, only gets a remark.
    """
    text = text.removeprefix("\ufeff")
    try:
        codec.parse_json(text, finite=True)
    except ValueError as error:
        if text.lstrip().startswith(("{", "[", '"')):
            problem = f"The value is not JSON: {error}."
            if is_typed:
                raise InvalidValueError(f"{problem} To store it as text, add --string.") from None
            note(f"{problem} It is stored as a string.")
        return False
    return True
