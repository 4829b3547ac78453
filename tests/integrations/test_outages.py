"""A framework's call waits out a server that hangs once, however many calls of ours it makes."""

import asyncio
import time

import pytest

import s3store
from s3store import OutcomeUnknownError, UnavailableError
from s3store.buckets.base import Transient
from s3store.runtime import Runtime

FAILED = (UnavailableError, OutcomeUnknownError)


@pytest.fixture
def archive():
    return s3store.open("memory://")


@pytest.fixture
def hang(archive, monkeypatch):
    """Makes each request take 20 s by the library's clock, and fail. Returns a list of them."""
    hung = []

    def request(*args, **kwargs):
        time.sleep(0.2)  # Calls that have begun reach the queue meanwhile, as they would in 20 s.
        hung.append(args)
        raise Transient("timed out")

    def begin():
        for verb in ("get", "read", "put", "swap", "page", "delete"):
            setattr(archive._engine.client.bucket, verb, request)
        return hung

    monkeypatch.setattr(Runtime, "monotonic", lambda _: time.monotonic() + 20 * len(hung))
    return begin


async def test_adk_appends_that_queue_for_one_session(archive, hang):
    events = pytest.importorskip("google.adk.events")
    from s3store.integrations.adk import AdkSessionService

    sessions = AdkSessionService(archive)
    session = await sessions.create_session(app_name="app", user_id="ann")
    hung = hang()
    appends = [sessions.append_event(session, events.Event(author="user")) for _ in range(5)]
    errors = await asyncio.gather(*appends, return_exceptions=True)
    assert all(isinstance(error, FAILED) for error in errors) and len(hung) == 2


def test_a_burr_step_that_is_saved_and_recorded(archive, hang):
    pytest.importorskip("burr")
    from tests.integrations.burr.support import recorded

    app = recorded(archive)
    app.step({"text": "a"})
    hung = hang()
    with pytest.raises(FAILED):
        app.run(halt_after=["note"], inputs={"text": "b"})
    assert len(hung) == 2


def test_a_langgraph_run_whose_saves_queue_up(archive, hang):
    graphs = pytest.importorskip("langgraph.graph")
    from s3store.integrations.langgraph import LangGraphSaver

    archive.conversations.append("c", "The server check is over before the hang.")
    hung, nodes = [], [(f"step {n}", lambda state: state) for n in range(5)]
    nodes[0] = "step 0", lambda state: hung.append(hang()) or state
    builder = graphs.StateGraph(dict).add_sequence(nodes).set_entry_point("step 0")
    with pytest.raises(FAILED):
        builder.compile(LangGraphSaver(archive)).invoke({}, {"configurable": {"thread_id": "t"}})
    assert len(hung[0]) == 2
