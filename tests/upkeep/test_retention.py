from datetime import timedelta

import pytest

import s3store
from s3store.collections.policy import Policy

DAY = timedelta(days=1)


def test_the_policy_is_stored_and_omitted_rules_stay(archive, options):
    assert archive.retention.get() == Policy()
    archive.retention.set(runs="90d", plans=DAY, outputs="7d", keep_checkpoints=" 3 ")
    archive.retention.set(plans=None, outputs="Never", conversations="1d")
    expected = Policy(runs=90 * DAY, conversations=DAY, keep_checkpoints=3)
    assert s3store.open(**options).retention.get() == expected
    assert not archive.stores.list().items


def test_one_bad_rule_changes_nothing(world):
    with pytest.raises(s3store.InvalidValueError):
        world.archive.retention.set(runs="1d", plans="7")
    assert world.objects() == {}


def test_a_scope_follows_the_nearest_policy_until_it_has_its_own(world):
    root = world.archive
    acme, ann = root.scope("Acme"), root.scope("Acme", "ann")
    root.retention.set(runs="1d")
    assert ann.retention.get() == Policy(runs=DAY)
    acme.retention.set(plans="2d")
    root.retention.set(runs="3d")
    assert ann.retention.get() == Policy(runs=DAY, plans=2 * DAY)
    acme.retention.clear()
    assert ann.retention.get() == Policy(runs=3 * DAY)


@pytest.mark.parametrize(
    ("kind", "collection", "id"),
    [
        ("conversation", "conversations", "c"),
        (" Runs ", "runs", "r"),
        ("plan", "plans", "p"),
        ("checkpoints", "checkpoints", "t"),
        ("checkpoint thread", "checkpoints", "t"),
        ("store", "stores", "s"),
    ],
)
def test_a_hold_stops_a_delete_until_it_is_released(world, fill, kind, collection, id):
    archive = fill(world.archive)
    hold = archive.retention.hold(kind, id, "case 7")
    assert archive.retention.hold(kind, id) == hold
    assert world.open().retention.holds() == [hold]
    assert (hold.id, hold.reason) == (id, "case 7")
    with pytest.raises(s3store.HeldError):
        getattr(archive, collection).delete(id)
    assert archive.retention.release(hold.kind, id)
    assert not archive.retention.release(kind, id)
    getattr(archive, collection).delete(id)
    assert archive.retention.holds() == []


def test_a_hold_passes_a_lease_and_keeps_the_records_age(world):
    chats = world.archive.conversations
    chats.append("c", "hi")
    before = chats.get("c")
    with chats.lease("c"):
        world.open().retention.hold("conversation", "c")
        assert chats.get("c") == before
        chats.append("c", "still writable")
    assert len(world.archive.retention.holds()) == 1


def test_a_mistyped_hold_is_refused(world):
    with pytest.raises(s3store.NotFoundError):
        world.archive.retention.hold("run", "nobody")
    with pytest.raises(s3store.InvalidValueError, match="use conversation, memory, plan"):
        world.archive.retention.hold("output", "o")
    with pytest.raises(s3store.InvalidValueError, match="reason"):
        world.archive.retention.hold("run", "r", "x" * 1001)


async def test_with_await(world):
    archive = world.archive.aio
    await archive.conversations.append("c", "hi")
    await archive.retention.set(conversations="1d")
    world.wait(days=2)
    assert (await archive.gc()).counts == {"conversation": 1}
    assert (await archive.check()).ok
