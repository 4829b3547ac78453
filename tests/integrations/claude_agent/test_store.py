import asyncio

import pytest

pytest.importorskip("claude_agent_sdk")

import claude_agent_sdk as sdk
from claude_agent_sdk._internal.transcript_mirror_batcher import TranscriptMirrorBatcher
from claude_agent_sdk.testing import run_session_store_conformance

import s3store
from s3store.collections.conversations import Conversations
from s3store.integrations.claude_agent import ClaudeSessionStore
from tests.integrations.claude_agent.support import SESSION, prompts, turn
from tests.support.examples import run_example
from tests.support.prose import prose

KEY = {"project_key": "shop", "session_id": SESSION}
SUB = KEY | {"subpath": "subagents/agent-a1"}


@pytest.fixture
def store(memory):
    return ClaudeSessionStore(memory)


@pytest.fixture
def lose_a_reply(monkeypatch):
    """Makes the next append land, and then fail."""
    extend = Conversations.extend

    def unanswered(*args, **kwargs):
        monkeypatch.setattr(Conversations, "extend", extend)
        extend(*args, **kwargs)
        raise s3store.OutcomeUnknownError("The reply was lost.")

    return lambda: monkeypatch.setattr(Conversations, "extend", unanswered)


async def test_the_whole_conformance_suite(memory):
    optional = {"list_sessions", "list_session_summaries", "delete", "list_subkeys"}
    assert optional <= vars(ClaudeSessionStore).keys()  # The suite skips what is not overridden.
    scopes = map(memory.scope, range(100))
    await run_session_store_conformance(lambda: ClaudeSessionStore(next(scopes)))


async def test_the_sdks_helpers_read_rename_tag_fork_and_delete(store, tmp_path):
    here, key = str(tmp_path), KEY | {"project_key": sdk.project_key_for_directory(tmp_path)}
    await store.append(key, turn("Any tea?"))
    await store.append(SUB | key, turn("Count it", isSidechain=True, agentId="a1"))
    await sdk.rename_session_via_store(store, SESSION, "Tea", here)
    await sdk.tag_session_via_store(store, SESSION, "stock", here)
    [info] = await sdk.list_sessions_from_store(store, here)
    assert (info.summary, info.tag, info.first_prompt) == ("Tea", "stock", "Any tea?")
    assert await sdk.list_subagents_from_store(store, SESSION, here) == ["a1"]
    assert len(await sdk.get_subagent_messages_from_store(store, SESSION, "a1", here)) == 2
    fork = await sdk.fork_session_via_store(store, SESSION, here)
    await sdk.delete_session_via_store(store, SESSION, here)
    [info] = await sdk.list_sessions_from_store(store, here)
    assert info.session_id == fork.session_id
    messages = await sdk.get_session_messages_from_store(store, fork.session_id, here)
    assert [message.type for message in messages] == ["user", "assistant"]


async def test_the_sdks_retry_of_a_batch_that_landed_doubles_nothing(store, lose_a_reply):
    batcher = TranscriptMirrorBatcher(store, "/projects", on_error=None)
    lines = [{"type": "tag", "tag": "a"}, *turn("one"), {"type": "tag", "tag": "a"}]
    lose_a_reply()
    batcher.enqueue(f"/projects/shop/{SESSION}.jsonl", lines)
    await batcher.flush()
    assert await store.load(KEY) == lines


async def test_a_line_without_a_uuid_that_is_meant_again_is_stored_again(store, lose_a_reply):
    first = [{"type": "tag", "tag": "a"}]
    lose_a_reply()
    with pytest.raises(s3store.OutcomeUnknownError):
        await store.append(KEY, first)
    for lines in [{"type": "tag", "tag": "a"}], first, first:  # Only the second is the retry.
        await store.append(KEY, lines)
    assert await store.load(KEY) == first * 3


async def test_a_known_uuid_replaces_in_place_and_leaves_the_summary(store):
    old, new = ({"type": "custom-title", "uuid": title, "customTitle": title} for title in "ab")
    for line in old, new, old | {"seen": True}:
        await store.append(KEY, [line])
    await store.append(SUB, [old])
    assert await store.load(KEY) == [old | {"seen": True}, new]
    [summary] = await store.list_session_summaries("shop")
    assert summary["data"]["custom_title"] == "b"


async def test_appends_that_overlap_keep_the_order_of_their_calls(store):
    lines = [{"type": "x", "n": n} for n in range(40)]
    await asyncio.gather(*(store.append(KEY, [line]) for line in lines))
    assert await store.load(KEY) == lines


async def test_any_text_is_a_project_a_session_a_subpath_or_a_uuid(store):
    texts = ["a", "A", "a/b", "..", "sub/", "é \0\ud83d", "x" * 5000, "x" * 5001, "sha256:"]
    for text in ["", *texts]:
        key = {"project_key": text, "session_id": text}
        lines = [{"type": "x", "uuid": uuid} for uuid in texts]
        await store.append(key, lines)
        for subpath in texts:
            await store.append(key | {"subpath": subpath}, [{"type": subpath}])
        assert await store.load(key) == lines
        assert await store.load(key | {"subpath": "a"}) == [{"type": "a"}]
        assert await store.list_subkeys(key) == texts
        assert [found["session_id"] for found in await store.list_sessions(text)] == [text]


async def test_bad_input_stores_nothing_and_deletes_nothing(store):
    await store.append(KEY, lines := turn("one"))
    with pytest.raises(s3store.InvalidNameError, match="subpath is empty"):
        await store.delete(KEY | {"subpath": ""})
    with pytest.raises(s3store.InvalidValueError, match="must be a dict"):
        await store.append(KEY, [*turn("two"), "three"])
    await store.delete(SUB | {"session_id": "absent"})
    assert await store.load(KEY) == lines
    assert len(store.archive.scope("shop").conversations.list()) == 1


async def test_a_session_is_read_held_and_forked_with_its_subagents(store, memory):
    await store.append(KEY, turn("Any tea?"))
    await store.append(SUB, turn("Count it", isSidechain=True, agentId="a1"))
    project = memory.scope("shop")
    said = [(message.agent, message.text) for message in project.readable(SESSION)]
    assert said[::2] == [(None, "Any tea?"), ("a1", "Count it")]
    project.retention.hold("conversation", SESSION)
    with pytest.raises(s3store.HeldError):
        await store.delete(KEY)
    project.conversations.fork(SESSION, "copy")
    assert {found["session_id"] for found in await store.list_sessions("shop")} == {SESSION, "copy"}
    assert prompts(await store.load(SUB | {"session_id": "copy"})) == ["Count it"]


async def test_search_finds_a_subagents_line(store, memory):
    pytest.importorskip("duckdb")
    await store.append(SUB, turn("Where is order 4711?")[:1])
    [hit] = memory.search('"order 4711"', fresh=True)
    assert (hit.scope, hit.id) == (("shop",), SESSION)


async def test_an_append_is_one_request_and_a_load_two_trips(wire, s3_options):
    filler = ClaudeSessionStore(s3store.open(**s3_options))
    for batch in range(5):
        await filler.append(
            KEY, [line for n in range(100) for line in turn(prose(batch * 100 + n))]
        )
    store = ClaudeSessionStore(s3store.open(**wire.options))
    store.archive._engine.prepare_to_write()
    with wire.faults(latency=0.05), wire.measure() as cost:
        assert len(await store.load(KEY)) == 1000
    assert cost.trips <= 2, cost
    lines = [*turn("one"), {"type": "tag", "tag": "a"}]
    for key in KEY, SUB, SUB, KEY:
        with wire.measure(quiet=0) as cost:
            await store.append(key, lines)
        assert cost.requests == 1, cost


@pytest.mark.slow
def test_the_example():
    assert run_example("claude_agent_sessions").splitlines()[0] == "Tea stock: 2 messages"
