import pytest

from s3store.errors import CorruptError
from s3store.journal import compaction
from tests.simulation.stage import Stage, before, head, script, texts


@pytest.fixture
def stage(monkeypatch):
    """Every commit seals, and every third segment brings a merge."""
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", 1)
    monkeypatch.setattr(compaction, "TAIL_ROWS", 0)
    monkeypatch.setattr(compaction, "TIERS", ((10_000, 10_000, 3),))
    return Stage()


def stored(stage):
    return {entry.key for entry in stage.objects()}


def referenced(archive):
    return {segment.name for segment in head(archive).sections["messages"].segments}


def test_a_merge_keeps_every_row_and_deletes_what_it_replaced(stage):
    archive = stage.client()
    for number in range(9):
        archive.conversations.append("c", number)
    assert texts(stage.client()) == [*range(9)]
    assert len(stored(stage)) == 1
    assert stored(stage) == referenced(archive)


def test_a_merge_that_loses_its_race_deletes_only_what_it_wrote(stage):
    ann, bob = stage.client(), stage.client()
    ann.conversations.append("c", 0)
    ann.conversations.append("c", 1)
    script(ann, "swap", before(lambda: bob.retention.hold("conversation", "c")))
    script(ann, "get", before(lambda: seen.extend(texts(stage.client()))))
    seen = []
    ann.conversations.append("c", 2)
    assert (seen, texts(stage.client())) == ([0, 1], [0, 1, 2])
    assert stored(stage) == referenced(ann)


def test_a_sweep_purges_deleted_rows_which_never_come_back(stage):
    archive = stage.client()
    archive.conversations.extend("c", ["kept", "secret"])
    archive.conversations.pop("c")
    assert stage.sweep(archive).dirty
    [segment] = head(archive).sections["messages"].segments
    assert (segment.rows, stored(stage)) == (1, {segment.name})
    assert texts(stage.client()) == ["kept"]
    assert not stage.sweep(archive).dirty


def test_a_lost_segment_does_not_stop_new_writes(stage):
    stage.client().conversations.append("c", 0)
    [lost] = stored(stage)
    stage.server.delete([lost])
    archive = stage.client()
    for number in range(1, 6):
        archive.conversations.append("c", number)
    assert [m.data for m in archive.conversations.messages("c", last=2)] == [4, 5]
    with pytest.raises(CorruptError, match=lost):
        texts(archive)
