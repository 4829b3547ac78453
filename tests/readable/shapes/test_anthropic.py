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


def test_what_claude_code_adds_by_itself_is_not_the_users(archive):
    line = {"sessionId": "s", "uuid": "u", "cwd": "/shop", "isSidechain": False}
    said = {"type": "user", "message": {"role": "user", "content": "Go on."}}
    lines = [
        {"type": "queue-operation", "operation": "enqueue", "sessionId": "s", "content": "Hi"},
        line | said | {"isMeta": True},
        line | said | {"isCompactSummary": True},
        line | said | {"isMeta": False},
        line | {"type": "system", "subtype": "local_command", "content": "Ran.", "agentId": "a1"},
        line | {"type": "system", "subtype": "turn_duration", "durationMs": 5},
        {"type": "custom-title", "customTitle": "Tidying", "sessionId": "s"},
    ]
    archive.conversations.extend("c", lines)
    assert outline(archive.readable("c")) == [
        ("system", None, "data", "queue-operation", {"operation": "enqueue", "content": "Hi"}),
        *[(role, None, "text", None, "Go on.") for role in ("system", "system", "user")],
        ("system", "a1", "text", None, "Ran."),
        ("system", None, "data", "system", {"subtype": "turn_duration", "durationMs": 5}),
        ("system", None, "data", "custom-title", {"customTitle": "Tidying"}),
    ]


def test_a_reply_in_several_lines_counts_its_tokens_once(archive):
    def line(id, block, written, **more):
        usage = REPLY["usage"] | {"output_tokens": written}
        reply = REPLY | {"id": id, "content": [REPLY["content"][block]], "usage": usage}
        return {"type": "assistant", "sessionId": "s", "message": reply} | more

    progress = [{"type": "progress", "sessionId": "s", "data": n} for n in range(20)]
    lines = [line("m1", 0, 1), line("m1", 1, 1), line("sub", 1, 2, agentId="a1"), *progress]
    archive.conversations.extend("c", [*lines, line("m1", 2, 30), line("m2", 1, 3)])
    expected = [(10, 1, 4, 0), None, (10, 2, 4, 0), *[None] * 20, (0, 29, 0, 0), (10, 3, 4, 0)]
    for last in 25, 24, 2:
        assert [message.usage for message in archive.readable("c", last=last)] == expected[-last:]
    assert [message.usage for message in archive.follow("c", timeout=0)] == expected
