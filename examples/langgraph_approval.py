"""A LangGraph agent that pauses for approval, and is resumed by a second process."""

import os
import subprocess
import sys
import tempfile

from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from s3store.integrations.langgraph import LangGraphRecorder, LangGraphSaver, LangGraphStore

model = FakeListChatModel(responses=["Refund order 1042 in full."])
config = {"configurable": {"thread_id": "ticket-7"}}


def draft(state: MessagesState):
    return {"messages": [model.invoke(state["messages"])]}


def approve(state: MessagesState, runtime: Runtime):
    answer = interrupt(state["messages"][-1].content)
    runtime.store.put(("decisions",), "ticket-7", {"answer": answer})
    return {"messages": [("user", answer)]}


def build(url):
    builder = StateGraph(MessagesState).add_sequence([draft, approve]).add_edge(START, "draft")
    graph = builder.compile(checkpointer=LangGraphSaver(url), store=LangGraphStore(url))
    return graph.with_config(callbacks=[LangGraphRecorder(url)])


def start(url):
    paused = build(url).invoke({"messages": [("user", "My order arrived broken.")]}, config)
    print("Waiting for approval of:", paused["__interrupt__"][0].value, flush=True)
    subprocess.run([sys.executable, __file__, url], check=True)


def resume(url):
    graph = build(url)
    for message in graph.invoke(Command(resume="Approved."), config)["messages"]:
        print(f"{message.type}: {message.content}")
    print("Remembered:", graph.store.get(("decisions",), "ticket-7").value)


if __name__ == "__main__":
    if sys.argv[1:]:
        resume(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            start(os.environ.get("S3STORE_URL", folder))
