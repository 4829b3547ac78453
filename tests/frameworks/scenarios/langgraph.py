"""Workers run one LangGraph graph on one thread.

A turn sends a message, answers the graph's question, edits the state or carries on. Every step that
it causes writes the turn's name into the state, and a subgraph with its own memory keeps it there.
"""

import asyncio
import operator
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypedDict

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, StateUpdate, interrupt

from s3store import ConflictError, UnavailableError
from s3store.integrations.langgraph import LangGraphSaver
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN, current_turn
from tests.frameworks.network import FAULTS

QUICK_SEEDS = 12
EXERCISES = (
    *FAULTS,
    ACKNOWLEDGED,
    REFUSED,
    UNKNOWN,
    "answered",
    "remembered",
    "left at the question",
)
CONFIG = {"configurable": {"thread_id": "t"}}
NULL_TASK = "00000000-0000-0000-0000-000000000000"
CHANNELS = {
    "add": operator.add,
    "messages": add_messages,
    "delta": DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=7),
    "transcript": TranscriptChannel,
}


@dataclass
class Shape:
    channel: str
    experts: int
    """How many subgraphs run side by side."""
    remembers: bool
    """Whether they have `checkpointer=True`."""
    asks: str | None
    """Whether the question comes from the "graph" or from a "subgraph"."""

    @classmethod
    def draw(cls, rng):
        channel = rng.choice([*CHANNELS, "delta", "delta"])
        asks = rng.choice([None, "graph", "graph", "subgraph"])
        return cls(channel, rng.choice([0, 0, 1, 2]), rng.random() < 0.7, asks)


class Saver(LangGraphSaver):
    """Tells each turn when it has saved a checkpoint or a pause, and what it loaded."""

    def __init__(self, archive):
        super().__init__(archive)
        if hasattr(self, "_pending"):  # Each simulated process has its own. 0.1.0 has none.
            self._pending = type(self._pending)()

    def get_tuple(self, config):
        turn = current_turn()
        try:
            found = super().get_tuple(config)
        except UnavailableError:
            # In a subgraph this is a node's error and no refusal: LangGraph saves what came before.
            if turn and config["configurable"].get("checkpoint_ns"):
                turn.saved = True
            raise
        if turn and not hasattr(turn, "loaded"):
            turn.loaded = found
        return found

    def put(self, *args):
        saved = super().put(*args)
        current_turn().saved = True
        return saved

    def put_writes(self, config, writes, task_id, task_path=""):
        super().put_writes(config, writes, task_id, task_path)
        turn = current_turn() or config["configurable"]["turn"]  # A callback has no context.
        channels = {channel for channel, _ in writes}
        is_paused = "__interrupt__" in channels and not config["configurable"]["checkpoint_ns"]
        # An update to a thread that has nothing left to run is all that its turn will save.
        turn.saved |= is_paused or (task_id == NULL_TASK and is_over(turn.loaded))


def is_over(loaded):
    values = loaded.checkpoint["channel_values"] if loaded else {}
    return not any(name.startswith(("branch:", "__start__")) for name in values)


def say(*texts):
    return {"log": [HumanMessage(text, id=text) for text in texts]}


def texts(values, key="log"):
    return [message.content for message in values.get(key, [])]


def build(world, shape, saver):
    class State(TypedDict):
        log: Annotated[list, CHANNELS[shape.channel]]

    class Memory(TypedDict):
        notes: Annotated[list, CHANNELS[shape.channel]]

    class Reply(TypedDict):
        answer: str

    def slowly(work):
        """A node that waits for its model, and then does the work."""

        def run(state):
            world.pause()
            return work(state)

        async def arun(state):
            await world.apause()
            return work(state)

        return RunnableLambda(run, arun)

    def calling(subgraph, input, output):
        async def arun(_):
            return output(await subgraph.ainvoke(input()))

        return RunnableLambda(lambda _: output(subgraph.invoke(input())), arun)

    def ask(_):
        answer = interrupt("?")
        current_turn().heard = answer
        return answer

    def note():
        return {"notes": say(current_turn().name)["log"]}

    def remember(expert, result):
        if (turn := current_turn()).name in texts(result, "notes"):
            turn.noted.add(expert)

    def only(schema, node, **options):
        return StateGraph(schema).add_node("only", node).add_edge(START, "only").compile(**options)

    builder = StateGraph(State).add_edge(START, "think")
    builder.add_node("think", slowly(lambda _: say(f"thought of {current_turn().name}")))
    builder.add_node("end", slowly(lambda _: say(f"reply to {current_turn().name}")))
    expert = only(Memory, slowly(lambda _: None), checkpointer=shape.remembers or None)
    middle = [f"expert{number}" for number in range(shape.experts)]
    for name in middle:
        builder.add_node(name, calling(expert, note, partial(remember, name)))
    if shape.asks == "graph":
        builder.add_node("ask", slowly(lambda s: say(f"answer {ask(s)}")))
    elif shape.asks:
        asker = only(Reply, slowly(lambda s: {"answer": ask(s)}))
        builder.add_node("ask", calling(asker, dict, lambda out: say(f"answer {out['answer']}")))
    middle += ["ask"] if shape.asks else []
    for name in middle:
        builder.add_edge("think", name).add_edge(name, "end")
    if not middle:
        builder.add_edge("think", "end")
    return builder.compile(saver), expert


async def leave(turn, events, seconds):
    """Stream the run, and walk away at its question or when the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            async for event in events():
                if "__interrupt__" in event:
                    turn.saw_question = True
                    break
            else:
                return
    turn.interrupted = True


def scenario(world):
    shape = Shape.draw(world.rng)
    world.log(str(shape))
    kinds = ["send", "send", "edit", "bulk edit", "carry on", *["answer"] * 4 * bool(shape.asks)]

    def take(worker, kind):
        rng = worker.rng
        durability = rng.choice(["async", "async", "sync", "exit"])
        is_async = is_alone or rng.random() < 0.6
        is_impatient = is_async and rng.random() < (0.6 if is_alone else 0.15)

        def job(turn):
            turn.kind, turn.saved, turn.noted, turn.heard = kind, False, set(), None
            turn.saw_question = False
            world.log(f"{kind}, {durability=}, {is_async=}, {is_impatient=}")
            graph, _ = worker.shared(lambda: build(world, shape, Saver(worker.archive)))
            if kind.endswith("edit"):
                names = [turn.name, f"rest of {turn.name}"][: 1 + (kind == "bulk edit")]
                steps = [[StateUpdate(say(name), "end")] for name in names]
                update = graph.abulk_update_state if is_async else graph.bulk_update_state
                return update(CONFIG, steps)
            input = {
                "send": say(turn.name),
                "answer": Command(resume=turn.name, update=say(turn.name)),
                "carry on": None,
            }[kind]
            config = {"configurable": CONFIG["configurable"] | {"turn": turn}}
            if is_impatient:
                events = partial(graph.astream, input, config, durability=durability)
                return leave(turn, events, rng.choice([None, rng.uniform(0.02, 0.15)]))
            run = graph.ainvoke if is_async else graph.invoke
            return run(input, config, durability=durability)

        return worker.turn(job, think=not is_alone and rng.random() < 0.7)

    def work(worker):
        if worker.name == "a":
            open_thread(worker)
        opened.result()
        for _ in range(3):
            turn = take(worker, kind := worker.rng.choice(kinds))
            if turn.error and worker.rng.random() < 0.7:
                world.count("retried")
                turn = take(worker, kind)
            if turn.saw_question:
                world.count("left at the question")
                turn = take(worker, "answer")
                is_ignored = turn.outcome == ACKNOWLEDGED and turn.heard is None
                assert not (is_alone and is_ignored), f"{turn} came before its question."

    def open_thread(worker):
        try:
            while take(worker, "send").outcome != ACKNOWLEDGED:
                pass
        finally:
            opened.set_result(None)

    opened, is_alone = Future(), world.rng.random() < 0.15
    if is_alone:
        world.run(work, workers=1, faults=["cancel"])
        refused = [turn for turn in world.turns if turn.raised(ConflictError)]
        assert not refused, f"The only worker conflicts with itself: {refused}"
    else:
        world.run(work)
    check(world, shape)


def check(world, shape):
    graph, expert = build(world, shape, LangGraphSaver(world.archive()))
    log = texts(graph.get_state(CONFIG).values)
    acknowledged = [turn for turn in world.turns if turn.outcome == ACKNOWLEDGED]
    assert max(Counter(log).values(), default=0) <= 1, f"Something is there twice: {log}"
    world.check(log, [t for t in world.turns if t.kind != "carry on" and not is_dropped(world, t)])
    for turn in acknowledged:
        if turn.kind == "bulk edit":
            assert f"rest of {turn.name}" in log, f"{turn} is half lost: {log}"
        if turn.kind == "answer" and turn.heard:
            world.count("answered")
            assert f"answer {turn.heard}" in log, f"The answer of {turn} is lost: {log}"
    for turn in world.turns:
        if turn.outcome == REFUSED and turn.kind != "carry on":
            left = [text for text in log if text.split()[-1] == turn.name]
            assert not left, f"{turn} left {left}: {log}"
    for name in [f"expert{number}" for number in range(shape.experts * shape.remembers)]:
        place = {
            "thread_id": "t",
            "checkpoint_ns": name,
            "__pregel_checkpointer": graph.checkpointer,
        }
        notes = texts(expert.get_state({"configurable": place}).values, "notes")
        world.check(notes, [t for t in world.turns if name in t.noted or t.outcome == REFUSED])
        if notes:
            world.count("remembered")
    for turn in world.turns:
        assert not (turn.saved and "nothing was written" in str(turn.error).lower()), turn


def is_dropped(world, turn):
    """Whether an edit met the turn's update while it was pending. LangGraph then leaves it out."""
    loaded = [getattr(edit, "loaded", None) for edit in world.turns if edit.kind.endswith("edit")]
    pending = [write for found in loaded if found for write in found.pending_writes]
    update = (NULL_TASK, "log", say(turn.name)["log"])
    return turn.outcome == ACKNOWLEDGED and update in pending
