"""Paths within a workspace: relative, with `/` between names, and compared byte for byte.

A path is the UTF-8 reading of its bytes, with a lone surrogate for each byte that is not UTF-8, as
in `os.fsdecode`. So it means the same bytes under every locale.
"""

import os
from collections.abc import Callable, Iterator

from s3store.errors import InvalidNameError, InvalidValueError

PathLike = str | os.PathLike[str]

_PATH_MAX, _NAME_MAX = 4096, 255


def encode(path: str) -> bytes:
    """The bytes that a path stands for."""
    return path.encode(errors="surrogateescape")


def decode(raw: bytes) -> str:
    """The path that stands for these bytes."""
    return raw.decode(errors="surrogateescape")


def is_git(name: str) -> bool:
    """Whether git would take the name for its own folder, whose files can make it run programs."""
    return name.lower() == ".git"


def fault(path: str) -> str | None:
    """Why the text is not a valid path, or None if it is one."""
    try:
        raw = encode(path)
    except UnicodeEncodeError:
        return "has half a surrogate pair"
    names = raw.split(b"/")
    if b"" in names or b"." in names or b".." in names:
        return "must be relative, with no empty, `.` or `..` part"
    if any(map(is_git, path.split("/"))):
        return "is git's own, which a workspace never holds"
    if b"\0" in raw:
        return "has a NUL"
    if len(raw) > _PATH_MAX or max(map(len, names)) > _NAME_MAX:
        return f"is over {_PATH_MAX:,} bytes, or has a part over {_NAME_MAX}"
    return None if decode(raw) == path else "escapes bytes that are valid UTF-8"


def valid_path(path: object) -> bool:
    """Whether a workspace can have a file at this path.

    >>> valid_path("app/[id]/page.tsx"), valid_path("../notes.md")
    (True, False)
    """
    return isinstance(path, str) and fault(path) is None


def check(path: PathLike) -> str:
    """The path as a plain string. Raises `InvalidNameError` if it is none."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise InvalidNameError(f"A path must be a string, not {type(text).__name__}.")
    if reason := fault(text):
        raise InvalidNameError(f"The path {text!r:.200} {reason}.")
    return str.__str__(text)


def parent(path: str) -> str:
    """The folder that the path is in; empty at the top."""
    return path.rpartition("/")[0]


def parents(path: str) -> Iterator[str]:
    """Every folder around the path, the innermost first."""
    while path := parent(path):
        yield path


def matcher(pattern: str) -> Callable[[str], bool]:
    """Tells whether a whole path fits a glob pattern, which may have `**` and `{a,b}`."""
    from wcmatch import glob  # Most programs have no use for it.

    if not isinstance(pattern, str):
        raise InvalidValueError(f"A glob pattern must be a string, not {type(pattern).__name__}.")
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX
    try:
        return glob.compile(pattern, flags=flags).match
    except Exception as error:  # The library's own exceptions are private.
        raise InvalidValueError(f"The glob pattern {pattern!r:.100} is refused: {error}.") from None
