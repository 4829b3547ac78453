from uuid import uuid4

import pytest

pytest.importorskip("strands")

from strands.agent.conversation_manager import (
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from strands.multiagent import GraphBuilder
from strands.session import FileSessionManager, S3SessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from s3store import ConfigError
from s3store.integrations.strands import StrandsSessionManager, StrandsStorage, import_from
from tests.integrations.strands.support import agent_on, bare, session_of, texts
from tests.support import servers
from tests.support.importing import drill, files

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Session storage")


def turn(manager, text):
    (agent := bare(session_manager=manager))(text)
    return texts(agent.messages)[::2]


def new(archive, id, text):
    return turn(StrandsSessionManager(archive, id), text)


def test_the_drill_from_a_folder(tmp_path):
    def reading_only(source, archive, **options):
        before = files(tmp_path)
        report = import_from(source, archive, **options)
        assert files(tmp_path) == before
        return report

    def old(id, text):
        return turn(FileSessionManager(id, str(tmp_path)), text)

    drill(tmp_path, reading_only, old, new)


def test_the_drill_from_snapshots(tmp_path):
    def on(storage, id, text):
        return turn(SnapshotSessionManager(id, storage=storage), text)

    drill(
        tmp_path,
        import_from,
        lambda id, text: on(LocalFileStorage(str(tmp_path)), id, text),
        lambda archive, id, text: on(StrandsStorage(archive), id, text),
    )


def test_sessions_on_s3(s3_options, memory):
    prefix, server = uuid4().hex, {"endpoint_url": s3_options["endpoint_url"]}
    manager = S3SessionManager("s", servers.BUCKET, prefix, region_name=servers.REGION, **server)
    turn(manager, "one")

    def keys():
        return manager.client.list_objects_v2(Bucket=servers.BUCKET, Prefix=prefix)["Contents"]

    before, url = keys(), f"s3://{servers.BUCKET}/{prefix}/"
    assert import_from(url, memory, **server).counts == {"conversation": 1}
    assert import_from(manager, memory).unchanged == 1
    with pytest.raises(ConfigError, match="no sessions"):
        import_from(f"{url}typo", memory, **server)
    assert keys() == before
    assert new(memory, "s", "two") == ["one", "two"]


@pytest.mark.parametrize(
    "window",
    [
        lambda: SlidingWindowConversationManager(window_size=4),
        lambda: SummarizingConversationManager(summary_ratio=0.5, preserve_recent_messages=2),
    ],
    ids=["sliding", "summarizing"],
)
def test_agents_are_restored_as_by_strands_and_keep_what_left_the_window(window, tmp_path, memory):
    def old(id):
        manager = FileSessionManager("s", str(tmp_path))
        return bare(session_manager=manager, agent_id=id, conversation_manager=window())

    for prompts in (["a", "call count", "a secret", "overflow"], ["b", "call approve"]):
        for prompt in prompts:
            for id in ("x", "y"):
                old(id)(prompt)
        assert import_from(tmp_path, memory).failures == []
        for id in ("x", "y"):
            restored = agent_on(memory, agent_id=id, conversation_manager=window())
            assert session_of(restored) == session_of(old(id))

    stored = memory.conversations.messages("s")
    saved = FileSessionManager("s", str(tmp_path)).list_messages("s", "x")
    assert len(restored.messages) < len(saved)
    found = [(m.data, m.created_at.isoformat()) for m in stored if m.id.startswith("x/")]
    assert found[: len(saved)] == [(m.to_message(), m.created_at) for m in saved]
    assert "a secret" not in texts(stored)
    [id] = session_of(restored)["interrupt_state"]["interrupts"]
    result = restored([{"interruptResponse": {"interruptId": id, "response": "yes"}}])
    assert (result.stop_reason, restored.state.get("count")) == ("end_turn", 1)


def test_a_graph_goes_on_from_its_interrupt(tmp_path, memory):
    def graph(manager):
        builder = GraphBuilder()
        builder.add_node(bare(), "ask")
        builder.set_session_manager(manager)
        return builder.build()

    [question] = graph(FileSessionManager("s", str(tmp_path)))("call approve").interrupts
    assert import_from(tmp_path, memory).ok
    answer = [{"interruptResponse": {"interruptId": question.id, "response": "yes"}}]
    assert graph(StrandsSessionManager(memory, "s"))(answer).status.value == "completed"
