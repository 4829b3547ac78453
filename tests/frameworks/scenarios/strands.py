"""Workers run a Strands agent on one session, as copies of one agent or each under its own id."""

import asyncio
import logging

from strands import Agent, tool
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
)
from strands.models import Model

from s3store import ConflictError
from s3store.integrations.strands import StrandsSessionManager
from tests.frameworks.ledger import ACKNOWLEDGED, UNKNOWN, current_turn
from tests.frameworks.network import FAULTS

QUICK_SEEDS = 12
EXERCISES = (*FAULTS, ACKNOWLEDGED, UNKNOWN, "overtaken", "went on after a failure")

# Strands logs each failed turn.
logging.getLogger("strands").addHandler(logging.NullHandler())


class Scripted(Model):
    """Passes each prompt to the tool `note`, and then says so."""

    def __init__(self, world):
        self.world = world

    def update_config(self, **config): ...
    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        turn, prompted = current_turn(), "text" in messages[-1]["content"][0]
        turn.saved = True  # The prompt is saved before the model is called.
        await self.world.apause()
        yield {"messageStart": {"role": "assistant"}}
        if prompted:
            use = {"toolUseId": turn.name, "name": "note"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": "{}"}}}}
        else:
            yield {"contentBlockDelta": {"delta": {"text": f"noted {turn.name}"}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if prompted else "end_turn"}}


def scenario(world):
    window, own_ids = world.rng.choice([None, None, 6]), world.rng.random() < 0.25
    alone = world.rng.random() < 0.2
    turns = {}

    @tool(context=True)
    async def note(tool_context) -> str:
        """Keep a note."""
        await world.apause()
        state = tool_context.agent.state
        state.set("notes", [*(state.get("notes") or []), tool_context.tool_use["toolUseId"]])
        return "kept"

    def build(archive, id):
        trimming = SlidingWindowConversationManager(window) if window else NullConversationManager()
        return Agent(
            agent_id=id,
            model=Scripted(world),
            tools=[note],
            session_manager=StrandsSessionManager(archive, "s"),
            conversation_manager=trimming,
            callback_handler=None,
        )

    def work(worker):
        id, last = worker.name if own_ids else "clerk", None

        async def prepare(turn):
            turn.saved, kept = False, worker.own(dict)
            if not kept or worker.rng.random() < 0.4 or (last and last.raised(ConflictError)):
                kept.clear()
                kept["agent"] = await asyncio.to_thread(build, worker.archive, id)
            elif last.outcome != ACKNOWLEDGED:
                world.count("went on after a failure")
            return kept["agent"]

        async def chat(turn):
            await (await prepare(turn)).invoke_async(turn.name)

        def blocking_chat(turn):
            asyncio.run(prepare(turn))(turn.name)

        for _ in range(6 if alone else 3):
            before = last
            job = blocking_chat if worker.rng.random() < 0.2 else chat
            last = worker.turn(job, think=worker.rng.random() < 0.6)
            turns.setdefault(id, []).append(last)
            if last.raised(ConflictError):
                world.count("overtaken")
                # Only a request that lands late, after an unknown outcome or a crash, is a rival.
                assert not (alone or own_ids) or any(
                    t.error or t.process.dead for t in turns[id][:-1]
                ), f"{last} has no rival, and follows {before}"

    world.run(work, workers=1 if alone else None)
    for id, taken in turns.items():
        check(world, taken, build(world.archive(), id))


def check(world, turns, agent):
    chats = world.archive().conversations
    stored = [m for c in chats.iter() for m in chats.messages(c.id)]
    messages = [m.data for m in stored if m.id.startswith(f"{agent.agent_id}/")]
    texts = [message["content"][0].get("text") for message in messages]
    notes = agent.state.get("notes") or []
    world.check(texts, turns)
    world.check((text.removeprefix("noted ") for text in texts if text and " " in text), turns)
    world.check(notes, turns)
    assert agent.messages == messages[len(messages) - len(agent.messages) :]
    for turn in turns:
        if turn.outcome == ACKNOWLEDGED:  # Its four messages follow each other.
            start = texts.index(turn.name)
            assert texts[start : start + 4] == [turn.name, None, None, f"noted {turn.name}"]
