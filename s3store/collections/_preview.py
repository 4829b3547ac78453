"""The short form of a long output, which a model sees in its place."""

import re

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
    if total <= max_lines and len(text) <= max_bytes and _size(text) <= max_bytes:
        return None

    # The notice has a newline on each side.
    reserved = _size(_notice(id, total, total, total, partly=True)) + 2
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
        tail = _tail(text, lines - _lines(head), room - _size(head))

    head_is_cut = bool(head) and not head.endswith("\n")
    tail_is_cut = bool(tail) and text[-len(tail) - 1] != "\n"
    first, last = head.count("\n") + 1, total - _lines(tail) + tail_is_cut
    notice = _notice(id, first, last, total, partly=head_is_cut or tail_is_cut)
    shown = head + "\n" * head_is_cut + notice + "\n" * bool(tail) + tail
    return re.sub("[\ud800-\udfff]", "\ufffd", shown)  # Three bytes each, before and after.


def _notice(id: str, first: int, last: int, total: int, partly: bool) -> str:
    return (
        f"[Lines {first}-{last} of {total} left out{', some in part' * partly}. "
        f"Read output {id!r} from offset {first - 1}.]"
    )


def _lines(text: str) -> int:
    return text.count("\n") + (bool(text) and not text.endswith("\n"))


def _size(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def _fit(text: str, room: int) -> str:
    """The longest start of the text that fits in `room` bytes."""
    data = text.encode("utf-8", "surrogatepass")
    while room < len(data) and data[room] & 0xC0 == 0x80:
        room -= 1
    return data[:room].decode("utf-8", "surrogatepass")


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
