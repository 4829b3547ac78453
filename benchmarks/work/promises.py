"""The work behind the targets that have no peer."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import s3store
from benchmarks.bench import in_threads
from benchmarks.limits import IN_STEP
from benchmarks.work import workspaces
from benchmarks.work.messages import message, messages
from s3store.collections._following import _INTERVAL
from s3store.recording import Recorder

POLLS = 4


def recording(bench):
    recorder, onlooker = Recorder(bench.archive()), bench.archive(direct=True).runs
    for _ in range(bench.size(5, least=1)):
        with bench.timed("shown"):
            run = recorder.start(name="agent", conversation_id="c", input="Go")
            while not onlooker.list(state="IN_PROGRESS").items:
                time.sleep(0.02)
        run.finish()
        assert recorder.force_flush()
    with bench.timed("calls"):
        run = recorder.start(name="agent", conversation_id="c", input="Go")
        for n in range(100):
            run.begin_tool_call("read", input=n).finish(output=message(n))
            time.sleep(0.015 * bench.scale)  # So that it is stored as `IN_PROGRESS` too.
        run.finish(output="Done")
        assert recorder.force_flush()
        recorder.archive.close()
    assert len(onlooker.tool_calls(run.id)) == 100


def following(bench):
    writer, archive = bench.archive(direct=True).conversations, bench.archive()
    writer.extend("c", messages(0, 1000))
    news = archive.follow("c", after=archive.readable("c", last=1)[0].id)
    with ThreadPoolExecutor(1) as follower:
        for n in range(bench.size(20)):
            waiting = follower.submit(next, news)
            time.sleep(n * 0.05 * bench.scale)  # Each message meets the polls at another point.
            with bench.timed("lag"):
                last = writer.append("c", message(n))
                assert waiting.result().id == last.id
    # The follower is now idle, so all that it sends in a while are polls.
    with ThreadPoolExecutor(1) as follower:
        waiting = follower.submit(next, news)
        with bench.timed("poll", POLLS):
            time.sleep((POLLS - 0.5) * _INTERVAL)
        writer.append("c", "The end")
        assert waiting.result().text == "The end"


def filters(bench):
    runs, count = bench.archive(direct=True).runs, bench.size(1000, least=40)
    wanted = {"state": "FAILED", "conversation_id": "c", "parent_id": "p"}
    in_threads(lambda n: runs.upsert(f"r{n}", **wanted if n % 2 else {}), range(count))
    for name, value in (wanted | {"updated_since": "12h"}).items():
        with bench.archive() as archive, bench.timed(name + IN_STEP, in_step=True):
            assert len(archive.runs.list(**{name: value}, limit=20)) == 20


def expiry(bench):
    archive, count = bench.archive(direct=True), bench.size(1000)
    in_threads(lambda n: archive.conversations.append(f"c{n}", message(n)), range(count))
    archive.retention.set(conversations="1s")
    time.sleep(3)
    with bench.archive() as archive, bench.timed("gc", count):
        assert archive.gc().counts == {"conversation": count}


def edits(bench):
    project = bench.folder / bench.prefix
    paths, workspace = (
        workspaces.write(project, bench.size(500, least=3)),
        bench.archive().workspaces,
    )
    workspace.open("c").snapshot(project)
    workspaces.edit(project, paths[:3])
    with bench.timed("edits" + IN_STEP, in_step=True):
        assert workspace.open("c").snapshot(project).changed == 3


def hang(bench):
    """The server takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = replace(bench, endpoint=f"http://127.0.0.1:{server.getsockname()[1]}").options()
        defaults = s3store.open(**options).settings
        limits = {n: getattr(defaults, n) * bench.scale for n in ("timeout", "request_timeout")}
        chats = s3store.open(**options, **limits).conversations
        with ThreadPoolExecutor(1) as caller, bench.timed("fail"):
            error = caller.submit(chats.append, "c", message(0)).exception()
        assert isinstance(error, s3store.UnavailableError), error
