import pytest

pytest.importorskip("strands")

from strands.session import SnapshotSessionManager

from s3store.integrations.strands import StrandsStorage
from tests.integrations.strands.support import agent_on, bare
from tests.readable.support import is_paired, outline

PHOTO = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}


def turn(agent, tool="count", kind="result", value="1"):
    return [
        ("user", agent, "text", None, f"call {tool}"),
        ("assistant", agent, "call", tool, {}),
        ("tool", agent, kind, tool, value),
        ("assistant", agent, "text", None, "re: result"),
    ]


def test_a_session_of_several_agents(archive):
    agent_on(archive, agent_id="buyer")("call count")
    agent_on(archive, agent_id="seller")("call missing")
    messages = archive.readable("s")
    failure = turn("seller", "missing", "failure", "Unknown tool: missing")
    assert outline(messages) == turn("buyer") + failure
    assert is_paired(messages)


def test_thinking_files_and_usage(archive):
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    counts = {"inputTokens": 6, "outputTokens": 3, "totalTokens": 13, "cacheReadInputTokens": 4}
    reply = {"role": "assistant", "content": [thought], "metadata": {"usage": counts}}
    agent_on(archive, messages=[{"role": "user", "content": [PHOTO]}, reply])
    prompt, reply = archive.readable("s")
    assert (prompt.parts[0].value, prompt.parts[0].media_type) == (b"\x89PNG", "image/png")
    assert (outline([reply])[0][2:], reply.usage) == (("thinking", None, "Hm."), (10, 3, 4, 0))


def test_snapshots(archive):
    for name in "buyer", "seller":
        manager = SnapshotSessionManager("s", storage=StrandsStorage(archive))
        agent = bare(agent_id=name, session_manager=manager)
        agent("call count")
    agent([{"text": "Look."}, PHOTO])
    messages = archive.readable("s")
    assert outline(messages)[:8] == turn("buyer") + turn("seller")
    assert messages[8].parts[1].value == "data:image/png;base64,iVBORw=="
    assert is_paired(messages) and len({message.id for message in messages}) == 10


def test_snapshots_where_0_1_left_them(archive):
    agent = bare(session_manager=SnapshotSessionManager("s", storage=StrandsStorage(archive)))
    agent("call count")
    old = archive.scope("strands").stores.open("/session/old/")
    for key, value in archive.conversations.store("s").items():
        old[key.replace("session/", "session/old/")] = value
    assert outline(archive.readable("old")) == turn("default")
