"""What holds through each of the three frameworks, and how a recorder is installed."""

import asyncio
import re
import subprocess
import sys
import time

import pytest

import s3store
from s3store import recording
from tests.support.examples import run_example

pytest.importorskip("opentelemetry.sdk")

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from s3store.integrations.otel import SpanRecorder


def tokens(run):
    return run.input_tokens, run.output_tokens, run.cached_tokens, run.reasoning_tokens


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("how", ["say", "stream"])
async def test_an_invocation_with_parallel_tools_is_one_run(chat, stored, how):
    await getattr(chat, how)("call look:Müller look:b")
    [run] = stored(chat.place)
    assert (run.name, run.state, run.conversation_id) == ("clerk", "COMPLETE", "chat")
    assert (run.input, run.output, run.error) == ("call look:Müller look:b", "done", None)
    assert tokens(run) == chat.tokens() and run.input_tokens == 223
    tools, models = chat.place.runs.tool_calls(run.id), chat.place.runs.model_calls(run.id)
    assert [(call.tool_name, call.status, call.input, call.output) for call in tools] == [
        ("look", "SUCCESS", {"word": word}, {"found": word}) for word in ("Müller", "b")
    ]
    assert [(call.model, call.input_tokens) for call in models] == [
        ("scripted", 123),
        ("scripted", 100),
    ]
    for call in [*tools, *models]:
        assert run.started_at <= call.started_at and 0 < call.duration < run.duration


async def test_each_turn_has_its_own_input_and_tokens(chat, stored):
    await chat.say("one")
    await chat.say("three")
    first, second = stored(chat.place)
    assert (first.input, first.output) == ("one", "re: one")
    assert (second.input, second.output, tokens(second)) == ("three", "re: three", chat.tokens())
    assert {run.id for run in chat.place.runs.list(conversation_id="chat")} == {first.id, second.id}


async def test_a_failure_that_the_model_is_told_of_is_the_tools_error(chat, stored):
    await chat.say("call fail:tea refuse:milk")
    [run] = stored(chat.place)
    raised, refused = chat.place.runs.tool_calls(run.id)
    assert (run.state, raised.status, refused.status) == ("COMPLETE", "FAILED", "FAILED")
    assert raised.error.endswith("Error: no tea") and refused.error.endswith("no milk")
    assert (raised.input, refused.input) == ({"word": "tea"}, {"word": "milk"})


async def test_a_models_error_fails_the_run(chat, stored):
    with pytest.raises(ConnectionError):
        await chat.say("crash")
    [run] = stored(chat.place)
    [call] = chat.place.runs.model_calls(run.id)
    assert (run.state, run.input, run.output) == ("FAILED", "crash", None)
    assert run.error == call.error == "ConnectionError: the model is down"


async def test_a_subagent_is_a_child_run_with_its_own_tokens(chat, stored):
    await chat.say("call helper:hello")
    parent, child = stored(chat.place)
    assert (child.parent_id, child.name, child.conversation_id) == (parent.id, "helper", "chat")
    assert (child.state, child.input, child.output) == ("COMPLETE", "hello", "re: hello")
    assert tokens(parent) == chat.tokens() and tokens(child)[:3] == (105, 7, 40)
    assert [call.tool_name for call in chat.place.runs.tool_calls(parent.id)] == ["helper"]


async def test_an_interrupt_needs_clarification_and_its_answer_is_a_new_run(chat, stored):
    await chat.say("call approve:refund look:a")
    await chat.approve()
    asked, resumed = stored(chat.place)
    assert (asked.state, asked.error) == ("NEED_CLARIFICATION", None)
    assert (resumed.state, resumed.output, tokens(resumed)) == ("COMPLETE", "done", chat.tokens())
    assert resumed.input != asked.input
    calls = [*chat.place.runs.tool_calls(asked.id), *chat.place.runs.tool_calls(resumed.id)]
    assert [(call.tool_name, call.status, call.error) for call in calls] == [
        ("approve", "NEED_CLARIFICATION", None),
        ("look", "SUCCESS", None),
        ("approve", "SUCCESS", None),
    ]


async def test_a_run_shows_its_work_unasked_and_a_cancellation_is_cancelled(chat, stored):
    runs = chat.place.runs
    task = asyncio.create_task(chat.say("call look:a wait:b"))

    def calls():
        found = [call for run in runs.iter() for call in runs.tool_calls(run.id)]
        return [(call.status, call.input) for call in found]

    await until(lambda: calls() == [("SUCCESS", {"word": "a"}), ("IN_PROGRESS", {"word": "b"})])
    [run] = runs.iter()
    assert (run.state, run.input, run.input_tokens) == ("IN_PROGRESS", "call look:a wait:b", 118)
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: stored(chat.place) and calls()[1][0] == "CANCELLED")
    assert [(run.state, run.error) for run in stored(chat.place)] == [("CANCELLED", None)]


@pytest.mark.slow
async def test_fifty_invocations_at_once_go_to_their_scopes_and_do_not_mix(
    framework, recorder, stored
):
    async def serve(n):
        chat = framework.Chat(recorder.archive, f"chat-{n}")
        with recording.scope(f"user-{n}"):
            await chat.say(f"call look:{'x' * n}")
        return chat.tokens()

    for n, own in enumerate(await asyncio.gather(*map(serve, range(50)))):
        place = recorder.archive.scope(f"user-{n}")
        [run] = stored(place)
        assert (run.conversation_id, run.state, tokens(run)) == (f"chat-{n}", "COMPLETE", own)
        assert [call.output for call in place.runs.tool_calls(run.id)] == [{"found": "x" * n}]


async def test_a_large_result_is_an_output(chat, stored):
    await chat.say("call look:everything")
    [run] = stored(chat.place)
    [call] = chat.place.runs.tool_calls(run.id)
    [id] = set(re.findall(rf"[\w-]+@run:{run.id}", call.output))
    assert len(call.output) < 10_000 and "x" * 300_000 in chat.place.outputs.get(id)


@pytest.mark.parametrize("option", [{"content": False}, {"mask": lambda value: "***"}])
async def test_content_is_left_out_or_masked(framework, untraced, memory, option):
    recorder = SpanRecorder(memory, **option).install()
    chat = framework.Chat(memory)
    await chat.say("call look:secret fail:secret refuse:secret helper:secret")
    assert recorder.force_flush()
    runs = [*chat.place.runs.iter()]
    calls = [call for run in runs for call in chat.place.runs.tool_calls(run.id)]
    assert (len(runs), [call.status for call in calls].count("FAILED")) == (2, 2)
    assert "secret" not in repr([runs, calls])


async def test_a_hundred_tool_calls_are_stored_together(chat, recorder, stored):
    began = time.monotonic()
    await chat.say("call" + " look:a" * 100)
    [run] = stored(chat.place)
    assert len(chat.place.runs.tool_calls(run.id)) == 100
    assert recorder.stats().commits <= 1 + (time.monotonic() - began) // 1.2


async def test_a_provider_of_ones_own_gets_no_more_content_than_before(framework, untraced, memory):
    async def exported(chat):
        await chat.say("call look:secret")
        spans = exporter.get_finished_spans()
        exporter.clear()
        return sum(span.to_json().count("secret") for span in spans)

    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    before = await exported(framework.Chat(memory, "before"))
    SpanRecorder(memory).install()
    assert await exported(chat := framework.Chat(memory)) == before
    assert provider.force_flush()
    assert [run.input for run in chat.place.runs.iter()] == ["call look:secret"]


async def test_an_agent_that_was_built_first_is_recorded_once_by_the_last_installed(
    framework, untraced, memory
):
    chat = framework.Chat(memory)
    first, second = SpanRecorder(memory).install(), SpanRecorder(memory).install()
    await chat.say("hello")
    assert trace.get_tracer_provider().force_flush()
    assert (len([*chat.place.runs.iter()]), first.stats().commits) == (1, 0)
    assert second.stats().commits


def test_a_failed_flush_does_not_keep_an_earlier_recorder_from_flushing(untraced, memory):
    first, second = SpanRecorder(memory).install(), SpanRecorder(memory).install()
    second.force_flush = lambda timeout_millis: False
    run = first.start(name="earlier")
    assert not trace.get_tracer_provider().force_flush()
    assert memory.runs.get(run.id).name == "earlier"


def test_a_provider_that_takes_no_processors_is_refused(untraced, memory):
    trace.set_tracer_provider(trace.NoOpTracerProvider())
    with pytest.raises(s3store.InvalidValueError, match="NoOpTracerProvider"):
        SpanRecorder(memory).install()


def test_a_disabled_sdk_is_not_passed_over_in_silence(untraced, memory, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    SpanRecorder(memory).install()
    assert "OTEL_SDK_DISABLED" in caplog.text


@pytest.mark.slow
def test_the_example_records_a_run_and_its_subagent(untraced):
    pytest.importorskip("pydantic_ai")
    lines = run_example("pydantic_ai_runs").splitlines()
    assert [line.partition(",")[0] for line in lines] == [
        "clerk: COMPLETE",
        "  ask_stock: SUCCESS",
        "  count: FAILED",
        "stock: COMPLETE",
    ]


def test_a_normal_exit_loses_nothing(untraced, tmp_path):
    program = f"""
import sys
sys.modules["pydantic_ai"] = None
from opentelemetry import trace
from s3store.integrations.otel import SpanRecorder
SpanRecorder({str(tmp_path)!r}).install()
with trace.get_tracer("mine").start_as_current_span("invoke_agent clerk"):
    trace.get_tracer("mine").start_span("execute_tool look").end()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    runs = s3store.open(tmp_path).runs
    [run] = runs.iter()
    assert (run.state, [call.tool_name for call in runs.tool_calls(run.id)]) == (
        "COMPLETE",
        ["look"],
    )
