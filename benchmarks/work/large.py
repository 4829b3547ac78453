"""Records that outgrow the cache, each against a small or a quiet one."""

import random
import threading
import time
from dataclasses import replace

from benchmarks.bench import in_processes, in_threads
from tests.support.prose import prose
from tests.support.stored import earlier

BATCH = 10


def _id(n):
    return random.Random(n).randbytes(16).hex()


def fill_conversation(options, count, _share):
    import s3store

    with s3store.open(**options) as archive:
        for start in range(0, count, 5000):
            numbers = range(start, min(start + 5000, count))
            messages = [s3store.NewMessage([n, prose(n, 200)], id=_id(n)) for n in numbers]
            archive.conversations.extend("c", messages)


def lookups(bench, count):
    count, dice = bench.size(count), random.Random(0)
    in_processes(fill_conversation, 1, bench.options(direct=True), count)
    chats = bench.archive().conversations
    chats.append("c", "warm", id="warm")
    for turn in range(bench.size(10)):
        with bench.timed("append", BATCH):
            for n in range(BATCH):
                chats.append("c", n, id=f"{turn}.{n}")
        wanted = {_id(n): n for n in dice.choices(range(count), k=BATCH)}
        with bench.timed("message", len(wanted)):
            found = [chats.message("c", id).data[0] for id in wanted]
        assert found == [*wanted.values()]


def queue(bench, drained):
    count = bench.size(100_000, least=100)
    start = round(count * drained)
    with bench.archive(direct=True) as archive:
        store = archive.stores.open("s")
        store.update({str(n): [n, prose(n, 100)] for n in range(count)})
        for first in range(0, start, 1000):
            with store.transaction():
                for n in range(first, min(first + 1000, start)):
                    del store[str(n)]
    store = bench.archive().stores.open("s")
    for first in range(start, start + bench.size(10) * BATCH, BATCH):
        with bench.timed("pop", BATCH):
            taken = [store.pop(next(iter(store)))[0] for _ in range(BATCH)]
        assert taken == [*range(first, first + BATCH)]


def versions(bench, count):
    count, direct = bench.size(count), bench.archive(direct=True).artifacts
    for n in range(count):
        direct.put("c", "f", str(n), keep_previous=True)
    artifacts = bench.archive().artifacts
    for _ in range(bench.size(10)):
        with bench.timed("put", BATCH):
            for _ in range(BATCH):
                artifacts.put("c", "f", "new", keep_previous=True)
    assert artifacts.get("c", "f", version=count).data == str(count - 1).encode()


def gc(bench, writes_a_second):
    """The store has 20 MB, with a deleted item in every segment, so all of it is rewritten."""
    each, dice = bench.size(2000), random.Random(0)
    direct = bench.archive(direct=True).stores.open("s")
    for batch in range(10):
        direct.update({f"{batch}.{n}": dice.randbytes(500).hex() for n in range(each)})
    for batch in range(10):
        del direct[f"{batch}.1"]
    job, store, stop = bench.archive(), bench.archive().stores.open("s"), threading.Event()

    def write():
        while writes_a_second and not stop.wait(max(1 / writes_a_second - 0.025, 0)):
            store["beat"] = time.time()

    writer = threading.Thread(target=write)
    with bench.timed("gc"):
        writer.start()
        try:
            assert job.gc().ok
        finally:
            stop.set()
    writer.join()
    assert len(direct.keys() - {"beat"}) == 10 * (each - 1)


def page(bench, after):
    """`after` is a "copy" of the conversations, or a gc of others: to the "trash", or "final"."""
    count, limit = bench.size(500, least=30), bench.size(50)
    place = replace(bench, prefix=f"source-{bench.prefix}") if after == "copy" else bench
    archive = place.archive(direct=True).scope("app")
    if after in ("trash", "final"):
        with earlier(archive, hours=48):
            in_threads(lambda n: archive.conversations.append(f"old{n}", "Hello"), range(2 * count))
    for n in range(count):
        archive.conversations.append(f"c{n}", prose(n))
    if after == "copy":
        assert archive.copy(bench.archive(direct=True).scope("app")).ok
    elif after:
        archive.retention.set(conversations="1d", trash="7d" if after == "trash" else "off")
        assert archive.gc().counts == {"conversation": 2 * count}
    for _ in range(bench.size(11)):
        with bench.archive() as archive, bench.timed("page"):
            found = archive.scope("app").conversations.list(limit=limit)
        assert [chat.id for chat in found] == [f"c{count - 1 - n}" for n in range(limit)]


def export(bench, count):
    in_processes(fill_conversation, 1, bench.options(direct=True), count := bench.size(count))
    for turn in range(bench.size(3, least=1)):
        with bench.archive() as archive, bench.timed("export"):
            report = archive.export(bench.folder / f"{bench.prefix}-{turn}")
        assert report.counts["messages"] == count
