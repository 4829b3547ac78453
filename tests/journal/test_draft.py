from contextlib import nullcontext

import pytest

from s3store.errors import HeldError
from s3store.journal.head import TOMBSTONE_SIZE
from tests.simulation.stage import Stage, before, head, journal, script, texts


@pytest.fixture
def stage():
    return Stage()


@pytest.mark.parametrize("leased", [False, True])
def test_versions_grow_across_a_delete(stage, leased):
    chats = stage.client().conversations
    with chats.lease("c") if leased else nullcontext():
        chats.append("c", "one")
        chats.append("c", "two")
        chats.delete("c")
        assert chats.append("c", "three").conversation_version == 3


def test_a_delete_leaves_a_tombstone_and_no_object(stage):
    archive = stage.client()
    archive.artifacts.put("c", "a", b"data", keep_previous=True)
    archive.artifacts.put("c", "a", b"more", keep_previous=True)
    archive.conversations.delete("c")
    assert [entry.size for entry in stage.server.page("heads/").objects] == [TOMBSTONE_SIZE]
    assert stage.objects() == []


def test_a_hold_that_lands_first_stops_a_delete(stage):
    ann, bob = stage.client(), stage.client()
    ann.conversations.append("c", "kept")
    script(ann, "swap", before(lambda: bob.retention.hold("conversation", "c")))
    with pytest.raises(HeldError):
        ann.conversations.delete("c")
    assert texts(ann) == ["kept"]


def test_a_rebase_within_an_epoch_uploads_once(stage):
    ann, bob = stage.client(), stage.client()
    script(ann, "swap", before(lambda: bob.conversations.append("c", "bob")))
    sent = ann.stats().bytes_sent
    ann.artifacts.put("c", "a", bytes(10_000))
    assert 10_000 < ann.stats().bytes_sent - sent < 20_000


def test_a_change_that_changes_nothing_commits_nothing(stage):
    archive = stage.client()
    archive.conversations.append("c", "hi")
    assert journal(archive).commit(lambda draft: draft["messages"].delete("absent")) is False
    assert head(archive).seq == 1
