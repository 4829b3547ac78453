import asyncio
import threading
from types import SimpleNamespace

import pytest

pytest.importorskip("agents")

from agents import Agent, RunConfig, Runner, RunState, SQLiteSession, function_tool
from agents.memory import OpenAIResponsesCompactionSession, Session
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

import s3store
from s3store.integrations.openai_agents import OpenAISession
from tests.support.buckets import in_forks
from tests.support.examples import run_example

QUIET = RunConfig(tracing_disabled=True)


@function_tool
def add(a: int, b: int) -> int:
    return a + b


@function_tool(needs_approval=True)
def pay() -> str:
    return "paid"


def agent_saying(*steps):
    return Agent(name="clerk", model=ScriptedModel(steps), tools=[add, pay])


async def turn(session, prompt):
    agent = agent_saying([assistant_message(f"re: {prompt}")])
    await Runner.run(agent, prompt, session=session, run_config=QUIET)


def item(text):
    return {"role": "user", "content": text}


def texts(items):
    return [c if isinstance(c := i["content"], str) else c[0]["text"] for i in items]


async def test_a_second_client_continues_the_session(options):
    await turn(OpenAISession(s3store.open(**options), "Ann's/chat"), "one")
    archive = s3store.open(**options)
    session, agent = OpenAISession(archive, "Ann's/chat"), agent_saying([assistant_message("ok")])
    assert isinstance(session, Session)
    await Runner.run(agent, "two", session=session, run_config=QUIET)
    assert texts(agent.model.last_call.input) == ["one", "re: one", "two"]
    assert [
        m.data for m in archive.conversations.messages("Ann's/chat")
    ] == await session.get_items()


@pytest.mark.parametrize("limit", [None, 2, 5])
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_runner_sees_what_it_sees_on_sqlite(memory, streamed, limit):
    async def story(session):
        agent = agent_saying(
            [function_call("add", {"a": 1, "b": 2}, call_id="c1")],
            [assistant_message("3")],
            [function_call("pay", {}, call_id="c2")],
            [assistant_message("done")],
            [assistant_message("bye")],
        )

        async def run(input):
            if not streamed:
                return await Runner.run(agent, input, session=session, run_config=QUIET)
            result = Runner.run_streamed(agent, input, session=session, run_config=QUIET)
            assert [event async for event in result.stream_events()]
            return result

        await run("add")
        paused = await run("pay")
        state = await RunState.from_json(agent, paused.to_state().to_json())
        state.approve(state.get_interruptions()[0])
        await run(state)
        await run("thanks")
        return [call.input for call in agent.model.calls], await session.get_items(100)

    sqlite = SQLiteSession("s", session_settings={"limit": limit})
    ours = await story(OpenAISession(memory, "s", session_settings={"limit": limit}))
    assert ours == await story(sqlite)
    assert len(ours[1]) == 10
    sqlite.close()


async def test_one_bad_item_stores_none(memory):
    session = OpenAISession(memory, "s")
    with pytest.raises(TypeError):
        await session.add_items([item("fine"), item(object())])
    await session.clear_session()
    assert await session.pop_item() is None
    assert memory.conversations.list().items == []


async def test_clearing_keeps_the_conversations_artifacts(memory):
    session = OpenAISession(memory, "s")
    await session.add_items([item("a")])
    memory.artifacts.put("s", "report.md", "text")
    await session.clear_session()
    assert await session.get_items() == []
    assert memory.artifacts.get("s", "report.md").data == b"text"


@pytest.mark.parametrize("raced", [False, True])
async def test_compaction_is_atomic_and_keeps_a_racing_writers_item(memory, raced):
    session, summary = OpenAISession(memory, "s"), {"type": "compaction", "encrypted_content": "x"}

    async def compact(**request):
        if raced:
            await OpenAISession(memory, "s").add_items([item("meanwhile")])
        return SimpleNamespace(output=[summary], usage=None)

    compacting = OpenAIResponsesCompactionSession(
        "s",
        session,
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        compaction_mode="input",
        should_trigger_compaction=lambda context: True,
    )
    agent = agent_saying(ModelStep(output=[assistant_message("hello")], response_id="r1"))
    await Runner.run(agent, "hi", session=compacting, run_config=QUIET)
    items = await session.get_items()
    assert texts(items) == ["hi", "hello", "meanwhile"] if raced else items == [summary]


@pytest.mark.parametrize("encrypted", [None, "inside", "outside"])
@pytest.mark.parametrize("raced", [False, True])
async def test_manual_compaction_is_one_commit_and_keeps_a_racing_writers_item(
    memory, raced, encrypted
):
    encrypting = pytest.importorskip("agents.extensions.memory.encrypt_session")
    summary = {"type": "compaction", "encrypted_content": "x"}

    def locked(session, where):
        return encrypting.EncryptedSession("s", session, "key") if where else session

    async def compact(**request):
        if raced:
            await other.add_items([item("meanwhile")])
        return SimpleNamespace(output=[summary], usage=None)

    other = locked(OpenAISession(memory, "s"), encrypted)
    await other.add_items([item("a"), item("b")])
    compacting = OpenAIResponsesCompactionSession(
        "s",
        locked(OpenAISession(memory, "s"), encrypted == "inside"),
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
    )
    await locked(compacting, encrypted == "outside").run_compaction({"force": True})
    assert await other.get_items() == (
        [*map(item, ["a", "b", "meanwhile"])] if raced else [summary]
    )
    assert memory.conversations.get("s").version == 2


async def test_compaction_does_not_bypass_a_subclass_that_transforms_items(memory):
    class Shouting(OpenAISession):
        async def add_items(self, items):
            await super().add_items([item(text.upper()) for text in texts(items)])

    async def compact(**request):
        return SimpleNamespace(output=[item("summary")], usage=None)

    session = Shouting(memory, "s")
    await session.add_items([item("a")])
    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    await OpenAIResponsesCompactionSession("s", session, client=client).run_compaction(
        {"force": True}
    )
    assert await session.get_items() == [item("SUMMARY")]


async def test_a_wrong_encryption_key_pops_nothing(memory):
    encrypting = pytest.importorskip("agents.extensions.memory.encrypt_session")
    session = OpenAISession(memory, "s")
    right, wrong = (encrypting.EncryptedSession("s", session, key) for key in ("right", "wrong"))
    await right.add_items([item("a"), item("b")])
    with pytest.raises(encrypting.InvalidToken):
        await wrong.pop_item()
    assert [await right.pop_item() for _ in range(3)] == [item("b"), item("a"), None]


async def test_a_lease_keeps_a_run_to_itself(memory):
    async def exclusive(n):
        async with memory.aio.conversations.lease("s", wait=60):
            await turn(OpenAISession(memory, "s"), f"q{n}")

    await asyncio.gather(*map(exclusive, range(4)))
    found = texts(await OpenAISession(memory, "s").get_items())
    assert sorted(zip(found[::2], found[1::2], strict=True)) == [
        (f"q{n}", f"re: q{n}") for n in range(4)
    ]


async def test_each_call_is_one_request(wire):
    session = OpenAISession(s3store.open(**wire.options), "s")
    await session.add_items([item("warm up")])
    with wire.measure(quiet=0) as cost:
        await session.add_items([item(str(n)) for n in range(50)])
        await session.add_items([])
        assert await session.pop_item() == item("49")
        assert await session.get_items(1) == [item("48")]
    assert [request.method for request in cost.log] == ["PUT", "PUT", "GET"]


async def test_a_cancelled_write_settles_first_and_the_loop_runs_meanwhile(wire):
    session = OpenAISession(s3store.open(**wire.options), "s")
    await session.add_items([item("a")])
    loop, arrived, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def hold(request):
        loop.call_soon_threadsafe(arrived.set)
        release.wait(20)

    with wire.faults(rule=hold):
        task = asyncio.create_task(session.add_items([item("b")]))
        await arrived.wait()
        task.cancel()
        assert (await asyncio.wait([task], timeout=0.05))[1] == {task}
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert await session.get_items() == [item("a"), item("b")]


def test_two_processes_both_land(shared_options):
    async def work(n):
        session = OpenAISession(s3store.open(**shared_options), "s")
        for number in range(12):
            await turn(session, f"{n}.{number}")

    assert in_forks(2, lambda n: asyncio.run(work(n))) == [0, 0]
    found = texts(asyncio.run(OpenAISession(s3store.open(**shared_options), "s").get_items()))
    for n in range(2):
        expected = [text for k in range(12) for text in (f"{n}.{k}", f"re: {n}.{k}")]
        assert [text for text in found if f"{n}." in text] == expected


async def test_dropped_replies_lose_and_double_nothing(wire):
    session = OpenAISession(s3store.open(**wire.options), "s")
    with wire.faults(drop=0.1):
        for n in range(25):
            await turn(session, f"q{n}")
            assert texts([await session.pop_item()]) == [f"re: q{n}"]
    assert any(request.status == 0 for request in wire.log)
    fresh = OpenAISession(s3store.open(**wire.options), "s")
    assert texts(await fresh.get_items()) == [f"q{n}" for n in range(25)]


async def test_an_outage_is_never_an_empty_session(wire):
    session = OpenAISession(s3store.open(**wire.options, timeout=0.2), "s")
    with wire.faults(errors={503: 1}):
        for call in (session.get_items, session.pop_item, session.clear_session):
            with pytest.raises(s3store.UnavailableError):
                await call()


@pytest.mark.slow
def test_the_example_runs():
    output = run_example("openai_agents_session")
    assert "the model was sent 3 items\nruns: COMPLETE COMPLETE\n" in output
