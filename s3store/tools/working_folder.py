"""The one local folder whose files a model may read and write: `ArtifactTools(workspace=)`.

A path is first resolved and checked, then opened a folder at a time without following links. So a
link that appears between the check and the use is not followed, and the call fails.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from s3store import ConfigError, InvalidValueError, TooLargeError

SUPPORTED = os.open in os.supports_dir_fd
"""Whether this system can open a file relative to an open folder. Windows cannot."""


class WorkingFolder:
    """Reads and writes files by paths that a model gives, and refuses any that lead outside."""

    def __init__(self, folder: str | os.PathLike[str], *, archive: str | None = None) -> None:
        """`archive` is a folder that stays out of reach even if it lies inside this one."""
        self._root = Path(os.path.realpath(os.path.expanduser(folder)))
        self._archive = archive
        if not os.fspath(folder) or not self._root.is_dir():
            raise ConfigError(f"The workspace {os.fspath(folder)!r} is not a folder.")

    def read(self, path: str, limit: int) -> bytes:
        """The bytes of a regular file. Raises `TooLargeError` if it has more than `limit`."""
        with self._parent(path, create=False) as (folder, name):
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            size = _regular(os.fstat(descriptor), path).st_size
            if size > limit:
                raise TooLargeError(
                    f"{path!r} has {size:,} bytes, and an artifact at most {limit:,}.", limit
                )
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(size)
        finally:
            os.close(descriptor)

    def write(self, path: str, data: bytes) -> None:
        """Write a file, which appears whole or not at all. Missing folders are made."""
        scratch = f".s3store-{secrets.token_hex(8)}"
        with self._parent(path, create=True) as (folder, name):
            try:
                with open(
                    scratch, "xb", opener=partial(os.open, mode=0o666, dir_fd=folder)
                ) as file:
                    with suppress(FileNotFoundError):
                        old = _regular(os.lstat(name, dir_fd=folder), path)
                        os.fchmod(file.fileno(), old.st_mode & 0o777)
                    file.write(data)
                os.replace(scratch, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(scratch, dir_fd=folder)

    def _resolve(self, path: str) -> tuple[str, ...]:
        try:
            target = Path(os.path.realpath(self._root / path))
        except ValueError:
            raise InvalidValueError(f"{path!r} is not a valid path.") from None
        if not target.is_relative_to(self._root):
            raise InvalidValueError(f"{path!r} is outside the workspace.")
        if target == self._root or path.endswith("/"):
            raise InvalidValueError(f"{path!r} names a folder, not a file.")
        if self._archive and _within(target, self._archive):
            raise InvalidValueError(f"{path!r} is in the archive, which tools may not touch.")
        return target.relative_to(self._root).parts

    @contextmanager
    def _parent(self, path: str, *, create: bool) -> Iterator[tuple[int, str]]:
        """The open folder that holds the file, and the file's name in it."""
        *folders, name = self._resolve(path)
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        current = os.open(self._root, flags)
        try:
            for folder in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=current)
                previous, current = current, os.open(folder, flags, dir_fd=current)
                os.close(previous)
            yield current, name
        finally:
            os.close(current)


def _regular(status: os.stat_result, path: str) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise InvalidValueError(f"{path!r} is not a regular file.")
    return status


def _within(target: Path, folder: str) -> bool:
    if os.path.isdir(folder):  # By identity, as a file system may ignore letter case.
        return any(os.path.isdir(p) and p.samefile(folder) for p in target.parents)
    return target.is_relative_to(os.path.realpath(folder))
