"""What a turn of a long chat costs, and that the shortcuts which keep it cheap change no result."""

import threading
from typing import TypedDict
from uuid import UUID

import pytest

pytest.importorskip("langgraph")

import numpy as np
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import s3store
from s3store.integrations.langgraph import LangGraphSaver
from tests.integrations.langgraph.graphs import CONFIG, STATES, chat, echo, line, say, texts
from tests.support.proxy import Reply

PLAIN = STATES["plain"]
EARLIER = [f"m{n}" for n in range(50)]


def earlier():
    return {"messages": [HumanMessage(text, id=text) for text in EARLIER]}


class Items(TypedDict):
    items: list


def idle(state):
    return {}


class Watched(JsonPlusSerializer):
    """Notes the messages that it deserializes, and says when it has come to the last."""

    def __init__(self, last):
        super().__init__()
        self.loaded, self.last, self.done = [], last, threading.Event()

    def loads_typed(self, data):
        value = super().loads_typed(data)
        if isinstance(value, HumanMessage):
            self.loaded.append(value.content)
            if value.content == self.last:
                self.done.set()
        return value


@pytest.fixture
def watched(wire):
    """A graph that has had a turn, and its serializer."""
    serde = Watched(last=f"re {EARLIER[-1]}")
    graph = line(PLAIN, LangGraphSaver(s3store.open(**wire.options), serde=serde), echo=echo)
    graph.invoke(earlier(), CONFIG)
    return graph, serde


def held_until(event, reply=None):
    return lambda request: reply if event.wait(20) else Reply(403, "AccessDenied")


def test_a_turn_with_a_tool_call_takes_a_read_and_a_write_for_each_checkpoint(wire):
    # Long enough for any machine. The wait ends when the step's checkpoint comes.
    graph = chat("agent", LangGraphSaver(s3store.open(**wire.options), linger=0.5))
    graph.invoke(earlier(), CONFIG)
    with wire.measure(quiet=0) as cost:
        graph.invoke(say("Again"), CONFIG)
    assert [request.method for request in cost.log] == ["GET", *["PUT"] * 5]


def test_messages_are_deserialized_while_the_read_is_under_way(wire, watched):
    graph, serde = watched
    with wire.faults(rule=held_until(serde.done)):
        assert texts(graph.get_state(CONFIG).values) == [*EARLIER, serde.last]
    assert serde.loaded[:51] == [*EARLIER, serde.last]
    assert [serde.loaded.count(text) for text in EARLIER] == [1] * 50


def test_what_was_deserialized_ahead_never_stands_in_for_a_newer_state(wire, s3_options, watched):
    graph, serde = watched
    other = line(PLAIN, LangGraphSaver(s3store.open(**s3_options)), echo=echo)
    other.invoke({"messages": [HumanMessage("edited", id="m0"), "more"]}, CONFIG)
    with wire.faults(rule=held_until(serde.done)):
        found = texts(graph.get_state(CONFIG).values)
    assert found == ["edited", *EARLIER[1:], serde.last, "more", "re more"]
    assert serde.loaded.count("m1") == 1


def test_nor_for_a_read_that_fails(wire, watched):
    graph, serde = watched
    denied = wire.faults(rule=held_until(serde.done, Reply(403, "AccessDenied")))
    with denied, pytest.raises(s3store.AccessDeniedError):
        graph.get_state(CONFIG)
    assert serde.done.is_set()


def test_equal_items_come_back_as_separate_objects(wire):
    serde, twice = Watched(last="last"), HumanMessage("twice")
    graph = line(Items, LangGraphSaver(s3store.open(**wire.options), serde=serde), idle=idle)
    graph.invoke({"items": [twice, twice, HumanMessage("last")]}, CONFIG)
    with wire.faults(rule=held_until(serde.done)):
        first, second, _ = graph.get_state(CONFIG).values["items"]
    assert first == second == twice
    assert first is not second


def test_a_run_serializes_only_the_messages_that_are_new(url, monkeypatch):
    line(PLAIN, LangGraphSaver(url), echo=echo).invoke(earlier(), CONFIG)
    dumped, model_dump = set(), HumanMessage.model_dump

    def noting(message, **options):
        dumped.add(message.content)
        return model_dump(message, **options)

    monkeypatch.setattr(HumanMessage, "model_dump", noting)
    line(PLAIN, LangGraphSaver(url), echo=echo).invoke(say("new"), CONFIG)
    assert dumped == {"new", "re new"}


def tool(artifact):
    return ToolMessage("", tool_call_id="c", id="m", artifact=artifact)


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: AIMessage("a", id="m"), lambda m: setattr(m, "content", "b")),
        (lambda: AIMessage("a", id="m", extra=1), lambda m: setattr(m, "extra", 2)),
        (lambda: AIMessage([{"n": 1}], id="m"), lambda m: m.content[0].update(n=True)),
        (lambda: tool({"n": [1]}), lambda m: m.artifact["n"].append(2)),
        (lambda: tool(float("nan")), lambda m: setattr(m, "artifact", None)),
        (lambda: tool(str(UUID(int=1))), lambda m: setattr(m, "artifact", UUID(int=1))),
        (lambda: tool(np.zeros(4)), lambda m: setattr(m, "artifact", np.zeros((2, 2)))),
    ],
)
def test_a_message_that_a_node_changes_in_place_is_saved_as_changed(url, make, change, is_loaded):
    def edit(state):
        change(state["messages"][0])
        return say("edited")

    graph = line(PLAIN, LangGraphSaver(url), edit=edit)
    if is_loaded:
        line(PLAIN, LangGraphSaver(url), edit=idle).invoke({"messages": [make()]}, CONFIG)
    graph.invoke(say("go") if is_loaded else {"messages": [make()]}, CONFIG, durability="sync")
    change(expected := make())
    after, before, *_ = line(PLAIN, LangGraphSaver(url), edit=edit).get_state_history(CONFIG)
    assert repr(after.values["messages"][0]) == repr(expected)
    assert repr(before.values["messages"][0]) == repr(make())
