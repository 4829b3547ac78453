"""`archive.readable`: which record and which messages it gives, and at what cost."""

import random
import shutil
from pathlib import Path

import pytest

import s3store
from s3store import InvalidValueError, NewMessage, NotFoundError
from tests.readable.shapes.test_init import SAMPLES, garbled
from tests.readable.support import is_paired


@pytest.fixture
def archive():
    return s3store.open("memory://")


def said(text):
    return {"role": "user", "content": text}


def call(id, name="ls"):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": "{}"}


def result(id):
    return {"type": "function_call_output", "call_id": id, "output": "done"}


def texts(messages):
    return [message.text for message in messages]


@pytest.mark.parametrize("kind", ["conversation", "thread"])
def test_selections(archive, kind):
    if kind == "thread":
        archive.checkpoints.save("c", 1, {"messages": [said(n) | {"id": n} for n in "abcde"]})
    else:
        archive.conversations.extend("c", [NewMessage(said(n), id=n) for n in "abcde"])
    for options, expected in [
        ({}, "abcde"),
        ({"last": 0}, ""),
        ({"last": 2}, "de"),
        ({"last": 9, "after": "c"}, "de"),
        ({"last": 2, "before": "d"}, "bc"),
        ({"first": 2, "after": "a"}, "bc"),
        ({"first": 9, "before": "c"}, "ab"),
        ({"after": "a", "before": "d"}, "bc"),
        ({"before": "a"}, ""),
        ({"ids": ["d", "absent", "b"]}, "bd"),
        ({"ids": "c", "kind": kind}, "c"),
    ]:
        assert texts(archive.readable("c", **options)) == [*expected], options
    with pytest.raises(NotFoundError, match="has no message 'z'"):
        archive.readable("c", after="z")


@pytest.mark.parametrize(
    "options",
    [{"last": -1}, {"last": 1, "first": 1}, {"ids": ["a"], "last": 1}, {"kind": "run"}],
    ids=str,
)
def test_bad_arguments_are_refused_before_any_request(archive, options):
    with pytest.raises(InvalidValueError):
        archive.readable("c", **options)
    assert archive.stats().requests == 0


def test_the_id_means_the_record_that_has_messages(archive):
    with pytest.raises(NotFoundError, match="no conversation or checkpoint thread 'c'"):
        archive.readable("c")
    archive.artifacts.put("c", "notes.md", "x")
    assert archive.readable("c") == []
    archive.checkpoints.save("c", 1, [said("in a thread")])
    assert texts(archive.readable("c")) == ["in a thread"]
    archive.conversations.append("c", said("in a conversation"))
    with pytest.raises(InvalidValueError, match="both have messages"):
        archive.readable("c")
    assert texts(archive.readable("c", kind="thread")) == ["in a thread"]
    assert texts(archive.readable("c", kind="conversation")) == ["in a conversation"]


def test_a_result_has_its_call_however_the_messages_are_cut(archive):
    stored = [call("1", "slow"), *map(said, "x" * 1100), call("2"), result("2")]
    archive.conversations.extend("c", [*stored, call("2", "again"), result("2"), result("1")])
    whole = archive.readable("c")
    names = [message.parts[0].name for message in whole if message.role == "tool"]
    assert names == ["ls", "again", "slow"] and is_paired(whole)
    for selected in (
        archive.readable("c", last=1),
        archive.readable("c", after=whole[-3].id),
        archive.readable("c", ids=[whole[-4].id, whole[-1].id]),
    ):
        assert is_paired(selected) and all(m == whole[m.position] for m in selected)


def test_agents_that_use_the_same_call_id_keep_their_own_results(archive):
    def block(key, fields):
        return {"role": "user", "tracking_id": "t", "content": [{key: fields | {"toolUseId": "1"}}]}

    calls = [NewMessage(block("toolUse", {"name": a, "input": {}}), id=f"{a}/0") for a in "ab"]
    results = [NewMessage(block("toolResult", {"content": []}), id=f"{a}/1") for a in "ab"]
    archive.conversations.extend("c", calls + results)
    assert [(m.agent, m.parts[0].name) for m in archive.readable("c", last=2)] == [
        ("a", "a"),
        ("b", "b"),
    ]


def test_a_few_messages_of_a_long_conversation_cost_a_few_requests():
    writer = s3store.open("memory://a-long-readable-conversation")
    for start in range(0, 6000, 2000):
        turns = [(said("?"), call("1"), NewMessage(result("1"), id=start + n)) for n in range(2000)]
        writer.conversations.extend("c", [message for turn in turns for message in turn])
    for options, read_raw in [
        ({"last": 1}, lambda chats: chats.messages("c", last=1)),
        ({"ids": [3000]}, lambda chats: chats.message("c", 3000)),
    ]:
        raw, cold = s3store.open(writer.url), s3store.open(writer.url)
        read_raw(raw.conversations)
        assert is_paired(cold.readable("c", **options))
        # One more asks whether a thread has the id, and the calls may be in an earlier block.
        assert cold.stats().requests <= raw.stats().requests + 2
        assert cold.stats().bytes_received < 2 * raw.stats().bytes_received


@pytest.mark.parametrize("framework", ["langgraph", "other"])
def test_garbled_threads_never_raise(archive, framework):
    rng = random.Random(0)
    for thread in range(40):
        for step in range(4):
            said = [rng.choice(SAMPLES) | {"id": rng.choice("abc")} for _ in range(2)]
            values = {"messages": said, "more": [("user", "hi"), ("msgpack", "\xc1")]}
            state = {"ts": "2026", "channel_values": values, "channel_versions": {"log": 1}}
            write = {"path": "", "channel": rng.choice(["messages", "log"]), "value": said}
            where = {"namespace": rng.choice(["", "", "inner:1"])}
            archive.checkpoints.save(
                thread,
                step,
                garbled(state if framework == "langgraph" else values, rng),
                parent=step - 1,
                check_parent=False,
                metadata={"counters_since_delta_snapshot": garbled({"log": 1}, rng)},
                framework=framework,
                **where,
            )
            archive.checkpoints.add_writes(thread, step, {("t", 0): garbled(write, rng)}, **where)
        for subgraphs in False, True:
            ids = [message.id for message in archive.readable(thread, subgraphs=subgraphs)]
            assert len({*ids}) == len(ids)


def test_what_release_0_1_stored(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "old")
    archive = s3store.open(tmp_path / "old", read_only=True)
    chats = archive.conversations.list().items
    assert chats
    for chat in chats:
        stored, readable = archive.conversations.messages(chat.id), archive.readable(chat.id)
        assert [(m.id, m.created_at) for m in readable] == [(m.id, m.created_at) for m in stored]


async def test_the_async_twin(archive):
    archive.conversations.extend("c", [said("a"), said("b")])
    assert texts(await archive.aio.readable("c", last=1)) == ["b"]


def test_an_excerpt_counts_only_the_messages_that_are_left():
    archive = s3store.open("memory://")
    archive.conversations.extend("c", ["gone"] * 3)
    sent = archive.conversations.replace("c", [*"abcdefg"])

    def excerpt(**window):
        messages, start, total = archive.excerpt("c", count=3, **window)
        return "".join(message.text for message in messages), start, total

    assert excerpt() == excerpt(start=99) == excerpt(around=sent[6].id) == ("efg", 4, 7)
    archive.conversations.pop("c", sent[2].id)
    assert excerpt(start=1) == excerpt(around=sent[3].id) == ("bde", 1, 6)
    assert (excerpt(start=5), excerpt(around=sent[0].id)) == (("g", 5, 6), ("abd", 0, 6))
    with pytest.raises(s3store.NotFoundError, match="has no message"):
        excerpt(around=sent[2].id)
    for bad in {"start": -1}, {"start": 0, "around": "m"}:
        with pytest.raises(s3store.InvalidValueError):
            excerpt(**bad)
