"""The lines in which two texts differ."""

from difflib import Match, SequenceMatcher
from itertools import accumulate, takewhile
from operator import eq
from typing import NamedTuple

_CONTEXT = 3
_STEPS_MOST = 10_000_000


class Row(NamedTuple):
    """A line, with its number in each text that has it. With neither, it stands for a gap."""

    old: int | None
    new: int | None
    text: str = ""


def rows(old_text: str, new_text: str) -> list[Row]:
    r"""The removed and the added lines, among a few that stayed.

    >>> [tuple(row) for row in rows("a\nb\n", "a\nc\n")]
    [(1, 1, 'a\n'), (2, None, 'b\n'), (None, 2, 'c\n')]
    """
    old, new, found = _split(old_text), _split(new_text), list[Row]()
    i = j = 0
    for old_at, new_at, size in _matches(old, new):
        found += (Row(n + 1, None, old[n]) for n in range(i, old_at))
        found += (Row(None, n + 1, new[n]) for n in range(j, new_at))
        i, j = old_at + size, new_at + size
        after_change = _CONTEXT if found else 0
        before_change = _CONTEXT if (i, j) != (len(old), len(new)) else 0
        for n in range(size):
            if n < after_change or n >= size - before_change:
                found.append(Row(old_at + n + 1, new_at + n + 1, old[old_at + n]))
            elif n == after_change and after_change and before_change:
                found.append(Row(None, None))
    return found


def _split(text: str) -> list[str]:
    *lines, rest = text.split("\n")
    return [f"{line}\n" for line in lines] + ([rest] if rest else [])


def _matches(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    """Where each run of common lines starts in both, and its length. The last ends both texts."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    matcher = _BoundedMatcher(old[head : len(old) - tail], new[head : len(new) - tail])
    middle = [(head + i, head + j, size) for i, j, size in matcher.get_matching_blocks()[:-1]]
    return [(0, 0, head), *middle, (len(old) - tail, len(new) - tail, tail)]


def _shared_start(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))


class _BoundedMatcher(SequenceMatcher[str]):
    """Matching can take cubic time. Past `_STEPS_MOST`, what is left counts as replaced."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        places = vars(self)["b2j"]  # Where each line that is worth matching is in the new text.
        self._costs = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._steps = 0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._steps += self._costs[-1 if ahi is None else ahi] - self._costs[alo]
        if self._steps > _STEPS_MOST:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)
