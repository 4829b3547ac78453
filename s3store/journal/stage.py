"""Many commits to one journal, made in memory and landed as one. Imports work this way.

The collections' ordinary methods run on the stage's engine, whose clock its owner sets. Their
changes pile up in a head that no one else sees. Blobs, markers and any segments that a long record
needs go to the bucket at once, as for any commit (invariant 6), so memory stays bounded.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from s3store import names
from s3store.buckets.base import BINARY
from s3store.buckets.client import Client
from s3store.cache import Cache
from s3store.errors import ConflictError, CorruptError
from s3store.journal import kept
from s3store.journal.blobs import Blob
from s3store.journal.compaction import INLINE_WEIGHT, Compaction
from s3store.journal.draft import Draft, NotUploaded, Uploaded
from s3store.journal.engine import Engine
from s3store.journal.head import Head
from s3store.journal.latest import LatestHead
from s3store.journal.own_lease import admit
from s3store.journal.publish import publish
from s3store.journal.segments import Segments
from s3store.journal.view import MissingKeys, View

T = TypeVar("T")

_STAGED_WEIGHT = 16 * INLINE_WEIGHT
"""How much may pile up in memory before it is sealed."""
_LANDED_WEIGHT = 4 * INLINE_WEIGHT
"""How much the head may keep inline, so that most records land in one request. The next ordinary
commit seals it."""
_CACHE_BYTES = 64 * 2**20


class StagedClient(Client):
    """The archive's client, on a clock that can be set. In a dry run it sends no write."""

    def __init__(self, client: Client, dry_run: bool) -> None:
        vars(self).update(vars(client))
        self.time = client.now()
        self.uploaded = 0
        """The bytes of the blobs and outputs that it was given."""
        self._dry_run = dry_run
        self._unsent: dict[str, bytes] = {}

    def now(self) -> float:
        return self.time

    def verify(self, key: str) -> None:
        if not self._dry_run:
            super().verify(key)

    def read(self, key: str, start: int, stop: int) -> bytes:
        if key in self._unsent:
            return self._unsent[key][start:stop]
        return super().read(key, start, stop)

    def put(self, key: str, data: bytes, content_type: str = BINARY) -> None:
        if self._dry_run:
            self._unsent[key] = data
        else:
            super().put(key, data, content_type)

    def upload(self, key: str, chunks: Iterable[bytes], content_type: str = BINARY) -> None:
        def counted(chunk: bytes) -> bytes:
            self.uploaded += len(chunk)
            return chunk

        if self._dry_run:
            deque(map(counted, chunks), maxlen=0)
        else:
            super().upload(key, map(counted, chunks), content_type)

    def discard(self, keys: Iterable[str]) -> None:
        if sent := [key for key in keys if self._unsent.pop(key, None) is None]:
            super().discard(sent)


class Stage:
    """One journal as it would be after the commits that were made on `engine`."""

    def __init__(self, engine: Engine, address: names.Address, client: StagedClient) -> None:
        self.address = address
        self.engine = engine.variant(client=client, cache=Cache(_CACHE_BYTES), stage=self)
        self._real = engine.variant(cache=Cache(0))
        self._segments = Segments(client, self.engine.cache, address)
        self._latest = LatestHead(self._real, address)
        self._stored = self._latest.reload()
        self.base = self._stored.head
        """The head in the bucket, on which the staged commits build."""
        self.head = replace(self.base, lease=None)  # Only the real clock can judge a lease.
        self._counts: Counter[str] = Counter()
        """The references that the staged commits add (+1) and drop (-1)."""
        self._written: set[str] = set()

    def view(self) -> View:
        """The record with the staged commits in it."""
        return View(self.head, self._segments)

    def commit(self, address: names.Address, change: Callable[[Draft], T]) -> T:
        """Apply the change to the staged head."""
        if address != self.address:
            raise ConflictError(f"The import of the {self.address} tried to write the {address}.")
        uploaded: Uploaded = {}
        while True:
            draft = Draft(self.head, self._segments, self.base.epoch, uploaded)
            try:
                result = change(draft)
                kept.keep_outgoing(draft)
                break
            except NotUploaded as wanted:
                for upload in wanted.uploads:
                    key = names.stamp(upload.stem, wanted.epoch, self.engine.runtime.token())
                    self._written.add(address.relative(key))
                    upload.write(key)
                    uploaded[upload, wanted.epoch] = key
        self.head = draft.finish() or self.head
        self._counts.update(draft.counts)
        self._seal(_STAGED_WEIGHT)
        return result

    def land(self) -> None:
        """Replace the head in the bucket by the staged one, and read back all that is new.

        Raises `ConflictError` if that head is no longer the one on which the stage began.
        """
        base, client = self.base, self._real.client
        admit(Draft.trial(View(base, Segments(client, self._real.cache, self.address))), None)
        self._seal(_LANDED_WEIGHT)
        self._verify_objects()  # First, or a damaged record would count as imported from now on.
        commit = self._real.runtime.token()
        # The head's modification time is not that of a user's write, so it must not say that it is.
        head = replace(
            self.head, by_user=False, seq=base.seq + 1, commits=base.commits_with(commit)
        )
        mine, self._written = self._written, set()  # While the outcome is unknown, they must stay.
        if publish(client, self.address, self._stored, head, self._latest.reload) is None:
            self._written = mine
            raise ConflictError(f"The {self.address} changed here meanwhile. Run the import again.")
        self._discard({*-self._counts, *(mine - (+self._counts).keys())})
        found = self._latest.reload().head
        if found.seq < head.seq or found.commit_at(head.seq) not in (commit, None):
            raise CorruptError(self.address.head, "it does not read back as it was written")

    def close(self) -> None:
        """Delete what the staged commits have uploaded, unless they have landed or yet may."""
        self._discard(self._written)
        self.engine.cache.reset()
        self.engine.stage = None  # Or the two would keep each other in memory.
        self.engine.client.read_only = True

    def _seal(self, limit: int) -> None:
        if sum(contents.inline.weight for contents in self.head.sections.values()) > limit:
            compaction = Compaction(self._segments, Head(epoch=self.base.epoch), MissingKeys(), {})
            try:
                self.head = compaction.settle(self.head, purge=False)
            finally:
                self._written.update(compaction.written)
            self._counts.update(compaction.written)
            self._counts.subtract(compaction.dropped)
            merged = self._written.intersection(compaction.dropped)
            self._discard(merged)
            self._written -= merged

    def _verify_objects(self) -> None:
        view = View(self.head, Segments(self._real.client, self._real.cache, self.address))
        for name, contents in self.head.sections.items():
            for segment in contents.segments:
                if segment.name in self._written:
                    view.segments.fetch(segment, values=True)
            if contents.inline.objects() or any(segment.objects for segment in contents.segments):
                for row in view[name].rows():
                    if self._written.intersection(row.objects):
                        deque(Blob(view, row).chunks(), maxlen=0)

    def _discard(self, unused: Iterable[str]) -> None:
        keys = map(self.address.absolute, unused)
        self.engine.client.discard([key for key in keys if names.owner(key) == self.address])
