import asyncio
import copy
import random
import runpy
import threading
from datetime import UTC, datetime

import pytest

pytest.importorskip("google.adk")

from fastapi.openapi.models import APIKey
from google.adk.agents import LlmAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.artifacts.artifact_util import get_artifact_uri
from google.adk.auth import AuthConfig
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.input_validation_error import InputValidationError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.models import BaseLlm, LlmResponse
from google.adk.platform import time as adk_time
from google.adk.runners import Runner
from google.adk.sessions import BufferedSessionService, InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.genai import types
from google.genai.types import Content, Part

import s3store
from s3store.integrations.adk import AdkArtifactService, AdkSessionService
from tests.support.buckets import in_forks
from tests.support.examples import EXAMPLES
from tests.support.proxy import Reply

ANN = {"app_name": "shop", "user_id": "ann@example.com"}
HERE = ANN | {"session_id": "s"}


class Noter(BaseLlm):
    """Passes each prompt to the tool `note`, and then says so."""

    model: str = "fake"

    async def generate_content_async(self, llm_request, stream=False):
        text = llm_request.contents[-1].parts[0].text
        call = Part.from_function_call(name="note", args={"text": text})
        yield LlmResponse(
            content=Content(role="model", parts=[call if text else Part(text="noted")]),
            finish_reason=types.FinishReason.STOP,
            usage_metadata=types.GenerateContentResponseUsageMetadata(total_token_count=1),
        )


async def note(text: str, tool_context) -> dict:
    """Keep a note."""
    for key in ("notes", "user:notes", "app:notes", "temp:notes"):
        tool_context.state[key] = tool_context.state.get(key, 0) + 1
    return {"version": await tool_context.save_artifact("my notes.txt", Part(text=text))}


def runner_on(archive):
    return Runner(
        app_name="shop",
        agent=LlmAgent(name="clerk", model=Noter(), tools=[note]),
        session_service=AdkSessionService(archive),
        artifact_service=AdkArtifactService(archive),
        auto_create_session=True,
    )


async def say(runner, text):
    message = Content(role="user", parts=[Part(text=text)])
    events = runner.run_async(user_id=ANN["user_id"], session_id="s", new_message=message)
    return [event async for event in events]


def event(text="hi", **delta):
    content = Content(role="user", parts=[Part(text=text)])
    return Event(author="user", content=content, actions=EventActions(state_delta=delta))


def texts(session):
    return [event.content.parts[0].text for event in session.events]


async def outcome(call):
    try:
        return await call
    except (AlreadyExistsError, SessionNotFoundError, InputValidationError) as error:
        return type(error)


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


VALUES = [
    None,
    0,
    "é\x00",
    [1, {"a": None}],
    (1, 2),
    b"\xff",
    2**70,
    datetime(2026, 1, 2, tzinfo=UTC),
]
KEYS = ["k", "", "last_update_time", "state/k", "app:k", "app:", "user:k", "user:app:k", "temp:k"]
PARTS = [
    Part(text=""),
    Part(text="é\r\n\x00", thought=True, thought_signature=b"\xff\x00"),
    Part.from_bytes(data=b"\x00\xff", mime_type="image/png"),
    Part.from_bytes(data=b"", mime_type="text/plain"),
    Part.from_bytes(data=b"", mime_type="application/octet-stream"),
    Part.from_bytes(data=b"QUJD", mime_type="tëxt\nplain"),
    Part(inline_data=types.Blob(data=b"x", display_name="X"), text="both"),
    Part(inline_data=types.Blob(mime_type="image/png")),
    Part.from_uri(file_uri="gs://bucket/a", mime_type="video/mp4"),
    Part.from_function_response(name="f", response={"none": None, "bytes": b"\xfe"}),
    Part(executable_code=types.ExecutableCode(code="1", language=types.Language.PYTHON)),
    Part(),
]


def plain(answer):
    return answer.model_dump() if hasattr(answer, "model_dump") else answer


@pytest.mark.parametrize("seed", range(6))
async def test_sessions_answer_as_adks_in_memory_service(memory, seed):
    rng, services = random.Random(seed), (AdkSessionService(memory), InMemorySessionService())
    adk_time.set_time_provider(lambda: now)  # For this task only.
    appended = 0
    for step in range(200):
        now = rng.randrange(50) + 0.1234567891
        user = {"app_name": rng.choice(["a", "a", "a/b"]), "user_id": rng.choice(["u", "u", "U ü"])}
        where = user | {"session_id": rng.choice(["s", " s ", "user", "../t"])}
        state = {key: rng.choice(VALUES) for key in rng.sample(KEYS, rng.randrange(4))}
        config = GetSessionConfig(
            num_recent_events=rng.choice([None, 0, 1, 3]), after_timestamp=rng.choice([None, 25])
        )
        name, arguments = rng.choices(
            [
                ("create_session", where | {"state": state}),
                ("get_session", where | {"config": rng.choice([None, config])}),
                ("list_sessions", user | rng.choice([{}, {"user_id": None}])),
                ("delete_session", where),
                ("get_user_state", user),
                ("append_events", where),
            ],
            weights=[3, 5, 2, 1, 1, 8],
        )[0]
        events = [
            Event(
                id=rng.choice(["same", f"{step}.{n}"]),
                invocation_id=f"{step}.{n}",
                content=Content(parts=rng.sample(PARTS, 2)),
                partial=rng.random() < 0.1,
                long_running_tool_ids=rng.choice([None, {"x", "y"}]),
                actions=EventActions(state_delta=state, artifact_delta={"f": n}),
            )
            for n in range(rng.randrange(1, 3))
        ]
        again, answers = rng.random() < 0.2, []
        for service in services:
            if name != "append_events":
                answers.append(plain(await outcome(getattr(service, name)(**arguments))))
                continue
            session = await service.get_session(**where) or Session(id="none", **user)
            mine = copy.deepcopy(events)
            result = await outcome(service.append_events(session, mine))
            if again:
                await outcome(service.append_event(session, mine[0]))
            answers.append((result, plain(session)))
            appended += result == mine
        assert answers[0] == answers[1], (step, name, arguments)
    assert appended > 20


FILENAMES = [
    "a",
    "a",
    "A",
    "a/b",
    "../a",
    "my résumé?.pdf",
    "",
    ".",
    "_/x",
    "x" * 700,
    "user:a",
    "user:user:a",
    "user:",
]


@pytest.mark.parametrize("seed", range(6))
async def test_artifacts_answer_as_adks_in_memory_service(memory, seed):
    rng, services = random.Random(seed), (AdkArtifactService(memory), InMemoryArtifactService())
    filenames = [*rng.sample(FILENAMES, 4), "user:a"]

    def comparable(answer):
        if isinstance(answer, list):
            return [*map(comparable, answer)]
        if hasattr(answer, "canonical_uri"):
            uri = answer.canonical_uri.partition("://")[2]
            return answer.version, answer.mime_type, answer.custom_metadata, uri
        return answer

    for step in range(500):
        where = {
            "app_name": "a",
            "user_id": rng.choice(["u"] * 8 + ["u/v", "../u"]),
            "session_id": rng.choice(["s"] * 5 + [None, None, "files", ""]),
        }
        file = where | {"filename": rng.choice(filenames)}
        version = {"version": rng.choice([None, None, -1, 0, 1, 2, 99])}
        uri = get_artifact_uri(
            "a", "u", rng.choice(filenames), rng.randrange(2), rng.choice(["s", None])
        )
        references = [
            Part(file_data=types.FileData(file_uri=u)) for u in (uri, uri, "artifact://x")
        ]
        saved = {
            "artifact": rng.choice([*PARTS, *references, {"inlineData": {"data": "QUJD"}}]),
            "custom_metadata": rng.choice([None, {"k": rng.choice(VALUES)}]),
        }
        name, arguments = rng.choices(
            [
                ("save_artifact", file | saved),
                ("load_artifact", file | version),
                ("get_artifact_version", file | version),
                ("list_versions", file),
                ("list_artifact_versions", file),
                ("list_artifact_keys", where),
                ("delete_artifact", file),
            ],
            weights=[8, 8, 2, 1, 1, 2, 1],
        )[0]
        ours, theirs = [await outcome(getattr(service, name)(**arguments)) for service in services]
        assert comparable(ours) == comparable(theirs), (step, name, arguments)


async def test_a_reference_to_itself_is_an_error(memory):
    files = AdkArtifactService(memory)
    uri = get_artifact_uri("shop", ANN["user_id"], "loop", 0, "s")
    await files.save_artifact(**HERE, filename="loop", artifact={"fileData": {"fileUri": uri}})
    with pytest.raises(InputValidationError, match="recursion"):
        await files.load_artifact(**HERE, filename="loop")


async def test_half_an_emoji_comes_back(memory):
    sessions, files, text = AdkSessionService(memory), AdkArtifactService(memory), "a\ud83d"
    await sessions.append_event(await sessions.create_session(**HERE), event(text, k=text))
    await files.save_artifact(**HERE, filename="f", artifact=Part(text=text))
    session = await sessions.get_session(**HERE)
    assert (texts(session), session.state) == ([text], {"k": text})
    assert await files.load_artifact(**HERE, filename="f") == Part(text=text)


async def test_an_events_nested_models_come_back_equal(memory):
    sessions, summary = AdkSessionService(memory), Content(parts=[Part(text="so far")])
    actions = EventActions(
        requested_auth_configs={"c": AuthConfig(auth_scheme=APIKey(name="k", **{"in": "header"}))},
        requested_tool_confirmations={"c": ToolConfirmation(hint="sure?", payload={"a": None})},
        compaction=EventCompaction(start_timestamp=1, end_timestamp=2, compacted_content=summary),
        agent_state={"step": None},
        route=["a", 1],
    )
    rich = Event(author="clerk", actions=actions, output={"a": (1, b"\xff")}, branch="a.b")
    await sessions.append_event(await sessions.create_session(**HERE), rich)
    assert (await sessions.get_session(**HERE)).events == [rich]


async def test_it_serves_adks_buffered_service(memory):
    sessions = BufferedSessionService(AdkSessionService(memory))
    session = await sessions.create_session(**HERE)
    for n in range(10):
        await sessions.append_event(session, event(str(n), k=n))
        if n % 4 == 1:
            await sessions.flush()
    stored = await AdkSessionService(memory).get_session(**HERE)
    assert (texts(stored), stored.state) == ([*map(str, range(10))], {"k": 9})


async def test_a_stale_session_is_refused_and_changes_nothing(memory):
    sessions = AdkSessionService(memory)
    ahead = await sessions.create_session(**HERE)
    behind = await sessions.get_session(**HERE)
    from_json = Session.model_validate_json(behind.model_dump_json())
    await sessions.append_event(ahead, event("first"))
    await AdkArtifactService(memory).save_artifact(**HERE, filename="f", artifact=Part(text=""))
    for stale in (behind, from_json):
        with pytest.raises(StaleSessionError):
            await sessions.append_event(
                stale, event(**{"k": 1, "user:k": 1, "app:k": 1, "temp:k": 1})
            )
        assert (stale.events, stale.state) == ([], {})
    await sessions.append_event(ahead, event("second"))
    await sessions.append_event(
        Session.model_validate_json(ahead.model_dump_json()), event("third")
    )
    stored = await sessions.get_session(**HERE)
    assert (texts(stored), stored.state) == (["first", "second", "third"], {})

    await sessions.delete_session(**HERE)
    with pytest.raises(SessionNotFoundError):
        await sessions.append_event(stored, event())
    await sessions.create_session(**HERE)
    with pytest.raises(StaleSessionError):
        await sessions.append_event(behind, event())


async def test_tasks_that_share_a_session_object_all_land(memory):
    sessions = AdkSessionService(memory)
    session = await sessions.create_session(**HERE)
    await asyncio.gather(*(sessions.append_event(session, event(str(n))) for n in range(20)))
    assert texts(await sessions.get_session(**HERE)) == texts(session) == [*map(str, range(20))]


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


async def test_a_cancelled_append_leaves_the_session_usable(wire):
    sessions = AdkSessionService(s3store.open(**wire.options))
    session = await sessions.create_session(**HERE)
    loop, arrived, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def hold(request):
        loop.call_soon_threadsafe(arrived.set)
        release.wait(20)

    with wire.faults(rule=hold):
        task = asyncio.create_task(sessions.append_event(session, event("cancelled")))
        await arrived.wait()
        task.cancel()
        await asyncio.wait([task])
        release.set()
    await sessions.append_event(session, event("next"))
    assert texts(await sessions.get_session(**HERE)) == texts(session) == ["cancelled", "next"]


async def test_an_append_whose_shared_state_failed_can_be_repeated(wire):
    sessions = AdkSessionService(s3store.open(**wire.options))
    session, mixed = await sessions.create_session(**HERE), event(**{"k": 1, "user:k": 2})
    with (
        wire.faults(rule=lambda r: Reply(403, "AccessDenied") if "adk-state" in r.path else None),
        pytest.raises(s3store.OutcomeUnknownError, match="The event was stored"),
    ):
        await sessions.append_event(session, mixed)
    await sessions.append_event(session, mixed)
    stored = await sessions.get_session(**HERE)
    assert (stored.events, stored.state) == ([mixed], {"k": 1, "user:k": 2})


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


def test_20_racing_saves_get_20_versions(shared_options):
    async def work(n):
        archive = s3store.open(**shared_options)
        files, bodies = AdkArtifactService(archive), [f"{n}.{k}" for k in range(10)]
        saves = (files.save_artifact(**HERE, filename="f", artifact=Part(text=b)) for b in bodies)
        archive.stores.open("told").update(zip(bodies, await asyncio.gather(*saves), strict=True))

    assert in_forks(2, lambda n: asyncio.run(work(n))) == [0, 0]
    archive = s3store.open(**shared_options)
    told = dict(archive.stores.open("told").items())
    assert sorted(told.values()) == [*range(20)]
    for body, version in told.items():
        load = AdkArtifactService(archive).load_artifact(**HERE, filename="f", version=version)
        assert asyncio.run(load) == Part(text=body)


def test_two_processes_land_or_are_told_they_are_stale(shared_options):
    def service():
        return AdkSessionService(s3store.open(**shared_options))

    async def work(n):
        sessions, done = service(), 0
        while done < 12:
            session = await sessions.get_session(**HERE)
            try:
                await sessions.append_event(session, event(f"{n}.{done}", n=session.state["n"] + 1))
                done += 1
            except StaleSessionError:
                pass

    asyncio.run(service().create_session(**HERE, state={"n": 0}))
    assert in_forks(2, lambda n: asyncio.run(work(n))) == [0, 0]
    session = asyncio.run(service().get_session(**HERE))
    assert session.state == {"n": 24}
    assert sorted(texts(session)) == sorted(f"{n}.{k}" for n in range(2) for k in range(12))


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


def test_the_example_runs(capsys):
    runpy.run_path(str(EXAMPLES / "adk_services.py"), run_name="__main__")
    assert "state {'user:notes': 2}, versions [0, 1]" in capsys.readouterr().out


@pytest.mark.parametrize("service", [AdkSessionService, AdkArtifactService])
def test_the_archive_defaults_to_the_settings(service, tmp_path, monkeypatch):
    monkeypatch.setenv("S3STORE_URL", str(tmp_path))
    assert service().archive.url == str(tmp_path)
