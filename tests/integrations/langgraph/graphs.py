"""Small graphs, and the state that they share."""

import os
from itertools import count
from typing import Annotated, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Send, interrupt
from pydantic import BaseModel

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


class Model(BaseModel):
    messages: Annotated[list, add_messages]


def chat(shape, saver):
    """A graph of this shape, which answers each message with messages of 1 KB."""
    plain, seeds = STATES["plain"], count(10**6)

    def reply(state, kind=AIMessage, **fields):
        return {"messages": [kind(prose(next(seeds)), id=str(uuid4()), **fields)]}

    def agent(saver=None):
        """Like LangGraph's prebuilt agents, it sends its whole state to each tool call."""

        def route(state):
            is_answered = state["messages"][-2].type == "tool"
            return END if is_answered else [Send("tool", {"call": "c", "state": state})]

        builder = StateGraph(plain).add_node("model", reply).add_edge(START, "model")
        builder.add_node("tool", lambda call: reply(call, ToolMessage, tool_call_id="c"))
        builder.add_conditional_edges("model", route).add_edge("tool", "model")
        return builder.compile(saver)

    def parallel():
        builder = StateGraph(plain)
        for name in "ab":
            builder.add_node(name, line(plain, None, reply=reply)).add_edge(START, name)
        return builder.compile(saver)

    def calling(schema, memory=None, outer=plain):
        return line(outer, saver, agent=line(schema, memory, reply=reply))

    return {
        "flat": lambda: line(plain, saver, reply=reply),
        "subgraph": lambda: calling(plain),
        "nested": lambda: line(plain, saver, a=line(plain, None, b=line(plain, None, reply=reply))),
        "parallel": parallel,
        "memory": lambda: calling(plain, True),
        "model": lambda: calling(Model, outer=Model),
        "delta": lambda: calling(STATES["delta"], outer=STATES["delta"]),
        "transcript": lambda: calling(STATES["transcript"], outer=STATES["transcript"]),
        "inner transcript": lambda: calling(STATES["transcript"]),
        "agent": lambda: agent(saver),
        "inner agent": lambda: line(plain, saver, agent=agent()),
    }[shape]()


class Scrambler:
    """Like a real cipher, it never gives the same bytes twice."""

    def encrypt(self, plaintext):
        salt = os.urandom(1)[0] | 128
        return "xor", os.urandom(8) + bytes([salt, *(byte ^ salt for byte in plaintext)])

    def decrypt(self, name, ciphertext):
        return bytes(byte ^ ciphertext[8] for byte in ciphertext[9:])
