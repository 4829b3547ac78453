import pytest


@pytest.fixture
def scopes(world):
    paths = [(), ("a",), ("a", "in"), ("a-b",), ("never",), ("never", "in")]
    for path in paths:
        world.archive.scope(*path).conversations.append("c", "hi")
    world.archive.retention.set(conversations="7d")
    world.archive.scope("a").retention.set(conversations="2d")
    world.archive.scope("never").retention.set(conversations="never")


def expired(report):
    return [item.scope for item in report.items]


def test_each_scope_follows_the_nearest_policy(world, scopes):
    world.wait(days=3)
    assert expired(world.archive.gc()) == [("a",), ("a", "in")]
    world.wait(days=5)
    assert expired(world.archive.gc()) == [(), ("a-b",)]
    world.archive.scope("never").retention.clear()
    assert expired(world.archive.gc()) == [("never",), ("never", "in")]


def test_a_pass_on_a_scope_inherits_and_stays_inside(world, scopes):
    world.wait(days=8)
    assert expired(world.archive.scope("a", "in").gc()) == [("a", "in")]
    assert expired(world.archive.scope("a").gc()) == [("a",)]
    assert expired(world.archive.scope("never", "in").gc()) == []


@pytest.mark.parametrize("path", [(), ("a", "in")])
def test_under_a_damaged_policy_nothing_expires(world, scopes, path):
    key = world.damage("scopes/a/heads/retention")
    world.wait(days=8)
    report = world.open().scope(*path).gc()
    assert [failure.key for failure in report.failures] == [key]
    assert expired(report) == ([] if path else [(), ("a-b",)])


def test_a_policy_is_read_again_before_anything_goes_under_it(world, scopes):
    world.archive.gc()
    world.wait(days=3)
    relax = world.archive.scope("a").retention.clear
    assert expired(world.racing("get", "notes/", relax).gc()) == []
