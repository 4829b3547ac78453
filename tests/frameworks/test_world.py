"""The harness itself: it must fail a worker that loses, doubles or hangs."""

import asyncio
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

import s3store
from tests.frameworks import scenarios, scheduler
from tests.frameworks.ledger import current_turn
from tests.frameworks.world import World


def appending(add, **options):
    def scenario(world):
        world.archive().conversations.create("c")

        def work(worker):
            for _ in range(3):
                worker.turn(lambda turn: add(worker.archive.conversations, turn.name))

        world.run(work, **options)
        world.check(message.data for message in world.archive().conversations.messages("c"))

    return scenario


def failure_of(scenario, monkeypatch):
    monkeypatch.setattr(scenarios, "load", lambda name: SimpleNamespace(scenario=scenario))
    with pytest.raises(scenarios.SeedFailed) as failure:
        for seed in range(200):
            scenarios.run_seed("faulty", seed)
    return str(failure.value)


def overwrites(chats, name):
    chats.replace("c", [*chats.messages("c"), name])


def retries_blindly(chats, name):
    for _ in range(20):
        with suppress(s3store.OutcomeUnknownError, s3store.UnavailableError):
            return chats.append("c", name)
    raise s3store.OutcomeUnknownError


@pytest.mark.parametrize(("add", "finding"), [(overwrites, "is lost"), (retries_blindly, "times")])
def test_a_careless_writer_is_found_with_its_seed_and_schedule(monkeypatch, add, finding):
    failure = failure_of(appending(add, faults=["outage"]), monkeypatch)
    assert finding in failure.splitlines()[-3]
    assert "swap heads/conversations/c" in failure
    assert "python -m tests.frameworks faulty --replay" in failure


def test_a_turn_that_claims_to_have_saved_nothing_must_have_left_nothing(monkeypatch):
    def lies(chats, name):
        current_turn().saved = False
        chats.append("c", name)
        raise s3store.StaleError("Nothing was written.")

    assert "left something" in failure_of(appending(lies, faults=()), monkeypatch)


def test_a_hang_is_a_failure(monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_IDLE_SECONDS", 0.05)
    never = threading.Event()
    try:
        assert "have not finished" in failure_of(appending(lambda *_: never.wait()), monkeypatch)
    finally:
        never.set()


def test_an_event_loop_sleeps_on_virtual_time():
    world = World(0)
    world.run(lambda worker: worker.turn(lambda turn: asyncio.sleep(3600)), workers=2)
    assert [turn.outcome for turn in world.turns] == ["acknowledged"] * 2
    assert world.scheduler.now > 3600
