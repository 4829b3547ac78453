"""Which paths a folder's `.gitignore` files leave out. `pathspec` reads the patterns."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from s3store.collections.workspaces import paths

FILE = ".gitignore"

_CLASS = re.compile(r"\[:(\w+):\]")
_RANGES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "cntrl": "\x01-\x1f\x7f",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


class _Rule(NamedTuple):
    prefix: str
    """The folder of the file that it is from, with a slash; empty at the top."""
    regex: re.Pattern[str]
    ignores: bool
    only_folders: bool


class Rules(NamedTuple):
    """The patterns that apply within one folder. The last that fits a path decides."""

    rules: tuple[_Rule, ...] = ()

    def extended(self, folder: str, lines: Iterable[str]) -> "Rules":
        """These rules, and then the lines of a folder's own file."""
        return Rules((*self.rules, *_parse(_bytewise(folder and f"{folder}/"), lines)))

    def ignore(self, path: str, is_folder: bool) -> bool:
        """Whether to leave out a path, given that the folders around it were not left out."""
        path = _bytewise(path)
        for prefix, regex, ignores, only_folders in reversed(self.rules):
            match = regex.search(path[len(prefix) :]) if is_folder or not only_folders else None
            # A group is set if the pattern fits only a folder around the path. Git has judged that
            # folder already, and does not apply the pattern to what is in it.
            if match and not any(match.groups()):
                return ignores
        return False


def _parse(prefix: str, lines: Iterable[str]) -> Iterator[_Rule]:
    from pathspec import GitIgnoreSpec  # Most programs have no use for it.

    for line in lines:
        only_folders = line.rstrip(" ").endswith("/")
        text = line.rstrip(" ")[:-1] if only_folders else line
        with suppress(ValueError, re.error):  # Git, too, passes over a malformed pattern.
            for pattern in GitIgnoreSpec.from_lines(
                [_for_pathspec(text)], backend="simple"
            ).patterns:
                if pattern.include is not None and pattern.regex:
                    regex = re.compile(pattern.regex.pattern, re.DOTALL)  # A name may have a "\n".
                    yield _Rule(prefix, regex, pattern.include, only_folders)


def _for_pathspec(line: str) -> str:
    """The pattern in a form that `pathspec` reads as git does.

    It knows no `[:digit:]`, and strips all white space from the end, where git strips only spaces.
    So it would take the usual rule for macOS's file `Icon\\r` to mean every folder named `Icon`.
    """
    line = _CLASS.sub(lambda found: _RANGES.get(found[1], found[0]), _bytewise(line))
    return re.sub(r"([^\S ]) *\Z", r"[\1]", line)


def _bytewise(text: str) -> str:
    """The text with a character for each byte, since git's `?` and `[abc]` match one byte."""
    return paths.encode(text).decode("ascii", errors="surrogateescape")
