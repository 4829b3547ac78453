"""The `s3store` command.

Each name in `COMMANDS` is a module here with an `app = new_app()`, imported only when it is
called. A command gets its archive from `_common.open_archive`, prints through `_output`, and
leaves errors to `main`.
"""

import atexit
import difflib
import importlib
import io
import os
import sys
from collections.abc import Sequence
from gc import freeze
from typing import Annotated

import typer

from s3store import InvalidNameError, InvalidValueError, S3StoreError
from s3store.cli._common import PARSING, Place, new_app
from s3store.cli._output import complain, note, print_warnings
from s3store.extras import MissingExtraError

COMMANDS = {
    "demo": "Archive a small agent's work, kill it, resume it.",
    "show": "Read a conversation or thread, or follow it.",
    "search": "Find words and phrases.",
    "runs": "Runs, with their tool calls and history.",
    "plans": "Plans.",
    "checkpoints": "Threads of checkpoints.",
    "conversations": "Conversations and their messages.",
    "outputs": "Long tool outputs.",
    "artifacts": "The files of a conversation.",
    "workspace": "Snapshot and restore a conversation's folder.",
    "stores": "Key-value stores.",
    "memories": "Long-term memories, by namespace.",
    "scopes": "List the scopes.",
    "index": "Build the catalog for search and SQL.",
    "sql": "Query the archive with SQL.",
    "stats": "Sum up runs, tools and tokens.",
    "retention": "Set or show how long records are kept.",
    "hold": "Keep a record or a scope from being deleted.",
    "release": "Lift a hold.",
    "gc": "Apply the retention policy and sweep.",
    "trash": "List, restore or empty what gc has expired.",
    "erase": "Delete everything in a scope.",
    "check": "Verify the stored data.",
    "doctor": "Verify the server.",
    "du": "Show sizes.",
    "copy": "Copy the archive to another place.",
    "import": "Move history in from a framework's own store.",
    "export": "Write JSON Lines or Parquet for query engines.",
    "mcp": "Serve the artifact tools and the output tools over MCP.",
    "ui": "Serve the dashboard.",
}
_PLACE_OPTIONS = ("--url", "--scope", "--endpoint-url")

app = new_app()


@app.command(
    context_settings=PARSING | {"allow_interspersed_args": False},
    # \b keeps the lines as they are.
    epilog="\b\nCommands:\n" + "\n".join(f"  {name:15}{job}" for name, job in COMMANDS.items()),
)
def s3store(
    ctx: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", hidden=True)] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="s3://bucket/prefix or a folder. [S3STORE_URL]"),
    ] = None,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Work in a scope. Repeat it to nest.")
    ] = None,
    endpoint_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The S3 server, if it is not AWS.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> object:
    """Browse and look after an archive of what AI agents did."""
    if version:
        from importlib import metadata

        return print(f"s3store {metadata.version('s3store')}")
    if not words:
        typer.echo(ctx.get_help(), err=True)
        raise typer.Exit(2)
    name = words[0].strip().lower()
    if name not in COMMANDS:
        near = difflib.get_close_matches(name, COMMANDS, n=1)
        ctx.fail(f"No such command {words[0]!r}." + (f" Did you mean {near[0]}?" if near else ""))
    command = importlib.import_module(f"{__name__}.{name}").app
    print_warnings(ctx, "s3store.catalog")
    place = Place(url, endpoint_url, tuple(scope or ()))
    return _run(command, f"s3store {name}", words[1:], place)


def main(args: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0 done, 1 failed in any part, 2 a wrong call."""
    atexit.register(freeze)  # Otherwise Python's collector takes a sixth of a short command's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(app, "s3store", args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return 1
    except KeyboardInterrupt:
        return 130
    except typer.Abort:
        note("Stopped. Nothing was changed.")
        return 1
    except typer.TyperException as error:
        return _explain(error)
    except (InvalidNameError, InvalidValueError) as error:
        complain(error)
        return 2
    except (S3StoreError, MissingExtraError) as error:
        complain(error)
        return 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        complain(f"{where}{error.strerror or error}.")
        return 1
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again on its way out, and print the exception.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(
    command: typer.Typer, name: str, args: Sequence[str] | None, place: Place | None = None
) -> int:
    status = typer.main.get_command(command).main(args, name, standalone_mode=False, obj=place)
    return status if isinstance(status, int) else 0


def _explain(error: typer.TyperException) -> int:
    """Explain a wrong call in two lines, without the usage text that Typer would add."""
    message = error.format_message()
    if (option := getattr(error, "option_name", None)) in _PLACE_OPTIONS:
        message = f"{option} takes a value and goes first: s3store {option} VALUE COMMAND"
    complain(message)
    if ctx := getattr(error, "ctx", None):
        print(f"See `{ctx.command_path} --help`.", file=sys.stderr)
    return error.exit_code
