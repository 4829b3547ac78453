"""Segments: immutable objects that hold a section's older rows.

A segment is two zstd frames, the index and then the values, so that a key can be looked up
without fetching the values.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated
from zlib import crc32

from pydantic import Field

from s3store import codec, names
from s3store.buckets.client import Client
from s3store.cache import Cache
from s3store.journal import frames
from s3store.journal.layer import Count, Layer

Size = Annotated[int, Field(strict=True, ge=0, le=2**29)]

_FILE = re.compile(r"[\w.!-]+~[\w-]+", re.ASCII)
_FORMAT, _LEVEL = 1, 3
_FETCH_WHOLE = 256 * 1024  # Up to this size the values come along with the index.


@dataclass(frozen=True, slots=True)
class Segment:
    """What a head knows of a segment."""

    name: str
    size: Size
    index_size: Size
    weight: Size
    rows: Count
    low: Count
    high: Count
    objects: Count
    """How many of its rows reference blobs."""
    dead: Count
    """The weight of its deletions, and of its rows that newer layers hide."""
    index_crc: Count
    values_crc: Count
    """Of the two frames. zstd's own checksums would pass a sound segment in the wrong place."""


def check_owned(address: names.Address, objects: Iterable[str]) -> None:
    """A journal references only what lies in its own folder (invariant 6)."""
    folder = address.relative(address.object_stem(""))
    if not all(name.startswith(folder) and _FILE.fullmatch(name, len(folder)) for name in objects):
        raise ValueError("it references an object that is not its own")


class Segments:
    """Reads and writes the segments of one journal."""

    def __init__(self, client: Client, cache: Cache, address: names.Address) -> None:
        self.client = client
        self.cache = cache
        self.address = address

    def cached(self, segment: Segment, *, values: bool) -> Layer | None:
        key = self.address.absolute(segment.name)
        layer: Layer | None = self.cache.get((key, True))
        return layer if layer or values else self.cache.get((key, False))

    def load(self, segments: Sequence[Segment], *, values: bool) -> list[Layer]:
        """The layers, in at most one trip. Raises `Missing` if a merge has removed one."""
        layers = [self.cached(segment, values=values) for segment in segments]
        absent = [segment for segment, layer in zip(segments, layers, strict=True) if not layer]
        fetched = iter(self.client.runtime.map(partial(self.fetch, values=values), absent))
        return [layer or next(fetched) for layer in layers]

    def fetch(self, segment: Segment, *, values: bool) -> Layer:
        key = self.address.absolute(segment.name)
        values = values or segment.size <= _FETCH_WHOLE
        body = self.client.read(key, 0, segment.size if values else segment.index_size)
        first, second = body[: segment.index_size], body[segment.index_size :]
        with frames.parsing(key):
            sound = crc32(first) == segment.index_crc
            if not sound or (values and crc32(second) != segment.values_crc):
                raise ValueError("it fails its checksum")
            # JSON can spell one character of a key in twelve bytes.
            index = frames.header(key, frames.decompress(first, 12 * segment.weight + 100))
            lines = None
            if values:
                text = frames.decompress(second, segment.weight)
                lines = iter(text.split(b"\n", segment.rows))
            layer = Layer.decode(index, lines)
            found = (len(layer), layer.weight, min(layer.rows), max(layer.rows))
            if found != (segment.rows, segment.weight, segment.low, segment.high):
                raise ValueError("it is not the segment that its head describes")
            if len(index["objects"]) != segment.objects:
                raise ValueError("it does not have the blobs that its head counts")
            check_owned(self.address, layer.objects() if segment.objects else ())
        unread = 0 if values else sum(index["sizes"])
        self.cache.put((key, values), layer, layer.memory - unread)
        return layer

    def write(self, key: str, layer: Layer) -> Segment:
        index, values = layer.encode()
        first = frames.compress(codec.dumps({"format": _FORMAT, **index}) + b"\n", _LEVEL)
        second = frames.compress(b"\n".join([*values, b""]), _LEVEL)
        body = first + second
        self.client.put(key, body)
        self.cache.put((key, True), layer, layer.memory)
        return Segment(
            name=self.address.relative(key),
            size=len(body),
            index_size=len(first),
            weight=layer.weight,
            rows=len(layer),
            low=index["positions"][0],
            high=index["positions"][-1],
            objects=len(index["objects"]),
            dead=sum(row.weight for row in layer.rows.values() if not row.size),
            index_crc=crc32(first),
            values_crc=crc32(second),
        )

    def forget(self, key: str) -> None:
        self.cache.discard((key, True))
        self.cache.discard((key, False))
