"""Many async sessions in one process, each appending to its own conversation."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from benchmarks.bench import Objects, in_threads
from benchmarks.work.messages import message, messages

SESSIONS, THREADS = 500, 128
ROUNDS, EACH = 5, 4


def ours(bench, longest):
    """Before the clock starts, the sessions have from 1 to `longest` messages, evenly spread."""
    archive, sessions = bench.archive(connections=THREADS), range(bench.size(SESSIONS))
    chats = archive.aio.conversations

    def fill(session):
        archive.conversations.extend(f"c{session}", messages(0, 1 + session % longest))

    in_threads(fill, sessions)  # This makes each conversation's first read.
    written = _rounds(bench, sessions, lambda session, _, data: chats.append(f"c{session}", data))
    direct = bench.archive(direct=True).conversations
    read = in_threads(lambda session: direct.messages(f"c{session}"), sessions)
    assert [
        [found.data for found in chat[1 + n % longest :]] for n, chat in enumerate(read)
    ] == written


def peer(bench):
    objects, sessions = Objects(bench), range(bench.size(SESSIONS))

    def put(session, n, data):
        objects.put(f"c{session}/{n:06}", json.dumps(data).encode())

    with ThreadPoolExecutor(THREADS) as pool:
        written = _rounds(
            bench,
            sessions,
            lambda *what: asyncio.get_running_loop().run_in_executor(pool, put, *what),
        )
    direct = Objects(bench, direct=True)
    last = in_threads(lambda n: direct.get(f"c{n}/{len(written[n]) - 1:06}"), sessions)
    assert [*map(json.loads, last)] == [chat[-1] for chat in written]


def _rounds(bench, sessions, write):
    """Time the rounds that follow one to start threads and connections. Returns the messages."""
    count = 1 + ROUNDS * EACH
    written = [[message(200 + session * count + n) for n in range(count)] for session in sessions]

    async def talk(session, numbers):
        for n in numbers:
            await write(session, n, written[session][n])

    async def main():
        await asyncio.gather(*(talk(session, [0]) for session in sessions))
        for first in range(1, count, EACH):
            with bench.timed("append", len(sessions) * EACH):
                numbers = range(first, first + EACH)
                await asyncio.gather(*(talk(session, numbers) for session in sessions))

    asyncio.run(main())
    return written
