import random
import shutil
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

import s3store
from s3store import Archive, InvalidValueError, Settings
from s3store.buckets.memory import MemoryBucket
from s3store.journal.engine import Engine
from s3store.runtime import Runtime

COUNT = 120
NEWEST_FIRST = [f"c{n}" for n in reversed(range(COUNT))]


class Server:
    """A bucket that several clients share, and whose clock a test moves."""

    def __init__(self, whole_seconds=False):
        self.ahead = 0
        self.bucket = MemoryBucket(lambda: time.time() + self.ahead)
        if whole_seconds:
            page = self.bucket.page

            def rounded(*arguments, **options):
                listing = page(*arguments, **options)
                objects = [e._replace(modified=e.modified // 1) for e in listing.objects]
                return listing._replace(objects=objects)

            self.bucket.page = rounded

    def open(self):
        return Archive(Engine(self.bucket, Runtime(), Settings(url="memory://")))

    def fill(self):
        archive = self.open()
        for id in reversed(NEWEST_FIRST):
            archive.conversations.append(id, "hi")
            self.ahead += 3
        return archive

    def pages(self, limit=10):
        """All ids, and the most requests that a page took from a cold client."""
        ids, costs, cursor = [], [], None
        while cursor or not costs:
            page = (archive := self.open()).conversations.list(limit=limit, cursor=cursor)
            ids, cursor = ids + [chat.id for chat in page], page.cursor
            costs.append(archive.stats().requests)
        return ids, max(costs)

    def reset_times(self):
        """Do what a file copier does."""
        entries = self.bucket.page("").objects
        for entry in random.Random(0).sample(entries, len(entries)):
            self.bucket.put(entry.key, self.bucket.read(entry.key, 0, entry.size + 1))


@pytest.fixture(params=[False, True], ids=["exact", "whole seconds"])
def server(request):
    return Server(request.param)


def test_a_copy_lists_as_cheaply_as_its_source(server):
    source = Server()
    source.fill()
    server.ahead = source.ahead
    source.open().copy(server.open())
    assert source.pages() == (NEWEST_FIRST, 11)
    assert server.pages() == (NEWEST_FIRST, 12)
    server.open().conversations.append("c7", "again")
    assert server.pages() == (["c7", *(id for id in NEWEST_FIRST if id != "c7")], 12)


def test_a_file_copier_keeps_the_order_and_gc_restores_the_cost(server):
    server.fill().gc()
    server.reset_times()
    assert server.pages()[0] == NEWEST_FIRST
    for n in range(3):
        server.open().gc(shard=(n, 3))
    assert server.pages() == (NEWEST_FIRST, 12)


def test_a_copied_folder_keeps_its_order(tmp_path):
    archive = s3store.open(tmp_path / "a")
    for id in reversed(NEWEST_FIRST[-30:]):
        archive.conversations.append(id, "hi")
    archive.copy(tmp_path / "b")
    for name in "ab":
        shutil.copytree(tmp_path / name, tmp_path / f"{name}2", copy_function=shutil.copy)
    for name in ("b", "a2", "b2"):
        assert [c.id for c in s3store.open(tmp_path / name).conversations.iter()] == NEWEST_FIRST[
            -30:
        ]


def test_holds_leases_and_sweeps_keep_the_order(server):
    archive = server.fill()
    for id in NEWEST_FIRST[0::3]:
        archive.retention.hold("conversation", id)
    for id in NEWEST_FIRST[1::3]:
        with archive.conversations.lease(id):
            pass
    assert server.pages()[0] == NEWEST_FIRST
    for id in NEWEST_FIRST[2::3]:
        server.bucket.put(f"objects/conversations/{id}/x~0-{'0' * 16}", b"orphan")
    assert archive.gc(min_age="0s").counts == {"garbage": COUNT // 3}
    assert server.pages() == (NEWEST_FIRST, 12)
    archive.erase()
    assert server.bucket.read("heads/conversations/order.hints", 0, 1) == b""


def test_pages_of_records_written_under_leases_cost_the_page():
    server = Server()
    chats = server.open().conversations
    for id in reversed(NEWEST_FIRST):
        with chats.lease(id):
            chats.append(id, "hi")
    assert server.pages() == (NEWEST_FIRST, 12)


def test_a_record_that_is_held_between_two_pages_is_listed_once(server):
    chats = (archive := server.fill()).conversations
    first = chats.list(limit=10)
    for id in ("c3", first[0].id):
        archive.retention.hold("conversation", id)
    assert [c.id for c in [*first, *chats.list(limit=COUNT, cursor=first.cursor)]] == NEWEST_FIRST


def test_damaged_hints_cost_only_requests(server):
    server.fill()
    server.bucket.put("heads/conversations/order.hints", b"damaged")
    assert server.pages()[0] == NEWEST_FIRST


def test_since_reads_only_the_recent(server):
    middle = server.fill().conversations.get("c115").updated_at
    archive = server.open()
    page = archive.conversations.list(since=middle)
    assert ([chat.id for chat in page], page.cursor) == (NEWEST_FIRST[:5], None)
    assert archive.stats().requests <= 7
    assert [c.id for c in archive.conversations.iter(since=timedelta(seconds=7.5))] == [
        "c119",
        "c118",
    ]


@pytest.mark.parametrize("name", ["conversations", "plans", "checkpoints", "stores", "runs"])
def test_since_takes_any_moment(name):
    archive = s3store.open("memory://")
    archive.conversations.append("x", 1)
    archive.plans.save(s3store.Plan(id="x"))
    archive.runs.save(s3store.Run(id="x"))
    archive.checkpoints.save("x", "1", {})
    archive.stores.create("x")
    collection, east = getattr(archive, name), timezone(timedelta(hours=5))
    early = ["1h", datetime.min, datetime.min.replace(tzinfo=east), "0001-01-01", timedelta.max]
    late = [datetime.now(UTC) + timedelta(minutes=1), datetime.max, "9999-12-31T23:59-05:00"]
    assert [len(collection.list(since=since)) for since in early] == [1] * len(early)
    assert [[*collection.iter(since=since)] for since in late] == [[]] * len(late)
    with pytest.raises(InvalidValueError):
        collection.list(since="soon")
