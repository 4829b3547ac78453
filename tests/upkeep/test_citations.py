import pytest

import s3store
from s3store import Plan, Run
from s3store.upkeep import gc

LINKS = {"plan_id": "Plan 1", "conversation_id": "c"}


@pytest.fixture
def archive(world):
    """An expired plan and conversation."""
    world.archive.plans.save(Plan(id="Plan 1"))
    world.archive.conversations.append("c", "hi")
    world.archive.retention.set(runs="7d", plans="7d", conversations="7d")
    world.wait(days=8)
    return world.archive


@pytest.mark.parametrize("why", ["recent", "unfinished", "held"])
def test_a_kept_run_keeps_its_plan_and_conversation(world, archive, why):
    state = "IN_PROGRESS" if why == "unfinished" else "COMPLETE"
    archive.runs.save(Run(id="r", state=state, **LINKS))
    if why == "held":
        archive.retention.hold("run", "r")
    world.wait(days=0 if why == "recent" else 8)
    for shard in (None, None, (0, 3), (1, 3), (2, 3)):
        assert world.open().gc(shard=shard).items == []
    archive.runs.update("r", plan_id=None)
    assert world.open().gc().counts == {"plan": 1}


def test_a_run_in_another_scope_keeps_nothing(archive):
    archive.scope("other").runs.save(Run(id="r", **LINKS))
    assert archive.gc().counts == {"conversation": 1, "plan": 1}


@pytest.mark.parametrize("workers", [1, 5])
def test_a_run_that_a_write_saves_from_expiry_keeps_them(world, archive, workers):
    archive.runs.save(Run(id="r", state="COMPLETE", **LINKS))
    world.wait(days=8)
    for n in range(workers):
        job = world.racing("swap", "heads/runs/r", lambda: archive.runs.update("r", error="late"))
        assert job.gc(shard=(n, workers)).items == []
    assert archive.runs.get("r").error == "late"


@pytest.mark.parametrize("new", [True, False])
def test_a_run_that_begins_to_cite_them_during_the_pass_keeps_them(world, archive, new):
    run = Run(id="r") if new else archive.runs.save(Run(id="r"))
    cite = lambda: archive.runs.save(run.model_copy(update=LINKS))  # noqa: E731
    assert world.racing("get", "heads/plans/", cite).gc().items == []


def test_each_batch_looks_at_the_runs_again(world, archive, monkeypatch):
    monkeypatch.setattr(gc, "BATCH", 1)
    cite = lambda: archive.runs.save(Run(id="r", plan_id="Plan 1"))  # noqa: E731
    assert world.racing("swap", "heads/conversations/", cite).gc().counts == {"conversation": 1}


def test_a_damaged_run_might_cite_anything_in_its_scope(world, archive):
    archive.runs.save(Run(id="r"))
    archive.scope("other").plans.save(Plan(id="p"))
    key = world.damage("heads/runs/r")
    world.wait(days=8)
    report = world.open().gc()
    assert [(item.scope, item.id) for item in report.items] == [(("other",), "p")]
    assert [failure.key for failure in report.failures] == [key]


def test_runs_that_cannot_be_listed_might_too(world, archive):
    def refuse():
        raise s3store.AccessDeniedError("No.")

    report = world.racing("page", "heads/runs/", refuse).gc()
    assert (report.items, len(report.failures)) == ([], 1)


@pytest.mark.parametrize("why", ["recent", "no limit", "held", "cited"])
def test_a_kept_thread_keeps_the_conversation_of_its_id(world, why):
    archive = world.archive
    for id in "t", "alone":
        archive.workspaces.open(id).write("plan.md", "Ship it")
    archive.checkpoints.save("t", "k1", {})
    archive.retention.set(conversations="7d", checkpoints=None if why == "no limit" else "7d")
    world.wait(days=1)
    archive.gc()
    world.wait(days=7)
    if why == "recent":
        archive.checkpoints.save("t", "k2", {})
    elif why == "held":
        archive.retention.hold("thread", "t")
    elif why == "cited":
        archive.runs.save(Run(id="r", conversation_id="t"))
    gone = [world.open().gc(shard=shard).items for shard in ((0, 3), (1, 3), (2, 3), None)]
    assert [item.id for items in gone for item in items] == ["alone"]
    assert archive.workspaces.open("t").read("plan.md") == b"Ship it"


@pytest.mark.parametrize("workers", [1, 5])
def test_a_thread_expires_and_is_restored_with_its_conversation(world, workers):
    archive = world.archive
    archive.outputs.save("log", "text", conversation_id="t")
    archive.checkpoints.save("t", "k1", {})
    archive.retention.set(conversations="7d", checkpoints="7d")
    world.wait(days=8)
    assert archive.gc(dry_run=True).counts == {"conversation": 1, "thread": 1}
    gone = [item.kind for n in range(workers) for item in world.open().gc(shard=(n, workers)).items]
    assert sorted(gone) == ["conversation", "thread"]
    archive.trash.restore("thread", "t")
    assert archive.outputs.get("log", conversation_id="t") == "text"


def test_a_damaged_thread_keeps_only_its_own_conversation(world, archive):
    archive.conversations.append("t", "hi")
    archive.checkpoints.save("t", "k1", {})
    world.wait(days=8)
    archive._engine.client.put(archive._scope.address("checkpoints", "t").head, b"x" * 300)
    report = world.open().gc()
    assert report.failures and sorted(item.id for item in report.items) == ["Plan 1", "c"]
