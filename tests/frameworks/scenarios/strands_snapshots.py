"""Workers run one Strands agent under Strands' own snapshots, each with its own storage."""

import asyncio

from strands import Agent, tool
from strands.session import SnapshotSessionManager

from s3store import ConflictError
from s3store.integrations.strands import StrandsStorage
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN
from tests.frameworks.scenarios.strands import Scripted

QUICK_SEEDS = 6
EXERCISES = (ACKNOWLEDGED, REFUSED, UNKNOWN, "overtaken")


@tool
async def note() -> str:
    """Keep a note."""
    return "kept"


def scenario(world):
    def build(archive):
        sessions = SnapshotSessionManager("s", storage=StrandsStorage(archive))
        return Agent(
            model=Scripted(world), tools=[note], session_manager=sessions, callback_handler=None
        )

    def work(worker):
        async def chat(turn):
            kept = worker.own(dict)
            agent = kept.pop("agent", None) or await asyncio.to_thread(build, worker.archive)
            try:
                await agent.invoke_async(turn.name)
            finally:
                turn.saved = False  # The turn's only save is its last step.
            kept["agent"] = agent

        for _ in range(3):
            if worker.turn(chat).raised(ConflictError):
                world.count("overtaken")

    world.run(work)
    world.check(message["content"][0].get("text") for message in build(world.archive()).messages)
