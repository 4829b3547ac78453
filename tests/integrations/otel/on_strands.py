"""The scripted agent on Strands."""

import json

from strands import Agent, tool
from strands.models import Model

from s3store.integrations.strands import StrandsSessionManager
from tests.integrations.otel import script


class Scripted(Model):
    config = {"model_id": "scripted"}  # noqa: RUF012

    def update_config(self, **config): ...
    def get_config(self):
        return self.config

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        text, calls, (read, written, cached, _) = await script.turn(
            messages[-1]["content"][0].get("text")
        )
        yield {"messageStart": {"role": "assistant"}}
        for n, (name, word) in enumerate(calls):
            use = {"toolUseId": f"call-{n}", "name": name}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            arguments = json.dumps({"input" if name == "helper" else "word": word})
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": arguments}}}}
            yield {"contentBlockStop": {}}
        if text:
            yield {"contentBlockDelta": {"delta": {"text": text[:2]}}}
            yield {"contentBlockDelta": {"delta": {"text": text[2:]}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
        usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
        usage["cacheReadInputTokens"] = cached
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}


def fail(word: str) -> str:
    """Raise."""
    raise ValueError(f"no {word}")


def refuse(word: str) -> dict:
    """Fail without raising."""
    return {"status": "error", "content": [{"text": f"no {word}"}]}


@tool(context=True)
def approve(word: str, tool_context) -> str:
    """Ask a person."""
    return tool_context.interrupt("approval", reason=word)


def agent(name, tools=(), **options):
    tools = [*map(tool, (script.look, script.wait, fail, refuse)), approve, *tools]
    return Agent(Scripted(), name=name, tools=tools, callback_handler=None, **options)


class Chat:
    """One session of the agent `clerk`, stored in `place`."""

    def __init__(self, archive, id="chat"):
        self.place, self.helper = archive.scope("shop", "ann"), agent("helper")
        manager = StrandsSessionManager(self.place, id)
        self.agent = agent("clerk", [self.helper.as_tool()], session_manager=manager)

    async def say(self, prompt):
        self.result = await self.agent.invoke_async(prompt)

    async def stream(self, prompt):
        async for event in self.agent.stream_async(prompt):
            self.result = event.get("result")

    async def approve(self):
        [interrupt] = self.result.interrupts
        await self.say([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}])

    def tokens(self):
        """The framework's own count for the last invocation, without its subagent."""
        usage = self.result.metrics.latest_agent_invocation.usage
        return usage["inputTokens"], usage["outputTokens"], usage["cacheReadInputTokens"], 0
