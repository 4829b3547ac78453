"""A bucket as the upper layers use it: retried, counted, paged and checked."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import chain, cycle, islice
from os.path import commonprefix
from typing import TypeVar

from s3store import calls
from s3store.buckets.base import (
    BINARY,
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
)
from s3store.buckets.conditions import Conditions
from s3store.buckets.counters import Counters, Stats
from s3store.buckets.outage import Outage
from s3store.errors import (
    AccessDeniedError,
    CorruptError,
    S3StoreError,
    TooLargeError,
    UnavailableError,
)
from s3store.runtime import Runtime

__all__ = ["Client", "Counters", "PutInDoubt", "Stats"]

R = TypeVar("R")

log = logging.getLogger("s3store")

MIB = 1 << 20
MAX_PARTS = 10_000
PART = 21 * MIB // 4
"""The size of a part.

Small ones use the most connections for the least memory; these reach 51 GiB.
"""
SINGLE = 10 * MIB
"""The largest object that goes in one PUT.

Below it, the extra trips of parts outweigh their speed.
"""
RANGE = 2 * MIB
"""The size of a ranged read. Less is not worth a connection, and more swells each thread's heap."""
LARGE_RANGE = 6 * MIB
"""The largest ranged read, for an object that is worth buffers of its own."""
PARTS_AHEAD, RANGES_AHEAD = 8, 8
ABORT_SECONDS = 2
NO_ANSWER = "the server has stopped answering"

PROBE = b"s3store writes here to check that the server honours conditional writes.\n"


class PutInDoubt(UnavailableError):
    """An unconditional write was not acknowledged, but may have landed or may yet."""


class Client:
    def __init__(
        self,
        bucket: Bucket,
        runtime: Runtime,
        *,
        timeout: float,
        read_only: bool,
        request_timeout: float = 20,
        url: str = "",
    ) -> None:
        self._root = f"{url.removesuffix('/')}/"
        self.bucket = bucket
        self.runtime = runtime
        self.timeout = timeout
        self.read_only = read_only
        self.counters = Counters()
        self._outage = Outage(runtime, request_timeout)
        self.conditions = Conditions(runtime, self._probe, self._etag_of)
        self._watchers: list[Callable[[dict[str, str]], None]] = []

    def now(self) -> float:
        return self.bucket.now()

    def sending(self, key: str, callers: Sequence[calls.Call]) -> AbstractContextManager[None]:
        """A block that writes `key`. If one of the callers is cancelled, `settle` waits for it."""
        return self.runtime.sends.sending(self._root + key, callers, self.runtime.event())

    def settle(self, prefix: str) -> None:
        """Wait for the writes under `prefix` that this process's cancelled calls have sent."""
        self.runtime.sends.settle(self._root + prefix)

    def attempts(self, kind: str, key: str, seconds: float | None = None) -> Iterator[int]:
        """Count the attempts at one request, for what is left of the present call's `timeout`.

        A call whose time is up gets one more, unless it has seen the server hang.
        """
        left = self.timeout if seconds is None else seconds
        if failures := self._outage.of(kind, key):
            now = self.runtime.monotonic()
            entered = min(calls.current().entered, now)
            left = min(left, max(entered, failures.since) + self.timeout - now)
            if left <= 0 and failures.hung and failures.last > entered:
                return
        for attempt in self.runtime.attempts(left):
            self.counters.add("retries", attempt > 0)
            yield attempt

    def is_failing(self, key: str) -> bool:
        """Whether a write of `key` would meet an outage, to judge by the last requests."""
        return self._outage.of("writes", key) is not None

    def get(self, key: str, *, limit: int, unless: str | None = None) -> Fetched | None:
        found = self._retry("reads", key, lambda: self.bucket.get(key, limit=limit, unless=unless))
        if found:
            self.counters.add("bytes_received", len(found.data))
        return found

    def read(self, key: str, start: int, stop: int) -> bytes:
        if stop <= start:
            return b""
        data = self._retry("reads", key, lambda: self.bucket.read(key, start, stop))
        self.counters.add("bytes_received", len(data))
        return data

    def put(self, key: str, data: bytes, content_type: str = BINARY) -> None:
        put = partial(self.bucket.put, key, data, content_type)
        with self.sending(key, [calls.current()]):
            self._retry("writes", key, put, size=len(data), in_doubt=PutInDoubt)

    def swap(self, key: str, data: bytes, etag: str | None) -> str:
        """Send one conditional PUT. Only the commit protocol can tell whether a retry is safe."""
        condition = self.conditions.condition(key, etag)
        self._admit("writes", len(data))
        try:
            new = self._watched("writes", key, lambda: self.bucket.swap(key, data, condition))
        except Refused:
            self.counters.add("conflicts")
            self.conditions.refused(key, etag)
            raise
        self.conditions.accepted(etag)
        return new

    def delete(self, keys: Iterable[str]) -> dict[str, str]:
        """Delete any number of keys. Returns the reason for each that stayed."""
        self._check_writable()
        rest = iter(keys)
        stayed: dict[str, str] = {}
        while batch := list(islice(rest, PAGE)):
            with self.sending(commonprefix(batch), [calls.current()]):  # noqa: RUF071
                stayed |= self._retry("deletes", batch[0], partial(self.bucket.delete, batch))
        return stayed

    def discard(self, keys: Sequence[str]) -> None:
        """Delete unused objects for a caller who cannot act on a failure. The sweep gets those."""
        try:
            stayed = self.delete(keys)
        except S3StoreError as error:
            stayed = dict.fromkeys(keys, str(error).removesuffix("."))
        if stayed:
            log.info("Left %d unused objects for the next gc.", len(stayed))
            for watcher in self._watchers.copy():
                watcher(stayed)

    @contextmanager
    def watching_discards(self, watcher: Callable[[dict[str, str]], None]) -> Iterator[None]:
        """A block in which `watcher` gets the keys that a `discard` left, with the reasons."""
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def page(
        self,
        prefix: str,
        *,
        after: str = "",
        token: str | None = None,
        limit: int = PAGE,
        folders: bool = False,
    ) -> Listing:
        self.settle(prefix)
        return self._retry(
            "lists",
            prefix,
            lambda: self.bucket.page(
                prefix, after=after, token=token, limit=limit, folders=folders
            ),
        )

    def pages(
        self, prefix: str, *, after: str = "", limit: int = PAGE, folders: bool = False
    ) -> Iterator[Listing]:
        token = None
        while True:
            listing = self.page(prefix, after=after, token=token, limit=limit, folders=folders)
            yield listing
            if (token := listing.token) is None:
                return

    def objects(self, prefix: str, *, after: str = "", limit: int = PAGE) -> Iterator[Listed]:
        """Every object under `prefix`, fetched `limit` at a time."""
        for listing in self.pages(prefix, after=after, limit=limit):
            yield from listing.objects

    def folders(self, prefix: str) -> Iterator[str]:
        for listing in self.pages(prefix, folders=True):
            yield from listing.folders

    def upload(self, key: str, chunks: Iterable[bytes], content_type: str = BINARY) -> None:
        """Write an object of any size, in bounded memory, under a key that is new."""
        self._check_writable()
        rest, first, size = iter(chunks), [], 0
        for chunk in rest:
            first.append(chunk)
            if (size := size + len(chunk)) > SINGLE:
                break
        else:
            return self.put(key, b"".join(first), content_type)
        parts = _cut(chain(iter(first), rest))
        del first  # So that these chunks, too, are freed once sent.
        upload = self._retry("writes", key, lambda: self.bucket.start_upload(key, content_type))

        def send(numbered: tuple[int, bytes]) -> tuple[str, int]:
            n, data = numbered
            put = partial(self.bucket.put_part, key, upload, n + 1, n * PART, data)
            return self._retry("writes", key, put, size=len(data)), len(data)

        try:
            sent = list(self.runtime.stream(send, enumerate(parts), PARTS_AHEAD))
            return self._finish(key, upload, [r for r, _ in sent], sum(n for _, n in sent))
        except BaseException as error:
            with suppress(S3StoreError):  # If the abort fails, the sweep removes the parts.
                abort = partial(self.bucket.abort_upload, key, upload)
                seconds = min(self.timeout, ABORT_SECONDS)
                calls.shielded(lambda: self._retry("deletes", key, abort, seconds=seconds))
            if isinstance(error, Missing) and error.key == key:
                raise UnavailableError(f"The upload of {key} was aborted by another.") from None
            raise

    def download(self, key: str, size: int) -> Iterator[bytes]:
        """The `size` bytes of an object, in order and in bounded memory."""

        def fetch(start: int) -> bytes:
            stop = min(start + RANGE, size)
            data = self.read(key, start, stop)
            if len(data) != stop - start:
                raise _too_short(key, size)
            return data

        if size > RANGES_AHEAD * RANGE:
            return self._download_large(key, size)
        starts = range(0, size, RANGE)
        if size <= RANGE:
            return map(fetch, starts)
        return self.runtime.stream(fetch, starts, RANGES_AHEAD)

    def unfinished(self) -> list[Unfinished]:
        return self._retry("lists", "unfinished uploads", self.bucket.unfinished)

    def abort_upload(self, key: str, upload: str) -> None:
        self._retry("deletes", key, lambda: self.bucket.abort_upload(key, upload))

    def url(self, key: str, expires: int, filename: str) -> str:
        # Signing sends nothing to the bucket, but may have to fetch credentials.
        return self._retry(None, key, lambda: self.bucket.url(key, expires, filename))

    def follow(self, url: str) -> bytes:
        return self._retry("reads", "a link", lambda: self.bucket.follow(url))

    def versioning(self) -> Versioning:
        return self._retry("reads", "the bucket's versioning", self.bucket.versioning)

    def object_lock(self) -> ObjectLock:
        return self._retry("reads", "the bucket's Object Lock", self.bucket.object_lock)

    def lifecycle(self) -> list[Rule]:
        return self._retry("reads", "the bucket's lifecycle rules", self.bucket.lifecycle)

    def verify(self, key: str) -> None:
        """Make sure, once, that the server refuses both kinds of condition when it should."""
        self._check_writable()
        self.conditions.verify(key)

    def close(self) -> None:
        self.bucket.close()

    def _download_large(self, key: str, size: int) -> Iterator[bytes]:
        """Fetch large ranges into a few buffers, which take turns."""
        length = min(-(-size // RANGES_AHEAD), LARGE_RANGE)
        buffers = [memoryview(bytearray(length)) for _ in range(RANGES_AHEAD)]

        def fetch(job: tuple[int, memoryview]) -> memoryview:
            start, buffer = job
            wanted = buffer[: size - start]
            got = self._retry("reads", key, lambda: self.bucket.read_into(key, start, wanted))
            self.counters.add("bytes_received", got)
            if got != len(wanted):
                raise _too_short(key, size)
            return wanted

        # `stream` starts a buffer's next job only once this loop is done with its last one.
        jobs = zip(range(0, size, length), cycle(buffers))
        for data in self.runtime.stream(fetch, jobs, len(buffers)):
            for at in range(0, len(data), MIB):
                yield bytes(data[at : at + MIB])

    def _probe(self, key: str, etag: str | None) -> bool | None:
        """Whether the write was accepted; None if it was refused only after a failed attempt."""
        attempts = 0

        def attempt() -> bool | None:
            nonlocal attempts
            attempts += 1
            try:
                self.bucket.swap(key, PROBE, etag)
            except Refused:
                return False if attempts == 1 else None
            return True

        return self._retry("writes", key, attempt, size=len(PROBE))

    def _etag_of(self, key: str) -> str | None:
        with suppress(Missing):
            if found := self.get(key, limit=MIB):
                return found.etag
        return None

    def _finish(self, key: str, upload: str, receipts: list[str], size: int) -> None:
        attempts = 0

        def attempt() -> None:
            nonlocal attempts
            attempts += 1
            try:
                self.bucket.finish_upload(key, upload, receipts)
            except Missing:
                if attempts == 1:
                    raise
                # An attempt whose reply was lost may have used the upload up.
                self._admit("reads")
                with suppress(Missing):
                    if len(self.bucket.read(key, size - 1, size + 1)) == 1:
                        return
                raise Transient("the upload is gone and its object has not appeared") from None

        with self.sending(key, [calls.current()]):
            self._retry("writes", key, attempt, in_doubt=PutInDoubt)

    def _retry(
        self,
        kind: str | None,
        key: str,
        request: Callable[[], R],
        *,
        size: int = 0,
        seconds: float | None = None,
        in_doubt: type[UnavailableError] = UnavailableError,
    ) -> R:
        """Repeat a request that is safe to repeat. `kind` names its counter."""
        verb = kind.removesuffix("s") if kind else "sign a link to"
        failure, cause = UnavailableError, NO_ANSWER
        for attempt in self.attempts(kind or "links", key, seconds):
            if failure is UnavailableError:  # A write in doubt is repeated until it is settled.
                calls.current().check()
            if attempt:
                log.debug("Attempt %d to %s an object, as %s", attempt + 1, verb, cause)
            if kind:
                self._admit(kind, size)
            try:
                return self._watched(kind, key, request) if kind else request()
            except Transient as error:
                cause = str(error)
                if error.sent:
                    failure = in_doubt
            except S3StoreError as error:  # To refuse a repeat says nothing of the first send.
                if failure is UnavailableError:
                    raise
                raise failure(str(error)) from error
        raise failure(f"Could not {verb} {key or 'the archive'} in {self.timeout:g} s: {cause}.")

    def _watched(self, kind: str, key: str, request: Callable[[], R]) -> R:
        """Send one request, and note whether the server answered it."""
        sent_at = self.runtime.monotonic()
        try:
            result = request()
        except Transient:
            self._outage.failed(kind, key, sent_at)
            raise
        except (Missing, Refused):
            self._outage.answered(kind, key)
            raise
        self._outage.answered(kind, key)
        return result

    def _admit(self, kind: str, size: int = 0) -> None:
        if kind in ("writes", "deletes"):
            self._check_writable()
        self.counters.add("requests")
        self.counters.add(kind)
        self.counters.add("bytes_sent", size)

    def _check_writable(self) -> None:
        if self.read_only:
            raise AccessDeniedError("The archive was opened with read_only, so it cannot change.")


def _too_short(key: str, size: int) -> CorruptError:
    return CorruptError(key, f"it is shorter than the {size:,} bytes that were written")


def _cut(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in parts of one size but for the last."""
    pieces: list[memoryview] = []
    filled = total = 0
    for chunk in chunks:
        rest = memoryview(chunk)
        total += len(rest)
        if total > (limit := MAX_PARTS * PART):
            raise TooLargeError(f"An object can hold at most {limit:,} bytes.", limit)
        while rest:
            piece, rest = rest[: PART - filled], rest[PART - filled :]
            pieces.append(piece)
            filled += len(piece)
            if filled == PART:
                part, pieces, filled = b"".join(pieces), [], 0
                yield part
    if filled:
        yield b"".join(pieces)
