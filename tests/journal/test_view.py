import pytest

from s3store.errors import CorruptError
from s3store.journal import compaction
from tests.simulation.stage import Stage, before, script, texts


@pytest.fixture
def stage(monkeypatch):
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", 1)
    return Stage()


def test_a_reader_starts_again_when_its_segments_are_dropped(stage):
    reader, writer = stage.client(), stage.client()
    writer.conversations.append("c", "old")
    script(reader, "read", before(lambda: writer.conversations.replace("c", ["new"])))
    assert texts(reader) == ["new"]


def test_missing_the_same_key_twice_is_damage(stage):
    stage.client().conversations.append("c", "old", id="m")
    [segment] = stage.objects()
    stage.server.delete([segment.key])
    with pytest.raises(CorruptError, match=segment.key):
        texts(stage.client())
    with pytest.raises(CorruptError, match=segment.key):
        stage.client().conversations.append("c", "new", id="m")


def test_a_fork_starts_again_when_its_sources_segments_are_dropped(stage):
    forker, writer = stage.client(), stage.client()
    writer.artifacts.put("c", "a", b"old")

    def rewrite():
        writer.artifacts.put("c", "a", b"new")
        stage.sweep(writer)

    script(forker, "read", before(rewrite))
    forker.conversations.fork("c", "copy")
    assert forker.artifacts.get("copy", "a").data == b"new"


def test_a_fork_of_a_damaged_source_names_the_damage(stage):
    stage.client().artifacts.put("c", "a", b"old")
    [segment] = [entry.key for entry in stage.objects() if "/artifacts~" in entry.key]
    stage.server.delete([segment])
    with pytest.raises(CorruptError, match=segment):
        stage.client().conversations.fork("c", "copy")
