"""Everything that commands print. Stored text passes through `safe`, so it stays text.

Tables are laid out here, not by Rich, which takes longer to import than a listing takes to run.
"""

import dataclasses
import logging
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from os import environ
from typing import Any

import orjson
import typer

from s3store import CorruptError, codec

# C0 and C1 controls, bidi controls, line separators and lone surrogates; not tab and newline.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT, _IN_LINE = re.compile(f"[{_CONTROLS}]"), re.compile(rf"[\t\n{_CONTROLS}]")
_WIDEST_PADDING = 60


def safe(text: object, *, lines: bool = False) -> str:
    """The text with its control codes spelt out. With `lines`, it keeps tabs and newlines."""
    pattern = _IN_TEXT if lines else _IN_LINE
    return pattern.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: object = "") -> None:
    """Print one line of the result."""
    print(safe(text))


def note(text: object) -> None:
    """Print a remark. It is no part of the result, so it goes to stderr."""
    with suppress(OSError):  # The remark may be that stdout has failed.
        sys.stdout.flush()
    print(safe(text), file=sys.stderr)


def print_warnings(ctx: typer.Context, logger: str) -> None:
    """Print a logger's warnings as remarks, until the command ends."""

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage())

    log = logging.getLogger(logger)
    log.addHandler(printer := Printer(logging.WARNING))
    ctx.call_on_close(lambda: log.removeHandler(printer))


def complain(error: object) -> None:
    """Print an error to stderr."""
    note(f"Error: {error}")


def damage_as_json(damaged: Iterable[CorruptError]) -> list[dict[str, str]]:
    """The damaged records that a command left out, as its JSON lists them."""
    return [{"key": error.key, "reason": error.reason} for error in damaged]


def exit_if_damaged(damaged: Collection[CorruptError]) -> None:
    """Name the damaged records that a command left out, and exit with 1 if there are any."""
    for error in damaged:
        complain(error)
    if damaged:
        raise typer.Exit(1)


def heading(text: object) -> None:
    """Print one line of the result, in bold on a terminal."""
    print(_bold(safe(text)))


def to_json(value: Any, *, indent: bool = False) -> str:
    """Strict JSON of any value, model or dataclass, with no raw control code in it."""
    text = orjson.dumps(codec.to_jsonable(value), option=orjson.OPT_INDENT_2 * indent)
    return safe_json(text.decode())


def safe_json(text: str) -> str:
    """JSON text with the control codes that JSON allows in strings escaped as well."""
    return _IN_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json(value: Any) -> None:
    """Print a command's whole result as JSON."""
    write(f"{to_json(value, indent=True)}\n".encode())


def members(instance: Any) -> dict[str, Any]:
    """A dataclass's public fields, as a dict that the caller may add to."""
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if not name.startswith("_")}


def report(json: bool, value: Any, sentence: str) -> None:
    """Print the value as JSON for a script, or else the sentence for a person."""
    if json:
        print_json(value)
    else:
        say(sentence)


def print_text(text: str) -> None:
    """Print stored text: exactly to a pipe or a file, and with controls spelt out to a terminal."""
    if not sys.stdout.isatty():
        write(text.encode(errors="surrogatepass"))
    elif text:
        print(safe(text.replace("\r\n", "\n").removesuffix("\n"), lines=True))


def write(data: bytes) -> None:
    """Write bytes to stdout as they are. Stored bytes must never reach a terminal this way."""
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:  # An unbuffered stdout may take only a part.
        rest = rest[sys.stdout.buffer.write(rest) :]


def cell(value: Any) -> str:
    """Any value on one line. A time is local, and None is a dash."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        with suppress(OverflowError, ValueError):  # Year 1 has no local time.
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return safe(value) if isinstance(value, str) else to_json(value)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], *, cut: bool = False) -> None:
    """Print aligned columns. With `cut`, the last column is cut off at the edge of the screen."""
    lines = [[header.upper() for header in headers], *([*map(cell, row)] for row in rows)]
    widths = [
        max(width for width in map(_width, column) if width <= _WIDEST_PADDING)
        for column in zip(*lines, strict=True)
    ]
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    for line in lines:
        start = "".join(
            text + " " * max(width - _width(text), 0) + "  "
            for text, width in zip(line[:-1], widths, strict=False)
        )
        last = shorten(line[-1], max(screen - _width(start), 20)) if cut else line[-1]
        print(_bold(start + last) if line is lines[0] else (start + last).rstrip())


def fields(values: Mapping[str, Any], *, indent: int = 0) -> None:
    """Print names beside their whole values. Those that are None or {} are left out."""
    shown = [(safe(name), value) for name, value in values.items() if value not in (None, {})]
    width = min(max((_width(name) for name, _ in shown), default=0), _WIDEST_PADDING) + 2
    room = shutil.get_terminal_size().columns - indent - width
    for name, value in shown:
        if isinstance(value, str):
            text = safe(value.replace("\r\n", "\n").rstrip("\n"), lines=True)
        elif len(text := cell(value)) > room and not isinstance(value, datetime):
            text = to_json(value, indent=True)
        label = " " * indent + name + " " * max(width - _width(name), 2)
        print(label + text.replace("\n", "\n" + " " * (indent + width)))


def _bold(text: str) -> str:
    plain = not sys.stdout.isatty() or environ.get("NO_COLOR") or environ.get("TERM") == "dumb"
    return text if plain else typer.style(text, bold=True)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shorten(text: str, width: int) -> str:
    """The text, cut with `...` if it takes more than `width` columns of a terminal."""
    if _width(text := text[: 4 * width]) <= width:
        return text
    text = text[: width - 3]
    while _width(text) > width - 3:
        text = text[:-1]
    return text + "..."
