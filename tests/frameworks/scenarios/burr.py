"""Workers step one Burr application, sync or async, with the recorder and with viewers."""

import logging
from functools import partial

from burr.core import ApplicationBuilder, State, action
from burr.core.action import streaming_action

from s3store import ConflictError
from s3store.integrations.burr import (
    ActionRecorder,
    AsyncActionRecorder,
    AsyncBurrPersister,
    BurrPersister,
)
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN
from tests.frameworks.network import FAULTS

EXERCISES = (*FAULTS, ACKNOWLEDGED, REFUSED, UNKNOWN, "stepped after a conflict", "viewed")
QUICK_SEEDS = 12
logging.getLogger("burr").setLevel(logging.CRITICAL)


def scenario(world):
    is_async, streams = world.rng.random() < 0.5, world.rng.random() < 0.3
    step = _action(world, is_async, streams and world.rng.random() < 0.5)
    persister = AsyncBurrPersister if is_async else BurrPersister
    recorder = AsyncActionRecorder if is_async else ActionRecorder
    separate, records = world.rng.random() < 0.3, world.rng.random() < 0.7
    steps = []

    def work(worker):
        def builder():
            loader = worker.shared(partial(persister, worker.archive), "persister")
            hooks = [worker.shared(partial(recorder, worker.archive), "recorder")] * records
            made = ApplicationBuilder().with_actions(note=step).with_transitions(("note", "note"))
            made.with_identifiers(app_id="app").initialize_from(loader, True, {"log": []}, "note")
            return made.with_state_persister(loader.copy() if separate else loader).with_hooks(
                *hooks
            )

        def begin(turn):
            kept = worker.own(dict)
            if worker.rng.random() < 0.35:
                kept.clear()
            elif kept.get("refused"):
                world.count("stepped after a conflict")
            turn.app = kept.get("app")
            return kept

        def sync_step(turn):
            kept, inputs = begin(turn), {"text": turn.name}
            app = turn.app = kept["app"] = turn.app or builder().build()
            if streams:
                app.stream_result(["note"], inputs=inputs)[1].get()
            else:
                app.run(halt_after=["note"], inputs=inputs)

        async def async_step(turn):
            kept, inputs = begin(turn), {"text": turn.name}
            app = turn.app = kept["app"] = turn.app or await builder().abuild()
            if streams:
                await (await app.astream_result(["note"], inputs=inputs))[1].get()
            else:
                await app.arun(halt_after=["note"], inputs=inputs)

        def view(turn):
            BurrPersister(worker.archive).load(None, "app", worker.rng.choice([None, 0, 1, 2]))
            world.count("viewed")

        for _ in range(4):
            steps.append(turn := worker.turn(async_step if is_async else sync_step))
            if turn.raised(ConflictError):
                turn.saved = False
                worker.own(dict)["refused"] = True
            elif turn.error and turn.app:  # Burr keeps the step in memory for the next save.
                turn.saved = True
            if worker.rng.random() < 0.3:
                worker.turn(view)

    world.run(work)
    archive = world.archive()
    latest = BurrPersister(archive).load(None, "app")
    world.check(latest["state"]["log"] if latest else [], steps)
    if records and archive.runs.list():
        calls = [call for call in archive.runs.tool_calls("app") if call.status == "SUCCESS"]
        assert all(call.output in (None, call.input) for call in calls), calls
        world.check((call.input["text"] for call in calls), steps)
    else:
        assert not (records and any(turn.outcome == ACKNOWLEDGED for turn in steps))


def _action(world, is_async, streams):
    def sync_note(state: State, text: str):
        return {"text": text}, state.append(log=text)

    def slow_note(state: State, text: str):
        world.pause()
        return sync_note(state, text)

    async def async_note(state: State, text: str):
        await world.apause()
        return sync_note(state, text)

    def sync_stream(state: State, text: str):
        yield {}, None
        yield slow_note(state, text)

    async def async_stream(state: State, text: str):
        yield {}, None
        yield await async_note(state, text)

    if streams:
        return streaming_action(["log"], ["log"])(async_stream if is_async else sync_stream)
    function = world.rng.choice([async_note, async_note, sync_note]) if is_async else slow_note
    return action(["log"], ["log"])(function)
