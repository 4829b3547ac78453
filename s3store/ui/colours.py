"""A terminal's output as HTML. Its colours become classes, and its other escapes are dropped.

The content security policy allows no inline style, so any colour is shown as the nearest of eight,
in a shade that suits the page.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from markupsafe import Markup, escape

from s3store.search.words import TERMINAL_CODE

_NAMES = "grey", "red", "green", "yellow", "blue", "magenta", "cyan", "plain"
_EFFECTS = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 9: "struck"}
_ENDINGS = {22: ("bold", "dim"), 23: ("italic",), 24: ("underline",), 29: ("struck",)}
_ENDINGS |= {39: ("ink",), 49: ("back",)}


def coloured(text: str) -> Markup:
    """The text, escaped, with a span for each stretch that has a style.

    >>> str(coloured("\\x1b[31m<1> failed\\x1b[0m"))
    '<span class="t-ink-red">&lt;1&gt; failed</span>'
    """
    return lines([text])[0]


def lines(texts: Iterable[str]) -> list[Markup]:
    """Like `coloured` for each text, where a style lasts from one into the next."""
    style: dict[str, str] = {}
    return [Markup("").join(_stretches(text, style)) for text in texts]


def plain(text: str) -> str:
    """The text without its escapes, for a summary that has no colours."""
    return TERMINAL_CODE.sub("", text)


def _stretches(text: str, style: dict[str, str]) -> Iterator[Markup]:
    pieces = TERMINAL_CODE.split(text)
    for stretch, codes in zip(pieces[::2], [*pieces[1::2], None], strict=True):
        if stretch and style:
            yield Markup('<span class="{}">{}</span>').format(" ".join(style.values()), stretch)
        else:
            yield escape(stretch)
        if codes is not None:
            _apply(codes, style)


def _apply(codes: str, style: dict[str, str]) -> None:
    numbers = (int(code or 0) for code in re.split("[;:]+", codes))
    for code in numbers:
        tens, ones = divmod(code, 10)
        layer = {3: "ink", 9: "ink", 4: "back", 10: "back"}.get(tens)
        if code == 0:
            style.clear()
        elif code in _EFFECTS:
            style[_EFFECTS[code]] = f"t-{_EFFECTS[code]}"
        elif code in _ENDINGS:
            for name in _ENDINGS[code]:
                style.pop(name, None)
        elif layer and ones < 9:
            style[layer] = f"t-{layer}-{_NAMES[ones if ones < 8 else _nearest(numbers)]}"


def _nearest(numbers: Iterator[int]) -> int:
    """The index in `_NAMES` for a colour that is given as one of 256, or as red, green and blue."""
    if next(numbers, 0) == 2:
        levels = [*islice(numbers, 3)]
    elif (index := next(numbers, 0)) < 16:
        return index % 8
    else:
        levels = [(index - 16) // step % 6 for step in (36, 6, 1)] if index < 232 else []
    return sum(1 << bit for bit, level in enumerate(levels) if level * 2 > max(levels))
