import asyncio
import json
import multiprocessing
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from pydantic import BaseModel, Field

import s3store
from s3store import recording
from s3store.buckets.base import Transient
from s3store.recording import Content, Recorder, guarded
from tests.support.buckets import in_forks


@pytest.fixture
def archive():
    return s3store.open("memory://", timeout=0)


@contextmanager
def failing(archive, *, after_landing=False):
    """Every conditional write fails, and perhaps lands all the same. Nothing can be read."""
    bucket = archive._engine.client.bucket
    real = bucket.swap

    def swap(*args):
        if after_landing:
            real(*args)
        raise Transient("down")

    with patch.object(bucket, "swap", swap), patch.object(bucket, "get", side_effect=Transient("")):
        yield


def eventually(check):
    deadline = time.monotonic() + 30
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def whole(archive, preview):
    return archive.outputs.get(re.search("Read output '(.+)': start", preview)[1])


def exported(archive, folder):
    archive.export(folder)
    return "".join(path.read_text() for path in folder.rglob("*.jsonl"))


def test_a_run_shows_by_itself_and_100_calls_take_at_most_10_requests(archive):
    archive.runs.upsert("first")  # A process checks the server once.
    recorder, before = Recorder(archive), archive.stats().requests
    run = recorder.start(name="agent", conversation_id="c1", input="Go")
    hung = run.begin_tool_call("hang", input=1)
    eventually(lambda: recorder.stats().commits)
    for n in range(100):
        run.begin_tool_call("add", input=n).finish(output=n + 1)
        run.model_call(model="m", input_tokens=3)
    hung.finish(error=TimeoutError("slow"))
    run.finish(output="Done")
    assert recorder.force_flush()
    archive.close()
    assert archive.stats().requests - before <= 10
    assert [saved.state for saved in archive.runs.history(run.id)] == ["IN_PROGRESS", "COMPLETE"]
    stored, (first, *calls) = archive.runs.get(run.id), archive.runs.tool_calls(run.id)
    assert (stored.name, stored.input, stored.output) == ("agent", "Go", "Done")
    assert (stored.input_tokens, stored.metadata) == (300, {}) and stored.duration > 1
    assert (first.status, first.error, first.input) == ("FAILED", "TimeoutError: slow", 1)
    assert [(call.input, call.output) for call in calls] == [(n, n + 1) for n in range(100)]
    assert recorder.stats() == recording.RecorderStats(commits=2)


@pytest.mark.parametrize("after_landing", [False, True])
def test_an_outage_is_logged_and_counted_and_doubles_nothing(archive, caplog, after_landing):
    archive.runs.upsert("first")
    recorder = Recorder(archive)
    with failing(archive, after_landing=after_landing):
        run = recorder.start()
        run.model_call(input_tokens=5)
        run.tool_call("read", output="x" * 100_000)
        assert not recorder.force_flush(10)
        eventually(lambda: recorder.stats().failures)
        run.model_call(input_tokens=2)
        run.finish()
    assert recorder.force_flush() and "Could not record the run" in caplog.text
    stored, [call] = archive.runs.get(run.id), archive.runs.tool_calls(run.id)
    assert (stored.state, stored.input_tokens, stored.metadata) == ("COMPLETE", 7, {})
    assert whole(archive, call.output) == "x" * 100_000
    assert recorder.stats().queued_bytes == 0 and archive.check(read_data=True).ok


def test_an_outage_shorter_than_the_timeout_is_logged_and_counted_too(monkeypatch, caplog):
    monkeypatch.setattr("s3store.recording.backlog.LATE", 0.05)
    recorder = Recorder("memory://")
    recorder.archive.runs.upsert("first")
    with failing(recorder.archive):
        recorder.start().finish()
        eventually(lambda: "seconds for the storage" in caplog.text)
    assert recorder.force_flush()
    assert recorder.stats() == recording.RecorderStats(commits=1, failures=1)


def test_a_full_queue_loses_content_then_calls_and_the_run_says_so(archive, caplog):
    recorder = Recorder(archive, queue_bytes=100_000)
    with failing(archive):
        run = recorder.start()
        for n in range(200):
            run.tool_call("read", output=f"{n:10000}")
        for _ in range(200):  # Recorders that are made for each request share the bound.
            Recorder(archive, queue_bytes=100_000).start(input="x" * 10_000).finish()
        run.finish()
        assert 90_000 < recorder.stats().queued_bytes <= 100_000
    assert recorder.force_flush() and "the queue is full" in caplog.text
    stored, calls = archive.runs.get(run.id), archive.runs.tool_calls(run.id)
    intact = [call for call in calls if len(call.output) == 10_000]
    assert 0 < len(intact) < len(calls) < 200 and stored.state == "COMPLETE"
    assert stored.metadata["lost_events"] == recorder.stats().lost == 200 - len(intact)
    eventually(lambda: not recorder.stats().queued_bytes)


def test_what_can_never_be_stored_is_given_up_and_spares_the_rest(archive):
    recorder = Recorder(archive)
    run = recorder.start(conversation_id="c" * 10_000)
    run.model_call(input_tokens=-1)
    run.tool_call("fine", input=threading.Lock(), output=Content("{", json.loads))
    guarded(lambda recorder: 1 / 0)(recorder)
    assert recorder.force_flush()
    [call] = archive.runs.tool_calls(run.id)
    assert "lock object" in call.input and "Left out" in call.output
    assert archive.runs.get(run.id).metadata == {"lost_events": 3} and recorder.stats().lost == 4

    refused = Recorder(s3store.open("memory://", read_only=True))
    refused.start(input="x").finish()
    assert not refused.force_flush() and refused.stats().lost == 1
    eventually(lambda: not refused.stats().queued_bytes)


def test_values_are_stored_as_they_were(archive):
    class Account(BaseModel):
        tags: list
        secret: str = Field("hidden", exclude=True)

    recorder, cycle, rows = Recorder(archive), [], [{"n": n} for n in range(3000)]
    cycle += [cycle, cycle]
    value = {"list": [1], "account": Account(tags=["a"])}
    run = recorder.start()
    run.tool_call("t", input=value, output=rows)
    run.tool_call("t", input=cycle)
    for container in value["list"], value["account"].tags, rows:
        container.clear()
    assert recorder.force_flush()
    call, cyclic = archive.runs.tool_calls(run.id)
    assert call.input == {"list": [1], "account": {"tags": ["a"]}}
    assert call.output == [{"n": n} for n in range(3000)] and cyclic.input


def test_large_values_are_outputs_that_go_with_their_run(tmp_path):
    archive = s3store.open("memory://", output_max_bytes="200 KB", record_max_bytes=8000)
    recorder, rows = Recorder(archive), [{"city": "Köln"}] * 1000
    run = recorder.start(input="in " * 9000)
    run.tool_call("query", input="é" * 200_000, output=rows, error="bad " * 9000)
    assert recorder.force_flush()
    stored, [call] = archive.runs.get(run.id), archive.runs.tool_calls(run.id)
    assert whole(archive, stored.input) == "in " * 9000
    assert json.loads(whole(archive, call.output)) == rows
    assert whole(archive, call.input).endswith("éé\n[The rest passed output_max_bytes.]")
    assert stored.metadata == {"lost_events": 1}
    assert exported(archive, tmp_path).count("Köln") > 1000
    backup = s3store.open("memory://")
    assert archive.copy(backup).ok and whole(backup, call.error) == "bad " * 9000
    archive.runs.delete(run.id)
    archive.close()
    with pytest.raises(s3store.NotFoundError):
        whole(archive, call.output)
    assert not [key for key in archive._engine.client.bucket._keys if "output" in key]


def test_content_is_left_out_or_masked_and_a_failing_mask_leaks_nothing(archive, tmp_path, caplog):
    def mask(value):
        if isinstance(value, dict):
            raise ValueError(value)
        return value.replace("4711", "****")

    for recorder in Recorder(archive, content=False), Recorder(archive, mask=mask):
        run = recorder.start(input="card 4711")
        call = run.begin_tool_call("pay", input={"card": "card 4711"})
        call.finish(output="card 4711 " * 10_000, error="card 4711")
        run.model_call(error=KeyError("card 4711"), input_tokens=1)
        run.finish(error=ValueError("card 4711"))
        guarded(lambda recorder: int(" ".join(["card", "4711"])))(recorder)
        assert recorder.force_flush()
    assert "card 4711" not in exported(archive, tmp_path) + caplog.text
    assert "could not read an event: ValueError" in caplog.text
    masked, bare = archive.runs.list()
    assert (bare.input, bare.error, bare.state) == (None, "ValueError", "FAILED")
    assert (masked.input, masked.error) == ("card ****", "ValueError: card ****")
    [call] = archive.runs.tool_calls(masked.id)
    assert call.input == "[Left out: the mask raised ValueError.]"
    assert whole(archive, call.output) == "card **** " * 10_000


def test_each_thread_and_task_chooses_its_scope_and_an_erased_run_stays_away(archive):
    recorder = Recorder(archive.scope("app"))

    async def request(user):
        with recording.scope(user):
            await asyncio.sleep(0)
            return recorder.start(input=user, archive=archive.scope("app", "session"))

    async def both(users):
        return await asyncio.gather(*map(request, users))

    with ThreadPoolExecutor() as pool:
        (run, _), _ = pool.map(lambda users: asyncio.run(both(users)), ["ab", "cd"])
    recorder.start(parent=run, input="a")
    recorder.start(input="session").place(archive.scope("app", "session"))
    recorder.start(input="outside", archive=archive.scope("other"))
    assert recorder.force_flush()
    for user in ["aa", "b", "c", "d", ["session"]]:
        assert [r.input for r in archive.scope("app", user[0]).runs.list()] == [*user]
    assert [r.input for r in archive.scope("app").runs.list()] == ["outside"]
    archive.scope("app", "a").erase()
    run.finish(output="private")
    assert recorder.force_flush() and not archive.scope("app", "a").runs.list()
    with pytest.raises(s3store.InvalidNameError), recording.scope(None):
        pass


def test_a_session_outside_the_recorders_scope_does_not_move_a_run(archive):
    recorder = Recorder(archive.scope("app"))
    run = recorder.start(archive=archive.scope("other", "ann"))
    assert recorder.force_flush()
    assert [found.id for found in archive.scope("app").runs.list()] == [run.id]
    assert (archive.scopes(), archive.scope("app").scopes()) == (["app"], [])


def test_an_erase_takes_what_is_queued_and_later_children_stay_away(archive):
    recorder, ann = Recorder(archive), archive.scope("ann")
    with recording.scope("ann", "shop"):
        recorder.start(input="ended").finish()
        run = recorder.start(input="asks to be forgotten")
    other = recorder.start(input="other")
    assert ann.erase().counts == {"run": 2}
    child = recorder.start(parent=run, input="private")
    recorder.start(parent=child, input="private").finish()
    run.finish(output="private")
    assert recorder.force_flush() and not ann.scope("shop").runs.list()
    assert [run.id for run in archive.runs.list()] == [other.id]
    with recording.scope("ann"):
        recorder.start(input="back").finish()
    assert recorder.force_flush() and [run.input for run in ann.runs.list()] == ["back"]


@pytest.mark.parametrize("is_held", [False, True])
def test_a_run_that_an_outage_kept_from_an_erasure_deletes_itself(archive, monkeypatch, is_held):
    monkeypatch.setattr("s3store.upkeep.erase.before_erase", [])  # As in another process.
    monkeypatch.setattr("s3store.recording.run.LATE", 0)
    recorder, ann = Recorder(archive), archive.scope("ann")
    ann.conversations.append("c1", "Hello")
    if is_held:
        archive.retention.hold("scope", "ann")
    with patch.object(recording.RecordedRun, "store", side_effect=s3store.UnavailableError("")):
        for user in "ann", "bob":
            with recording.scope(user):
                recorder.start(input="before").finish()
        ann.erase()
        time.sleep(0.01)
        with recording.scope("ann"):
            recorder.start(input="after").finish()
    assert recorder.force_flush() and len(archive.scope("bob").runs.list()) == 1
    assert {run.input for run in ann.runs.list()} == {"after", *["before"] * is_held}


def test_a_child_for_another_user_goes_to_that_users_scope(archive):
    recorder = Recorder(archive)
    job = recorder.start(name="job")
    assert recorder.force_flush()
    ann = recorder.start(parent=job, name="ann", archive=archive.scope("ann"))
    recorder.start(parent=ann, name="helper", archive=archive)
    with recording.scope("bob"):
        bob = recorder.start(parent=job, name="bob")
    recorder.start(parent=bob, name="helper", archive=archive.scope("ann"))
    assert recorder.force_flush() and [run.name for run in archive.runs.list()] == ["job"]
    for user in "ann", "bob":
        assert {run.name for run in archive.scope(user).runs.list()} == {user, "helper"}


def test_recording_leaves_a_session_and_a_users_metadata_alone(archive):
    recorder, writer = Recorder(archive), s3store.Writer(version=0)
    archive.conversations.append("c1", "one", writer=writer)
    before = archive.conversations.get("c1")
    run = recorder.start(conversation_id="c1", input="x" * 100_000, metadata={"a": 1})
    recorder.soon(lambda: run.update(name="late"))
    assert recorder.force_flush() and archive.conversations.get("c1") == before
    archive.conversations.append("c1", "two", writer=writer)
    archive.runs.update(run.id, metadata={"rating": 5})
    run.begin_tool_call("slow")
    run.finish(error=asyncio.CancelledError(), metadata={"b": 2})
    assert recorder.force_flush()
    stored = archive.runs.get(run.id)
    assert (stored.state, stored.error, stored.name) == ("CANCELLED", None, "late")
    assert stored.metadata == {"rating": 5, "a": 1, "b": 2}
    assert [call.status for call in archive.runs.tool_calls(run.id)] == ["CANCELLED"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_stores_its_own_runs_and_not_its_parents(tmp_path):
    recorder = pickle.loads(pickle.dumps(Recorder(tmp_path, content=False)))
    with failing(recorder.archive):
        run = recorder.start(id="parent", input="x")
        run.model_call(input_tokens=1)
    assert in_forks(2, lambda n: recorder.start(id=f"child-{n}").finish()) == [0, 0]
    assert recorder.force_flush()
    found = {run.id: (run.input, run.input_tokens) for run in recorder.archive.runs.list()}
    assert found == {"parent": (None, 1), "child-0": (None, 0), "child-1": (None, 0)}


def test_a_forked_child_does_not_store_again_what_its_parent_had_waiting(tmp_path):
    recorder, fork = Recorder(tmp_path), multiprocessing.get_context("fork")
    run, finished = recorder.start(), fork.Event()
    child = fork.Process(target=lambda: finished.wait(60) and run.tool_call("late"), daemon=True)
    child.start()
    run.finish()
    assert recorder.force_flush()
    finished.set()
    child.join(60)
    assert [call.tool_name for call in recorder.archive.runs.tool_calls(run.id)] == ["late"]
    assert recorder.archive.runs.get(run.id).state == "COMPLETE"


def test_an_exit_in_an_outage_gives_up_after_one_timeout():
    program = """
import atexit, s3store
from unittest.mock import Mock
from s3store.buckets.base import Transient
from s3store.recording import Recorder
recorder = Recorder(s3store.open("memory://", timeout=1))
recorder.archive._engine.client.bucket.swap = Mock(side_effect=Transient("down"))
for n in range(200):
    recorder.start(input=n).finish()
atexit.register(lambda: print(recorder.stats().lost, recorder.stats().failures <= 32))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert done.stdout.split() == [b"200", b"True"]


def test_an_exit_loses_nothing_and_a_kill_leaves_what_was_done(tmp_path):
    program = f"""
import atexit, sys, threading, time
from s3store.recording import Recorder
recorder = Recorder({str(tmp_path)!r})
run = recorder.start(id=sys.argv[1])
run.tool_call("done")
run.begin_tool_call("busy")
if run.id == "killed":
    time.sleep(60)
for n in range(40):
    recorder.start(parent=run).finish()
atexit.register(run.finish)
busy = Recorder("memory://").start()  # A daemon that never stops must not hold up the exit.
calls = iter(lambda: busy.tool_call("t", id="c") or time.sleep(0.0001), 1)
threading.Thread(target=list, args=[calls], daemon=True).start()
"""
    runs = s3store.open(tmp_path).runs
    with subprocess.Popen([sys.executable, "-c", program, "killed"]) as process:
        subprocess.run([sys.executable, "-c", program, "exits"], check=True, timeout=60)
        eventually(lambda: runs.list(state="IN_PROGRESS"))
        process.send_signal(signal.SIGKILL)
    assert [call.status for call in runs.tool_calls("killed")] == ["SUCCESS", "IN_PROGRESS"]
    assert len(runs.list(state="COMPLETE")) == 41
