"""A chat with `create_agent`: at each turn a slow model calls a tool, and then answers."""

import time

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.bench import Objects
from tests.support.prose import prose

CONFIG = {"configurable": {"thread_id": "t"}}
THINKING = 0.1
"""The seconds that the model takes for each of a turn's two replies."""
SIZE = 160
"""The characters of a question, a result or an answer."""


class Model(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        time.sleep(THINKING)
        n = len(messages)
        if messages[-1].type == "tool":
            reply = AIMessage(prose(n, SIZE))
        else:
            call = {"name": "look_up", "args": {"passage": n + 1}, "id": f"call-{n}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def look_up(passage: int) -> str:
    """The passage with this number."""
    return prose(passage, SIZE)


def _agent(saver):
    return create_agent(Model(), [look_up], checkpointer=saver)


def _check(state, count):
    texts = [message.content for message in state["messages"]]
    assert texts == ["" if n % 4 == 1 else prose(n, SIZE) for n in range(count)]


def _chat(bench, turns, saver, reader, weigh=lambda: None):
    """Take turns through `saver`, and read the chat back through the saver that `reader` makes."""
    agent, count = _agent(saver), 4 * bench.size(turns)
    for n in range(0, count, 4):
        with bench.timed("turn") as sample:
            began = time.perf_counter()
            state = agent.invoke({"messages": [prose(n, SIZE)]}, CONFIG)
            sample.seconds = time.perf_counter() - began
            sample.stored = weigh() if n + 4 == count else None
        _check(state, n + 4)
    _check(_agent(reader()).get_state(CONFIG).values, count)


def ours(bench, turns):
    from s3store.integrations.langgraph import LangGraphSaver

    saver = LangGraphSaver(bench.archive())
    _chat(bench, turns, saver, lambda: LangGraphSaver(bench.archive(direct=True)))


def in_memory(bench, turns):
    saver = InMemorySaver()
    _chat(bench, turns, saver, lambda: saver)


def postgres(bench, turns):
    """On loopback, with no proxy and no `fsync`. Its size is that of its tables and indexes."""
    from langgraph.checkpoint.postgres import PostgresSaver

    from tests.support.postgres import postgres_server

    def weigh():
        query = "SELECT sum(pg_total_relation_size(relid)) AS size FROM pg_stat_user_tables"
        return int(saver.conn.execute(query).fetchone()["size"])

    with postgres_server() as server, PostgresSaver.from_conn_string(server) as saver:
        saver.setup()
        _chat(bench, turns, saver, lambda: saver, weigh)


def trips(bench, turns):
    """The least that a turn can wait for: a read before it, and one write after it."""
    objects = Objects(bench)
    objects.put("t", prose(0, SIZE).encode())
    for n in range(bench.size(turns)):
        with bench.timed("turn"):
            read = objects.get("t")
            objects.put("t", prose(n + 1, SIZE).encode())
        assert read.decode() == prose(n, SIZE)
