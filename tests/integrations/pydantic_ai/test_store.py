import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import (
    Agent,
    BinaryImage,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
)
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationRecord,
    InMemoryConversationStore,
)

import s3store
from s3store.integrations.pydantic_ai import PydanticConversationStore, aimport_from
from tests.integrations.pydantic_ai.support import agent, chat, prompts
from tests.support.examples import run_example
from tests.support.prose import prose


@pytest.fixture
def store(memory):
    return PydanticConversationStore(memory)


def said(archive, id):
    return [message.text for message in archive.readable(id)]


async def branch(store, id, **where):
    return await store.branch(id, expected_revision=(await store.load(id)).revision, **where)


async def test_messages_come_back_equal_and_are_stored_as_the_frameworks_json(store, memory):
    picture = BinaryImage(bytes(range(256)), media_type="image/png")
    result = await agent.run(["Look \ud83d", picture], conversation_id="c")
    entries = await store.save(result)
    assert await PydanticConversationStore(memory).load("c") == result.conversation
    stored = memory.conversations.messages("c")
    assert [message.id for message in stored] == [entry.id for entry in entries]
    data = [message.data for message in stored]
    assert ModelMessagesTypeAdapter.validate_python(data) == result.all_messages()


async def test_of_two_turns_on_one_revision_the_second_conflicts_and_leaves_nothing(store, memory):
    await chat(store, "c", "one")
    first, second = [await agent.run(t, conversation=await store.load("c")) for t in "ab"]
    outcomes = await asyncio.gather(store.save(first), store.save(second), return_exceptions=True)
    [loser] = [n for n, outcome in enumerate(outcomes) if isinstance(outcome, ConversationConflict)]
    assert await chat(store, "c") == ["one", "ba"[loser]]
    assert memory.conversations.get("c").message_count == 4


async def test_one_reading_serves_only_one_write(store):
    await chat(store, "c", "one")
    record = await store.read_record("c")
    await store.write_record(replace(record, revision="a"), expected_revision=record.revision)
    with pytest.raises(ConversationConflict):
        await store.write_record(replace(record, revision="b"), expected_revision=record.revision)


async def test_a_title_between_a_read_and_its_write_stops_neither_a_save_nor_a_delete(store):
    other = PydanticConversationStore(store.archive)
    await chat(store, "c", "one")
    record = await store.read_record("c")
    await asyncio.create_task(other.update("c", title="Tea"))
    await store.write_record(replace(record, revision="a"), expected_revision=record.revision)
    assert (await store.read_record("c")).title == "Tea"
    await asyncio.create_task(other.update("c", title="Coffee"))
    with pytest.raises(ConversationConflict):
        await store.write_details("c", {}, expected_revision="a", expected={"title": "Tea"})
    await store.delete_record("c", expected_revision="a")
    assert await store.load("c") is None


async def test_a_save_between_a_read_and_a_delete_stops_the_delete(store):
    await chat(store, "c", "one")
    record = await store.read_record("c")
    await asyncio.create_task(chat(store, "c", "two"))
    with pytest.raises(ConversationConflict):
        await store.delete_record("c", expected_revision=record.revision)
    assert await chat(store, "c") == ["one", "two"]


async def test_readers_see_the_present_branch_and_the_other_can_be_taken_up_again(store, memory):
    await chat(store, "c", "one", "two")
    await store.save(await agent.run("other", conversation=await branch(store, "c", at=2)))
    assert said(memory, "c") == ["one", "re: one", "other", "re: other"]
    assert len(memory.conversations.dropped("c")) == 2
    [tip] = (await store.read_record("c")).branches
    # Another process knows only the id.
    entry = await PydanticConversationStore(memory.scope()).read_entry(tip)
    assert entry.message.text == "re: two"
    await branch(store, "c", from_entry=tip)
    assert await chat(store, "c", "three") == ["one", "two", "three"]
    assert memory.check(read_data=True).ok


async def test_a_fork_has_the_files_of_its_moment_and_outlives_its_source(store, memory):
    await chat(store, "c", "one", scope="ann")
    memory.workspaces.open("c").write("plan.md", b"early")
    await chat(store, "c", "two")
    memory.workspaces.open("c").write("plan.md", b"late")
    await store.update("c", title="Tea")
    await store.fork("c", at=2, new_conversation_id="f", scope="bob", source_scope="ann")
    with pytest.raises(ConversationConflict):
        await store.fork("c", new_conversation_id="f")
    await store.delete("c")
    assert await chat(store, "f", "three") == ["one", "three"]
    record = await store.read_record("f")
    assert (record.forked_from, record.scope, record.title) == ("c", "bob", None)
    assert memory.workspaces.open("f").read("plan.md") == b"early"


async def test_a_paused_run_resumes_also_after_its_branch_was_left(store):
    clerk = Agent("test", output_type=[str, DeferredToolRequests])
    clerk.tool_plain(name="refund", requires_approval=True)(lambda: "refunded")
    paused = await clerk.run("Refund it", conversation_id="c")
    *_, tip = await store.save(paused)
    assert (await branch(store, "c", at=0)).deferred_tool_requests is None
    await branch(store, "c", from_entry=tip.id)
    loaded = await store.load("c")
    assert loaded.deferred_tool_requests == paused.output
    answers = loaded.deferred_tool_requests.build_results(approve_all=True)
    result = await clerk.run(conversation=loaded, deferred_tool_results=answers)
    assert "refunded" in result.output and len(await store.save(result)) == 2


async def test_the_archives_own_fork_and_pop_give_conversations_that_carry_on(store, memory):
    await chat(store, "c", "one", "two")
    entries, stale = await store.load_entries("c"), await store.load("c")
    memory.conversations.fork("c", "f", at=entries[1].id)
    heads = {record.conversation_id: record.head_id for record in await store.list_conversations()}
    assert heads == {"c": entries[3].id, "f": entries[1].id}
    assert (await store.update("f", title="Fork")).forked_from == "c"
    assert await chat(store, "f", "other") == ["one", "other"]
    for entry in entries[:2]:
        memory.conversations.pop("c", entry.id)
    with pytest.raises(ConversationConflict):
        await store.save(stale)
    assert await chat(store, "c", "three") == ["two", "three"]


async def test_it_shares_an_id_with_files_but_not_with_other_messages(store, memory):
    memory.artifacts.put("files", "a.md", "A", "text/markdown")
    memory.conversations.append("other", "Hello")
    assert [await store.load(id) for id in ("files", "other", "", "x" * 600)] == [None] * 4
    assert await store.list_conversations() == []
    assert await chat(store, "files", "one") == ["one"]
    with pytest.raises(ConversationConflict, match="did not store"):
        await chat(store, "other", "one")
    with pytest.raises(s3store.InvalidNameError):
        await chat(store, "x" * 600, "one")


async def test_a_hold_and_a_lease_are_no_conflicts_that_the_framework_would_retry(store, memory):
    await chat(store, "c", "one")
    rival = PydanticConversationStore(s3store.open(memory.url))
    with memory.conversations.lease("c"), pytest.raises(s3store.LeasedError):
        await rival.update("c", title="Tea")
    memory.retention.hold("conversation", "c")
    with pytest.raises(s3store.HeldError):
        await store.delete("c")


async def test_a_title_does_not_move_a_conversation_up_the_list(store):
    source = InMemoryConversationStore()
    for id, days in ("old", 2), ("older", 3), ("new", 1), ("oldest", 4):
        time = datetime.now(UTC) - timedelta(days)
        record = ConversationRecord(conversation_id=id, head_id=None, updated_at=time)
        await source.write_record(record, expected_revision=None)
    await aimport_from(source, store.archive)  # This gives the writes those times too.
    await store.update("older", title="Tea")
    assert [r.conversation_id for r in await store.list_conversations(limit=2)] == ["new", "old"]


async def test_search_finds_a_message(store, memory):
    pytest.importorskip("duckdb")
    await chat(store, "c", "Where is order 4711?")
    assert [hit.id for hit in memory.search('"order 4711"', fresh=True)] == ["c", "c"]


async def test_a_thousand_messages_load_in_three_trips_and_a_save_is_two_requests(wire, s3_options):
    messages = []
    for n in range(500):
        messages += [ModelRequest.user_text_prompt(prose(n)), ModelResponse([TextPart(prose(-n))])]
    filler, conversation = s3store.open(**s3_options), Conversation(conversation_id="c")
    for start in range(0, 1000, 50):
        conversation.messages += messages[start : start + 50]
        await PydanticConversationStore(filler).save(conversation)
    store = PydanticConversationStore(s3store.open(**wire.options))
    store.archive._engine.prepare_to_write()
    with wire.faults(latency=0.05), wire.measure() as cost:
        loaded = await store.load("c")
    assert loaded.messages == messages and cost.trips <= 3, cost
    for text in "ab":
        result = await agent.run(text, conversation=loaded)
        with wire.measure(quiet=0) as cost:
            await store.save(result)
        assert cost.requests == 2, cost
        loaded = result.conversation
    with wire.measure(quiet=0) as cost:
        await store.branch("c", at=1002, expected_revision=loaded.revision)
    assert cost.sent < 20_000, cost
    assert prompts((await store.load("c", limit=2)).messages) == ["a"]


@pytest.mark.slow
def test_the_example():
    assert run_example("pydantic_ai_conversation").splitlines()[-1] == "fork: 2 messages"
