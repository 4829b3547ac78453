"""Processes that never pause share one record fairly. Time is simulated, at 25 ms a request."""

import pytest

from s3store import names
from tests.simulation.site import Site, sleep
from tests.simulation.stage import Stage, journal

SMALL, LARGE = "x" * 100, "x" * 200_000


def keep_appending(archive, site, data, waits, until, after=0):
    sleep(archive, after)
    while site.now < until:
        began = site.now
        archive.conversations.append("c", data)
        waits.append(site.now - began)


def crowd(processes, seconds, seed=0):
    """Each process's waits. The last of them writes 200 KB at a time."""
    site, waits = Site(seed), [[] for _ in range(processes)]
    for own in waits:
        data = LARGE if own is waits[-1] else SMALL
        site.start(site.process(), keep_appending, site, data, own, seconds)
    site.run()
    assert site.observer.conversations.get("c").message_count == sum(map(len, waits))
    return site, waits


@pytest.mark.parametrize("seed", range(2))
def test_8_processes_each_get_half_their_share_without_a_long_wait(seed):
    site, waits = crowd(8, 12, seed)
    commits = sum(map(len, waits))
    assert max(map(max, waits)) < 3
    assert min(map(len, waits)) >= commits / 8 / 2
    assert commits / site.now >= 15


def test_32_processes_meet_no_error_and_no_long_wait():
    _, waits = crowd(32, 16)
    assert max(map(max, waits)) < 15 and min(map(len, waits)) > 2


@pytest.mark.parametrize(("data", "trip"), [(SMALL, 0.025), (LARGE, 0.025), (SMALL, 0.15)])
def test_one_write_gets_past_a_writer_that_has_never_met_a_rival(data, trip):
    site, busy, waits = Site(), [], []
    site.start(site.process(), keep_appending, site, SMALL, busy, 12)
    site.start(site.process(trip), keep_appending, site, data, waits, 3.01, 3)
    site.run()
    assert len(waits) == 1 and waits[0] < 3.5
    assert max(busy[-100:]) < 0.06  # It is back at full speed.
    assert not [entry for entry in site.server.page("").objects if "waiting" in entry.key]


def test_a_writer_alone_never_pauses_and_seldom_looks_for_a_sign():
    site, waits = Site(), []
    site.start(archive := site.process(), keep_appending, site, 1, waits, 10)
    site.run()
    assert max(waits[1:]) <= 0.03
    assert 0 < archive.stats().reads - 1 <= len(waits) / 50


def test_a_writer_alone_keeps_its_budget_with_entries_of_4_kb():
    site, waits = Site(), []
    site.start(archive := site.process(), keep_appending, site, "x" * 4096, waits, 40)
    site.run()
    assert archive.stats().requests < 1.05 * len(waits)


def test_writers_who_take_turns_by_themselves_send_nothing_extra():
    stage = Stage()
    ann, bob = stage.client(), stage.client()
    for archive in (ann, bob):
        archive.conversations.append("c", 0)
    began, requests = stage.time, ann.stats().requests
    for archive in (ann, bob) * 10:
        archive.conversations.append("c", 0)
    assert (stage.time, ann.stats().requests - requests) == (began, 3 * 10)


@pytest.mark.parametrize(
    "sign", [b'{"tag":"dead","seq":1,"waited":9,"needs":1e9}', b'{"needs":NaN}', b"\xff"]
)
def test_a_sign_that_was_left_behind_delays_a_writer_once_at_most(sign):
    site, waits = Site(), []
    site.server.put(journal(site.observer).address.sign, sign)
    site.start(site.process(), keep_appending, site, 1, waits, 15)
    site.run()
    assert sum(wait for wait in waits if wait > 0.1) < 5.5


@pytest.mark.parametrize("job", ["gc", "erase"])
def test_a_sign_is_no_damage_and_is_swept_up(job):
    stage = Stage()
    archive, backup = stage.client(), Stage().client()
    archive.conversations.append("c", 1)
    stage.server.put(key := journal(archive).address.sign, b"{}")
    assert key.startswith("objects/") and names.owner(key)  # The published policies cover it.
    stage.sleep(7200)
    assert archive.check(read_data=True).ok and archive.copy(backup).ok
    assert [usage.records for usage in archive.du()] == [1]
    assert not list(backup._engine.client.objects("objects/"))
    assert getattr(archive, job)().ok and stage.objects() == []
