import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store import recording

pytest.importorskip("langgraph")

from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from s3store.integrations.langgraph import LangGraphRecorder, LangGraphSaver


class Scripted(BaseChatModel):
    """Calls the tools that the last message lists as JSON, and otherwise repeats that message."""

    model: str = "scripted"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _answer(self, messages, kind):
        text = messages[-1].text
        if text == "fail":
            raise ConnectionError("no model")
        wanted = json.loads(text) if messages[-1].type == "human" and text[0] == "[" else []
        calls = [
            {"name": name, "args": args, "id": f"c{n}"} for n, (name, args) in enumerate(wanted)
        ]
        usage = {
            "input_tokens": 10 * len(messages),
            "output_tokens": 3,
            "total_tokens": 10 * len(messages) + 3,
            "input_token_details": {"cache_read": 4, "cache_creation": 2},
            "output_token_details": {"reasoning": 1},
        }
        about = {"usage_metadata": usage, "response_metadata": {"model_name": "scripted-1"}}
        return kind("" if calls else text, tool_calls=calls, **about)

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, AIMessage))])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        yield ChatGenerationChunk(message=AIMessageChunk(""))
        yield ChatGenerationChunk(message=self._answer(messages, AIMessageChunk))


@tool
def echo(text: str) -> str:
    """Repeat."""
    return text


@tool
def broken() -> str:
    """Raise."""
    raise ValueError("no such order")


@tool
def polite() -> str:
    """Fail with a message of its own."""
    raise ToolException("out of stock")


polite.handle_tool_error = True


@tool
def ask() -> str:
    """Interrupt."""
    return interrupt("May I?")


@tool
def delegate(text: str) -> str:
    """Run a subagent."""
    return agent(name="helper").invoke(say(("echo", {"text": text})))["messages"][-1].text


def agent(*tools, **options):
    def model(state):
        return {"messages": [Scripted().invoke(state["messages"])]}

    node = ToolNode([echo, broken, polite, ask, delegate, *tools], handle_tool_errors=True)
    builder = StateGraph(MessagesState).add_node(model).add_node("tools", node)
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    return builder.add_edge("tools", "model").compile(**options)


def say(*calls):
    return {"messages": [("user", json.dumps(calls))]}


async def drain(stream):
    return [chunk async for chunk in stream]


WAYS = {
    "invoke": lambda graph, *args: graph.invoke(*args),
    "ainvoke": lambda graph, *args: asyncio.run(graph.ainvoke(*args)),
    "stream": lambda graph, *args: [*graph.stream(*args, stream_mode="messages")],
    "astream_events": lambda graph, *args: asyncio.run(drain(graph.astream_events(*args))),
}


@pytest.fixture
def archive():
    return s3store.open("memory://")


@pytest.fixture
def recorder(archive):
    recorder = LangGraphRecorder(archive)
    yield recorder
    assert not recorder._steps and not recorder.stats().lost


def on(recorder, *others, thread="t1"):
    return {"callbacks": [recorder, *others], "configurable": {"thread_id": thread}}


def recorded(recorder, *scope):
    """The runs, in the order in which they began."""
    assert recorder.force_flush()
    return sorted(recorder.archive.scope(*scope).runs.iter(), key=lambda run: run.started_at)


def same_tokens(runs, counter):
    [usage] = counter.usage_metadata.values()
    details = usage["input_token_details"]
    theirs = {
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "cached_tokens": details["cache_read"],
        "cache_write_tokens": details["cache_creation"],
        "reasoning_tokens": usage["output_token_details"]["reasoning"],
    }
    return theirs == {name: sum(getattr(run, name) for run in runs) for name in theirs}


@pytest.mark.parametrize("way", WAYS)
def test_parallel_and_failing_tools_and_a_subagent(archive, recorder, way):
    counter, mine = UsageMetadataCallbackHandler(), archive.scope("ann")
    calls = [("echo", {"text": "Müller"}), ("broken", {}), ("polite", {}), ("missing", {"a": 1})]
    given = say(*calls, ("delegate", {"text": "deep"}))
    WAYS[way](agent(name="boss", checkpointer=LangGraphSaver(mine)), given, on(recorder, counter))

    run, child = recorded(recorder, "ann")  # They lie beside their thread.
    assert (run.name, run.state, run.conversation_id, run.input) == (
        "boss",
        "COMPLETE",
        "t1",
        given,
    )
    assert run.output == {"messages": [{"role": "assistant", "content": "deep"}]}
    assert (child.name, child.state, child.parent_id) == ("helper", "COMPLETE", run.id)
    assert [call.output for call in mine.runs.tool_calls(child.id)] == ["deep"]
    found = {call.tool_name: call for call in mine.runs.tool_calls(run.id)}
    assert len(mine.runs.tool_calls(run.id)) == 5
    assert (found["echo"].input, found["echo"].output) == ({"text": "Müller"}, "Müller")
    assert found["echo"].duration > 0 and found["echo"].metadata == {"call_id": "c0"}
    assert (found["broken"].status, found["broken"].error) == (
        "FAILED",
        "ValueError: no such order",
    )
    assert (found["polite"].status, found["polite"].error) == ("FAILED", "out of stock")
    assert found["missing"].input == {"a": 1} and "not a valid tool" in found["missing"].error
    models = [(call.model, call.input_tokens) for call in mine.runs.model_calls(run.id)]
    assert models == [("scripted-1", 10), ("scripted-1", 70)] and same_tokens([run, child], counter)


@pytest.mark.parametrize("way", ["invoke", "astream_events"])
def test_an_interrupt_in_a_subgraph_and_its_resumption(archive, recorder, way):
    builder = StateGraph(MessagesState).add_node("inner", agent(name="inner"))
    graph = builder.add_edge(START, "inner").compile(checkpointer=LangGraphSaver(archive))
    WAYS[way](graph, say(("ask", {})), on(recorder))
    WAYS[way](graph, Command(resume="Yes"), on(recorder))
    paused, inner, resumed, again = runs = recorded(recorder)
    assert [run.state for run in runs] == [*["NEED_CLARIFICATION"] * 2, *["COMPLETE"] * 2]
    assert paused.output == inner.output == {"interrupts": ["May I?"]} and paused.error is None
    assert resumed.input == {"resume": "Yes"} and again.parent_id == resumed.id
    calls = [*archive.runs.tool_calls(inner.id), *archive.runs.tool_calls(again.id)]
    assert [(c.status, c.output) for c in calls] == [
        ("NEED_CLARIFICATION", None),
        ("SUCCESS", "Yes"),
    ]


def test_other_ways_to_pause(archive, recorder):
    saver = LangGraphSaver(archive.scope("ann"))
    stops = agent(checkpointer=saver, interrupt_before=["tools"])
    wrapped = RunnableLambda(lambda given: given) | stops
    wrapped.invoke(say(("echo", {"text": "x"})), on(recorder))
    stream = agent(checkpointer=saver).stream(say(("ask", {})), on(recorder, thread="t2"))
    next(update for update in stream if "__interrupt__" in update)
    stream.close()
    runs = recorded(recorder, "ann")
    assert [run.state for run in runs] == ["NEED_CLARIFICATION"] * 3
    assert [run.conversation_id for run in runs] == ["t1", "t1", "t2"]


def test_a_failure_and_cancellations(archive, recorder):
    with pytest.raises(ConnectionError):
        agent().invoke({"messages": ["fail"]}, on(recorder))
    stream = agent().stream(say(("echo", {"text": "x"})), on(recorder))
    next(stream), stream.close()

    async def cancel():
        @tool
        async def hang() -> str:
            """Never return."""
            running.cancel()
            await asyncio.Event().wait()

        running = asyncio.create_task(agent(hang).ainvoke(say(("hang", {})), on(recorder)))
        await asyncio.wait([running])

    asyncio.run(cancel())
    failed, left, cancelled = recorded(recorder)
    assert (failed.state, failed.error) == ("FAILED", "ConnectionError: no model")
    assert [call.error for call in archive.runs.model_calls(failed.id)] == [failed.error]
    assert (left.state, cancelled.state, cancelled.error) == ("CANCELLED", "CANCELLED", None)
    assert [call.status for call in archive.runs.tool_calls(cancelled.id)] == ["CANCELLED"]


@pytest.mark.parametrize("threads", [False, True])
def test_50_invocations_at_once_do_not_mix(archive, recorder, threads):
    graph, counter = agent(), UsageMetadataCallbackHandler()

    def arguments(n):
        return say(("delegate", {"text": f"u{n}"})), on(recorder, counter, thread=f"t{n}")

    def request(n, everyone=threading.Barrier(50)):  # noqa: B008
        with recording.scope(f"u{n}"):
            everyone.wait(60)
            graph.invoke(*arguments(n))

    async def arequest(n):
        with recording.scope(f"u{n}"):
            await graph.ainvoke(*arguments(n))

    async def all_at_once():
        await asyncio.gather(*map(arequest, range(50)))

    if threads:
        with ThreadPoolExecutor(50) as pool:
            [*pool.map(request, range(50))]
    else:
        asyncio.run(all_at_once())
    runs = []
    for n in range(50):
        run, child = recorded(recorder, f"u{n}")
        assert (run.conversation_id, child.parent_id) == (f"t{n}", run.id)
        for one in run, child:
            [call] = archive.scope(f"u{n}").runs.tool_calls(one.id)
            assert (call.input, call.output, one.input_tokens) == ({"text": f"u{n}"}, f"u{n}", 40)
        runs += [run, child]
    assert same_tokens(runs, counter) and not recorded(recorder)


def test_plain_langchain_and_the_functional_api(archive, recorder):
    chain = PromptTemplate.from_template("Say {word}") | FakeListLLM(responses=["Hi"])
    assert "".join(chain.stream({"word": "hi"}, {"callbacks": [recorder]})) == "Hi"
    echo.invoke({"text": "alone"}, {"callbacks": [recorder]})

    @task
    def work(text):
        return echo.invoke({"text": text})

    @entrypoint()
    def flow(texts):
        return [future.result() for future in [*map(work, texts)]]

    flow.invoke(["a", "b"], {"callbacks": [recorder]})
    chained, alone, flowed = recorded(recorder)
    assert (chained.input, chained.output) == ({"word": "hi"}, "Hi")
    assert len(archive.runs.model_calls(chained.id)) == 1
    assert (
        [call.output for call in archive.runs.tool_calls(alone.id)] == [alone.output] == ["alone"]
    )
    assert sorted(c.output for c in archive.runs.tool_calls(flowed.id)) == flowed.output == [*"ab"]


def test_create_agent_with_an_approval(archive, recorder):
    agents = pytest.importorskip("langchain.agents")
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    asks, counter = HumanInTheLoopMiddleware({"echo": True}), UsageMetadataCallbackHandler()
    saver = LangGraphSaver(archive)
    graph = agents.create_agent(Scripted(), [echo], middleware=[asks], checkpointer=saver)
    graph.invoke(say(("echo", {"text": "x"})), on(recorder, counter))
    graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), on(recorder, counter))
    paused, resumed = recorded(recorder)
    assert (paused.state, resumed.state) == ("NEED_CLARIFICATION", "COMPLETE")
    assert [call.output for call in archive.runs.tool_calls(resumed.id)] == ["x"]
    assert not archive.runs.tool_calls(paused.id) and same_tokens([paused, resumed], counter)


def test_a_deep_agent_and_its_subagent(archive, recorder):
    deepagents = pytest.importorskip("deepagents")
    helper = {"name": "helper", "description": "Helps", "system_prompt": "Help", "tools": [echo]}
    graph = deepagents.create_deep_agent(Scripted(), subagents=[helper], name="deep")
    job = {"subagent_type": "helper", "description": json.dumps([("echo", {"text": "found"})])}
    counter = UsageMetadataCallbackHandler()
    graph.invoke(say(("task", job)), on(recorder, counter))
    run, child = recorded(recorder)
    assert (run.name, child.name, child.parent_id) == ("deep", "helper", run.id)
    [call] = archive.runs.tool_calls(run.id)
    assert (call.input, call.output) == (job, "found") and same_tokens([run, child], counter)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_polite_failure_without_a_call_id_is_a_failure(way):
    recorder = LangGraphRecorder("memory://")
    for each in polite, echo:
        WAYS[way](each, {"text": "Hi"}, {"callbacks": [recorder]})
    assert recorder.force_flush()
    runs = recorder.archive.runs
    calls = {(c.tool_name, c.status, c.error) for r in runs.list() for c in runs.tool_calls(r.id)}
    assert calls == {("polite", "FAILED", "out of stock"), ("echo", "SUCCESS", None)}


def test_graphs_of_two_users_in_one_chain_each_go_to_their_checkpointers_scope():
    archive = s3store.open("memory://")
    recorder = LangGraphRecorder(archive)

    def job(_):
        recorder.force_flush()  # The chain has been stored before any graph begins.
        for user in "ann", "bob":
            graph = agent(name=user, checkpointer=LangGraphSaver(archive.scope(user)))
            graph.invoke(say(("delegate", {"text": user})), {"configurable": {"thread_id": "t"}})

    RunnableLambda(job).invoke(None, {"callbacks": [recorder]})
    assert recorder.force_flush() and [run.name for run in archive.runs.list()] == ["job"]
    for user in "ann", "bob":
        assert {run.name for run in archive.scope(user).runs.list()} == {user, "helper"}
