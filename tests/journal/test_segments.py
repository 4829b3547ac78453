import random
from dataclasses import replace

import pytest

from s3store import names
from s3store.buckets.base import Missing
from s3store.cache import Cache
from s3store.errors import CorruptError
from s3store.journal.layer import Layer, Row
from s3store.journal.segments import Segments
from tests.support.buckets import open_client

ADDRESS = names.ROOT.child("ann").address("stores", "s")


@pytest.fixture
def store():
    return Segments(open_client({"url": "memory://"}), Cache(2**24), ADDRESS)


def cold(store):
    return Segments(store.client, Cache(2**24), ADDRESS)


def write(store, rows, token=0):
    return store.write(names.stamp(ADDRESS.object_stem("items"), 0, f"{token:016x}"), Layer(rows))


def row(position, value, key=None, objects=()):
    return Row(position, f"k{position}" if key is None else key, len(value), value, objects)


def test_the_head_is_told_what_the_segment_holds(store):
    rows = [row(3, b""), row(4, b"[1]", objects=("objects/stores/s/b~0-1",)), row(9, b"2")]
    segment = write(store, rows)
    assert segment.name.startswith("objects/stores/s/items~0-")
    assert (segment.rows, segment.low, segment.high, segment.objects) == (3, 3, 9, 1)
    assert segment.dead == rows[0].weight
    assert cold(store).fetch(segment, values=True).ordered() == rows


@pytest.mark.parametrize(
    "key", ["", "$tuple", "\0" * 4000, "\ud83d\0" * 1000, "😀" * 1000], ids=len
)
def test_any_key_comes_back(store, key):
    rows = [row(0, b"1", key)]
    assert cold(store).fetch(write(store, rows), values=True).ordered() == rows


def test_the_keys_of_a_large_segment_are_read_without_its_values(store):
    dice = random.Random(0)
    segment = write(store, [row(n, dice.randbytes(5000).hex().encode()) for n in range(100)])
    reader = cold(store)
    [index] = reader.load([segment], values=False)
    assert (index.latest["k7"].size, index.latest["k7"].value) == (10_000, b"")
    assert store.client.counters.snapshot().bytes_received == segment.index_size < 1000

    [whole] = reader.load([segment], values=True)
    assert len(whole.latest["k7"].value) == 10_000
    assert reader.load([segment, segment], values=False) == [whole, whole]
    assert store.client.counters.snapshot().reads == 2


def test_a_missing_segment_is_for_the_caller_to_judge(store):
    segment = write(store, [row(0, b"1")])
    store.client.delete([key := ADDRESS.absolute(segment.name)])
    store.forget(key)
    with pytest.raises(Missing):
        store.load([segment], values=True)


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
