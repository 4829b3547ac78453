import pytest

pytest.importorskip("langgraph")

import s3store
from s3store.integrations.langgraph import LangGraphSaver

TEXT = "line\n" * 1000


@pytest.fixture
def archive():
    archive = s3store.open("memory://")
    archive.checkpoints.save("t", "k1", {})
    return archive


@pytest.fixture
def result(archive):
    return archive.outputs.truncate(TEXT, conversation_id="t").id


def outputs(archive, id):
    return [output.id for output in archive.outputs.iter(conversation_id=id)]


def test_a_copy_of_a_thread_has_its_results_and_files_for_its_own(archive, result):
    archive.workspaces.open("t").write("plan.md", "Ship it")
    LangGraphSaver(archive).copy_thread("t", "copy")
    archive.conversations.delete("t")
    assert archive.outputs.get(result, conversation_id="copy") == TEXT
    assert archive.workspaces.open("copy").read("plan.md") == b"Ship it"


def test_deleting_a_thread_deletes_its_results(archive, result):
    LangGraphSaver(archive).delete_thread("t")
    assert not archive.conversations.list()


def test_deleting_a_thread_leaves_files_and_named_outputs(archive, result):
    archive.artifacts.put("t", "report.txt", "Done")
    archive.outputs.save("log", "text", conversation_id="t")
    LangGraphSaver(archive).delete_thread("t")
    assert outputs(archive, "t") == ["log"]
    assert [artifact.name for artifact in archive.artifacts.list("t")] == ["report.txt"]


@pytest.mark.parametrize("why", ["messages", "held"])
def test_a_conversation_in_its_own_right_keeps_its_outputs(archive, result, why):
    if why == "held":
        archive.retention.hold("conversation", "t")
    else:
        archive.conversations.append("t", "hi")
    LangGraphSaver(archive).delete_thread("t")
    assert outputs(archive, "t") == [result]
