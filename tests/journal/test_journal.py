import math

import pytest

from s3store import names
from s3store.errors import (
    ConflictError,
    CorruptError,
    NotFoundError,
    OutcomeUnknownError,
    UnavailableError,
)
from s3store.journal.commit import Committer, Request
from s3store.journal.journal import Journal
from tests.simulation.stage import Stage, before, failing, head, journal, script, texts


@pytest.fixture
def stage():
    return Stage()


def request(archive, change):
    return Request(change, journal(archive)._segments, until=math.inf)


def committer(journal):
    return Committer(journal.engine, journal._latest, journal._segments)


def setting(archive, name):
    return request(
        archive, lambda draft: draft.facts.update({name: len(draft.facts), "created": 1})
    )


def refusing(archive):
    def change(draft):
        draft.facts["half done"] = True
        raise NotFoundError

    return request(archive, change)


def test_a_version_is_checked_again_on_a_rebase(stage):
    ann, bob = stage.client(), stage.client()
    ann.conversations.append("c", "first")
    script(ann, "swap", before(lambda: bob.conversations.append("c", "bob")))
    with pytest.raises(ConflictError, match="is at version 2"):
        ann.conversations.append("c", "ann", if_version=1)
    assert texts(ann) == ["first", "bob"]


def test_a_refusal_does_not_rest_on_the_cache(stage):
    ann, bob = stage.client(), stage.client()
    ann.conversations.append("c", "first")
    bob.conversations.append("c", "bob")
    requests = ann.stats().requests
    assert ann.conversations.append("c", "ann", if_version=2).conversation_version == 3
    assert ann.stats().requests - requests == 2


def test_nothing_changed_does_not_rest_on_the_cache(stage):
    ann, bob = stage.client().stores.open("s"), stage.client().stores.open("s")
    ann["key"] = 1
    del bob["key"]
    assert ann.setdefault("key", 2) == 2


def test_a_stale_cache_does_not_use_up_the_only_attempt(stage):
    ann, bob = stage.client(conflict_timeout=0), stage.client()
    ann.conversations.append("c", "first")
    bob.conversations.append("c", "bob")
    ann.conversations.append("c", "ann")
    assert texts(ann) == ["first", "bob", "ann"]


def test_losing_every_race_ends_in_a_conflict_with_nothing_written(stage):
    ann, bob = stage.client(conflict_timeout=0.1), stage.client()
    script(ann, "swap", *[before(lambda: bob.conversations.append("c", "bob"))] * 50)
    with pytest.raises(ConflictError, match="kept changing"):
        ann.conversations.append("c", "ann")
    assert set(texts(ann)) == {"bob"}


def test_a_group_shares_one_commit_and_one_refusal_leaves_the_others(stage):
    ann = stage.client()
    batch = [setting(ann, "a"), refusing(ann), setting(ann, "b")]
    committer(journal(ann))._serve(batch)
    assert [type(request.error) for request in batch] == [type(None), NotFoundError, type(None)]
    assert (head(ann).seq, head(ann).facts) == (1, {"a": 0, "created": 1, "b": 2})


def test_a_purge_that_meets_damage_fails_no_other_write_of_its_group(stage):
    writer = stage.client()
    writer.conversations.extend("c", ["x" * 1000] * 200)
    writer.conversations.pop("c")
    writer._engine.client.delete([entry.key for entry in stage.objects()])
    ann = stage.client()
    batch = [setting(ann, "a"), setting(ann, "b")]
    batch[1].change = lambda draft: setattr(draft, "wants_purge", True)
    committer(journal(ann))._serve(batch)  # To miss a segment once is no proof of damage.
    committer(journal(ann))._serve(batch)
    assert [type(request.error) for request in batch] == [type(None), CorruptError]
    assert "a" in head(stage.client()).facts


@pytest.mark.parametrize(
    ("make", "truth"),
    [(lambda ann: setting(ann, "b"), OutcomeUnknownError), (refusing, UnavailableError)],
)
def test_an_interrupted_leader_tells_each_follower_the_truth(stage, make, truth):
    ann = stage.client()
    script(ann, "swap", failing(KeyboardInterrupt()))

    def follow(key, follower, serve, get_ready):
        with pytest.raises(KeyboardInterrupt):
            serve([setting(ann, "a"), follower])

    ann._engine.groups.join = follow
    with pytest.raises(truth):
        committer(journal(ann)).commit(make(ann))


def test_a_writer_in_doubt_leaves_its_upload(stage):
    ann = stage.client(timeout=0)
    script(ann, "swap", stage.delayed)
    with pytest.raises(OutcomeUnknownError):
        ann.artifacts.put("c", "a", b"late")
    stage.land()
    assert ann.artifacts.get("c", "a").data == b"late"


def test_a_refused_writer_deletes_its_upload(stage):
    ann, bob = stage.client(), stage.client()
    script(ann, "swap", before(lambda: bob.artifacts.put("c", "a", b"bob")))
    with pytest.raises(ConflictError):
        ann.artifacts.put("c", "a", b"ann!", if_version=0)
    assert [entry.size for entry in stage.objects()] == [3]


def test_a_record_keeps_its_id_when_a_sweep_leads_the_group_that_creates_it(stage):
    ann = stage.client()
    listed = names.owner(journal(ann).address.head)
    committer(Journal(ann._engine, listed))._serve([setting(ann, "a")])
    assert head(stage.client()).id == "c"
