"""One table of a part: a Parquet file with one row group, followed by a directory.

The directory is a copy of the file's footer, with a checksum of each column. So a reader fetches
the directory in one trip and just the columns that it needs in the next, and has verified every
byte before pyarrow sees it.
"""

import mmap
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import IO
from zlib import crc32

from s3store import codec, extras
from s3store.catalog.ledger import Extent
from s3store.errors import CorruptError
from s3store.journal import frames
from s3store.journal.forms import Count, Form, Many
from s3store.runtime import Runtime

with extras.requires("search"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_GAP = 16 * 1024  # To read through a shorter gap costs less than another request.
_MAX_DIRECTORY = 2**24
_CHECKSUMS: Form[list[int]] = Form("a directory", Many[Count])


def write(file: IO[bytes], table: pa.Table) -> Extent:
    """Write a table that has rows at the file's position."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=table.num_rows,
        compression="zstd",
        compression_level=3,
        write_statistics=False,
        store_schema=False,
    )
    data = memoryview(sink.getvalue()).cast("B")
    footer = bytes(data[-8 - int.from_bytes(data[-8:-4], "little") :])
    crcs = [crc32(data[start:stop]) for _, start, stop in _columns(_metadata(footer))]
    directory = frames.compress(codec.dumps(crcs) + b"\n" + footer)
    start = file.tell()
    file.writelines([data, directory])
    return Extent(start, start + len(data), file.tell(), crc32(directory))


def decode(data: bytes, extent: Extent) -> pa.Table:
    """A whole table, from the bytes of a part that has been verified."""
    file = pa.BufferReader(memoryview(data)[extent.start : extent.directory])
    return pq.ParquetFile(file).read(use_threads=False)


class TableFile:
    """A table in an object whose bytes `read(start, stop)` fetches. Making one takes a trip."""

    def __init__(
        self, runtime: Runtime, key: str, extent: Extent, read: Callable[[int, int], bytes]
    ) -> None:
        self._runtime, self._key, self._extent, self._read = runtime, key, extent, read
        frame = read(extent.directory, extent.stop)
        self._check(frame, extent.crc)
        line, _, footer = frames.expand(key, frame, _MAX_DIRECTORY).partition(b"\n")
        self._crcs, self._metadata = _CHECKSUMS.load(key, line), _metadata(footer)

    def size(self, columns: Collection[str]) -> int:
        """The stored bytes of these columns."""
        return sum(stop - start for start, stop, _ in self._chunks(columns))

    def fetch(self, columns: Sequence[str]) -> Callable[[], pa.Table]:
        """Fetch these columns in one trip. Returns a function that decompresses them."""
        chunks, offset = self._chunks(columns), self._extent.start
        spans: list[list[int]] = []
        for start, stop, _ in chunks:
            if spans and start - spans[-1][1] < _GAP:
                spans[-1][1] = stop
            else:
                spans.append([start, stop])
        # pyarrow is given a file that is empty outside these spans, and only they take memory.
        file = memoryview(mmap.mmap(-1, self._extent.directory - offset))
        fetched = self._runtime.map(lambda s: self._read(offset + s[0], offset + s[1]), spans)
        for (start, _), data in zip(spans, fetched, strict=True):
            file[start : start + len(data)] = data
        for start, stop, crc in chunks:
            self._check(file[start:stop], crc)
        reader = pq.ParquetFile(pa.BufferReader(file), metadata=self._metadata, pre_buffer=False)
        return partial(reader.read, list(columns), use_threads=False)

    def _chunks(self, columns: Collection[str]) -> list[tuple[int, int, int]]:
        """The start, end and checksum of each of these columns, in the file's order."""
        every = zip(_columns(self._metadata), self._crcs, strict=True)
        return [(start, stop, crc) for (name, start, stop), crc in every if name in columns]

    def _check(self, data: bytes | memoryview, crc: int) -> None:
        if crc32(data) != crc:
            raise CorruptError(self._key, "it fails its checksum")


def _metadata(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(footer))


def _columns(metadata: pq.FileMetaData) -> list[tuple[str, int, int]]:
    """Each column's name, and where it starts and ends in its file."""
    found, group = [], metadata.row_group(0)
    for column in map(group.column, range(group.num_columns)):
        start = column.dictionary_page_offset or column.data_page_offset
        name = column.path_in_schema.partition(".")[0]
        found.append((name, start, start + column.total_compressed_size))
    return found
