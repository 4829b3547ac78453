from contextlib import suppress
from itertools import count

import pytest

import s3store


def contents(archive):
    """All that `fill` writes, with its versions and times."""
    return [
        archive.plans.find("secret"),
        archive.runs.list(state="COMPLETE").items,
        [*archive.runs.history("r")],
        archive.runs.tool_calls("r"),
        archive.conversations.read("c"),
        archive.artifacts.versions("c", "a/b.txt"),
        archive.artifacts.get(
            "c", "a/b.txt", version=archive.artifacts.versions("c", "a/b.txt")[0].version
        ),
        archive.outputs.get("owned", conversation_id="c"),
        archive.outputs.get("o"),
        archive.outputs.info("o"),
        [*archive.checkpoints.history("t")],
        archive.stores.list().items,
        dict(archive.stores.reserved("memory")),
        archive.retention.get(),
        [(hold.id, hold.since, hold.reason) for hold in archive.retention.holds()],
    ]


def test_there_and_back(archive, fill, tmp_path):
    for scope in (archive, archive.scope("Ann", "inner")):
        fill(scope).retention.hold("conversation", "c", "case 7")
        scope.retention.set(runs="9d")
    there = s3store.open(tmp_path / "there")
    assert archive.copy(tmp_path / "there").ok
    assert there.copy(archive.scope("Back")).ok
    assert archive.scope("Back").scopes() == ["Ann"]
    assert archive.scopes() == ["Ann", "Back"]
    for path in [(), ("Ann", "inner")]:
        expected = contents(archive.scope(*path))
        assert contents(there.scope(*path)) == contents(archive.scope("Back", *path)) == expected
    assert there.check(read_data=True).ok
    assert there.gc(min_age="0s").items == []


def test_ages_are_kept_and_the_source_is_only_read(world, other_world, fill):
    fill(world.archive.scope("ann")).retention.set(runs="7d", conversations="7d", outputs="7d")
    for each in (world, other_world):
        each.wait(days=8)
    assert world.open(read_only=True).scope("ann").copy(other_world.archive).ok
    assert other_world.archive.gc().counts == {"conversation": 1, "output": 1, "run": 1}


def test_again_it_copies_only_what_changed(world, other_world, fill):
    source, target = fill(world.archive), other_world.archive
    source.copy(target)
    before = other_world.objects()
    report = source.copy(target)
    assert (report.counts, report.unchanged, other_world.objects()) == ({}, 7, before)

    source.conversations.pop("c", source.conversations.messages("c", first=1)[0].id)
    source.outputs.save("o", "again")
    source.retention.hold("run", "r")
    assert source.copy(target).counts == {"conversation": 1, "output": 1, "run": 1}
    assert contents(other_world.open()) == contents(source)
    source.retention.release("run", "r")
    source.copy(target)
    assert target.retention.holds() == []
    assert target.check(read_data=True).ok
    assert {item.id for item in target.gc(min_age="0s").items} == {"o"}


def test_it_never_overwrites_the_destinations_own_writes_or_holds(world, other_world):
    source, target = world.archive, other_world.archive
    target.conversations.append("theirs", "there")
    for id in ("edited", "held"):
        source.conversations.append(id, "first")
    source.copy(target)
    target.conversations.append("edited", "there")
    target.retention.hold("conversation", "held")
    for id in ("theirs", "edited", "held"):
        source.conversations.append(id, "later")
    before = other_world.objects()
    assert [failure.id for failure in source.copy(target).failures] == ["edited", "held", "theirs"]
    assert other_world.objects() == before


def test_it_never_overwrites_what_came_from_another_archive(world, other_world):
    for name in ("first", "second"):
        world.archive.scope(name).conversations.append("c", name)
    assert world.archive.scope("first").copy(other_world.archive).ok
    assert not world.archive.scope("second").copy(other_world.archive).ok
    assert other_world.archive.conversations.messages("c")[0].data == "first"


def test_a_policy_is_not_imposed_on_the_destinations_own_records(world, other_world):
    world.archive.retention.set(conversations="1d")
    other_world.archive.conversations.append("theirs", "hi")
    [failure] = world.archive.copy(other_world.archive).failures
    assert failure.kind == "policy"
    assert other_world.archive.retention.get().conversations is None


def test_it_resumes_after_a_kill_at_any_request(world, fill):
    expected = contents(fill(world.archive))
    for requests in count():
        target, finished = type(world)(), False
        with suppress(world.Killed):
            finished = world.archive.copy(target.killed_after(requests)).ok
        assert world.archive.copy(target.archive).ok
        assert contents(target.open()) == expected
        if finished:
            break
    assert requests > 10


@pytest.mark.parametrize("part", ["/messages~", "/artifact.", "outputs/"])
def test_a_record_that_changes_under_it_arrives_whole(world, other_world, fill, noise, part):
    source = fill(world.archive)

    def write():
        source.conversations.replace("c", [noise(2000) for _ in range(100)])
        source.artifacts.delete("c", "a/b.txt")
        source.artifacts.put("c", "a/b.txt", "new")
        source.outputs.save("o", "new")
        source.gc()

    assert world.racing("read", part, write).copy(other_world.archive).ok
    if part == "outputs/":
        assert other_world.archive.outputs.get("o") == "new"
    else:
        assert contents(other_world.open()) == contents(source)


@pytest.mark.parametrize("part", ["/messages~", "/artifact.", "outputs/", "heads/runs"])
def test_damage_is_reported_and_not_copied(world, other_world, fill, part):
    fill(world.archive)
    key = world.damage(part)
    report = world.open().copy(other_world.archive)
    assert [failure.key for failure in report.failures] == [key]
    assert sum(report.counts.values()) == 6
    assert other_world.archive.check(read_data=True).ok


def test_a_wrong_place_is_refused(tmp_path):
    archive = s3store.open(tmp_path / "a")
    with pytest.raises(s3store.ConfigError, match="no archive"):
        archive.copy(tmp_path / "b")
    assert not (tmp_path / "b").exists()
    with pytest.raises(s3store.InvalidValueError, match="itself"):
        archive.scope("x").copy(f"{tmp_path}/a/scopes/x/")
    with pytest.raises(s3store.ConfigError):
        archive.copy("")


def test_a_mistyped_option_is_refused_also_for_an_open_destination(world, other_world):
    world.archive.conversations.append("c", "Hello")
    with pytest.raises(s3store.InvalidValueError, match="no option 'onyl'"):
        world.archive.copy(other_world.archive, onyl=[("run", "r")])
    assert other_world.objects() == {}


def test_a_copy_into_a_scope_of_the_source_does_not_copy_its_own_copies(world):
    world.archive.conversations.append("c", "Hello")
    inside = world.archive.scope("acme")
    assert world.archive.copy(inside).counts == {"conversation": 1}
    again = world.archive.copy(inside)
    assert (again.counts, again.unchanged, inside.scopes()) == ({}, 1, [])
