from contextvars import copy_context

import pytest

import s3store
from s3store.errors import ConflictError, LeaseLostError
from tests.simulation.stage import Stage, head, lost_reply, script


@pytest.fixture
def stage():
    return Stage()


def test_the_caller_holds_a_lease_whose_reply_was_lost(stage):
    ann = stage.client()
    script(ann, "swap", lost_reply())
    with ann.conversations.lease("c", wait=0):
        assert head(ann).lease
    assert head(ann).is_tombstone


def test_a_lease_that_lands_after_its_attempt_gave_up_is_recognised(stage):
    ann = stage.client(timeout=0)
    script(ann, "swap", stage.delayed, lambda send: (stage.land(), send()))
    with ann.conversations.lease("c", wait=1):
        assert ann.conversations.append("c", "mine").conversation_version == 1


def test_waiting_ends_with_the_holders_name_or_with_a_takeover(stage):
    stage.client().conversations.lease("c").open()  # Its holder dies, and never renews.
    bob, began = stage.client(), stage.time
    with pytest.raises(ConflictError, match=r"after 5 s.*leased to process \d+"):
        bob.conversations.lease("c", wait=5).open()
    with bob.conversations.lease("c"):
        assert 30 <= stage.time - began < 31


def test_a_holder_that_lost_its_lease_is_told_and_leaves_the_new_one(stage):
    ann, ahead = stage.client(), stage.client(skew=31)
    with (
        pytest.raises(LeaseLostError, match="before the block ended"),
        ann.conversations.lease("c"),
    ):
        ahead.conversations.lease("c").open()
        taken = head(ahead).lease
    assert head(ann).lease == taken


def test_renewal_extends_the_lease_and_stops_once_it_is_lost(stage):
    ann, bob, expiries = stage.client(), stage.client(), []

    class Stopped:
        def wait(self, seconds):
            expiries.append(head(bob).lease.expires - stage.time)
            stage.sleep(seconds)
            if len(expiries) == 9:
                stage.sleep(30)
                bob.conversations.append("c", "bob")
            return False

    block = ann.conversations.lease("c")
    block.open()
    block._stopped = Stopped()
    stage.daemons.pop()()
    assert expiries == pytest.approx([30] * 9, abs=0.01)
    assert head(ann).lease is None


def test_a_block_can_end_in_another_context():
    """As a web framework's dependency does, whose two halves each run on some thread."""
    runs = s3store.open("memory://").runs
    lease = runs.lease("r")
    copy_context().run(lease.__enter__)
    copy_context().run(lease.__exit__, None, None, None)
    assert runs.save(s3store.Run(id="r")).version == 1


def test_an_endless_lease_leaves_the_head_readable(tmp_path):
    runs = s3store.open(tmp_path, lease_seconds=1e12).runs
    with runs.lease("r"):
        run = runs.save(s3store.Run(id="r"))
        assert s3store.open(tmp_path).runs.get("r") == run
