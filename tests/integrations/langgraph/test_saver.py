import asyncio
import multiprocessing
import operator
import threading
from datetime import UTC, datetime
from typing import Annotated, Any, TypedDict
from uuid import uuid4

import pytest

pytest.importorskip("langgraph")

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

import s3store
from s3store import ConflictError
from s3store.integrations.langgraph import LangGraphSaver
from tests.integrations.langgraph.graphs import (
    CONFIG,
    DURABILITIES,
    STATES,
    Scrambler,
    ask,
    echo,
    line,
    loop,
    outline,
    say,
    texts,
)
from tests.support.buckets import in_forks
from tests.support.examples import run_example
from tests.support.prose import prose
from tests.support.proxy import Reply


def same_as_in_memory(url, story):
    """`story` gets a function that gives a saver: here a cold one each time."""
    reference = InMemorySaver()
    result = story(lambda: LangGraphSaver(url))
    assert result == story(lambda: reference)
    return result


async def test_the_official_conformance_suite(options):
    conformance = pytest.importorskip("langgraph.checkpoint.conformance")

    @conformance.checkpointer_test(name="LangGraphSaver")
    async def saver():
        yield LangGraphSaver(s3store.open(**options).scope(uuid4().hex))

    results = (await conformance.validate(saver)).results
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
    assert {"copy_thread", "prune", "delete_for_runs"} < results.keys()
    assert sum(result.tests_passed for result in results.values()) >= 81


@pytest.mark.parametrize("durability", DURABILITIES)
def test_interrupts_edits_and_time_travel(url, schema, durability):
    def story(saver):
        def graph():
            return line(schema, saver(), echo=echo, ask=ask, last=echo)

        def run(input, config=CONFIG):
            return texts(graph().invoke(input, config, durability=durability))

        seen = [run(say("one")), run(Command(resume="yes")), run(say("two"))]
        paused = graph().get_state(CONFIG).config
        seen += [run(Command(resume="no", update=say("aside"))), outline(graph())]
        edited = graph().update_state(paused, {"messages": [RemoveMessage("yes")]})
        seen += [run(None, edited), run(Command(resume="maybe"))]
        graph().update_state(CONFIG, {"messages": [HumanMessage("ONE", id="one")]})
        graph().update_state(CONFIG, None, as_node="__copy__")
        return [*seen, run(say("three")), run(None, paused), outline(graph())]

    assert same_as_in_memory(url, story)[1] == ["one", "re one", "yes", "re yes"]


@pytest.mark.parametrize("own_memory", [None, True])
def test_nested_subgraphs_pause_resume_and_replay(url, schema, own_memory):
    def story(saver):
        def graph():
            inner = line(schema, own_memory, echo=echo, ask=ask)
            return line(schema, saver(), first=echo, middle=line(schema, None, inner=inner))

        graph().invoke(say("go"), CONFIG)
        deep = graph().get_state(CONFIG, subgraphs=True).tasks[0].state.tasks[0].state
        seen = [texts(deep.values), texts(graph().invoke(Command(resume="yes"), CONFIG))]
        before = next(s for s in graph().get_state_history(CONFIG) if s.next == ("middle",))
        for config, answer in [(before.config, "again"), (deep.config, "deeper")]:
            graph().invoke(None, config)
            seen.append(texts(graph().invoke(Command(resume=answer), CONFIG)))
        return [*seen, outline(graph()), len(list(saver().list(None)))]

    assert same_as_in_memory(url, story)[1] == ["go", "re go", "re re go", "yes"]


def test_parallel_tasks_keep_their_order_and_finished_ones_are_not_run_again(url, schema):
    def story(saver):
        ran = []

        def work(name):
            ran.append(name)
            return say(interrupt("?") + interrupt("?") if name == "c" else name)

        builder = StateGraph(schema).add_node(work)
        builder.add_conditional_edges(START, lambda _: [Send("work", name) for name in "abcdef"])
        for input in (say("go"), Command(resume="x"), Command(resume="y")):
            builder.compile(saver()).invoke(input, CONFIG)
        return texts(builder.compile(saver()).get_state(CONFIG).values), sorted(ran)

    assert same_as_in_memory(url, story) == (["go", "a", "b", "xy", *"def"], [*"abcccdef"])


def test_the_functional_api(url):
    ran = []

    @task
    def double(n):
        ran.append(n)
        return 2 * n

    def flow(n, previous=None):
        return (previous or 0) + double(n).result() + interrupt("?")

    for input in (1, Command(resume=10), 2, Command(resume=100)):
        result = entrypoint(LangGraphSaver(url))(flow).invoke(input, CONFIG)
    assert (result, ran) == (116, [1, 2])


def test_values_come_back_as_from_the_in_memory_saver(url):
    deep = "bottom"
    for _ in range(220):
        deep = [deep]
    values = [
        None,
        [],
        ["$tuple", (1, 2), {3}, b"\xff\0", float("inf"), "naïve ☃"],
        {1: "a", "1": {"when": datetime(2024, 1, 2, tzinfo=UTC), "ai": AIMessage("é\0")}},
        deep,
    ]

    def story(saver):
        class Anything(TypedDict):
            value: Any

        for n, value in enumerate(values):
            config = {"configurable": {"thread_id": str(n)}}
            line(Anything, saver(), node=lambda _, v=value: {"value": v}).invoke({}, config)
        configs = [{"configurable": {"thread_id": str(n)}} for n in range(len(values))]
        return [saver().get(config)["channel_values"]["value"] for config in configs]

    assert same_as_in_memory(url, story)[3:] == values[3:]


async def test_an_async_graph_never_blocks_its_loop(url, schema, monkeypatch):
    archive, threads = s3store.open(url), set()
    counters = archive._engine.client.counters
    monkeypatch.setattr(counters, "add", lambda *_: threads.add(threading.current_thread()))
    graph = line(schema, LangGraphSaver(archive), echo=echo, ask=ask)
    await graph.ainvoke(say("go"), CONFIG)
    assert texts(await graph.ainvoke(Command(resume="yes"), CONFIG)) == ["go", "re go", "yes"]
    assert len([state async for state in graph.aget_state_history(CONFIG)]) == 4
    assert threads
    assert threading.current_thread() not in threads


async def test_parallel_branches_from_one_checkpoint_are_legal(url, schema):
    graph = line(schema, LangGraphSaver(url), echo=echo, again=echo)
    await graph.ainvoke(say("go"), CONFIG)
    start = (await graph.aget_state(CONFIG)).config
    ends = await asyncio.gather(*(graph.ainvoke(say(name), start) for name in "abc"))
    wanted = [["go", "re go", "re re go", n, f"re {n}", f"re re {n}"] for n in "abc"]
    assert [texts(end) for end in ends] == wanted
    stored = [texts(state.values) async for state in graph.aget_state_history(CONFIG)]
    assert all(messages in stored for messages in wanted)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("shared", [False, True])
def test_a_run_that_was_overtaken_conflicts_and_leaves_no_trace(url, schema, durability, shared):
    def overtake(state):
        answer = interrupt("?")
        if answer == "slow":
            rival = threading.Thread(target=run, args=[Command(resume="fast")])
            rival.start()
            rival.join()
        return say(answer)

    def run(input):
        graph = line(schema, saver if shared else LangGraphSaver(url), ask=overtake)
        graph.invoke(input, CONFIG, durability=durability)

    saver = LangGraphSaver(url)
    run(say("go"))
    with pytest.raises(ConflictError):
        run(Command(resume="slow"))
    assert texts(line(schema, saver, ask=ask).get_state(CONFIG).values) == ["go", "fast"]


def test_a_run_does_not_adopt_another_runs_delta_writes(url):
    def overtaken(state):
        answer = interrupt("?")
        paused = graph.get_state(CONFIG)
        theirs = [("__resume__", ["theirs"]), ("messages", say("theirs")["messages"])]
        LangGraphSaver(url).put_writes(paused.config, theirs, paused.tasks[0].id, "path")
        return say(answer)

    graph = line(STATES["delta"], LangGraphSaver(url), ask=overtaken)
    graph.invoke(say("go"), CONFIG)
    with pytest.raises(ConflictError, match="Someone else"):
        graph.invoke(Command(resume="mine"), CONFIG)


def test_two_processes_land_every_acknowledged_turn(shared_options, schema):
    together = multiprocessing.get_context("fork").Barrier(2)

    def work(number):
        graph = line(schema, LangGraphSaver(s3store.open(**shared_options)), echo=echo)
        together.wait(60)
        for turn in range(5):
            while True:
                try:
                    graph.invoke(say(f"{number}.{turn}"), CONFIG)
                    break
                except ConflictError:
                    pass

    assert in_forks(2, work) == [0, 0]
    graph = line(schema, LangGraphSaver(s3store.open(**shared_options)), echo=echo)
    turns = {f"{number}.{turn}" for number in range(2) for turn in range(5)}
    assert turns <= set(texts(graph.get_state(CONFIG).values))


def test_dropped_replies_lose_and_double_nothing(minio_wire, schema):
    with minio_wire.faults(drop=0.1):
        graph = loop(schema, LangGraphSaver(s3store.open(**minio_wire.options)), 40)
        graph.invoke({"messages": []}, CONFIG, durability="sync")
    assert any(request.status == 0 for request in minio_wire.log)
    graph = loop(schema, LangGraphSaver(s3store.open(**minio_wire.options)), 40)
    assert texts(graph.get_state(CONFIG).values) == [prose(n) for n in range(40)]
    saved = list(graph.checkpointer.list(CONFIG))
    assert [t.metadata["step"] for t in saved] == [*range(40, -2, -1)]
    assert [[w[1] for w in t.pending_writes].count("messages") for t in saved] == [0] + [1] * 41


def test_an_outage_is_not_an_empty_thread(wire):
    saver = LangGraphSaver(s3store.open(**wire.options))
    with wire.faults(rule=lambda request: Reply(403, "AccessDenied")):
        for attempt in (saver.get_tuple, lambda config: list(saver.list(config))):
            with pytest.raises(s3store.AccessDeniedError):
                attempt(CONFIG)


@pytest.mark.parametrize("durability", ["async", "sync"])
def test_the_budgets_of_a_100_step_graph(wire, durability):
    archive = s3store.open(**wire.options)
    # Long enough for any machine. The wait ends when the step's checkpoint comes.
    graph = loop(STATES["plain"], LangGraphSaver(archive, linger=0.5), 100)
    with wire.measure(quiet=0) as cost:
        graph.invoke({"messages": []}, CONFIG, durability=durability)
    assert cost.requests <= 120
    archive.close()
    assert sum(entry.size for entry in archive._engine.client.objects("")) < 400_000

    graph = loop(STATES["plain"], LangGraphSaver(s3store.open(**wire.options)), 100)
    with wire.measure(quiet=0) as cost:
        history = list(graph.get_state_history(CONFIG))
    assert [len(texts(state.values)) for state in history] == [*range(100, -1, -1), 0]
    assert cost.requests <= 5


@pytest.mark.parametrize("channel", ["delta", "transcript"])
def test_other_channels_take_a_request_a_step_too(url, channel):
    saver = LangGraphSaver(url, linger=0.5)
    loop(STATES[channel], saver, 100).invoke({"messages": []}, CONFIG)
    assert saver.archive.stats().requests <= 125


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("edit", [None, "update", "clear", "copy"])
def test_prune_keeps_what_the_latest_state_is_built_from(url, schema, durability, edit):
    graph = line(schema, LangGraphSaver(url), echo=echo)
    for turn in range(9):
        graph.invoke(say(str(turn)), CONFIG, durability=durability)
    if edit:
        values, node = {"update": (say("x"), "echo"), "clear": (None, END)}.get(
            edit, (None, "__copy__")
        )
        graph.update_state(CONFIG, values, as_node=node)
    before = texts(graph.get_state(CONFIG).values)
    graph.checkpointer.copy_thread("t", "copy")
    graph.checkpointer.prune(["t", "copy"])

    graph = line(schema, LangGraphSaver(url), echo=echo)
    assert len(outline(graph)) <= (9 if schema is STATES["delta"] else 1)
    for config in (CONFIG, {"configurable": {"thread_id": "copy"}}):
        assert texts(graph.invoke(say("more"), config)) == [*before, "more", "re more"]
    assert len(before) >= 18


def test_retention_keeps_it_too(url, schema):
    graph = loop(schema, saver := LangGraphSaver(url), 23)
    graph.invoke({"messages": []}, CONFIG)
    saver.archive.retention.set(keep_checkpoints=1)
    saver.archive.gc()
    graph = loop(schema, LangGraphSaver(url), 23)
    assert len(outline(graph)) <= (6 if schema is STATES["delta"] else 1)
    assert texts(graph.get_state(CONFIG).values) == [prose(n) for n in range(23)]


def test_deleting_a_run_never_breaks_a_later_state(url, schema):
    graph = line(schema, saver := LangGraphSaver(url), echo=echo)
    for run in "ab":
        graph.invoke(say(run), CONFIG | {"metadata": {"run_id": run}})
    if schema is STATES["delta"]:
        with pytest.raises(ConflictError, match="Nothing was deleted"):
            saver.delete_for_runs(["a"])
    saver.delete_for_runs(["b"])
    assert texts(graph.invoke(say("c"), CONFIG)) == ["a", "re a", "c", "re c"]


def test_the_rules_of_transcripts(url):
    saver, config = LangGraphSaver(url), {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}

    def put(id, name, base, text, **fork):
        write = _TranscriptWrite(name, base, base + 1, [_TranscriptEntry(base + 1, text, text)])
        values = {"id": id, "channel_values": {"m": write._replace(**fork)}}
        saver.put(config, empty_checkpoint() | values, {}, {"m": 1})

    def read(name, head):
        found = saver.get_transcript(config=config, ref=_TranscriptRef(name, head))
        return [entry.value for entry in found.entries], found.has_later_entries

    put("1", "main", 0, "a")
    put("2", "main", 1, "b")
    put("2", "main", 1, "b")
    with pytest.raises(TranscriptConflictError):
        put("3", "main", 1, "c")
    for wrong in (lambda: put("3", "main", 5, "c"), lambda: read("main", 3), lambda: read("x", 1)):
        with pytest.raises(ValueError, match="entr"):
            wrong()
    assert saver.get(config)["channel_values"] == {"m": _TranscriptRef("main", 2)}
    put("3", "side", 1, "c", parent_transcript_id="main", fork_seq=1)
    assert [read("main", 1), read("side", 2)] == [(["a"], True), (["a", "c"], False)]


def test_listing_everything_skips_other_threads_and_filters(url):
    s3store.open(url).checkpoints.save("other", "a", "not LangGraph's")
    graph = line(STATES["plain"], saver := LangGraphSaver(url), echo=echo)
    for thread in (uuid4(), 7):
        graph.invoke(say("go"), {"configurable": {"thread_id": thread, "user": str(thread)}})
    assert len(list(saver.list(None))) == 6
    assert len(list(saver.list(None, limit=4))) == 4
    [found] = saver.list(None, filter={"user": "7", "step": 1})
    assert list(saver.list(found.config)) == [found]
    with pytest.raises(ValueError, match="keep_latest"):
        saver.prune(["7"], strategy="oldest")


def test_an_encrypting_serializer_sees_every_value(url):
    class Secrets(TypedDict):
        notes: Annotated[list, operator.add]
        profile: dict

    def graph():
        saver = LangGraphSaver(url, serde=EncryptedSerializer(Scrambler()))
        return line(Secrets, saver, note=lambda _: {"notes": ["secret note"]})

    graph().invoke({"profile": {"secret key": 1}}, CONFIG | {"metadata": {"user": "secret name"}})
    state = graph().get_state(CONFIG)
    assert state.values == {"notes": ["secret note"], "profile": {"secret key": 1}}
    assert state.metadata["user"] == "secret name"
    stored = [(c.state, c.metadata, c.writes) for c in s3store.open(url).checkpoints.history("t")]
    assert "secret" not in repr(stored)


def test_encrypted_state_is_stored_in_linear_room(url):
    def graph():
        saver = LangGraphSaver(url, serde=EncryptedSerializer(Scrambler()))
        return loop(STATES["plain"], saver, 40)

    graph().invoke({"messages": []}, CONFIG)
    assert texts(graph().get_state(CONFIG).values) == [prose(n) for n in range(40)]
    states = [c.state["channel_values"] for c in s3store.open(url).checkpoints.history("t")]
    lists = [state["messages"] for state in states if type(state.get("messages")) is list]
    assert len({item for items in lists for item in items}) == 40


@pytest.mark.slow
def test_the_example_resumes_in_a_second_process(s3_options):
    output = run_example("langgraph_approval", s3_options)
    assert "ai: Refund order 1042 in full.\nhuman: Approved.\n" in output
    assert s3store.open(**s3_options).checkpoints.thread("ticket-7").checkpoint_count == 4
