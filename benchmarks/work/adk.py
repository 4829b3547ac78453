"""Google ADK's artifact and session services."""

import asyncio
import gc
import os
import time
import warnings

from google.adk.events import Event
from google.genai.types import Content, Part

from benchmarks.bench import in_threads
from tests.support.prose import prose

USER = {"app_name": "app", "user_id": "ann"}


def ours(bench, count, size=20_000):
    from s3store.integrations.adk import AdkArtifactService

    asyncio.run(_files(bench, count, size, lambda: AdkArtifactService(bench.archive())))


def peer(bench, count, size=20_000):
    from google.adk.integrations.fsspec import FsspecArtifactService

    os.environ["ADK_ENABLE_FSSPEC_ARTIFACT_SERVICE"] = "true"  # It is experimental, and opt-in.
    warnings.filterwarnings("ignore", r"\[EXPERIMENTAL\]")
    s3 = bench.s3fs()  # It caches no listing, so one serves as a cold client too.
    asyncio.run(_files(bench, count, size, lambda: FsspecArtifactService(bench.url, fs=s3)))


def files(bench, held):
    ours(bench, 2, bench.size(held) * 10_000)


async def _files(bench, count, size, connect):
    bodies = {f"file-{n:03}.txt": prose(n, size).encode() for n in range(bench.size(count))}
    for repeat in range(bench.size(3)):
        where, service = USER | {"session_id": f"s{repeat}"}, connect()
        with bench.timed("save", len(bodies)):
            for name, body in bodies.items():
                part = Part.from_bytes(data=body, mime_type="text/plain")
                await service.save_artifact(**where, filename=name, artifact=part)
        service = connect()
        with bench.timed("load", len(bodies)):
            names = await service.list_artifact_keys(**where)
            read = {name: await service.load_artifact(**where, filename=name) for name in names}
        assert {name: part.inline_data.data for name, part in read.items()} == bodies


def event(n):
    return Event(author="user", content=Content(role="user", parts=[Part(text=prose(n))]))


def sessions(bench, held):
    asyncio.run(_sessions(bench, bench.size(held)))


async def _sessions(bench, held):
    from s3store.integrations.adk import AdkSessionService

    where, service = USER | {"session_id": "s"}, AdkSessionService(bench.archive(direct=True))
    session = await service.create_session(**where)
    for n in range(held):
        await service.append_event(session, event(n))
    service = AdkSessionService(bench.archive())
    for _ in range(4):
        with bench.timed("get_session"):
            session = await service.get_session(**where)
    for n in range(held, held + 4):
        with bench.timed("append_event"):
            await service.append_event(session, event(n))
    for _ in range(4):
        with bench.timed("list_sessions"):
            listed = await service.list_sessions(**USER)
        assert [found.id for found in listed.sessions] == ["s"]
    read = await AdkSessionService(bench.archive(direct=True)).get_session(**where)
    assert [e.content.parts[0].text for e in read.events] == [prose(n) for n in range(held + 4)]


def users(bench):
    """The largest reads, and the longest that each keeps the event loop waiting."""
    from s3store.integrations.adk import AdkSessionService

    count, app = bench.size(10_000), bench.archive(direct=True).scope("app")
    in_threads(lambda n: app.scope(n).conversations.create("s"), range(count))

    async def work():
        where, service = USER | {"session_id": "s"}, AdkSessionService(bench.archive(direct=True))
        await service.append_events(
            await service.create_session(**where), [*map(event, range(count))]
        )
        service = AdkSessionService(bench.archive())
        listing = service.list_sessions(app_name="app")
        found = await _watched(bench, "list_sessions", listing)
        assert len(found.sessions) == count + 1
        found = await _watched(bench, "get_session", service.get_session(**where))
        assert len(found.events) == count

    asyncio.run(work())


async def _watched(bench, label, call):
    """Time the call, and note its longest stall with and without Python's full collections."""
    stalls, collections = [], []

    def collecting(phase, info):
        if info["generation"] == 2:
            collections.append(phase)

    gc.callbacks.append(collecting)
    with bench.timed(label) as sample:
        task = asyncio.create_task(call)
        while not task.done():
            began, before = time.perf_counter(), len(collections)
            await asyncio.sleep(0.001)
            collected = len(collections) > before or before % 2
            stalls.append((time.perf_counter() - began, collected))
        ours = max((stall for stall, collected in stalls if not collected), default=0)
        sample.figures = {"stall": max(stalls)[0], "own_stall": ours}
    gc.callbacks.remove(collecting)
    return task.result()
