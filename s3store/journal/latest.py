"""A journal's latest head: as this process last saw it, and as the server has it."""

from typing import Any, NamedTuple, cast

from s3store.buckets.base import Missing
from s3store.journal import head as heads
from s3store.journal.engine import Engine
from s3store.journal.head import Head
from s3store.names import Address


class Stored(NamedTuple):
    """A head, and the ETag under which the bucket has it."""

    head: Head
    etag: str | None
    """None if the bucket has no such head."""


_NEVER_WRITTEN = Stored(Head(), None)


class LatestHead:
    """Fetches and caches the head of one journal."""

    def __init__(self, engine: Engine, address: Address) -> None:
        self._client, self._cache, self._address = engine.client, engine.cache, address

    def cached(self) -> Stored | None:
        """The last head that this process saw. Another may have replaced it since."""
        cached: Any = self._cache.get(self._address.head)
        return cast(Stored | None, cached)

    def reload(self) -> Stored:
        """The present head, in one request that carries no body if the cached one still holds."""
        known = self.cached()
        try:
            fetched = self._client.get(
                self._address.head, limit=heads.MAX_BYTES, unless=known.etag if known else None
            )
        except Missing:
            return self.remember(_NEVER_WRITTEN, known)
        if fetched is None:
            return cast(Stored, known)
        return self.remember(Stored(heads.decode(self._address, fetched.data), fetched.etag), known)

    def assume_absent(self) -> None:
        """Guess that the head was never written, which saves reading it before the first commit."""
        self.remember(_NEVER_WRITTEN, None)

    def remember(self, stored: Stored, replacing: Stored | None) -> Stored:
        """Cache `stored`, unless another thread has cached a newer head meanwhile."""
        cached = self.cached()
        if cached is None or cached is replacing or cached.head.seq < stored.head.seq:
            self._cache.put(self._address.head, stored, stored.head.memory)
        return stored
