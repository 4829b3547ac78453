import asyncio
import json
import re
import runpy
import sys
from contextlib import suppress

import pytest

import s3store
from s3store import recording

pytest.importorskip("agents")

import agents
import openai
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, Usage, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tracing import get_trace_provider, set_trace_provider
from agents.tracing.provider import DefaultTraceProvider

from s3store.integrations.openai_agents import OpenAIRecorder, OpenAISession, _private, _runner


@pytest.fixture
def archive():
    return s3store.open("memory://")


@pytest.fixture
def recorder(archive):
    """The only processor of a provider of its own, so that no trace is exported."""
    before = get_trace_provider()
    set_trace_provider(DefaultTraceProvider())
    agents.set_tracing_disabled(False)
    agents.add_trace_processor(recorder := OpenAIRecorder(archive))
    yield recorder
    set_trace_provider(before)
    assert not (recorder._steps or recorder._between_agents or recorder.stats().lost)


@function_tool
async def echo(text: str) -> str:
    await asyncio.sleep(0)
    return text


@function_tool
def broken() -> str:
    raise ValueError("no such order")


@function_tool(needs_approval=True)
def refund() -> str:
    return "Refunded"


def agent(name, *turns, tools=(), traces=False, **options):
    """An agent that answers each turn with a text, or with calls given as names and arguments."""

    def output(turn):
        if isinstance(turn, str):
            return [assistant_message(turn)]
        return [function_call(tool, args, call_id=f"{name}-{tool}") for tool, args in turn]

    usage = Usage(requests=1, input_tokens=10, output_tokens=3, total_tokens=13)
    usage.input_tokens_details.cached_tokens, usage.output_tokens_details.reasoning_tokens = 4, 1
    steps = [turn if isinstance(turn, Exception) else output(turn) for turn in turns]
    model = ScriptedModel(steps, default_usage=usage, emit_traces=traces)
    return Agent(name=name, model=model, tools=[echo, broken, refund, *tools], **options)


async def streamed(*args, **options):
    result = Runner.run_streamed(*args, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.fixture(params=["run", "streamed", "no task spans"])
def run(request):
    async def run(*args, config=None, **options):
        tracing = {"include_task_and_turn_spans": request.param != "no task spans"}
        call = streamed if request.param == "streamed" else Runner.run
        return await call(*args, run_config=RunConfig(tracing=tracing, **config or {}), **options)

    return run


def recorded(recorder, *scope):
    """The runs, in the order in which they began."""
    assert recorder.force_flush()
    return sorted(recorder.archive.scope(*scope).runs.iter(), key=lambda run: run.started_at)


def same_tokens(runs, result):
    usage = result.context_wrapper.usage
    theirs = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.input_tokens_details.cached_tokens,
        "reasoning_tokens": usage.output_tokens_details.reasoning_tokens,
    }
    ours = {name: sum(getattr(run, name) for run in runs) for name in theirs}
    return ours == theirs and all(ours.values())


@pytest.mark.parametrize("traces", [False, True])
def test_parallel_and_failing_tools_a_subagent_and_a_handoff(archive, recorder, run, traces):
    helper = agent("helper", [("echo", {"text": "deep"})], "Found", traces=traces)
    calls = [("echo", {"text": "Müller"}), ("broken", {}), ("ask", {"input": "Look"})]
    others = {"tools": [helper.as_tool("ask", "Asks")], "handoffs": [agent("closer", "Bye")]}
    boss = agent("boss", calls, [("transfer_to_closer", {})], traces=traces, **others)
    mine = archive.scope("ann")
    try:
        raise KeyError("what the program was handling is no failure of the run")
    except KeyError:
        result = asyncio.run(run(boss, "Hello", session=OpenAISession(mine, "c1")))

    top, child = recorded(recorder, "ann")  # They lie beside their session.
    assert (top.name, top.state, top.conversation_id) == ("boss", "COMPLETE", "c1")
    assert (top.input, top.output, child.input, child.output) == ("Hello", "Bye", "Look", "Found")
    assert (child.name, child.parent_id, child.conversation_id) == ("helper", top.id, "c1")
    said, failed, asked, handoff = mine.runs.tool_calls(top.id)
    assert (said.input, said.output, said.status) == ({"text": "Müller"}, "Müller", "SUCCESS")
    assert said.metadata == {"agent": "boss", "call_id": "boss-echo"} and said.duration > 0
    assert (failed.status, failed.error) == ("FAILED", "ValueError: no such order")
    assert "error occurred" in failed.output
    assert (asked.output, handoff.metadata["to_agent"]) == ("Found", "closer")
    requests = mine.runs.model_calls(top.id)
    assert [call.metadata["agent"] for call in requests] == ["boss", "boss", "closer"]
    assert {(call.model, call.error) for call in requests} == {("ScriptedModel", None)}
    assert same_tokens([top, child], result)


@pytest.mark.parametrize("nested", [False, True])
def test_an_approval_and_its_resumption(archive, recorder, run, nested):
    first = agent("clerk", [("refund", {})], "Done")
    if nested:
        tools = [first.as_tool("ask", "Asks")]
        first = agent("boss", [("ask", {"input": "Refund"})], "Done", tools=tools)
    result = asyncio.run(run(first, "Refund", config={"group_id": "g1"}))
    paused = recorded(recorder)
    assert [run.state for run in paused] == ["NEED_CLARIFICATION"] * (1 + nested)
    for one in paused:
        assert one.output == {"interrupts": [{"tool_name": "refund", "arguments": "{}"}]}
        assert [call.status for call in archive.runs.tool_calls(one.id)] == ["NEED_CLARIFICATION"]
    state = result.to_state()
    state.approve(result.interruptions[0])
    result = asyncio.run(run(first, state))
    runs = recorded(recorder)
    assert [run.state for run in runs[len(paused) :]] == ["COMPLETE"] * (1 + nested)
    assert [call.output for call in archive.runs.tool_calls(runs[-1].id)] == ["Refunded"]
    assert {run.conversation_id for run in runs} == {"g1"} and same_tokens(runs, result)


def test_failures(archive, recorder, run):
    @agents.input_guardrail
    def strict(*_):
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered=True)

    for failing, options in [
        (agent("a", ConnectionError("no model")), {}),
        (agent("b", [("echo", {"text": "x"})], "Done"), {"max_turns": 1}),
        (agent("c", [("missing", {})]), {}),
        (agent("d", "Fine", input_guardrails=[strict]), {}),
    ]:
        with pytest.raises((ConnectionError, agents.AgentsException)):
            asyncio.run(run(failing, "Hello", **options))
    runs = recorded(recorder)
    assert [run.state for run in runs] == ["FAILED"] * 4
    for one, word in zip(runs, ["no model", "Max turns", "missing", "uardrail"], strict=True):
        assert word in one.error
    assert [call.error for call in archive.runs.model_calls(runs[0].id)] == [runs[0].error]


def test_cancellations(archive, recorder):
    async def cancel(begin):
        @function_tool
        async def hang() -> str:
            running.cancel()
            await asyncio.Event().wait()

        running = begin(agent("a", [("hang", {})], tools=[hang]), "Hello")
        with suppress(asyncio.CancelledError):
            await getattr(running, "run_loop_task", running)

    asyncio.run(cancel(lambda *args: asyncio.create_task(Runner.run(*args))))
    asyncio.run(cancel(Runner.run_streamed))
    runs = recorded(recorder)
    assert [(run.state, run.error) for run in runs] == [("CANCELLED", None)] * 2
    for run in runs:
        assert [(c.status, c.input) for c in archive.runs.tool_calls(run.id)] == [("CANCELLED", {})]


def test_a_run_that_forbids_sensitive_data_keeps_none(archive, recorder, run, tmp_path):
    calls = [("echo", {"text": "secret"}), ("broken", {})]
    hidden = {"trace_include_sensitive_data": False}
    asyncio.run(run(agent("a", calls, "secret"), "secret", config=hidden))
    with pytest.raises(ValueError, match="secret"):
        asyncio.run(run(agent("a", ValueError("secret")), "secret", config=hidden))
    assert [(r.input_tokens, r.error) for r in recorded(recorder)] == [
        (20, None),
        (0, "ValueError"),
    ]
    archive.export(tmp_path)
    exported = "".join(path.read_text() for path in tmp_path.rglob("*.jsonl"))
    assert "echo" in exported and not re.search("secret|such order", exported)


def test_50_invocations_in_one_trace_do_not_mix(archive, recorder):
    async def request(user):
        helper = agent("helper", [("echo", {"text": user})], user).as_tool("ask", "Asks")
        with recording.scope(user):
            boss = agent("boss", [("ask", {"input": user})], user, tools=[helper])
            return await Runner.run(boss, user)

    async def all_at_once():
        with agents.trace("everyone"):
            return await asyncio.gather(*(request(f"u{n}") for n in range(50)))

    for n, result in enumerate(asyncio.run(all_at_once())):
        run, child = runs = recorded(recorder, user := f"u{n}")
        assert child.parent_id == run.id and same_tokens(runs, result)
        for one in runs:
            [call] = archive.scope(user).runs.tool_calls(one.id)
            assert {one.input, one.output, call.output, *call.input.values()} == {user}


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_own_model_with_a_mock_transport(archive, recorder, stream):
    usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    usage |= {"input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 1}}
    mcp = {"type": "mcp_call", "id": "m", "server_label": "shop", "name": "track", "error": "Down"}
    search = {"type": "file_search_call", "id": "f", "queries": ["Köln"], "status": "completed"}
    output = [mcp | {"arguments": '{"order": 1}'}, search | {"results": [{"text": "Found"}]}]
    output.append(assistant_message("Hi").model_dump())
    response = {"id": "r", "model": "small-2026", "output": output, "usage": usage}
    event = {"type": "response.completed", "response": response, "sequence_number": 0}
    body = {"text": f"data: {json.dumps(event)}\n\n"} if stream else {"json": response}
    http = sys.modules[openai.DefaultAsyncHttpxClient.__base__.__module__]
    transport = http.MockTransport(lambda request: http.Response(200, **body))
    client = openai.AsyncOpenAI(api_key="none", http_client=http.AsyncClient(transport=transport))
    real = Agent(name="real", model=agents.OpenAIResponsesModel("small", client))
    result = asyncio.run((streamed if stream else Runner.run)(real, "Hello"))
    [run] = recorded(recorder)
    [call] = archive.runs.model_calls(run.id)
    assert (run.output, call.model, call.cache_write_tokens) == ("Hi", "small-2026", 3)
    assert call.error is None and same_tokens([run], result)
    track, search = archive.runs.tool_calls(run.id)
    assert (track.tool_name, track.input, track.error) == ("track", {"order": 1}, "Down")
    assert (search.tool_name, search.status, search.input) == ("file_search", "SUCCESS", ["Köln"])
    assert search.output[0]["text"] == "Found"


def test_a_recorder_warns_if_tracing_is_off_and_leaves_that_setting_open(
    archive, recorder, monkeypatch, caplog
):
    set_trace_provider(provider := DefaultTraceProvider())
    monkeypatch.delenv("OPENAI_AGENTS_DISABLE_TRACING")
    caplog.clear()
    OpenAIRecorder(archive)
    assert not caplog.text
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    OpenAIRecorder(archive)
    assert "No runs will be recorded" in caplog.text and provider.is_disabled()


def test_a_changed_runner_stops_only_those_who_record(archive, monkeypatch):
    monkeypatch.setattr("agents.run.AgentRunner._run_impl", lambda self: None)
    for module in _private, _runner:
        runpy.run_path(module.__file__)
    _runner.runner_functions.cache_clear()
    with pytest.raises(ImportError, match=r"_run_impl.*installed openai-agents"):
        OpenAIRecorder(archive)
