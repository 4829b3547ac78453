"""Workers run an ADK agent on one or two sessions of one user, and set the state that they share.

Each turn sets the key `last` of its session, of its user and of its app to the turn's name, and
saves that name as a version of a file. Its worker's clock may be minutes off.
"""

import asyncio
import logging
from contextlib import suppress

from google.adk.agents import LlmAgent
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.platform import time as adk_time
from google.adk.runners import Runner
from google.genai import types
from google.genai.types import Content, Part

from s3store import S3StoreError
from s3store.integrations.adk import AdkArtifactService, AdkSessionService
from tests.frameworks.ledger import ACKNOWLEDGED, UNKNOWN, current_turn
from tests.frameworks.network import FAULTS

QUICK_SEEDS = 10
EXERCISES = (*FAULTS, ACKNOWLEDGED, UNKNOWN, "overtaken", "redelivered")

ANN = {"app_name": "shop", "user_id": "ann"}
KEYS = ("last", "user:last", "app:last")

# ADK logs each failed turn.
logging.getLogger("google_adk").addHandler(logging.NullHandler())


class Scripted(BaseLlm):
    """Passes each prompt to the tool `note`, and then says so."""

    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        name, prompted = current_turn().name, llm_request.contents[-1].parts[0].text
        part = Part.from_function_call(name="note", args={}) if prompted else Part(text=f"{name}!")
        yield LlmResponse(
            content=Content(role="model", parts=[part]),
            finish_reason=types.FinishReason.STOP,
            usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=1),
        )


class Watched(AdkSessionService):
    """Notes when each delivery of an event began and ended, and whether it was acknowledged."""

    def __init__(self, archive, history):
        super().__init__(archive)
        self.history = history

    async def append_event(self, session, event):
        name = event.actions.state_delta.get("user:last")
        self.history.append(("began", name))
        try:
            await super().append_event(session, event)
        finally:
            self.history.append(("ended", name))
        self.history.append(("acknowledged", name))
        current_turn().saved = True
        return event


def scenario(world):
    ids, alone = world.rng.choice(["s", "s", "st"]), world.rng.random() < 0.15
    history, versions, sessions_of = [], {}, {}
    for id in ids[:1]:  # The first worker to need the other one creates it.
        asyncio.run(AdkSessionService(world.archive()).create_session(**ANN, session_id=id))

    async def note(tool_context) -> dict:
        """Keep a note."""
        name = current_turn().name
        await world.apause()
        versions[name] = await tool_context.save_artifact("user:notes", Part(text=name))
        tool_context.state.update(dict.fromkeys(KEYS, name))
        return {}

    def work(worker):
        skew, rng = worker.rng.choice([0, -300, 300]), worker.rng

        def runner():
            return Runner(
                app_name="shop",
                agent=LlmAgent(name="clerk", model=Scripted(), tools=[note]),
                session_service=Watched(worker.archive, history),
                artifact_service=AdkArtifactService(worker.archive),
            )

        async def begin(turn):
            adk_time.set_time_provider(lambda: 1e9 + skew + world.scheduler.now)
            turn.saved, id = False, sessions_of.setdefault(turn.name, rng.choice(ids))
            sessions = worker.own(runner).session_service
            if id != ids[0]:
                with suppress(AlreadyExistsError):
                    await sessions.create_session(**ANN, session_id=id)
            return sessions, id

        async def chat(turn):
            _, id = await begin(turn)
            message = Content(role="user", parts=[Part(text=turn.name)])
            async for _ in worker.own(runner).run_async(
                user_id="ann", session_id=id, new_message=message
            ):
                pass

        async def deliver(turn):
            """Append one event as a queue's consumer would, again after each error."""
            (sessions, id), kept = await begin(turn), worker.own(dict)
            parts = [Part(text=turn.name), Part(text=f"{turn.name}!")]
            actions = EventActions(state_delta=dict.fromkeys(KEYS, turn.name))
            event = Event(author="user", content=Content(role="user", parts=parts), actions=actions)
            for attempt in range(3):
                try:
                    if id not in kept or rng.random() < 0.5:
                        kept[id] = await sessions.get_session(**ANN, session_id=id)
                    await sessions.append_event(kept[id], event)
                    break
                except (S3StoreError, StaleSessionError) as error:
                    turn.saved |= "Unknown" in type(error).__name__
                    if attempt == 2:
                        raise
                    world.count("redelivered")
                    await asyncio.sleep(1)

        for n in range(5 if alone else 3):
            job = chat if rng.random() < 0.6 else deliver
            turn = worker.turn(job, expect=StaleSessionError, think=rng.random() < 0.6)
            if turn.raised(StaleSessionError):
                world.count("overtaken")
                # Only a request that lands late, after an unknown outcome or a crash, is a rival.
                rival = any(t.error or t.process.dead for t in world.turns[:n])
                assert not alone or job is deliver or rival, f"{turn} has no rival"

    world.run(work, workers=1 if alone else None)
    asyncio.run(check(world, ids, history, versions))


async def check(world, ids, history, versions):
    sessions, files = AdkSessionService(world.archive()), AdkArtifactService(world.archive())
    for id in ids:  # A load finishes what a crash left undone.
        await sessions.get_session(**ANN, session_id=id)
    stored = [s for id in ids if (s := await sessions.get_session(**ANN, session_id=id))]
    events = [event for session in stored for event in session.events if event.content]
    texts = [part.text for event in events for part in event.content.parts if part.text]
    world.check(texts)
    world.check(text[:-1] for text in texts if text.endswith("!"))

    set_by = {s.id: [*filter(None, map(_name_set_by, s.events))] for s in stored}
    everyone = [name for names in set_by.values() for name in names]
    world.check(everyone)
    for session in stored:
        assert session.state.get("last") == [None, *set_by[session.id]][-1]
        for key in KEYS[1:]:
            value = session.state.get(key)
            lasts = [names[-1] for names in set_by.values() if names] or [None]
            assert value in lasts, f"{key} is {value}, but the events set it to {set_by}"
            later = [name for name in everyone if _follows(history, name, value)]
            assert not later, f"{key} is {value}, though {later} came after it"

    for name, version in versions.items():
        part = await files.load_artifact(**ANN, filename="user:notes", version=version)
        assert part.text == name, f"{name} was told that it saved version {version}"


def _name_set_by(event):
    return event.actions.state_delta.get("user:last")


def _follows(history, later, earlier):
    """Whether one event was first delivered after the other was acknowledged, or given up."""
    start = history.index(("began", later))
    return ("acknowledged", earlier) in history[:start] or ("ended", earlier) not in history[start:]
