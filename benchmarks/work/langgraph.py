"""A graph that adds a 1 KB message at each step, and saves each step before it takes the next."""

import asyncio
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import add_messages

from benchmarks.bench import THREADS, Objects, in_threads
from tests.support.prose import prose

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 10_000}


class State(TypedDict):
    messages: Annotated[list, add_messages]
    left: int


def _graph(saver):
    def speak(state):
        return {"messages": [AIMessage(prose(len(state["messages"])))], "left": state["left"] - 1}

    builder = StateGraph(State).add_node("speak", speak).add_edge(START, "speak")
    builder.add_conditional_edges("speak", lambda state: "speak" if state["left"] else END)
    return builder.compile(checkpointer=saver)


def _start(held, steps):
    return {"messages": [AIMessage(prose(n)) for n in range(held)], "left": steps}


def _check(history, held, steps):
    texts = [prose(n) for n in range(held + steps)]
    assert len(history) == steps + 2
    for back, snapshot in enumerate(history[:-1]):
        assert [m.content for m in snapshot.values["messages"]] == texts[: len(texts) - back]


def _saver(bench):
    from s3store.integrations.langgraph import LangGraphSaver

    return LangGraphSaver(bench.archive())


def _run(bench, held, steps, connect, reads):
    held, steps = bench.size(held), bench.size(steps)
    graph, start = _graph(connect(bench)), _start(held, steps)
    with bench.timed("run") as sample:
        graph.invoke(start, CONFIG, durability="sync")
        sample.note = f"{steps} steps"
    for _ in range(reads):
        graph = _graph(connect(bench))
        with bench.timed("history"):
            history = list(graph.get_state_history(CONFIG))
        _check(history, held, steps)
        del history


def ours(bench, held, steps):
    _run(bench, held, steps, _saver, reads=3)


def peer(bench, held, steps):
    from langgraph_checkpoint_objectstorage import ObjectStorageSaver

    def connect(bench):
        options = bench.s3fs_options()
        saver = ObjectStorageSaver.from_conn_string(bench.url, compression="zstd", **options)
        absent = [{"configurable": {"thread_id": f"warm-{n}"}} for n in range(THREADS)]
        saver.get_tuple(absent[0])
        in_threads(saver.get_tuple, absent)
        return saver

    _run(bench, held, steps, connect, reads=1)


def floor(bench, steps):
    """The least that any saver on S3 could do: one PUT of 1 KB for each checkpoint."""
    objects = Objects(bench)

    class Saver(InMemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            objects.put("t", prose(metadata["step"]).encode())
            return super().put(config, checkpoint, metadata, new_versions)

    saver = Saver()
    _run(bench, 0, steps, lambda _: saver, reads=1)


def awaited(bench, held, steps):
    async def main(held, steps):
        graph, start = _graph(_saver(bench)), _start(held, steps)
        with bench.timed("run") as sample:
            await graph.ainvoke(start, CONFIG, durability="sync")
            sample.note = f"{steps} steps"
        graph = _graph(_saver(bench))
        for _ in range(3):
            with bench.timed("get_state"):
                latest = await graph.aget_state(CONFIG)
            assert len(latest.values["messages"]) == held + steps
        with bench.timed("history"):
            history = [snapshot async for snapshot in graph.aget_state_history(CONFIG)]
        _check(history, held, steps)

    asyncio.run(main(bench.size(held), bench.size(steps)))


def chat(bench, turns, nested):
    """A chat whose one node is a subgraph, or else does the same work itself."""

    def only(node, saver=None):
        builder = StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent")
        return builder.compile(checkpointer=saver)

    def reply(state):
        return {"messages": [AIMessage(prose(len(state["messages"])))]}

    graph = only(only(reply) if nested else reply, _saver(bench))
    for turn in range(bench.size(turns)):
        with bench.timed("turn"):
            state = graph.invoke({"messages": [prose(2 * turn)]}, CONFIG)
        assert len(state["messages"]) == 2 * turn + 2


def store(bench, held):
    from langgraph.store.base import PutOp

    from s3store.integrations.langgraph import LangGraphStore

    held, where = bench.size(held), ("users", "ann")
    items = [PutOp(where, f"k{n}", {"n": n, "text": prose(n)}) for n in range(held)]
    LangGraphStore(bench.archive(direct=True)).batch(items)
    for label, call, expected in (
        ("put", lambda it: it.put(where, "new", {"n": -1}), None),
        ("get", lambda it: it.get(where, "k0").value["text"], prose(0)),
        ("search", lambda it: [i.key for i in it.search(where, filter={"n": -1})], ["new"]),
        ("list_namespaces", lambda it: it.list_namespaces(), [where]),
    ):
        memory = LangGraphStore(bench.archive())
        for _ in range(4):
            with bench.timed(label):
                found = call(memory)
            assert found == expected
