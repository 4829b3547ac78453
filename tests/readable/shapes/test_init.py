"""Whatever is stored, the translation neither raises nor loses it."""

import copy
import random
import re
from pathlib import Path

import pytest

from s3store import codec
from s3store.readable import MessageList, shapes, translate
from tests.readable.support import outline

SOURCE = "".join(path.read_text() for path in sorted(Path(shapes.__file__).parent.glob("*.py")))
WORDS = sorted({*re.findall(r'"([A-Za-z_]+)"', SOURCE)})
"""Every key and type that a rule knows, so that a new rule is tried without being listed here."""
ODD = [None, True, 0, 7, 1.5, "", "x", "\ud800", b"\xff", (), [], {}, {1}, [[]], {1: 2}, [None]]

CALL = {"id": "1", "type": "function", "function": {"name": "ls", "arguments": '"@"'}}
SAMPLES = [
    {"role": "user", "content": "@"},
    {"role": "user", "text": "@"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "usage": {"prompt_tokens": 1}},
    {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "@"}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "@"}]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "n", "input": "@"}]},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "@"}}]},
    {"role": "model", "parts": [{"text": "@", "thought": True}]},
    {"type": "function_call", "call_id": "1", "name": "ls", "arguments": "@"},
    {"type": "function_call_output", "call_id": "1", "output": "@"},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "@"}]},
    {"type": "assistant", "message": {"role": "assistant", "content": [{"text": "@"}]}},
    {"type": "ai", "content": "", "tool_calls": [{"name": "ls", "args": {"a": "@"}, "id": "1"}]},
    {"type": "tool", "data": {"type": "tool", "content": "@", "tool_call_id": "1"}},
    {"object": "response", "output": [{"type": "message", "content": [{"text": "@"}]}]},
    {"choices": [{"message": {"role": "assistant", "content": "@"}}]},
    {"role": "user", "tracking_id": "t", "content": [{"toolResult": {"content": [{"json": "@"}]}}]},
    {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": "@"}}}]},
    {"author": "a", "invocation_id": "i", "actions": {"state_delta": {"k": "@"}}},
    {"author": "a", "content": {"parts": [{"function_response": {"name": "n", "response": "@"}}]}},
    {"role": "user", "content": [{"type": "tool", "tool": "ls", "state": {"input": "@"}}]},
]


def shown(message):
    return repr([message.role, message.agent, message.details, message.parts])


def garbled(value, rng):
    """The value with a few of its pieces replaced, renamed or added. The `@` may be among them."""
    if rng.random() < 0.12:
        return copy.deepcopy(rng.choice([rng.choice(ODD), rng.choice(WORDS), rng.choice(SAMPLES)]))
    if isinstance(value, list):
        return [garbled(item, rng) for item in value]
    if not isinstance(value, dict):
        return value
    keys = [rng.choice(WORDS) if rng.random() < 0.08 else key for key in value]
    found = dict(zip(keys, (garbled(item, rng) for item in value.values()), strict=True))
    return found | {rng.choice(WORDS): rng.choice(ODD) for _ in range(rng.randrange(3))}


@pytest.mark.parametrize("seed", range(3))
def test_garbled_messages_never_raise_and_are_left_as_they_were(seed):
    rng = random.Random(seed)
    stored = [garbled(rng.choice(SAMPLES), rng) for _ in range(1500)]
    before = codec.dumps(stored)
    for message in MessageList([translate(data, [data][: n % 2]) for n, data in enumerate(stored)]):
        texts = [message.role, message.text, *(part.text for part in message.parts)]
        assert {*map(type, texts)} == {str} and message.outputs == []
    assert codec.dumps(stored) == before


@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
def test_content_survives_a_change_to_any_other_field(sample):
    def variants(value):
        """Each way to damage one field that does not hold the `@`."""
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if "@" not in repr(item):
                changes = [*ODD, "novel"]
                yield {k: v for k, v in value.items() if k != key}
            else:
                changes = variants(item) if isinstance(item, dict | list) else ()
            for change in changes:
                (changed := copy.copy(value))[key] = change
                yield changed

    assert [data for data in (sample, *variants(sample)) if "@" not in shown(translate(data))] == []


def test_other_shapes_are_shown_as_data(archive):
    book, rows = {"author": "Ann", "title": "Pears"}, [{"text": "a", "score": 1}]
    stored = ["Hi", 7, None, {"role": 1}, book, {"role": "r", "content": [{"type": "new", "a": 1}]}]
    archive.conversations.extend("c", [*stored, {"role": "tool", "content": rows}])
    messages = archive.readable("c")
    assert outline(messages) == [
        ("unknown", None, "text", None, "Hi"),
        *(("unknown", None, "data", None, data) for data in stored[1:5]),
        ("r", None, "data", "new", {"a": 1}),
        ("tool", None, "result", None, rows),
    ]
    assert [message.text for message in messages[:4]] == ["Hi", "7", "null", '{"role":1}']


def test_a_result_points_to_its_truncated_output(archive):
    cut = archive.outputs.truncate("line\n" * 100, max_lines=5)
    result = {"type": "function_call_output", "call_id": "1", "output": {"log": [cut.preview]}}
    assert translate(result).outputs == [(cut.id, 2)]


def test_blocks_nested_past_pythons_stack_are_data():
    block = {"type": "reasoning", "summary": "Hm."}
    for _ in range(2000):
        block = {"type": "reasoning", "summary": block}
    assert translate(block).text.startswith('{"type":"reasoning"')
