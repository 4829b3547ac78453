"""What s3store asks of a bucket.

Each method is one attempt at one request. Retries belong to `Client`, and for `swap` to the
commit protocol. A failure that retrying cannot cure is raised as an `S3StoreError`: the
request changed nothing, unless that is `OutcomeUnknownError`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from s3store.errors import ConfigError, CorruptError, UnavailableError
from s3store.filenames import BINARY as BINARY

PAGE = 1000
"""The most keys in one listing or one delete."""

LAST = "\U0010ffff"
"""A prefix followed by this sorts above every key under the prefix."""

Versioning = Literal["off", "enabled", "suspended"]
ObjectLock = Literal["off", "on request", "by default"]


class Missing(Exception):
    """The bucket exists, and this key (or unfinished upload) does not."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


class Refused(Exception):
    """The condition of a `swap` did not hold, and no send of this call was applied."""


class Transient(Exception):
    """A failure worth retrying. Unless `sent` is false, the request may have landed or may yet."""

    def __init__(self, reason: str, *, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent


class BadRequest(ConfigError):
    """The server would not take the request as it was written, for a reason that is not known."""


class NoSpace(UnavailableError):
    """The disk is too full for this write. A smaller one, or a delete, may still work."""


class Fetched(NamedTuple):
    data: bytes
    etag: str


class Listed(NamedTuple):
    key: str
    size: int
    modified: float
    etag: str
    """Equal to the ETag of a read only if the object is unchanged. Empty if listings can't tell."""


class Listing(NamedTuple):
    objects: list[Listed]
    folders: list[str]
    """Prefixes ending in `/`."""
    token: str | None
    """Continues the listing; None after the last page. A page may be short, or empty."""


class Unfinished(NamedTuple):
    key: str
    """Empty for the temporary file of a writer that was killed."""
    upload: str
    started: float


class Rule(NamedTuple):
    """A lifecycle rule that is in force, and that can reach keys under the root."""

    name: str
    prefix: str
    """Empty if it covers the whole root."""
    any_size: bool
    deletes: bool
    """Whether it expires current objects."""
    freezes: bool
    """Whether it moves current objects to where a read fails until they are restored."""
    deletes_old_versions: bool
    spares_versions: int
    """How many of each object's newest old versions it never deletes."""


def read_url(url: str) -> bytes:
    """The content of a `file:` or `data:` URL."""
    from urllib.request import urlopen  # It is slow to import, and only `doctor` needs it.

    with urlopen(url) as reply:
        return bytes(reply.read())


def check_size(key: str, size: int, limit: int) -> None:
    if size > limit:
        raise CorruptError(key, f"it is larger than the {limit:,} bytes that it may have")


class Bucket(Protocol):
    """Keys are relative to the archive's root. Times are Unix seconds on the server's clock."""

    def now(self) -> float:
        """The server's time, as well as it is known without a request. Never the same twice."""

    def get(self, key: str, *, limit: int, unless: str | None = None) -> Fetched | None:
        """The whole object, or None if its ETag is `unless`. Over `limit` bytes is corrupt."""

    def read(self, key: str, start: int, stop: int) -> bytes:
        """The bytes from `start` up to a higher `stop`; fewer if the object ends first."""

    def read_into(self, key: str, start: int, buffer: memoryview) -> int:
        """Like `read`, into a buffer that is not empty. Returns how many bytes it now holds."""

    def put(self, key: str, data: bytes, content_type: str = BINARY) -> None:
        """Write unconditionally."""

    def swap(self, key: str, data: bytes, etag: str | None) -> str:
        """Replace the object that has `etag`, or create one if None. Returns the new ETag."""

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        """Delete up to `PAGE` keys. Returns the reason for each that stayed; absent is fine."""

    def page(
        self,
        prefix: str,
        *,
        after: str = "",
        token: str | None = None,
        limit: int = PAGE,
        folders: bool = False,
    ) -> Listing:
        """Keys above `after` that start with `prefix`, in order; with `folders`, one level."""

    def start_upload(self, key: str, content_type: str) -> str:
        """Begin an upload in parts, and return its id."""

    def put_part(self, key: str, upload: str, number: int, offset: int, data: bytes) -> str:
        """Send part `number` (from 1), which begins at byte `offset`. Returns a receipt."""

    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None:
        """Make the object appear, whole."""

    def abort_upload(self, key: str, upload: str) -> None:
        """Discard the parts; an unknown upload is fine."""

    def unfinished(self) -> list[Unfinished]:
        """Every upload under the root that was neither finished nor aborted."""

    def url(self, key: str, expires: int, filename: str) -> str:
        """An address that downloads the object without credentials."""

    def follow(self, url: str) -> bytes:
        """Download a small object from an address that `url` gave, with no other credentials."""

    def versioning(self) -> Versioning:
        """Whether the server keeps what is replaced or deleted, or once did."""

    def object_lock(self) -> ObjectLock:
        """Whether the server locks versions of objects against deletion."""

    def lifecycle(self) -> list[Rule]:
        """What the server does to objects by itself."""

    def close(self) -> None:
        """Drop idle connections. The bucket stays usable."""
