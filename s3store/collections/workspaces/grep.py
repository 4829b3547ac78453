"""Finding the lines of a workspace's files that have a text."""

import codecs
from collections.abc import Iterator, Mapping
from itertools import chain

from s3store.collections.workspaces import packs
from s3store.collections.workspaces.models import FileMatch
from s3store.collections.workspaces.tree import Entry
from s3store.journal.view import View

_SNIFFED = 8192
_LINE_MAX = 16 * 2**20


def matches(
    view: View, files: Mapping[str, Entry], text: str, ignore_case: bool
) -> Iterator[FileMatch]:
    """The matching lines of each file that is not binary, with the files in any order."""
    fold = str.casefold if ignore_case else str
    wanted = fold(text)
    for path, chunks in packs.read(view, files):
        start = next(chunks, b"")
        if b"\0" in start[:_SNIFFED]:  # That is how git tells text.
            continue
        number, reported = 1, 0
        for block in _blocks(chain([start], chunks), len(wanted)):
            if wanted in fold(block):
                for n, line in enumerate(block.removesuffix("\n").split("\n"), number):
                    if n > reported and wanted in fold(line := line.removesuffix("\r")):
                        reported = n
                        yield FileMatch(path, n, line)
            number += block.count("\n")


def _blocks(chunks: Iterator[bytes], overlap: int) -> Iterator[str]:
    """The text in blocks of whole lines. A very long line comes in parts, which overlap."""
    rest = ""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        lines, newline, rest = (rest + text).rpartition("\n")
        if newline:
            yield lines + newline
        if len(rest) > _LINE_MAX:
            yield rest
            rest = rest[len(rest) - overlap :]
    if rest:
        yield rest
