"""Blobs: immutable objects that a row references, such as an artifact's bytes.

The row's value has the blob's `size`, `sha256` and `content_type` among its fields, so that any
blob can be checked or copied without knowing what it is.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from s3store import names
from s3store.buckets.client import Client
from s3store.errors import CorruptError
from s3store.journal.draft import Draft, Upload
from s3store.journal.layer import Row
from s3store.journal.stored import BLOB
from s3store.journal.view import View

_SMALL = 2**20


class NewBlob:
    """A blob that is about to be uploaded.

    `chunks` is called again if a sweep forces a second upload.
    """

    def __init__(
        self, client: Client, chunks: Callable[[], Iterable[bytes]], content_type: str
    ) -> None:
        self._client, self._chunks, self._content_type = client, chunks, content_type
        self.fields: dict[str, Any] = {}
        """What the row must say of the blob; known once it is attached."""

    def attach(self, draft: Draft, label: str) -> list[str]:
        return draft.attach([self.upload(draft, label)])

    def upload(self, draft: Draft, label: str) -> Upload:
        return Upload(draft.address.object_stem(label), self._write)

    def _write(self, key: str) -> None:
        digest, size = hashlib.sha256(), 0

        def measured() -> Iterator[bytes]:
            nonlocal size
            for chunk in self._chunks():
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        self._client.upload(key, measured(), self._content_type)
        self.fields = {
            "size": size,
            "sha256": digest.hexdigest(),
            "content_type": self._content_type,
        }


class Blob:
    """The blob of a row that was read with its value."""

    def __init__(self, view: View, row: Row) -> None:
        self._client = view.segments.client
        if not row.objects:
            raise CorruptError(view.address.head, "a row has lost its blob")
        self.key = view.address.absolute(row.objects[0])
        self.fields = BLOB.load(view.address.head, row.value)
        self.size = self.fields["size"]

    def chunks(self) -> Iterator[bytes]:
        """The content, in bounded memory. Its checksum is verified only after the last chunk."""
        digest = hashlib.sha256()
        for chunk in self._client.download(self.key, self.size):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != self.fields["sha256"]:
            raise CorruptError(self.key, "it fails its checksum")


def adopt(draft: Draft, source: View, rows: Iterable[Row]) -> list[Row]:
    """Another journal's rows, with their blobs copied: journals share nothing (invariant 6)."""
    rows = list(rows)

    def copy(blob: Blob) -> Upload:
        def write(key: str) -> None:
            draft.segments.client.upload(key, blob.chunks(), blob.fields["content_type"])

        label = names.stem(blob.key).rpartition("/")[2]
        return Upload(draft.address.object_stem(label), write, blob.key, small=blob.size <= _SMALL)

    copies = iter(draft.attach([copy(Blob(source, row)) for row in rows if row.objects]))
    return [row._replace(objects=(next(copies),)) if row.objects else row for row in rows]
