"""Packs: the bytes of a workspace's files, many files to an object.

A file is cut into pieces, each compressed alone, so that one ranged read fetches one file or a
thousand. A pack is a row that never changes. A large one has a blob. A small one has its bytes in
its value, so a small write takes one request, and the journal gathers many of them into segments.
"""

import hashlib
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import NotRequired

from s3store import codec
from s3store.buckets.client import Client
from s3store.collections.workspaces.tree import Entry, Piece
from s3store.errors import CorruptError
from s3store.filenames import BINARY
from s3store.journal import frames, kept
from s3store.journal.blobs import Blob, NewBlob
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form
from s3store.journal.layer import Row
from s3store.journal.view import View

SECTION = kept.declare("file_packs", kept.BOOKKEEPING)

PIECE = 2**20
"""The most of a file that one frame holds."""
_PACK, _SMALL_PACK = 4 * 2**20, 32 * 2**10
_IN_MEMORY = 16 * 2**20
_GAP = 2**19  # To read through this many unwanted bytes costs less than another request.
_READS_AHEAD, _LOOKUPS_AT_ONCE = 16, 1024


class _StoredPack(Fields):
    size: Count
    data: NotRequired[bytes]


_PACK_FORM = Form("a pack of its workspace", _StoredPack)


class PackGone(Exception):
    """A change relies on bytes that were in the workspace, and have been pruned since."""


class Packer:
    """New packs, kept in a temporary file until their commit. Close it after that."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._spool = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._extents: dict[str, range] = {}
        self._blobs: dict[str, NewBlob] = {}
        self._open = ""

    def close(self) -> None:
        """Delete the temporary file."""
        self._spool.close()

    def add(self, chunks: Iterable[bytes | memoryview]) -> Entry:
        """Pack one file's bytes, which come in chunks of at most `PIECE`."""
        digest, size, pieces = hashlib.sha256(), 0, []
        for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            pieces.append(self._append(frames.compress(bytes(chunk))))
        return Entry("file", size=size, sha256=digest.hexdigest(), pieces=tuple(pieces))

    def attach(self, draft: Draft, ids: Collection[str]) -> None:
        """See that the draft has these packs. Raises `PackGone` for one that it cannot add."""
        section, old = draft[SECTION], [id for id in ids if id not in self._extents]
        section.look_up(old, values=False)
        if not all(map(section.find, old)):
            raise PackGone
        new = [id for id in self._extents if id in ids]
        large = [id for id in new if len(self._extents[id]) > _SMALL_PACK]
        uploads = [self._blobs[id].upload(draft, f"pack.{id}") for id in large]
        objects = dict(zip(large, draft.attach(uploads), strict=True))
        for id in new:
            if id in objects:
                section.append(id, codec.dumps(self._blobs[id].fields), [objects[id]])
            else:
                [data] = self._chunks(id)
                section.append(id, codec.dumps({"size": len(data), "data": data}))

    def _append(self, frame: bytes) -> Piece:
        if not self._open or len(self._extents[self._open]) + len(frame) > _PACK:
            self._open = id = self._client.runtime.token()
            self._extents[id] = range(self._spool.tell(), self._spool.tell())
            self._blobs[id] = NewBlob(self._client, partial(self._chunks, id), BINARY)
        before = self._extents[self._open]
        self._spool.write(frame)
        self._extents[self._open] = range(before.start, before.stop + len(frame))
        return self._open, len(before), len(frame)

    def _chunks(self, id: str) -> list[bytes]:
        with self._lock:
            self._spool.seek(self._extents[id].start)
            return [self._spool.read(len(self._extents[id]))]


def used_by(entries: Iterable[Entry | None]) -> set[str]:
    """The ids of the packs that hold these files."""
    return {piece[0] for entry in entries if entry for piece in entry.pieces}


def rows(view: View, ids: Collection[str]) -> dict[str, Row]:
    """The rows of these packs, which must be there."""
    section = view[SECTION]
    section.look_up(ids)
    found = {id: row for id in ids if (row := section.get(id))}
    if len(found) < len(ids):
        raise CorruptError(view.address.head, "its workspace has lost a pack")
    return found


def read(view: View, files: Mapping[str, Entry]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each file's path and chunks, in the order that takes the fewest requests.

    Memory is bounded. A file's checksum is verified after its last chunk, and the caller may leave
    chunks unread.
    """
    order = sorted(files, key=lambda path: files[path].pieces[:1])
    pieces = _frames(view, (piece for path in order for piece in files[path].pieces))
    for path in order:
        own = islice(pieces, len(files[path].pieces))
        yield path, _expanded(view, files[path], own)
        for _ in own:
            pass


def read_one(view: View, entry: Entry) -> Iterator[bytes]:
    """Like `read`, for the chunks of one file."""
    return _expanded(view, entry, _frames(view, entry.pieces))


@dataclass
class _Span:
    """Pieces that lie close together in one pack."""

    pack: str
    start: int
    stop: int
    pieces: list[Piece] = field(default_factory=list)


def _spans(pieces: Iterable[Piece]) -> Iterator[_Span]:
    span = None
    for piece in pieces:
        pack, start, length = piece
        if span is None or pack != span.pack or not span.start <= start <= span.stop + _GAP:
            if span:
                yield span
            span = _Span(pack, start, start)
        span.stop = max(span.stop, start + length)
        span.pieces.append(piece)
    if span:
        yield span


def _frames(view: View, pieces: Iterable[Piece]) -> Iterator[tuple[str, memoryview]]:
    """The frame of each piece, with the key of the object that holds it."""
    client, spans = view.segments.client, _spans(pieces)

    def fetch(packs: Mapping[str, Row], span: _Span) -> tuple[str, _Span, bytes]:
        row, head = packs[span.pack], view.address.head
        if not row.objects:
            return head, span, _PACK_FORM.load(head, row.value).get("data", b"")[span.start :]
        key = Blob(view, row).key
        return key, span, client.read(key, span.start, min(span.stop, span.start + _PACK))

    while some := [*islice(spans, _LOOKUPS_AT_ONCE)]:
        fetch_span = partial(fetch, rows(view, {span.pack for span in some}))
        for key, span, data in client.runtime.stream(fetch_span, some, _READS_AHEAD):
            for _, start, length in span.pieces:
                yield key, memoryview(data)[start - span.start :][:length]


def _expanded(
    view: View, entry: Entry, pieces: Iterable[tuple[str, memoryview]]
) -> Iterator[bytes]:
    digest, left, key = hashlib.sha256(), entry.size, view.address.head
    for key, frame in pieces:
        chunk = frames.expand(key, frame, min(left, PIECE))
        digest.update(chunk)
        left -= len(chunk)
        yield chunk
    if left or digest.hexdigest() != entry.sha256:
        raise CorruptError(key, "a file in it fails its checksum")
