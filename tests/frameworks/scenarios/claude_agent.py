"""Workers mirror one Claude session through the SDK's own batcher, which retries what fails."""

import asyncio
from collections import Counter

from claude_agent_sdk import fold_session_summary
from claude_agent_sdk._internal.transcript_mirror_batcher import TranscriptMirrorBatcher

from s3store import OutcomeUnknownError
from s3store.integrations.claude_agent import ClaudeSessionStore
from tests.frameworks.ledger import ACKNOWLEDGED, UNKNOWN
from tests.frameworks.network import FAULTS

EXERCISES = (*FAULTS, ACKNOWLEDGED, UNKNOWN, "retried", "subagent")
KEY = {"project_key": "shop", "session_id": "s"}


def batch(name):
    """Lines with and without a `uuid`."""
    prompt = {"type": "user", "uuid": name, "message": {"role": "user", "content": name}}
    return [prompt, {"type": "custom-title", "customTitle": name}]


def scenario(world):
    attempts = Counter()

    class Counted(ClaudeSessionStore):
        async def append(self, key, entries):
            attempts[name := entries[0]["uuid"]] += 1
            if attempts[name] == 2:
                world.count("retried")
            await super().append(key, entries)

    def work(worker):
        async def mirror(turn):
            dropped = []

            async def on_error(key, message):
                dropped.append(message)

            store = worker.shared(lambda: Counted(worker.archive))
            batcher = TranscriptMirrorBatcher(store, "/projects", on_error)
            path = worker.rng.choice(["s", "s", f"s/subagents/agent-{worker.name}"])
            batcher.enqueue(f"/projects/shop/{path}.jsonl", batch(turn.name))
            await batcher.flush()
            if dropped:  # The SDK tells only of the last attempt, and an earlier may have landed.
                raise OutcomeUnknownError(*dropped)

        for _ in range(4):
            worker.turn(mirror, think=worker.rng.random() < 0.7)

    async def check(store):
        main, found = await store.load(KEY) or [], []
        subagents = [await store.load(KEY | {"subpath": p}) for p in await store.list_subkeys(KEY)]
        if subagents:
            world.count("subagent")
        for lines in main, *subagents:
            found += (names := [line["uuid"] for line in lines if "uuid" in line])
            assert lines == [line for name in names for line in batch(name)], (
                "A batch is not whole."
            )
        world.check(found)
        summaries = [summary["data"] for summary in await store.list_session_summaries("shop")]
        assert summaries == ([fold_session_summary(None, KEY, main)["data"]] if main else [])

    world.run(work)
    asyncio.run(check(ClaudeSessionStore(world.archive())))
