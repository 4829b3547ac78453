"""The same seeded calls on the SDK's own store and on ours give the same answers.

No `uuid` is sent twice, since the SDK's store does not keep its own rule for those.
"""

import random

import pytest

pytest.importorskip("claude_agent_sdk")

import claude_agent_sdk as sdk

from s3store.integrations.claude_agent import ClaudeSessionStore
from tests.support.compaction import eager_compaction

LINES = [
    {"type": "user", "message": {"role": "user", "content": "Hello"}, "cwd": "/shop"},
    {"type": "user", "message": {"content": [{"type": "text", "text": "Hi"}]}, "gitBranch": "b"},
    {"type": "assistant", "timestamp": "2026-01-01T00:00:00Z", "isSidechain": True},
    {"type": "x", "odd": [2**70, 0.1, None, "\ud83d", {"$": {}}]},
    *({"type": "tag", "tag": tag} for tag in ("", "a")),
    *({"type": "custom-title", "customTitle": title} for title in "ab"),
]


async def answers(store, seed):
    rng, found = random.Random(seed), []
    for step in range(80):
        main = {"project_key": rng.choice("pq"), "session_id": rng.choice("st")}
        key = main | rng.choice([{}, {}, {"subpath": "a"}, {"subpath": "a/b"}])
        if rng.random() < 0.15:
            await store.delete(key)
        else:
            ids = [rng.choice([{}, {"uuid": f"{step}-{n}"}]) for n in range(rng.randint(1, 4))]
            await store.append(key, [rng.choice(LINES) | id for id in ids])
        summaries = await store.list_session_summaries(key["project_key"])
        found += [
            [await store.load(each) for each in (key, main, main | {"subpath": "a"})],
            await store.list_subkeys(main),
            sorted(each["session_id"] for each in await store.list_sessions(key["project_key"])),
            {summary["session_id"]: summary["data"] for summary in summaries},
        ]
    return found


@pytest.mark.parametrize("seed", range(4))
async def test_it_answers_as_the_store_in_memory_does(memory, seed):
    with eager_compaction(1000):
        ours = await answers(ClaudeSessionStore(memory), seed)
    assert ours == await answers(sdk.InMemorySessionStore(), seed)
