"""Workers resume one Portia run, making Portia's calls in Portia's order. It needs no SDK."""

from functools import partial
from typing import Any

from pydantic import BaseModel

from s3store import ConflictError, aio
from s3store.integrations.portia.records import Records
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN
from tests.frameworks.network import FAULTS

EXERCISES = (*FAULTS, ACKNOWLEDGED, REFUSED, UNKNOWN, "saved after a conflict", "viewed")
QUICK_SEEDS = 8


class PlanRun(BaseModel):
    id: str = "prun-1"
    plan_id: str = "plan-1"
    state: str = "READY_TO_RESUME"
    outputs: dict[str, Any] = {"clarifications": [], "step_outputs": {}, "final_output": None}


def scenario(world):
    Records(world.archive()).save_run(PlanRun())
    is_async, steps = world.rng.random() < 0.5, []

    def work(worker):
        def storage():
            return worker.shared(partial(Records, worker.archive), "records")

        def calls(turn):
            """Yields each call of one step. Portia has an async twin of each."""
            records, kept, turn.saved = storage(), worker.own(dict), False
            if "run" not in kept or worker.rng.random() < 0.5:
                kept.clear()
                yield lambda: kept.update(run=records.run("prun-1", PlanRun.model_validate))
            elif kept.get("refused"):
                world.count("saved after a conflict")
            run = kept["run"]
            run.state = "IN_PROGRESS"
            yield partial(records.save_run, run)
            yield world.pause
            yield partial(records.save_tool_call, _tool_call(turn.name))
            yield partial(records.save_end_user, _end_user(turn.name))
            outputs = run.outputs["step_outputs"]
            outputs[name := f"$step_{len(outputs)}"] = output = {"value": turn.name}
            try:
                yield partial(records.save_output, run.id, name, output)
            except BaseException:
                del outputs[name]
                raise
            outputs[name], turn.saved = {"summary": turn.name}, None  # It is in agent memory.
            yield partial(records.save_run, run)
            turn.saved = True
            yield partial(records.save_run, run)

        def sync_step(turn):
            for call in (each := calls(turn)):
                try:
                    call()
                except Exception as error:
                    each.throw(error)

        async def async_step(turn):
            for call in (each := calls(turn)):
                try:
                    await aio.call(call)
                except BaseException as error:
                    worker.own(dict).clear()
                    each.throw(error)

        def view(turn):
            storage().run("prun-1", PlanRun.model_validate)
            world.count("viewed")

        for _ in range(3):
            steps.append(turn := worker.turn(async_step if is_async else sync_step))
            if turn.raised(ConflictError):
                worker.own(dict)["refused"] = True
            if turn.saved is None:  # Unless it was refused, the object keeps it for the next save.
                turn.saved = not turn.raised(ConflictError)
            if worker.rng.random() < 0.3:
                worker.turn(view)

    world.run(work)
    records = Records(archive := world.archive())
    outputs = records.run("prun-1", dict)["outputs"]["step_outputs"]
    world.check((output["summary"] for output in outputs.values()), steps)
    for name, output in outputs.items():
        assert records.output("prun-1", name) == {"value": output["summary"]}
    called = [call.input for call in archive.runs.tool_calls("prun-1")]
    user = records.end_user("ann") or {"additional_data": {}}
    for turn in steps:
        assert called.count(turn.name) <= 1
        if turn.outcome == ACKNOWLEDGED:
            assert turn.name in called and turn.name in user["additional_data"]


def _tool_call(name):
    fields = {"tool_name": "Note", "plan_run_id": "prun-1", "step": 0, "end_user_id": "ann"}
    return fields | {"status": "SUCCESS", "input": name, "output": name, "latency_seconds": 0.1}


def _end_user(name):
    return {"external_id": "ann", "additional_data": {name: "seen"}}
