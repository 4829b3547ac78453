"""Workers run an agent of the OpenAI Agents SDK on one session, pop its items and compact it."""

import asyncio
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

from agents import Agent, RunConfig, Runner, function_tool
from agents.memory import OpenAIResponsesCompactionSession
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from s3store.integrations.openai_agents import OpenAISession
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN
from tests.frameworks.network import FAULTS

QUICK_SEEDS = 25
EXERCISES = (*FAULTS, ACKNOWLEDGED, REFUSED, UNKNOWN, "streamed", "popped", "ends compacted")
QUIET = RunConfig(tracing_disabled=True)


def labels(items):
    """What the items stand for. A summary stands for all that it was made from."""
    found = []
    for item in items:
        match item:
            case {"type": "compaction", "encrypted_content": summary}:
                found += summary.split()
            case {"type": "function_call" | "function_call_output" as kind, "call_id": id}:
                found.append(f"{id}:{kind}")
            case {"content": str(text)} | {"content": [{"text": text}]}:
                found.append(text)
            case _:
                raise AssertionError(f"Nobody wrote {item}.")
    return found


def scenario(world):
    kinds = ["chat", "chat", *(k for k in ("pop", "auto", "manual") if world.rng.random() < 0.5)]
    written, popped, pops, summaries = {}, [], [], []

    class Model(ScriptedModel):
        async def get_response(self, *args, **kwargs):
            await world.apause()
            return await super().get_response(*args, **kwargs)

    @function_tool
    async def look_up() -> str:
        await world.apause()
        return "found"

    async def summarize(input, model):
        await world.apause()
        summaries.append(summary := labels(input))
        return SimpleNamespace(
            output=[{"type": "compaction", "encrypted_content": " ".join(summary)}], usage=None
        )

    def work(worker):
        def plain():
            return OpenAISession(worker.archive, "s")

        def compacting():
            return OpenAIResponsesCompactionSession(
                "s",
                plain(),
                client=SimpleNamespace(responses=SimpleNamespace(compact=summarize)),
                compaction_mode="input",
                should_trigger_compaction=lambda context: bool(context["session_items"]),
            )

        async def chat(turn, make=plain):
            name, session = turn.name, worker.own(make)
            written[turn] = [name, answer := f"{name}:answer"]
            outputs = [assistant_message(answer)]
            if worker.rng.random() < 0.5:
                outputs.insert(0, function_call("look_up", {}, call_id=name))
                written[turn][1:1] = [f"{name}:function_call", f"{name}:function_call_output"]
            steps = [ModelStep(output=[output], response_id=name) for output in outputs]
            agent = Agent(name="clerk", model=Model(steps), tools=[look_up])
            if worker.rng.random() < 0.35:
                world.count("streamed")
                result = Runner.run_streamed(agent, name, session=session, run_config=QUIET)
                async for _ in result.stream_events():
                    pass
            else:
                result = await Runner.run(agent, name, session=session, run_config=QUIET)
            assert result.final_output == answer

        async def pop(turn):
            pops.append(turn)
            if item := await worker.own(plain).pop_item():
                world.count("popped")
                popped.append(item)

        jobs = {
            "chat": chat,
            "auto": lambda turn: chat(turn, compacting),
            "pop": pop,
            "manual": lambda turn: worker.own(compacting).run_compaction(),
        }
        for _ in range(3):
            worker.turn(jobs[worker.rng.choice(kinds)], think=worker.rng.random() < 0.7)

    world.run(work)
    items = asyncio.run(OpenAISession(world.archive(), "s").get_items())
    if any(item.get("type") == "compaction" for item in items):
        world.count("ends compacted")
    stored = labels(items)
    found = Counter(stored + labels(popped))
    assert max(found.values(), default=1) == 1, f"Something is there twice: {found}"
    for turn, expected in written.items():
        mine = [label for label in stored if label in expected]
        assert mine == [label for label in expected if label in mine], f"{turn} is out of order."
    if unseen := sum(turn.outcome == UNKNOWN for turn in pops):
        world.check(found, [turn for turn in written if turn.outcome != ACKNOWLEDGED])
    else:
        world.check(found, written)
    promised = [written[turn] for turn in written if turn.outcome == ACKNOWLEDGED]
    lost = {label for expected in promised for label in expected} - set(found)
    # Each pop whose answer was never seen may have taken one item, which may be a summary.
    assert any(
        len(lost.difference(*taken)) <= unseen - count
        for count in range(unseen + 1)
        for taken in combinations(summaries, count)
    ), f"{sorted(lost)} are lost: {stored}"
