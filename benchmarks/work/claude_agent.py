"""A transcript of the Claude Agent SDK, appended an entry at a time and then loaded."""

import asyncio
import json
from uuid import UUID

from benchmarks.bench import Objects, in_threads
from tests.support.prose import prose

KEY = {"project_key": "shop", "session_id": str(UUID(int=0))}
BATCH = 20
"""So many appends are timed together, before the other contender has its turn."""


def _entry(n):
    role = ("user", "assistant")[n % 2]
    return {
        "type": role,
        "uuid": str(UUID(int=hash((n,)) % 2**128)),
        "parentUuid": str(UUID(int=hash((n - 1,)) % 2**128)) if n else None,
        "sessionId": KEY["session_id"],
        "timestamp": f"2026-01-01T10:{n // 60 % 60:02}:{n % 60:02}.000Z",
        "cwd": "/srv/shop",
        "message": {"role": role, "content": [{"type": "text", "text": prose(n)}]},
    }


class ObjectStore:
    """The plain `SessionStore`: an object for each batch, loaded on 32 threads."""

    def __init__(self, objects):
        self._objects, self._batches = objects, 0

    async def append(self, key, entries):
        self._batches += 1
        name = f"{key['session_id']}/{self._batches:06}"
        await asyncio.to_thread(self._objects.put, name, json.dumps(entries).encode())

    async def load(self, key):
        return await asyncio.to_thread(self._read_all, key["session_id"])

    def _read_all(self, folder):
        names = self._objects.names(folder)
        batches = in_threads(lambda name: json.loads(self._objects.get(f"{folder}/{name}")), names)
        return [entry for batch in batches for entry in batch]


async def _run(bench, count, connect):
    entries, store = [_entry(n) for n in range(bench.size(count))], connect()
    for start in range(0, len(entries), BATCH):
        some = entries[start : start + BATCH]
        with bench.timed("append", len(some)):
            for entry in some:
                await store.append(KEY, [entry])
    for _ in range(bench.size(7)):
        store = connect()
        with bench.timed("load"):
            loaded = await store.load(KEY)
        assert loaded == entries


def ours(bench, count):
    from s3store.integrations.claude_agent import ClaudeSessionStore

    asyncio.run(_run(bench, count, lambda: ClaudeSessionStore(bench.archive())))


def peer(bench, count):
    asyncio.run(_run(bench, count, lambda: ObjectStore(Objects(bench))))
