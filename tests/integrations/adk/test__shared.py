import asyncio
import threading
from contextlib import contextmanager

import pytest

pytest.importorskip("google.adk")

from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError

import s3store
from s3store.integrations.adk import AdkSessionService
from tests.integrations.adk.support import ANN, HERE, event
from tests.support.proxy import Reply

THERE = ANN | {"session_id": "t"}


def plan(value, timestamp=1.0):
    changed = event(value, **{"user:plan": value, "app:plan": value})
    changed.timestamp = timestamp
    return changed


def both(value):
    return {"user:plan": value, "app:plan": value}


def after_the_sessions_commit(action):
    """A rule that gives each later write of shared state to `action`."""
    committed = threading.Event()

    def rule(request):
        if request.is_write and "heads/conversations" in request.path:
            committed.set()
        return action() if committed.is_set() and "adk-state" in request.path else None

    return rule


@contextmanager
def dying_between_the_commits(wire):
    refusals = threading.Semaphore(0)

    def refuse():
        refusals.release()
        return Reply(403, "AccessDenied")

    with wire.faults(rule=after_the_sessions_commit(refuse)):
        with pytest.raises(s3store.OutcomeUnknownError, match="could not finish"):
            yield
        assert all(refusals.acquire(timeout=20) for _ in both(""))


@pytest.fixture
def dying(wire):
    return AdkSessionService(s3store.open(**wire.options))


@pytest.fixture
def other(s3_options):
    return AdkSessionService(s3store.open(**s3_options))


async def state(service, where=HERE):
    return (await service.get_session(**where)).state


@pytest.mark.parametrize("where", [HERE, THERE])
async def test_a_slow_writer_does_not_overwrite_a_later_event(wire, dying, other, where):
    session, loop = await dying.create_session(**HERE), asyncio.get_running_loop()
    await other.create_session(**THERE)
    arrived, release = asyncio.Event(), threading.Event()

    def hold():
        loop.call_soon_threadsafe(arrived.set)
        release.wait(20)

    with wire.faults(rule=after_the_sessions_commit(hold)):
        slow = asyncio.create_task(dying.append_event(session, plan("pro", timestamp=9e9)))
        await arrived.wait()
        await other.append_event(await other.get_session(**where), plan("cancelled"))
        release.set()
        await slow
    assert await state(other) == await state(other, THERE) == both("cancelled")


@pytest.mark.parametrize("how", ["get", "list", "delete", "redeliver", "same object"])
async def test_a_crash_between_the_commits_loses_nothing(wire, dying, other, how):
    session, pro = await dying.create_session(**HERE), plan("pro")
    await other.create_session(**THERE)
    with dying_between_the_commits(wire):
        await dying.append_event(session, pro)
    if how == "get":
        assert await state(other) == both("pro")
    elif how == "list":
        listed = await other.list_sessions(app_name="shop")
        assert [session.state for session in listed.sessions] == [both("pro")] * 2
    elif how == "delete":
        await other.delete_session(**HERE)
    else:
        service = other if how == "redeliver" else dying
        session = await other.get_session(**HERE) if how == "redeliver" else session
        await service.append_event(session, pro)
        assert (session.events, session.state) == ([pro], both("pro"))
    assert await state(other, THERE) == both("pro")


async def test_a_new_sessions_state_survives_a_crash_and_a_refusal_changes_none(wire, dying, other):
    with dying_between_the_commits(wire):
        await dying.create_session(**HERE, state=both("pro"))
    with pytest.raises(AlreadyExistsError):
        await other.create_session(**HERE, state=both("refused"))
    reader = AdkSessionService(s3store.open(**wire.options, read_only=True))
    assert await state(reader) == both("pro")
    assert await other.get_user_state(**ANN) == {}
    assert await state(other) == both("pro")
    assert await other.get_user_state(**ANN) == {"plan": "pro"}


@pytest.mark.parametrize("order", [(HERE, THERE), (THERE, HERE)])
async def test_of_two_unfinished_events_the_later_wins(wire, dying, other, order):
    for where, changed in ((HERE, plan("pro", timestamp=9e9)), (THERE, plan("cancelled"))):
        session = await dying.create_session(**where)
        with dying_between_the_commits(wire):
            await dying.append_event(session, changed)
    for where in order:
        await state(other, where)
    assert await state(other) == both("cancelled")


async def test_an_old_intent_does_not_bring_erased_state_back(wire, dying, other):
    session, app = await dying.create_session(**HERE), other.archive.scope("shop")
    with dying_between_the_commits(wire):
        await dying.append_event(session, plan("pro"))
    app.scope(ANN["user_id"]).retention.hold("conversation", "s")
    app.erase()
    assert await state(other) == {}
    await other.create_session(**THERE, state={"user:name": "Ann", "app:open": True})
    assert await state(other) == {"user:name": "Ann", "app:open": True}


async def test_an_agent_that_outlives_an_erasure_leaves_no_trace(memory):
    sessions = AdkSessionService(memory)
    session = await sessions.create_session(**HERE, state=both("pro"))
    memory.scope("shop").erase()
    with pytest.raises(SessionNotFoundError):
        await sessions.append_event(session, plan("gold"))
    assert memory.scopes() == []


async def test_state_that_was_stored_without_tickets_carries_on(memory):
    user, sessions = memory.scope(*ANN.values()), AdkSessionService(memory)
    user.stores.reserved("adk-state").update(plan="free", name="Ann")
    user.conversations.create("s", metadata={"state/k": 1, "last_update_time": 5.0})
    await sessions.append_event(await sessions.get_session(**HERE), plan("pro"))
    assert await state(sessions) == {"k": 1, "user:name": "Ann"} | both("pro")


async def test_request_budgets(wire, dying):
    session = await dying.create_session(**HERE, state=both("free"))
    with wire.measure(quiet=0) as shared:
        await dying.append_event(session, event(**{"user:plan": "pro"}))
    with wire.measure(quiet=0) as plain:
        await dying.append_event(session, event(k=1))
    with wire.measure(quiet=0) as load:
        await state(dying)
    assert (shared.requests, plain.requests) == (3, 1)
    assert [request.method for request in load.log] == ["GET"] * 3
