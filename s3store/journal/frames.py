"""The one writer and the one reader of zstd frames, and the one check of an object's format.

Everything that is stored compressed passes through `compress` and `expand`, and no other module
imports zstandard. A function that reads takes the object's key, to name it in a `CorruptError`.
"""

import struct
from collections.abc import Callable
from typing import Annotated, Any

import zstandard
from pydantic import Field

from s3store import codec
from s3store.errors import ConfigError, CorruptError
from s3store.journal.forms import VALUE, Fields, Form

FORMAT = 2
"""The newest format, which a user's write gives to a head."""
MAGIC = zstandard.FRAME_HEADER
"""The first four bytes of every frame but a skippable one."""

_SKIPPABLE = struct.Struct("<II")
_SKIPPABLE_MAGIC = 0x184D2A50
PADDING_MIN = _SKIPPABLE.size


class _Header(Fields):
    format: Annotated[int, Field(ge=1)]


_HEADER = Form("its header", _Header)


def compress(data: bytes, level: int = 3) -> bytes:
    """One frame, which states the size of its content and has a checksum."""
    return zstandard.ZstdCompressor(level=level, write_checksum=True).compress(data)


def expand(key: str, frame: bytes | memoryview, limit: int, *, padded: bool = False) -> bytes:
    """The content of a frame, which must say that it is at most `limit` bytes.

    Only if the frame is `padded` may anything follow it.
    """
    try:
        declared = zstandard.get_frame_parameters(frame)
        if not declared.has_checksum:
            raise CorruptError(key, "a frame has no checksum")
        if declared.content_size > limit:
            raise CorruptError(key, f"a frame claims more than {limit:,} bytes")
        return zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=padded)
    except zstandard.ZstdError:
        raise CorruptError(key, "it is not a zstd frame that passes its checksum") from None


def take_frame(key: str, take: Callable[[int], bytes], limit: int) -> bytes:
    """The frame whose `MAGIC` was just taken from a stream. It may be up to `limit` bytes long.

    `take` gives the stream's next bytes. The headers of the frame's blocks tell its end (RFC 8878).
    """
    start = MAGIC + take(1)
    try:
        header_size = zstandard.frame_header_size(start)
    except zstandard.ZstdError:
        raise CorruptError(key, "it is cut short") from None
    frame, last = bytearray(start + take(header_size - len(start))), False
    while not last:
        header = take(3)
        if len(header) < 3 or len(frame) > limit:
            raise CorruptError(key, "a frame has no end")
        bits = int.from_bytes(header, "little")
        last, is_run = bool(bits & 1), bits & 6 == 2
        frame += header + take(1 if is_run else bits >> 3)
    return bytes(frame + take(4))


def skippable(content: bytes, variant: int = 0) -> bytes:
    """A frame that zstd skips. Its `variant`, from 0 to 15, tells one use from another."""
    return _SKIPPABLE.pack(_SKIPPABLE_MAGIC + variant, len(content)) + content


def padding(size: int) -> bytes:
    """A frame of exactly `size` bytes that zstd skips."""
    return skippable(bytes(size - PADDING_MIN))


def header(key: str, line: bytes) -> Any:
    """The fields of the line that describes an object, if this release can read its format.

    A newer format raises `ConfigError`, because such an object is not damaged.
    """
    tree = _HEADER.parse(key, line)  # Its tags are read later, as a newer format may have more.
    if (format := _HEADER.check(key, tree)["format"]) > FORMAT:
        raise ConfigError(
            f"The object {key} is in format {format}, and this s3store reads up to "
            f"format {FORMAT}. Upgrade s3store."
        )
    return tree if codec.is_plain(line) else VALUE.unpack(key, tree)
