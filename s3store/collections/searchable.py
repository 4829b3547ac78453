"""The text that search looks through, given a value or the bytes of a file."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

MAX_BYTES = 64 * 2**20
"""How much of an artifact or an output is searched."""

_PIECE = 2**20
_SNIFFED = 8192
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*)?"')
_JSON_WITHIN = re.compile(r"""["']:\s?["'\[{]|\[["']|^\s*\"""")
_ESCAPE = r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
_ONE_CHARACTER = re.compile(rf"{_ESCAPE}(?:\\u[dD][c-fC-F][0-9a-fA-F]{{2}})?")
_ONLY_ESCAPES = re.compile(rf"(?:[^\\]++|{_ESCAPE}|\\')*+\\?")
_NESTING = 4


def of_values(*values: Any) -> list[str]:
    r"""The keys, strings and numbers within some values, as one piece of text.

    >>> of_values({"order": 4711, "paid": None}, '{"name": "M\\u00fcller"}')
    ['order\n4711\npaid\n{"name": "Müller"}']
    """
    found, stack = [], list(reversed(values))
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            if not (value.startswith("data:") and ";base64," in value[:200]):
                found.append(unescaped(value))
        elif isinstance(value, dict):
            stack += reversed([item for pair in value.items() for item in pair])
        elif isinstance(value, list | tuple):
            stack += reversed(value)
        elif isinstance(value, set | frozenset):
            stack += sorted(value, key=repr)
        elif isinstance(value, int):
            found += [str(value)] if value.bit_length() < 2000 and type(value) is not bool else []
        elif value is not None and not isinstance(value, bytes | bytearray):
            found.append(str(value))
    return ["\n".join(found)]


def of_file(chunks: Iterable[bytes]) -> Iterator[str]:
    """Like `of_text`, for bytes in any common encoding. Bytes that are not text give nothing."""
    chunks = iter(chunks)
    start = next(chunks, b"")
    if start.startswith(_UTF_16):
        yield from of_text(chain([start], chunks), "utf-16")
    elif b"\0" not in start[:_SNIFFED]:  # That is how git tells text.
        # Text in an old Western encoding has hardly a letter beyond ASCII that is valid UTF-8.
        is_old = not start.isascii() and start.decode(errors="ignore").isascii()
        yield from of_text(chain([start], chunks), "cp1252" if is_old else "utf-8")


def of_text(chunks: Iterable[bytes], encoding: str = "utf-8") -> Iterator[str]:
    """The text in the first `MAX_BYTES`, in pieces that end between words where they can."""
    rest, is_json = "", None
    for text in codecs.iterdecode(_limited(chunks), encoding, "replace"):
        rest += text
        if is_json is None:
            is_json = _JSON_START.match(rest) is not None
        if len(rest) >= _PIECE:
            cut = next(filter(None, (rest.rfind(gap) + 1 for gap in "\n ,。")), len(rest))
            yield unescaped(rest[:cut], is_json)
            rest = rest[cut:]
    yield unescaped(rest, bool(is_json))


def unescaped(text: str, is_json: bool = False) -> str:
    r"""The text, with characters in place of the escapes in any line that looks like JSON.

    Otherwise `"paid\nlate"` would have the word `nlate`. The lines stay as they are.

    >>> print(unescaped(r'Got {"note": "paid\nlate"}'), unescaped(r"C:\new"))
    Got {"note": "paid late"} C:\new
    """
    if "\\" not in text:
        return text
    return "\n".join(
        _unescaped_line(line) if "\\" in line and (is_json or _JSON_WITHIN.search(line)) else line
        for line in text.split("\n")
    )


def _unescaped_line(line: str) -> str:
    for _ in range(_NESTING):
        if not _ONLY_ESCAPES.fullmatch(line):
            break
        holds_json = '\\":' in line or '[\\"' in line
        line = _ONE_CHARACTER.sub(lambda match: _characters(match[0]), line)
        if not holds_json:
            break
    return line


@lru_cache(4096)
def _characters(escapes: str) -> str:
    text: str = json.loads(f'"{escapes}"')
    return text.replace("\n", " ")


def _limited(chunks: Iterable[bytes]) -> Iterator[bytes]:
    room = MAX_BYTES
    for chunk in chunks:
        yield chunk[:room]
        if (room := room - len(chunk)) < 0:
            return
