"""What the local bucket needs of a file system: durability, ordered walks and clear errors."""

import errno
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager

from s3store.buckets.base import Missing, NoSpace
from s3store.errors import AccessDeniedError, ConfigError, UnavailableError

WORK = ".s3store+work"
"""The folder of locks and temporary files. No key has a `+`, so it cannot clash with any."""


@contextmanager
def translated(root: str, key: str | None = None) -> Iterator[None]:
    """Raise the system's errors as ours. If `key` is given, a missing file is `Missing`."""
    try:
        yield
    except OSError as error:
        if key is not None and isinstance(error, FileNotFoundError):
            raise Missing(key) from None
        message = f"Could not use the folder {root}: {error.strerror or error}."
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise AccessDeniedError(message) from error
        if error.errno in (errno.ENOTDIR, errno.EISDIR, errno.EEXIST):
            raise ConfigError(f"{message} Something else is at {error.filename}.") from error
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
            raise ConfigError(message) from error
        raise (NoSpace if is_full(error) else UnavailableError)(message) from error


def write_file(path: str, data: bytes, mode: str = "xb") -> float:
    """Write durably. Returns the file's modification time."""
    with open(path, mode) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        return os.fstat(file.fileno()).st_mtime


def size_of(path: str) -> int:
    """The size of a file, or 0 if there is none."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def is_full(error: OSError) -> bool:
    """Whether the error says that the disk, or the user's share of it, is full."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def sync_folder(path: str) -> None:
    """Make the changes to a folder's entries durable."""
    if os.name == "nt":  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def make_folder(path: str) -> None:
    """Create a folder and its missing parents, durably."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        if parent != path:
            make_folder(parent)
        os.makedirs(path, exist_ok=True)
        sync_folder(parent)


def move(source: str, target: str) -> None:
    """Rename into a folder that may not exist, and that a racing delete may remove again."""
    folder = os.path.dirname(target)
    races = 100
    while True:
        try:
            if not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
            return os.replace(source, target)
        except (FileNotFoundError, FileExistsError):
            races -= 1
            if not races or not os.path.exists(source):
                raise


def walk(root: str, prefix: str, after: str, folders: bool = False) -> Iterator[str]:
    """The keys above `after` under `prefix`, in order. Reads folders lazily and stats nothing."""
    folder = prefix[: prefix.rfind("/") + 1]
    start = prefix[len(folder) :]
    try:
        with os.scandir(os.path.join(root, folder)) as entries:
            keys = sorted(
                f"{folder}{entry.name}/" if entry.is_dir() else folder + entry.name
                for entry in entries
                if entry.name.startswith(start) and entry.name != WORK
            )
    except FileNotFoundError:
        return
    # The entry just below `after` may be the folder that holds it.
    for key in keys[max(bisect_left(keys, after) - 1, 0) :]:
        if not key.endswith("/"):
            if key > after:
                yield key
        elif key > after or after.startswith(key):
            if not folders:
                yield from walk(root, key, after)
            elif any(walk(root, key, after)):
                yield key
