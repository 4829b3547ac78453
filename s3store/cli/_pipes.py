"""Stored files through stdin and stdout. A temporary file keeps large ones out of memory."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

import typer

from s3store import InvalidValueError, TooLargeError
from s3store.cli._output import print_text, write
from s3store.cli._progress import bytes_moved
from s3store.units import format_size

T = TypeVar("T")

_CHUNK = 2**20


def argument_text(argument: str) -> str:
    """An argument read as UTF-8 where the locale could not read it. Other bytes stay escaped."""
    return argument.encode(errors="surrogateescape").decode(errors="surrogateescape")


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="s3store-") as folder:
        yield Path(folder, "data")


@contextmanager
def uploadable(file: str, limit: int, setting: str) -> Iterator[Path]:
    """The path of the file. Stdin or a pipe is copied first, as a retry must read it again.

    `limit` is the most bytes that are copied, and `setting` its name for the error.
    """
    if file != "-" and Path(file).is_file():
        yield Path(file)
        return
    with _scratch() as path:
        with (
            nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as source,
            path.open("wb") as copy,
        ):
            while chunk := source.read(_CHUNK):
                if copy.tell() + len(chunk) > limit:
                    raise TooLargeError(
                        f"The input is over the limit of {format_size(limit)} ({setting}). "
                        "Nothing was written.",
                        limit,
                    )
                copy.write(chunk)
        yield path


def fetch(
    ctx: typer.Context, label: str, get_file: Callable[..., T], file: str | Path, json: bool
) -> T | None:
    """Have `get_file` write to `file`, and return its result. For `-`, write to stdout instead."""
    if file != "-":
        with bytes_moved(label) as advance:
            return get_file(file, progress=advance)
    if json:
        ctx.fail("--json needs a file to write: the content itself would go to stdout.")
    download(label, get_file)
    return None


def download(label: str, get_file: Callable[..., object]) -> None:
    """Write a stored file to stdout once it has passed its checksum. A terminal gets only text."""
    with _scratch() as path:
        with bytes_moved(label) as advance:
            get_file(path, progress=advance)
        if not sys.stdout.isatty():
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    write(chunk)
            return
        try:
            text = path.read_bytes().decode()
        except UnicodeDecodeError:
            raise InvalidValueError(
                f"{label} is not UTF-8 text. Name a file to write, or redirect the output."
            ) from None
        print_text(text)
