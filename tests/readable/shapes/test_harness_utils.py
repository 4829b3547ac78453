import pytest

pytest.importorskip("harnessutils")

from harnessutils import Message
from harnessutils.compaction.truncation import truncate_output
from harnessutils.config import TruncationConfig
from harnessutils.models.parts import ReasoningPart, TextPart, ToolPart, ToolState
from harnessutils.models.usage import CacheUsage, Usage

from s3store.integrations.harness_utils import conversation_manager
from tests.readable.support import is_paired, outline
from tests.support.tokens import count_words


def test_a_turn_with_tools(archive, monkeypatch):
    count_words(monkeypatch)
    manager = conversation_manager(archive)
    id = manager.create_conversation().id
    config = TruncationConfig(max_lines=5, use_content_aware=False)
    cut = truncate_output("line\n" * 100, config, "tool/1").content
    parts = [
        ReasoningPart(text="Hm."),
        TextPart(text="Looking."),
        ToolPart(tool="ls", call_id="1", state=ToolState("completed", {"in": "x"}, cut)),
        ToolPart(tool="rm", call_id="2", state=ToolState("error", {}, error="No.")),
        ToolPart(tool="cp", call_id="3", state=ToolState("running")),
    ]
    tokens = Usage(input=6, output=3, reasoning=2, cache=CacheUsage(read=4))
    manager.add_message(id, Message("m", "assistant", parts, agent="coder", tokens=tokens))

    [message] = archive.readable(id)
    assert [row[2:] for row in outline([message])] == [
        ("thinking", None, "Hm."),
        ("text", None, "Looking."),
        ("call", "ls", {"in": "x"}),
        ("result", "ls", cut),
        ("call", "rm", {}),
        ("failure", "rm", "No."),
        ("call", "cp", {}),
    ]
    assert (message.role, message.agent, message.text) == ("assistant", "coder", "Looking.")
    assert message.usage == (tokens.total_input, tokens.total_output, 4, 2)
    assert is_paired([message]) and message.outputs == [("tool/1", 0)]
