"""What every bucket must do alike."""

import time
from contextlib import closing, suppress
from urllib.request import urlopen

import pytest

from s3store.buckets.base import Missing, Refused, Transient
from s3store.errors import CorruptError
from s3store.runtime import Runtime
from tests.support.buckets import BIG, in_forks, open_bucket, open_client

KEYS = ["a-b", "a.b/c", "a/b/c", "a/b/d", "a/e", "a0", "b/.x", "run1/h", "run10/h", "z +%41"]


@pytest.fixture
def bucket(options):
    with closing(open_bucket(options)) as opened:
        yield opened


@pytest.fixture
def filled(options):
    client = open_client(options)
    for key in reversed(KEYS):
        client.put(key, key.encode())
    return client


def test_a_fresh_archive_is_empty(bucket):
    assert bucket.page("") == ([], [], None)
    assert bucket.unfinished() == []
    assert bucket.delete(["a/b"]) == bucket.delete([]) == {}
    with pytest.raises(Missing):
        bucket.get("a/b", limit=BIG)
    with pytest.raises(Missing):
        bucket.read("a/b", 0, 1)
    with pytest.raises(Missing):
        bucket.read_into("a/b", 0, memoryview(bytearray(1)))


@pytest.mark.parametrize("data", [b"", b"\0\xff\r\n", b"x" * 1_500_000], ids=len)
def test_bytes_come_back(bucket, data):
    bucket.put("a/b", b"before")
    bucket.put("a/b", data)
    assert bucket.get("a/b", limit=len(data)).data == data


def test_an_object_over_the_limit_is_corrupt(bucket):
    bucket.put("k", b"12345")
    with pytest.raises(CorruptError):
        bucket.get("k", limit=4)


def test_ranges(bucket):
    bucket.put("k", b"0123456789")
    ranges = [(0, 1), (2, 5), (8, 99), (10, 12), (50, 60)]
    assert [bucket.read("k", *r) for r in ranges] == [b"0", b"234", b"89", b"", b""]
    for start, stop in ranges:
        buffer = memoryview(bytearray(stop - start))
        assert buffer[: bucket.read_into("k", start, buffer)] == b"0123456789"[start:stop]


def test_conditions(bucket):
    first = bucket.swap("h", b"1", None)
    with pytest.raises(Refused):
        bucket.swap("h", b"x", None)
    bucket.close()  # MinIO hangs up after a 412, and a bare bucket does not retry.
    assert bucket.get("h", limit=BIG, unless=first) is None
    second = bucket.swap("h", b"2", first)
    with pytest.raises(Refused):
        bucket.swap("h", b"x", first)
    bucket.close()
    assert bucket.get("h", limit=BIG, unless=first) == (b"2", second)
    assert bucket.page("h").objects[0].etag in (second, "")


def test_listings_agree_with_a_sorted_list(filled):
    for prefix in ("", "a", "a/", "a/b", "run1/", "nothing/"):
        for after in ("", "a", "a/b/c", "a/c", "run1/h", "zz"):
            expected = [key for key in KEYS if key.startswith(prefix) and key > after]
            listed = filled.objects(prefix, after=after, limit=3)
            assert [item.key for item in listed] == expected, (prefix, after)


@pytest.mark.parametrize("limit", [1, 2, 1000])
def test_one_level(filled, limit):
    pages = list(filled.pages("", limit=limit, folders=True))
    assert [f for page in pages for f in page.folders] == ["a.b/", "a/", "b/", "run1/", "run10/"]
    assert [item.key for page in pages for item in page.objects] == ["a-b", "a0", "z +%41"]
    assert all(len(page.objects) + len(page.folders) <= limit for page in pages)
    assert list(filled.folders("a/")) == ["a/b/"]


def test_a_key_beyond_ascii(bucket):
    # Not in KEYS, because LocalStack answers 500 to a page that starts at such a key.
    bucket.put("é/ü", b"x")
    assert [item.key for item in bucket.page("é/").objects] == ["é/ü"]
    assert bucket.delete(["é/ü"]) == {}
    assert bucket.page("").objects == []


def test_a_token_works_twice_and_in_another_client(filled, options):
    token = filled.page("", limit=4).token
    for bucket in (filled, filled, open_bucket(options)):
        assert [item.key for item in bucket.page("", token=token).objects] == KEYS[4:]


def test_a_delete_spares_neighbours_and_leaves_no_folder(filled):
    assert filled.delete(["run1/h", "a/b/c", "a/b/d", "z +%41", "absent"]) == {}
    assert list(filled.folders("")) == ["a.b/", "a/", "b/", "run10/"]
    assert [item.key for item in filled.objects("a/")] == ["a/e"]


def test_sizes_and_times(bucket):
    before = time.time()
    bucket.put("k", b"123")
    [item] = bucket.page("").objects
    assert item.size == 3
    assert before - 2 < item.modified < bucket.now() + 2 < time.time() + 4
    assert bucket.now() < bucket.now()


@pytest.mark.slow
def test_1001_keys_are_listed_and_deleted(options):
    client = open_client(options)
    keys = [f"k/{n:04}" for n in range(1001)]
    list(client.runtime.stream(lambda key: client.put(key, b""), keys, 4))
    assert [item.key for item in client.objects("k/", limit=5000)] == keys
    assert client.delete(iter(keys)) == {}
    stats = client.counters.snapshot()
    assert (stats.lists, stats.deletes) == (2, 2)
    assert list(client.objects("")) == []


def test_an_upload_in_parts_appears_whole(bucket):
    first = b"a" * (5 << 20)
    upload = bucket.start_upload("d/big", "text/plain")
    last = bucket.put_part("d/big", upload, 2, len(first), b"end")
    receipts = [bucket.put_part("d/big", upload, 1, 0, first), last]
    assert bucket.page("").objects == []
    assert [item.key for item in bucket.unfinished()] == ["d/big"]
    bucket.finish_upload("d/big", upload, receipts)
    assert bucket.get("d/big", limit=BIG).data == first + b"end"
    assert bucket.unfinished() == []


def test_an_aborted_upload_is_gone(bucket):
    upload = bucket.start_upload("d/big", "text/plain")
    bucket.put_part("d/big", upload, 1, 0, b"x")
    [found] = bucket.unfinished()
    for _ in range(2):
        bucket.abort_upload(found.key, found.upload)
    assert bucket.unfinished() == bucket.page("").objects == []


def test_a_link_needs_no_credentials_and_close_is_not_final(bucket):
    bucket.put("a/b c", b"hello")
    bucket.close()
    with urlopen(bucket.url("a/b c", 60, "b.txt")) as reply:
        assert reply.read() == b"hello"
    assert bucket.read("a/b c", 0, 2) == b"he"


def test_the_server_check_passes_and_is_repeatable(options):
    open_client(options).verify("check")
    second = open_client(options)
    second.verify("check")
    assert second.counters.snapshot().requests == 2


def test_racing_processes_and_threads_lose_no_update(shared_options):
    bucket = open_client(shared_options)
    bucket.swap("d/n", b"0", None)

    def add(_):
        left = 10
        while left:
            data, etag = bucket.get("d/n", limit=BIG)
            # MinIO hangs up after a 412, so a write may meet a closed connection and not land.
            with suppress(Refused, Transient):
                bucket.swap("d/n", b"%d" % (int(data) + 1), etag)
                left -= 1

    assert in_forks(4, lambda _: Runtime().map(add, range(2))) == [0] * 4
    assert bucket.get("d/n", limit=BIG).data == b"80"
