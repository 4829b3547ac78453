import asyncio

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai.conversation import ConversationTypeAdapter
from pydantic_ai.conversation_store import InMemoryConversationStore

import s3store
from s3store.integrations.pydantic_ai import PydanticConversationStore, aimport_from, import_from
from tests.integrations.pydantic_ai.support import agent, chat
from tests.support.importing import drill, files


def test_the_drill():
    source = InMemoryConversationStore()
    drill(
        source,
        import_from,
        lambda id, text: asyncio.run(chat(source, id, text)),
        lambda archive, id, text: asyncio.run(chat(PydanticConversationStore(archive), id, text)),
    )


async def test_branches_forks_titles_and_revisions_arrive_and_follow_the_source(memory):
    source, store = InMemoryConversationStore(), PydanticConversationStore(memory)

    async def assert_alike():
        assert (await aimport_from(source, memory)).ok
        records = await source.list_conversations()
        assert await store.list_conversations() == records
        for record in records:
            for tip in record.head_id, *record.branches:
                assert await store.read_history(tip) == await source.read_history(tip)

    await chat(source, "c", "one", "two", scope="ann")
    await source.fork("c", at=2, new_conversation_id="f")
    await source.fork("c", at=0, new_conversation_id="empty")
    await assert_alike()
    await source.branch("c", at=2, expected_revision=(await source.load("c")).revision)
    await chat(source, "c", "other")
    await source.update("f", title="Tea", metadata={"model": "small"})
    await assert_alike()
    record = await source.read_record("c")
    await source.branch("c", from_entry=record.branches[0], expected_revision=record.revision)
    await assert_alike()


async def test_a_folder_of_json_files(memory, tmp_path):
    result = await agent.run("one", conversation_id="whole")
    (tmp_path / "a.json").write_bytes(ConversationTypeAdapter.dump_json(result.conversation))
    (tmp_path / "list.json").write_bytes(result.all_messages_json())
    (tmp_path / "broken.json").write_text("{")
    (tmp_path / "other.json").write_text('{"name": "Ann"}')
    before, report = files(tmp_path), import_from(tmp_path, memory)
    assert [failure.id for failure in report.failures] == ["broken", "other"]
    assert (report.counts, files(tmp_path)) == ({"conversation": 2}, before)
    store = PydanticConversationStore(memory)
    assert (await store.load("list")).usage == (await store.load("whole")).usage == result.usage

    more = await agent.run("two", message_history=result.all_messages())
    (tmp_path / "list.json").write_bytes(more.all_messages_json())
    assert import_from(tmp_path, memory).unchanged == 1
    assert await chat(store, "list", "three") == ["one", "two", "three"]


def test_a_source_with_nothing_to_read_is_refused(memory, tmp_path):
    with pytest.raises(s3store.ConfigError, match="has no"):
        import_from(tmp_path, memory)
    with pytest.raises(s3store.InvalidValueError, match="ConversationStore"):
        import_from(object(), memory)
