import asyncio

import pytest

pytest.importorskip("google.adk")

from google.adk.cli.service_registry import get_service_registry, load_services_module
from google.adk.events import Event
from google.genai.types import Content, Part

import s3store
from s3store.integrations.adk import AdkArtifactService, AdkSessionService
from tests.integrations.adk.support import ANN, HERE, event, runner_on, say, texts
from tests.support.examples import EXAMPLES, run_example


async def test_a_runner_resumes_and_rewinds(options):
    first = await say(runner_on(s3store.open(**options)), "one")
    runner = runner_on(s3store.open(**options))
    second = await say(runner, "two")
    sessions, files = runner.session_service, runner.artifact_service
    session = await sessions.get_session(**HERE)
    assert session.state == {"notes": 2, "user:notes": 2, "app:notes": 2}
    stored = [e.model_dump() for e in session.events if e.author == "clerk"]
    assert stored == [e.model_dump() for e in first + second]

    for events, left in ((second, Part(text="one")), (first, None)):
        await runner.rewind_async(
            user_id=ANN["user_id"],
            session_id="s",
            rewind_before_invocation_id=events[0].invocation_id,
        )
        assert await files.load_artifact(**HERE, filename="my notes.txt") == left


async def test_what_is_stored_is_readable_without_adk(memory):
    sessions, files = AdkSessionService(memory), AdkArtifactService(memory)
    session = await sessions.create_session(**HERE, state={"cart": [1]})
    image = Part.from_bytes(data=b"\x89PNG", mime_type="image/png")
    await sessions.append_event(session, Event(author="user", content=Content(parts=[image])))
    await files.save_artifact(**HERE, filename="a/logo.png", artifact=image)

    scope = memory.scope("shop", "ann@example.com")
    [message] = scope.conversations.messages("s")
    assert message.data["content"]["parts"][0]["inline_data"]["data"] == b"\x89PNG"
    assert scope.conversations.get("s").metadata["state/cart"] == [1]
    logo = scope.artifacts.get("s", "a/logo.png")
    assert (logo.data, logo.content_type) == (b"\x89PNG", "image/png")

    scope.artifacts.put("s", "other.csv", b"1,2", "text/csv")
    assert await files.list_artifact_keys(**HERE) == ["a/logo.png", "other.csv"]
    other = await files.load_artifact(**HERE, filename="other.csv")
    assert other == Part.from_bytes(data=b"1,2", mime_type="text/csv")


async def test_half_an_emoji_comes_back(memory):
    sessions, files, text = AdkSessionService(memory), AdkArtifactService(memory), "a\ud83d"
    await sessions.append_event(await sessions.create_session(**HERE), event(text, k=text))
    await files.save_artifact(**HERE, filename="f", artifact=Part(text=text))
    session = await sessions.get_session(**HERE)
    assert (texts(session), session.state) == ([text], {"k": text})
    assert await files.load_artifact(**HERE, filename="f") == Part(text=text)


async def test_a_session_is_deleted_with_its_own_artifacts_only(memory):
    sessions, files = AdkSessionService(memory), AdkArtifactService(memory)
    for filename in ("mine", "user:ours"):
        await files.save_artifact(**HERE, filename=filename, artifact=Part(text="x"))
    assert await sessions.get_session(**HERE) is None
    assert (await sessions.list_sessions(app_name="shop")).sessions == []
    await sessions.delete_session(**HERE)
    await sessions.create_session(**HERE, state={"user:k": 1})
    assert await files.list_artifact_keys(**HERE) == ["mine", "user:ours"]
    await sessions.delete_session(**HERE)
    assert await files.list_artifact_keys(**HERE) == ["user:ours"]
    assert await sessions.get_user_state(**ANN) == {"k": 1}
    memory.scope(*ANN.values()).erase()
    assert (await files.list_artifact_keys(**HERE), await sessions.get_user_state(**ANN)) == (
        [],
        {},
    )


async def test_request_budgets(wire):
    archive = s3store.open(**wire.options)
    sessions, files = AdkSessionService(archive), AdkArtifactService(archive)
    session = await sessions.create_session(**HERE)
    with wire.measure(quiet=0) as append:
        await sessions.append_event(session, event(k=1))
        await sessions.append_events(session, [event(k=n) for n in range(20)])
    with wire.measure(quiet=0) as save:
        for n in range(3):
            assert await files.save_artifact(**HERE, filename="f", artifact=Part(text=str(n))) == n
    with wire.measure() as load:
        assert await files.load_artifact(**HERE, filename="f") == Part(text="2")
    cold = AdkSessionService(s3store.open(**wire.options))
    with wire.measure(quiet=0.5) as get:
        assert len((await cold.get_session(**HERE)).events) == 21
    assert (append.requests, save.requests, load.trips) == (2, 6, 1)
    assert (get.requests, get.trips) == (3, 1)


async def test_dropped_replies_lose_and_double_nothing_and_the_loop_runs(wire):
    runner, loop = runner_on(s3store.open(**wire.options)), asyncio.get_running_loop()
    ticks = []

    def tick(request):
        ticks.append(asyncio.run_coroutine_threadsafe(asyncio.sleep(0, True), loop).result(9))

    with wire.faults(rule=tick):
        await say(runner, "0")
    assert len(ticks) == len(wire.log)
    with wire.faults(drop=0.1):
        for n in range(1, 10):
            await say(runner, str(n))
    assert any(request.status == 0 for request in wire.log)
    fresh = runner_on(s3store.open(**wire.options))
    session = await fresh.session_service.get_session(**HERE)
    assert texts(session) == [text for n in range(10) for text in (str(n), None, None, "noted")]
    assert session.state == {"notes": 10, "user:notes": 10, "app:notes": 10}
    versions = await fresh.artifact_service.list_versions(**HERE, filename="my notes.txt")
    assert versions == [*range(10)]


async def test_an_outage_is_never_nothing(wire):
    archive = s3store.open(**wire.options, timeout=0.2)
    sessions, files = AdkSessionService(archive), AdkArtifactService(archive)
    with wire.faults(errors={503: 1}):
        errors = await asyncio.gather(
            sessions.get_session(**HERE),
            sessions.list_sessions(app_name="shop"),
            sessions.delete_session(**HERE),
            files.load_artifact(**HERE, filename="f"),
            files.list_versions(**HERE, filename="f"),
            files.list_artifact_keys(**HERE),
            return_exceptions=True,
        )
    assert {type(error) for error in errors} == {s3store.UnavailableError}


def test_the_manuals_services_yaml_builds_both_services(tmp_path, monkeypatch):
    manual = (EXAMPLES.parent / "docs/integrations/adk.md").read_text()
    (tmp_path / "services.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    monkeypatch.setattr("google.adk.cli.service_registry._service_registry_instance", None)
    monkeypatch.syspath_prepend(tmp_path)
    load_services_module(str(tmp_path))
    registry, url = get_service_registry(), "s3://bucket/agents"
    sessions = registry.create_session_service(url, agents_dir=str(tmp_path))
    files = registry.create_artifact_service(url, agents_dir=str(tmp_path))
    assert (type(sessions), type(files)) == (AdkSessionService, AdkArtifactService)
    assert sessions.archive.url == files.archive.url == url


@pytest.mark.slow
def test_the_example_runs(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    printed = run_example("adk_services")
    assert printed.endswith("2 runs recorded\n")
    assert "state {'user:notes': 2}, versions [0, 1]" in printed


@pytest.mark.parametrize("service", [AdkSessionService, AdkArtifactService])
def test_the_archive_defaults_to_the_settings(service, tmp_path, monkeypatch):
    monkeypatch.setenv("S3STORE_URL", str(tmp_path))
    assert service().archive.url == str(tmp_path)
