"""Spans of no particular framework, in the shapes that traces take."""

import asyncio
import gc
import json

import pytest

from s3store import recording

pytest.importorskip("opentelemetry.sdk")

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from s3store.integrations.otel import SpanRecorder


@pytest.fixture
def recorder(untraced, memory):
    recorder, provider = SpanRecorder(memory), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(recorder)
    trace.set_tracer_provider(provider)
    return recorder


def span(name, context=None, **attributes):
    """A `with` block for a span. The attributes are under `gen_ai.`, with `__` for a dot."""
    attributes = {f"gen_ai.{k.replace('__', '.')}": v for k, v in attributes.items()}
    return trace.get_tracer("mine").start_as_current_span(name, context, attributes=attributes)


def chat(tokens=None, context=None):
    counts = {} if tokens is None else {"usage__input_tokens": tokens}
    return span("chat m", context, operation__name="chat", request__model="m", **counts)


def said(text):
    return json.dumps([{"role": "user", "parts": [{"type": "text", "content": text}]}])


def test_other_spans_are_seen_through_and_never_recorded(memory, stored):
    with span("GET /health"), span("chat"):
        pass
    with span("POST /chat") as request, span("invoke_agent a", input__messages=said("hi")):
        with (
            span("retry"),
            span("execute_tool t", tool__call__arguments='{"q": 1}'),
            span("SELECT"),
        ):
            pass
        with span("step"), chat(5) as model:
            model.set_attribute("gen_ai.output.messages", said("bye"))
    [run] = stored()
    assert (run.name, run.input, run.output, run.input_tokens) == ("a", "hi", "bye", 5)
    assert run.metadata["trace_id"] == f"{request.get_span_context().trace_id:032x}"
    assert [(c.tool_name, c.input) for c in memory.runs.tool_calls(run.id)] == [("t", {"q": 1})]


@pytest.mark.parametrize(("outer", "inner", "total"), [(9, 9, 9), (None, 9, 9), (9, None, 9)])
def test_a_call_that_two_layers_describe_counts_once(memory, stored, outer, inner, total):
    with span("invoke_agent a", usage__input_tokens=9):
        with chat(outer), span("http"), chat(inner):
            pass
        with span("execute_tool t"), span("execute_tool t"):
            pass
    [run] = stored()
    assert [call.input_tokens for call in memory.runs.model_calls(run.id)] == [total]
    assert len(memory.runs.tool_calls(run.id)) == 1


def test_a_tools_own_model_call_counts_although_the_agents_is_still_open(stored):
    with span("invoke_agent a"), chat(5), span("execute_tool t"), chat(30):
        pass
    assert [run.input_tokens for run in stored()] == [35]


def test_an_agents_own_count_is_used_only_if_nothing_within_it_has_one(stored):
    with span("invoke_workflow w", usage__input_tokens=9):
        with span("invoke_agent remote", usage__input_tokens=9):
            context = trace.set_span_in_context(trace.get_current_span())
        with chat(9, context):
            pass
    assert [(run.name, run.input_tokens) for run in stored()] == [("w", 0), ("remote", 9)]


def test_a_model_call_without_an_agent_is_a_run_also_under_the_first_conventions(memory, stored):
    old = {"system": "openai", "request__model": "m", "usage__prompt_tokens": 8}
    with span("openai.chat", **old, usage__completion_tokens="2") as model:
        model.add_event("gen_ai.user.message", {"content": "hi"})
    [run] = stored()
    assert (run.name, run.input, run.input_tokens, run.output_tokens) == ("m", "hi", 8, 2)
    assert [call.provider for call in memory.runs.model_calls(run.id)] == ["openai"]


async def test_work_that_outlives_its_run_is_added_to_it(memory, stored):
    async def later():
        with span("execute_tool t"), span("invoke_agent child"), chat(3):
            pass

    with recording.scope("ann"), span("invoke_agent a"):
        task = asyncio.create_task(later())
    [parent] = stored(ann := memory.scope("ann"))
    gc.collect()
    await task
    assert [(run.state, run.parent_id) for run in stored(ann)] == [
        ("COMPLETE", None),
        ("COMPLETE", parent.id),
    ]
    assert [call.tool_name for call in ann.runs.tool_calls(parent.id)] == ["t"]


def test_a_remote_parent_need_not_be_sampled_for_an_installed_recorder(untraced, memory):
    recorder = SpanRecorder(memory).install()
    remote = trace.NonRecordingSpan(trace.SpanContext(7, 8, is_remote=True))
    for _ in range(2):
        with span("invoke_agent a", trace.set_span_in_context(remote)):
            pass
    assert recorder.force_flush()
    assert [(run.parent_id, int(run.metadata["trace_id"], 16)) for run in memory.runs.iter()] == [
        (None, 7)
    ] * 2


def test_a_silent_agent_is_in_progress_in_the_scope_of_its_start(memory, stored):
    with recording.scope("ann"):
        agent = trace.get_tracer("mine").start_span("invoke_agent a")
    agent.set_attribute("gen_ai.conversation.id", "c1")
    [run] = stored(memory.scope("ann"))
    assert (run.state, run.conversation_id) == ("IN_PROGRESS", "c1")


def test_a_cancellation_that_was_already_being_handled_is_not_the_runs(stored):
    try:
        raise asyncio.CancelledError
    except asyncio.CancelledError:
        with span("invoke_agent tidy"):
            pass
    with pytest.raises(KeyboardInterrupt), span("invoke_agent stopped"):
        raise KeyboardInterrupt
    assert [run.state for run in stored()] == ["COMPLETE", "CANCELLED"]


def test_odd_attributes_cost_nothing_else(memory, stored):
    odd = {"input__messages": '[{"role": "user", "par', "conversation__id": 42}
    with span("invoke_agent a", **odd), chat("many"):
        pass
    [run] = stored()
    assert (run.input, run.conversation_id) == ('[{"role": "user", "par', "42")
    assert [call.input_tokens for call in memory.runs.model_calls(run.id)] == [None]


def test_nothing_is_kept_of_spans_that_are_gone(recorder, stored):
    with span("invoke_agent a"), span("execute_tool t"), chat(1):
        trace.get_tracer("mine").start_span("never ended")
    stored()
    for _ in range(100):  # A thread that was started within a span may keep it for a moment.
        gc.collect()
        if not recorder._steps:
            return
        asyncio.run(asyncio.sleep(0.3))
    pytest.fail(f"{len(recorder._steps)} steps are kept")


def test_a_call_with_only_output_tokens_is_not_counted_again_by_its_agent(stored):
    with (
        span("invoke_agent a", usage__output_tokens=5),
        span("chat m", operation__name="chat", usage__output_tokens=5),
    ):
        pass
    assert [run.output_tokens for run in stored()] == [5]
