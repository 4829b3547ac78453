"""Checksummed zstd frames, and what it means when stored bytes do not parse."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zstandard
from pydantic import ValidationError

from s3store import codec
from s3store.errors import ConfigError, CorruptError, S3StoreError

FORMAT = 2
"""The newest format, which a user's write gives to a head."""
_FOREIGN = "_s3store_foreign"
_SKIPPABLE = struct.Struct("<II")
PADDING_MIN = _SKIPPABLE.size


def compress(data: bytes, level: int) -> bytes:
    return zstandard.ZstdCompressor(level=level, write_checksum=True).compress(data)


def decompress(frame: bytes, limit: int) -> bytes:
    """The content of the first frame, which must say that it is at most `limit` bytes."""
    declared = zstandard.get_frame_parameters(frame)
    if not declared.has_checksum:
        raise ValueError("it has no checksum")
    if declared.content_size > limit:
        raise ValueError(f"it claims more than {limit} bytes")
    return zstandard.ZstdDecompressor().decompress(frame)


def padding(size: int) -> bytes:
    """A frame of exactly `size` bytes that zstd skips."""
    return _SKIPPABLE.pack(0x184D2A50, size - PADDING_MIN).ljust(size, b"\0")


def header(key: str, line: bytes) -> Any:
    """The first line of an object, if this release can read its format."""
    fields = codec.loads(line)
    if type(fields["format"]) is not int or fields["format"] < 1:
        raise ValueError("it has no format version")
    if fields["format"] > FORMAT:
        raise ConfigError(
            f"The object {key} is in format {fields['format']}, and this s3store reads up to "
            f"format {FORMAT}. Upgrade s3store."
        )
    return fields


@contextmanager
def parsing(key: str) -> Iterator[None]:
    """Report any failure to parse as damage to `key`, quoting none of its content."""
    try:
        yield
    except S3StoreError:
        raise
    except zstandard.ZstdError:
        raise CorruptError(key, "it is not a zstd frame that passes its checksum") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        if _FOREIGN in vars(error):
            raise
        reason = "a field is missing or of the wrong type"
        if isinstance(error, ValueError) and not isinstance(error, ValidationError):
            # Python's own messages quote the offending text, after a colon.
            reason = str(error).partition(":")[0][:100]
        raise CorruptError(key, reason) from None


@contextmanager
def foreign() -> Iterator[None]:
    """Run a user's own code or file. What it raises is no damage, and `parsing` lets it by."""
    try:
        yield
    except Exception as error:
        vars(error)[_FOREIGN] = True
        raise
