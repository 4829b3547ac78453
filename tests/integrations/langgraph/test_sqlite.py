"""The saver beside LangGraph's own database saver."""

import logging
import random
import sqlite3
from datetime import UTC, datetime
from uuid import UUID

import pytest

pytest.importorskip("langgraph.checkpoint.sqlite")

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, Send

import s3store
from s3store.integrations.langgraph import LangGraphSaver, _versions
from tests.integrations.langgraph.graphs import CONFIG, STATES, ask, echo, line, outline, say, texts
from tests.support.prose import prose

CHAT = [AIMessage(prose(n, 600), id=str(n)) for n in range(6)]
VALUES = [
    *(None, 0, -0.0, 1.0, True, "", "é\0", b"\xff", [], {}, (1, 2), {3}, float("inf")),
    *(["$tuple", 1], {1: "a"}, {"when": datetime(2024, 1, 2, tzinfo=UTC)}, UUID(int=7), ["pieces"]),
    *(CHAT, CHAT[:-1], {"messages": CHAT}, Send("tool", {"state": CHAT})),
]
METADATA = {
    "source": ["input", "loop", "fork"],
    "step": [-1, 0, 1, 1.0, True],
    "user": ["ann", "é", "", None, str(UUID(int=7))],
    "writes": [None, {"node": {"n": 1}}],
    "parents": [{}, {"": "03"}],
    "tags": [[], ["a", 1]],
}
FILTERS = METADATA | {
    "writes.node.n": [1, 2],
    "absent": [None, 1],
    "user": ["ann", None, UUID(int=7)],
}


def sqlite():
    return SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))


def move(source, target, order):
    for each in order(list(source.list(None))):
        parent = (each.parent_config or {}).get("configurable", {}).get("checkpoint_id")
        config = {"configurable": each.config["configurable"] | {"checkpoint_id": parent}}
        target.put(config, each.checkpoint, each.metadata, each.checkpoint["channel_versions"])
        for task in dict.fromkeys(task for task, _, _ in each.pending_writes):
            writes = [write[1:] for write in each.pending_writes if write[0] == task]
            target.put_writes(each.config, writes, task)
    return target


@pytest.mark.parametrize("order", [reversed, iter], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("channel", ["plain", "delta"])
@pytest.mark.parametrize("numbered", [False, True], ids=["today", "as 0.1.0 stored it"])
def test_a_paused_thread_moves_out_and_back(url, order, channel, numbered, monkeypatch):
    def graph(saver):
        return line(STATES[channel], saver, echo=echo, inner=line(STATES["plain"], None, ask=ask))

    with monkeypatch.context() as patch:
        if numbered:
            patch.setattr(_versions, "following", lambda version: (version or 0) + 1)
            patch.setattr(_versions, "to_store", lambda checkpoint: checkpoint)
        graph(saver := LangGraphSaver(url)).invoke(say("a"), CONFIG)
    saver.copy_thread("t", "stays")
    stays = graph(saver).invoke(Command(resume="x"), {"configurable": {"thread_id": "stays"}})
    assert texts(stays) == ["a", "re a", "x"]

    for target, answer, word in [(sqlite(), "x", "b"), (LangGraphSaver(f"{url}2"), "y", "c")]:
        before = outline(graph(saver))
        saver = move(saver, target, order)
        assert outline(graph(saver)) == before
        graph(saver).invoke(Command(resume=answer), CONFIG)
        graph(saver).invoke(say(word), CONFIG)
    saver.prune(["t"])
    end = graph(saver).invoke(Command(resume="z"), CONFIG)
    assert texts(end) == ["a", "re a", "x", "b", "re b", "y", "c", "re c", "z"]


def random_call(rng):
    def some(choices):
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.4}

    def place(**more):
        thread, namespace = rng.choice(["t", "T /é", 7]), rng.choice(["", "", "a:1|b"])
        return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, **more}}

    def id():
        return f"{rng.randrange(8):02}"

    def vague():
        config = place(**some({"checkpoint_id": [id(), None, ""]}))
        if rng.random() < 0.3:
            del config["configurable"]["checkpoint_ns"]
        return config

    match rng.choices(["put", "writes", "get", "list", "delta", "delete"], [12, 8, 6, 8, 3, 0.5])[
        0
    ]:
        case "put":
            versions = [{}, {"m": 1}, {"m": 1.5}, {"m": "001.5", "x": "002.1"}]
            fields = {"channel_versions": versions, "versions_seen": [{}, {"n": {"m": 1}}]}
            checkpoint = some(fields | {"v": [1, 4], "ts": ["", "2024"], "extra": VALUES})
            checkpoint |= {"id": id(), "channel_values": some(dict.fromkeys("mx", VALUES))}
            parents = [None, *(f"{n:02}" for n in range(int(checkpoint["id"])))]
            config = place(**some({"checkpoint_id": parents, "user": ["bob", 3], "__secret": [1]}))
            return "put", (config, checkpoint, some(METADATA), {}), {}
        case "writes":
            # SQLite keeps a task's old answer if its new one comes with output, so none does here.
            channels = rng.choice([["m", "x"], ["__error__", "__interrupt__", "__resume__"]])
            writes = [(rng.choice(channels), rng.choice(VALUES)) for _ in range(rng.randrange(3))]
            task, path = rng.choice(["", "1", "2"]), rng.choice(["", "~a", "~b"])
            return "put_writes", (place(checkpoint_id=id()), writes, task, path), {}
        case "get":
            return "get_tuple", (vague(),), {}
        case "list":
            filter = dict(rng.sample([*some(FILTERS).items(), ("absent", None)], 1))
            options = {"filter": [filter, {}], "limit": [0, 1, 3, -1]}
            options["before"] = [{"configurable": {"checkpoint_id": id()}}]
            return "list", (vague() if rng.random() < 0.8 else None,), some(options)
        case "delta":
            return "get_delta_channel_history", (), {"config": vague(), "channels": ["m", "x"]}
        case _:
            return "delete_thread", (place()["configurable"]["thread_id"],), {}


def answer(saver, name, args, options):
    def plain(found):
        # SQLite repeats the config that it was given, with whatever else that had in it.
        place = found.config["configurable"]
        ids = str(place["thread_id"]), place.get("checkpoint_ns", ""), place["checkpoint_id"]
        return ids, sorted(found.checkpoint.items()), *found[2:]

    result = getattr(saver, name)(*args, **options)
    if name == "get_tuple":
        return repr(result and plain(result))
    if name != "list":
        return repr(result)
    # The order of equal ids in different threads or namespaces is not defined.
    found = list(result)
    ids = [each.checkpoint["id"] for each in found]
    cut = ids[-1] if len(ids) == options.get("limit") != 0 else None
    return ids, sorted(repr(plain(each)) for each in found if each.checkpoint["id"] != cut)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_random_calls_get_the_same_answers(url, seed):
    rng, theirs, ours = random.Random(seed), sqlite(), LangGraphSaver(url)
    for _ in range(120):
        call = random_call(rng)
        assert answer(ours, *call) == answer(theirs, *call), call


def test_a_checkpoint_may_lack_all_but_its_id(url):
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    for saver in (sqlite(), LangGraphSaver(url)):
        saver.put(config, {"id": "1"}, {}, {})
        assert saver.get(config) == {"id": "1"}


@pytest.mark.parametrize("part", ["head", "segment"])
def test_a_damaged_thread_does_not_hide_the_others(tmp_path, caplog, part):
    graph = line(STATES["plain"], LangGraphSaver(tmp_path), echo=lambda _: say("ok"))
    for thread in ("one", "torn", "two"):
        config = {"configurable": {"thread_id": thread}, "metadata": {"run_id": thread}}
        graph.invoke({"messages": [prose(0, 200_000)]}, config)
    files = [
        p for p in tmp_path.rglob("*") if p.is_file() and "torn" in str(p.relative_to(tmp_path))
    ]
    for file in files:
        if ("heads" in file.parts) == (part == "head"):
            file.write_bytes(b"")

    def threads():
        return {each.config["configurable"]["thread_id"] for each in saver.list(None)}

    saver = LangGraphSaver(tmp_path)
    with caplog.at_level(logging.WARNING, "s3store"):
        assert threads() == {"one", "two"}
    assert "torn" in caplog.text
    with pytest.raises(s3store.CorruptError):
        list(saver.list({"configurable": {"thread_id": "torn"}}))
    with pytest.raises(s3store.CorruptError):
        saver.delete_for_runs(["one"])
    assert threads() == {"two"}
