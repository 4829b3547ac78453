"""What subgraphs cost, and what pruning leaves of them."""

import pytest

pytest.importorskip("langgraph")

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command

import s3store
from s3store.integrations.langgraph import LangGraphSaver, saver
from s3store.journal import compaction
from tests.integrations.langgraph.graphs import (
    CONFIG,
    DURABILITIES,
    STATES,
    Scrambler,
    ask,
    chat,
    echo,
    line,
    say,
    texts,
)
from tests.support.prose import prose

PLAIN = STATES["plain"]
SHAPES = [
    *("subgraph", "nested", "parallel", "memory", "model", "delta", "transcript"),
    *("inner transcript", "agent", "inner agent"),
]


def talk(graph, turns, **options):
    for turn in turns:
        graph.invoke({"messages": [HumanMessage(prose(turn), id=str(turn))]}, CONFIG, **options)


def weight(archive):
    """The thread's bytes before compression, which would hide copies that lie side by side."""

    def reader(view):
        return sum(row.weight for name in view.head.sections for row in view[name].rows())

    return archive.checkpoints._journal("t").read(reader)


def namespaces(saver):
    found = {each.config["configurable"]["checkpoint_ns"] for each in saver.list(CONFIG)}
    return sorted("|".join(part.partition(":")[0] for part in ns.split("|")) for ns in found)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [*SHAPES, "encrypted"])
def test_a_turn_stores_what_it_adds_however_long_the_chat_is(url, shape):
    def five_turns(thread_starts_with):
        archive = s3store.open(url).scope(thread_starts_with)
        serde = EncryptedSerializer(Scrambler()) if shape == "encrypted" else None
        graph = chat("subgraph" if serde else shape, LangGraphSaver(archive, serde=serde))
        old = [HumanMessage(prose(-n), id=f"old{n}") for n in range(1, thread_starts_with)]
        graph.invoke({"messages": old}, CONFIG, durability="sync")
        talk(graph, range(1), durability="sync")
        before = weight(archive)
        talk(graph, range(1, 6), durability="sync")
        return weight(archive) - before

    # One more copy of the longer chat would be 130 KB, and every turn has several.
    assert five_turns(100) < five_turns(10) + 100_000


@pytest.mark.parametrize("shape", SHAPES)
def test_every_state_and_write_reads_back_before_and_after_pruning(url, shape):
    def everything(saver):
        def contents(value):
            if isinstance(value, dict):
                return {key: contents(value[key]) for key in sorted(value)}
            if isinstance(value, list):
                return [*map(contents, value)]
            inner = next(
                (name for name in ("arg", "messages", "value") if hasattr(value, name)), ""
            )
            return contents(getattr(value, inner)) if inner else getattr(value, "content", None)

        return [
            (contents(t.checkpoint["channel_values"]), contents([w[2] for w in t.pending_writes]))
            for t in saver.list(CONFIG)
        ]

    class Both(LangGraphSaver):
        def put(self, *args):
            saved = super().put(*args)
            reference.put(*args)
            return saved

        def put_writes(self, config, writes, task_id, task_path=""):
            super().put_writes(config, writes, task_id, task_path)
            reference.put_writes(config, writes, task_id, task_path)

    reference = InMemorySaver()
    talk(chat(shape, Both(url)), range(4))
    wanted = everything(reference)
    assert sorted(map(repr, everything(LangGraphSaver(url)))) == sorted(map(repr, wanted))
    s3store.open(url).checkpoints.prune("t", keep_last=4)
    assert all(each in wanted for each in everything(LangGraphSaver(url)))


@pytest.mark.slow
def test_a_subgraph_chat_stays_flat_in_a_thread_of_ten_times_the_cache(url, monkeypatch):
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", 32 * 1024)

    def cost(turns):
        before = archive.stats()
        for turn in turns:
            graph.invoke({"messages": [HumanMessage(str(turn))]}, CONFIG, durability="sync")
        after = archive.stats()
        return after.requests - before.requests, after.bytes_received - before.bytes_received

    def research(state):
        return say(prose(len(state["messages"]) + next(seeds), 30_000))

    seeds, archive = iter(range(0, 10**6, 1000)), s3store.open(url, cache_bytes=500_000)
    expert = line(PLAIN, None, research=research)
    graph = line(
        PLAIN,
        LangGraphSaver(archive, linger=0),
        call=lambda state: expert.invoke(say("look")) and echo(state),
    )
    cost(range(10))
    early, _ = cost(range(20)), cost(range(40))
    late = cost(range(20))
    assert weight(archive) > 5_000_000
    assert late[0] <= 1.2 * early[0]
    assert late[1] <= 20 * 300_000


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("stored_by", ["today", "a serializer", "0.1.0 and a serializer"])
def test_pruning_keeps_memories_and_paused_calls_only(url, durability, stored_by, monkeypatch):
    def graph():
        serde = None if stored_by == "today" else EncryptedSerializer(Scrambler())
        inner = line(PLAIN, None, inner=line(PLAIN, None, ask=ask))
        builder = StateGraph(PLAIN).add_edge(START, "done").add_node("paused", inner)
        builder.add_node("done", line(PLAIN, None, echo=echo)).add_edge("done", "expert")
        builder.add_node("expert", remember).add_edge("expert", "paused")
        return builder.compile(LangGraphSaver(url, serde=serde))

    def remember(state):
        memories.append(texts(expert.invoke(say(texts(state)[-1]))))

    if "0.1.0" in stored_by:
        monkeypatch.setattr(saver, "_PUBLIC_METADATA", ())
    memories, expert = [], line(PLAIN, True, think=lambda _: None)
    for input in (say("a"), Command(resume="x"), say("b"), Command(resume="y"), say("c")):
        graph().invoke(input, CONFIG, durability=durability)
    (archive := s3store.open(url)).retention.set(keep_checkpoints=1)
    archive.gc()
    left = namespaces(graph().checkpointer)
    if "0.1.0" in stored_by and "done" in left:
        left.remove("done")  # If it was saved after the next step, only its parents would tell.
    assert left == ["", "expert", "paused", "paused|inner"]

    graph().invoke(Command(resume="z"), CONFIG, durability=durability)
    assert texts(graph().get_state(CONFIG).values)[-3:] == ["c", "re c", "z"]
    graph().checkpointer.prune(["t"])
    assert archive.checkpoints.thread("t").checkpoint_count == 2
    graph().invoke(say("d"), CONFIG)
    assert memories[-1] == ["re a", "re b", "re c", "re d"]


def test_pruning_spares_a_call_whose_step_is_still_being_saved_and_other_threads(memory):
    def call(thread, name, step, **label):
        metadata = {"parents": {"": step}}
        memory.checkpoints.save(thread, "1", {}, namespace=name, metadata=metadata, **label)

    for thread, label in [("t", {"framework": "langgraph"}), ("other", {})]:
        call(thread, "pruned by 0.1.0:1", "1", **label)
        call(thread, "ahead:1", "3")
        memory.checkpoints.save(thread, "2", {})
    assert memory.checkpoints.prune("other", keep_last=1) == 0
    assert memory.checkpoints.prune("t", keep_last=1) == 1
    assert [c.namespace for c in memory.checkpoints.history("t", namespace=None)] == ["", "ahead:1"]
