"""Through the real SDK, whose pins need an environment of its own."""

import asyncio
import contextvars
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel

import s3store

pytest.importorskip("portia", reason="the Portia SDK is not installed")

import portia as sdk
from portia import clarification as kinds
from portia.end_user import EndUser
from portia.errors import PlanNotFoundError, PlanRunNotFoundError, StorageError
from portia.execution_agents.output import AgentMemoryValue, LocalDataValue
from portia.plan_run import PlanRun, PlanRunState
from portia.prefixed_uuid import PlanRunUUID, PlanUUID

from s3store.integrations.portia import PortiaStorage, attach
from tests.support.examples import run_example
from tests.support.prose import prose


class Hive(BaseModel):
    weighed: date


def connect(archive=None, **hooks):
    config = sdk.Config.from_default(
        llm_provider="openai",
        openai_api_key="placeholder",
        portia_api_key=None,
        storage_class="MEMORY",
        default_log_level="ERROR",
    )
    portia = sdk.Portia(config, tools=[], execution_hooks=sdk.ExecutionHooks(**hooks))
    if archive:
        attach(portia, archive)
    return portia


def returning(*values, label="Return"):
    def constant(value):
        return lambda: value

    builder = sdk.PlanBuilderV2(label)
    for value in values:
        builder.function_step(function=constant(value))
    return builder


def new_run():
    return PlanRun(plan_id=PlanUUID(), end_user_id="keeper:1")


def test_a_run_comes_back_equal_with_its_plan_calls_and_large_output(options):
    values = [5, {"kg": (1.5, None)}, [Hive(weighed=date(2020, 1, 1))], prose(0, 20_000), b"\xff"]
    archive = s3store.open(**options)
    run = connect(archive).run_plan(returning(*values).build(), end_user="keeper:1")
    storage = PortiaStorage(s3store.open(**options))
    back = storage.get_plan_run(run.id)
    assert (back, back.state) == (run, PlanRunState.COMPLETE)
    outputs = [*back.outputs.step_outputs.values()]
    assert isinstance(outputs[3], AgentMemoryValue)
    assert [output.full_value(storage) for output in outputs] == values
    assert storage.get_plan_runs(PlanRunState.COMPLETE, page=1).results == [run]
    assert storage.get_plan_by_query("Return") == storage.get_plan(run.plan_id)
    assert storage.get_end_user("keeper:1") == EndUser(external_id="keeper:1")
    assert [call.step for call in archive.runs.tool_calls(str(run.id))] == [0, 1, 2, 3, 4]


def test_every_clarification_comes_back_as_its_class(tmp_path):
    run, ask = new_run(), {"user_guidance": "?", "argument_name": "a"}
    run.outputs.clarifications = [
        kinds.InputClarification(**ask, response=Hive(weighed=date(2020, 1, 1))),
        kinds.ValueConfirmationClarification(**ask),
        kinds.UserVerificationClarification(**ask, response=True),
        kinds.ActionClarification(**ask, action_url="https://example.test/sign-in"),
        kinds.CustomClarification(**ask, name="n", data={"a": (1,)}),
        choice := kinds.MultipleChoiceClarification(**ask, options=[1, 2]),
    ]
    choice.resolved, choice.response = True, 3  # `resolve_clarification` checks nothing either.
    run.outputs.step_outputs["$a"] = LocalDataValue(value=choice)
    PortiaStorage(tmp_path).save_plan_run(run)
    assert PortiaStorage(tmp_path).get_plan_run(run.id) == run


def test_a_clarification_of_a_class_that_is_not_loaded_can_still_be_answered(tmp_path):
    class Local(kinds.InputClarification):
        pass

    run = new_run()
    run.outputs.clarifications = [Local(user_guidance="?", argument_name="a")]
    PortiaStorage(tmp_path).save_plan_run(run)
    [back] = PortiaStorage(tmp_path).get_plan_run(run.id).get_outstanding_clarifications()
    assert type(back) is kinds.InputClarification


def test_errors_are_portias_own(wire):
    storage = PortiaStorage(s3store.open(**wire.options))
    storage.save_plan_run(run := new_run())
    stale = storage.get_plan_run(run.id)
    run.current_step_index, stale.current_step_index = 1, 2
    storage.save_plan_run(run)
    for error, call, *arguments in [
        (StorageError, storage.save_plan_run, stale),
        (StorageError, storage.get_plan_by_query, "absent"),
        (StorageError, storage.get_plan_run_output, "absent", run.id),
        (PlanNotFoundError, storage.get_plan, PlanUUID()),
        (PlanRunNotFoundError, storage.get_plan_run, PlanRunUUID()),
    ]:
        with pytest.raises(error):
            call(*arguments)
    with wire.faults(errors={403: 1}), pytest.raises(StorageError):
        storage.plan_exists(run.plan_id)


def test_a_run_carries_its_version_unseen(memory):
    storage, run = PortiaStorage(memory), new_run()
    fresh = run.model_copy(deep=True)
    storage.save_plan_run(run)
    assert (run, repr(run), run.model_dump_json()) == (fresh, repr(fresh), fresh.model_dump_json())
    copies = [run.model_copy(), pickle.loads(pickle.dumps(run))]
    PortiaStorage(memory).save_plan_run(run.model_copy(update={"current_step_index": 1}))
    storage.get_plan_run(run.id)
    for stale in (run, *copies):
        with pytest.raises(StorageError):
            storage.save_plan_run(stale)


def test_an_overtaken_worker_leaves_the_winners_large_output(memory):
    portia, calls = connect(memory), []

    def weigh():
        calls.append(number := len(calls))
        if number == 0:  # Another worker takes the run over meanwhile, through the same storage.
            [run] = portia.storage.get_plan_runs().results
            with ThreadPoolExecutor(1) as pool:
                pool.submit(portia.resume, run, plan=plan).result(60)
        return prose(number, 20_000)

    plan = sdk.PlanBuilderV2("Weigh").function_step(function=weigh).build()
    with pytest.raises(StorageError):
        portia.run_plan(plan)
    [run] = portia.storage.get_plan_runs(PlanRunState.COMPLETE).results
    assert run.outputs.final_output.full_value(portia.storage) == prose(1, 20_000)


async def test_a_cancelled_save_does_not_land_later(memory):
    storage = PortiaStorage(memory)
    await storage.asave_end_user(EndUser(external_id="ann", name="Ann"))
    with memory.stores.reserved("portia/end-user/ann").transaction(lock=True):
        saving = storage.asave_end_user(EndUser(external_id="ann", name="Late"))
        task = asyncio.create_task(saving, context=contextvars.Context())
        await asyncio.sleep(0.1)
        task.cancel()
    await asyncio.sleep(0.5)
    assert (await storage.aget_end_user("ann")).name == "Ann"


def test_a_strange_output_does_not_fail_the_run(tmp_path):
    run = connect(tmp_path).run_plan(returning(len, 1).build())
    assert run.state == PlanRunState.COMPLETE
    assert s3store.open(tmp_path).runs.tool_calls(str(run.id))[0].output == repr(len)


def test_nested_sub_plans_go_to_the_archive_of_whoever_runs_them(tmp_path):
    inner = returning(prose(0, 20_000), label="inner").build()
    middle = sdk.PlanBuilderV2("middle").add_sub_plan(inner).build()
    outer = sdk.PlanBuilderV2("outer").add_sub_plan(middle).build()
    for tenant in ("first", "second"):
        portia = connect(archive := s3store.open(tmp_path).scope(tenant))
        run = portia.run_plan(outer)
        assert run.outputs.final_output.full_value(portia.storage) == prose(0, 20_000)
        assert len(archive.runs.list(state="COMPLETE")) == len(archive.plans.list()) == 3
        connect().run_plan(outer)  # Leaves a `Portia` with other storage in each step.


def test_a_waiting_plan_goes_on_with_another_processs_answer(tmp_path, monkeypatch):
    monkeypatch.setattr("portia.portia.time.sleep", lambda seconds: None)
    other = connect(tmp_path)

    class Elsewhere(sdk.ClarificationHandler):
        def handle(self, clarification, on_resolution, on_error):
            run = other.storage.get_plan_run(clarification.plan_run_id)
            other.resolve_clarification(clarification, 7, run)

    plan = sdk.PlanBuilderV2("Ask").user_input(message="How many?").build()
    run = connect(tmp_path, clarification_handler=Elsewhere()).run_plan(plan)
    assert (run.state, run.outputs.final_output.get_value()) == (PlanRunState.COMPLETE, 7)


def test_50_steps_of_4_kb_take_4_requests_each(wire):
    plan = returning(*(prose(n, 4096) for n in range(50))).build()
    portia = connect(archive := s3store.open(**wire.options))
    with wire.measure(quiet=0) as cost:
        assert portia.run_plan(plan).state == PlanRunState.COMPLETE
        archive.close()
    assert cost.requests < 4 * 50 + 35


def test_the_example_is_resumed_by_a_second_process(shared_options):
    assert run_example("portia_clarification", shared_options).splitlines() == [
        "NEED_CLARIFICATION How many in a row?",
        "COMPLETE {'saplings': 100}",
    ]
