import base64

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import (
    Agent,
    BinaryContent,
    ImageUrl,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

import s3store
from s3store.integrations.pydantic_ai import PydanticConversationStore
from s3store.readable import translate
from tests.readable.support import is_paired, outline

PICTURE = bytes(range(248, 256))
URL = f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"


async def test_a_run_with_files_a_retry_and_a_result():
    usage = RequestUsage(input_tokens=30, output_tokens=7, cache_read_tokens=20)
    script = [
        ModelResponse([ThinkingPart("Hm."), ToolCallPart("count", '{"item": "te"}')]),
        ModelResponse([ToolCallPart("count", {"item": "tea"})]),
        ModelResponse([TextPart("Three.")], usage=usage),
    ]
    model = FunctionModel(lambda messages, info: script.pop(0), model_name="small")
    agent = Agent(model, system_prompt="Be brief.")

    @agent.tool_plain
    def count(item: str):
        if item != "tea":
            raise ModelRetry("No such item.")
        return {"left": 3}

    prompt = ["How much?", BinaryContent(PICTURE, media_type="image/png"), ImageUrl("file:a.png")]
    archive = s3store.open("memory://")
    await PydanticConversationStore(archive).save(await agent.run(prompt, conversation_id="c"))
    messages = list(archive.readable("c"))
    assert outline(messages) == [
        ("user", None, "data", "system-prompt", "Be brief."),
        ("user", None, "text", None, "How much?"),
        ("user", None, "file", None, URL),
        ("user", None, "file", None, "file:a.png"),
        ("assistant", None, "thinking", None, "Hm."),
        ("assistant", None, "call", "count", {"item": "te"}),
        ("tool", None, "failure", "count", "No such item."),
        ("assistant", None, "call", "count", {"item": "tea"}),
        ("tool", None, "result", "count", {"left": 3}),
        ("assistant", None, "text", None, "Three."),
    ]
    assert is_paired(messages) and messages[0].text == "How much?"
    assert (messages[-1].model, messages[-1].usage) == ("small", (30, 7, 20, 0))


@pytest.mark.parametrize("odd", [None, 7, [], [[]], {"kind": []}, {"kind": "binary", "data": 7}])
def test_no_field_of_a_part_can_make_it_raise(odd):
    kinds = ["tool-call", "tool-return", "retry-prompt", "thinking", "speech", "file", "compaction"]
    fields = dict.fromkeys(("content", "args", "tool_name", "outcome", "transcript", "audio"), odd)
    parts = [odd, *(fields | {"part_kind": kind} for kind in [*kinds, odd])]
    message = translate({"kind": "request", "parts": parts, "usage": odd})
    assert message.shape == "pydantic-ai" and isinstance(message.text, str)
