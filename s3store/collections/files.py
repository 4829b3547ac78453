"""Streaming a user's file in and out."""

import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from s3store.errors import InvalidValueError

FilePath = str | os.PathLike[str]
Progress = Callable[[int, int], object] | None
"""Called with the bytes done and the bytes in all."""

CHUNK = 2**20
_SYNC_EVERY = 16 * CHUNK


def size_of(path: FilePath) -> int:
    """The size of a regular file. Raises `InvalidValueError` for anything else."""
    status = os.stat(os.fspath(path))  # A number would be taken for an open file, and closed.
    if not stat.S_ISREG(status.st_mode):  # A pipe could not be read a second time.
        raise InvalidValueError(f"{os.fspath(path)!r} is not a regular file.")
    return status.st_size


def read(path: FilePath, size: int, progress: Progress) -> Iterator[bytes]:
    """The file's first `size` bytes, so that one that grows stays within the checked limit."""
    with open(path, "rb") as file:
        done = 0
        while chunk := file.read(min(CHUNK, size - done)):
            done += len(chunk)
            yield chunk
            if progress:
                progress(done, size)
        if done < size or (not size and file.read(1)):
            raise InvalidValueError(f"{os.fspath(path)!r} changed its size while it was read.")


def write(path: FilePath, chunks: Iterable[bytes], size: int, progress: Progress) -> None:
    """Write the chunks to a file, which appears whole or not at all."""
    target = Path(path).resolve()
    exists = target.exists()
    if exists:
        size_of(target)
    partial = target.with_name(f".s3store-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            if exists:
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            syncing = 0
            for chunk in chunks:
                file.write(chunk)
                if file.tell() - syncing >= _SYNC_EVERY:
                    _start_syncing(file.fileno(), syncing)
                    syncing = file.tell()
                if progress:
                    progress(file.tell(), size)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _start_syncing(descriptor: int, start: int) -> None:
    """Have Linux begin to store the file from `start` on, so that `fsync` has little left to do."""
    with suppress(AttributeError, OSError):  # It is only advice, and other systems lack the call.
        os.posix_fadvise(descriptor, start, 0, os.POSIX_FADV_DONTNEED)
