"""Finding the lines of a workspace's files that have a match."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from s3store.collections.searchable import is_binary
from s3store.collections.workspaces import packs
from s3store.collections.workspaces.models import FileMatch
from s3store.collections.workspaces.tree import Entry
from s3store.journal.view import View

_LINE_MAX, _OVERLAP = 16 * 2**20, 2**16


def matches(view: View, files: Mapping[str, Entry], pattern: Any) -> Iterator[FileMatch]:
    """The matching lines of each file that is not binary, with the files in any order."""
    for path, chunks in packs.read(view, files):
        start = next(chunks, b"")
        if not is_binary(start):
            for number, line in _lines(chain([start], chunks), pattern):
                yield FileMatch(path, number, line.removesuffix(b"\r").decode(errors="replace"))


def _lines(chunks: Iterable[bytes], pattern: Any) -> Iterator[tuple[int, bytes]]:
    number, reported = 1, 0
    for block in _blocks(chunks):
        at = 0  # The start of the line with that number.
        while at < len(block) and (match := pattern.search(block, at)):
            start = block.rfind(b"\n", at, match.start()) + 1 or at
            if start == len(block):
                break
            number, at = number + block.count(b"\n", at, start), start
            stop = block.find(b"\n", start)
            if number > reported:
                yield (reported := number), block[start : None if stop < 0 else stop]
            if stop < 0:
                break
            number, at = number + 1, stop + 1
        number += block.count(b"\n", at)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The text in blocks of whole lines. A very long line comes in parts, which overlap."""
    rest = b""
    for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if newline:
            yield lines + newline
        if len(rest) > _LINE_MAX:
            yield rest
            rest = rest[-_OVERLAP:]
    if rest:
        yield rest
