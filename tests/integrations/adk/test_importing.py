import asyncio

import pytest

pytest.importorskip("google.adk")

from google.adk.agents import LlmAgent
from google.adk.artifacts import FileArtifactService, InMemoryArtifactService
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part

from s3store import InvalidValueError
from s3store.integrations.adk import (
    AdkArtifactService,
    AdkSessionService,
    aimport_from,
    import_from,
)
from tests.integrations.adk.support import ANN, HERE, Noter, event, note
from tests.support.importing import drill, files


async def turn(sessions, artifacts, id, text):
    """Each turn adds a version to a file, and counts itself in the session's state."""

    async def keep(text: str, tool_context) -> dict:
        """Keep a note."""
        tool_context.state["notes"] = tool_context.state.get("notes", 0) + 1
        return {"version": await tool_context.save_artifact("my notes.txt", Part(text=text))}

    keep.__name__ = note.__name__
    services = {"session_service": sessions, "artifact_service": artifacts}
    agent = LlmAgent(name="clerk", model=Noter(), tools=[keep])
    runner = Runner(app_name="shop", agent=agent, auto_create_session=True, **services)
    message, where = Content(role="user", parts=[Part(text=text)]), ANN | {"session_id": id}
    async for _ in runner.run_async(user_id=ANN["user_id"], session_id=id, new_message=message):
        pass
    session = await sessions.get_session(**where)
    said = [e.content.parts[0].text for e in session.events if e.author == "user"]
    assert session.state["notes"] == len(said)
    file = where | {"filename": "my notes.txt"}
    versions = await artifacts.list_versions(**file)
    assert [(await artifacts.load_artifact(**file, version=n)).text for n in versions] == said
    return said


def new(archive, id, text):
    return asyncio.run(turn(AdkSessionService(archive), AdkArtifactService(archive), id, text))


def chats(archive):
    return archive.scope(*ANN.values()).conversations


def test_the_drill_from_the_folder_of_adk_web(tmp_path):
    artifacts = FileArtifactService(tmp_path / ".adk/artifacts")

    def old(id, text):
        sessions = SqliteSessionService(str(tmp_path / ".adk/session.db"))
        return asyncio.run(turn(sessions, artifacts, id, text))

    def reading_only(source, archive, **options):
        before = files(tmp_path)
        report = import_from(source, archive, **options)
        assert files(tmp_path) == before
        return report

    drill(tmp_path, reading_only, old, new, chats)


@pytest.mark.parametrize("where", ["sqlite", "postgres"])
async def test_a_database_service_is_read_by_its_url(where, request, tmp_path, memory):
    pytest.importorskip("sqlalchemy")
    from google.adk.sessions import DatabaseSessionService

    url = typed = f"sqlite+aiosqlite:///{tmp_path}/old.db"
    if where == "postgres":
        database = request.getfixturevalue("database")
        url, typed = database.url.replace("postgresql", "postgresql+psycopg"), database.reader
    old = DatabaseSessionService(url)
    session = await old.create_session(**HERE, state={"own": 1, "user:a": 2, "app:b": 3})
    await old.append_event(session, event("hi", own=4))
    assert (await aimport_from(typed, memory)).failures == []
    theirs, ours = (
        await old.get_session(**HERE),
        await AdkSessionService(memory).get_session(**HERE),
    )
    assert ours.model_dump() == theirs.model_dump()
    assert (await aimport_from(old, memory)).unchanged == 3
    await old.close()


async def test_shared_state_merges_key_by_key(memory):
    old, ours = InMemorySessionService(), AdkSessionService(memory)
    session = await old.create_session(**HERE, state={"user:both": 1, "user:grows": 1, "app:a": 1})
    gone = await old.create_session(app_name="shop", user_id="bob", state={"user:only": None})
    await old.delete_session(app_name="shop", user_id="bob", session_id=gone.id)
    await aimport_from(old, memory)
    assert await ours.get_user_state(app_name="shop", user_id="bob") == {"only": None}
    await ours.create_session(**ANN, state={"user:both": "here"})
    await old.append_event(session, event(**{"user:both": 2, "user:grows": 2}))
    [failure] = (await aimport_from(old, memory)).failures
    assert (failure.scope, failure.kind) == ((*ANN.values(),), "reserved")
    state = (await ours.get_session(**HERE)).state
    assert state == {"user:both": "here", "user:grows": 2, "app:a": 1}


@pytest.mark.parametrize("in_sql", [False, True])
async def test_the_state_of_an_app_outlasts_its_last_session(in_sql, tmp_path, memory):
    old = SqliteSessionService(str(tmp_path / "old.db")) if in_sql else InMemorySessionService()
    await old.create_session(**HERE, state={"app:prices": [1, 2]})
    await old.delete_session(**HERE)
    assert (await aimport_from(old, memory)).ok
    assert (await AdkSessionService(memory).create_session(**HERE)).state == {"app:prices": [1, 2]}


async def test_a_session_without_events_goes_on_here(memory):
    old, ours = InMemorySessionService(), AdkSessionService(memory)
    await old.create_session(**HERE, state={"own": 1})
    await aimport_from(old, memory)
    await ours.append_event(await ours.get_session(**HERE), event())
    again = await aimport_from(old, memory)
    assert (again.failures, again.unchanged) == ([], 1)


async def test_an_erased_user_stays_erased(memory):
    old = InMemorySessionService()
    await old.create_session(**HERE, state={"user:name": "Ann"})
    await aimport_from(old, memory)
    memory.scope(*ANN.values()).erase()
    assert (await aimport_from(old, memory)).deleted == 2
    assert memory.scope("shop").scopes() == []


async def test_files_keep_their_versions_times_and_metadata(memory):
    sessions, old, ours = (
        InMemorySessionService(),
        InMemoryArtifactService(),
        AdkArtifactService(memory),
    )
    await sessions.create_session(**HERE)
    picture = Part.from_bytes(data=b"\x89PNG", mime_type="image/png")

    async def same(filename):
        file = HERE | {"filename": filename}
        theirs, mine = [await service.list_artifact_versions(**file) for service in (old, ours)]
        assert [v.create_time for v in mine] == pytest.approx(
            [v.create_time for v in theirs], abs=1e-5
        )
        assert [v.custom_metadata for v in mine] == [v.custom_metadata for v in theirs]
        for n in range(len(theirs)):
            assert await ours.load_artifact(**file, version=n) == await old.load_artifact(
                **file, version=n
            )

    for filename in ("a.png", "user:b.png"):
        for part in (picture, Part(text="two")):
            await old.save_artifact(
                **HERE, filename=filename, artifact=part, custom_metadata={"k": 1}
            )
        assert (await aimport_from(sessions, memory, artifacts=old)).ok
        await same(filename)
    await old.delete_artifact(**HERE, filename="a.png")
    await old.save_artifact(**HERE, filename="a.png", artifact=Part(text="anew"))
    assert (await aimport_from(sessions, memory, artifacts=old)).ok
    await same("a.png")


async def test_a_service_that_cannot_list_its_apps_needs_them_named(memory):
    await (old := AdkSessionService("memory://")).create_session(**HERE, state={"user:a": 1})
    with pytest.raises(InvalidValueError, match="apps="):
        await aimport_from(old, memory)
    assert (await aimport_from(old, memory, apps=["shop"])).counts == {
        "conversation": 1,
        "reserved": 1,
    }
