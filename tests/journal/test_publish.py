import pytest

from s3store.buckets.base import Refused, Transient
from s3store.errors import AccessDeniedError, OutcomeUnknownError, UnavailableError
from s3store.journal.head import REMEMBERED_COMMITS
from tests.simulation.stage import Stage, before, failing, lost_reply, script, texts

NOT_SENT = failing(Transient("connection refused", sent=False))


@pytest.fixture
def stage():
    return Stage()


@pytest.fixture
def ann(stage):
    archive = stage.client(timeout=1)
    archive.conversations.append("c", "first")
    return archive


def other_writes(stage, count=1):
    return lambda: [stage.client().conversations.append("c", "other") for _ in range(count)]


def test_a_lost_reply_is_settled_by_one_read(ann):
    script(ann, "swap", lost_reply())
    requests = ann.stats().requests
    assert ann.conversations.append("c", "mine").conversation_version == 2
    assert ann.stats().requests - requests == 2
    assert texts(ann) == ["first", "mine"]


def test_refused_by_our_own_first_send(stage, ann):
    script(ann, "swap", stage.delayed, before(stage.land))
    ann.conversations.append("c", "mine")
    assert texts(ann) == ["first", "mine"]


def test_refused_by_another_writers_commit(stage, ann):
    script(ann, "swap", stage.delayed, before(other_writes(stage)))
    ann.conversations.append("c", "mine")
    with pytest.raises(Refused):
        stage.land()
    assert texts(ann) == ["first", "other", "mine"]


def test_a_send_that_never_left_does_not_end_the_doubt(stage, ann):
    script(ann, "swap", stage.delayed, NOT_SENT, before(stage.land))
    ann.conversations.append("c", "mine")
    assert texts(ann) == ["first", "mine"]


def test_the_oldest_remembered_commit_is_recognised(stage, ann):
    script(ann, "swap", lost_reply(other_writes(stage, REMEMBERED_COMMITS - 1)))
    assert ann.conversations.append("c", "mine").conversation_version == 2
    assert texts(ann).count("mine") == 1


def test_a_forgotten_commit_is_unknown_and_not_repeated(stage, ann):
    script(ann, "swap", lost_reply(other_writes(stage, REMEMBERED_COMMITS)))
    with pytest.raises(OutcomeUnknownError, match="no longer remembers"):
        ann.conversations.append("c", "mine")
    assert texts(ann).count("mine") == 1


def test_running_out_of_time_is_unknown_for_the_write_may_yet_land(stage, ann):
    script(ann, "swap", stage.delayed, *[NOT_SENT] * 20)
    with pytest.raises(OutcomeUnknownError):
        ann.conversations.append("c", "mine")
    stage.land()
    assert texts(ann) == ["first", "mine"]


def test_a_refusal_while_in_doubt_is_unknown(ann):
    script(ann, "swap", lost_reply())
    script(ann, "get", failing(AccessDeniedError("403")))
    with pytest.raises(OutcomeUnknownError, match="403"):
        ann.conversations.append("c", "mine")


def test_a_write_that_was_never_sent_is_known_not_to_have_landed(ann):
    script(ann, "swap", *[NOT_SENT] * 20)
    with pytest.raises(UnavailableError, match="was not made"):
        ann.conversations.append("c", "mine")
    assert texts(ann) == ["first"]
