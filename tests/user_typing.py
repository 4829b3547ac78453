"""A user's program, which `make lint` checks with strict mypy. It is never run.

Each `type: ignore` marks a mistake that mypy must report: strict mode rejects one that is unused.
"""

from collections.abc import AsyncIterator
from typing import Any, assert_type

import s3store
from s3store import (
    Artifact,
    Checkpoint,
    Conversation,
    Message,
    OutputInfo,
    Page,
    Plan,
    Run,
    Settings,
    StoreInfo,
    Thread,
)
from s3store.aio import AsyncArchive, AsyncStore
from s3store.archive import as_archive
from s3store.integrations.langgraph import LangGraphSaver
from s3store.integrations.openai_agents import OpenAISession


def blocking(archive: s3store.Archive) -> None:
    assert_type(archive.conversations.list(), Page[Conversation])
    assert_type(archive.conversations.messages("c", last=2), list[Message])
    assert_type(archive.stores.open("s").transact(len), int)
    with archive.runs.lease("r", wait=1):
        assert_type(archive.runs.get("r"), Run)
    archive.conversations.list(limit="ten")  # type: ignore[arg-type]


async def listings(archive: AsyncArchive) -> None:
    assert_type(await archive.conversations.list(limit=5), Page[Conversation])
    assert_type(await archive.checkpoints.list(), Page[Thread])
    assert_type(await archive.outputs.list(), Page[OutputInfo])
    assert_type(await archive.plans.list(), Page[Plan])
    assert_type(await archive.runs.list(), Page[Run])
    assert_type(await archive.stores.list(), Page[StoreInfo])
    assert_type(archive.conversations.iter(), AsyncIterator[Conversation])
    assert_type(archive.checkpoints.iter(), AsyncIterator[Thread])
    assert_type(archive.plans.iter(), AsyncIterator[Plan])
    assert_type(archive.stores.iter(), AsyncIterator[StoreInfo])
    assert_type(archive.checkpoints.history("t"), AsyncIterator[Checkpoint])
    assert_type(archive.runs.history("r"), AsyncIterator[Run])
    await archive.conversations.list(limit="ten")  # type: ignore[arg-type]
    await archive.conversations.list(limt=10)  # type: ignore[call-arg]


async def records(archive: AsyncArchive) -> None:
    async with archive.scope("ann") as ann, ann.conversations.lease("c", wait=1):
        assert_type(await ann.conversations.append("c", {"role": "user"}), Message)
        assert_type(await ann.artifacts.get("c", "notes.md"), Artifact)
        assert_type((ann.url, ann.scope_names, ann.settings), tuple[str, tuple[str, ...], Settings])
    archive.conversations.append("c", "not awaited")  # type: ignore[unused-coroutine]


async def stores(archive: AsyncArchive) -> None:
    async def count(store: AsyncStore) -> int:
        return await store.count()

    @archive.stores.attach("s")
    async def handler(request: str, store: AsyncStore) -> int:
        return await store.transact(count)

    assert_type(await handler("request"), int)
    async with (store := await archive.stores.create("s")).transaction(lock=True):
        assert_type(await store.popitem(), tuple[str, Any])
        await store.set(1, "keys are strings")  # type: ignore[arg-type]


def integrations(archive: s3store.Archive) -> None:
    assert_type(as_archive(archive.aio), s3store.Archive)
    LangGraphSaver(archive.aio)
    OpenAISession(archive.aio, "session")
    s3store.ArtifactTools("c", ".", archive.aio)
    as_archive(archive.aio.runs)  # type: ignore[arg-type]
