"""Small graphs, and the state that they share."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import interrupt

from tests.support.prose import prose

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 1000}
DURABILITIES = ["async", "sync", "exit"]


def fold(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


STATES = {
    name: TypedDict(name, {"messages": Annotated[list, channel]})
    for name, channel in {
        "plain": add_messages,
        "delta": DeltaChannel(fold, snapshot_frequency=5),
        "transcript": TranscriptChannel,
    }.items()
}


def say(text):
    return {"messages": [HumanMessage(text, id=text)]}


def texts(values):
    return [message.content for message in values.get("messages", [])]


def line(schema, saver, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(saver)


def echo(state):
    return say(f"re {texts(state)[-1]}")


def ask(state):
    return say(interrupt("?"))


def loop(schema, saver, steps):
    def step(state):
        n = len(state["messages"])
        return {"messages": [AIMessage(prose(n), id=f"m{n}")]}

    builder = StateGraph(schema).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda s: END if len(s["messages"]) >= steps else "step")
    return builder.compile(saver)


def outline(graph, config=CONFIG):
    return [
        (texts(s.values), s.next, s.metadata["step"], s.metadata.get("source"), len(s.interrupts))
        for s in graph.get_state_history(config)
    ]
