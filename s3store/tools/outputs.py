"""`output_read` and `output_grep`, bound to one conversation."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from s3store import InvalidValueError, NotFoundError, OutputMatch, names
from s3store.archive import ArchiveLike, as_archive
from s3store.collections._base import check_count
from s3store.collections._preview import continuation, utf8_size, without_surrogates
from s3store.collections.outputs import run_of
from s3store.tools.base import ToolResult, Tools
from s3store.tools.specs import MAX_CONTEXT, OUTPUT_SPECS

T = TypeVar("T")

MIN_BYTES = 1000
"""The least `max_bytes`, which leaves room for a notice and some text."""
_MATCHES = 100
_SECONDS = 5
_LARGEST = 10**15  # No number in a notice is longer than this.
_PITFALLS = {
    r"\\[|+?{]": r"The syntax is that of grep -E, in which \|, \+, \? and \{ are plain characters.",
    r"\\[<>]": r"For the edge of a word, write \b.",
    r"\\n": "A match cannot span lines.",
    r"\{,\d": "For up to n repeats, write {0,n}.",
    r"^[\w .:]+[(\[][^|\\*+?]*$|(?<!\\)\$\w": "To find brackets or $ as they are, set literal.",
}
"""Syntax that means something else in grep or Python, each with the hint that it earns."""


class OutputTools(Tools):
    r"""Gives a model `output_read` and `output_grep`, to read back what was truncated.

    Give `specs()` to the model, and pass each of its calls to `call`. The tools reach the outputs
    that the conversation owns, and those of its recorded runs. With `unowned=True` they also reach
    this scope's unowned outputs. No answer is longer than `max_bytes`.

    >>> import s3store
    >>> archive = s3store.open("memory://")
    >>> _ = archive.outputs.save("log", "It began.\nIt failed.\n", conversation_id="c1")
    >>> tools = s3store.OutputTools("c1", archive)
    >>> tools.call("output_grep", {"id": "log", "pattern": "fail"}).output
    '2 (start=10): It failed.'
    >>> tools.call("output_read", {"id": "log", "start": 10}).output
    'It failed.\n'
    """

    SPECS = OUTPUT_SPECS

    def __init__(
        self,
        conversation_id: names.Id,
        archive: ArchiveLike = None,
        *,
        max_bytes: int = 16_000,
        unowned: bool = False,
    ) -> None:
        check_count("max_bytes", max_bytes, MIN_BYTES, optional=False)
        self.conversation_id = names.check_id(conversation_id, "conversation id")
        self.archive = as_archive(archive)
        self._max_bytes, self._unowned = max_bytes, unowned

    def _output_read(
        self, id: str, start: int = 0, end: int | None = None, offset: int | None = None
    ) -> ToolResult:
        if end is not None and end <= start:
            raise InvalidValueError("end must be greater than start.")
        room = self._max_bytes - utf8_size(continuation(id, _LARGEST, _LARGEST, _LARGEST)) - 1
        read = partial(self.archive.outputs.read_bytes, start=start, end=end, offset=offset)
        piece = self._reach(id, partial(read, size=max(room, 1)))
        text = output = without_surrogates(piece.text)
        if piece.next is not None:
            stop = piece.size if end is None else min(end, piece.size)
            output += "\n" + continuation(id, piece.line + text.count("\n"), piece.next, stop)
        elif not text:
            output = f"[Nothing is there. The output has {piece.size} bytes.]"
        return ToolResult(output, {"id": id} | asdict(piece) | {"text": text})

    def _output_grep(
        self,
        id: str,
        pattern: str,
        context: int = 0,
        ignore_case: bool = False,
        literal: bool = False,
        start: int = 0,
    ) -> ToolResult:
        grep = partial(
            self.archive.outputs.grep,
            pattern=pattern,
            context=min(context, MAX_CONTEXT),
            ignore_case=ignore_case,
            literal=literal,
            start=start,
            limit=_MATCHES,
            max_seconds=_SECONDS,
        )
        found = self._reach(id, grep)
        room, resume = self._max_bytes - utf8_size(_more(_LARGEST)), found.next
        lines: list[str] = []
        shown: list[OutputMatch] = []
        for match, added in zip(found, listing(found), strict=True):
            if not shown and utf8_size("\n".join(added)) >= room:
                added = _lines(match, match.line, match.line)  # Its context alone is too long.
            elif utf8_size("\n".join(added)) >= room:
                resume = shown[-1].next
                break
            room -= utf8_size("\n".join(added)) + 1
            lines += added
            shown.append(match)
        if resume is not None:
            lines.append(_more(resume))
        matches = [
            {"line": match.line + 1, "start": match.start, "text": without_surrogates(match.text)}
            for match in shown
        ]
        output = without_surrogates("\n".join(lines)) or _nothing("" if literal else pattern)
        return ToolResult(output, {"id": id, "matches": matches, "next": resume})

    def _reach(self, id: str, read: Callable[..., T]) -> T:
        """Read an output if the model may. One that it may not read is reported as missing."""
        with suppress(NotFoundError):
            # A run's output is found by its id alone, so the run's conversation is checked here.
            run = run_of(names.check_id(id, "output id"))
            if run is None or self.archive.runs.get(run).conversation_id == self.conversation_id:
                return read(id, conversation_id=self.conversation_id)
        if self._unowned and run_of(id) is None:
            with suppress(NotFoundError):
                return read(id)
        raise NotFoundError(
            f"This conversation has no output {id!r:.200}. "
            "One that was stored without this conversation_id cannot be read here."
        )


def listing(matches: list[OutputMatch]) -> Iterator[list[str]]:
    """The lines that show each match. A line that is near two matches is shown once."""
    seen = -1
    for n, match in enumerate(matches, 1):
        yield _lines(match, seen, matches[n].line if n < len(matches) else _LARGEST)
        seen = match.line + len(match.after)


def _lines(match: OutputMatch, seen: int, following: int) -> list[str]:
    """A match as grep shows it, with its context after line `seen` and before `following`."""
    before = enumerate(match.before, match.line - len(match.before))
    after = enumerate(match.after, match.line + 1)
    return [
        *(f"{n + 1}- {text}" for n, text in before if n > seen),
        f"{match.line + 1} (start={match.start}{', in part' * (not match.whole)}): {match.text}",
        *(f"{n + 1}- {text}" for n, text in after if n < following),
    ]


def _nothing(pattern: str) -> str:
    """The answer when nothing matches, with a hint if the pattern may have been mistyped."""
    hints = (hint for sign, hint in _PITFALLS.items() if re.search(sign, pattern))
    return " ".join(["Nothing matches.", *hints])


def _more(start: int) -> str:
    return f"[The search is not finished. To go on, repeat it with start={start}.]"
