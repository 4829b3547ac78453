"""A local folder, of which nothing is reached through a symbolic link.

Every operation opens the folders on its way one by one, refusing links, and then names one entry
of the last. So neither a stored path nor a link that appears meanwhile can lead outside.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from s3store.collections.files import FilePath
from s3store.collections.workspaces import ignoring, paths
from s3store.collections.workspaces.ignoring import Rules
from s3store.collections.workspaces.models import Kind, LeftOut, Reason
from s3store.collections.workspaces.packs import PIECE
from s3store.errors import ConfigError, InvalidValueError

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}
_IGNORE_FILE_MAX = 2**20


class Found(NamedTuple):
    """A file, link or folder that a walk came to."""

    path: str
    kind: Kind
    size: int


class Selection(NamedTuple):
    """What a walk leaves out, beside `.git` and special files."""

    gitignore: bool
    patterns: tuple[str, ...]
    archive: str
    """The archive's URL. If that is a folder within the walk, it is left out."""


class Folder:
    """An open folder. Close it after use."""

    def __init__(self, path: FilePath, *, create: bool = False) -> None:
        if os.open not in os.supports_dir_fd:
            raise ConfigError("Snapshots and restores of folders need Linux, macOS or the like.")
        if create:
            os.makedirs(path, exist_ok=True)
        self.path = os.fspath(path)
        self._root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        self._last = "", os.dup(self._root)

    def close(self) -> None:
        """Close its descriptors."""
        os.close(self._last[1])
        os.close(self._root)

    def locate(self, path: str) -> tuple[int, bytes]:
        """A descriptor of the path's folder, valid until the next call, and its name in that."""
        folder, _, name = path.rpartition("/")
        return self._enter(folder), paths.encode(name)

    def status(self, path: str) -> os.stat_result | None:
        """What is at the path itself, if anything."""
        with suppress(FileNotFoundError):
            folder, name = self.locate(path)
            return os.lstat(name, dir_fd=folder)
        return None

    def target(self, path: str) -> str:
        """Where a link points."""
        folder, name = self.locate(path)
        return paths.decode(os.readlink(name, dir_fd=folder))

    @contextmanager
    def reading(self, path: str) -> Iterator[tuple[BinaryIO, os.stat_result]]:
        """A regular file, open, with its status. Not even a pipe in its place makes this wait."""
        folder, name = self.locate(path)
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if kind_of(status := os.fstat(descriptor)) != "file":
                raise OSError(errno.EINVAL, "Not a regular file", path)
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                yield file, status
        finally:
            os.close(descriptor)

    def walk(self, selection: Selection) -> Iterator[Found | LeftOut]:
        """All that is in the folder, each folder before its content."""
        own = Rules().extended("", selection.patterns)
        archive = os.stat(selection.archive) if os.path.isdir(selection.archive) else None
        if archive and os.path.samestat(archive, os.fstat(self._root)):
            raise InvalidValueError(f"The folder {self.path!r} is the archive itself.")
        waiting = [("", Rules())]
        while waiting:
            folder, rules = waiting.pop()
            try:
                listed = self.list(folder)
                if selection.gitignore:
                    rules = rules.extended(folder, self._ignore_lines(folder, listed))
            except OSError as error:
                if not folder:
                    raise
                yield LeftOut(folder, reason_for(error))
                continue
            deciding = Rules((*rules.rules, *own.rules))
            for path, status in listed.items():
                kind = kind_of(status)
                if reason := _objection(path, status, deciding, archive):
                    yield LeftOut(path, reason)
                elif kind is None:
                    yield LeftOut(path, "special")
                else:
                    yield Found(path, kind, status.st_size if kind == "file" else 0)
                    waiting += [(path, rules)] if kind == "folder" else []

    def _enter(self, folder: str) -> int:
        if folder != self._last[0]:
            descriptor, flags = os.dup(self._root), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            for name in paths.encode(folder).split(b"/") if folder else ():
                outer = descriptor
                try:
                    descriptor = os.open(name, flags, dir_fd=outer)
                finally:
                    os.close(outer)
            os.close(self._last[1])
            self._last = folder, descriptor
        return self._last[1]

    def list(self, folder: str) -> dict[str, os.stat_result]:
        """The status of each path that is directly in a folder."""
        prefix, names = folder and f"{folder}/", os.listdir(self._enter(folder))
        inner = sorted(prefix + paths.decode(os.fsencode(name)) for name in names)
        return {path: status for path in inner if (status := self.status(path))}

    def _ignore_lines(self, folder: str, listed: dict[str, os.stat_result]) -> Iterable[str]:
        path = f"{folder}/{ignoring.FILE}".removeprefix("/")
        if path not in listed or kind_of(listed[path]) != "file":
            return ()
        with self.reading(path) as (file, _):
            text = paths.decode(file.read(_IGNORE_FILE_MAX))
        return text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")


def kind_of(status: os.stat_result) -> Kind | None:
    """What a workspace would call it; None for a pipe, a socket or a device."""
    return _KINDS.get(stat.S_IFMT(status.st_mode))


def reason_for(error: OSError) -> Reason:
    """Why something that a listing showed could not be read."""
    is_replaced = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
    return "changing" if is_replaced else "unreadable"


def is_executable(status: os.stat_result) -> bool:
    """Whether the file's owner may run it."""
    return bool(status.st_mode & stat.S_IXUSR)


def chunks_of(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The first `size` bytes of an open file, or as many as it has."""
    file.seek(0)
    while size and (chunk := file.read(min(size, PIECE))):
        size -= len(chunk)
        yield chunk


def sha256_of(file: BinaryIO, size: int) -> str:
    """The checksum of those bytes."""
    digest = hashlib.sha256()
    for chunk in chunks_of(file, size):
        digest.update(chunk)
    return digest.hexdigest()


def _objection(
    path: str, status: os.stat_result, rules: Rules, archive: os.stat_result | None
) -> Reason | None:
    if paths.is_git(path.rpartition("/")[2]):
        return "git"
    if rules.ignore(path, kind_of(status) == "folder"):
        return "ignored"
    if archive and os.path.samestat(archive, status):
        return "archive"
    return "too long" if paths.fault(path) else None
