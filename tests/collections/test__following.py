"""`archive.follow`. A script stands in for the pauses, so each step lands between two polls."""

import asyncio
import json
from types import SimpleNamespace
from uuid import uuid4

import pytest

import s3store
from s3store import InvalidValueError, NewMessage, NotFoundError, UnavailableError


class ScriptEnded(Exception):
    pass


@pytest.fixture
def archive():
    return s3store.open(f"memory://{uuid4().hex}")


@pytest.fixture
def chats(archive):
    return archive.conversations


def said(text):
    return {"role": "user", "content": text}


def idle():
    """A step in which nothing is written."""


def followed(archive, *steps, reader=None, **options):
    """The texts that each poll gave, with one of the steps taken in each pause."""
    reader, polls, steps = reader or s3store.open(archive.url), [[]], [*steps]

    def pause(seconds):
        assert seconds <= 0.5
        if not steps:
            raise ScriptEnded
        steps.pop(0)()
        polls.append([])

    reader._engine.runtime.sleep = pause
    with pytest.raises(ScriptEnded):
        for message in reader.follow("c", **options):
            polls[-1].append(message.text)
    return ["".join(texts) for texts in polls]


def adding(chats, texts, method="extend"):
    return lambda: getattr(chats, method)("c", map(said, texts))


def test_those_there_and_then_each_new_one(archive, chats):
    first, _ = adding(chats, "ab")()
    steps = adding(chats, "a"), idle, adding(chats, "c" * 300)
    assert followed(archive, *steps) == ["ab", "a", "", "c" * 300]
    chats.replace("c", [first, said("b")])
    assert followed(archive, adding(chats, "c"), after=first.id) == ["b", "c"]
    with pytest.raises(NotFoundError, match="no message 'z'"):
        next(archive.follow("c", after="z"))
    with pytest.raises(InvalidValueError, match="timeout"):
        archive.follow("c", timeout=-1)


@pytest.mark.parametrize("kind", ["conversation", "thread"])
def test_it_waits_for_a_record_and_each_poll_is_one_bodiless_request(archive, chats, kind):
    reader, seen = s3store.open(archive.url), []

    def count():
        seen.append(reader.stats())

    def create():
        if kind == "thread":
            archive.checkpoints.save("c", 1, {"messages": [said("a")]})
        else:
            chats.append("c", said("a"))

    polls = followed(archive, count, count, create, idle, count, count, reader=reader)
    assert "".join(polls) == "a"
    for before, after in seen[:2], seen[2:]:
        assert after.requests - before.requests == 1
        assert after.bytes_received == before.bytes_received


def test_an_edit_is_not_new_and_what_follows_a_pop_is(archive, chats):
    chats.extend("c", [NewMessage(said(text), id=text) for text in "ab"])
    assert followed(
        archive,
        lambda: chats.append("c", said("A"), id="a"),
        lambda: chats.pop("c"),
        adding(chats, "c"),
        lambda: (chats.pop("c"), chats.append("c", said("d"), id="d")),
        lambda: (chats.pop("c"), chats.append("c", said("e"), id="d")),
    ) == ["ab", "", "", "c", "d", "e"]


@pytest.mark.parametrize("method", ["replace", "rewind"])
def test_a_compaction_gives_only_what_it_adds(archive, chats, method):
    *_, last = adding(chats, "abc")()
    assert followed(
        archive,
        lambda: getattr(chats, method)("c", [said("S"), last]),  # It keeps the message's id,
        adding(chats, "de"),
        lambda: (adding(chats, "Te", method)(), adding(chats, "d")()),  # or only its content.
        adding(chats, "d", method),
        adding(chats, "", method),
        adding(chats, "d"),
        lambda: (chats.replace("c", []), adding(chats, "d")()),
    ) == ["abc", "S", "de", "Td", "", "", "d", "d"]


def test_a_compaction_by_the_openai_agents_sdk(archive):
    pytest.importorskip("agents")
    from agents.memory import OpenAIResponsesCompactionSession

    from s3store.integrations.openai_agents import OpenAISession

    async def compact(**request):
        kept = [item for item in request["input"] if item["role"] == "user"]
        return SimpleNamespace(output=[*kept, said("S")], usage=None)

    session = OpenAIResponsesCompactionSession(
        "c",
        OpenAISession(archive, "c"),
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        compaction_mode="input",
    )

    def add(*items):
        return lambda: asyncio.run(session.add_items([*items]))

    add(said("a"), {"role": "assistant", "content": "b"}, said("c"))()
    steps = lambda: asyncio.run(session.run_compaction({"force": True})), add(said("a"))
    assert followed(archive, *steps) == ["abc", "S", "a"]
    assert [message.text for message in archive.readable("c")] == [*"acSa"]


def test_a_record_that_is_deleted_and_begun_again(archive, chats):
    def begin():
        chats.append("c", said("a"), id="first")

    begin()
    steps = lambda: chats.delete("c"), begin, lambda: (chats.delete("c"), begin())
    assert followed(archive, *steps) == ["a", "", "a", "a"]


def test_a_message_whose_parts_come_one_at_a_time_is_given_whole(archive, chats):
    def part(text):
        return lambda: chats.set_part("c", "m", text, {"type": "text", "text": text})

    chats.append("c", {"role": "assistant", "parent_id": None, "cost": 0}, id="m")
    assert followed(archive, part("a"), part("b"), idle, idle) == ["", "", "", "a\nb", ""]
    assert [message.text for message in archive.follow("c", timeout=0)] == ["a\nb"]


def test_a_sliding_window_of_messages_without_ids(archive):
    def save(texts):
        return lambda: archive.checkpoints.save("c", texts, {"history": [*map(said, texts)]})

    save("ab")()
    assert followed(archive, *map(save, ["abc", "bca", "caa", "Sa"])) == ["ab", "c", "a", "a", "S"]


def test_strands_snapshots(archive, chats):
    def save(texts):
        messages = [said(text) | {"tracking_id": text} for text in texts]
        key = "session/scopes/agent/a/snapshots/snapshot_latest.json"
        return lambda: chats.store("c").update({key: json.dumps({"data": {"messages": messages}})})

    save("ab")()
    assert followed(archive, save("bc"), save("bcd")) == ["ab", "c", "d"]


@pytest.mark.parametrize("state", ["MessagesState", "Transcribed", "Deltas"])
def test_a_graph_through_a_summary_a_prune_and_a_branch(archive, state):
    pytest.importorskip("langgraph")
    graphs = pytest.importorskip("tests.collections.test_checkpoints_messages")
    graph, config = (
        graphs.echo(archive, getattr(graphs, state)),
        {"configurable": {"thread_id": "c"}},
    )

    def summarise():
        last = graph.get_state(config).values["messages"][-1]
        wipe = graphs.RemoveMessage(graphs.REMOVE_ALL_MESSAGES)
        graph.update_state(config, {"messages": [wipe, graphs.HumanMessage("S"), last]})

    def say(text, config=config):
        return lambda: graph.invoke({"messages": [("user", text)]}, config)

    say("a")()
    steps = say("a"), summarise, say("b", graph.get_state(config).config)
    steps += lambda: archive.checkpoints.prune("c", keep_last=1), say("c")
    assert followed(archive, *steps) == ["are: a", "are: a", "S", "bre: b", "", "cre: c"]


def test_it_goes_on_after_an_outage_and_never_takes_one_for_silence(wire, s3_options, caplog):
    chats, reader = (
        s3store.open(**s3_options).conversations,
        s3store.open(**wire.options, timeout=0),
    )
    chats.append("c", said("a"))
    outage = wire.faults(errors={503: 1.0})
    steps = outage.__enter__, adding(chats, "b"), lambda: outage.__exit__(None, None, None), idle
    assert followed(None, *steps, reader=reader) == ["a", "", "", "b", ""]
    assert caplog.text.count("Following goes on") == 1
    with wire.faults(errors={503: 1.0}), pytest.raises(UnavailableError):
        next(reader.follow("c", timeout=0))


async def test_the_async_twin_waits_on_the_loop_and_can_be_cancelled(archive, chats):
    chats.append("c", said("a"))
    assert [message.text async for message in archive.aio.follow("c", timeout=0)] == ["a"]
    messages = archive.aio.follow("c")
    await anext(messages)
    chats.append("c", said("b"))
    assert (await anext(messages)).text == "b"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(messages), 0.01)
