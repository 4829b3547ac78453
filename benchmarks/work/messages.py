"""Appending to a conversation and reading it back, against plain objects."""

import json

from benchmarks.bench import Objects, in_processes, in_threads
from tests.support.prose import prose

BATCH, BATCHES = 10, 25


def message(n, size=1000):
    return {"role": ("user", "assistant")[n % 2], "content": prose(n, size)}


def messages(start, stop):
    return [message(n) for n in range(start, stop)]


def fill(options, count, _share=0):
    import s3store

    with s3store.open(**options) as archive:
        # In small commits, which leave the segments that single appends would.
        for start in range(0, count, step := 130 if count <= 1000 else 1300):
            archive.conversations.extend("c", messages(start, min(start + step, count)))


def _batches(bench, write, start):
    stop = start + bench.size(BATCHES) * BATCH
    for first in range(start, stop, BATCH):
        batch = messages(first, first + BATCH)
        with bench.timed("append", BATCH):
            for n, data in enumerate(batch, first):
                write(n, data)
    return messages(start, stop)


def append(bench, at):
    at = bench.size(at)
    in_processes(fill, 1, bench.options(direct=True), at - 1)
    chats = bench.archive().conversations
    chats.append("c", message(at - 1))
    written = _batches(bench, lambda _, data: chats.append("c", data), at)
    read = bench.archive(direct=True).conversations.messages("c", last=len(written))
    assert [found.data for found in read] == written
    assert chats.get("c").message_count == at + len(written)


def put(bench):
    objects = Objects(bench)
    written = _batches(bench, lambda n, data: objects.put(f"c/{n:06}", _encoded(data)), 0)
    assert _read_all(Objects(bench, direct=True)) == written


def crowd(bench, threads):
    chats = bench.archive().conversations
    each, repeats = bench.size(20), 5
    chats.create("c")

    def write(batch):
        for data in batch:
            chats.append("c", data)

    written = []
    for _ in range(repeats):
        fresh = messages(len(written), len(written) + threads * each)
        with bench.timed("append", len(fresh)):
            in_threads(write, [fresh[n::threads] for n in range(threads)])
        written += fresh
    read = bench.archive(direct=True).conversations.messages("c")
    assert sorted(_encoded(found.data) for found in read) == sorted(map(_encoded, written))


def resume(bench):
    count = bench.size(1000)
    fill(bench.options(direct=True), count)
    for _ in range(bench.size(7)):
        with bench.archive() as archive, bench.timed("resume"):
            read = archive.conversations.messages("c")
        assert [found.data for found in read] == messages(0, count)


def resume_objects(bench):
    count, direct = bench.size(1000), Objects(bench, direct=True)
    in_threads(lambda n: direct.put(f"c/{n:06}", _encoded(message(n))), range(count))
    objects = Objects(bench)
    for _ in range(bench.size(3)):
        with bench.timed("resume"):
            read = _read_all(objects)
        assert read == messages(0, count)


def _turn(n):
    """A question, a call of a tool, its result and an answer, in Anthropic's shapes."""
    call = {"type": "tool_use", "id": f"call-{n}", "name": "find", "input": {"text": prose(n + 1)}}
    result = {"type": "tool_result", "tool_use_id": f"call-{n}", "content": prose(n + 2)}
    answer = {"type": "text", "text": prose(n + 3)}
    contents = prose(n), [call], [result], [answer]
    return [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]


def read_turns(bench, count, readable):
    stored = [data for n in range(0, bench.size(count), 4) for data in _turn(n)]
    with bench.archive(direct=True) as archive:
        for start in range(0, len(stored), step := 130 if count <= 1000 else 1300):
            archive.conversations.extend("c", stored[start : start + step])
    for _ in range(bench.size(7)):
        with bench.archive() as archive, bench.timed("read"):
            read = archive.readable("c") if readable else archive.conversations.messages("c")
        if readable:
            results = [(found.parts[0].name, found.text) for found in read[2::4]]
            assert results == [("find", data["content"][0]["content"]) for data in stored[2::4]]
        else:
            assert [found.data for found in read] == stored


def _encoded(data):
    return json.dumps(data).encode()


def _read_all(objects):
    return in_threads(lambda name: json.loads(objects.get(f"c/{name}")), objects.names("c"))
