import asyncio
import contextvars
import copy
import gc
import random
import threading
import time

import pytest

pytest.importorskip("google.adk")

from fastapi.openapi.models import APIKey
from google.adk.auth import AuthConfig
from google.adk.errors import StaleSessionError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.platform import time as adk_time
from google.adk.sessions import BufferedSessionService, InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.genai.types import Content, Part
from pydantic_core import to_jsonable_python

import s3store
from s3store.integrations.adk import AdkArtifactService, AdkSessionService
from tests.integrations.adk.support import (
    ANN,
    HERE,
    PARTS,
    VALUES,
    event,
    outcome,
    texts,
)
from tests.support.buckets import in_forks
from tests.support.proxy import Reply

KEYS = ["k", "", "last_update_time", "state/k", "app:k", "app:", "user:k", "user:app:k", "temp:k"]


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


# With no NUL, at which SQLite cuts a text short.
JSON_VALUES = [None, 0, True, 1.0, "", "é", [], [1, {"a": None}], {}, {"a": {"b": None}}]
ODD_KEYS = [*KEYS, "a.b", '"', "shared/user:k", "user:", "user:\n", "é" * 300]


def sqlite_service():
    return SqliteSessionService("")


def database_service():
    pytest.importorskip("sqlalchemy")
    from google.adk.sessions import DatabaseSessionService

    return DatabaseSessionService("sqlite+aiosqlite:///:memory:")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("reference", "tick", "padded"),
    # `DatabaseSessionService` rounds times to a microsecond, and alone keeps spaces around an id.
    [(sqlite_service, 1.234567e-6, " s "), (database_service, 1 / 64, "s s")],
    ids=["sqlite", "database"],
)
async def test_sessions_answer_as_adks_database_services(memory, reference, tick, padded, seed):
    rng, services = random.Random(seed), (AdkSessionService(memory), reference())
    adk_time.set_time_provider(lambda: now)  # For this task only.
    held, refusals, now = [], 0, tick
    try:
        for step in range(200):
            now += rng.choice([1, tick])  # These services order and guard by time.
            user = {"app_name": rng.choice("aaab"), "user_id": rng.choice([*"uuuu", "U ü/..", " "])}
            where = user | {"session_id": rng.choice([*"sssS", padded, "user", "../t"])}
            state = {k: rng.choice(JSON_VALUES) for k in rng.sample(ODD_KEYS, rng.randrange(4))}
            config = GetSessionConfig(
                num_recent_events=rng.choice([None, 0, 1, 3]),
                after_timestamp=rng.choice([None, 0, now - 20, now]),
            )
            absent = {"session_id": rng.choice(["", " ", "x" * 2000, "\x00"])}
            nobody = {rng.choice(["app_name", "user_id"]): rng.choice(["", "x" * 2000])}
            name, arguments = rng.choices(
                [
                    ("create_session", where | {"state": rng.choice([state, None])}),
                    ("get_session", where | {"config": rng.choice([None, config])}),
                    ("list_sessions", user | rng.choice([{}, {"user_id": None}])),
                    ("delete_session", where),
                    ("get_user_state", user),
                    (
                        rng.choice(["get_session", "delete_session"]),
                        where | rng.choice([absent, nobody]),
                    ),
                    (rng.choice(["list_sessions", "get_user_state"]), user | nobody),
                    ("append_events", None),
                ],
                weights=[3, 6, 2, 0.5, 1, 1, 1, 8],
            )[0]
            if name != "append_events":
                answers = [await outcome(getattr(s, name)(**arguments)) for s in services]
                held += [answers] if isinstance(answers[1], Session) else []
            elif held:
                pair = rng.choice(held[-3:])
                events = [
                    Event(
                        id=f"{step}.{n}",  # `DatabaseSessionService` breaks a tie in time by id.
                        author=rng.choice(["", "user"]),
                        content=rng.choice(
                            [None, Content(), Content(parts=rng.sample(PARTS[:9], 2))]
                        ),
                        partial=rng.choice([None, None, False, True]),
                        error_code=rng.choice([None, ""]),
                        custom_metadata=rng.choice([None, {}, {"k": rng.choice(JSON_VALUES)}]),
                        actions=EventActions(state_delta=state),
                    )
                    for n in range(rng.randrange(3))
                ]
                before = copy.deepcopy(pair[1].state)
                answers = [
                    (await outcome(service.append_events(session, copy.deepcopy(events))), session)
                    for service, session in zip(services, pair, strict=True)
                ]
                refusals += answers[0][0] is StaleSessionError
                if isinstance(answers[1][0], type):
                    # `DatabaseSessionService` keeps the `temp:` state of an event that it refuses.
                    pair[1].state = before
            else:
                continue
            ours, theirs = (
                to_jsonable_python(a, bytes_mode="base64", fallback=repr) for a in answers
            )
            assert ours == theirs, (step, name, arguments)
    finally:
        await services[1].close()
    assert refusals


async def test_one_damaged_record_hides_no_other_session(tmp_path, caplog):
    sessions = AdkSessionService(tmp_path)
    for user, id in ("ann", "one"), ("ann", "torn"), ("bob", "two"), ("eve", "torn"):
        state = {"app:k": 1} | ({"user:k": 1} if id == "two" else {})
        await sessions.create_session(app_name="shop", user_id=user, session_id=id, state=state)
    damaged = [*tmp_path.rglob("heads/conversations/torn"), *tmp_path.rglob("bob/heads/reserved/*")]
    for head in damaged:
        head.write_bytes(b"")
    listed = await AdkSessionService(tmp_path).list_sessions(app_name="shop")
    assert [(s.id, s.state) for s in listed.sessions] == [
        (id, {"app:k": 1}) for id in ("one", "two")
    ]
    assert len(damaged) == 3
    assert all(str(head.relative_to(tmp_path)) in caplog.text for head in damaged)
    with pytest.raises(s3store.CorruptError):
        await AdkSessionService(tmp_path).get_session(
            app_name="shop", user_id="ann", session_id="torn"
        )


async def test_listing_many_users_never_keeps_the_event_loop_busy(memory):
    for n in range(600):
        memory.scope("shop", n).conversations.create("s")
    listing = asyncio.create_task(AdkSessionService(memory).list_sessions(app_name="shop"))
    longest, tasks = 0, 0
    gc.disable()  # The loop's own CPU time, unlike the wall's, does not depend on other processes.
    try:
        while not listing.done():
            before = time.thread_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.thread_time() - before)
            tasks = max(tasks, len(asyncio.all_tasks()))
    finally:
        gc.enable()
    assert len(listing.result().sessions) == 600
    assert longest < 0.05
    assert tasks < 100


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


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("then", ["again", "next"])
async def test_a_session_object_goes_on_after_an_unknown_outcome(wire, landed, then):
    sessions = AdkSessionService(s3store.open(**wire.options, timeout=0.3))
    session, unsure = await sessions.create_session(**HERE), event("unsure", k=1)
    with (
        wire.faults(rule=lambda request: Reply(500, "InternalError", forward=landed)),
        pytest.raises(s3store.OutcomeUnknownError),
    ):
        await sessions.append_event(session, unsure)
    if then == "again":
        await sessions.append_event(session, unsure)
    await sessions.append_event(session, event("next"))
    stored = await sessions.get_session(**HERE)
    assert texts(stored) == ["unsure"] * (landed or then == "again") + ["next"]
    assert (stored.events, stored.state) == (session.events, session.state)


async def test_an_old_event_delivered_again_changes_nothing(memory):
    sessions, old = AdkSessionService(memory), event("old", **{"k": 1, "user:k": 1})
    session = await sessions.create_session(**HERE)
    await sessions.append_events(session, [old, event("new", **{"k": 2, "user:k": 2})])
    window = await sessions.get_session(**HERE, config=GetSessionConfig(num_recent_events=1))
    await sessions.append_events(window, [old, event("newest")])
    stored = await sessions.get_session(**HERE)
    assert texts(stored) == ["old", "new", "newest"]
    assert stored.state == window.state == {"k": 2, "user:k": 2}


async def test_a_lease_is_not_reported_as_a_stale_session(memory):
    sessions = AdkSessionService(memory)
    session = await sessions.create_session(**HERE)
    with memory.scope(*ANN.values()).conversations.lease("s"), pytest.raises(s3store.LeasedError):
        outside = contextvars.Context()
        await asyncio.create_task(sessions.append_event(session, event()), context=outside)
    await sessions.append_event(session, event("later"))
    assert texts(await sessions.get_session(**HERE)) == texts(session) == ["later"]


async def test_numpy_values_are_stored_as_the_values_that_they_stand_for(memory):
    numpy, sessions = pytest.importorskip("numpy"), AdkSessionService(memory)
    session = await sessions.create_session(**HERE, state={"app:on": numpy.bool_(True)})
    scored = event(**{"n": numpy.int64(3), "user:scores": {"all": numpy.array([0.5, 2])}})
    for delivery in (scored, copy.deepcopy(scored)):
        await sessions.append_event(session, delivery)
    stored = await sessions.get_session(**HERE)
    assert repr(stored.state) == repr({"n": 3, "app:on": True, "user:scores": {"all": [0.5, 2.0]}})
    assert [e.actions.state_delta for e in stored.events] == [
        {"n": 3, "user:scores": {"all": [0.5, 2.0]}}
    ]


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


async def test_deleting_a_session_reaches_the_trash(memory):
    sessions = AdkSessionService(memory)
    await sessions.append_event(await sessions.create_session(**HERE), event("card 4111"))
    memory.retention.set(conversations="1ms")
    await asyncio.sleep(0.01)
    assert memory.gc().counts == {"conversation": 1}
    await sessions.delete_session(**HERE)
    assert memory.trash.list() == []
