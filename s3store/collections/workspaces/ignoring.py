"""Which paths a folder's `.gitignore` files leave out. `pathspec` reads the patterns."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

FILE = ".gitignore"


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
        return Rules((*self.rules, *_parse(folder and f"{folder}/", lines)))

    def ignore(self, path: str, is_folder: bool) -> bool:
        """Whether to leave out a path, given that the folders around it were not left out."""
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
            for pattern in GitIgnoreSpec.from_lines([text], backend="simple").patterns:
                if pattern.include is not None and pattern.regex:
                    regex = re.compile(pattern.regex.pattern, re.DOTALL)  # A name may have a "\n".
                    yield _Rule(prefix, regex, pattern.include, only_folders)
