"""The translation, on documents of the shape that Portia 0.9 writes. It needs no SDK."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from pydantic import BaseModel, ConfigDict

import s3store
from s3store.integrations.portia.records import Records
from tests.support.prose import prose
from tests.support.proxy import DROP_REPLY
from tests.support.servers import BUCKET, boto_client


class Held(BaseModel):
    """Any document as an object, which unlike a dict has a version of its own."""

    model_config = ConfigDict(extra="allow")


def plan(id="plan-1", query="Check the hives"):
    step = {"task": "Weigh", "inputs": [], "tool_id": "weigh", "output": "$kg", "condition": None}
    context = {"query": query, "tool_ids": ["weigh"]}
    return {"id": id, "plan_context": context, "steps": [step], "plan_inputs": []}


def run(id="prun-1", state="IN_PROGRESS", step=0, **outputs):
    return {
        "id": id,
        "plan_id": "plan-1",
        "current_step_index": step,
        "state": state,
        "end_user_id": "keeper:1",
        "outputs": {"clarifications": [], "step_outputs": {}, "final_output": None} | outputs,
        "plan_run_inputs": {"hives": value(5)},
    }


def value(value):
    return {"value": value, "summary": None}


def call(**fields):
    return {
        "tool_name": "Weigh",
        "plan_run_id": "prun-1",
        "step": 0,
        "end_user_id": "keeper:1",
        "status": "SUCCESS",
        "input": {"hive": 1},
        "output": 31.5,
        "latency_seconds": 0.25,
    } | fields


def user(**data):
    contact = {"name": "", "email": "", "phone_number": ""}
    return {"external_id": "keeper:1", **contact, "additional_data": data}


@pytest.fixture
def opened(options):
    """Each call stands for another process."""
    return lambda **settings: Records(s3store.open(**options, **settings))


def test_plans_by_id_and_by_query(opened, archive):
    archive.plans.save(s3store.Plan(id="not-portia", query="Check the hives"))
    for each in (plan("plan-2"), plan("plan-1"), plan("plan-3", query="")):
        opened().save_plan(each)
    records = opened()
    assert records.plan("plan-1", dict) == plan("plan-1")
    assert records.plan_by_query("Check the hives", dict) == plan("plan-2")
    assert records.plan_by_query("", dict)["id"] == "plan-3"
    with pytest.raises(s3store.NotFoundError, match="No plan found for query: check the hives"):
        records.plan_by_query("check the hives", dict)
    with pytest.raises(s3store.NotFoundError):
        records.plan("not-portia", dict)


def test_a_plan_that_was_deleted_or_replaced_is_saved_again(opened, archive):
    records = opened()
    records.save_plan(plan())
    for spoil in (archive.plans.delete, lambda id: opened().save_plan(plan(id, "Another"))):
        spoil("plan-1")
        records.save_plan(plan())
        assert archive.plans.get("plan-1").data == plan()


def test_a_run_is_an_ordinary_run_of_the_archive(opened, archive):
    failed = run(state="FAILED", final_output=value("the scale is flat"))
    opened().save_run(failed)
    assert opened().run("prun-1", dict) == failed
    [stored] = archive.runs.list(state="failed")
    assert (stored.plan_id, stored.error, stored.data) == ("plan-1", "the scale is flat", failed)


def test_a_cancelled_run_refuses_its_worker_and_reads_as_failed(archive):
    records = Records(archive)
    records.save_run(run())
    archive.runs.update("prun-1", state="CANCELLED")
    with pytest.raises(s3store.ConflictError):
        records.save_run(run(step=1))
    assert records.run("prun-1", dict)["state"] == "FAILED"


def test_of_two_workers_that_resume_a_run_one_is_refused_at_once(opened):
    opened().save_run(run(state="READY_TO_RESUME"))
    first, second = opened(), opened()
    for worker in (first, second):
        worker.run("prun-1", dict)
    first.save_run(run())
    first.save_output("prun-1", "$kg", value("first"))
    with pytest.raises(s3store.ConflictError):
        second.save_run(run())
    with pytest.raises(s3store.ConflictError):
        second.save_output("prun-1", "$kg", value("second"))
    assert second.output("prun-1", "$kg") == value("first")
    second.run("prun-1", dict)
    second.save_run(run(step=1))
    assert first.run("prun-1", dict) == run(step=1)


def test_reading_a_run_again_does_not_freshen_an_older_object(opened):
    records, other = opened(), opened()
    records.save_run(old := Held(**run()))
    other.run("prun-1", dict)
    other.save_run(run(step=1))
    new = records.run("prun-1", Held.model_validate)
    old.state = "COMPLETE"
    with pytest.raises(s3store.ConflictError):
        records.save_run(old)
    records.caught_up(old, new)
    records.save_run(old)
    assert other.run("prun-1", dict)["state"] == "COMPLETE"


def test_a_run_that_was_never_read_here_cannot_replace_the_stored_one(opened):
    opened().save_run(run(step=1))
    with pytest.raises(s3store.ConflictError):
        opened().save_run(run())
    records = opened()
    records.save_run(run(step=1))
    records.save_run(run(step=2))
    assert opened().run("prun-1", dict) == run(step=2)


def test_threads_that_save_one_object_do_not_refuse_each_other(archive):
    records, held, ready = Records(archive), Held(**run()), threading.Barrier(4)

    def work(name):
        ready.wait(60)
        for n in range(3):
            held.outputs["clarifications"].append(f"{name}{n}")
            records.save_run(held)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    assert len(archive.runs.get("prun-1").data["outputs"]["clarifications"]) == 12


def test_a_save_that_changes_nothing_is_confirmed_with_one_read(memory):
    records, held = Records(memory), Held(**run())
    records.save_run(held), records.save_end_user(user(a="1"))
    memory.close()
    before = memory.stats()
    records.save_run(held)
    assert records.save_end_user(user()) == user(a="1")
    assert (memory.stats().reads - before.reads, memory.stats().writes) == (2, before.writes)


@pytest.mark.parametrize("kind", [dict, Held.model_validate])
@pytest.mark.parametrize("change", ["deleted", "cancelled", "saved"])
def test_a_repeated_save_is_refused_if_the_run_has_changed(memory, kind, change):
    records, other = Records(memory), Records(s3store.open(memory.url))
    records.save_run(held := kind(run()))
    records.save_output("prun-1", "$kg", value(1))
    if change == "deleted":
        memory.runs.delete("prun-1")
    elif change == "cancelled":
        memory.runs.update("prun-1", state="CANCELLED")
    else:
        other.save_run(other.run("prun-1", dict) | {"current_step_index": 1})
    with pytest.raises(s3store.StaleError):
        records.save_run(held)
    with pytest.raises((s3store.StaleError, s3store.NotFoundError)):
        records.save_output("prun-1", "$kg", value(1))


def test_of_two_workers_that_resume_a_crashed_run_one_is_refused_at_once(memory):
    records = Records(memory)
    records.save_run(run())
    first, second = (records.run("prun-1", Held.model_validate) for _ in range(2))
    records.save_run(first)
    with pytest.raises(s3store.StaleError):
        records.save_run(second)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, Held.model_copy, lambda o: pickle.loads(pickle.dumps(o))]
)
def test_a_copy_has_the_version_of_its_original(memory, clone):
    records = Records(memory)
    records.save_run(held := Held(**run()))
    early = clone(held)
    held.current_step_index = 1
    records.save_run(held)
    with pytest.raises(s3store.StaleError):
        records.save_run(early)
    Records(memory).save_run(clone(held))
    with pytest.raises(s3store.StaleError):
        records.save_run(held)
    assert held.model_dump() == run(step=1)


def test_a_stale_worker_cannot_replace_an_output_through_a_shared_storage(memory):
    records = Records(memory)
    records.save_run(slow := Held(**run()))
    records.save_run(fast := records.run("prun-1", Held.model_validate))

    def put(held, kg):
        held.outputs["step_outputs"]["$kg"] = output = value(kg)
        records.save_output("prun-1", "$kg", output)

    put(fast, "fast")
    with pytest.raises(s3store.StaleError):
        put(slow, "slow")
    assert records.output("prun-1", "$kg") == value("fast")


def test_an_end_user_is_saved_again_after_another_clients_change(opened):
    first, second = opened(), opened()
    for client, tier in ((first, "gold"), (second, "free"), (first, "gold")):
        client.save_end_user(user(tier=tier))
        assert opened().end_user("keeper:1") == user(tier=tier)


def test_a_change_of_type_alone_is_saved(archive):
    records = Records(archive)
    for kg in (1, True):
        records.save_run(run(final_output=value(kg)))
    assert records.run("prun-1", dict)["outputs"]["final_output"]["value"] is True


def test_a_lost_reply_neither_fails_nor_doubles_a_save(wire):
    records = Records(archive := s3store.open(**wire.options))
    records.save_run(run())
    replies = iter([DROP_REPLY])
    with wire.faults(rule=lambda request: next(replies, None)):
        records.save_run(run(step=1))
    records.save_run(run(step=2))
    assert [r.data["current_step_index"] for r in archive.runs.history("prun-1")] == [0, 1, 2]


def test_listing_filters_pages_and_leaves_out_other_frameworks_runs(archive, monkeypatch):
    monkeypatch.setattr("s3store.integrations.portia.records.PAGE_SIZE", 2)
    records = Records(archive)

    def listed(state=None, page=None):
        return tuple(records.runs(state, page, lambda document: {"id": document["id"]}).values())

    assert listed() == ([], 0, 1, 1)
    archive.runs.save(s3store.Run(id="not-portia", state="FAILED"))
    for id in "cab":
        records.save_run(run(id, "FAILED" if id == "a" else "COMPLETE"))
    c, a, b = ({"id": id} for id in "cab")
    assert listed() == listed(page=0) == ([c, a, b], 3, 1, 1)
    assert listed("FAILED") == ([a], 1, 1, 1)
    assert [listed(page=n) for n in (1, 2, 3)] == [([c, a], 3, 2, 1), ([b], 3, 2, 2), ([], 3, 2, 3)]
    with pytest.raises(s3store.InvalidValueError, match="start at 1"):
        listed(page=-1)


def test_tool_calls_are_all_kept_however_strange(opened, archive):
    class Hostile:
        def __repr__(self):
            raise RuntimeError

    cycle = []
    cycle.append(cycle)
    records = opened(record_max_bytes=10_000)
    records.save_run(run())
    for fields in [
        {},
        {},
        {"status": "FAILED", "output": "no scale"},
        {"input": {(1, 2): Hostile()}, "output": cycle},
        {"output": "x" * 20_000},
        {"input": "x" * 20_000},
        {"input": "x" * 20_000, "output": "x" * 20_000},
    ]:
        records.save_tool_call(call(**fields))
    first, again, failed, strange, *large = archive.runs.tool_calls("prun-1")
    assert (first.input, first.output, first.step, first.duration) == ({"hive": 1}, 31.5, 0, 0.25)
    assert again.id != first.id
    assert (failed.status, failed.error) == ("FAILED", "no scale")
    assert strange.input == {(1, 2): "<Hostile>"}
    cut = "<over record_max_bytes>"
    assert [(c.input, c.output) for c in large] == [({"hive": 1}, cut), (cut, 31.5), (cut, cut)]


def test_calls_and_outputs_may_come_before_their_run_and_die_with_it(opened, archive):
    records = opened()
    records.save_tool_call(call())
    for kg in (1, (2, b"\xff")):
        records.save_output("prun-1", "$kg", value(kg))
    with pytest.raises(s3store.NotFoundError):
        records.run("prun-1", dict)
    records.save_run(run())
    assert archive.outputs.cleanup(timedelta(0)) == 0
    assert opened().output("prun-1", "$kg") == value((2, b"\xff"))
    assert len(archive.runs.tool_calls("prun-1")) == 1

    archive.runs.delete("prun-1")
    with pytest.raises(s3store.NotFoundError):
        records.save_tool_call(call())
    with pytest.raises(s3store.NotFoundError):
        records.output("prun-1", "$kg")


def test_an_output_may_have_any_name(memory):
    records, names = Records(memory), ["", "x" * 600, "x" * 601]
    for name in names:
        records.save_output("prun-1", name, value(name))
    assert [records.output("prun-1", name) for name in names] == [*map(value, names)]


def test_end_users_merge_their_data_across_processes(opened):
    first, second = opened(), opened()
    assert first.end_user("keeper:1") is None
    first.save_end_user(user(a="1", b="1"))
    assert second.save_end_user(user(b=None)) == user(a="1", b=None)
    assert first.save_end_user(user(c="3")) == user(a="1", b=None, c="3")
    assert second.end_user("keeper:1") == user(a="1", b=None, c="3")


def test_50_steps_of_4_kb_take_4_requests_each_and_under_1_mb(wire, s3_options):
    """In the order of Portia's calls: 2N+3 saves of the run, N+3 of its user, N tool calls."""
    records, held = Records(archive := s3store.open(**wire.options)), Held(**run())
    with wire.measure(quiet=0) as cost:
        records.save_plan(plan())
        for state in ("NOT_STARTED", "IN_PROGRESS"):
            records.save_end_user(user())
            held.state = state
            records.save_run(held)
        for step in range(50):
            text = prose(step, 4096)
            records.save_tool_call(call(step=step, output=text))
            records.save_end_user(user())
            held.current_step_index = step
            held.outputs["step_outputs"][f"$step_{step}_output"] = value(text)
            records.save_run(held)
            records.save_run(held)
        held.state = "COMPLETE"
        records.save_run(held)
        archive.close()
    assert cost.requests < 4 * 50 + 35
    assert archive.stats().writes < 2 * 50 + 25
    with closing(boto_client(s3_options["endpoint_url"])) as client:
        listing = client.list_objects_v2(Bucket=BUCKET, Prefix=s3_options["url"].split("/")[-1])
    assert sum(entry["Size"] for entry in listing["Contents"]) < 1_000_000
    assert Records(s3store.open(**s3_options)).run("prun-1", dict) == held.model_dump()


def test_one_damaged_record_does_not_hide_the_others(tmp_path, caplog):
    records = Records(s3store.open(tmp_path))
    for id in ("torn", "sound"):
        records.save_plan(plan(id)), records.save_run(run(id))
    records.save_plan(plan("alone", "Another"))
    for name in ("plans/torn", "plans/alone", "runs/torn"):
        (tmp_path / "heads" / name).write_bytes(b"")
    records = Records(s3store.open(tmp_path))
    assert records.runs(None, None, dict)["results"] == [run("sound")]
    assert records.plan_by_query("Check the hives", dict) == plan("sound")
    assert "runs/torn" in caplog.text and "plans/torn" in caplog.text
    with pytest.raises(s3store.CorruptError):  # Damage is never "not found".
        records.plan_by_query("Another", dict)
