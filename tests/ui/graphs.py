"""Small real LangGraph graphs, whose threads the dashboard's tests look at."""

from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from s3store.integrations.langgraph import LangGraphSaver

T = {"configurable": {"thread_id": "t"}}


def _added(old, writes):
    for write in writes:
        old = add_messages(old, write)
    return old


class Transcribed(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(_added, snapshot_frequency=3)]


class Noted(MessagesState):
    note: Any


def says(text):
    return lambda _: {"messages": [AIMessage(text)]}


def chain(archive, state=Noted, **nodes):
    """A graph that runs the nodes one after another. Without an archive, it is a subgraph."""
    graph = StateGraph(state).add_sequence([*nodes.items()]).add_edge(START, next(iter(nodes)))
    return graph.compile(checkpointer=archive and LangGraphSaver(archive))


def ask(app, text="Hello", config=T):
    return app.invoke({"messages": [("user", text)]}, config)
