"""The short form of a long output, which a model sees in its place."""

import re

from s3store.collections._text import character_start
from s3store.errors import InvalidValueError


def preview(
    text: str, *, id: str, max_lines: int, max_bytes: int, keep: str = "both"
) -> str | None:
    """The text's ends and a one-line notice, all within the limits. None if the text fits."""
    keep = str(keep).strip().lower()
    if keep not in ("both", "head", "tail"):
        raise InvalidValueError(f"keep must be 'both', 'head' or 'tail', not {keep!r}.")
    if max_lines < 1 or max_bytes < 1:
        raise InvalidValueError("max_lines and max_bytes must be 1 or more.")
    total = _lines(text)
    if total <= max_lines and len(text) <= max_bytes and utf8_size(text) <= max_bytes:
        return None

    # The notice has a newline on each side.
    size = len(text) if text.isascii() else utf8_size(text)
    reserved = utf8_size(_notice(id, total, total, total, size, size, partly=True)) + 2
    if max_bytes < reserved:
        raise InvalidValueError(
            f"max_bytes={max_bytes} cannot hold the preview's notice. Give {reserved} or more."
        )
    lines, room = max_lines - 1, max_bytes - reserved
    head = tail = ""
    if keep == "head":
        head = _head(text, lines, room)
    elif keep == "both":
        head = _head(text, (lines + 1) // 2, room // 2)
    if keep != "head":
        tail = _tail(text, lines - _lines(head), room - utf8_size(head))

    head_is_cut = bool(head) and not head.endswith("\n")
    tail_is_cut = bool(tail) and text[-len(tail) - 1] != "\n"
    first, last = head.count("\n") + 1, total - _lines(tail) + tail_is_cut
    start, end = utf8_size(head), size - utf8_size(tail)
    notice = _notice(id, first, last, total, start, end, partly=head_is_cut or tail_is_cut)
    shown = head + "\n" * head_is_cut + notice + "\n" * bool(tail) + tail
    return without_surrogates(shown)


def continuation(id: str, line: int, start: int, end: int) -> str:
    """The notice after a piece of an output, where the rest starts in that line (from 0)."""
    return f"[More from line {line + 1}. {_read(id, start, end)}]"


def without_surrogates(text: str) -> str:
    """The text as a model's API takes it. Each character keeps its size in bytes."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _notice(id: str, first: int, last: int, total: int, start: int, end: int, partly: bool) -> str:
    lines = f"{first}-{last} of {total}"
    what = f"Cut within lines {lines}" if partly else f"Lines {lines} left out"
    return f"[{what}. {_read(id, start, end)}]"


def _read(id: str, start: int, end: int) -> str:
    """The arguments of `output_read`. The module `readable.form` recognises these words."""
    return f"Read output {id!r}: start={start}, end={end}."


def _lines(text: str) -> int:
    return text.count("\n") + (bool(text) and not text.endswith("\n"))


def utf8_size(text: str) -> int:
    """How many bytes the text takes as an output, which may hold lone surrogates."""
    return len(text.encode("utf-8", "surrogatepass"))


def _fit(text: str, room: int) -> str:
    """The longest start of the text that fits in `room` bytes."""
    data = text.encode("utf-8", "surrogatepass")
    return data[: character_start(data, room)].decode("utf-8", "surrogatepass")


def _head(text: str, lines: int, room: int) -> str:
    """The start of the text: whole lines, unless that would waste over half of the room."""
    piece = _fit(text[:room], room)
    pieces = piece.split("\n", lines)
    rest = len(pieces[-1])
    return piece[: len(piece) - rest] if len(pieces) > lines or rest * 2 <= len(piece) else piece


def _tail(text: str, lines: int, room: int) -> str:
    """The end of the text, by the same rule."""
    if not lines or not room:
        return ""
    piece = _fit(text[-room:][::-1], room)[::-1]
    pieces = piece.removesuffix("\n").rsplit("\n", lines)
    rest = len(pieces[0]) + 1
    return piece[rest:] if len(pieces) > lines or rest * 2 <= len(piece) else piece
