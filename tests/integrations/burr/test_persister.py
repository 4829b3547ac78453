import asyncio
import contextvars
import copy
import enum
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pydantic
import pytest

pytest.importorskip("burr")

from burr.core import ApplicationBuilder, State, action
from burr.core.parallelism import MapStates
from burr.core.persistence import BaseStatePersister
from burr.integrations.pydantic import PydanticTypingSystem
from burr.integrations.serde import pydantic as pydantic_serde

import s3store
from s3store import ConflictError
from s3store.collections.checkpoints import Checkpoints
from s3store.integrations.burr import (
    AsyncActionRecorder,
    AsyncBurrPersister,
    BurrPersister,
)
from tests.integrations.burr.support import (
    async_note,
    build,
    builder,
    note,
    recorded,
    stored,
    stream,
    take,
)
from tests.support.buckets import in_forks
from tests.support.prose import prose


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


def unresumable(persister, state=None):
    made = ApplicationBuilder().with_actions(note).with_transitions(("note", "note"))
    made = made.with_entrypoint("note").with_state(state or State({"notes": []}))
    return made.with_identifiers(app_id="app").with_state_persister(persister).build()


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


def test_an_application_built_on_a_loaded_state_is_guarded_from_the_load(memory):
    take(app := build(persister := BurrPersister(memory)), "a")
    early = persister.load(None, "app")["state"]
    take(app, "b")
    state = persister.load(None, "app")["state"]
    late, first, second = (unresumable(persister, each) for each in (early, state, state))
    with pytest.raises(s3store.StaleError):
        take(late, "X")
    take(first, "c")
    with pytest.raises(s3store.StaleError):
        take(second, "X")
    assert stored(memory) == "abc"


def test_a_program_may_save_an_applications_state_or_a_loaded_one_itself(memory):
    take(app := build(persister := BurrPersister(memory)), "a")
    loaded = persister.load(None, "app")["state"]
    app.update_state(app.state.append(notes="b"))
    persister.save(None, "app", app.sequence_id, "note", app.state, "completed")
    assert take(app, "c") == stored(memory) == "abc"
    with pytest.raises(s3store.StaleError):
        persister.save(None, "app", 1, "note", loaded.append(notes="X"), "completed")
    assert app.state.keys() == ["notes", "__SEQUENCE_ID", "__PRIOR_STEP"]


def save_afresh(persister, sequence_id, notes):
    persister.save(None, "app", sequence_id, "note", State({"notes": [*notes]}), "completed")


@pytest.mark.parametrize("after", ["no step", "load", "save"])
def test_a_state_of_the_programs_own_follows_the_persisters_last_load_or_save(memory, after):
    mine, theirs = BurrPersister(memory), BurrPersister(memory)
    if after != "no step":
        save_afresh(mine if after == "save" else theirs, 0, "a")
    if after != "save":
        mine.load(None, "app")
    app = builder(theirs, at=0).build()
    app.update_state(app.state.update(notes=["a"]))
    take(app, "b")
    for sequence_id in (1, 2, 3):
        with pytest.raises(s3store.StaleError):
            save_afresh(mine, sequence_id, "X")
    assert stored(memory) == "ab"
    mine.load(None, "app")
    save_afresh(mine, 2, "abc")
    save_afresh(mine, 3, "abcd")
    assert stored(memory) == "abcd"


def test_a_state_of_the_programs_own_overtakes_its_application_and_may_start_over(memory):
    take(app := build(persister := BurrPersister(memory)), "a")
    persister.load(None, "app")
    take(app, "b")
    save_afresh(persister, 2, "abc")
    with pytest.raises(s3store.StaleError):
        take(app, "X")
    persister.load(None, "app")
    save_afresh(persister, 2, "abC")  # The step that the stale application has just been refused
    assert take(build(BurrPersister(memory)), "d") == "abCd"
    save_afresh(persister, 0, "z")
    assert stored(memory) == "z"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_persister_that_saves_a_new_state_in_place_of_the_applications_is_guarded(
    memory, is_async
):
    def afresh(*arguments):
        return [State(each.get_all()) if isinstance(each, State) else each for each in arguments]

    class Redacting(BurrPersister):
        def save(self, *arguments):
            super().save(*afresh(*arguments))

    class AsyncRedacting(AsyncBurrPersister):
        async def save(self, *arguments):
            await super().save(*afresh(*arguments))

    shared = builder((AsyncRedacting if is_async else Redacting)(memory), step=async_note)
    slow, fast = [await shared.abuild() if is_async else shared.build() for _ in range(2)]
    for text in "ab":
        await fast.astep({"text": text})
        with pytest.raises(s3store.StaleError):
            await slow.astep({"text": "X"})
    assert stored(memory) == "ab"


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


@pytest.mark.parametrize("damaged", ["heads", "objects"])
def test_one_damaged_application_does_not_hide_the_others(tmp_path, caplog, damaged):
    for app_id in ("one", "two", "torn"):
        with s3store.open(tmp_path) as archive:
            take(build(BurrPersister(archive), app_id), [prose(0, 400_000)])
    files = [path for path in (tmp_path / damaged).rglob("*") if path.is_file()]
    for path in files:
        if "torn" in path.relative_to(tmp_path).parts:
            path.write_bytes(b"")
    persister = BurrPersister(s3store.open(tmp_path))
    assert {"one", "two"} <= set(persister.list_app_ids(None))
    assert persister.load(None, None)["app_id"] in ("one", "two")
    assert "torn" in caplog.text
    with pytest.raises(s3store.CorruptError):
        persister.load(None, "torn")


def test_what_is_no_step_is_refused_clearly(memory):
    persister = BurrPersister(memory)
    memory.checkpoints.save("other", "k", "not Burr's")
    with pytest.raises(s3store.InvalidValueError, match="not a Burr application"):
        persister.load(None, "other")
    for sequence_id in (None, "last", 1.5):
        with pytest.raises(s3store.InvalidValueError, match="whole number"):
            persister.save(None, "app", sequence_id, "note", State({}), "completed")
