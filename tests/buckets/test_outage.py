"""A server that hangs holds up a call for `timeout` and one `request_timeout`, at most."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count

import pytest

import s3store
from s3store import OutcomeUnknownError, Run, UnavailableError
from s3store.buckets.base import Transient
from s3store.runtime import ASYNC_CALLS
from tests.simulation.site import Site, sleep
from tests.simulation.stage import Stage, failing, script, texts
from tests.simulation.twin import in_process

BOUND = 30 + 20 + 1  # The defaults, and a second for the requests that are answered.
FAILED = (UnavailableError, OutcomeUnknownError)
READS = ("get", "read", "page", "unfinished")


def under_a_lease(archive):
    with archive.conversations.lease("c"):
        archive.conversations.append("c", "more")


def locked(archive):
    with (store := archive.stores.open("s")).transaction(lock=True):
        store["n"] += 1


CALLS = {
    "append": lambda archive: archive.conversations.append("c", "x" * 200_000),
    "read": lambda archive: archive.conversations.messages("c"),
    "fork": lambda archive: archive.conversations.fork("c", "forked"),
    "list": lambda archive: archive.conversations.list(),
    "run": lambda archive: archive.runs.save(Run(id="r", state="FAILED")),
    "artifact": lambda archive: archive.artifacts.put("c", "a", b"new"),
    "get twice": lambda archive: [archive.artifacts.get("c", "a") for _ in range(2)],
    "output": lambda archive: archive.outputs.save("o", "text"),
    "lease": under_a_lease,
    "locked transaction": locked,
    "transact": lambda archive: archive.stores.open("s").transact(lambda store: store.pop("n")),
    "gc": lambda archive: archive.gc(min_age="1s"),
    "erase": lambda archive: archive.erase(),
    "check": lambda archive: archive.check(read_data=True),
    "copy": lambda archive: archive.scope("full").copy(archive.scope("copy")),
    "doctor": lambda archive: archive.doctor(),
}


def filled():
    site = Site()

    def fill(archive):
        archive.artifacts.put("c", "a", b"old")
        archive.conversations.append("c", "x" * 200_000)
        archive.stores.open("s")["n"] = 0
        for n in range(40):  # More than a job works on at once.
            archive.scope("full").conversations.append(n, n)
        archive.retention.set(conversations="1s")
        sleep(archive, 10)

    site.start(site.process(), fill)
    site.run()
    return site


def held_up(call, answered, writes_only):
    """For how long a call and `close` go on once the server hangs; None if it never does."""
    site, requests, times = filled(), count(), []

    def hangs(verb):
        if (writes_only and verb in READS) or next(requests) < answered:
            return False
        times.append(site.now)
        return True

    def main(archive):
        with suppress(*FAILED):
            call(archive)
        archive.close()
        times.append(site.now)

    site.hangs = hangs
    site.start(site.process(), main)
    site.run()
    return max(times) - min(times) if len(times) > 1 else None


@pytest.mark.parametrize("name", CALLS)
def test_wherever_the_server_begins_to_hang(name):
    cases = [(0, False), (1, False), (3, False), (4, False), (7, False), (2, True), (3, True)]
    took = {case: held_up(CALLS[name], *case) for case in cases}
    assert took[0, False] >= 30
    assert {case: seconds for case, seconds in took.items() if seconds and seconds > BOUND} == {}


@pytest.mark.parametrize("call", [CALLS["append"], under_a_lease, locked])
def test_callers_who_queue_behind_each_other_each_get_their_own_timeout(call):
    site, took = filled(), []
    site.hangs, archive = lambda verb: True, site.process()

    def main(archive, after):
        sleep(archive, after)
        began = site.now
        with pytest.raises(FAILED):
            call(archive)
        took.append(site.now - began)

    for after in range(0, 100, 7):
        site.start(archive, main, after)
    site.run()
    assert 30 <= min(took) <= max(took) <= BOUND


def test_an_outage_fails_only_the_calls_that_it_outlasts():
    site, landed = filled(), []
    archive, began = site.process(request_timeout=1), site.now
    site.hangs = lambda verb: site.now < began + 40

    def main(archive, after):
        sleep(archive, after)
        with suppress(*FAILED):
            landed.append(archive.conversations.append("c", after).data)

    for after in (0, 1, 5, 15, 29, 39):
        site.start(archive, main, after)
    site.run()
    assert sorted(landed) == [15, 29, 39]


def test_a_long_job_that_gets_answers_still_retries_at_its_end():
    stage = Stage()
    ann = stage.client()

    def slow(send):
        stage.sleep(100)
        return send()

    script(ann, "put", slow)
    script(ann, "swap", *[failing(Transient("refused", sent=False))] * 20)
    ann.artifacts.put("c", "a", b"data")
    assert ann.artifacts.get("c", "a").data == b"data"


def test_a_new_call_is_tried_however_short_its_timeout():
    stage = Stage()
    ann = stage.client(timeout=0)

    def hang(send):
        stage.sleep(20)
        raise Transient("timed out", sent=False)

    script(ann, "get", hang)
    with pytest.raises(UnavailableError):
        ann.conversations.append("c", "first")
    ann.conversations.append("c", "second")
    assert texts(ann) == ["second"]


def test_async_callers_who_wait_for_a_lock_share_the_bound():
    site, took = filled(), []
    site.hangs, archive = lambda verb: True, site.process()

    async def enter():
        began = site.now
        with pytest.raises(FAILED):
            async with archive.aio.runs.lease("r"):
                pass
        took.append(site.now - began)

    for _ in range(20):
        in_process(archive._engine.runtime, enter())
    site.run()
    assert len(took) == 20 and max(took) <= BOUND


async def test_calls_that_queued_for_a_thread_send_nothing_once_their_time_is_up():
    archive = s3store.open("memory://", timeout=0.01, request_timeout=100)
    free, sent = threading.Event(), []

    def hang(key, **_):
        sent.append(key)
        free.wait(30)
        raise Transient("timed out")

    archive._engine.client.bucket.get = hang
    reads = [archive.aio.conversations.get(n) for n in range(3 * ASYNC_CALLS)]
    errors = asyncio.gather(*reads, return_exceptions=True)
    while len(sent) < ASYNC_CALLS:
        await asyncio.sleep(0.01)
    # Another archive has threads of its own.
    await s3store.open("memory://").aio.conversations.append("c", "unaffected")
    archive._engine.runtime.monotonic = lambda: time.monotonic() + 100
    free.set()
    assert {type(error) for error in await errors} == {UnavailableError}
    assert len(sent) == ASYNC_CALLS


@pytest.mark.slow
def test_the_command_line_gives_up_and_exits(wire, s3_options):
    """With no time to retry, a command that meets a hang sends nothing after it."""
    with s3store.open(**s3_options) as archive:
        for n in range(40):
            archive.conversations.append(n, n)
    free, hung = threading.Event(), []

    def hang(request):
        if "/heads/" in request.path:
            hung.append(request)
            free.wait(60)

    settings = {f"S3STORE_{name.upper()}": value for name, value in wire.options.items()}
    settings |= {"S3STORE_TIMEOUT": "0", "S3STORE_REQUEST_TIMEOUT": "2"}
    with wire.faults(rule=hang):
        command = [sys.executable, "-m", "s3store", "check"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=60)
        free.set()
    assert done.returncode != 0 and 0 < len(hung) < 40
