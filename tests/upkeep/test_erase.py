import time

import pytest

from s3store import names
from s3store.journal.head import TOMBSTONE_SIZE


def test_nothing_of_the_scope_is_left_but_tombstones(world, fill):
    ann = world.archive.scope("ann@example.com")
    for archive in (ann, ann.scope("inner")):
        fill(archive)
    fill(world.archive.scope("ann@example.community"), "public")
    ann.retention.set(runs="9d")
    ann.gc()
    prefix = f"scopes/{names.slug('ann@example.com')}/"
    for slug in ("c", "never-committed"):
        key = f"{prefix}objects/conversations/{slug}/artifact.x~0-0123456789abcdef"
        world.bucket.put(key, b"secret")
    before = world.objects()
    planned = ann.erase(dry_run=True)
    assert world.objects() == before

    report = ann.erase()
    assert report.ok
    assert report.items == planned.items
    assert world.holding("secret") == world.holding('"ann@example.com"') == []
    assert {len(body) for body in world.objects(prefix).values()} == {0, TOMBSTONE_SIZE}
    assert world.archive.scopes() == ["ann@example.community"]
    assert {k: v for k, v in before.items() if prefix not in k}.items() <= world.objects().items()
    assert ann.erase().items == []


def test_it_reports_what_a_hold_or_a_lease_kept(world, fill):
    ann = fill(world.archive.scope("Ann"))
    hold = ann.retention.hold("conversation", "c", "case 7")
    with world.open().scope("Ann").runs.lease("r"):
        report = world.archive.erase()
    assert not report.ok
    assert report.held == [hold]
    assert [(f.scope, f.kind, f.id) for f in report.failures] == [(("Ann",), "run", "r")]
    assert ann.check(read_data=True).counts == {"conversation": 1, "run": 1}
    assert ann.artifacts.get("c", "a/b.txt").data == b"secret two"


def test_a_damaged_segment_does_not_stop_it(world, fill):
    fill(world.archive)
    world.damage("/messages~")
    assert world.open().erase().ok
    assert world.objects("objects/") == {}


def test_the_roots_policy_stays(archive, fill):
    policy = fill(archive).retention.set(runs="9d")
    assert archive.erase().ok
    assert archive.retention.get() == policy
    assert [usage.collection for usage in archive.du() if usage.records] == ["retention"]


@pytest.mark.parametrize("job", [lambda a: a.erase(), lambda a: a.gc(min_age="0s")])
def test_leftovers_go_although_the_server_rounded_their_time_up(world, job, monkeypatch):
    world.archive.conversations.append("c", "hi")
    with monkeypatch.context() as rounding:
        rounding.setattr(world.bucket, "now", lambda: time.time() + 1)
        for slug in ("c", "never-committed"):
            world.bucket.put(f"objects/conversations/{slug}/artifact.x~0-{'0' * 16}", b"secret")
        world.bucket.start_upload(f"objects/conversations/c/artifact.y~0-{'0' * 16}", "a/b")
    assert all(e.modified > time.time() for e in world.bucket.page("objects/").objects)
    assert job(world.archive).ok
    assert (world.holding("secret"), world.bucket.unfinished()) == ([], [])


@pytest.mark.parametrize("part", ["objects/", "outputs/", "marks/"])
def test_whatever_stays_is_a_failure(world, fill, part):
    fill(world.archive)
    world.bucket.put(f"objects/conversations/orphan/artifact.x~0-{'0' * 16}", b"secret")
    before = set(world.objects(part))
    with world.refusing_deletes(part):
        assert {failure.key for failure in world.archive.erase().failures} == before
    assert world.archive.erase().ok
    assert world.holding("secret") == []
