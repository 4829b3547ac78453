"""A long text, a page of lines at a time.

Each page starts at the byte where the one before it ends, so paging in either direction shows every
line, however long the lines are. A line that is longer than a page is spread over several.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from markupsafe import Markup

from s3store.archive import at_once
from s3store.ui import colours, values
from s3store.ui.visit import Visit

PLACE = "line", "offset", "start", "end"
"""The fields of an address that say where in a text it is.

`line` (counted from 1) or `offset` (from 0) names a line to mark. `start` is the byte at which the
page begins, and `end` the one before which it stops.
"""

_LINES, _CONTEXT_LINES, _CONTEXT_BYTES = 500, 3, 600
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_CHARACTER = re.compile(rb".[\x80-\xbf]{0,3}", re.DOTALL)


class Chunk(NamedTuple):
    """Whole characters of a text, with the byte and the line (both from 0) at which they begin."""

    data: bytes
    start: int
    line: int


Reader = Callable[[int, int, int], Chunk]
"""Reads at most so many bytes, from a byte or from a line: `read(start, line, size)`.

One of `start` and `line` is 0.
"""


class Lines(NamedTuple):
    """One page of a text."""

    text: str
    start: int
    end: int
    first: int
    """The number of the first line, counted from 1."""
    is_continued: bool
    """Whether the first line began on an earlier page."""
    marked: int | None = None
    """The number of the line to highlight."""

    @property
    def last(self) -> int:
        """The number of the last line."""
        return self.first + self.text.removesuffix("\n").count("\n")

    @property
    def html(self) -> list[Markup]:
        """Each line, with its terminal colours."""
        return colours.lines(self.text.removesuffix("\n").split("\n") if self.text else [])


def page(visit: Visit, read: Reader) -> Lines:
    """The page that the address asks for, or else the first."""
    if "offset" in visit.query:
        return _around(visit, read, visit.number("offset"))
    if line := visit.number("line"):
        return _around(visit, read, line - 1)
    if end := visit.number("end"):
        return _before(read, end)
    return _first_of(*_read_from(read, visit.number("start"), values.PAGE))


def reader_of(data: bytes) -> Reader:
    """A reader of a text that is in memory."""

    def boundary(at: int) -> int:
        starts = range(at, max(at - 4, -1), -1) if at < len(data) else ()
        return next((n for n in starts if data[n] & 0xC0 != 0x80), min(at, len(data)))

    def read(start: int, line: int, size: int) -> Chunk:
        for _ in range(line):
            if (start := data.find(b"\n", start) + 1 or len(data)) == len(data):
                break
        stop, start = boundary(start + size), boundary(start)
        return Chunk(data[start:stop], start, data.count(b"\n", 0, start))

    return read


def _around(visit: Visit, read: Reader, line: int) -> Lines:
    """The page from a line on. The few lines before it are included if they are short."""
    chunk, before = at_once(
        visit.archive,
        partial(read, 0, line, values.PAGE),
        partial(read, 0, max(line - _CONTEXT_LINES, 0), _CONTEXT_BYTES),
    )
    if (gap := chunk.start - before.start) <= len(before.data):
        chunk = before._replace(data=before.data[:gap] + chunk.data)
    return _first_of(chunk, False, needed=line)._replace(marked=line + 1)


def _read_from(read: Reader, start: int, size: int) -> tuple[Chunk, bool]:
    """The chunk that starts at a byte, and whether that byte is in the middle of a line."""
    if not start:
        return read(0, 0, size), False
    data, start, line = read(start - 1, 0, size + 4)
    before = match[0] if (match := _CHARACTER.match(data)) else b""
    chunk = Chunk(data[len(before) :], start + len(before), line + before.count(b"\n"))
    return chunk, before not in (b"", b"\n")


def _first_of(chunk: Chunk, is_continued: bool, needed: int = 0) -> Lines:
    """A page of the chunk's first lines.

    A last line that the chunk may have cut off is left for the next page, unless it is the only
    line or the line `needed`.
    """
    lines = _LINE.findall(chunk.data)[:_LINES]
    is_cut = len(chunk.data) > values.PAGE - 4 and not lines[-1].endswith(b"\n")
    if is_cut and chunk.line + len(lines) - 1 > max(chunk.line, needed):
        lines.pop()
    return _lines(chunk._replace(data=b"".join(lines)), is_continued)


def _before(read: Reader, end: int) -> Lines:
    """The page that stops at a byte."""
    chunk, is_continued = _read_from(read, max(end - values.PAGE, 0), values.PAGE)
    lines = _LINE.findall(chunk.data[: max(end - chunk.start, 0)])
    skipped = max(len(lines) - _LINES, int(is_continued and len(lines) > 1))
    start = chunk.start + sum(map(len, lines[:skipped]))
    kept = Chunk(b"".join(lines[skipped:]), start, chunk.line + skipped)
    return _lines(kept, is_continued and not skipped)


def _lines(chunk: Chunk, is_continued: bool) -> Lines:
    try:
        text = chunk.data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        text = chunk.data.decode(errors="backslashreplace")
    return Lines(text, chunk.start, chunk.start + len(chunk.data), chunk.line + 1, is_continued)
