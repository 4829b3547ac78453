import pytest

from tests.readable.support import is_paired, outline

REPLY = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude",
    "stop_reason": "tool_use",
    "content": [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "t1", "name": "Read", "input": {"path": "a.png"}},
        {"type": "tool_use", "id": "t2", "name": "Bash", "input": {"command": "rm"}},
    ],
    "usage": {
        "input_tokens": 1,
        "cache_read_input_tokens": 4,
        "cache_creation_input_tokens": 5,
        "output_tokens": 3,
    },
}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
RESULTS = {
    "role": "user",
    "content": [
        {"type": "tool_result", "tool_use_id": "t2", "content": "Denied.", "is_error": True},
        {
            "type": "tool_result",
            "tool_use_id": "t1",
            "content": [{"type": "text", "text": "1x1"}, IMAGE],
        },
    ],
}


def turn(agent):
    return [
        ("assistant", agent, "thinking", None, "Hm."),
        ("assistant", agent, "text", None, "Looking."),
        ("assistant", agent, "call", "Read", {"path": "a.png"}),
        ("assistant", agent, "call", "Bash", {"command": "rm"}),
        ("tool", agent, "failure", "Bash", "Denied."),
        ("tool", agent, "result", "Read", "1x1"),
        ("tool", agent, "file", None, "data:image/png;base64,AA=="),
    ]


def test_messages_as_the_sdk_dumps_them(archive):
    types = pytest.importorskip("anthropic.types")
    archive.conversations.extend("c", [types.Message(**REPLY).model_dump(), RESULTS])
    messages = archive.readable("c")
    assert outline(messages) == turn(None) and is_paired(messages)
    assert (messages[0].model, messages[0].usage) == ("claude", (10, 3, 4, 0))


def test_a_claude_code_transcript(archive):
    line = {"sessionId": "s", "uuid": "u", "isSidechain": True, "agentId": "a1"}
    failure = {"role": "assistant", "content": [{"type": "text", "text": "Overloaded."}]}
    lines = [
        {"type": "summary", "summary": "Tidying up", "leafUuid": "u"},
        {"type": "user", "isSidechain": False, "message": {"role": "user", "content": "Tidy."}},
        line | {"type": "assistant", "message": REPLY},
        line | {"type": "user", "message": RESULTS, "toolUseResult": "Error: Denied."},
        {"type": "assistant", "isApiErrorMessage": True, "message": failure},
        {"type": "system", "subtype": "compact_boundary", "content": "Conversation compacted"},
        {"type": "file-history-snapshot", "messageId": "u"},
    ]
    archive.conversations.extend("c", lines)
    assert outline(archive.readable("c")) == [
        ("system", None, "text", None, "Tidying up"),
        ("user", None, "text", None, "Tidy."),
        *turn("a1"),
        ("assistant", None, "error", None, "Overloaded."),
        ("system", None, "text", None, "Conversation compacted"),
        ("unknown", None, "data", None, lines[-1]),
    ]
