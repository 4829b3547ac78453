"""Random calls on our storage and on Portia's disk storage give the same answers.

The disk storage turns every output into a string, so answers are compared as its JSON. It lists in
no order, has no pages, and cannot keep an end user whose id is no file name.
"""

import random
from datetime import date
from uuid import UUID

import pytest

pytest.importorskip("portia", reason="the Portia SDK is not installed")

from portia import clarification as kinds
from portia.end_user import EndUser
from portia.errors import StorageError
from portia.execution_agents.output import AgentMemoryValue, LocalDataValue
from portia.plan import Plan, PlanContext, PlanInput, Step, Variable
from portia.plan_run import PlanRun, PlanRunState
from portia.prefixed_uuid import PlanRunUUID, PlanUUID
from portia.storage import DiskFileStorage, PlanRunListResponse
from portia.tool_call import ToolCallRecord, ToolCallStatus
from pydantic import BaseModel

from s3store.integrations.portia import PortiaStorage

PLANS = [PlanUUID(uuid=UUID(int=n)) for n in range(3)]
RUNS = [PlanRunUUID(uuid=UUID(int=n)) for n in range(3)]
TEXTS = ["", " ", "a", "A", "$tuple", "é\n季度", "x" * 2000]
NAMES = ["$a", "$A", "", " ", "é"]
USERS = ["ann", "Ann", "", " ", "portia:default_user", "é"]
JSON = [*TEXTS, None, True, 0, 1.5, 2**70, [], {}, ["$tuple", 1], {"class": {"items": [None]}}]
VALUES = [*JSON, float("nan"), (1, 2), {3}, b"\xff", date(2020, 1, 1), {1: 2}, PlanRunState.FAILED]


def some(rng, make):
    return [make() for _ in range(rng.randrange(3))]


def output(rng):
    return LocalDataValue(value=rng.choice(VALUES), summary=rng.choice([None, *TEXTS]))


def plan(rng):
    steps = [
        Step(task=rng.choice(TEXTS), output=f"${n}", inputs=some(rng, lambda: Variable(name="$0")))
        for n in range(rng.randrange(3))
    ]
    inputs = [PlanInput(name=name, value=rng.choice(JSON)) for name in rng.sample(NAMES, 2)]
    number = rng.randrange(len(PLANS))  # Each plan has queries of its own, as the order is open.
    context = PlanContext(query=TEXTS[2 * number + rng.randrange(2)], tool_ids=[])
    return Plan(id=PLANS[number], plan_context=context, steps=steps, plan_inputs=inputs)


def clarification(rng):
    fields = {"user_guidance": rng.choice(TEXTS), "step": rng.choice([None, 0])}
    fields |= {"id": f"clar-{UUID(int=rng.getrandbits(64))}", "resolved": rng.random() < 0.5}
    kind, more = rng.choice(
        [
            (kinds.InputClarification, {"argument_name": "", "response": rng.choice(JSON)}),
            (kinds.ActionClarification, {"action_url": "https://example.test"}),
            (kinds.CustomClarification, {"name": "", "data": {"a": rng.choice(JSON)}}),
        ]
    )
    return kind(**fields, **more)


def save_run(storage, rng):
    id = rng.choice(RUNS)
    known = [run for run in storage.get_plan_runs().results if run.id == id]
    run = known[0] if known else PlanRun(id=id, plan_id=PLANS[0], end_user_id="")
    run.state, run.current_step_index = rng.choice([*PlanRunState]), rng.choice([-1, 0, 2**40])
    run.plan_id, run.end_user_id = rng.choice(PLANS), rng.choice(USERS)
    run.outputs.clarifications += some(rng, lambda: clarification(rng))
    run.outputs.final_output = rng.choice([None, output(rng), reference(id)])
    run.outputs.step_outputs[rng.choice(NAMES)] = rng.choice([output(rng), reference(id)])
    run.plan_run_inputs[rng.choice(NAMES)] = output(rng)
    return storage.save_plan_run(run)


def reference(run_id):
    return AgentMemoryValue(output_name="$a", plan_run_id=run_id, summary="")


def tool_call(rng):
    return ToolCallRecord(
        tool_name=rng.choice(TEXTS),
        plan_run_id=rng.choice(RUNS),
        step=rng.choice([-1, 0]),
        end_user_id=rng.choice([None, *USERS]),
        status=rng.choice([*ToolCallStatus]),
        input=rng.choice(VALUES),
        output=rng.choice(VALUES),
        latency_seconds=rng.choice([0, -1.0, float("nan")]),
    )


def end_user(rng):
    data = {name: rng.choice([None, *TEXTS]) for name in rng.sample(NAMES, rng.randrange(3))}
    return EndUser(external_id=rng.choice(USERS), name=rng.choice(TEXTS), additional_data=data)


CALLS = [
    lambda s, rng: s.save_plan(plan(rng)),
    lambda s, rng: s.get_plan(rng.choice(PLANS)),
    lambda s, rng: s.plan_exists(rng.choice(PLANS)),
    lambda s, rng: s.get_plan_by_query(rng.choice(TEXTS)),
    save_run,
    save_run,
    lambda s, rng: s.get_plan_run(rng.choice(RUNS)),
    lambda s, rng: s.get_plan_runs(rng.choice([None, *PlanRunState]), rng.choice([None, 0, 1])),
    lambda s, rng: s.save_tool_call(tool_call(rng)),
    lambda s, rng: s.save_end_user(end_user(rng)),
    lambda s, rng: s.get_end_user(rng.choice(USERS)),
    lambda s, rng: s.save_plan_run_output(rng.choice(NAMES), output(rng), rng.choice(RUNS)),
    lambda s, rng: s.get_plan_run_output(rng.choice(NAMES), rng.choice(RUNS)),
]


def answer(call, storage, rng):
    try:
        result = call(storage, rng)
    except FileNotFoundError:  # The disk storage lets it by for an absent output.
        return StorageError
    except Exception as error:
        return type(error)
    if isinstance(result, PlanRunListResponse):
        result.results.sort(key=lambda run: str(run.id))
    return result.model_dump(mode="json") if isinstance(result, BaseModel) else result


@pytest.mark.parametrize("seed", range(20))
def test_calls_with_odd_values(memory, tmp_path, seed):
    both = PortiaStorage(memory), DiskFileStorage(str(tmp_path))
    rng = random.Random(seed)
    for step in range(80):
        number, choices = rng.randrange(len(CALLS)), rng.random()
        ours, theirs = (answer(CALLS[number], each, random.Random(choices)) for each in both)
        assert ours == theirs, (step, number)
