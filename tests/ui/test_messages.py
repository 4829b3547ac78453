"""Each framework stores a turn through its integration, and the view must read it."""

import pytest

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store.ui.messages import readable
from s3store.ui.values import ITEM
from tests.support.tokens import count_words


def plain(node):
    return {label: plain(child) for label, child in node.children} or node.text


def read(archive, id="c"):
    shown = [readable(message, ITEM) for message in archive.conversations.messages(id)]
    return [
        (message.role, kind, label, plain(node))
        for message in shown
        for kind, label, node in message.blocks
        if kind != "details"
    ]


def test_harness_utils(archive, monkeypatch):
    pytest.importorskip("harnessutils")
    count_words(monkeypatch)
    from harnessutils import Message
    from harnessutils.compaction.truncation import truncate_output
    from harnessutils.config import TruncationConfig
    from harnessutils.models.parts import ReasoningPart, TextPart, ToolPart, ToolState

    from s3store.integrations.harness_utils import conversation_manager

    manager = conversation_manager(archive)
    id = manager.create_conversation().id
    config = TruncationConfig(max_lines=5, use_content_aware=False)
    cut = truncate_output("line\n" * 100, config, "tool/1").content
    message = Message(id="m", role="assistant")
    message.add_part(ReasoningPart(text="Hm."))
    message.add_part(TextPart(text="Looking."))
    message.add_part(ToolPart(tool="ls", state=ToolState("error", {"in": "x"}, cut, error="No.")))
    manager.add_message(id, message)
    assert read(archive, id) == [
        ("assistant", "thinking", "", "Hm."),
        ("assistant", "text", "", "Looking."),
        ("assistant", "request", "ls", {"in": "x"}),
        ("assistant", "error", "ls", "No."),
        ("assistant", "result", "ls", cut),
    ]
    blocks = readable(archive.conversations.message(id, "m"), ITEM).blocks
    assert [output for *_, node in blocks for output in node.outputs] == [("tool/1", 0)]


def test_strands(archive):
    pytest.importorskip("strands")
    from strands import Agent
    from strands.models import Model

    from s3store.integrations.strands import StrandsSessionManager

    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    use = {"toolUse": {"toolUseId": "1", "name": "ls", "input": {"in": "x"}}}
    result = {"toolResult": {"toolUseId": "1", "status": "error", "content": [{"text": "No."}]}}
    messages = [
        {"role": "user", "content": [{"text": "Hi"}]},
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [result]},
    ]

    class Silent(Model):
        update_config = structured_output = stream = None
        get_config = dict

    Agent(model=Silent(), messages=messages, session_manager=StrandsSessionManager(archive, "c"))
    assert read(archive) == [
        ("user", "text", "", "Hi"),
        ("assistant", "thinking", "", "Hm."),
        ("assistant", "request", "ls", {"in": "x"}),
        ("user", "error", "", "No."),
    ]


async def test_openai_agents(archive):
    pytest.importorskip("agents")
    from agents import ItemHelpers
    from openai.types import responses as r

    from s3store.integrations.openai_agents import OpenAISession

    summary = [{"type": "summary_text", "text": "Hm."}]
    thought = r.ResponseReasoningItem(id="0", type="reasoning", summary=summary)
    call = r.ResponseFunctionToolCall(
        type="function_call", call_id="1", name="ls", arguments='{"in": "x"}'
    )
    text = r.ResponseOutputText(type="output_text", text="Done.", annotations=[])
    reply = r.ResponseOutputMessage(
        id="2", type="message", role="assistant", status="completed", content=[text]
    )
    await OpenAISession(archive, "c").add_items(
        [
            *ItemHelpers.input_to_new_input_list("Hi"),
            thought.model_dump(),
            call.model_dump(),
            ItemHelpers.tool_call_output_item(call, "a.txt"),
            reply.model_dump(),
        ]
    )
    assert read(archive) == [
        ("user", "text", "", "Hi"),
        ("assistant", "thinking", "", "Hm."),
        ("assistant", "request", "ls", {"in": "x"}),
        ("tool", "result", "", "a.txt"),
        ("assistant", "text", "", "Done."),
    ]


async def test_adk(archive):
    pytest.importorskip("google.adk")
    from google.adk.events import Event
    from google.genai.types import Content, Part

    from s3store.integrations.adk import AdkSessionService

    service = AdkSessionService(archive)
    session = await service.create_session(app_name="shop", user_id="ann", session_id="c")
    parts = [
        Part(text="Hm.", thought=True),
        Part(text="Looking."),
        Part.from_function_call(name="ls", args={"in": "x"}),
        Part.from_function_response(name="ls", response={"found": "a.txt"}),
    ]
    await service.append_event(session, Event(author="clerk", content=Content(parts=parts)))
    await service.append_event(session, Event(author="clerk", error_message="No."))
    assert read(archive.scope("shop", "ann")) == [
        ("clerk", "thinking", "", "Hm."),
        ("clerk", "text", "", "Looking."),
        ("clerk", "request", "ls", {"in": "x"}),
        ("clerk", "result", "ls", {"found": "a.txt"}),
        ("clerk", "error", "", "No."),
    ]


def test_other_shapes_are_shown_as_data(archive):
    archive.conversations.extend("c", ["Hi", 7, {"role": 1}, {"role": "r", "content": [{"a": 1}]}])
    assert read(archive) == [
        ("message", "text", "", "Hi"),
        ("message", "data", "", "7"),
        ("message", "data", "", {"role": "1"}),
        ("r", "data", "", {"a": "1"}),
    ]
