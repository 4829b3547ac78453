"""Threads that real graphs wrote, read as conversations."""

import operator
from typing import Annotated, TypedDict

import pytest

pytest.importorskip("langgraph")

from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    message_to_dict,
)
from langchain_core.tools import ToolException, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.types import Command, Overwrite, interrupt

import s3store
from s3store.collections.checkpoints import Checkpoints
from s3store.integrations.langgraph import LangGraphSaver
from tests.readable.support import is_paired, outline

CONFIG = {"configurable": {"thread_id": "t"}}


class Transcribed(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=5)]


class Added(TypedDict):
    history: Annotated[list, operator.add]


STATES = pytest.mark.parametrize("state", [MessagesState, Transcribed, Deltas])


@pytest.fixture
def archive():
    return s3store.open("memory://")


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def calling(*calls, **fields):
    calls = [
        {"name": name, "args": args, "id": f"{name}-{n}"} for n, (name, args) in enumerate(calls)
    ]
    return AIMessage("", tool_calls=calls, **fields)


def chain(state, *nodes, **options):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(**options)


def echo(archive, state, **options):
    def reply(state):
        return {"messages": [AIMessage(f"re: {state['messages'][-1].content}")]}

    return chain(state, ("reply", reply), checkpointer=LangGraphSaver(archive, linger=0, **options))


def agrees(archive, graph):
    expected = [(m.id, m.content) for m in graph.get_state(CONFIG).values["messages"]]
    return [(m.id, m.text) for m in archive.readable("t")] == expected


@STATES
def test_it_reads_as_the_graphs_own_state_through_edits_removals_and_branches(archive, state):
    graph = echo(archive, state)
    for turn in range(4):
        graph.invoke({"messages": [("user", f"Müller {turn}")]}, CONFIG)
        assert agrees(archive, graph)
    early = graph.get_state(CONFIG)
    first, second, *_ = early.values["messages"]
    for update in (
        [HumanMessage("edited", id=first.id), RemoveMessage(second.id)],
        "a bare string",
        [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("summary"), first],
        Overwrite([HumanMessage("afresh", id="a")]),
    ):
        graph.update_state(CONFIG, {"messages": update})
        assert agrees(archive, graph)
    graph.invoke({"messages": [("user", "branch")]}, early.config)
    assert agrees(archive, graph) and len(archive.readable("t")) == 10
    archive.checkpoints.prune("t", keep_last=1)
    assert agrees(archive, graph)


@STATES
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_each_message_has_the_time_of_its_turn(archive, state, durability):
    graph, ends = echo(archive, state), []
    for turn in range(6):
        graph.invoke({"messages": [("user", f"{turn}")]}, CONFIG, durability=durability)
        ends.append(archive.checkpoints.get("t").created_at)
    messages = archive.readable("t")
    assert [sum(end < m.created_at for end in ends) for m in messages] == [
        n // 2 for n in range(12)
    ]
    assert all(archive.readable("t", last=n) == messages[-n:] for n in (1, 2, 5))


@STATES
def test_a_message_without_a_name_is_its_nodes_also_after_an_edit(archive, state):
    def saying(*messages):
        return lambda _: {"messages": [*messages]}

    result = ToolMessage("shipped", tool_call_id="look_up-0", id="result")
    graph = chain(
        state,
        ("finder", saying(AIMessage("a", id="a"), calling(("look_up", {})))),
        ("tools", saying(result)),
        ("model", saying(AIMessage("b"))),
        ("writer", saying(AIMessage("c", name="ann"), AIMessage("d"))),
        ("editor", saying(AIMessage("A", id="a"))),
        checkpointer=LangGraphSaver(archive),
    )
    graph.invoke({"messages": [("user", "Go.")]}, CONFIG)
    messages = archive.readable("t")
    assert [m.agent for m in messages] == [None, *["finder"] * 3, None, "ann", "writer"]
    assert all(archive.readable("t", last=n) == messages[-n:] for n in range(1, 8))


@tool
def look_up(order: int) -> str:
    """Find an order."""
    if order != 1:
        raise ToolException("No such order.")
    return "shipped"


look_up.handle_tool_error = True


def test_create_agent(archive):
    agents = pytest.importorskip("langchain.agents")
    counts = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    done = AIMessage(
        [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "One shipped."}],
        usage_metadata=counts | {"input_token_details": {"cache_read": 4}},
        response_metadata={"model_name": "fake-1"},
    )
    model = Scripted(
        responses=[calling(("look_up", {"order": 1}), ("look_up", {"order": 2})), done]
    )
    agent = agents.create_agent(
        model, [look_up], name="clerk", checkpointer=LangGraphSaver(archive)
    )
    photo = {"type": "image", "base64": "AA==", "mime_type": "image/png"}
    state = agent.invoke({"messages": [HumanMessage(["Müller here.", photo])]}, CONFIG)

    expected = [
        ("user", None, "text", None, "Müller here."),
        ("user", None, "file", None, "data:image/png;base64,AA=="),
        ("assistant", "clerk", "call", "look_up", {"order": 1}),
        ("assistant", "clerk", "call", "look_up", {"order": 2}),
        ("tool", "clerk", "result", "look_up", "shipped"),
        ("tool", "clerk", "failure", "look_up", "No such order."),
        ("assistant", "clerk", "thinking", None, "Hm."),
        ("assistant", "clerk", "text", None, "One shipped."),
    ]
    messages = archive.readable("t")
    assert outline(messages) == expected and is_paired(messages)
    assert (messages[-1].model, messages[-1].usage) == ("fake-1", (10, 5, 4, 0))
    for dump in message_to_dict, dumpd, lambda message: message.model_dump():
        archive.conversations.replace("c", map(dump, state["messages"]))
        assert outline(archive.readable("c")) == expected


def test_a_deep_agent_and_its_subagent(archive):
    deepagents = pytest.importorskip("deepagents")
    helper = {"name": "researcher", "description": "Finds.", "system_prompt": "Find."}
    finder = Scripted(responses=[calling(("look_up", {"order": 1})), AIMessage("It shipped.")])
    task = {"description": "Find order 1.", "subagent_type": "researcher"}
    note = {"file_path": "/note.md", "content": "shipped"}
    script = [calling(("task", task)), calling(("write_file", note)), AIMessage("Done.")]
    agent = deepagents.create_deep_agent(
        Scripted(responses=script),
        subagents=[helper | {"model": finder, "tools": [look_up]}],
        checkpointer=LangGraphSaver(archive),
        name="lead",
    )
    agent.invoke({"messages": [{"role": "user", "content": "Where is it?"}]}, CONFIG)
    assert agrees(archive, agent) and is_paired(outer := archive.readable("t"))

    everything = archive.readable("t", subgraphs=True)
    assert outline(everything) == [
        *outline(outer[:2]),
        ("user", None, "text", None, "Find order 1."),
        ("assistant", "researcher", "call", "look_up", {"order": 1}),
        ("tool", "researcher", "result", "look_up", "shipped"),
        ("assistant", "researcher", "text", None, "It shipped."),
        *outline(outer[2:]),
    ]
    assert {message.agent for message in outer[1:]} == {"lead"}

    files = archive.checkpoints.decoded("t")["state"]["channel_values"]["files"]
    assert files == archive.checkpoints.step("t").state["files"]
    assert (files["(class)"], files["snapshot"]) == ("DeltaChannel", None)
    assert files["writes"][-1] == agent.get_state(CONFIG).values["files"] != {}


@STATES
def test_a_subgraph_shows_while_it_waits_and_once_when_it_is_done(archive, state):
    inner = chain(
        state,
        ("ask", lambda _: {"messages": [AIMessage("May I?")]}),
        ("wait", lambda _: {"messages": [HumanMessage(interrupt("?"))]}),
    )
    graph = chain(state, ("refunds", inner), checkpointer=LangGraphSaver(archive))
    graph.invoke({"messages": [("user", "Refund.")]}, CONFIG)
    waiting = archive.readable("t")
    assert [(m.agent, m.text) for m in waiting] == [(None, "Refund."), ("refunds", "May I?")]
    graph.invoke(Command(resume="Yes."), CONFIG)
    for subgraphs in False, True:
        done = archive.readable("t", subgraphs=subgraphs)
        assert [m.text for m in done] == ["Refund.", "May I?", "Yes."]
        assert (done[1].id, done[1].agent) == (waiting[1].id, "refunds")


def test_only_the_calls_that_kept_something_to_themselves_are_loaded(archive, monkeypatch):
    def think(state):
        aside = [AIMessage("Aside.")] if len(state["messages"]) == 9 else []
        return {"messages": [*aside, AIMessage("Long. " * 300)]}

    inner = chain(MessagesState, ("think", think))
    last_only = ("helper", lambda state: {"messages": inner.invoke(state)["messages"][-1:]})
    graph = chain(MessagesState, last_only, checkpointer=LangGraphSaver(archive, linger=0))
    for turn in range(8):
        graph.invoke({"messages": [("user", f"{turn}")]}, CONFIG)
    loaded, get = [], Checkpoints.get
    monkeypatch.setattr(Checkpoints, "get", lambda *a, **k: loaded.append(k) or get(*a, **k))
    texts = [message.text for message in archive.readable("t", subgraphs=True)]
    assert (len(texts), texts[8:10], len(loaded)) == (17, ["4", "Aside."], 2)


def test_a_graph_whose_messages_are_all_in_a_subgraph(archive):
    inner = chain(MessagesState, ("say", lambda _: {"messages": [AIMessage("Hi.")]}))

    def call(state):
        inner.invoke({"messages": [("user", "Hello.")]})

    graph = chain(Added, ("greeter", call), checkpointer=LangGraphSaver(archive))
    graph.invoke({"history": [1]}, CONFIG)
    assert [(m.agent, m.text) for m in archive.readable("t")] == [
        (None, "Hello."),
        ("greeter", "Hi."),
    ]


def test_a_deep_agents_tool_that_finished_beside_an_interrupt(archive):
    deepagents = pytest.importorskip("deepagents")

    def ask() -> str:
        """Ask a person."""
        return interrupt("?")

    model = Scripted(responses=[calling(("look_up", {"order": 1}), ("ask", {}))])
    saver = LangGraphSaver(archive)
    agent = deepagents.create_deep_agent(model, [look_up, ask], checkpointer=saver)
    agent.invoke({"messages": [("user", "Where is it?")]}, CONFIG)
    assert [message.text for message in archive.readable("t")] == ["Where is it?", "", "shipped"]


def test_a_task_that_finished_beside_an_interrupt(archive):
    builder = StateGraph(MessagesState)
    builder.add_node("fast", lambda _: {"messages": [AIMessage("Done.")]}).add_edge(START, "fast")
    builder.add_node("slow", lambda _: interrupt("?")).add_edge(START, "slow")
    graph = builder.compile(checkpointer=LangGraphSaver(archive))
    graph.invoke({"messages": [("user", "Go.")]}, CONFIG)
    assert agrees(archive, graph) and len(archive.readable("t")) == 2


def test_messages_without_ids_in_a_channel_of_another_name(archive):
    reply = {"history": [{"role": "assistant", "content": "Yes."}]}
    graph = chain(Added, ("reply", lambda _: reply), checkpointer=LangGraphSaver(archive))
    for _ in range(2):
        graph.invoke({"history": [("user", "Again?")]}, CONFIG)
    messages = archive.readable("t")
    assert [(m.role, m.text) for m in messages] == [("user", "Again?"), ("assistant", "Yes.")] * 2
    assert len({m.id for m in messages}) == len({m.created_at for m in messages}) == 4


def test_encrypted_messages_are_data(archive):
    class Reversing:
        def encrypt(self, plaintext):
            return "mirror", plaintext[::-1]

        def decrypt(self, name, ciphertext):
            return ciphertext[::-1]

    graph = echo(archive, MessagesState, serde=EncryptedSerializer(Reversing()))
    graph.invoke({"messages": [("user", "Secret.")]}, CONFIG)
    parts = [part for message in archive.readable("t") for part in message.parts]
    assert [(part.kind, *part.value) for part in parts] == [("data", "msgpack+mirror")] * 2


def test_a_burr_application(archive):
    core = pytest.importorskip("burr.core")
    from s3store.integrations.burr import BurrPersister

    @core.action(reads=[], writes=["chat_history"])
    def chat(state, prompt):
        asked = state.append(chat_history={"role": "user", "content": prompt})
        return asked.append(chat_history=AIMessage(f"re: {prompt}"))

    builder = core.ApplicationBuilder().with_actions(chat).with_transitions(("chat", "chat"))
    builder = builder.with_state(staff=[{"name": "Ann", "role": "user"}]).with_entrypoint("chat")
    app = builder.with_identifiers(app_id="t").with_state_persister(BurrPersister(archive)).build()
    for prompt in "ab":
        app.step(inputs={"prompt": prompt})
    messages = archive.readable("t")
    assert [(m.role, m.text) for m in messages][2:] == [("user", "b"), ("assistant", "re: b")]
    assert len(messages) == 4 and messages[1].created_at < messages[2].created_at
