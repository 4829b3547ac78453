from contextvars import Context

import pytest

from s3store.errors import ConflictError, LeaseLostError
from tests.simulation.stage import Stage, before, script, texts


@pytest.fixture
def stage():
    return Stage()


def test_a_paused_holder_cannot_write_whatever_its_clock_says(stage):
    ann, ahead = stage.client(), stage.client(skew=31)
    with ann.conversations.lease("c"):
        script(ann, "swap", before(lambda: ahead.conversations.append("c", "bob")))
        with pytest.raises(LeaseLostError):
            ann.conversations.append("c", "ann")
    assert texts(ann) == ["bob"]


def test_anothers_live_lease_is_not_mistaken_for_ours(stage):
    ann, ahead = stage.client(), stage.client(skew=31)
    with ann.conversations.lease("c"):
        ahead.conversations.lease("c").open()
        with pytest.raises(LeaseLostError):
            ann.conversations.append("c", "ann")


def test_the_lease_keeps_out_other_processes_and_other_threads(stage):
    ann = stage.client()
    with ann.conversations.lease("c"):
        for outsider in (stage.client(), ann):
            with pytest.raises(ConflictError, match="leased to process"):
                Context().run(outsider.conversations.append, "c", "outsider")
        ann.conversations.append("c", "holder")
    assert texts(ann) == ["holder"]
