"""Workers run an agent of the OpenAI Agents SDK on one session."""

import asyncio

from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from s3store.integrations.openai_agents import OpenAISession

QUIET = RunConfig(tracing_disabled=True)


def scenario(world):
    @function_tool
    async def look_up() -> str:
        await world.apause()
        return "found"

    def work(worker):
        async def chat(turn):
            steps = [[function_call("look_up", {}, call_id=turn.name)], [assistant_message("ok")]]
            agent = Agent(name="clerk", model=ScriptedModel(steps), tools=[look_up])
            session = OpenAISession(worker.archive, "s")
            await Runner.run(agent, turn.name, session=session, run_config=QUIET)

        for _ in range(3):
            worker.turn(chat)

    world.run(work)
    items = asyncio.run(OpenAISession(world.archive(), "s").get_items())
    world.check(item["content"] for item in items if item.get("role") == "user")
