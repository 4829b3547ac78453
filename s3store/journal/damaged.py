"""Giving up a head that cannot be read, so that its record can be written again."""

from s3store.errors import CorruptError
from s3store.journal import head as heads
from s3store.journal.engine import Engine
from s3store.journal.latest import LatestHead, Stored
from s3store.journal.publish import publish
from s3store.names import Address


def etag_if_damaged(engine: Engine, address: Address) -> str | None:
    """The ETag of the journal's head, if that does not decode."""
    if fetched := engine.client.get(address.head, limit=heads.MAX_BYTES):
        try:
            heads.decode(address, fetched.data)
        except CorruptError:
            return fetched.etag
    return None


def abandon(engine: Engine, address: Address, etag: str) -> None:
    """Put a tombstone in the place of the damaged head, unless another head is there by now.

    Its counters are lost with it, as is any hold or lease. The sweep deletes its objects.
    """
    blank = heads.Head(seq=1, commits=engine.runtime.token())
    reload = LatestHead(engine, address).reload
    publish(engine.client, address, Stored(heads.Head(), etag), blank, reload)
    engine.cache.discard(address.head)
