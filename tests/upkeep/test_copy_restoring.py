"""The drills of docs/backups.md but for erasures: repairs, restores, a new bucket, a prune."""

import asyncio
import time

import pytest

import s3store
from s3store import NewMemory
from s3store.journal.head import ORIGIN
from s3store.journal.journal import Journal

PARTS = ["/messages~", "/artifact.", "/output.", "marks/", "outputs/", "heads/conversations"]


@pytest.fixture
def third_world(world):
    return type(world)()


def texts(archive, id="c"):
    return [message.data for message in archive.conversations.messages(id)]


def steps(archive):
    return [checkpoint.id for checkpoint in archive.checkpoints.history("t")]


def as_0_1_0_left_it(world):
    """Take out of a backup what release 0.1.0 does not write."""
    world.bucket.delete([*world.objects("notes/")])

    def change(draft):
        draft.by_user = False
        fact = draft.facts[ORIGIN]
        draft.facts[ORIGIN] = {name: fact[name] for name in ("from", "written", "held")}

    for key in world.objects("heads/"):
        Journal(world.archive._engine, s3store.names.owner(key)).commit(change)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("lost_in", ["the backup", "the original"])
def test_a_lost_object_is_repaired(world, other_world, fill, part, lost_in):
    fill(world.archive).copy(other_world.archive)
    sound, broken = (world, other_world) if lost_in == "the backup" else (other_world, world)
    broken.bucket.delete([next(iter(broken.objects(part)))])
    report = sound.archive.copy(broken.archive)
    assert (report.ok, sum(report.counts.values()), report.unchanged) == (True, 1, 6)
    assert report.repaired == (part not in ("outputs/", "heads/conversations"))
    assert broken.open().check(read_data=True).counts == sound.archive.check().counts
    assert broken.open().check(read_data=True).ok
    assert world.archive.copy(other_world.archive).unchanged == 7


@pytest.mark.parametrize("part", ["/messages~", "/artifact.", "outputs/"])
def test_a_short_object_shows_in_the_listing_and_a_wrong_one_when_it_is_read(
    world, other_world, fill, part
):
    source, backup = fill(world.archive), other_world.archive
    source.copy(backup)
    key, body = next(iter(other_world.objects(part).items()))
    other_world.bucket.put(key, body[:-1])
    assert source.copy(backup).repaired == 1
    other_world.damage(part)
    assert source.copy(backup, read_data=True).repaired == 1
    assert other_world.open().check(read_data=True).ok


def test_a_record_is_updated_though_its_index_of_blobs_is_lost(world, other_world, noise):
    source, backup = world.archive, other_world.archive
    for n in range(12):
        source.artifacts.put("c", f"f{n}", "text", metadata={"padding": noise(15_000)})
    source.copy(backup)
    [segment] = other_world.objects("/artifacts~")
    other_world.bucket.delete([segment])
    source.conversations.append("c", "more")
    assert source.copy(other_world.open()).ok
    assert other_world.open().check(read_data=True).ok


def test_a_repair_keeps_the_destinations_hold(world, other_world, fill):
    fill(world.archive).copy(other_world.archive)
    hold = other_world.archive.retention.hold("conversation", "c", "case 7")
    other_world.bucket.delete([*other_world.objects("/artifact.")])
    assert world.archive.copy(other_world.archive).repaired == 1
    world.archive.copy(other_world.archive)
    assert other_world.archive.retention.holds() == [hold]


def test_a_damaged_head_is_replaced_only_on_request(world, other_world):
    world.archive.conversations.append("c", "hi")
    world.archive.copy(other_world.archive)
    world.damage("heads/")
    [failure] = other_world.archive.copy(world.open()).failures
    assert "overwrite" in failure.reason
    assert other_world.archive.copy(world.open(), overwrite=True).ok
    assert texts(world.open()) == ["hi"]


def test_with_nothing_changed_it_only_lists(world, other_world, fill):
    source, backup = fill(world.archive), other_world.archive
    fill(source.scope("ann")).copy(backup.scope("ann"))
    source.scope("ann").erase()
    fill(source.scope("ann"))
    source.retention.set(plans="1d")
    source.plans.save(s3store.Plan(id="old", query="?"))
    for each in (world, other_world):
        each.wait(days=2)
    assert source.gc().counts["plan"] == 1
    assert source.copy(backup).ok
    before = source.stats(), backup.stats()
    assert source.copy(backup).unchanged == 15
    spent = [
        [
            getattr(archive.stats(), name) - getattr(old, name)
            for name in ("lists", "reads", "writes")
        ]
        for archive, old in zip((source, backup), before, strict=True)
    ]
    assert spent == [[1, 1, 0], [1, 1, 0]]  # The reads are of `s3store.txt` and of the notes.


def test_a_folder_is_only_listed_too_and_no_quick_change_is_missed(tmp_path):
    source, backup = s3store.open(tmp_path / "a"), s3store.open(tmp_path / "b")
    for n in range(30):
        source.stores.open("s")["key"] = n % 10
        source.copy(backup)
        assert backup.stores.open("s")["key"] == n % 10
    time.sleep(0.03)
    source.copy(backup)
    before = source.stats().reads
    assert source.copy(backup).unchanged == 1
    assert source.stats().reads - before == 1


def test_only_the_named_records_are_restored(world, other_world, fill):
    fill(world.archive).copy(other_world.archive)
    source, fresh = other_world.archive, s3store.open("memory://")
    only = [("conversation", "c"), ("output", "o"), ("Threads", "t"), ("run", "typo")]
    report = asyncio.run(source.aio.copy(fresh.aio, only=only))
    assert report.counts == {"conversation": 1, "output": 1, "thread": 1}
    assert [failure.reason for failure in report.failures] == ["The source has no run 'typo'."]
    assert fresh.check(read_data=True).counts == report.counts
    assert source.copy(fresh, only=[]).counts == {}


@pytest.mark.parametrize("only", ["c", ("conversation", "c"), [("chat", "c")], [("run", None)]])
def test_a_wrong_selection_is_refused_before_any_write(world, other_world, only):
    world.archive.conversations.append("c", "hi")
    with pytest.raises(ValueError, match=r"pairs|not a kind|must be a string"):
        world.archive.copy(other_world.archive, only=only)
    assert other_world.objects() == {}


def test_overwrite_restores_every_kind_and_keeps_what_it_replaces(world, other_world, fill):
    live, backup = fill(world.archive), other_world.archive
    live.memories.open("m").write([NewMemory(("ann",), "k", {"text": "secret"})])
    live.copy(backup)
    live.conversations.append("c", "wrong")
    live.plans.save(live.plans.get("p").model_copy(update={"query": "wrong"}))
    live.runs.update("r", state="FAILED")
    live.checkpoints.save("t", "wrong", {})
    live.stores.open("s")["key"] = live.stores.reserved("memory")["key"] = "wrong"
    live.memories.open("m").write([NewMemory(("ann",), "k", {"text": "wrong"})])
    live.outputs.save("o", "wrong")
    before = world.objects("heads/")
    assert len(backup.copy(live).failures) == 8
    assert (world.objects("heads/"), live.outputs.get("o")) == (before, "wrong")

    report = backup.copy(live, overwrite=True)
    assert report.ok and sum(report.counts.values()) == 8
    assert (texts(live), steps(live)) == (texts(backup), steps(backup))
    assert (live.outputs.get("o"), live.stores.open("s")["key"]) == ("secret", "secret")
    assert [run.id for run in live.runs.list(state="COMPLETE")] == ["r"]
    assert live.gc(min_age="0s").ok and live.check(read_data=True).ok
    assert [item.bytes > 0 for item in live.trash.list()] == [True] * 8
    live.trash.restore("conversation", "c", new_id="replaced")
    live.trash.restore("output", "o", new_id="replaced")
    assert (texts(live, "replaced")[-1], live.outputs.get("replaced")) == ("wrong", "wrong")

    live.conversations.append("c", "right")
    assert live.copy(backup).ok
    assert texts(backup)[-1] == "right"


def test_an_earlier_output_of_the_destinations_own_goes_to_its_trash(world, other_world):
    live, backup = world.archive, other_world.archive
    backup.outputs.save("o", "its own")
    for word in ("first night", "second night"):
        live.outputs.save("o", word)
        for each in (world, other_world):
            each.wait(days=1)
        assert live.copy(backup).ok and backup.gc().ok
    assert len(backup.trash.list()) == 1
    backup.trash.restore("output", "o", new_id="old")
    assert (backup.outputs.get("o"), backup.outputs.get("old")) == ("second night", "its own")


def test_overwrite_stops_at_a_hold_and_at_a_lease(world, other_world):
    live, backup = world.archive, other_world.archive
    for id in ("held", "leased"):
        live.conversations.append(id, "first")
    live.retention.hold("conversation", "held")
    live.copy(backup)
    for id in ("held", "leased"):
        live.conversations.append(id, "second")
    with world.open().conversations.lease("leased"):
        assert len(backup.copy(live, overwrite=True).failures) == 2
    assert texts(live, "held") == texts(live, "leased") == ["first", "second"]


def test_overwrite_stops_at_the_hold_of_a_scope(world, other_world):
    live, backup = world.archive.scope("ann"), other_world.archive
    live.stores.open("s")["key"] = 1
    world.archive.retention.hold("scope", "ann")
    for archive, word in (backup, "old"), (live, "new"):
        archive.conversations.append("c", word)
        archive.outputs.save("o", word)
    assert len(backup.copy(live, overwrite=True).failures) == 2
    assert (texts(live), live.outputs.get("o")) == (["new"], "new")


def test_a_write_that_lands_just_before_a_restore_is_not_lost(world, other_world):
    world.archive.conversations.append("c", "first")
    world.archive.copy(other_world.archive)
    world.archive.conversations.delete("c")
    racing = world.racing("swap", "heads/", lambda: world.archive.conversations.append("c", "new"))
    assert not other_world.archive.copy(racing).ok
    assert texts(world.archive) == ["new"]


@pytest.mark.parametrize("made_by", ["today", "0.1.0"])
@pytest.mark.parametrize("days_ahead", [-3, 0, 3])
def test_a_restored_archive_goes_on_backing_up(
    world, other_world, third_world, fill, made_by, days_ahead
):
    backup, new = other_world.archive, third_world.archive
    third_world.wait(days_ahead)
    fill(world.archive).retention.set(runs="90d")
    world.archive.retention.hold("thread", "t")
    world.archive.conversations.append("deleted", "stays in the backup")
    world.archive.copy(backup)
    if made_by == "0.1.0":
        as_0_1_0_left_it(other_world)
    assert backup.copy(new).ok

    new.conversations.delete("deleted")
    new.stores.delete("s")
    new.retention.release("thread", "t")
    for word in ("one", "two"):
        new.conversations.append("c", word)
        new.stores.open("s")["other"] = word
        new.outputs.save("o", word)
        new.retention.set(runs="60d" if word == "one" else "30d")
        assert new.copy(backup).failures == []
        assert (texts(backup)[-1], backup.outputs.get("o")) == (word, word)
        assert dict(backup.stores.open("s")) == {"other": word}
    assert (backup.retention.get(), backup.retention.holds()) == (new.retention.get(), [])
    assert texts(backup, "deleted") == ["stays in the backup"]
    assert [item.id for item in backup.trash.list() if item.kind != "output"] == ["s"]


def test_archives_that_both_went_on_do_not_overwrite_each_other(world, other_world, third_world):
    old, backup, new = world.archive, other_world.archive, third_world.archive
    old.conversations.append("c", "first")
    old.copy(backup)
    backup.copy(new)
    old.conversations.append("c", "old")
    new.conversations.append("c", "new")
    assert old.copy(backup).ok
    assert not new.copy(backup).ok and not backup.copy(new).ok
    assert (texts(backup)[-1], texts(new)[-1]) == ("old", "new")


def test_work_done_in_the_backup_comes_back_without_overwrite(world, other_world):
    live, backup = world.archive, other_world.archive
    live.conversations.append("c", "first")
    live.copy(backup)
    backup.conversations.append("c", "during the outage")
    assert backup.copy(live).ok
    live.conversations.append("c", "after it")
    assert live.copy(backup).ok
    assert texts(backup) == ["first", "during the outage", "after it"]


def test_a_slow_copy_does_not_undo_a_later_one(world, other_world):
    source = world.archive
    source.conversations.append("c", "first")

    def overtake():
        source.conversations.append("c", "second")
        source.copy(other_world.archive)

    source.copy(other_world.racing("swap", "heads/", overtake))
    assert texts(other_world.archive) == ["first", "second"]


@pytest.fixture
def pruned(world, other_world):
    """An archive that a wrong policy has pruned for good, and its backup from before."""
    live = world.archive
    for n in range(10):
        live.checkpoints.save("t", f"k{n}", {"n": n}, parent=f"k{n - 1}" if n else None)
    live.copy(other_world.archive)
    live.retention.set(keep_checkpoints=1)
    live.gc()
    live.retention.clear()
    live.trash.empty()
    return live, other_world.archive


def test_a_restore_undoes_a_prune(pruned):
    live, backup = pruned
    assert backup.copy(live).counts == {"thread": 1}
    assert live.copy(backup).unchanged == 1
    assert len(steps(live)) == len(steps(backup)) == 10


@pytest.mark.parametrize("went_on", [False, True])
def test_the_backup_keeps_what_a_prune_took_for_the_period_of_its_trash(
    world, other_world, pruned, went_on
):
    live, backup = pruned
    if went_on:
        live.checkpoints.save("t", "k10", {"n": 10}, parent="k9")
    assert live.copy(backup).ok
    assert steps(backup) == steps(live)
    other_world.wait(days=6)
    assert live.copy(backup).ok and backup.gc().ok
    backup.trash.restore("thread", "t")
    assert backup.copy(live, only=[("thread", "t")]).ok
    assert [c.state["n"] for c in live.checkpoints.history("t")] == [*range(9 + went_on, -1, -1)]
    live.checkpoints.save("t", "next", {})
    assert live.copy(backup).ok


def test_after_that_period_or_with_no_trash_it_is_gone(other_world, pruned):
    live, backup = pruned
    live.copy(backup)
    other_world.wait(days=8)
    backup.gc()
    assert not backup.trash.list()
    live.checkpoints.save("t", "k10", {}, parent="k9")
    live.retention.set(keep_checkpoints=1, trash="off")
    live.gc()
    live.copy(backup)
    assert (steps(backup), [*backup.trash.list()]) == (["k10"], [])


def test_a_wrong_policy_that_was_cleared_leaves_the_backup_and_does_not_come_back(pruned):
    live, backup = pruned
    live.retention.set(keep_checkpoints=1)
    live.copy(backup)
    live.retention.clear()
    assert backup.copy(live).ok and live.retention.get().keep_checkpoints is None
    assert live.copy(backup).counts == {"policy": 1}
    assert backup.retention.get().keep_checkpoints is None
    own = backup.retention.set(runs="9d")
    assert live.copy(backup).ok and backup.retention.get() == own


def test_a_pruned_backup_does_not_prune_the_archive(world, other_world):
    live, backup = world.archive, other_world.archive
    for n in range(3):
        live.checkpoints.save("t", f"k{n}", {})
    live.copy(backup)
    backup.retention.set(keep_checkpoints=1)
    backup.gc()
    assert backup.copy(live, only=[("thread", "t")]).unchanged == 1
    assert len(steps(live)) == 3


def test_an_output_that_a_new_policy_has_expired_does_not_keep_that_policy_out(world, other_world):
    world.archive.outputs.save("o", "saved just before the nightly copy")
    world.archive.copy(other_world.archive)
    world.archive.retention.set(outputs="1h")
    world.wait(days=1)
    assert world.open().gc().counts == {"output": 1}
    report = world.archive.copy(other_world.archive)
    assert (report.failures, report.counts) == ([], {"policy": 1})


def test_a_replaced_policy_does_not_go_to_the_trash(world, other_world):
    world.archive.retention.set(runs="1d")
    other_world.archive.retention.set(runs="2d")
    assert world.archive.copy(other_world.archive, overwrite=True).counts == {"policy": 1}
    assert other_world.archive.trash.list() == []


def test_a_restore_from_the_backups_trash_is_no_work_of_its_own(world, other_world):
    live, backup = world.archive, other_world.archive
    live.conversations.append("c", "one")
    for step in "abc":
        live.checkpoints.save("t", step, {})
    live.outputs.save("o", "text")
    live.retention.set(conversations="1h", outputs="1h", keep_checkpoints=1)
    live.copy(backup)
    for each in (world, other_world):
        each.wait(days=1)
        each.open().gc()
        each.archive.retention.clear()
    live.trash.restore("output", "o")
    assert backup.trash.restore(since="1d").counts == {"conversation": 1, "output": 1, "thread": 1}
    assert (live.copy(backup).failures, steps(backup)) == ([], [*"cba"])

    live.trash.restore("conversation", "c")
    live.conversations.append("c", "two")
    live.checkpoints.save("t", "d", {})
    assert (live.copy(backup).failures, texts(backup)) == ([], ["one", "two"])
    backup.trash.restore("thread", "t")
    assert steps(backup) == [*"dcba"]
    backup.checkpoints.save("t", "own", {})
    assert [failure.id for failure in live.copy(backup).failures] == ["t"]


def test_a_fork_of_a_restored_thread_is_backed_up_as_a_new_one(world, other_world):
    backup, restored = other_world.archive, s3store.open("memory://")
    for id in ("first", "second"):
        world.archive.checkpoints.save(id, id, {})
    world.archive.copy(backup)
    backup.copy(restored)
    restored.checkpoints.delete("second")
    restored.checkpoints.fork("first", "second")
    assert restored.copy(backup).failures == []
    assert backup.checkpoints.get("second").id == "first"
