import asyncio
import gc
import pickle
import threading

import pytest

pytest.importorskip("burr")

from burr.core import ApplicationBuilder, State, action

import s3store
from s3store import ConflictError
from s3store.integrations.burr import (
    ActionRecorder,
    AsyncActionRecorder,
    BurrPersister,
)
from tests.integrations.burr.support import (
    builder,
    recorded,
    stream,
    take,
)
from tests.support.examples import python, run_example


def test_the_recorder_archives_each_action_across_workers(archive, options):
    app = recorded(archive, last=3)
    app.run(halt_after=["note"], inputs={"text": "a", "unused": 1})
    assert archive.runs.get("app").state == "READY_TO_RESUME"
    with pytest.raises(ValueError, match="no such text"):
        take(app, ["fail"])
    run = archive.runs.get("app")
    assert (run.state, run.error) == ("FAILED", "ValueError: no such text")
    recorded(s3store.open(**options), last=3).run(halt_after=["done"], inputs={"text": "b"})

    run, calls = archive.runs.get("app"), archive.runs.tool_calls("app")
    assert (run.state, run.error) == ("COMPLETE", None)
    assert [(c.step, c.tool_name, c.input, c.output, c.status) for c in calls] == [
        (0, "note", {"text": "a"}, {"count": 1}, "SUCCESS"),
        (1, "note", {"text": "fail"}, None, "FAILED"),
        (2, "note", {"text": "b"}, {"count": 2}, "SUCCESS"),
        (3, "note", {"text": "b"}, {"count": 3}, "SUCCESS"),
        (4, "done", {}, {}, "SUCCESS"),
    ]
    assert calls[2].metadata == {"reads": ["notes"], "writes": ["notes"]}
    assert [c.step for c in calls if "source" in c.metadata] == [0, 4]
    assert "def note(" in calls[0].metadata["source"]
    assert all(call.duration > 0 and call.started_at.tzinfo for call in calls)


def test_a_refused_step_is_recorded_as_such_and_leaves_the_runs_state(memory):
    recorder = ActionRecorder(memory)
    slow, fast = (builder(BurrPersister(memory), last=1).with_hooks(recorder).build() for _ in "ab")
    fast.run(halt_after=["done"], inputs={"text": "a"})
    with pytest.raises(ConflictError):
        slow.run(halt_after=["note"], inputs={"text": "X"})
    assert memory.runs.get("app").state == "COMPLETE"
    assert [call.status for call in memory.runs.tool_calls("app")] == [*["SUCCESS"] * 2, "REFUSED"]


def test_the_recorder_goes_by_the_run_as_it_is_stored(memory):
    take(app := recorded(memory), "a")
    memory.runs.upsert(
        "app", lambda run: {"metadata": run.metadata | {"by": "ann"}}, state="FAILED"
    )
    take(app, "b")
    assert memory.runs.get("app").state == "IN_PROGRESS"
    app.run(halt_after=["note"])
    assert memory.runs.get("app").metadata["by"] == "ann"


async def test_a_shared_recorder_keeps_two_applications_steps_apart(memory):
    both = asyncio.Barrier(2)

    @action(reads=[], writes=[])
    async def echo(state: State, text: str) -> tuple[dict, State]:
        await both.wait()
        return {"text": text}, state

    def app():
        made = ApplicationBuilder().with_actions(echo).with_transitions(("echo", "echo"))
        return made.with_entrypoint("echo").with_identifiers(app_id="app").with_hooks(recorder)

    recorder = AsyncActionRecorder(memory)
    await asyncio.gather(*(app().build().astep({"text": text}) for text in "ab"))
    assert [call.input == call.output for call in memory.runs.tool_calls("app")] == [True, True]


def test_a_stream_is_one_request_and_a_changed_source_is_recorded_again(memory):
    take(recorded(memory), "a")
    app = recorded(memory, step=stream)
    _, items = app.stream_result(halt_after=["note"])
    before, items = memory.stats().requests, iter(items)
    assert [next(items) for _ in range(50)][-1] == {"n": 49}
    assert memory.stats().requests == before
    assert list(items) == []
    call = memory.runs.tool_calls("app")[-1]
    assert (call.output, call.metadata["items"]) == ({"n": "all"}, [{"n": n} for n in range(50)])
    assert "def stream(" in call.metadata["source"]

    left = iter(app.stream_result(halt_after=["note"])[1])
    next(left)
    left.close()
    call = memory.runs.tool_calls("app")[-1]
    assert (call.status, call.metadata["items"]) == ("FAILED", [{"n": 0}])


def test_recording_takes_a_request_a_step_whatever_the_inputs(memory):
    @action(reads=[], writes=[])
    def odd(state: State, lock) -> tuple[dict, State]:
        return {"same": lock}, state

    recorder = pickle.loads(pickle.dumps(ActionRecorder(memory)))
    made = ApplicationBuilder().with_actions(odd).with_transitions(("odd", "odd"))
    made = made.with_identifiers(app_id="app", partition_key="ann").with_spawning_parent("boss", 0)
    app = made.with_entrypoint("odd").with_hooks(recorder).build()
    app.step({"lock": 1})
    before = recorder.archive.stats().requests
    for _ in range(20):
        app.step({"lock": threading.Lock()})
    assert recorder.archive.stats().requests - before == 20
    runs = memory.scope("ann").runs
    assert "lock object" in runs.tool_calls("app")[-1].output["same"]
    assert runs.get("app").parent_id == "boss"

    runs.delete("app")
    app.step({"lock": 2})
    assert ["source" in call.metadata for call in runs.tool_calls("app")] == [True]
    del app, made
    gc.collect()
    assert not recorder._apps


@pytest.mark.slow
def test_the_example_resumes_in_a_second_process_and_the_command_line_shows_it(s3_options):
    output = run_example("burr_counter", s3_options)
    assert output.endswith("4 report {'text': 'Counted to 4.'}\nThe run is COMPLETE\n")
    shown = python("-m", "s3store", "runs", "show", "counter", options=s3_options)
    assert all(text in shown for text in ("COMPLETE", "Counted to 4.", "def count(", "reads"))
