import json
import random

import pytest

pytest.importorskip("strands")

from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage, Storage
from strands.types.exceptions import (
    SessionException,
    StorageError,
)

import s3store
from s3store.integrations.strands import StrandsSessionManager, StrandsStorage
from tests.integrations.strands.support import agent_on, bare, session_of
from tests.support.proxy import DROP_REPLY, once

pytestmark = pytest.mark.filterwarnings("ignore:The conversation_manager", "ignore:context_window")


async def test_what_a_context_manager_offloads_survives_and_dies_with_the_session(memory):
    with pytest.raises(SessionException, match="storage=StrandsStorage"):
        agent_on(memory, context_manager="auto")
    storage = StrandsStorage(memory)
    first = agent_on(memory, context_manager="auto", storage=storage)
    await first.invoke_async("call dump")
    second = agent_on(memory, context_manager="auto", storage=StrandsStorage(memory))
    assert second.messages == first.messages
    assert "word4000 " not in json.dumps(second.messages)
    offloaded = second.context_manager.archive
    kept = [await offloaded.retrieve(key) for key in await offloaded.list()]
    assert "word4000 " in json.dumps(kept)

    await storage.write("context/s2/other", b"stays")
    for _ in range(2):
        await StrandsSessionManager(memory, "s").delete_session()
    assert await storage.list("") == ["context/s2/other"]
    assert agent_on(memory).messages == []
    with pytest.raises(s3store.ConflictError, match="saved or deleted"):
        await second.invoke_async("hello")


async def outcome(call):
    try:
        return await call
    except StorageError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(5))
async def test_storage_answers_as_strands_in_memory_storage(memory, seed):
    rng, roots = random.Random(seed), (StrandsStorage(memory), InMemoryStorage())
    pieces = ["a", "a", "ab", "A", "/", "/", "/", "//", "..", "é ", "\\", "."]
    values = [b"", b"red fox", b"\xff\x00", b'["$bytes", "red"]', b"\xed\xa0\xbd"]
    for _ in range(300):
        key = "".join(rng.choices(pieces, k=rng.randrange(8)))
        short = key[: rng.randrange(4)]
        name, *arguments = rng.choice(
            [("write", key, rng.choice(values))] * 3
            + [("read", key), ("delete", key), ("list", key), ("list", short), ("search", "red")]
        )
        folder = rng.choice([None, None, "a", "a/ab/", "a/a/a"])
        views = [root.namespace(folder) if folder else root for root in roots]
        ours, theirs = [await outcome(getattr(view, name)(*arguments)) for view in views]
        assert ours == theirs, (folder, name, arguments)
    keys = await roots[1].list("")
    assert await roots[0].list("") == keys
    assert [await roots[0].read(key) for key in keys] == [await roots[1].read(key) for key in keys]


def test_storage_serves_strands_own_session_manager(options):
    def agent():
        storage = StrandsStorage(s3store.open(**options))
        assert isinstance(storage, Storage)
        return bare(storage=storage, session_manager=SnapshotSessionManager("s"))

    first = agent()
    first("call count")
    assert session_of(agent()) == session_of(first)


async def test_storage_takes_one_request_and_survives_a_dropped_reply(wire):
    storage = StrandsStorage(s3store.open(**wire.options)).namespace("context/s")
    await storage.write("a", b"1")
    with wire.measure(quiet=0) as cost:
        await storage.write("b", b"2")
        assert await storage.list("") == ["a", "b"]
        assert await storage.read("a") == b"1"
    assert cost.requests == 3
    with wire.faults(rule=once(DROP_REPLY)):
        await storage.delete("a")
    assert await storage.list("") == ["b"]


def test_the_storages_archive_defaults_to_the_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("S3STORE_URL", str(tmp_path))
    assert StrandsStorage().archive.url == str(tmp_path)
