"""Most of this needs no SDK: the files are written here as its disk storage writes them."""

import json
import os
from uuid import UUID

import pytest

from s3store import ConfigError
from s3store.integrations.portia import import_from
from s3store.integrations.portia.records import Records
from tests.support.importing import files, killed_after_one_record

PLAN = f"plan-{UUID(int=1)}"
RUNS = GROWS, BOTH, DELETED = [f"prun-{UUID(int=n)}" for n in range(3)]
USER = {"external_id": "shop/ann", "name": "Ann", "additional_data": {"a": "1"}}


def write(folder, name, document, time=1e9):
    (path := folder / f"{name}.json").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=4))
    os.utime(path, (time, time))


def run(id, state="NEED_CLARIFICATION"):
    outputs = {"clarifications": [], "step_outputs": {}, "final_output": None}
    return {"id": id, "plan_id": PLAN, "state": state, "outputs": outputs}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, PLAN, {"id": PLAN, "plan_context": {"query": "Count"}, "steps": []})
    for id in RUNS:
        write(tmp_path, id, run(id))
    write(tmp_path, f"{GROWS}/$a/b", {"value": "long", "summary": None})
    write(tmp_path, USER["external_id"], USER)
    return tmp_path


def test_a_kill_more_writes_on_both_sides_and_a_delete(folder, memory):
    before, records = files(folder), Records(memory)
    killed_after_one_record(memory, lambda: import_from(folder, memory))
    assert memory.gc(min_age="0").counts["garbage"]  # The tombstones of a sweep are no deletes.
    report = import_from(folder, memory)
    assert (report.ok, report.unchanged, sum(report.counts.values())) == (True, 1, 4)
    assert files(folder) == before
    assert records.plan_by_query("Count", dict)["id"] == PLAN
    assert records.output(GROWS, "$a/b")["value"] == "long"
    assert records.end_user("shop/ann") == USER
    assert {r.updated_at.year for r in memory.runs.list(state="NEED_CLARIFICATION")} == {2001}

    records.save_run(records.run(BOTH, dict) | {"state": "FAILED"})
    memory.runs.delete(DELETED)
    for id in RUNS:
        write(folder, id, run(id, "COMPLETE"), 1.1e9)
    report = import_from(folder, memory)
    assert ([failure.id for failure in report.failures], report.deleted) == ([BOTH], 1)
    assert {r.id: r.state for r in memory.runs.list()} == {GROWS: "COMPLETE", BOTH: "FAILED"}
    assert [r.id for r in memory.runs.list(state="COMPLETE")] == [GROWS]
    assert memory.check(read_data=True).ok
    assert memory.gc(min_age="0", dry_run=True).items == []


def test_the_forecast_spares_a_plan_that_a_kept_run_cites(folder, memory):
    write(folder, GROWS, run(GROWS, "COMPLETE"))
    memory.retention.set(runs="1d", plans="1d")
    assert import_from(folder, memory).expiring == memory.gc(dry_run=True).counts == {"run": 1}


def test_a_file_that_is_cut_short_is_named(folder, memory):
    (folder / f"{BOTH}.json").write_text("{")
    report = import_from(folder, memory)
    assert ([failure.id for failure in report.failures], report.counts["run"]) == ([BOTH], 2)
    with pytest.raises(ConfigError, match="no plans or runs"):
        import_from(folder / "shop", memory)


def test_portia_answers_a_clarification_of_an_imported_run(tmp_path, memory):
    portia = pytest.importorskip("portia", reason="the Portia SDK is not installed")
    from s3store.integrations.portia import attach

    def connect(**storage):
        keys = {"openai_api_key": "placeholder", "portia_api_key": None}
        config = portia.Config.from_default(llm_provider="openai", **keys, **storage)
        return portia.Portia(config, tools=[])

    builder = portia.PlanBuilderV2("Order").user_input(message="How many?", options=["a", "b"])
    plan = builder.function_step(function=lambda n: n * 2, args={"n": portia.StepOutput(0)}).build()
    old = connect(storage_class="DISK", storage_dir=str(tmp_path))
    id = old.run_plan(plan, end_user="ann").id
    assert import_from(old.storage, memory).failures == []

    storage = attach(new := connect(storage_class="MEMORY"), memory)
    paused = storage.get_plan_run(id)
    assert paused == old.storage.get_plan_run(id)
    assert storage.get_plan(paused.plan_id) == old.storage.get_plan(paused.plan_id)
    assert storage.get_end_user("ann") == old.storage.get_end_user("ann")
    [question] = paused.get_outstanding_clarifications()
    done = new.resume(new.resolve_clarification(question, "b", paused), plan=plan)
    assert done.outputs.final_output.get_value() == "bb"
