"""What people type, and whether a text has it.

A query is words and quoted phrases, all of which must be in one item. A word with punctuation
inside it, such as `ann@example.com`, is a phrase of its pieces. There are no operators, so any text
is a query.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from s3store.cache import cached_property
from s3store.collections import searchable
from s3store.search import words
from s3store.search.words import EDGE, PLUS, POINT, SHARP, fold

_QUOTE = re.compile('["\u201c-\u201f«»\u300c-\u300f\uff02]')
_ONE_PHRASE = re.compile(r'\s*"[^"]*"?\s*$')
_GAP = re.compile(rb"(\s+)")
_SIGNS = re.compile(rb"(?<=[a-z])(?:%b|%b)(?=\s*$)" % (PLUS * 2, SHARP))
_BEFORE, _AFTER = 60, 140
"""How many characters a snippet has before the start of its match, and from there on."""


class Match(NamedTuple):
    """Where an item matches."""

    line: int
    """The line of the item's text, counted from 0."""
    snippet: str


class _Phrase:
    """Words that must follow each other, given as folded text."""

    def __init__(self, folded: bytes) -> None:
        self._folded, self.words = folded, folded.split()

    def start_in(self, folded: bytes) -> int | None:
        """Where the phrase first stands in a folded text."""
        if not all(word in folded for word in self.words):  # This is much faster than a pattern.
            return None
        match = self._pattern.search(folded)
        return match.start() if match else None

    def spans_in(self, folded: bytes) -> list[tuple[int, int]]:
        """The first and the last byte of each place where the phrase stands in a folded text."""
        return [(match.start(), match.end() - 1) for match in self._pattern.finditer(folded)]

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        first, *rest = _GAP.split(self._folded.strip())
        pattern = [rb"%b(?<!\S%b)" % (first, first)]  # A literal start is found fastest.
        for before, gap, word in zip(self.words, rest[::2], rest[1::2], strict=False):
            numbers = gap == POINT and before.isdigit() and word.isdigit()
            pattern += [gap if numbers or gap == EDGE * 2 else rb"\s++", word]
        signs = _SIGNS.search(self._folded)
        return re.compile(b"".join(pattern) + (signs[0] if signs else rb"(?!\S)"))


class Query:
    """A parsed query. It is false if it has no words, and then matches nothing.

    >>> query = Query('muller "order 4711"')
    >>> query.match(["Dear Mr Müller,\\nyour order #4711 is late."])
    Match(line=1, snippet='Dear Mr Müller, your order #4711 is late.')
    >>> query.match(["Müller: 4711 is no order."]) is None
    True
    """

    def __init__(self, text: str) -> None:
        # Pasted JSON is read as in a record. A query that is just a quoted path is no JSON.
        pieces = _QUOTE.split(text if _ONE_PHRASE.match(text) else searchable.unescaped(text))
        if len(pieces) % 2 == 0:  # A quote that is never closed counts as a space.
            pieces[-2:] = [" ".join(pieces[-2:])]
        typed = [*pieces[1::2], *" ".join(pieces[::2]).split()]
        phrases = [folded for folded in dict.fromkeys(map(fold, typed)) if folded.strip()]
        self._phrases = [*map(_Phrase, sorted(phrases, key=len, reverse=True))]
        found = set[bytes]().union(*map(words.terms, phrases))
        self.terms = sorted(found, key=lambda term: (term.isalpha(), -len(term), term))
        """Terms that every matching item has, those that are likely to be rare first."""

    def __bool__(self) -> bool:
        return bool(self._phrases)

    def match(self, pieces: Iterable[str]) -> Match | None:
        """Where the longest phrase stands, if the text that comes in these pieces has them all."""
        if not self._phrases:
            return None
        longest, *missing = self._phrases
        place: tuple[int, str, int] | None = None
        lines, last_piece, last_folded = 0, "", b""
        for piece in pieces:
            window = last_folded + (folded := fold(piece))  # A phrase may span two pieces.
            if place is None and (at := longest.start_in(window)) is not None:
                line, within = lines + window.count(b"\n", 0, at), at - len(last_folded)
                place = (line, piece, within) if within >= 0 else (line, last_piece, at)
            missing = [phrase for phrase in missing if phrase.start_in(window) is None]
            if place and not missing:
                return Match(place[0], _around(*place[1:]))
            lines, last_piece, last_folded = lines + last_folded.count(b"\n"), piece, folded
        return None

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The start and the end of each word or phrase of the query in a short text, in order.

        >>> Query('muller "order 4711"').spans("Müller's order #4711, not order 5")
        [(0, 6), (9, 20)]
        """
        folded, found = fold(text), list[tuple[int, int]]()
        for first, last in sorted(s for phrase in self._phrases for s in phrase.spans_in(folded)):
            start, stop = words.unfolded(text, first), words.unfolded(text, last) + 1
            while stop < len(text) and not fold(text[stop]):  # The last letter's accents.
                stop += 1
            if found and start <= found[-1][1]:
                start, earlier = found.pop()
                stop = max(stop, earlier)
            found.append((start, stop))
        return found


def _around(text: str, offset: int) -> str:
    """The text around a byte of its folded form, on one line, with an ellipsis where it was cut."""
    at = words.unfolded(text, offset)
    start, stop = max(at - _BEFORE, 0), at + _AFTER
    before, after = text[start:at], text[at:stop]
    if start:
        before = "…" + re.sub(r"^\S{0,20}\s+", "", before)
    if stop < len(text):
        after = re.sub(r"\s+\S{0,20}$", "", after) + "…"
    return " ".join((before + after).split())
