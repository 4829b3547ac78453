import pytest

pytest.importorskip("google.adk")

from google.adk.agents import LlmAgent
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai.types import Content, GenerateContentResponseUsageMetadata, Part

from s3store.integrations.adk import AdkSessionService
from tests.readable.support import is_paired, outline


class Scripted(BaseLlm):
    model: str = "fake"
    replies: list

    async def generate_content_async(self, llm_request, stream=False):
        counts = GenerateContentResponseUsageMetadata(
            prompt_token_count=10,
            cached_content_token_count=4,
            candidates_token_count=3,
            thoughts_token_count=2,
        )
        content = Content(role="model", parts=self.replies.pop(0))
        yield LlmResponse(content=content, usage_metadata=counts, model_version="fake-1")


def look_up(order: int):
    """Find an order."""
    return "shipped" if order == 1 else {"error": "No such order."}


async def test_a_run_with_parallel_calls_and_a_transfer(archive):
    calls = [Part.from_function_call(name="look_up", args={"order": n}) for n in (1, 2)]
    transfer = Part.from_function_call(name="transfer_to_agent", args={"agent_name": "refunds"})
    refunds = LlmAgent(name="refunds", model=Scripted(replies=[[Part(text="Refunded.")]]))
    model = Scripted(replies=[[Part(text="Hm.", thought=True), *calls], [transfer]])
    runner = Runner(
        app_name="shop",
        agent=LlmAgent(name="clerk", model=model, tools=[look_up], sub_agents=[refunds]),
        session_service=AdkSessionService(archive),
        auto_create_session=True,
    )
    photo = Part.from_bytes(data=b"\x89PNG", mime_type="image/png")
    prompt = Content(role="user", parts=[Part(text="Müller here."), photo])
    _ = [
        event async for event in runner.run_async(user_id="ann", session_id="c", new_message=prompt)
    ]

    messages = archive.scope("shop", "ann").readable("c")
    assert [row[:4] for row in outline(messages)[7:9]] == [
        ("assistant", "clerk", "call", "transfer_to_agent"),
        ("tool", "clerk", "result", "transfer_to_agent"),
    ]
    assert outline(messages)[:7] + outline(messages)[9:] == [
        ("user", None, "text", None, "Müller here."),
        ("user", None, "file", None, b"\x89PNG"),
        ("assistant", "clerk", "thinking", None, "Hm."),
        ("assistant", "clerk", "call", "look_up", {"order": 1}),
        ("assistant", "clerk", "call", "look_up", {"order": 2}),
        ("tool", "clerk", "result", "look_up", "shipped"),
        ("tool", "clerk", "failure", "look_up", {"error": "No such order."}),
        ("assistant", "refunds", "text", None, "Refunded."),
    ]
    assert is_paired(messages) and messages[0].parts[1].media_type == "image/png"
    assert (messages[-1].model, messages[-1].usage) == ("fake-1", (10, 5, 4, 2))


async def test_events_without_content(archive):
    service = AdkSessionService(archive)
    session = await service.create_session(app_name="shop", user_id="ann", session_id="c")
    for fields in (
        {"error_code": "SAFETY", "error_message": "No."},
        {"actions": EventActions(state_delta={"cart": 2})},
    ):
        await service.append_event(session, Event(author="clerk", **fields))
    assert outline(archive.scope("shop", "ann").readable("c")) == [
        ("assistant", "clerk", "error", "SAFETY", "No."),
        ("assistant", "clerk", "data", None, {"state_delta": {"cart": 2}}),
    ]
