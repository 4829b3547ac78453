import asyncio
import sqlite3
from contextlib import closing

import pytest

pytest.importorskip("agents")

from agents import Agent, RunConfig, Runner, SQLiteSession
from agents.testing import ScriptedModel, assistant_message

from s3store.integrations.openai_agents import OpenAISession, aimport_from, import_from
from tests.support.importing import drill, files

ITEMS = [{"role": "user", "content": text} for text in "abc"]


async def turn(session, text):
    agent = Agent(name="a", model=(model := ScriptedModel([[assistant_message("ok")]])))
    await Runner.run(agent, text, session=session, run_config=RunConfig(tracing_disabled=True))
    return [item["content"] for item in model.last_call.input if item["role"] == "user"]


def new(archive, id, text):
    return asyncio.run(turn(OpenAISession(archive, id), text))


def test_the_drill_from_a_sqlite_file(tmp_path):
    def old(id, text):
        with closing(SQLiteSession(id, tmp_path / "old.db")) as session:
            return asyncio.run(turn(session, text))

    def reading_only(source, archive, **options):
        before = files(tmp_path)
        report = import_from(source, archive, **options)
        assert files(tmp_path) == before
        return report

    drill(tmp_path / "old.db", reading_only, old, new)


def test_the_drill_from_postgres_with_only_the_right_to_read(database):
    from agents.extensions.memory import SQLAlchemySession

    async def old(id, text):
        url = database.url.replace("postgresql", "postgresql+psycopg")
        session = SQLAlchemySession.from_url(id, url=url, create_tables=True)
        try:
            return await turn(session, text)
        finally:
            await session.engine.dispose()

    drill(database.reader, import_from, lambda *args: asyncio.run(old(*args)), new)


async def test_items_outside_the_window_come_with_their_times(tmp_path, memory):
    with closing(SQLiteSession("s", tmp_path / "old.db", session_settings={"limit": 1})) as old:
        await old.add_items(ITEMS)
        with closing(sqlite3.connect(tmp_path / "old.db")) as connection, connection:
            connection.execute("UPDATE agent_messages SET created_at = (2000 + id) || '-01-01'")
        assert (await aimport_from([old], memory)).ok
    found = [(m.data, m.created_at.year) for m in memory.conversations.messages("s")]
    assert found == [*zip(ITEMS, (2001, 2002, 2003), strict=True)]


async def test_an_item_that_the_source_pops_leaves_the_session_and_stays_readable(memory):
    await (old := SQLiteSession("s")).add_items(ITEMS)
    await aimport_from(old, memory)
    await old.pop_item()
    assert (await aimport_from(old, memory)).counts == {"conversation": 1}
    assert await OpenAISession(memory, "s").get_items() == ITEMS[:2]
    assert ITEMS[2] in [message.data for message in memory.conversations.dropped("s")]


async def test_an_encrypted_session_stays_encrypted(memory):
    pytest.importorskip("cryptography")
    from agents.extensions.memory import EncryptedSession

    await (old := EncryptedSession("s", SQLiteSession("s"), "key")).add_items(ITEMS)
    await aimport_from(old, memory)
    assert "content" not in memory.conversations.messages("s")[0].data
    assert await EncryptedSession("s", OpenAISession(memory, "s"), "key").get_items() == ITEMS
