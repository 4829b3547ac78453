"""The saves that Portia makes: the whole run twice a step, and a tool call. Needs no SDK."""

from types import SimpleNamespace

from pydantic import BaseModel

from benchmarks.work.documents import Documents
from tests.support.prose import prose


class _PlanRun(BaseModel, extra="allow"):
    pass


def ours(bench, held, steps):
    from s3store.integrations.portia.records import Records

    def connect():
        records, plan_run = Records(bench.archive()), _PlanRun()

        def save_run(run):  # Portia saves one object again and again.
            plan_run.model_extra.update(run)
            records.save_run(plan_run)

        return SimpleNamespace(
            save_run=save_run, save_tool_call=records.save_tool_call, run=records.run
        )

    _run(bench, held, steps, connect)


def peer(bench, held, steps):
    def connect():
        documents = Documents(bench)
        return SimpleNamespace(
            save_run=lambda run: documents.add("run", run),
            save_tool_call=lambda call: documents.add("calls", call),
            run=lambda id, build: build(documents.last("run")),
        )

    _run(bench, held, steps, connect)


def _run(bench, held, steps, connect):
    held, steps, storage = bench.size(held), bench.size(steps), connect()
    outputs = {f"$step_{n}_output": {"value": prose(n), "summary": None} for n in range(held)}
    run = {
        "id": "prun-1",
        "plan_id": "plan-1",
        "current_step_index": held,
        "state": "NOT_STARTED",
        "end_user_id": "ann",
        "outputs": {"clarifications": [], "step_outputs": outputs, "final_output": None},
        "plan_run_inputs": {},
    }
    call = {"tool_name": "read", "plan_run_id": "prun-1", "end_user_id": "ann", "status": "SUCCESS"}
    with bench.timed("run") as sample:
        storage.save_run(run)
        run["state"] = "IN_PROGRESS"
        storage.save_run(run)
        for n in range(held, held + steps):
            storage.save_run(run)
            result = {"step": n, "latency_seconds": 0.1, "input": {"page": n}, "output": prose(n)}
            storage.save_tool_call(call | result)
            outputs[f"$step_{n}_output"] = {"value": prose(n), "summary": None}
            run["current_step_index"] = n + 1
            storage.save_run(run)
        run["state"] = "COMPLETE"
        storage.save_run(run)
        sample.note = f"{steps} steps"
    storage = connect()
    for _ in range(3):
        with bench.timed("get_plan_run"):
            read = storage.run("prun-1", dict)
        assert read == run
