import json
from typing import Annotated, TypedDict

import pytest

pytest.importorskip("langgraph")
pytest.importorskip("s3store.ui", exc_type=ImportError)

from langchain_core.messages import AIMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, MessagesState, StateGraph

from s3store.integrations.langgraph import LangGraphSaver


class Transcribed(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


@pytest.mark.parametrize("state", [MessagesState, Transcribed])
def test_a_graphs_messages_are_readable(site, state):
    graph = StateGraph(state).add_node("reply", lambda _: {"messages": [AIMessage("Grüß dich")]})
    app = graph.add_edge(START, "reply").compile(checkpointer=LangGraphSaver(site.archive))
    app.invoke({"messages": [("user", "Hello")]}, {"configurable": {"thread_id": "t"}})
    thread = site.get("thread", id="t").text
    assert "messages[1] added (class) AIMessage content Grüß dich" in thread
    assert "versions_seen" not in thread
    last = site.get("checkpoint", thread="t", id=site.archive.checkpoints.get("t").id)
    assert "HumanMessage content Hello" in last.text
    state = json.loads(site.ask(last.link("Download JSON")).body)["state"]
    assert [m["content"] for m in state["channel_values"]["messages"]] == ["Hello", "Grüß dich"]
