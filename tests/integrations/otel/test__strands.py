import asyncio
from contextlib import aclosing, suppress

import pytest

pytest.importorskip("strands")

from strands.multiagent import GraphBuilder, Swarm

from s3store.integrations.strands import StrandsSessionManager
from tests.integrations.otel.on_strands import Chat, agent


@pytest.mark.parametrize("extra", ["", ",gen_ai_span_attributes_only"])
async def test_the_latest_conventions_give_the_same(recorder, stored, monkeypatch, extra):
    monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", f"gen_ai_latest_experimental{extra}")
    chat = Chat(recorder.archive)
    await chat.say("call look:a refuse:b approve:c")
    await chat.approve()
    asked, resumed = stored(chat.place)
    assert (asked.state, asked.input) == ("NEED_CLARIFICATION", "call look:a refuse:b approve:c")
    assert (resumed.state, resumed.output, resumed.input_tokens) == ("COMPLETE", "done", 100)
    assert [(c.input, c.output, c.status) for c in chat.place.runs.tool_calls(asked.id)] == [
        ({"word": "a"}, {"found": "a"}, "SUCCESS"),
        ({"word": "b"}, "no b", "FAILED"),
        ({"word": "c"}, None, "NEED_CLARIFICATION"),
    ]


@pytest.mark.parametrize(
    ("prompt", "key", "state", "output"),
    [
        ("hi", "data", "CANCELLED", None),
        ("call look:a", "message", "CANCELLED", None),
        ("hi", "result", "COMPLETE", "re: hi"),
        ("call approve:a", "result", "NEED_CLARIFICATION", None),
    ],
)
async def test_leaving_the_stream_cancels_only_before_the_result(
    stored, prompt, key, state, output
):
    async with aclosing(agent("clerk").stream_async(prompt)) as events:
        async for event in events:
            if key in event:
                break
    assert [(run.state, run.output) for run in stored()] == [(state, output)]


def test_a_blocking_call_that_the_agent_cancels_is_cancelled(memory, stored):
    clerk = agent("clerk", trace_attributes={"session.id": "s1"})
    clerk.callback_handler = lambda **event: "data" in event and clerk.cancel()
    assert clerk("hello").stop_reason == "cancelled"
    assert [(run.state, run.conversation_id) for run in stored()] == [("CANCELLED", "s1")]


@pytest.mark.parametrize("team", ["graph", "swarm"])
@pytest.mark.parametrize(
    ("prompt", "state"),
    [("hi", "COMPLETE"), ("call approve:a", "NEED_CLARIFICATION"), ("crash", "FAILED")],
)
async def test_a_team_is_a_run_that_ends_as_its_agent_did(memory, stored, team, prompt, state):
    ann, clerk = memory.scope("ann"), agent("clerk")
    stream = clerk.model.stream

    def obey(messages, *args, **options):  # A team wraps the task in words of its own.
        return stream([{"content": [{"text": prompt}]}], *args, **options)

    clerk.model.stream, manager = obey, StrandsSessionManager(ann, "chat")
    if team == "swarm":
        runner = Swarm([clerk], session_manager=manager)
    else:
        builder = GraphBuilder()
        builder.add_node(clerk)
        builder.set_session_manager(manager)
        runner = builder.build()
    with suppress(ConnectionError):
        await runner.invoke_async("task")
    outer, inner = stored(ann)
    assert (outer.name, outer.input, outer.state, inner.state) == (team, "task", state, state)
    assert (inner.parent_id, outer.conversation_id, outer.output) == (
        outer.id,
        "chat",
        inner.output,
    )


async def test_erasing_a_user_takes_the_runs_with_the_session(recorder, stored):
    chat = Chat(recorder.archive)
    await asyncio.to_thread(chat.agent, "call helper:hi")
    assert len(stored(chat.place)) == 2 and not stored()
    chat.place.erase()
    assert not stored(chat.place)
