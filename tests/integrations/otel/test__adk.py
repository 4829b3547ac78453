import asyncio
from contextlib import aclosing

import pytest

pytest.importorskip("google.adk")

from google.adk import Workflow
from google.adk.agents import SequentialAgent
from google.adk.events import RequestInput
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.sessions import InMemorySessionService
from google.genai.types import Content, Part

from tests.integrations.otel.on_adk import Chat, agent


async def test_the_earlier_schema_gives_the_same(memory, stored, monkeypatch):
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", "1")
    chat = Chat(memory)
    await chat.say("call look:a helper:b")
    parent, child = stored(chat.place)
    assert (parent.name, parent.conversation_id, parent.output) == ("clerk", "chat", "done")
    assert (parent.input_tokens, child.name, child.input_tokens) == (
        chat.tokens()[0],
        "helper",
        101,
    )
    assert [call.tool_name for call in chat.place.runs.tool_calls(parent.id)] == ["look", "helper"]


async def test_a_transfer_is_a_child_run(memory, stored):
    chat = Chat(memory, agent=agent("clerk", sub_agents=[agent("expert")]))
    await chat.say("call transfer_to_agent:expert")
    total = chat.tokens()[0]
    parent, child = stored(chat.place)
    assert (child.name, child.parent_id, child.state) == ("expert", parent.id, "COMPLETE")
    assert parent.output == child.output == chat.events[-1].content.parts[0].text
    assert parent.input_tokens + child.input_tokens == total
    await chat.say("thanks")
    [again] = stored(chat.place)[2:]
    assert (again.name, again.input, again.output) == ("expert", "thanks", "re: thanks")


async def test_leaving_the_stream_at_the_final_response_cancels_nothing(memory, stored):
    chat = Chat(memory)
    for is_enough in (lambda event: event.is_final_response(), lambda event: True):
        async with aclosing(chat.start("call look:a")) as events:
            async for event in events:
                if is_enough(event):
                    break
    assert [(run.state, run.output) for run in stored(chat.place)] == [
        ("COMPLETE", "done"),
        ("CANCELLED", None),
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("how", ["cancel", "abort"])
async def test_a_sequence_that_is_stopped_after_one_answer_is_cancelled(memory, stored, how):
    signal = asyncio.Event()

    async def stop(callback_context, llm_request):
        signal.set() if how == "abort" else task.cancel()
        await asyncio.sleep(0)

    steps = [agent("first"), agent("second", before_model_callback=stop)]
    chat = Chat(memory, agent=SequentialAgent(name="both", sub_agents=steps))
    await asyncio.wait([task := asyncio.create_task(chat.say("hi", abort_signal=signal))])
    assert [(run.name, run.state, run.output) for run in stored(chat.place)] == [
        ("both", "CANCELLED", None),
        ("first", "COMPLETE", "re: hi"),
        ("second", "CANCELLED", None),
    ]


async def test_a_workflow_of_functions_is_a_run_that_can_wait(memory, stored):
    def shout(node_input: str):
        return RequestInput(message="Sure?") if node_input == "ask" else node_input.upper()

    chat = Chat(memory, node=Workflow(name="flow", edges=[("START", shout)]))
    await chat.say("hi")
    await chat.say("ask")
    done, waiting = stored(chat.place)
    assert (done.name, done.state, done.input, done.output) == ("flow", "COMPLETE", "hi", "HI")
    assert waiting.state == "NEED_CLARIFICATION"


async def test_a_refusal_by_the_model_and_an_unanswered_tool_error_fail_the_run(memory, stored):
    def block(callback_context, llm_response):
        return LlmResponse(error_code="SAFETY", error_message="blocked")

    await Chat(memory, agent=agent("clerk", after_model_callback=block)).say("hi")
    with pytest.raises(ValueError, match="no tea"):
        await (chat := Chat(memory, agent=agent("clerk", on_tool_error_callback=None))).say(
            "call fail:tea"
        )
    assert [(run.state, run.error) for run in stored(chat.place)] == [
        ("FAILED", "SAFETY: blocked"),
        ("FAILED", "ValueError: no tea"),
    ]


async def test_the_input_is_as_plugins_left_it_with_any_session_service(memory, stored):
    class Redactor(BasePlugin):
        async def on_user_message_callback(self, **_):
            return Content(role="user", parts=[Part(text="***")])

    chat = Chat(memory, session_service=InMemorySessionService(), plugins=[Redactor("redactor")])
    await chat.say("secret")
    assert [(run.conversation_id, run.input) for run in stored()] == [("chat", "***")]
