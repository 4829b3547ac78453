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
_DATA_URL = re.compile(r"data:.{0,200}?;base64,[\w+/=\n-]*")
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*)?"')
_JSON_WITHIN = re.compile(r"""["']:\s?["'\[{]|\[["']|^\s*"(?:[^"\\]|\\.)*+(?:",?\s*|\\)?$""")
_WINDOWS_PATH = re.compile(r"""["'][C-H]:\\(?!\\)""")
_ESCAPE = r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
_ONE_CHARACTER = re.compile(rf"{_ESCAPE}(?:\\u[dD][c-fC-F][0-9a-fA-F]{{2}})?")
_ONLY_ESCAPES = re.compile(rf"(?:[^\\]++|{_ESCAPE}|\\')*+\\?")
_NESTING = 4


def of_values(*values: Any) -> list[str]:
    r"""The keys and the plain values within some values, as one piece of text.

    >>> of_values({"order": 4711, "paid": None}, '{"name": "M\\u00fcller"}')
    ['order\n4711\npaid\nnull\n{"name": "Müller"}']
    """
    found, stack = [], [value for value in reversed(values) if value is not None]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            inline_file = _DATA_URL.match(value)
            found.append(unescaped(value[inline_file.end() :] if inline_file else value))
        elif isinstance(value, dict):
            stack += reversed([item for pair in value.items() for item in pair])
        elif isinstance(value, list | tuple):
            stack += reversed(value)
        elif isinstance(value, set | frozenset):
            stack += sorted(value, key=repr)
        elif value is None or isinstance(value, bool):
            found.append(json.dumps(value))
        elif isinstance(value, int):
            found += [str(value)] if value.bit_length() < 2000 else []
        elif not isinstance(value, bytes | bytearray):
            found.append(str(value))
    return ["\n".join(found)]


def is_binary(start: bytes) -> bool:
    """Whether a file that starts with these bytes is binary: as for git, if it has an early NUL."""
    return b"\0" in start[:_SNIFFED]


def of_file(chunks: Iterable[bytes]) -> Iterator[str]:
    """Like `of_text`, but binary data gives nothing."""
    chunks = iter(chunks)
    start = next(chunks, b"")
    if not is_binary(start):
        yield from of_text(chain([start], chunks))


def of_text(chunks: Iterable[bytes]) -> Iterator[str]:
    """The UTF-8 text in the first `MAX_BYTES`, in pieces that end between words where they can."""
    rest, is_json = "", None
    for text in codecs.iterdecode(_limited(chunks), "utf-8", "replace"):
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
    if _WINDOWS_PATH.search(line):  # JSON would have doubled its backslashes.
        return line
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
