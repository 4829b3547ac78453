import pytest

import s3store
from s3store import Plan, Run


def populate(archive, n):
    archive.plans.save(Plan(id="p"))
    archive.runs.save(Run(id="open", plan_id="p"))
    archive.artifacts.put("held", "a", b"x")
    archive.retention.hold("conversation", "held")
    archive.conversations.append("expires", "hi")
    archive.stores.open("s")["n"] = n
    for id in range(3):
        archive.checkpoints.save("t", id, id)


@pytest.mark.parametrize("workers", [1, 3])
def test_budget_for_a_repeated_pass(world, workers):
    for n in range(60):
        populate(scope := world.archive.scope(f"Tenant {n}"), n)
        scope.retention.set(runs="7d", plans="7d", conversations="7d", keep_checkpoints=1)
    world.wait(days=8)
    for n in range(workers):
        assert world.open().gc(shard=(n, workers)).items
    before = world.objects()
    for n in range(workers):
        job = world.open()
        assert job.gc(shard=(n, workers)).items == []
        assert job.stats().requests <= len(before) // 500 + 20
    assert world.objects("heads/") == {k: v for k, v in before.items() if "heads/" in k}
    assert not any("notes/" in key for key in world.holding("Tenant") + world.holding("expires"))


def test_a_repeated_pass_on_a_folder_reads_no_heads(tmp_path):
    archive = s3store.open(tmp_path)
    for n in range(30):
        archive.conversations.append(n, "hi")
    archive.gc()
    job = s3store.open(tmp_path)
    job.gc()
    assert job.stats().reads == 3


def test_notes_hide_neither_time_nor_a_new_policy_nor_new_garbage(world):
    archive = world.archive
    populate(archive, 0)
    archive.retention.set(conversations="7d")
    assert archive.gc().counts == {}
    world.wait(days=8)
    assert archive.gc().counts == {"conversation": 1}
    for keep in (2, 1):
        archive.retention.set(keep_checkpoints=keep)
        assert archive.gc().counts == {"checkpoints": 1}
    world.bucket.put("objects/stores/s/items~0-0123456789abcdef", b"x")
    assert archive.gc().counts == {}
    world.wait(days=1)
    assert archive.gc().counts == {"garbage": 1}


@pytest.mark.parametrize("state", ["damaged", "outdated"])
def test_bad_notes_change_no_result(world, state):
    archive = world.archive
    populate(archive, 0)
    archive.retention.set(plans="7d", conversations="7d")
    archive.gc()
    world.wait(days=8)
    archive.conversations.append("expires", "no longer")
    archive.runs.update("open", plan_id=None)
    if state == "damaged":
        world.damage("notes/")
    report = world.open().gc()
    assert (report.counts, report.failures) == ({"plan": 1}, [])


def test_the_notes_of_a_past_number_of_workers_go(world):
    populate(world.archive, 0)
    for n in range(2):
        world.archive.gc(shard=(n, 2))
    world.wait(days=31)
    world.archive.gc()
    assert [*world.objects("notes/")] == ["notes/gc-0-of-1"]
