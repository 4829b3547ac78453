"""Random calls on `OpenAISession` and on the SDK's `SQLiteSession` give the same answers."""

import random
from contextlib import closing
from types import SimpleNamespace

import pytest

pytest.importorskip("agents")

from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool
from agents.memory import OpenAIResponsesCompactionSession
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from s3store.integrations.openai_agents import OpenAISession

VALUES = [
    *("", "é\ud83d\x00\r\n", "\ud83d\ude00", "x" * 40_000),
    *(0, -0.0, True, 2**70, 1e300, float("nan"), float("-inf")),
    *(None, [], {}, (1, [2]), {1: None, "1": 2, None: 3}, ["$bytes", "x"], {"$": {"$set": [1]}}),
]
INCOMPLETE = [{"role": "user"}, {"type": "function_call"}, {"id": "same", "data": 1, "parts": 2}]
UNSTORABLE = [{"content": b"bytes"}, {"content": {1}}, {(1, 2): 3}]
LIMITS = [None, None, None, -1, -7, 0, 1, True, 2, 5, 2**63 - 1]


async def answer(call):
    """As text, because `1 == True` and `nan != nan`."""
    try:
        return repr(await call)
    except TypeError as error:
        return repr(error)


@pytest.mark.parametrize("seed", range(6))
async def test_calls_with_odd_items(memory, tmp_path, seed):
    rng = random.Random(seed)
    settings = {"limit": [None, None, 0, 3, -1, 1][seed]}
    items = [*VALUES, *INCOMPLETE, *({"role": "user", "content": value} for value in VALUES)]
    ids = ["a", "A", "../ü "]
    references = {id: SQLiteSession(id, session_settings=settings) for id in ids}
    for step in range(200):
        batch = rng.choices(items, k=rng.randrange(4))
        name, *arguments = rng.choices(
            [
                ("add_items", rng.choice([batch, batch, tuple(batch)])),
                ("add_items", [*batch, rng.choice(UNSTORABLE)]),
                ("get_items", rng.choice(LIMITS)),
                ("pop_item",),
                ("clear_session",),
            ],
            weights=[8, 1, 8, 5, 1],
        )[0]
        id = rng.choice(ids)
        pair = OpenAISession(memory, id, session_settings=settings), references[id]
        ours, theirs = [await answer(getattr(session, name)(*arguments)) for session in pair]
        assert ours == theirs, (step, name)
    for reference in references.values():
        reference.close()


@function_tool
def look_up() -> str:
    return "found"


async def story(session, seed):
    """All that the model and the compaction service are sent, and the items after each step."""
    rng, seen = random.Random(seed), []

    async def compact(**request):
        seen.append(request)
        summary = {"type": "compaction", "encrypted_content": str(len(seen))}
        return SimpleNamespace(output=[summary], usage=None)

    compacting = OpenAIResponsesCompactionSession(
        "s",
        session,
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        compaction_mode=["auto", "input"][seed % 2],
        should_trigger_compaction=lambda context: len(context["session_items"]) > 3,
    )
    for n in range(12):
        match rng.choice(["run", "run", "stream", "stream", "pop", "compact"]):
            case "pop":
                seen.append(await compacting.pop_item())
            case "compact":
                await compacting.run_compaction({"compaction_mode": "input"})
            case how:
                calls = [function_call("look_up", {}, call_id=f"c{n}")] * rng.randrange(2)
                outputs = [*calls, assistant_message(f"a{n}")]
                model = ScriptedModel([ModelStep(output=[o], response_id=f"r{n}") for o in outputs])
                agent = Agent(name="clerk", model=model, tools=[look_up])
                options = {"session": compacting, "run_config": RunConfig(tracing_disabled=True)}
                if how == "run":
                    await Runner.run(agent, f"q{n}", **options)
                else:
                    stream = Runner.run_streamed(agent, f"q{n}", **options).stream_events()
                    assert [event async for event in stream]
                seen.append([call.input for call in model.calls])
        seen.append(await session.get_items(100))
    return seen


@pytest.mark.parametrize("seed", range(6))
async def test_runs_with_compaction(memory, seed):
    settings = {"limit": [None, None, 5][seed % 3]}
    ours = await story(OpenAISession(memory, "s", session_settings=settings), seed)
    with closing(SQLiteSession("s", session_settings=settings)) as reference:
        assert ours == await story(reference, seed)
    assert "encrypted_content" in repr(ours)
