r"""How text becomes words. A query, a scan and the index all go through `fold`.

A word is a run of letters and digits. In a script that is written without spaces, such as Chinese,
each character is a word, and so is each emoji. `fold` leaves only words and ASCII white space, so
that `bytes.split` finds the words. Which white space it leaves tells what stood there.

>>> fold("Straße №7: MÜLLER's").split()
[b'strasse', b'7', b'muller', b's']
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache

POINT, PLUS, SHARP = b"\r", b"\v", b"\f"
"""What `fold` leaves of `.`, `+` and `#`, which count in `3.14`, `C++` and `C#`."""
EDGE = b"\t"
"""What `fold` puts on each side of a character that is a word by itself."""

_ASCII = bytes(
    ord({".": POINT, "+": PLUS, "#": SHARP, "\n": b"\n"}.get(char, b" "))
    if char.isascii() and not char.isalnum()
    else ord(char.lower() if char.isascii() else char)
    for char in map(chr, range(256))
)
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_DAY_BEFORE_TIME = re.compile(rb"(-\d\d)[Tt](?=\d)")  # So that a date is found in a timestamp.
TERMINAL_CODE = re.compile(
    r"\x1b(?:\[(?P<style>[0-9;:]{0,100})m"
    r"|\[[0-?]{0,100}[ -/]{0,4}[@-~]"  # A move of the cursor, or the like.
    r"|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"  # A window's title, or a link's address.
    r"|[()][0-9A-B]|[78=>M])?"
)
"""An escape code in a terminal's output. Its last letter must not join the word that follows."""
_NEIGHBOURS = re.compile(rb"\t([\x80-\xff]+)\t(?=\t([\x80-\xff]+))")
_DECIMALS = re.compile(rb"\r(?<=\d\r)\d")
_NUMBERS = re.compile(rb"(?<!\S)(\d+)\r(?=(\d+)(?!\S))")

_EMOJI = ((0x2300, 0x23FF), (0x2600, 0x27BF), (0x2B00, 0x2BFF), (0x1F000, 0x1FAFF))
_UNSPACED = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan and Burmese
    (0x1100, 0x11FF),  # Korean has spaces, but joins its particles to the word before them.
    (0x1780, 0x17FF),  # Khmer
    (0x2E80, 0xA4CF),  # Chinese, Japanese and Yi
    (0xAC00, 0xD7FF),  # Korean
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
    *_EMOJI,
)
_IGNORED = (
    (0x0300, 0x036F),  # Accents. Other marks, such as the vowels of Hindi and Thai, are spelling.
    (0x0591, 0x05BD),  # Hebrew's points
    (0x05C1, 0x05C2),
    (0x0640, 0x0640),  # Arabic's stretching and short vowels
    (0x064B, 0x065F),
    (0x0670, 0x0670),
    (0x1AB0, 0x1AFF),
    (0x1DC0, 0x1DFF),
    (0x20D0, 0x20FF),
    (0xFE00, 0xFE0F),  # Variants of a character
    (0xFE20, 0xFE2F),
    (0x1F3FB, 0x1F3FF),  # Skin tones
    (0xE0100, 0xE01EF),
)
# Unicode does not take these letters apart, but people type them without their strokes.
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
_APOSTROPHE = "\u02bc"  # Unicode counts this one as a letter.
_REMEMBERED = 64
_STEP = 4096


def fold(text: str) -> bytes:
    """The text's words in lower case and without accents, as UTF-8. Line ends stay."""
    if "\x1b" in text:
        text = TERMINAL_CODE.sub(lambda code: " " * len(code[0]), text)
    data = text.encode(errors="replace")
    folded = _DAY_BEFORE_TIME.sub(rb"\1 ", data).translate(_ASCII)
    return folded if folded.isascii() else _NOT_ASCII.sub(_fold_match, folded)


def terms(folded: bytes) -> set[bytes]:
    """What the index lists for a folded text.

    These are its words, and the pairs that say much more than their halves: two neighbouring
    characters of text without spaces, and two numbers with a point between them.
    """
    found = set(folded.split())
    if EDGE in folded:
        found.update(map(b"".join, _NEIGHBOURS.findall(folded)))
    if _DECIMALS.search(folded):
        found.update(map(b".".join, _NUMBERS.findall(folded)))
    return found


def unfolded(text: str, offset: int) -> int:
    """The position in the text of the character that gave this byte of `fold(text)`."""
    if text.isascii():
        return offset
    start = 0
    while start + _STEP < len(text) and (size := len(fold(text[start : start + _STEP]))) <= offset:
        start, offset = start + _STEP, offset - size
    ends = range(start + 1, min(start + _STEP, len(text)) + 1)
    return start + bisect_left(ends, True, key=lambda end: len(fold(text[start:end])) > offset)


class _Translation(dict[int, str]):
    """A table for `str.translate` that is filled in as characters are met."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        self[code] = result = self._rule(chr(code))
        return result


def _within(char: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(low <= ord(char) <= high for low, high in ranges)


def _simplest(char: str) -> str:
    """The character's letters without case or accents; a space if it is no part of a word."""
    category = unicodedata.category(char)
    if category == "Cf" or _within(char, _IGNORED):
        return ""
    if category[0] == "S" or category == "Cn":  # Python may be older than an emoji.
        return char if _within(char, _UNSPACED) else " "
    pieces = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", char).casefold())
    if pieces != char:
        return "".join(map(_simplest, pieces))
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if category[0] in "LMN" and char != _APOSTROPHE:
        return _PLAIN.get(char, char)
    return char if char.isascii() else " "


_SIMPLEST = _Translation(_simplest)
_APART = _Translation(lambda char: f"\t{char}\t" if _within(char, _UNSPACED) else char)


def _fold_run(run: bytes) -> bytes:
    simple = run.decode().translate(_SIMPLEST).encode().translate(_ASCII).decode()
    return unicodedata.normalize("NFC", simple).translate(_APART).encode()


_fold_short_run = lru_cache(4096)(_fold_run)


def _fold_match(match: re.Match[bytes]) -> bytes:
    run = match[0]
    return _fold_short_run(run) if len(run) <= _REMEMBERED else _fold_run(run)
