from itertools import pairwise
from types import SimpleNamespace

import pytest

from s3store.buckets import clock as module
from s3store.buckets.clock import ServerClock

START = 1_800_000_000.75


@pytest.fixture
def machine(monkeypatch):
    state = SimpleNamespace(wall=START, steady=50.0)
    fake = SimpleNamespace(time=lambda: state.wall, monotonic=lambda: state.steady)
    monkeypatch.setattr(module, "time", fake)
    return state


def near(seconds, within=0.001):
    return pytest.approx(seconds, rel=0, abs=within)


def test_a_clock_that_agrees_keeps_its_fraction(machine):
    clock = ServerClock()
    clock.observe(int(START), machine.steady)
    assert clock.now() == near(START)


@pytest.mark.parametrize("skew", [-3600, -3, 3, 3600])
def test_a_wrong_clock_is_corrected(machine, skew):
    clock = ServerClock()
    clock.now()
    clock.observe(int(START + skew), machine.steady)
    assert clock.now() == near(START + skew, 1)


def test_a_slow_reply_is_no_proof(machine):
    clock = ServerClock()
    clock.observe(int(START) - 9, machine.steady - 10)
    assert clock.now() == near(START)


@pytest.mark.parametrize(("wall", "steady"), [(0, 5), (-100, 5), (5, 0)])
def test_time_passes_when_frozen_stepped_back_or_suspended(machine, wall, steady):
    clock = ServerClock()
    clock.now()
    machine.wall += wall
    machine.steady += steady
    assert clock.now() == near(START + 5)


def test_readings_differ_by_a_microsecond(machine):
    clock = ServerClock()
    assert all(b - a >= 1e-6 for a, b in pairwise(clock.now() for _ in range(1000)))
