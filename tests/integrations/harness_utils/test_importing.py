import os
import shutil

import pytest

pytest.importorskip("harnessutils")

from harnessutils import ConversationManager, Message, TextPart
from harnessutils.config import StorageConfig
from harnessutils.storage.filesystem import FilesystemStorage
from harnessutils.storage.memory import MemoryStorage

from s3store import InvalidValueError
from s3store.integrations.harness_utils import HarnessStorage, conversation_manager, import_from
from tests.support.importing import drill, files, keys
from tests.support.tokens import count_words


@pytest.fixture(autouse=True)
def words(monkeypatch):
    count_words(monkeypatch)


def turn(manager, id, text):
    if text == "one":
        manager.create_conversation(id, project_id="orchard")
    manager.get_messages(id)  # Or its cache would hold only the new message.
    manager.add_message(id, Message(f"{id}-{text}", "user", [TextPart(text=text)]))
    return [message.parts[0].text for message in manager.get_messages(id)]


@pytest.mark.parametrize("in_folder", [True, False])
def test_the_drill(in_folder, tmp_path):
    storage = FilesystemStorage(StorageConfig(tmp_path)) if in_folder else MemoryStorage()
    drill(
        tmp_path if in_folder else storage,
        import_from,
        lambda id, text: turn(ConversationManager(storage), id, text),
        lambda archive, id, text: turn(conversation_manager(archive), id, text),
    )


def test_outputs_and_memory_come_with_their_ages_and_stay_deleted(tmp_path, memory):
    old, ours = FilesystemStorage(StorageConfig(tmp_path)), HarnessStorage(memory)
    for id in ("old", "new"):
        old.save_truncated_output(id, f"{id} text")
    os.utime(tmp_path / "truncated-outputs/old", (1e9, 1e9))
    old.save_project_memory("orchard", {"crop": "pears", "rows": 1})
    ours.save_project_memory("orchard", {"rows": 2})
    memory.retention.set(outputs="30d")
    shutil.rmtree(tmp_path / "parts")
    before, stored = files(tmp_path), keys(memory)

    planned = import_from(tmp_path, memory, dry_run=True)
    assert keys(memory) == stored
    report = import_from(tmp_path, memory)
    assert files(tmp_path) == before
    assert planned.counts == report.counts == {"output": 2, "reserved": 1}
    assert planned.expiring == report.expiring == memory.gc(dry_run=True).counts == {"output": 1}
    assert ours.load_truncated_output("old") == "old text"
    assert ours.load_project_memory("orchard") == {"crop": "pears", "rows": 2}
    assert "'rows'" in report.failures[0].reason

    memory.outputs.delete("new")
    again = import_from(tmp_path, memory)
    assert (again.counts, again.unchanged, again.deleted) == ({}, 1, 1)
    assert import_from(tmp_path, memory, include_deleted=True).counts == {"output": 1}
    assert ours.load_truncated_output("new") == "new text"


def test_another_backend_needs_its_ids_named(memory):
    turn(ConversationManager(old := HarnessStorage("memory://")), "c", "one")
    with pytest.raises(InvalidValueError, match="conversations="):
        import_from(old, memory)
    report = import_from(old, memory, conversations=["c", "typo"])
    assert (report.counts, report.failures[0].id) == ({"conversation": 1}, "typo")
