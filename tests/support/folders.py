"""Making local folders from a description, and describing them."""

import os
import stat
from pathlib import Path
from typing import NamedTuple


class Link(NamedTuple):
    target: str


class Program(NamedTuple):
    data: bytes


def fill(folder, contents):
    """`contents` maps each path to bytes, a `Link`, a `Program`, or None for a folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir(exist_ok=True)
        elif isinstance(content, Link):
            path.symlink_to(content.target)
        elif isinstance(content, Program):
            path.write_bytes(content.data)
            path.chmod(0o755)
        else:
            path.write_bytes(content)
    return Path(folder)


def describe(folder):
    """The inverse of `fill`. Only a folder that is empty is listed."""
    found = {}
    for top, folders, names in os.walk(folder):
        for path in (Path(top, name) for name in [*folders, *names]):
            name, mode = str(path.relative_to(folder)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = Link(os.readlink(path))
            elif stat.S_ISREG(mode):
                found[name] = Program(path.read_bytes()) if mode & 0o100 else path.read_bytes()
            elif stat.S_ISDIR(mode) and not os.listdir(path):
                found[name] = None
    return found


def stored_files(files, snapshot=None):
    """The bytes of each file in a workspace."""
    return files.read_many(files.glob("**", snapshot=snapshot), snapshot=snapshot)
