import copy
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest

import s3store
from s3store import Run, StaleError, Writer
from tests.simulation.stage import Stage, failing, script

numbers = count()


class Line(NamedTuple):
    """A kind of line of history, and how to read, write and delete it."""

    kind: str
    read: object
    write: object
    line: str = ""

    def loaded(self, archive):
        writer = Writer(line=self.line)
        with suppress(s3store.NotFoundError):
            self.read(archive, writer)
        return writer

    def delete(self, archive):
        getattr(archive, self.kind).delete("x")


LINES = {
    "conversation": Line(
        "conversations",
        lambda a, w: a.conversations.read("x", writer=w),
        lambda a, w: a.conversations.append("x", 1, writer=w),
    ),
    "key of metadata": Line(
        "conversations",
        lambda a, w: a.conversations.get("x", writer=w),
        lambda a, w: a.conversations.append("x", 1, metadata={"k": next(numbers)}, writer=w),
        line="k",
    ),
    "run": Line(
        "runs",
        lambda a, w: a.runs.get("x", writer=w),
        lambda a, w: a.runs.save(Run(id="x"), writer=w or Writer()),
    ),
    "checkpoint": Line(
        "checkpoints",
        lambda a, w: a.checkpoints.get("x", writer=w),
        lambda a, w: a.checkpoints.save("x", "k", 1, namespace=f"{next(numbers) % 2}", writer=w),
    ),
    "pending write": Line(
        "checkpoints",
        lambda a, w: a.checkpoints.get("x", writer=w),
        lambda a, w: a.checkpoints.add_writes("x", "k", {"a": next(numbers)}, early=True, writer=w),
    ),
}


@pytest.fixture(params=LINES)
def line(request):
    return LINES[request.param]


@pytest.fixture
def stage():
    return Stage()


def refused(line, archive, writer):
    with pytest.raises(StaleError):
        line.write(archive, writer)


@pytest.mark.parametrize("exists", [False, True])
def test_the_first_write_claims_the_line(line, stage, exists):
    a, b = stage.client(), stage.client()
    if exists:
        line.write(a, None)
    first, second = line.loaded(a), line.loaded(b)
    line.write(a, first)
    refused(line, b, second)
    line.write(a, first)
    assert (first.has_written, second.has_written) == (True, False)


def test_an_overtaken_writer_stays_refused_whatever_it_reads(line, stage):
    a, b = stage.client(), stage.client()
    line.write(a, slow := line.loaded(a))
    line.write(b, fast := line.loaded(b))
    for _ in range(2):
        refused(line, a, slow)
        with suppress(s3store.NotFoundError):
            line.read(a, slow)
    line.write(b, fast)


def test_an_unguarded_write_overtakes(line, stage):
    a = stage.client()
    line.write(a, writer := line.loaded(a))
    line.write(a, None)
    refused(line, a, writer)


def test_a_delete_overtakes_also_once_the_record_is_back(line, stage):
    a = stage.client()
    line.write(a, writer := line.loaded(a))
    line.delete(a)
    with pytest.raises(StaleError, match="deleted"):
        line.write(a, writer)
    line.write(a, None)
    refused(line, a, writer)


def test_a_writer_knows_its_own_write_of_unknown_outcome(line, stage):
    a = stage.client()
    line.write(a, writer := line.loaded(a))
    script(a, "swap", stage.delayed)
    script(a, "get", failing(s3store.UnavailableError("down")))
    with pytest.raises(s3store.OutcomeUnknownError):
        line.write(a, writer)
    stage.land()
    line.write(a, writer)
    assert writer.has_written


@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))]
)
def test_a_copy_is_a_rival(line, stage, twin):
    a = stage.client()
    line.write(a, writer := line.loaded(a))
    line.write(a, twin(writer))
    refused(line, a, writer)


def test_a_forked_process_is_a_rival(line, stage, monkeypatch):
    a = stage.client()
    line.write(a, writer := line.loaded(a))
    child = Writer()
    vars(child).update(vars(writer), _tokens=dict(writer._tokens))
    with monkeypatch.context() as patched:
        patched.setattr(os, "getpid", lambda: 0)
        line.write(a, child)
    refused(line, a, writer)


def test_threads_share_a_writer(line, tmp_path):
    a = s3store.open(tmp_path)
    writer = line.loaded(a)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: line.write(a, writer), range(32)))
    assert writer.has_written


def test_what_is_not_history_overtakes_nobody(stage):
    a = stage.client()
    chat, run, thread = LINES["conversation"], LINES["run"], LINES["checkpoint"]
    for line in (chat, run, thread):
        line.write(a, None)
    a.checkpoints.save("x", "later", 2)
    writers = [line.loaded(a) for line in (chat, run, thread)]
    a.artifacts.put("x", "a.txt", "text")
    a.outputs.save("o", "text", conversation_id="x")
    a.runs.add_tool_call("x", s3store.ToolCall(tool_name="t"))
    a.checkpoints.prune("x", keep_last=1)
    a.retention.hold("run", "x")
    with a.checkpoints.lease("x"):
        pass
    for line, writer in zip((chat, run, thread), writers, strict=True):
        line.write(a, writer)
    assert all(writer.has_written for writer in writers)


def test_lines_of_one_conversation_are_independent(stage):
    chats = stage.client().conversations
    writers = {name: Writer(0, line=name) for name in "ab"}
    for turn, name in enumerate("abab"):
        chats.append("x", name, metadata={name: turn}, writer=writers[name])
        chats.update("x", {"title": turn})
    assert [message.data for message in chats.messages("x")] == [*"abab"]


def test_a_thread_in_format_1_is_guarded(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1"
    checkpoints = s3store.open(shutil.copytree(fixture, tmp_path / "a")).checkpoints
    first, second = Writer(), Writer()
    checkpoints.get("t1", writer=first), checkpoints.get("t1", writer=second)
    with pytest.raises(StaleError):
        checkpoints.save("t1", "new", 0, writer=Writer(0))
    checkpoints.save("t1", "new", 1, writer=first)
    with pytest.raises(StaleError):
        checkpoints.save("t1", "new", 2, writer=second)


def test_an_error_tells_a_lease_from_a_stale_version(stage):
    a, b = stage.client(), stage.client()
    a.checkpoints.save("x", "k", 0)
    writer = LINES["checkpoint"].loaded(b)
    with a.checkpoints.lease("x"):
        with pytest.raises(s3store.LeasedError):
            b.checkpoints.save("x", "k", 1, writer=writer)
        with pytest.raises(s3store.LeasedError), b.checkpoints.lease("x", wait=1):
            pass
    b.checkpoints.save("x", "k", 1, writer=writer)
    with pytest.raises(StaleError):
        a.conversations.append("x", 1, if_version=7)


def test_misuse_is_refused(stage):
    a = stage.client()
    a.conversations.append("x", 1, writer=(writer := Writer()))
    for misuse in (
        lambda: a.conversations.append("y", 1, writer=writer),
        lambda: a.conversations.append("x", 1, writer=3),
        lambda: a.runs.get("x", writer=Writer(line="k")),
        lambda: Writer(-1),
        lambda: Writer(2, line="k"),
    ):
        with pytest.raises(s3store.InvalidValueError):
            misuse()
