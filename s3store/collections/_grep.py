"""Finding a regular expression in a long text, in bounded memory and in linear time.

The engine is RE2, which never backtracks. The text passes through a window, so a line may be
longer than memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from s3store.collections._text import Blocks, character_start
from s3store.errors import InvalidValueError

WIDTH = 500
"""A line of up to this many bytes is given whole. Of a longer one, this much is given."""
_LEAD = 100  # How much of a long line is given before a match.
_MAX_PATTERN = 4096
# At worst, RE2 takes a step for each instruction of its program at each byte. So a larger program
# gets a smaller window, which keeps one search to about a second.
_MAX_PROGRAM = 8192
_STEPS = 2**26
_MAX_REACH = 2**20


@dataclass(frozen=True, slots=True)
class OutputMatch:
    """A line of an output that has a match, or the part of a long line around one.

    Attributes:
        line: The number of the line, counted from 0 as `outputs.read(offset=)` does.
        text: The line without its newline, or up to 500 bytes of it.
        start: The byte at which `text` starts, for `outputs.read_bytes`.
        next: The byte from which to search for the matches after this one.
        whole: Whether `text` is all of the line.
        before: The lines before it. The first starts with `…` if it was too long to give whole.
        after: The lines after it. The last ends with `…` if it was too long to give whole.
    """

    line: int
    text: str
    start: int
    next: int
    whole: bool
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


class OutputMatches(list[OutputMatch]):
    """What `outputs.grep` returns: a list of matches, and where the search stopped.

    Attributes:
        next: The `start` with which to go on if a limit ended the search, or else None.
    """

    next: int | None = None


def compile(pattern: str, *, ignore_case: bool = False, literal: bool = False) -> Any:
    """An RE2 expression for UTF-8 bytes, which matches within lines."""
    import re2  # Most programs have no use for it.

    if not isinstance(pattern, str):
        raise InvalidValueError(f"A pattern is a str, not {type(pattern).__name__}.")
    if len(pattern) > _MAX_PATTERN:
        raise InvalidValueError(f"A pattern has at most {_MAX_PATTERN:,} characters.")
    if "\n" in pattern:
        raise InvalidValueError("A pattern matches within one line, so it cannot have a newline.")
    options = re2.Options()
    options.case_sensitive, options.log_errors = not ignore_case, False
    options.never_nl = options.never_capture = True
    options.max_mem = 2 * 2**20  # The module keeps the last 128 expressions.
    source = pattern.encode(errors="surrogatepass")
    try:
        compiled = re2.compile(b"(?m)" + (re2.escape(source) if literal else source), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise InvalidValueError(
            f"The pattern is not valid ({reason:.200}). The syntax is RE2's, which has no "
            "lookaround or backreferences. For plain text, set literal."
        ) from None
    if compiled.programsize > _MAX_PROGRAM:
        raise InvalidValueError("The pattern is too large. Use fewer or smaller repetitions.")
    return compiled


def search(
    blocks_from: Callable[[int], Blocks],
    pattern: Any,
    start: int,
    context: int,
    limit: int | None,
    is_late: Callable[[], bool],
) -> OutputMatches:
    """The matches from the byte `start` on, until there are `limit` or the time is up."""
    found, margin = OutputMatches(), (context + 1) * WIDTH + 8
    reach = min(_MAX_REACH, _STEPS // pattern.programsize)
    window, position = _Window(blocks_from(max(start - margin, 0))), start
    while True:
        window.move(position - margin, position + 2 * reach + margin)
        data, at = window.data, position - window.start
        if at >= len(data):
            return found
        if position > start and is_late():
            found.next = position
            return found
        match = pattern.search(data, at, at + 2 * reach)
        # A match that starts in the second half may go on past the window, so move on and search
        # again.
        if match is None or match.start() > at + reach:
            position += reach
        elif match.start() == len(data) and data.endswith(b"\n"):
            return found  # No line starts after the last newline.
        elif len(found) == limit:
            found.next = position
            return found
        else:
            found.append(_describe(window, match.start(), match.end(), context))
            position = found[-1].next


class _Window:
    """A stretch of the text that only moves forward, and knows the numbers of its lines."""

    def __init__(self, blocks: Blocks) -> None:
        self.data, self.start = bytearray(), blocks.start
        self._blocks: Iterator[bytes] = blocks.texts
        self._line = blocks.line

    def move(self, start: int, stop: int) -> None:
        """Hold the text from the byte `start`, up to `stop` at least if it is that long."""
        while self.start + len(self.data) < stop and (block := next(self._blocks, None)):
            self.data += block
        passed = min(max(start - self.start, 0), len(self.data))
        self._line, self.start = self.line_at(passed), self.start + passed
        del self.data[:passed]

    def line_at(self, index: int) -> int:
        return self._line + self.data.count(b"\n", 0, index)


def _describe(window: _Window, start: int, stop: int, context: int) -> OutputMatch:
    """The match at those indexes of the window, which has a margin on both sides of it."""
    data = window.data
    line_start = data.rfind(b"\n", 0, start) + 1
    line_end = data.find(b"\n", start, start + WIDTH + 1)
    if line_end < 0:
        line_end = len(data)  # It is that, or too far away to be shown.
    first, last = line_start, line_end
    if last - first > WIDTH:
        first = character_start(data, max(line_start, start - _LEAD))
        last = character_start(data, min(line_end, first + WIDTH))
    # The next part of a long line overlaps this one, so that a match at the edge is shown whole.
    resume = line_end + 1 if last == line_end else max(stop, last - _LEAD)
    if last < line_end and data[resume : resume + 1] == b"\n":
        resume += 1
    before: list[str] = []
    after: list[str] = []
    if context and first == line_start > 0:
        edge = character_start(data, max(first - 1 - context * WIDTH, 0))
        is_cut = edge > 0 and data[edge - 1] != ord("\n")
        before = ("…" * is_cut + _text(data, edge, first - 1)).split("\n")[-context:]
    if context and last == line_end < len(data) - 1:
        edge = character_start(data, min(last + 1 + context * WIDTH, len(data)))
        text = _text(data, last + 1, edge)
        is_cut = edge < len(data) and b"\n" not in data[edge - 1 : edge + 1]
        after = (text.removesuffix("\n") + "…" * is_cut).split("\n")[:context]
    return OutputMatch(
        window.line_at(start),
        _text(data, first, last),
        window.start + first,
        window.start + resume,
        (first, last) == (line_start, line_end),
        tuple(before),
        tuple(after),
    )


def _text(data: bytearray, start: int, stop: int) -> str:
    return data[start:stop].decode(errors="surrogatepass")
