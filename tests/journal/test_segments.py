import random
from dataclasses import replace

import pytest

from s3store import names
from s3store.buckets.base import Missing
from s3store.cache import Cache
from s3store.errors import CorruptError
from s3store.journal.layer import Row
from s3store.journal.segments import Reader, Segments
from tests.support.buckets import open_client

ADDRESS = names.ROOT.child("ann").address("stores", "s")


@pytest.fixture
def store():
    return Segments(open_client({"url": "memory://"}), Cache(2**24), ADDRESS)


def cold(store):
    return Segments(store.client, Cache(2**24), ADDRESS)


def write(store, rows, token=0, format=2):
    return store.write(names.stamp(ADDRESS.object_stem("items"), 0, f"{token:016x}"), rows, format)


def read(store, segment, start=0, stop=2**53, values=True):
    wanted = [(segment, lambda guide: guide.between(start, stop))]
    [blocks] = Reader(store).blocks(wanted, values=values)
    return [row for block in blocks for row in block.between(start, stop)]


def large_rows():
    dice = random.Random(0)
    return [row(n, dice.randbytes(5000).hex().encode()) for n in range(100)]


def row(position, value, key=None, objects=()):
    return Row(position, f"k{position}" if key is None else key, len(value), value, objects)


def test_the_head_is_told_what_the_segment_holds(store):
    rows = [row(3, b""), row(4, b"[1]", objects=("objects/stores/s/b~0-1",)), row(9, b"2")]
    segment = write(store, rows)
    assert segment.name.startswith("objects/stores/s/items~0-")
    assert (segment.rows, segment.low, segment.high, segment.objects) == (3, 3, 9, 1)
    assert segment.dead == rows[0].weight
    assert read(cold(store), segment) == rows


@pytest.mark.parametrize(
    "key", ["", "$tuple", "\0" * 4000, "\ud83d\0" * 1000, "😀" * 1000], ids=len
)
def test_any_key_comes_back(store, key):
    rows = [row(0, b"1", key)]
    assert read(cold(store), write(store, rows)) == rows


@pytest.mark.parametrize("format", [1, 2])
def test_the_keys_of_a_large_segment_are_read_without_its_values(store, format):
    segment = write(store, rows := large_rows(), format=format)
    reader = cold(store)
    assert read(reader, segment, values=False) == [row._replace(value=b"") for row in rows]
    assert store.client.counters.snapshot().bytes_received == segment.index_size < 1000

    assert read(reader, segment) == read(reader, segment) == rows
    assert store.client.counters.snapshot().reads == 2


def test_one_row_of_a_large_segment_takes_one_block(store):
    segment = write(store, rows := large_rows())
    read(reader := cold(store), segment, values=False)
    assert read(reader, segment, 50, 51) == rows[50:51]
    assert store.client.counters.snapshot().bytes_received < 0.4 * segment.size


def test_damage_to_one_block_is_found_and_spares_the_others(store):
    segment = write(store, rows := large_rows())
    body = bytearray(store.client.read(key := ADDRESS.absolute(segment.name), 0, segment.size))
    body[segment.size // 2] ^= 1
    store.client.put(key, bytes(body))
    read(reader := cold(store), segment, values=False)
    assert read(reader, segment, 0, 1) == rows[:1]
    with pytest.raises(CorruptError, match="checksum"):
        read(reader, segment, 50, 51)


def test_a_missing_segment_is_for_the_caller_to_judge(store):
    segment = write(store, [row(0, b"1")])
    store.client.delete([key := ADDRESS.absolute(segment.name)])
    store.forget(key)
    with pytest.raises(Missing):
        read(store, segment)


def test_a_sound_segment_of_the_same_shape_is_not_taken_for_another(store):
    mine, other = write(store, [row(0, b'"mine"')]), write(store, [row(0, b'"ours"')], token=1)
    assert (mine.size, mine.weight) == (other.size, other.weight)
    body = store.client.read(ADDRESS.absolute(other.name), 0, other.size)
    store.client.put(ADDRESS.absolute(mine.name), body)
    with pytest.raises(CorruptError, match=mine.name):
        cold(store).fetch(mine, values=True)


@pytest.mark.parametrize("field", ["rows", "weight", "low", "high", "objects", "index_size"])
def test_it_must_be_as_its_head_describes_it(store, field):
    segment = write(store, [row(1, b"1"), row(5, b"2")])
    with pytest.raises(CorruptError):
        cold(store).fetch(replace(segment, **{field: getattr(segment, field) + 1}), values=True)


def test_its_rows_cannot_reference_another_journals_blobs(store):
    segment = write(store, [row(0, b"1", objects=("objects/stores/other/b~0-1",))])
    with pytest.raises(CorruptError, match="not its own"):
        cold(store).fetch(segment, values=True)
