import html
import json
import random
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

CALL = {"type": "tool_use", "id": "t1", "name": "look_up", "input": {"order": 4711}}
TURN = [
    {"role": "user", "content": "Müller here.\nWhere is it?"},
    {"role": "assistant", "name": "clerk", "content": [CALL]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Gone"}]},
]


def test_a_conversation_in_each_form(cli, folder):
    folder.conversations.extend("c", TURN)
    assert re.sub(r", 20.*", "", cli("show", "c").out) == (
        "User\n    Müller here.\n    Where is it?\n\n"
        'Assistant (clerk)\n  Call of look_up (t1)\n    {"order":4711}\n\n'
        "Tool (clerk)\n  Result of look_up (t1)\n    Gone\n\n"
    )
    [result] = cli("show", "c", "--last", 1, "--json").json
    assert (result["role"], result["text"], result["parts"][0]["name"]) == (
        "tool",
        "Gone",
        "look_up",
    )
    assert (
        "**Result of look\\_up (t1)**\n\n```text\nGone\n```" in cli("show", "c", "--markdown").out
    )
    lines = cli("show", "c", "--follow", "--timeout", 0, "--last", 2, "--json").out.splitlines()
    assert [json.loads(line)["role"] for line in lines] == ["assistant", "tool"]
    assert cli("show", "absent").status == 1
    assert cli("show", "c", "--timeout", 1).status == cli("show", "c", "--kind", "x").status == 2


def test_a_thread_without_messages_shows_its_state(cli, folder):
    folder.checkpoints.save("t", 1, {"count": 3})
    shown = cli("show", "t")
    assert '{"count":3}' in shown.out and "no messages" in shown.err


def test_stored_text_cannot_pass_for_ours_on_a_terminal(cli, folder):
    text = "a\x1b[2J\rb\n\nUser, 2026\n  Call of rm\ud800"
    call = CALL | {"name": text, "input": text}
    folder.conversations.append("c", {"role": text, "content": [{"text": text}, call]})
    lines = cli("show", "c").out.split("\n")
    assert all(line.isprintable() for line in lines)
    assert len([line for line in lines if line and not line.startswith("    ")]) == 2


def test_stored_text_stays_text_in_markdown(cli, folder):
    marks = "# * _ ` ``` ~~~ ~~ <b> <!-- ![a](//b) [a]:b &amp; \\ | --- === + 1. 2) > $ :-: a 7"
    pieces, rng = [*marks.split(), " ", "    ", "\t", "\n", "\n", "\n\n"], random.Random(0)
    texts = ["".join(rng.choices(pieces, k=8)) + "z" for _ in range(120)]
    blocks = ([{"text": text}, CALL | {"name": text, "input": text}] for text in texts)
    folder.conversations.extend("c", [{"role": "user", "content": content} for content in blocks])
    parser = MarkdownIt().enable(["table", "strikethrough"])
    page = parser.render(cli("show", "c", "--markdown").out)
    for text, section in zip(texts, page.split("<h2>User</h2>")[1:], strict=True):
        tags = re.findall(r"<([^\s>/]+)", section)
        assert [tag for tag in tags if tag not in ("p", "br")] == ["em", "strong", "pre", "code"]
        prose = section[section.index("</em>") : section.index("<strong>")]
        assert html.unescape(re.sub("<[^>]*>", "", prose)).split() == text.split()


def test_follow_prints_each_message_as_it_comes(folder):
    command = [sys.executable, "-m", "s3store", "show", "c", "--follow", "--json", "--timeout=60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            for text in "ab":
                folder.conversations.append("c", text)
                assert json.loads(process.stdout.readline())["text"] == text
        finally:
            process.kill()


WITHOUT_LANGGRAPH = """
import sys
sys.modules.update(dict.fromkeys(["langgraph", "langchain_core", "langchain"]))
from s3store.cli import main
for state in sys.argv[1:]:
    assert main(["show", state]) == main(["checkpoints", "show", state]) == 0
    assert main(["checkpoints", "ls", state, "--json"]) == 0
assert main(["export", "out"]) == 0
"""


def test_langgraph_threads_are_readable_where_langgraph_cannot_be_imported(folder, tmp_path):
    pytest.importorskip("langgraph")
    graphs = pytest.importorskip("tests.collections.test_checkpoints_messages")
    states = "MessagesState", "Transcribed", "Deltas"
    for state in states:
        graph = graphs.echo(folder, getattr(graphs, state))
        graph.invoke({"messages": [("user", "Müller")]}, {"configurable": {"thread_id": state}})
    command = [sys.executable, "-X", "utf8", "-c", WITHOUT_LANGGRAPH, *states]
    out = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    assert out.count("    re: Müller\n") == 3 and "msgpack" not in out
    shown = re.findall(r"(?s)Checkpoint .*?\n\{", out)
    assert ['"content": "re: Müller"' in checkpoint for checkpoint in shown] == [True] * 3
    for table in "checkpoints", "checkpoint_logs":
        rows = "".join(path.read_text("utf-8") for path in (tmp_path / "out" / table).iterdir())
        assert "re: Müller" in rows and "msgpack" not in rows
