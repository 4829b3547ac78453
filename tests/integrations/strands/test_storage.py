import asyncio
import json
import pickle
import random
import time

import pytest

pytest.importorskip("strands")

from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage, LocalFileStorage, Storage
from strands.types.exceptions import (
    SessionException,
    StorageError,
)

import s3store
from s3store.integrations.strands import StrandsSessionManager, StrandsStorage
from tests.integrations.strands.support import agent_on, bare, session_of, texts
from tests.support.proxy import DROP_REPLY, Reply, once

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
        return type(error)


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


@pytest.mark.parametrize("seed", range(3))
async def test_storage_answers_as_strands_file_storage(memory, tmp_path, seed):
    rng, roots = random.Random(seed), (StrandsStorage(memory), LocalFileStorage(f"{tmp_path}/s"))
    levels = [
        ["context", "session", "memory"],
        ["s", "s2", "é ü"],
        ["scopes/agent/a", "scopes/multiAgent/g", "scopes", "other"],
        ["k.json", "k.json.2", "snapshots/snapshot_latest.json"],
    ]
    for step in range(300):
        whole = "/".join(map(rng.choice, levels))
        folder = rng.choice([None, None, whole.rsplit("/", rng.randrange(1, 4))[0]])
        key = rng.choice(["", "", "/", "../"]) + whole.removeprefix(f"{folder}/")
        name, *arguments = rng.choice(
            [("write", key, rng.choice([b"", b"red fox", b"\xff\x00"]))] * 3
            + [("read", key), ("delete", key), ("search", "red"), ("read", "")]
            + [("list", key[: rng.randrange(len(key) + 1)])] * 3
        )
        views = [root.namespace(folder) if folder else root for root in roots]
        ours, theirs = [await outcome(getattr(view, name)(*arguments)) for view in views]
        assert ours == theirs, (step, folder, name, arguments)


def offloading(archive, session_id="s"):
    return agent_on(archive, session_id, context_manager="auto", storage=StrandsStorage(archive))


async def offloaded_by(agent):
    kept = agent.context_manager.archive
    return json.dumps([await kept.retrieve(key) for key in await kept.list()])


@pytest.mark.parametrize("how", ["gc", "delete"])
async def test_offloaded_output_is_forked_held_and_removed_with_its_conversation(memory, how):
    await offloading(memory, "Ann's/chat").invoke_async("call dump")
    memory.conversations.fork("Ann's/chat", "copy")
    memory.retention.hold("conversation", "copy")
    if how == "gc":
        memory.retention.set(conversations="1s")
        time.sleep(1.1)
        memory.gc()
    else:
        memory.conversations.delete("Ann's/chat")
    assert {key.split("/")[1] for key in await StrandsStorage(memory).list("")} == {"copy"}
    fork = offloading(memory, "copy")
    assert "word4000 " in await offloaded_by(fork)
    await fork.context_manager.archive.clear()
    assert any(
        "word4000 " in str(item.value) for item in memory.retention.kept("conversation", "copy")
    )


def test_an_id_that_strands_would_file_under_another_is_refused(memory):
    with pytest.raises(SessionException, match="under another id"):
        offloading(memory, "a//b")


@pytest.mark.parametrize("area", ["context", "session"])
async def test_what_was_stored_outside_the_conversation_is_read_and_moves_in(memory, area):
    key, old = (
        f"{area}/s/scopes/agent/default/k",
        memory.scope("strands").stores.open(f"/{area}/s/"),
    )
    old[key] = "old"
    reader = StrandsStorage(s3store.open(memory.url, read_only=True))
    for storage, left in (reader, [key]), (StrandsStorage(memory), []):
        assert await storage.list(f"{area}/s/") == [key]
        assert await storage.list(f"{area}/s/scopes/agent/") == [key]
        assert (await storage.read(key), [*old]) == (b"old", left)
    memory.conversations.delete("s")
    assert await StrandsStorage(memory).read(key) is None


def snapshotting(archive):
    return bare(storage=StrandsStorage(archive), session_manager=SnapshotSessionManager("s"))


@pytest.mark.parametrize("earlier", [[], ["old", "re: old"]])
async def test_of_two_writers_of_one_snapshot_the_one_behind_is_refused(memory, earlier):
    if earlier:
        snapshotting(memory)("old")
    ahead, behind = snapshotting(memory), snapshotting(memory)
    ahead("first")
    for _ in range(2):
        await behind.storage.search("first")  # This reads the snapshot, but not into the agent.
        with pytest.raises(StorageError, match="by someone else"):
            behind("lost")
    ahead("second")
    expected = [*earlier, "first", "re: first", "second", "re: second"]
    assert texts(snapshotting(memory).messages) == expected


@pytest.mark.parametrize("landed", [True, False])
def test_a_snapshot_of_unknown_outcome_does_not_refuse_the_next(wire, landed):
    agent = snapshotting(s3store.open(**wire.options, timeout=0.3))
    agent("first")
    failure = Reply(500, "InternalError", forward=landed)
    failing = []
    with (
        wire.faults(
            rule=lambda r: failing.extend([r] * r.is_write) or (failure if failing else None)
        ),
        pytest.raises(StorageError),
    ):
        agent("unsure")
    agent("third")
    assert snapshotting(s3store.open(**wire.options)).messages == agent.messages


async def test_a_storage_can_be_pickled(memory):
    await (storage := StrandsStorage(memory).namespace("memory")).write("a", b"1")
    assert await pickle.loads(pickle.dumps(storage)).read("a") == b"1"


def test_a_namespace_gets_no_prefix_from_strands(memory):
    storage = StrandsStorage(memory).namespace("mine")
    bare(session_manager=SnapshotSessionManager("s", storage=storage))("hi")
    assert [key.split("/")[0] for key in asyncio.run(storage.list(""))] == ["s"]


def test_storage_serves_strands_own_session_manager(options):
    def agent():
        storage = StrandsStorage(s3store.open(**options))
        assert isinstance(storage, Storage)
        return bare(storage=storage, session_manager=SnapshotSessionManager("s"))

    first = agent()
    first("call count")
    assert session_of(agent()) == session_of(first)


@pytest.mark.parametrize("folder", ["memory/ann", "context/s/scopes/agent/default"])
async def test_storage_takes_one_request_and_survives_a_dropped_reply(wire, folder):
    storage = StrandsStorage(s3store.open(**wire.options)).namespace(folder)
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


@pytest.mark.parametrize("pattern", ["heads/*/*", "objects/*/*/*"])
async def test_a_damaged_record_hides_no_other_key(tmp_path, caplog, pattern):
    storage = StrandsStorage(tmp_path)
    for key in ("context/torn/scopes/agent/a/k", "memory/torn/k"):
        await storage.write(key, random.Random(0).randbytes(200_000))
    damaged = [*tmp_path.rglob(pattern)]
    sound = ["context/fine/scopes/agent/a/k", "memory/fine/k"]
    for key in sound:
        await storage.write(key, b"tea")
    for file in damaged:
        file.write_bytes(b"junk")
    storage = StrandsStorage(s3store.open(tmp_path))
    assert await storage.list("") == sound
    assert len(await storage.search("tea")) == len(damaged) == 2
    assert all(str(file.relative_to(tmp_path)) in caplog.text for file in damaged)
    with pytest.raises(StorageError, match="damaged"):
        await storage.list("memory/torn/")
