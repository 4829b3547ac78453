"""A bucket in a folder, safe across threads and processes."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from secrets import token_hex
from zlib import crc32

from s3store.buckets.base import (
    BINARY,
    LAST,
    PAGE,
    Bucket,
    Fetched,
    Listed,
    Listing,
    Missing,
    ObjectLock,
    Refused,
    Rule,
    Transient,
    Unfinished,
    Versioning,
    check_size,
    read_url,
)
from s3store.buckets.clock import ServerClock
from s3store.buckets.disk import (
    WORK,
    is_full,
    make_folder,
    move,
    size_of,
    sync_folder,
    translated,
    walk,
    write_file,
)
from s3store.buckets.memory import etag_of
from s3store.errors import InvalidNameError, OutcomeUnknownError, S3StoreError
from s3store.runtime import reset_after_fork

STRIPES = 64
"""How many locks the keys share. One more guards the reserve."""
RESERVE = 256 * 1024
BLOCK = 4096
TINY = 192
"""A new object up to this size may use the reserve. A tombstone fits, and a live head does not."""
LOCK_SECONDS = 5
PAUSED_WALKS = 16
UNSAFE = set("\0\\:" if os.name == "nt" else "\0")


class LocalBucket(Bucket):
    """An object is a file, which appears by rename while its key's lock is held.

    In the work folder, `<id>.tmp` is a file being written, and `<id>.key` names the key of an
    upload in parts.

    Deleting begins with a write, which a full disk would refuse. So the work folder also holds the
    file `reserve`, whose space is lent to a write that leaves its object no larger on disk.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = os.path.abspath(path)
        self._work = os.path.join(self._root, WORK)
        self._reserve = os.path.join(self._work, "reserve")
        self._clock = ServerClock()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget the locks and listings of the parent process."""
        # File locks are polled, so the threads of one process queue here first.
        self._stripes = [threading.Lock() for _ in range(STRIPES + 1)]
        # Resuming a walk spares each page from reading and sorting a large folder again.
        self._walks: OrderedDict[str, tuple[list[str], Iterator[str]]] = OrderedDict()

    def now(self) -> float:
        return self._clock.now()

    def get(self, key: str, *, limit: int, unless: str | None = None) -> Fetched | None:
        with translated(self._root, key), open(self._path(key), "rb") as file:
            check_size(key, os.fstat(file.fileno()).st_size, limit)
            data = file.read()
        etag = etag_of(data)
        return None if etag == unless else Fetched(data, etag)

    def read(self, key: str, start: int, stop: int) -> bytes:
        with translated(self._root, key), open(self._path(key), "rb") as file:
            file.seek(start)
            return file.read(max(min(stop, os.fstat(file.fileno()).st_size) - start, 0))

    def read_into(self, key: str, start: int, buffer: memoryview) -> int:
        with translated(self._root, key), open(self._path(key), "rb") as file:
            file.seek(start)
            return file.readinto(buffer)

    def put(self, key: str, data: bytes, content_type: str = BINARY) -> None:
        self._write(key, data)

    def swap(self, key: str, data: bytes, etag: str | None) -> str:
        def check() -> None:
            try:
                current = etag_of(Path(self._path(key)).read_bytes())
            except FileNotFoundError:
                current = None
            if current != etag:
                raise Refused

        self._write(key, data, check)
        return etag_of(data)

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        stayed = {}
        folders: set[str] = set()
        for key in keys:
            try:
                with translated(self._root), suppress(FileNotFoundError):
                    os.lstat(self._path(key))  # Taking a lock would create the archive.
                    with self._locked(key):
                        os.unlink(self._path(key))
                    folders.update(self._parents(key))
            except S3StoreError as error:
                stayed[key] = str(error)
        for folder in sorted(folders - {self._root}, reverse=True):
            with suppress(OSError):  # Only an empty folder goes, and `move` makes it again.
                os.rmdir(folder)
        for folder in folders:
            with _after_the_change(self._root), suppress(FileNotFoundError):
                sync_folder(folder)
        return stayed

    def page(
        self,
        prefix: str,
        *,
        after: str = "",
        token: str | None = None,
        limit: int = PAGE,
        folders: bool = False,
    ) -> Listing:
        self._path(prefix + "x")  # Refuses a prefix that leaves the root.
        limit = min(limit, PAGE)
        after = token.partition(":")[2] if token else after
        paused = self._walks.pop(token or "", None)
        found, keys = paused or ([], walk(self._root, prefix, after, folders))
        listing = Listing([], [], None)
        with translated(self._root):
            found += islice(keys, limit + 1 - len(found))  # The extra key tells if more follow.
            for key in found[:limit]:
                if key.endswith("/"):
                    listing.folders.append(key)
                    continue
                with suppress(FileNotFoundError):
                    stat = os.stat(os.path.join(self._root, key))
                    listing.objects.append(Listed(key, stat.st_size, stat.st_mtime, ""))
        if len(found) <= limit:
            return listing
        last = found[limit - 1]
        token = f"{token_hex(8)}:{last}{LAST if last.endswith('/') else ''}"
        self._walks[token] = found[limit:], keys
        if len(self._walks) > PAUSED_WALKS:
            with suppress(KeyError):
                self._walks.popitem(last=False)
        return listing._replace(token=token)

    def start_upload(self, key: str, content_type: str) -> str:
        upload = token_hex(16)
        with translated(self._root):
            make_folder(self._work)
            self._fill_reserve()
            self._scratch(upload, "key").write_bytes(key.encode())
            self._scratch(upload).touch()
        return upload

    def put_part(self, key: str, upload: str, number: int, offset: int, data: bytes) -> str:
        with translated(self._root, key), self._scratch(upload).open("r+b") as file:
            file.seek(offset)
            file.write(data)
        return str(number)

    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None:
        with translated(self._root, key):
            with self._scratch(upload).open("r+b") as file:
                os.fsync(file.fileno())
            with self._locked(key):
                self._install(self._scratch(upload), key)
        with suppress(OSError):
            self._scratch(upload, "key").unlink()

    def abort_upload(self, key: str, upload: str) -> None:
        with translated(self._root):
            self._scratch(upload).unlink(missing_ok=True)
            self._scratch(upload, "key").unlink(missing_ok=True)

    def unfinished(self) -> list[Unfinished]:
        found = {}
        with translated(self._root), suppress(FileNotFoundError):
            for path in sorted(Path(self._work).iterdir()):
                if path.suffix in (".key", ".tmp") and path.stem not in found:
                    with suppress(FileNotFoundError):
                        key = path.read_bytes().decode() if path.suffix == ".key" else ""
                        found[path.stem] = Unfinished(key, path.stem, path.stat().st_mtime)
        return list(found.values())

    def url(self, key: str, expires: int, filename: str) -> str:
        return Path(self._path(key)).as_uri()

    def follow(self, url: str) -> bytes:
        return read_url(url)

    def versioning(self) -> Versioning:
        return "off"

    def object_lock(self) -> ObjectLock:
        return "off"

    def lifecycle(self) -> list[Rule]:
        return []

    def close(self) -> None:
        self._walks.clear()

    def _path(self, key: str) -> str:
        segments = key.split("/")
        if {"", ".", "..", WORK}.intersection(segments) or UNSAFE.intersection(key):
            raise InvalidNameError(f"{key!r} is not a key that a folder can hold.")
        return os.path.join(self._root, *segments)

    def _parents(self, key: str) -> list[str]:
        """The folders from the one that holds `key` up to the root."""
        segments = key.split("/")
        return [os.path.join(self._root, *segments[:n]) for n in reversed(range(len(segments)))]

    def _scratch(self, upload: str, kind: str = "tmp") -> Path:
        return Path(self._work, f"{os.path.basename(upload)}.{kind}")

    def _write(self, key: str, data: bytes, check: Callable[[], None] = lambda: None) -> None:
        """Make `data` the object, unless `check` raises under the key's lock."""
        try:
            with translated(self._root, ""):
                make_folder(self._work)
                try:
                    self._fill_reserve()
                    self._replace(key, data, check)
                except OSError as error:
                    if not is_full(error):
                        raise
                    check()  # A refusal needs no space.
                    blocks = -(-size_of(self._path(key)) // BLOCK)
                    if len(data) > max(blocks * BLOCK, TINY):
                        raise
                    with self._borrowed(len(data) + 4 * BLOCK):  # A folder may grow too.
                        self._replace(key, data, check)
        except Missing:
            raise Transient("a temporary file or its folder vanished", sent=False) from None

    def _replace(self, key: str, data: bytes, check: Callable[[], None]) -> None:
        temporary = self._scratch(token_hex(16))
        try:
            since = time.monotonic()
            self._clock.observe(write_file(str(temporary), data), since)
            with self._locked(key):
                check()
                self._install(temporary, key)
        finally:
            with suppress(OSError):
                temporary.unlink()

    def _fill_reserve(self) -> None:
        """Grow the reserve to its full size.

        Every write does so first, before it takes any space.
        """
        if size_of(self._reserve) < RESERVE:
            with self._stripe(STRIPES):
                self._top_up()

    def _top_up(self) -> None:
        # Random bytes take their space on a file system that compresses, too.
        write_file(self._reserve, os.urandom(max(RESERVE - size_of(self._reserve), 0)), "ab")

    @contextmanager
    def _borrowed(self, size: int) -> Iterator[None]:
        """Free so many bytes of the reserve, for one writer at a time."""
        with self._stripe(STRIPES):
            with suppress(FileNotFoundError):
                os.truncate(self._reserve, max(size_of(self._reserve) - size, 0))
            try:
                yield
            finally:
                with suppress(OSError):  # The next write tries again.
                    self._top_up()

    def _locked(self, key: str) -> AbstractContextManager[None]:
        return self._stripe(crc32(os.fsencode(key)) % STRIPES)

    @contextmanager
    def _stripe(self, stripe: int) -> Iterator[None]:
        from filelock import FileLock, Timeout  # It is slow to import, and only writes need it.

        lock = FileLock(os.path.join(self._work, f"{stripe}.lock"))
        try:
            with self._stripes[stripe], lock.acquire(LOCK_SECONDS, poll_interval=0.002):
                yield
        except Timeout:
            raise Transient(f"another process holds {lock.lock_file}", sent=False) from None

    def _install(self, temporary: Path, key: str) -> None:
        path = self._path(key)
        # A new file's folders may be new too, made by a writer that has not synced them yet.
        folders = self._parents(key)[: 1 if os.path.exists(path) else None]
        try:
            move(str(temporary), path)
        except PermissionError:
            if os.name == "nt":  # Windows cannot replace a file while it is being read.
                raise Transient("the file is in use", sent=False) from None
            raise
        with _after_the_change(self._root):
            for folder in folders:
                sync_folder(folder)


@contextmanager
def _after_the_change(root: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutcomeUnknownError(
            f"A change in {root} was made, but may not survive a power cut: {error.strerror}."
        ) from error
