"""Shapes of work that nothing was tuned to."""

import time
from itertools import islice

from benchmarks.bench import in_threads
from benchmarks.figures import size
from benchmarks.work.messages import message
from tests.support.prose import prose


def big_messages(bench):
    written = [message(n, 100_000) for n in range(bench.size(100))]
    chats = bench.archive().conversations
    with bench.timed("append 100 KB", len(written)):
        for data in written:
            chats.append("c", data)
    for label, last in (("read them all", len(written)), ("read the last 20", 20)):
        chats = bench.archive().conversations
        for _ in range(3):
            with bench.timed(label):
                read = chats.messages("c", last=last)
            assert [found.data for found in read] == written[-last:]


def window(bench):
    steps, archive = bench.size(150), bench.archive()
    states = [{"messages": [message(n) for n in range(at, at + 100)]} for at in range(steps)]
    with bench.timed("save a window of 100 messages", steps):
        for n, state in enumerate(states):
            archive.checkpoints.save("t", f"k{n}", state, parent=f"k{n - 1}" if n else None)
    stored = sum(usage.bytes for usage in archive.du())
    checkpoints = bench.archive().checkpoints
    with bench.timed("get the latest") as sample:
        latest = checkpoints.get("t").state
        sample.note = f"{size(stored)} stored for {steps} saves"
    with bench.timed("read every state", steps):
        read = [checkpoint.state for checkpoint in checkpoints.history("t")]
    assert (latest, read) == (states[-1], states[::-1])


def big_store(bench):
    count = bench.size(100_000, least=200)
    items = ((f"key-{n:06}", prose(n, 100)) for n in range(count))
    store = bench.archive().stores.open("s")
    with bench.timed(f"fill {count:,} keys, 1,000 a commit", -(-count // 1000)):
        while batch := dict(islice(items, 1000)):
            store.update(batch)

    def increment(store):
        with store.transaction(lock=True):
            store["count"] = store.get("count", 0) + 1

    for label, call, expected in (
        ("get an old key", lambda it: it["key-000007"], prose(7, 100)),
        ("get an absent key", lambda it: it.get("absent"), None),
        ("len", len, count),
        ("scan 100 keys", lambda it: len(list(it.scan("key-0001"))), 100),
        ("a page", lambda it: len(it.page()), 50),
        ("every item", lambda it: len(list(it.items())), count),
        ("set a key", lambda it: it.update(new=time.time()), None),
        ("a locked transaction", increment, None),
    ):
        with bench.archive() as archive:
            for _ in range(3):
                with bench.timed(label):
                    found = call(archive.stores.open("s"))
                assert found == expected, label
    assert store["count"] == 3


def many_conversations(bench):
    count, chats = bench.size(5000, least=60), bench.archive().conversations
    with bench.timed(f"start {count:,} conversations on 32 threads", count):
        in_threads(lambda n: chats.append(f"c{n}", message(n)).id, range(count))
    for n in range(20):
        with bench.timed("append to an early one"):
            chats.append(f"c{n}", message(n + 1))
    for _ in range(2):
        with bench.timed("a page by recency"):
            page = chats.list()
        assert len(page) == 50
    assert [found.data for found in chats.messages("c0")] == [message(0), message(1)]
