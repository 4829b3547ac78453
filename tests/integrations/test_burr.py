import asyncio
import contextvars
import copy
import enum
import gc
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pydantic
import pytest

pytest.importorskip("burr")

from burr.core import ApplicationBuilder, State, action, default, expr
from burr.core.action import streaming_action
from burr.core.parallelism import MapStates
from burr.core.persistence import BaseStatePersister
from burr.integrations.pydantic import PydanticTypingSystem
from burr.integrations.serde import pydantic as pydantic_serde

import s3store
from s3store import ConflictError
from s3store.collections.checkpoints import Checkpoints
from s3store.integrations.burr import (
    ActionRecorder,
    AsyncActionRecorder,
    AsyncBurrPersister,
    BurrPersister,
    _internals,
)
from tests.support.buckets import in_forks
from tests.support.examples import python, run_example
from tests.support.prose import prose


@action(reads=["notes"], writes=["notes"])
def note(state: State, text: str = "x") -> tuple[dict, State]:
    if text == "fail":
        raise ValueError("no such text")
    return {"count": len(state["notes"]) + 1}, state.append(notes=text)


@action(reads=["notes"], writes=["notes"])
async def async_note(state: State, text: str = "x") -> tuple[dict, State]:
    return {}, state.append(notes=text)


@action(reads=[], writes=[])
def done(state: State, __context) -> State:
    return state


@streaming_action(reads=[], writes=["notes"])
def stream(state: State):
    for n in range(50):
        yield {"n": n}, None
    yield {"n": "all"}, state.append(notes="streamed")


def builder(persister, app_id="app", *, step=note, last=10_000, saver=None, at=None, **fork):
    return (
        ApplicationBuilder()
        .with_actions(note=step, done=done)
        .with_transitions(
            ("note", "done", expr(f"len(notes) >= {last}")), ("note", "note", default)
        )
        .with_identifiers(app_id=app_id, sequence_id=at)
        .initialize_from(persister, True, {"notes": []}, "note", **fork)
        .with_state_persister(saver or persister)
    )


def build(*args, **kwargs):
    return builder(*args, **kwargs).build()


def take(app, texts):
    for text in texts:
        app.step({"text": text})
    return "".join(app.state["notes"])


def stored(archive, app_id="app", sequence_id=None, partition_key=None):
    return "".join(
        BurrPersister(archive).load(partition_key, app_id, sequence_id)["state"]["notes"]
    )


def test_resume_after_a_failed_step(archive, options):
    app = build(BurrPersister(archive))
    with pytest.raises(ValueError, match="no such text"):
        take(app, ["a", "b", "fail"])
    persister = BurrPersister(s3store.open(**options))
    loaded = persister.load(None, "app")
    assert (loaded["sequence_id"], loaded["position"], loaded["status"]) == (2, "note", "failed")
    assert datetime.fromisoformat(loaded["created_at"]).tzinfo
    assert take(build(persister), "c") == stored(archive) == "abc"


@pytest.mark.parametrize("one_persister", [True, False])
def test_a_rewind_becomes_the_latest(memory, one_persister):
    saver = BurrPersister(memory)
    take(build(saver), "abcd")
    loader = saver if one_persister else BurrPersister(memory)
    assert take(build(loader, saver=saver, at=1), "X") == stored(memory) == "abX"
    assert stored(memory, sequence_id=3) == "abcd"
    assert take(build(loader, saver=saver), "YZ") == stored(memory, sequence_id=4) == "abXYZ"
    assert saver.load(None, "app", 9) is None


def test_a_fork_starts_above_zero_and_leaves_its_source(memory):
    take(build(persister := BurrPersister(memory)), "abc")
    take(build(persister, "fork", fork_from_app_id="app", fork_from_sequence_id=1), "X")
    assert (stored(memory), stored(memory, "fork", 2)) == ("abc", "abX")
    assert persister.load(None, "fork", 1) is None


def test_partitions_and_their_listings(memory):
    persister = BurrPersister(memory)
    memory.checkpoints.save("other", "k", "not Burr's")
    saves = [(None, "b"), ("", "a"), ("s", "a/b"), ("s/a", "b"), (None, "c"), ("", "b")]
    for n, (partition_key, app_id) in enumerate(saves):
        persister.save(partition_key, app_id, 0, "p", State({"notes": [str(n)]}), "any status")
    assert persister.list_app_ids(None) == persister.list_app_ids("") == ["b", "c", "a"]
    assert [persister.list_app_ids(key) for key in ("s", "s/a", "none")] == [["a/b"], ["b"], []]
    assert (stored(memory, "b"), stored(memory, "b", partition_key="s/a")) == ("5", "3")
    assert persister.load("", None)["app_id"] == "b"
    assert persister.load("none", None) is persister.load("s", "b") is None


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("persisters", ["one each", "one for all", "two each"])
def test_the_stale_worker_conflicts(memory, persisters, resumed):
    shared = BurrPersister(memory)

    def worker():
        loader = shared if persisters == "one for all" else BurrPersister(memory.url)
        return build(loader, saver=loader.copy() if persisters == "two each" else None)

    if resumed:
        take(worker(), "a")
    fast, slow = worker(), worker()
    take(fast, "bc")
    with pytest.raises(ConflictError):
        take(slow, "X")
    take(fast, "d")
    assert take(worker(), "e") == stored(memory) == "a" * resumed + "bcde"


def test_a_stale_worker_stays_stale_and_notices_a_rewind_to_its_own_step(memory):
    slow = build(BurrPersister(memory))
    take(slow, "ab")
    take(build(BurrPersister(memory), at=0), "B")
    for _ in range(2):
        with pytest.raises(ConflictError):
            take(slow, "X")
    assert stored(memory) == "aB"


@pytest.mark.parametrize("one_persister", [True, False])
def test_a_worker_is_still_stale_after_many_others_came_and_went(memory, one_persister):
    shared = BurrPersister(memory)
    take(build(shared), "a")
    slow = build(shared)
    for _ in range(40):
        persister = shared if one_persister else BurrPersister(memory)
        first, second = build(persister), build(persister)
        take(first, "b")
        with pytest.raises(ConflictError):
            take(second, "X")
    with pytest.raises(ConflictError):
        take(slow, "X")
    assert stored(memory) == "a" + 40 * "b"


def test_reading_a_live_application_does_not_disturb_it(memory):
    app = build(persister := BurrPersister(memory))
    for text in "abc":
        take(app, text)
        with pytest.raises(ValueError, match="underscore"):
            app.step({"__refused": "so Burr skips a sequence id"})
        for _ in range(40):
            persister.load(None, "app")
            persister.load(None, "app", 0)
    assert stored(memory) == "abc"


def stream_step(app):
    app.stream_result(halt_after=["note"], inputs={"text": "X"})[1].get()


def replace_state_and_step(app):
    app.update_state(State(app.state.get_all()))
    take(app, "X")


class Delegating(BaseStatePersister):
    """A program's own persister around ours."""

    def __init__(self, archive):
        self.inner = BurrPersister(archive)

    def load(self, *args):
        return self.inner.load(*args)

    def save(self, *args):
        self.inner.save(*args)

    def list_app_ids(self, *args):
        return self.inner.list_app_ids(*args)


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize(
    ("kind", "step", "go"),
    [
        (BurrPersister, note, lambda app: take(app, "X")),
        (BurrPersister, note, lambda app: take(copy.deepcopy(app), "X")),
        (BurrPersister, note, replace_state_and_step),
        (BurrPersister, note, stream_step),
        (BurrPersister, stream, stream_step),
        (Delegating, note, lambda app: take(app, "X")),
    ],
)
def test_nothing_freshens_a_stale_application(memory, kind, step, go, resumed):
    persister = kind(memory)
    take(build(persister), "a" * resumed)
    stale = build(persister, step=step)
    take(winner := build(persister), "b")
    for sequence_id in (None, 0, 1, 9, None):
        with pytest.raises(s3store.StaleError):
            contextvars.copy_context().run(go, stale)  # Burr's note of a failed stream stays there.
        persister.load(None, "app", sequence_id)
        build(persister, at=sequence_id)
    assert take(winner, "c") == stored(memory) == "a" * resumed + "bc"


def unresumable(persister):
    made = ApplicationBuilder().with_actions(note).with_transitions(("note", "note"))
    made = made.with_entrypoint("note").with_state(notes=[]).with_identifiers(app_id="app")
    return made.with_state_persister(persister).build()


@pytest.mark.parametrize("start", [unresumable, lambda p: build(p, fork_from_app_id="source")])
def test_an_application_that_starts_an_id_over_is_guarded_from_when_it_is_built(memory, start):
    persister = BurrPersister(memory)
    persister.save(None, "source", 0, "note", State({"notes": []}), "completed")
    take(old := build(persister), "abc")
    first, second = start(persister), start(persister)
    assert take(first, "d") == stored(memory) == "d"
    for stale in (old, second, second):
        with pytest.raises(s3store.StaleError):
            take(stale, "X")
    assert take(first, "e") == stored(memory) == "de"


def test_a_program_may_save_an_applications_state_or_a_loaded_one_itself(memory):
    take(app := build(persister := BurrPersister(memory)), "a")
    loaded = persister.load(None, "app")["state"]
    app.update_state(app.state.append(notes="b"))
    persister.save(None, "app", app.sequence_id, "note", app.state, "completed")
    assert take(app, "c") == stored(memory) == "abc"
    with pytest.raises(s3store.StaleError):
        persister.save(None, "app", 1, "note", loaded.append(notes="X"), "completed")
    assert app.state.keys() == ["notes", "__SEQUENCE_ID", "__PRIOR_STEP"]


def test_applications_that_share_a_typing_system_are_told_apart(memory):
    typing = PydanticTypingSystem(pydantic.create_model("Notes", notes=(list[str], ...)))
    slow, fast = (builder(BurrPersister(memory)).with_typing(typing).build() for _ in range(2))
    take(fast, "a")
    with pytest.raises(s3store.StaleError):
        take(slow, "X")
    assert fast.state.data.notes == ["a"]


async def test_a_sync_action_of_an_async_application_is_saved(memory):
    app = await builder(AsyncBurrPersister(memory)).abuild()
    for text in ("a", "ab", "abc"):
        await app.astep({"text": text[-1]})
        assert stored(memory) == text


def test_a_step_whose_save_fails_under_stream_result_is_not_saved_as_failed(memory, monkeypatch):
    app, save = recorded(memory, last=1), Checkpoints.save

    def fail_once(*args, **kwargs):
        monkeypatch.setattr(Checkpoints, "save", save)
        raise s3store.UnavailableError("An outage.")

    monkeypatch.setattr(Checkpoints, "save", fail_once)
    with pytest.raises(s3store.UnavailableError):
        stream_step(app)
    assert BurrPersister(memory).load(None, "app") is None
    assert len(memory.runs.tool_calls("app")) == 1


async def test_a_cancelled_action_is_not_taken_for_completed(memory):
    started = asyncio.Event()

    @action(reads=[], writes=[])
    async def hang(state: State) -> State:
        started.set()
        await asyncio.Event().wait()

    made = builder(AsyncBurrPersister(memory), step=hang, last=0)
    task = asyncio.create_task(
        (await made.with_hooks(AsyncActionRecorder(memory)).abuild()).astep()
    )
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert build(BurrPersister(memory), last=0).get_next_action().name == "note"
    assert [call.status for call in memory.runs.tool_calls("app")] == ["FAILED"]


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("_caller", lambda *kinds: None),
        ("hooks_of", lambda builder: builder.renamed),
        ("set_typing_system", lambda state, typing_system: None),
    ],
)
def test_a_change_in_burrs_internals_is_an_import_error(monkeypatch, name, changed):
    monkeypatch.setattr(_internals, name, changed)
    with pytest.raises(ImportError, match="cannot tell applications apart"):
        _internals.check()


def test_two_processes_never_interleave_through_dropped_replies(minio_wire):
    together = multiprocessing.get_context("fork").Barrier(2)

    def work(number):
        persister, texts = BurrPersister(s3store.open(**minio_wire.options)), [*map(str, range(25))]
        app = build(persister)
        together.wait(60)
        while texts:
            try:
                take(app, ["ab"[number] + texts[0]])
                del texts[0]
            except ConflictError:
                app = build(persister)

    with minio_wire.faults(drop=0.1):
        assert in_forks(2, work) == [0, 0]
    archive = s3store.open(**minio_wire.options)
    notes = BurrPersister(archive).load(None, "app")["state"]["notes"]
    assert sorted(notes) == sorted(f"{worker}{n}" for worker in "ab" for n in range(25))
    history = [checkpoint.state["notes"] for checkpoint in archive.checkpoints.history("app")]
    assert history == [notes[:n] for n in range(50, 0, -1)]
    assert any(request.status == 0 for request in minio_wire.log)


class Fan(MapStates):
    reads, writes = ["notes"], ["notes"]

    def action(self, state, inputs):
        return note

    def states(self, state, context, inputs):
        return (State({"notes": [text]}) for text in "abcdefgh")

    def reduce(self, state, states):
        return state.update(notes=["".join(done["notes"]) for done in states])


@pytest.mark.parametrize("resumable", [True, False])
def test_parallel_sub_applications_are_saved_and_can_run_twice(archive, resumable):
    persister = BurrPersister(archive)
    if resumable:
        app = build(persister, step=Fan())
    else:
        plain = ApplicationBuilder().with_actions(fan=Fan()).with_transitions(("fan", "fan"))
        plain = plain.with_entrypoint("fan").with_state(notes=[]).with_identifiers(app_id="app")
        app = plain.with_state_persister(persister).build()
    app.step()
    app.step()
    parent, *children = persister.list_app_ids(None)
    assert (parent, stored(archive)) == ("app", "axbxcxdxexfxgxhx")
    assert sorted(stored(archive, child) for child in children) == [f"{t}x" for t in "abcdefgh"]


def test_a_pickled_persister_works_in_another_process(shared_options):
    persister = BurrPersister(s3store.open(**shared_options), serde_kwargs={"option": 1})
    take(build(persister), "a")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        state = pool.submit(persister.load, None, "app").result(60)["state"]
        pool.submit(persister.save, None, "app", 1, "note", state.append(notes="b"), "ok").result(
            60
        )
    assert stored(persister.archive) == "ab"
    assert pickle.loads(pickle.dumps(persister.copy())).serde_kwargs == {"option": 1}


class Color(enum.Enum):
    RED = "red"


class Attachment(pydantic.BaseModel):
    data: bytes
    when: datetime
    color: Color
    path: Path
    link: pydantic.AnyUrl


class Mail(pydantic.BaseModel):
    attachment: Attachment | None = None
    count: int = 0


def test_pydantic_state_comes_back_with_its_types(memory, monkeypatch):
    monkeypatch.setattr(pydantic_serde, "_global_allowlist", [__name__])
    attachment = Attachment(
        data=b"\xff", when=datetime.now(UTC), color="red", path="a/b", link="https://example.com/"
    )

    @action.pydantic(reads=["count"], writes=["attachment", "count"])
    def attach(state: Mail) -> Mail:
        state.attachment, state.count = attachment, state.count + 1
        return state

    def app():
        persister = BurrPersister(memory.url)
        typed = ApplicationBuilder().with_typing(PydanticTypingSystem(Mail))
        typed = typed.with_actions(attach).with_transitions(("attach", "attach"))
        typed = typed.initialize_from(persister, True, {"count": 0}, "attach")
        return typed.with_identifiers(app_id="app").with_state_persister(persister).build()

    app().step()
    app().step()
    assert app().state.data == Mail(attachment=attachment, count=2)


def test_a_value_that_would_not_come_back_is_refused(memory):
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    with pytest.raises(s3store.InvalidValueError, match=r"\['login'\]\['password'\]"):
        BurrPersister(memory).save(None, "a", 0, "p", State({"login": Login(password="x")}), "ok")


def test_500_steps_take_a_request_each_and_linear_room(memory):
    app = build(BurrPersister(memory))
    take(app, [prose(0)])
    before = memory.stats().requests
    take(app, [prose(n) for n in range(1, 500)])
    assert memory.stats().requests - before <= 1.05 * 499
    memory.close()
    assert sum(entry.size for entry in memory._engine.client.objects("")) < 500 * 1000
    assert stored(memory.url) == "".join(map(prose, range(500)))


async def test_an_async_application_never_blocks_its_loop(memory, monkeypatch):
    threads = set()
    counters = memory._engine.client.counters
    monkeypatch.setattr(counters, "add", lambda *_: threads.add(threading.current_thread()))

    async def worker():
        made = builder(AsyncBurrPersister(memory), step=async_note, last=3)
        return await made.with_hooks(AsyncActionRecorder(memory)).abuild()

    await (await worker()).astep({"text": "a"})
    slow = await builder(AsyncBurrPersister(memory), step=async_note).abuild()
    await (await worker()).arun(halt_after=["done"], inputs={"text": "b"})
    with pytest.raises(ConflictError):
        await slow.astep()
    assert await AsyncBurrPersister(memory).list_app_ids(None) == ["app"]
    assert threads
    assert threading.current_thread() not in threads
    inputs = [call.input for call in memory.runs.tool_calls("app")]
    assert inputs == [{"text": "a"}, {"text": "b"}, {"text": "b"}, {}]
    assert (stored(memory), memory.runs.get("app").state) == ("abb", "COMPLETE")


def recorded(archive, **kwargs):
    return builder(BurrPersister(archive), **kwargs).with_hooks(ActionRecorder(archive)).build()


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


def test_the_example_resumes_in_a_second_process_and_the_command_line_shows_it(s3_options):
    output = run_example("burr_counter", s3_options)
    assert output.endswith("4 report {'text': 'Counted to 4.'}\nThe run is COMPLETE\n")
    shown = python("-m", "s3store", "runs", "show", "counter", options=s3_options)
    assert all(text in shown for text in ("COMPLETE", "Counted to 4.", "def count(", "reads"))
