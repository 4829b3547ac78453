"""The mechanism, through an importer of dicts: from an id to its messages' times and texts."""

import asyncio
import time
import tracemalloc
from datetime import UTC, datetime
from functools import partial

import pytest

import s3store
from s3store import NewMemory, NewMessage
from s3store.buckets.base import Transient
from s3store.buckets.memory import MemoryBucket
from s3store.collections.memories.paths import record_id
from s3store.importing import Job, Record, awaited
from tests.support.importing import keys
from tests.support.prose import prose

DAY = 86_400


def import_from(source, archive, after=lambda target: None, scope=(), **options):
    def play(id, target):
        target.messages([(NewMessage(text), time) for time, text in source[id]])
        after(target)

    with Job(source, archive, **options) as job:
        return job.run(Record("conversation", id, partial(play, id), scope) for id in source)


def said(archive, id="c"):
    return [message.data for message in archive.conversations.messages(id)]


def long(count):
    return [(1e9 + n, prose(n)) for n in range(count)]


@pytest.fixture
def memory():
    return s3store.open("memory://")


def test_times_are_kept_and_listings_go_by_them(archive):
    source = {f"c{n}": [(1e9 - n, "a"), (1e9 + n * DAY, "b")] for n in (2, 0, 1)}
    seen = []
    report = import_from(source, archive, progress=lambda *done: seen.append(done))
    assert (report.counts, seen[0], seen[-1]) == ({"conversation": 3}, (0, 3), (3, 3))
    found = [
        (c.id, c.created_at.timestamp(), c.updated_at.timestamp())
        for c in archive.conversations.iter()
    ]
    assert found == [(f"c{n}", 1e9 - n, 1e9 + n * DAY) for n in (2, 1, 0)]
    assert not archive.conversations.list(since="1d")
    archive.conversations.append("c0", "c")
    assert said(archive, "c0") == ["a", "b", "c"]


@pytest.mark.parametrize("given", [None, 0, time.time() + 99 * DAY], ids=["none", "0", "future"])
def test_a_time_that_cannot_be_right_is_now(given, memory):
    began = datetime.now(UTC)
    import_from({"c": [(given, "a")]}, memory)
    assert began <= memory.conversations.get("c").updated_at <= datetime.now(UTC)


def test_a_listing_after_a_large_import_reads_only_its_page(memory):
    import_from({f"c{n}": [(1e9 + n, "a")] for n in range(100)}, memory)
    before = memory.stats().requests
    assert [c.id for c in memory.conversations.list(limit=2)] == ["c99", "c98"]
    assert memory.stats().requests - before <= 6


def test_the_forecast_is_what_gc_then_takes(memory):
    source = {"old": [(1e9, "a")], "held": [(1e9, "a")], "new": [(None, "a")]}
    memory.retention.set(conversations="30d")
    assert import_from(source, memory, dry_run=True).expiring == {"conversation": 2}
    import_from(source, memory)
    memory.retention.hold("conversation", "held")
    assert import_from(source, memory).expiring == memory.gc().counts == {"conversation": 1}
    assert import_from(source, memory).deleted == 1
    memory.scope("acme").stores.open("s")["k"] = 1
    memory.retention.hold("scope", "acme")
    assert import_from(source, memory.scope("acme")).expiring == {}


def test_importing_what_has_expired_leaves_the_trash_as_it_is(memory):
    import_from({"c": long(1)}, memory)
    memory.retention.set(conversations="30d")
    memory.gc()
    assert import_from({"c": long(2)}, memory, include_deleted=True).ok
    memory.trash.restore("conversation", "c", new_id="d")
    assert (len(said(memory)), len(said(memory, "d"))) == (2, 1)


def test_an_erasure_keeps_out_what_began_before_it_even_if_never_imported(memory):
    run = partial(import_from, archive=memory, scope=("acme", "ann"))
    run({"known": long(1)})
    memory.scope("acme").erase()
    time.sleep(0.01)
    source = {"known": long(2), "unknown": long(1), "later": [(time.time(), "a")]}
    assert run(source).deleted == 2
    assert [c.id for c in memory.scope("acme", "ann").conversations.iter()] == ["later"]
    assert run(source, include_deleted=True).counts == {"conversation": 2}


@pytest.mark.parametrize("include_deleted", [False, True])
@pytest.mark.parametrize("fresh", [0, 999])
def test_an_erasure_during_the_import_leaves_nothing(fresh, include_deleted, memory, monkeypatch):
    def erase(done, total):
        if done == 3:
            memory.scope("acme").erase()

    monkeypatch.setattr("s3store.importing.erased.FRESH", fresh)
    source, ann = {f"c{n}": long(1) for n in range(30)}, memory.scope("acme", "ann")
    report = import_from(source, ann, progress=erase, include_deleted=include_deleted)
    assert not ann.conversations.list()
    assert report.deleted + len(report.failures) + sum(report.counts.values()) == 30
    assert report.deleted >= 10 and import_from(source, ann).deleted == 30


def test_what_was_erased_does_not_come_back_even_for_a_moment(memory):
    ann, source, seen = memory.scope("ann"), {"c": long(1)}, []
    ann.conversations.append("other", "hi")
    ann.erase()
    import_from(source, ann, progress=lambda *_: seen.extend(ann.conversations.list()))
    assert seen == []


def test_a_records_failure_shows_no_password(memory):
    source = "postgresql://u:hunter2@127.0.0.1/d"  # Nothing connects to it.

    def play(target):
        raise OSError(f"lost {source}")

    with Job(source, memory) as job:
        [failure] = job.run([Record("conversation", "c", play)]).failures
    assert "lost postgresql://u:***@" in repr(failure) and "hunter2" not in repr(failure)


def test_what_has_expired_here_comes_back_once_the_source_has_more(memory):
    source = {"idle": long(1), "active": long(600)}
    import_from(source, memory, lambda t: t.archive.artifacts.put(t._record.id, "a", "file"))
    memory.retention.set(conversations="30d")
    memory.gc()
    source["active"].append((time.time(), "I am back"))
    for dry_run in (True, False):
        report = import_from(source, memory, dry_run=dry_run)
        assert (report.counts, report.deleted, report.expiring) == ({"conversation": 1}, 1, {})
    assert said(memory, "active") == [text for _, text in source["active"]]
    assert memory.artifacts.get("active", "a").data == b"file"
    assert [item.id for item in memory.trash.list()] == ["idle"]
    assert memory.check(read_data=True).ok and not memory.gc(min_age="0").items


def test_a_message_that_was_deleted_in_the_trash_is_not_imported_again(memory):
    import_from({"c": long(2)}, memory)
    card = memory.conversations.messages("c")[0]
    memory.retention.set(conversations="30d")
    memory.gc()
    memory.conversations.pop("c", card.id)
    assert not import_from({"c": long(3)}, memory).ok
    memory.trash.restore("conversation", "c")
    assert said(memory) == [long(2)[1][1]]


def test_a_namespace_that_was_emptied_here_takes_only_new_items(memory):
    ann = ("ann",)

    def run(*keys):
        def play(target):
            store = target.archive.memories.open("m")
            for key in keys:
                if target.item(key, key, 1e9, lambda key=key: store.get([(ann, key)])[0]):
                    store.write([NewMemory(ann, key, {})])

        with Job(None, memory) as job:
            return job.run([Record("memory", record_id("m", ann), play)])

    run("old")
    (store := memory.memories.open("m")).write([NewMemory(ann, "old", None)])
    assert run("old").counts == {} and not store.namespaces()
    assert run("old", "new").counts == {"memory": 1}
    assert [item.key for item in store.search(ann)] == ["new"]


def test_a_hold_keeps_no_ledger(memory):
    import_from({"c": long(1)}, memory)
    memory.retention.hold("conversation", "c")
    assert import_from({"c": long(2)}, memory).counts
    assert memory.retention.kept("conversation", "c") == []


def test_a_backup_follows_an_import_that_changes_no_time_and_no_count(memory):
    def play(value, target):
        if target.state("k", value, 1e9):
            target.archive.stores.open("s")["k"] = value

    backup = s3store.open("memory://")
    for value in "ab":
        with Job(None, memory) as job:
            job.run([Record("store", "s", partial(play, value))])
        assert memory.copy(backup).ok and backup.stores.open("s")["k"] == value


def test_a_backup_takes_what_was_imported_again_on_purpose_after_an_erasure(memory):
    ann, backup = memory.scope("ann"), s3store.open("memory://")
    import_from({"c": long(1)}, ann)
    memory.copy(backup)
    ann.erase()
    import_from({"c": long(2)}, ann, include_deleted=True)
    for _ in range(2):
        assert memory.copy(backup).ok and said(backup.scope("ann")) == said(ann)
    assert backup.copy(memory).ok and len(said(ann)) == 2


def test_a_dry_run_needs_no_right_to_write_and_finds_the_same_failures():
    source = {"long": long(2500), "large": [(1e9, "x" * 20_000)], "": []}
    open = partial(s3store.open, "memory://dry-import", record_max_bytes=10_000)
    planned = import_from(source, open(read_only=True), dry_run=True)
    assert not keys(open())
    report = import_from(source, open())
    assert [failure.id for failure in report.failures] == ["", "large"]
    assert (planned.counts, planned.failures) == (report.counts, report.failures)
    assert planned.bytes == pytest.approx(report.bytes, rel=0.01)


def test_a_record_that_is_here_already_is_left_alone(memory):
    memory.conversations.append("c", "ours")
    [failure] = import_from({"c": [(1e9, "theirs")]}, memory, include_deleted=True).failures
    assert (failure.kind, failure.id, said(memory)) == ("conversation", "c", ["ours"])


def test_another_source_with_the_same_id_is_refused(memory):
    import_from({"c": [(1e9, "Hello")]}, memory)
    [failure] = import_from({"c": [(1.1e9, "Hello"), (1.1e9, "b")]}, memory).failures
    assert "Another history" in failure.reason and said(memory) == ["Hello"]


def test_an_artifact_or_a_hold_here_neither_stops_an_import_nor_is_lost(memory):
    import_from({"c": long(1)}, memory)
    memory.artifacts.put("c", "notes.md", "mine")
    memory.retention.hold("conversation", "c")
    written = memory.conversations.get("c").updated_at
    assert import_from({"c": long(2)}, memory).counts == {"conversation": 1}
    assert (len(said(memory)), memory.artifacts.get("c", "notes.md").data) == (2, b"mine")
    assert 0 < (memory.conversations.get("c").updated_at - written).total_seconds() < 1e-3
    assert memory.retention.holds()


def test_a_write_during_the_import_wins_and_nothing_is_left_behind(memory):
    def write(target):
        target.archive.artifacts.put("c", "a.txt", "staged")
        memory.conversations.append("c", "ours")

    [failure] = import_from({"c": long(1)}, memory, write).failures
    assert "changed here" in failure.reason and said(memory) == ["ours"]
    assert [*keys(memory)] == ["heads/conversations/c"]


def test_a_leased_record_is_left_to_its_holder(memory):
    with memory.conversations.lease("c"):
        assert "leased" in import_from({"c": long(1)}, memory).failures[0].reason
    assert import_from({"c": long(1)}, memory).counts == {"conversation": 1}


def test_a_play_cannot_write_another_record(memory):
    report = import_from({"c": long(1)}, memory, lambda t: t.archive.conversations.append("d", "x"))
    assert not report.ok and not keys(memory)


def test_what_was_deleted_stays_so_when_its_id_is_used_again(memory):
    import_from({"c": long(1)}, memory)
    memory.conversations.delete("c")
    memory.conversations.append("c", "anew")
    assert import_from({"c": long(2)}, memory).deleted == 1 and said(memory) == ["anew"]


@pytest.mark.parametrize("damaged", ["objects/conversations/c/messages", "artifact", "heads/"])
def test_what_does_not_read_back_is_a_failure(damaged, memory, monkeypatch):
    store = MemoryBucket._store

    def flipping(bucket, key, data, kind):
        bad = data[:20] + bytes([data[20] ^ 1]) + data[21:] if damaged in key else data
        return store(bucket, key, bad, kind)

    def run():
        return import_from(
            {"c": long(600)}, memory, lambda t: t.archive.artifacts.put("c", "a", "x" * 99)
        )

    with monkeypatch.context() as patch:
        patch.setattr(MemoryBucket, "_store", flipping)
        report = run()
    assert (report.counts, len(report.failures)) == ({}, 1)
    assert run().counts == ({} if damaged == "heads/" else {"conversation": 1})
    assert run().ok == (damaged != "heads/")


def test_a_lost_reply_doubles_nothing(memory, monkeypatch):
    swap, lost = MemoryBucket.swap, []

    def losing(bucket, key, data, etag):
        new = swap(bucket, key, data, etag)
        if "heads/" in key and not lost:
            lost.append(key)
            raise Transient("no reply")
        return new

    monkeypatch.setattr(MemoryBucket, "swap", losing)
    assert import_from({"c": long(600)}, memory).counts == {"conversation": 1} and lost
    assert len(said(memory)) == 600 and memory.check(read_data=True).ok


def test_an_outage_ends_the_import_early(monkeypatch):
    asked = set()

    def down(bucket, key, **_):
        asked.add(key)
        raise Transient("down")

    (archive := s3store.open("memory://", timeout=0.01)).stores.open("s")["k"] = 1
    monkeypatch.setattr(MemoryBucket, "get", down)
    with pytest.raises(s3store.UnavailableError, match="run it again"):
        import_from({f"c{n}": long(1) for n in range(500)}, archive)
    assert len(asked) < 50


def test_a_long_record_lands_in_one_commit_from_bounded_memory(tmp_path):
    archive, text = s3store.open(tmp_path), "".join(map(prose, range(200)))

    def play(count, target):
        for n in range(count):
            if target.step(n, None, 1e9 + n):
                target.archive.conversations.append("c", f"{n} {text}")
            assert n % 100 or len(keys(archive).keys() & {"heads/conversations/c"}) == (count > 300)

    def run(count):
        with Job(None, archive) as job:
            return job.run([Record("conversation", "c", partial(play, count))])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("s3store.journal.stage._CACHE_BYTES", 2**20)
        patch.setattr("s3store.journal.compaction.TIERS", ((2**21, 2**22, 4),))
        tracemalloc.start()
        report = run(300)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert report.ok and peak < report.bytes / 2
    assert run(330).ok
    assert [int(text.split()[0]) for text in said(archive)] == [*range(330)]
    assert archive.check(read_data=True).ok and not archive.gc(min_age="0", dry_run=True).items


async def test_the_async_twin_waits_on_the_callers_loop(memory):
    async def loop():
        return asyncio.get_running_loop()

    def which(source, archive):
        with Job(source, archive) as job:
            return job.wait(loop())

    assert await awaited(which)(None, memory) is await loop()
    assert which(None, memory).is_closed()
