from contextlib import suppress
from itertools import count

import pytest

import s3store
from s3store import HeldError, NotFoundError, Run

KINDS = ("runs", "plans", "conversations", "checkpoints", "outputs")


def held(archive):
    return {(hold.scope, hold.kind, hold.id, hold.reason) for hold in archive.retention.holds()}


def test_each_record_of_a_held_scope_is_held(world, fill):
    fill(ann := world.archive.scope("Acme Ltd", "ann"))
    hold = world.archive.retention.hold("scope", "Acme Ltd", "Case 1")
    assert world.archive.retention.holds() == [hold]
    assert (hold.scope, hold.kind, hold.id) == ((), "scope", "Acme Ltd")
    assert {(kind, id) for _, kind, id, _ in held(ann)} == {
        *(("scope", "Acme Ltd"), ("conversation", "c"), ("run", "r")),
        *(("plan", "p"), ("thread", "t"), ("store", "s")),
    }
    for delete in (
        lambda: ann.conversations.delete("c"),
        lambda: ann.outputs.delete("o"),
        lambda: ann.outputs.cleanup("1ms"),
        lambda: ann.retention.release("run", "r"),
    ):
        with pytest.raises(HeldError):
            delete()
    ann.stores.open("s")["key"] = "changed"
    assert [item.value for item in ann.retention.kept("store", "s")] == ["secret"]
    assert world.archive.retention.release("scope", "Acme Ltd")
    assert not world.archive.retention.release("scope", "Acme Ltd")
    assert held(ann) == held(world.archive) == set()
    assert ann.retention.kept("store", "s") == []
    assert world.archive.scope("Acme Ltd").erase().ok
    assert world.holding("secret") == world.holding("Acme") == []


@pytest.mark.parametrize("start", [(), ("acme",), ("acme", "later")])
def test_gc_and_erase_spare_later_records_and_the_trash(world, fill, start):
    fill(world.archive.scope("acme", "later"))
    world.archive.retention.set(**dict.fromkeys(KINDS, "1h"), keep_checkpoints=1)
    world.wait(days=1)
    world.archive.gc()
    world.archive.retention.hold("scope", "acme")
    later = world.archive.scope("acme", "later")
    later.conversations.append("new", "hi"), later.outputs.save("new", "hi")
    later.checkpoints.save("new", 1, 1), later.checkpoints.save("new", 2, 2)
    world.wait(days=30)
    job = world.open().scope(*start)
    assert job.gc().items == job.trash.empty().items == []
    report = job.erase()
    assert not report.ok
    assert {(h.kind, h.id) for h in report.held} >= {("conversation", "new"), ("output", "new")}
    assert {item.kind for item in report.items} <= {"policy"}
    assert len(later.trash.list()) == 5
    world.archive.retention.release("scope", "acme")
    assert job.gc().counts == {"conversation": 1, "output": 1, "thread": 1, "trash": 5}


def test_overlapping_holds_outlast_one_another(world):
    acme, ann = world.archive.scope("acme"), world.archive.scope("acme", "ann")
    for id in ("before", "during", "plain"):
        ann.stores.open(id)["key"] = "old"
    ann.retention.hold("store", "before", "own")
    world.archive.retention.hold("scope", "acme", "outer")
    acme.retention.hold("scope", "ann", "inner")
    ann.retention.hold("store", "during", "own")
    ann.stores.open("plain")["key"] = ann.stores.open("before")["key"] = "new"
    assert ann.retention.release("store", "before")
    world.archive.retention.release("scope", "acme")
    assert {(id, reason) for _, _, id, reason in held(ann)} == {
        *(("ann", "inner"), ("before", "inner"), ("plain", "inner"), ("during", "own"))
    }
    for id in ("before", "plain"):
        assert [item.value for item in ann.retention.kept("store", id)] == ["old"]
    acme.retention.release("scope", "ann")
    assert held(ann) == {(("acme", "ann"), "store", "during", "own")}


def test_a_hold_or_a_release_that_was_killed_can_be_repeated(world):
    acme = world.archive.scope("acme")
    for id in "abc":
        acme.conversations.append(id, "hi")
    for requests in count():
        finished = []
        for verb, holds in (("hold", 4), ("release", 0)):
            with suppress(world.Killed):
                finished.append(
                    getattr(world.killed_after(requests).retention, verb)("scope", "acme")
                )
            getattr(world.open().retention, verb)("scope", "acme")
            assert len(acme.retention.holds()) == holds
        if len(finished) == 2:
            break


def test_a_long_gc_takes_in_a_new_hold_and_an_unreadable_one_counts(world):
    def hold():
        world.archive.retention.hold("scope", "acme")
        world.wait(days=0.001)

    world.archive.scope("acme").outputs.save("o", "text")
    world.archive.stores.open("s")["k"] = 1
    world.archive.retention.set(outputs="1h")
    world.wait(days=1)
    assert world.racing("get", "heads/stores/", hold).gc().items == []
    world.damage("heads/holds/")
    assert world.open().gc().items == world.open().scope("acme").erase().items == []


def test_a_mistyped_scope_is_not_held_in_silence(world):
    world.archive.scope("acme").conversations.append("c", "hi")
    with pytest.raises(NotFoundError, match="no scope 'acne'"):
        world.archive.retention.hold("scope", "acne")


def test_a_copy_carries_the_hold_and_its_release(world, other_world):
    world.archive.scope("acme").conversations.append("c", "hi")
    for verb, holds in (("hold", 2), ("release", 0)):
        getattr(world.archive.retention, verb)("scope", "acme")
        assert world.archive.copy(other_world.archive).ok
        assert len(other_world.archive.scope("acme").retention.holds()) == holds


@pytest.mark.parametrize("key", ["runs/torn", "holds/scope"])
def test_a_damaged_head_is_raised_or_handed_over_beside_the_other_holds(tmp_path, key):
    acme = (archive := s3store.open(tmp_path)).scope("acme")
    for id in "sound", "torn":
        acme.runs.save(Run(id=id))
    archive.retention.hold("scope", "acme")
    archive.runs.save(Run(id="top"))
    archive.retention.hold("run", "top")
    (tmp_path / "scopes/acme/heads" / key).write_bytes(b"torn")
    archive, damaged = s3store.open(tmp_path), []
    assert "top" in [hold.id for hold in archive.retention.holds(on_damage=lambda _: None)]
    holds = archive.scope("acme").retention.holds
    with pytest.raises(s3store.CorruptError, match=f"acme/heads/{key}"):
        holds()
    assert len(holds(on_damage=damaged.append)) == 2
    assert [error.key for error in damaged] == [f"scopes/acme/heads/{key}"]
