"""Runs that race, fail, crash or are cancelled."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from uuid import uuid4

import pytest

pytest.importorskip("langgraph")

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, StateUpdate, interrupt

import s3store
from s3store import ConflictError, LeasedError, StaleError, UnavailableError
from s3store.buckets.memory import MemoryBucket
from s3store.integrations.langgraph import LangGraphSaver, _pending_saves
from tests.integrations.langgraph.graphs import (
    CONFIG,
    DURABILITIES,
    STATES,
    ask,
    echo,
    line,
    say,
    texts,
)

PLAIN, DELTA = STATES["plain"], STATES["delta"]


class Held(LangGraphSaver):
    """Another process's saver. Its checkpoints wait for `go`, after the first `free`."""

    def __init__(self, archive, free=0):
        super().__init__(archive, linger=0)
        self._pending = _pending_saves.PendingByThread()
        self.free, self.go = free, threading.Event()
        self.reached, self.wrote = threading.Event(), threading.Semaphore(0)

    def put(self, *args):
        self.free -= 1
        if self.free < 0:
            self.reached.set()
            assert self.go.wait(60)
        return super().put(*args)

    def put_writes(self, *args, **kwargs):
        super().put_writes(*args, **kwargs)
        self.wrote.release()


class Crashing(LangGraphSaver):
    """It stores pending writes, and dies before any checkpoint."""

    def put(self, *args):
        raise OSError("crash")


def stored(url):
    return repr(list(LangGraphSaver(url).list(None)))


def resume(durability):
    def move(graph, word):
        graph.invoke(Command(resume=word, update=say(f"{word}!")), CONFIG, durability=durability)

    return move


MOVES = {
    **{f"resume {durability}": resume(durability) for durability in DURABILITIES},
    "send": lambda graph, word: graph.invoke(say(word), CONFIG, durability="sync"),
    "send exit": lambda graph, word: graph.invoke(say(word), CONFIG, durability="exit"),
    "edit": lambda graph, word: graph.update_state(CONFIG, say(word), "ask"),
    "edit async": lambda graph, word: asyncio.run(graph.aupdate_state(CONFIG, say(word), "ask")),
}


@pytest.mark.parametrize("winner_loads", ["first", "last"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("move", MOVES)
def test_the_run_that_saves_first_wins_and_the_other_leaves_nothing(
    url, move, nested, winner_loads
):
    def graph(saver):
        return line(DELTA, saver, ask=line(PLAIN, None, ask=ask) if nested else ask)

    def start_the_loser():
        lost.append(pool.submit(MOVES[move], graph(held), "LOSE"))
        assert held.reached.wait(60)
        if move != "send exit" or not nested:
            assert held.wrote.acquire(timeout=60)

    class Winner(LangGraphSaver):
        def get_tuple(self, config):
            if not lost and winner_loads == "last":
                start_the_loser()
            found = super().get_tuple(config)
            if not lost:
                start_the_loser()
            return found

    held, lost, reference = Held(url), [], graph(InMemorySaver())
    graph(LangGraphSaver(url)).invoke(say("go"), CONFIG)
    with ThreadPoolExecutor() as pool:
        try:
            MOVES[move](graph(Winner(url)), "WIN")
        finally:
            held.go.set()
    assert isinstance(lost[0].exception(), StaleError)
    reference.invoke(say("go"), CONFIG)
    MOVES[move](reference, "WIN")
    state = graph(LangGraphSaver(url)).get_state(CONFIG)
    assert texts(state.values) == texts(reference.get_state(CONFIG).values)
    assert "WIN" in texts(state.values)
    assert "LOSE" not in stored(url)


@pytest.mark.parametrize("shared_control", [False, True])
@pytest.mark.parametrize("thread", ["t", uuid4()], ids=["str", "uuid"])
def test_an_overtaken_subgraph_cannot_hide_the_winners_memory(url, thread, shared_control):
    config, control = {"configurable": {"thread_id": thread}}, RunControl()

    def think(state):
        if texts(state)[-1] == "slow":
            with ThreadPoolExecutor() as pool:
                pool.submit(run, "fast").result()
        return echo(state)

    def call(state):
        memories.append(texts(expert.invoke(say(texts(state)[-1]))))

    def run(word):
        options = {"control": control} if shared_control else {}
        graph.invoke(say(word), config, durability="sync", **options)

    memories, expert = [], line(PLAIN, True, think=think)
    graph = line(PLAIN, LangGraphSaver(url), call=call)
    with pytest.raises(StaleError, match="earlier ones stay"):
        run("slow")
    run("next")
    assert memories[-1] == ["slow", "fast", "re fast", "next", "re next"]


def test_a_control_still_drains_the_run_and_keeps_its_answer(url):
    def stop(state, runtime):
        runtime.control.request_drain("enough")
        return echo(state)

    control, graph = RunControl(), line(PLAIN, LangGraphSaver(url), stop=stop, ask=ask)
    with pytest.raises(GraphDrained, match="enough"):
        graph.invoke(say("go"), CONFIG, control=control)
    assert control.drain_reason == "enough"
    graph.invoke(None, CONFIG)
    with pytest.raises(GraphDrained):
        graph.invoke(Command(resume="yes"), CONFIG, control=control)
    assert texts(graph.invoke(None, CONFIG)) == ["go", "re go", "yes"]


def test_reading_never_disturbs_or_renews_a_run(url):
    def nosy(state, config):
        if texts(state)[-1] == "overtaken":
            line(PLAIN, LangGraphSaver(url), nosy=echo).update_state(CONFIG, say("edit"), "nosy")
        graph.get_state(CONFIG)
        graph.checkpointer.get_tuple(config)
        list(graph.get_state_history(CONFIG))
        return echo(state)

    graph = line(PLAIN, LangGraphSaver(url), nosy=nosy)
    for _ in graph.stream(say("go"), CONFIG):
        graph.get_state(CONFIG)
    with pytest.raises(StaleError):
        graph.invoke(say("overtaken"), CONFIG, durability="sync")
    assert texts(graph.get_state(CONFIG).values) == ["go", "re go", "overtaken", "edit"]


@pytest.mark.parametrize(
    ("steps", "free"),
    [
        ([[StateUpdate(say("a"), "echo")], [StateUpdate(say("b"), "echo")]], 1),
        ([[StateUpdate(None, "__copy__")]], 0),
    ],
    ids=["second step", "copy"],
)
def test_no_step_of_an_update_hides_a_turn(url, steps, free):
    graph, held = line(PLAIN, LangGraphSaver(url), echo=echo), Held(url, free)
    graph.invoke(say("go"), CONFIG)
    with ThreadPoolExecutor() as pool:
        update = pool.submit(line(PLAIN, held, echo=echo).bulk_update_state, CONFIG, steps)
        assert held.reached.wait(60)
        graph.invoke(say("turn"), CONFIG)
        held.go.set()
    assert isinstance(update.exception(), StaleError)
    assert texts(graph.get_state(CONFIG).values)[-2:] == ["turn", "re turn"]


def test_branches_conflict_only_where_they_would_read_each_others_delta_writes(url, schema):
    graph, held = line(schema, LangGraphSaver(url), echo=echo), Held(url)
    graph.invoke(say("go"), CONFIG)
    start = graph.get_state(CONFIG).config
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(line(schema, held, echo=echo).update_state, start, say("slow"))
        assert held.reached.wait(60)
        fast = graph.update_state(start, say("fast"))
        held.go.set()
    assert texts(graph.get_state(fast).values) == ["go", "re go", "fast"]
    if schema is DELTA:
        assert isinstance(slow.exception(), StaleError)
    end = graph.update_state(start, say("slow")) if schema is DELTA else slow.result()
    assert texts(graph.get_state(end).values) == ["go", "re go", "slow"]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("then", "wanted", "runs"),
    [
        (None, ["go", "yes!", "yes"], 1),
        (Command(resume="yes", update=say("yes!")), ["go", "yes!", "yes"], 1),
        (Command(resume="no"), ["go", "no"], 2),
    ],
    ids=["no input", "the same", "another"],
)
def test_a_task_that_finished_before_a_crash_stands_unless_the_input_differs(
    url, schema, nested, then, wanted, runs
):
    def tool(state):
        ran.append(answer := ask(state))
        return answer

    def graph(saver):
        return line(schema, saver(url), ask=line(PLAIN, None, tool=tool) if nested else tool)

    ran = []
    graph(LangGraphSaver).invoke(say("go"), CONFIG)
    with pytest.raises(OSError, match="crash"):
        graph(Crashing).invoke(Command(resume="yes", update=say("yes!")), CONFIG, durability="sync")
    assert texts(graph(LangGraphSaver).invoke(then, CONFIG)) == wanted
    assert texts(graph(LangGraphSaver).get_state(CONFIG).values) == wanted
    assert len(ran) == runs


@pytest.mark.parametrize("then", [None, Command(resume=10)], ids=["no input", "the same"])
def test_the_functional_api_keeps_its_finished_tasks_through_a_failure(url, then):
    @task
    def double(n):
        ran.append(n)
        return 2 * n

    def flow(n):
        result = double(n + interrupt("?")).result()
        if failures:
            raise failures.pop()
        return result

    ran, failures = [], [OSError("flaky")]
    entrypoint(LangGraphSaver(url))(flow).invoke(1, CONFIG)
    with pytest.raises(OSError, match="flaky"):
        entrypoint(LangGraphSaver(url))(flow).invoke(Command(resume=10), CONFIG)
    graph = entrypoint(LangGraphSaver(url))(flow)
    assert "flaky" in str(graph.get_state(CONFIG).tasks[0].error)
    assert "flaky" in str(next(graph.get_state_history(CONFIG)).tasks[0].error)
    assert (graph.invoke(then, CONFIG), ran) == (22, [11])


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_command_that_reaches_no_checkpoint_is_kept_once_it_is_acknowledged(
    url, schema, durability
):
    def story(saver):
        def run(input):
            graph = line(schema, saver(), twice=lambda _: say(interrupt("?") + interrupt("?")))
            graph.invoke(input, CONFIG, durability=durability)
            return texts(graph.get_state(CONFIG).values)

        paused = [say("go"), Command(resume="a", update=say("aside")), Command(resume="b")]
        return [*map(run, [*paused, Command(update=say("late")), say("more")])]

    reference = InMemorySaver()
    seen = story(lambda: LangGraphSaver(url))
    assert seen == story(lambda: reference)
    assert seen[-1] == ["go", "aside", "ab", "late", "more"]


def test_a_pause_is_not_acknowledged_if_its_subgraph_could_not_save(url, monkeypatch):
    def save(*args, namespace, **options):
        if namespace:
            raise UnavailableError("down")
        return really_save(*args, namespace=namespace, **options)

    saver = LangGraphSaver(url)
    really_save = saver.archive.checkpoints.save
    monkeypatch.setattr(saver.archive.checkpoints, "save", save)
    with pytest.raises(UnavailableError):
        line(PLAIN, saver, inner=line(PLAIN, None, ask=ask)).invoke(
            say("go"), CONFIG, durability="exit"
        )


@pytest.fixture
def slow_writes(monkeypatch):
    """Every commit takes a moment, as it does on S3."""
    swap = MemoryBucket.swap
    monkeypatch.setattr(MemoryBucket, "swap", lambda *a, **k: time.sleep(0.02) or swap(*a, **k))


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("then", ["send", "edit"])
async def test_the_next_message_follows_a_cancelled_run(url, slow_writes, schema, durability, then):
    async def reply(state):
        if texts(state)[-1] == "stop":
            asyncio.get_running_loop().call_later(0.005, running.cancel)
        return echo(state)

    graph = line(schema, LangGraphSaver(url), reply=reply)
    await graph.ainvoke(say("go"), CONFIG)
    running = asyncio.create_task(graph.ainvoke(say("stop"), CONFIG, durability=durability))
    await asyncio.wait([running])
    if then == "send":
        await graph.ainvoke(say("next"), CONFIG)
    else:
        await graph.aupdate_state(CONFIG, say("next"), "reply")
    found = texts((await graph.aget_state(CONFIG)).values)
    assert found[:3] == ["go", "re go", "stop"]
    assert found.count("next") == 1


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_a_stream_that_was_left_at_its_interrupt_is_resumed(url, slow_writes, durability):
    graph = line(PLAIN, LangGraphSaver(url), echo=echo, ask=ask)
    async for event in graph.astream(say("go"), CONFIG, durability=durability):
        if "__interrupt__" in event:
            break
    assert texts(await graph.ainvoke(Command(resume="yes"), CONFIG)) == ["go", "re go", "yes"]


async def test_a_saver_that_is_opened_for_each_request_waits_for_the_last_ones_saves(
    url, slow_writes
):
    def graph():
        return line(PLAIN, LangGraphSaver(url), echo=echo, ask=ask)

    events = graph().astream(say("go"), CONFIG)
    while "__interrupt__" not in await anext(events):
        pass
    assert texts(await graph().ainvoke(Command(resume="yes"), CONFIG)) == ["go", "re go", "yes"]
    await events.aclose()


async def test_a_blocking_read_does_not_wait_for_the_loop_that_it_blocks(
    url, slow_writes, monkeypatch
):
    monkeypatch.setattr(_pending_saves, "_PATIENCE", 30)
    graph, began = line(PLAIN, LangGraphSaver(url), one=echo, two=echo), time.monotonic()
    async for _ in graph.astream(say("go"), CONFIG):
        graph.get_state(CONFIG)
    assert time.monotonic() - began < 30
    assert texts(graph.get_state(CONFIG).values) == ["go", "re go", "re re go"]


def test_a_run_that_a_node_starts_on_its_own_thread_is_not_hidden(url):
    inner = line(PLAIN, saver := LangGraphSaver(url), echo=echo)
    outer = line(PLAIN, saver, call=lambda _: inner.invoke(say("inner"), CONFIG))
    with pytest.raises(StaleError):
        outer.invoke(say("go"), CONFIG, durability="sync")
    assert texts(inner.get_state(CONFIG).values) == ["go", "inner", "re inner"]


def test_a_sync_stream_that_is_still_open_is_resumed(url, slow_writes):
    graph = line(PLAIN, LangGraphSaver(url), echo=echo, ask=ask)
    events = graph.stream(say("go"), CONFIG)
    next(event for event in events if "__interrupt__" in event)
    assert texts(graph.invoke(Command(resume="yes"), CONFIG)) == ["go", "re go", "yes"]


def approval(url, ran):
    def refund(state):
        ran.append(answer := interrupt("?"))
        return say(answer)

    def audit(state):
        time.sleep(0.01)

    inner = line(PLAIN, None, refund=refund)
    builder = StateGraph(PLAIN).add_node("refund", inner).add_edge(START, "refund")
    for name in "ab":  # The writes of parallel tasks come from other threads.
        builder.add_node(name, audit).add_edge("refund", name)
    return builder.compile(LangGraphSaver(url))


def test_two_workers_that_hold_the_lease_run_an_approved_tool_once(url):
    def approve(name):
        graph = approval(url, ran)
        together.wait(60)
        with graph.checkpointer.archive.checkpoints.lease("t", wait=60):
            if graph.get_state(CONFIG).interrupts:
                graph.invoke(Command(resume=name), CONFIG)

    ran, together = [], threading.Barrier(2)
    approval(url, ran).invoke(say("go"), CONFIG)
    with ThreadPoolExecutor() as pool:
        list(pool.map(approve, "xy"))
    assert len(ran) == 1
    assert texts(approval(url, []).get_state(CONFIG).values) == ["go", *ran]


@pytest.mark.parametrize("shared", [False, True])
async def test_so_do_two_async_workers(url, shared):
    async def approve(name):
        graph = first if shared else approval(url, ran)
        async with graph.checkpointer.archive.aio.checkpoints.lease("t", wait=60):
            if (await graph.aget_state(CONFIG)).interrupts:
                await graph.ainvoke(Command(resume=name), CONFIG)

    ran = []
    await (first := approval(url, ran)).ainvoke(say("go"), CONFIG)
    await asyncio.gather(*map(approve, "xy"))
    assert len(ran) == 1
    assert texts((await first.aget_state(CONFIG)).values) == ["go", *ran]


def test_a_run_that_meets_a_lease_is_not_told_that_its_steps_are_gone(url):
    def locked_out(state):
        pool.submit(lease.__enter__).result()

    lease = s3store.open(url).checkpoints.lease("t")
    graph = line(PLAIN, LangGraphSaver(url), echo=echo, locked_out=locked_out)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(ConflictError) as refusal:
            graph.invoke(say("go"), CONFIG, durability="sync")
        pool.submit(lease.__exit__, None, None, None).result()
    assert refusal.type is LeasedError
    assert "nothing was" not in str(refusal.value).lower()
    assert texts(graph.get_state(CONFIG).values) == ["go", "re go"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("unsure", ["save", "add_writes"])
def test_a_refused_save_never_hides_one_that_may_have_landed(monkeypatch, unsure, is_async):
    saver = LangGraphSaver("memory://")
    began = {"save": threading.Event(), "add_writes": threading.Event()}

    def fail(name, *args, **options):
        began[name].set()
        assert all(event.wait(10) for event in began.values())
        if name != unsure:
            raise s3store.UnavailableError("This write was not made.")
        time.sleep(0.1)
        raise s3store.OutcomeUnknownError("It may have landed.")

    for name in ("save", "add_writes"):
        monkeypatch.setattr(saver.archive.checkpoints, name, partial(fail, name))
    graph = line(STATES["plain"], saver, echo=echo)
    run = (lambda *args: asyncio.run(graph.ainvoke(*args))) if is_async else graph.invoke
    with pytest.raises(s3store.OutcomeUnknownError):
        run(say("go"), CONFIG)
