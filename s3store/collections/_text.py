"""The stored form of a tool's output: text that can be read in pieces without fetching it all.

An object is a row of zstd frames, one for each block of the text, then a skippable frame with
their index, so `zstd -d` prints the text. Nothing here does I/O.
"""

import codecs
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from s3store import codec
from s3store.cache import cached_property
from s3store.collections.kinds import Rows
from s3store.errors import CorruptError, InvalidValueError
from s3store.journal import frames
from s3store.journal.forms import Array, Count, Fields, Form, Many
from s3store.units import moment

FORMAT = 1
CONTENT_TYPE = "application/zstd"
_BLOCK = 256 * 1024
_TAIL = 64 * 1024  # The first read: all of a small object, and the index of up to about 1 GiB.
_MAX_BLOCK = 1024 * 1024  # No frame is read or expanded past these, whatever it claims.
_MAX_INDEX = 16 * 1024 * 1024
_BATCH = 8 * 1024 * 1024  # The most stored bytes that one ranged read asks for.
_INDEX_VARIANT = 3
_Utf8 = codecs.getincrementaldecoder("utf-8")


class _StoredIndex(Fields):
    id: str
    scope: Many[str]
    size: Count
    lines: Count
    blocks: Many[Array[tuple[Count, Count, Count, Count]]]


_INDEX = Form("its index", _StoredIndex)


class _Block(NamedTuple):
    stored: int
    size: int
    newlines: int
    crc: int  # The frame's CRC. zstd's own checksum would not notice a frame in the wrong place.

    @classmethod
    def of(cls, frame: bytes, raw: bytes) -> "_Block":
        return cls(len(frame), len(raw), raw.count(b"\n"), zlib.crc32(frame))


class _Index(NamedTuple):
    id: str
    scope: tuple[str, ...]
    size: int
    lines: int
    blocks: list[_Block]


@dataclass(frozen=True, slots=True)
class OutputPiece:
    """What `outputs.read_bytes` returns.

    Attributes:
        start: The byte at which the text starts.
        next: The `start` with which to go on, or None at the end.
        line: The line in which the text starts, counted from 0.
        size: The size of the whole output in UTF-8 bytes.
    """

    text: str
    start: int
    next: int | None
    line: int
    size: int


class Blocks(NamedTuple):
    """The blocks of a text from one of them on, and the byte and the line at which they start."""

    texts: Iterator[bytes]
    start: int
    line: int


class _Stream:
    """Chunks of any size, taken in pieces of a chosen size."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def take(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        pieces = []
        while size:
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            pieces.append(self._rest[:size])
            self._rest = self._rest[size:]
            size -= len(pieces[-1])
        return b"".join(pieces)


class Encoder:
    """Iterate once for the object's bytes; `size` and `lines` then describe the text.

    The chunks are UTF-8, in which lone surrogates may stand (`surrogatepass`). Other bytes
    could not be read back as text, and raise InvalidValueError.
    """

    def __init__(self, id: str, chunks: Iterable[bytes], scope: Iterable[str] = ()) -> None:
        self.size = 0
        self.lines = 0
        self._frames = self._encode(id, list(scope), _Stream(chunks))

    def __iter__(self) -> Iterator[bytes]:
        return self._frames

    def _encode(self, id: str, scope: list[str], stream: _Stream) -> Iterator[bytes]:
        utf8, blocks, open_line = _Utf8("surrogatepass"), [], False
        try:
            while raw := stream.take(_BLOCK):
                utf8.decode(raw)
                frame = frames.compress(raw)
                blocks.append(_Block.of(frame, raw))
                self.size += len(raw)
                self.lines += blocks[-1].newlines
                open_line = not raw.endswith(b"\n")
                yield frame
            utf8.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line = self.lines + error.object.count(b"\n", 0, error.start) + 1
            raise InvalidValueError(
                f"The output is not UTF-8 text, at line {line:,}. "
                "Convert it, or store it as an artifact."
            ) from None
        self.lines += open_line
        fields = {
            "format": FORMAT,
            "id": id,
            "scope": scope,
            "size": self.size,
            "lines": self.lines,
        }
        index = codec.dumps({**fields, "blocks": [list(block) for block in blocks]})
        yield _trailer(frames.compress(index))


class Text:
    """A stored text, whose bytes `read(start, stop)` fetches. Nothing is read until needed."""

    def __init__(self, key: str, stored_size: int, read: Callable[[int, int], bytes]) -> None:
        self._key = key
        self._stored_size = stored_size
        self._read = read
        self._tail = b""

    @property
    def id(self) -> str:
        return self._index.id

    @property
    def scope(self) -> tuple[str, ...]:
        return self._index.scope

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def lines(self) -> int:
        return self._index.lines

    @staticmethod
    def decode(key: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the text's UTF-8, given the object's bytes. Damage may show only at the end."""
        stream, blocks = _Stream(chunks), []
        while (magic := stream.take(4)) == frames.MAGIC:
            frame = frames.take_frame(key, stream.take, 2 * _MAX_BLOCK)
            raw = frames.expand(key, frame, _MAX_BLOCK)
            blocks.append(_Block.of(frame, raw))
            yield raw
        if _parse_index(key, magic + stream.take(_MAX_INDEX)).blocks != blocks:
            raise CorruptError(key, "its blocks do not match its index")

    def utf8(self, download: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
        """Yield the text's UTF-8. A small object came with its index, and is not downloaded."""
        small = self._stored_size <= _TAIL
        return self.decode(self._key, [self._fetch(0, self._stored_size)] if small else download())

    def whole(self, download: Iterable[bytes] | None = None) -> str:
        """All the text, from the object's bytes in order if they are given."""
        chunks = [self._fetch(0, self._stored_size)] if download is None else download
        data = bytearray()
        for raw in self.decode(self._key, chunks):
            data += raw
        return "".join(_decoded(self._key, [data]))

    def read(self, offset: int = 0, limit: int | None = None, max_bytes: int | None = None) -> str:
        """`limit` lines from line `offset` (from 0), cut between characters to `max_bytes`."""
        for name, number in ("offset", offset), ("limit", limit), ("max_bytes", max_bytes):
            if number is not None and number < 0:
                raise InvalidValueError(f"{name} must be 0 or more, not {number}.")
        if offset >= self.lines or limit == 0 or max_bytes == 0:
            return ""
        _, sizes, newlines = self._totals
        first = max(bisect_left(newlines, offset) - 1, 0)
        stop = len(self._index.blocks)
        if limit is not None:
            stop = min(stop, bisect_left(newlines, offset + limit))
        if max_bytes is not None:
            # The line may start anywhere in its block. A spare block is cheaper than a trip.
            stop = min(stop, bisect_left(sizes, (sizes[first + 1] if offset else 0) + max_bytes))
        data = bytearray()
        for n, raw in enumerate(self._blocks(first, stop), first):
            end = len(raw) if limit is None else _after(raw, offset + limit - newlines[n])
            data += raw[_after(raw, offset - newlines[n]) : end]
        if max_bytes is not None:
            del data[max_bytes:]
        return next(_decoded(self._key, [data]))  # Holds back a character cut in two.

    def piece(self, start: int, size: int, end: int | None, offset: int | None) -> OutputPiece:
        """Up to `size` bytes from the byte `start` or the line `offset`, and not past `end`.

        A place inside a character counts as that character's start. However small the size, a piece
        has at least one character, so that a reader always makes progress.
        """
        _, sizes, newlines = self._totals
        end = self.size if end is None else min(end, self.size)
        if start >= end or (offset or 0) >= self.lines:
            return OutputPiece("", end, None, self.lines, self.size)
        if offset:
            first = bisect_left(newlines, offset) - 1
            latest = sizes[first + 1]  # The line may start anywhere in its block.
        else:
            first, latest = bisect_right(sizes, max(start - 3, 0)) - 1, start
        stop = bisect_left(sizes, min(latest + size + 4, end + 1, self.size))
        data, base = b"".join(self._blocks(first, max(stop, first + 1))), sizes[first]
        at = character_start(
            data, _after(data, offset - newlines[first]) if offset else start - base
        )
        last = max(character_start(data, end - base), at)
        until = min(character_start(data, at + size), last)
        if until == at < last:
            until = character_start(data, at + 1, step=1)
        text = "".join(_decoded(self._key, [data[at:until]]))
        line = newlines[first] + data.count(b"\n", 0, at)
        return OutputPiece(text, base + at, base + until if until < last else None, line, self.size)

    def blocks_from(self, start: int) -> Blocks:
        """The text from the block that has the byte `start`, fetched as it is wanted."""
        _, sizes, newlines = self._totals
        first = bisect_right(sizes, start) - 1
        return Blocks(self._blocks(first, len(sizes) - 1), sizes[first], newlines[first])

    def _blocks(self, first: int, stop: int) -> Iterator[bytes]:
        """The text of those blocks, each checked against the index."""
        stored = self._totals[0]
        starts = range(stored[first], stored[stop], _BATCH)
        stream = _Stream(self._fetch(at, min(at + _BATCH, stored[stop])) for at in starts)
        for block in self._index.blocks[first:stop]:
            frame = stream.take(block.stored)
            raw = frames.expand(self._key, frame, _MAX_BLOCK)
            if _Block.of(frame, raw) != block:
                raise CorruptError(self._key, "its blocks do not match its index")
            yield raw

    @cached_property
    def _totals(self) -> list[list[int]]:
        """The stored bytes, text bytes and newlines before each block, and after the last."""
        return [[0, *accumulate(block[n] for block in self._index.blocks)] for n in range(3)]

    @cached_property
    def _index(self) -> _Index:
        end = self._stored_size
        self._tail = self._fetch(max(end - _TAIL, 0), end)
        length = int.from_bytes(self._tail[-4:], "little") + 8
        if length > min(end, _MAX_INDEX):
            raise CorruptError(self._key, "its index is missing")
        index = _parse_index(self._key, self._fetch(end - length, end))
        if sum(block.stored for block in index.blocks) + length != end:
            raise CorruptError(self._key, "its length does not match its index")
        return index

    def _fetch(self, start: int, stop: int) -> bytes:
        """Those bytes of the object, reading only what the tail does not hold."""
        edge = self._stored_size - len(self._tail)
        data = self._read(start, min(stop, edge)) if start < edge else b""
        data += self._tail[max(start - edge, 0) : max(stop - edge, 0)]
        if len(data) != stop - start:
            raise CorruptError(self._key, "it is cut short")
        return data


def text_rows(
    text: Text, download: Callable[[], Iterable[bytes]], saved: float, owner: str | None
) -> Rows:
    """An output's rows in an export. The text goes in parts, as engines limit a line's length."""
    which = {"conversation_id": owner, "id": text.id}
    yield "outputs", which | {"size": text.size, "lines": text.lines, "saved_at": moment(saved)}
    parts = filter(None, _decoded(text._key, text.utf8(download))) if text.size else [""]
    for number, part in enumerate(parts):
        yield "output_parts", which | {"part": number, "text": part}


def character_start(data: bytes | bytearray, index: int, step: int = -1) -> int:
    """The index, moved back (or on, with a step of 1) until it is not inside a UTF-8 character."""
    while 0 < index < len(data) and data[index] & 0xC0 == 0x80:
        index += step
    return index


def _after(raw: bytes, newlines: int) -> int:
    """The position after that many newlines, or the end if there are fewer."""
    if newlines <= 0:
        return 0
    pieces = raw.split(b"\n", newlines) if newlines <= raw.count(b"\n") else [b""]
    return len(raw) - len(pieces[-1])


def _decoded(key: str, chunks: Iterable[bytes | bytearray]) -> Iterator[str]:
    """The text of each chunk. A character that is cut in two comes with the chunk that ends it."""
    utf8 = _Utf8("surrogatepass")
    try:
        yield from map(utf8.decode, chunks)
        utf8.decode(b"", final=True)
    except UnicodeDecodeError:
        raise CorruptError(key, "it is not text") from None


def _trailer(index: bytes) -> bytes:
    """The index's frame inside a skippable one, which ends with its own length."""
    return frames.skippable(index + struct.pack("<I", len(index) + 4), _INDEX_VARIANT)


def _parse_index(key: str, trailer: bytes) -> _Index:
    if trailer != _trailer(frame := trailer[8:-4]):
        raise CorruptError(key, "its index is missing")
    fields = _INDEX.check(key, frames.header(key, frames.expand(key, frame, _MAX_INDEX)))
    blocks, size, lines = [*map(_Block._make, fields["blocks"])], fields["size"], fields["lines"]
    open_lines = lines - sum(block.newlines for block in blocks)
    if size != sum(block.size for block in blocks) or open_lines not in (0, bool(blocks)):
        raise CorruptError(key, "the totals in its index disagree")
    return _Index(fields["id"], tuple(fields["scope"]), size, lines, blocks)
