import pytest

from s3store.buckets.base import Refused
from s3store.errors import OutcomeUnknownError
from s3store.journal import sweep
from tests.simulation.stage import Stage, before, head, journal, script


@pytest.fixture
def stage():
    return Stage()


def abandon(stage):
    """Leave an upload whose commit is still on its way."""
    writer = stage.client(timeout=0)
    script(writer, "swap", stage.delayed)
    with pytest.raises(OutcomeUnknownError):
        writer.artifacts.put("c", "a", b"data")


@pytest.mark.parametrize("has_head", [True, False])
def test_a_stalled_writer_uploads_again_after_a_fence(stage, has_head):
    writer, sweeper, swept = stage.client(), stage.client(), []
    if has_head:
        writer.conversations.append("c", "hi")
    script(writer, "swap", before(lambda: swept.extend(stage.sweep(sweeper).garbage)))
    writer.artifacts.put("c", "a", b"data")
    [old], [new] = swept, stage.objects()
    assert ("~0-" in old.key, "~1-" in new.key) == (True, True)
    assert stage.client().artifacts.get("c", "a").data == b"data"


def test_a_commit_that_arrives_after_the_fence_is_refused(stage):
    abandon(stage)
    stage.sweep(stage.client())
    with pytest.raises(Refused):
        stage.land()
    assert stage.objects() == []


def test_a_commit_that_lands_before_the_fence_keeps_its_object(stage):
    abandon(stage)
    sweeper = stage.client()
    script(sweeper, "swap", before(stage.land))
    assert stage.sweep(sweeper).garbage == []
    assert sweeper.artifacts.get("c", "a").data == b"data"


def test_nothing_is_deleted_while_the_fence_is_in_doubt(stage):
    abandon(stage)
    sweeper = stage.client(timeout=0)
    script(sweeper, "swap", stage.delayed)
    with pytest.raises(OutcomeUnknownError):
        stage.sweep(sweeper)
    stage.land()
    assert sweeper.artifacts.get("c", "a").data == b"data"


def test_young_garbage_costs_no_commit(stage):
    abandon(stage)
    sweeper = stage.client()
    assert (stage.sweep(sweeper, min_age=60).garbage, head(sweeper).seq) == ([], 0)
    stage.sleep(61)
    assert len(stage.sweep(sweeper, min_age=60).garbage) == 1


def test_another_journals_objects_are_left(stage):
    archive = stage.client()
    archive.artifacts.put("c1", "a", b"data")
    assert sweep.sweep(journal(archive, "c"), stage.objects(), 0).garbage == []


def test_a_sweep_is_no_users_write(stage):
    archive = stage.client()
    archive.conversations.append("c", "hi")
    written = head(archive).written
    abandon(stage)
    stage.sleep(100)
    stage.sweep(archive)
    assert (head(archive).epoch, head(archive).written) == (1, written)
