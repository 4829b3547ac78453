"""A bucket that lasts as long as the process."""

import threading
import time
from base64 import b64encode
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import count
from typing import NamedTuple

from s3store.buckets.base import (
    BINARY,
    LAST,
    PAGE,
    Fetched,
    Listed,
    Listing,
    Missing,
    ObjectLock,
    Refused,
    Rule,
    Unfinished,
    Versioning,
    check_size,
    read_url,
)
from s3store.buckets.clock import TICK
from s3store.runtime import reset_after_fork


def etag_of(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


class _Object(NamedTuple):
    data: bytes
    etag: str
    modified: float
    content_type: str


class _Upload(NamedTuple):
    about: Unfinished
    content_type: str
    parts: dict[str, bytes]


class MemoryBucket:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._last = float("-inf")
        self._objects: dict[str, _Object] = {}
        self._keys: list[str] = []
        self._uploads: dict[str, _Upload] = {}
        self._numbers = count(1)
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.RLock()

    def now(self) -> float:
        with self._lock:
            self._last = max(self._clock(), self._last + TICK)
            return self._last

    def get(self, key: str, *, limit: int, unless: str | None = None) -> Fetched | None:
        found = self._find(key)
        if found.etag == unless:
            return None
        check_size(key, len(found.data), limit)
        return Fetched(found.data, found.etag)

    def read(self, key: str, start: int, stop: int) -> bytes:
        return self._find(key).data[start:stop]

    def read_into(self, key: str, start: int, buffer: memoryview) -> int:
        data = memoryview(self._find(key).data)[start : start + len(buffer)]
        buffer[: len(data)] = data
        return len(data)

    def put(self, key: str, data: bytes, content_type: str = BINARY) -> None:
        self._store(key, data, content_type)

    def swap(self, key: str, data: bytes, etag: str | None) -> str:
        with self._lock:
            found = self._objects.get(key)
            if (found.etag if found else None) != etag:
                raise Refused
            return self._store(key, data, BINARY)

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        with self._lock:
            for key in keys:
                if key in self._objects:
                    del self._keys[bisect_left(self._keys, key)], self._objects[key]
        return {}

    def page(
        self,
        prefix: str,
        *,
        after: str = "",
        token: str | None = None,
        limit: int = PAGE,
        folders: bool = False,
    ) -> Listing:
        listing = Listing([], [], None)
        after = token or after
        with self._lock:
            while (key := self._next(prefix, after)) is not None:
                if len(listing.objects) + len(listing.folders) >= min(limit, PAGE):
                    return listing._replace(token=after)
                if folders and (end := key.find("/", len(prefix)) + 1):
                    listing.folders.append(key[:end])
                    after = key[:end] + LAST
                else:
                    found = self._objects[key]
                    listing.objects.append(Listed(key, len(found.data), found.modified, found.etag))
                    after = key
        return listing

    def start_upload(self, key: str, content_type: str) -> str:
        upload = str(next(self._numbers))
        self._uploads[upload] = _Upload(Unfinished(key, upload, self.now()), content_type, {})
        return upload

    def put_part(self, key: str, upload: str, number: int, offset: int, data: bytes) -> str:
        self._upload(key, upload).parts[str(number)] = bytes(data)
        return str(number)

    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None:
        with self._lock:
            _, content_type, parts = self._upload(key, upload)
            self._store(key, b"".join(parts[receipt] for receipt in receipts), content_type)
            del self._uploads[upload]

    def abort_upload(self, key: str, upload: str) -> None:
        with self._lock:
            self._uploads.pop(upload, None)

    def unfinished(self) -> list[Unfinished]:
        return [upload.about for upload in self._uploads.copy().values()]

    def url(self, key: str, expires: int, filename: str) -> str:
        found = self._find(key)
        return f"data:{found.content_type};base64,{b64encode(found.data).decode()}"

    def follow(self, url: str) -> bytes:
        return read_url(url)

    def versioning(self) -> Versioning:
        return "off"

    def object_lock(self) -> ObjectLock:
        return "off"

    def lifecycle(self) -> list[Rule]:
        return []

    def close(self) -> None:
        pass

    def _find(self, key: str) -> _Object:
        if found := self._objects.get(key):
            return found
        raise Missing(key)

    def _upload(self, key: str, upload: str) -> _Upload:
        if found := self._uploads.get(upload):
            return found
        raise Missing(key)

    def _next(self, prefix: str, after: str) -> str | None:
        keys = self._keys
        at = bisect_left(keys, prefix) if after < prefix else bisect_right(keys, after)
        return keys[at] if at < len(keys) and keys[at].startswith(prefix) else None

    def _store(self, key: str, data: bytes, content_type: str) -> str:
        etag = etag_of(data)
        with self._lock:
            new = key not in self._objects
            self._objects[key] = _Object(bytes(data), etag, self.now(), content_type)
            if new:
                insort(self._keys, key)
        return etag
