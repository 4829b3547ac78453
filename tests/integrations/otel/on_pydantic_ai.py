"""The scripted agent on Pydantic AI."""

import json
from contextlib import asynccontextmanager

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolFailed,
)
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models import CompletedStreamedResponse, Model
from pydantic_ai.usage import RequestUsage

from tests.integrations.otel import script


class Scripted(Model):
    model_name = system = "scripted"

    async def request(self, messages, model_settings, model_request_parameters):
        last = messages[-1].parts[-1]
        text, calls, (read, written, cached, thought) = await script.turn(
            last.content if isinstance(last, UserPromptPart) else None
        )
        parts = [
            ToolCallPart(name, json.dumps({"word": word}), f"call-{n}")
            for n, (name, word) in enumerate(calls)
        ]
        usage = RequestUsage(
            input_tokens=read,
            output_tokens=written,
            cache_read_tokens=cached,
            output_reasoning_tokens=thought,
        )
        return ModelResponse(parts or [TextPart(text)], usage=usage, model_name="scripted")

    @asynccontextmanager
    async def request_stream(self, messages, settings, parameters, run_context=None):
        response = await self.request(messages, settings, parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=parameters, replay_events=True
        )


def fail(word: str) -> str:
    raise ModelRetry(f"no {word}")


def refuse(word: str) -> str:
    raise ToolFailed(f"no {word}")


def approve(ctx: RunContext, word: str) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return "yes"


async def helper(word: str) -> str:
    return (await agent("helper").run(word)).output


def agent(name, tools=(), **options):
    tools = [script.look, script.wait, fail, refuse, approve, *tools]
    options = {"output_type": [str, DeferredToolRequests]} | options
    return Agent(Scripted(), name=name, tools=tools, **options)


class Chat:
    """One session of the agent `clerk`. Nothing stores it, so its runs are in no scope."""

    def __init__(self, archive, id="chat"):
        self.place, self.agent = archive, agent("clerk", [helper])
        self.options = {"conversation_id": id}

    async def say(self, prompt, **options):
        self.result = await self.agent.run(prompt, **self.options, **options)
        self.options["message_history"] = self.result.all_messages()

    async def stream(self, prompt):
        async with self.agent.run_stream(prompt, **self.options) as self.result:
            await self.result.get_output()

    async def approve(self):
        approvals = {call.tool_call_id: True for call in self.result.output.approvals}
        await self.say(None, deferred_tool_results=DeferredToolResults(approvals=approvals))

    def tokens(self):
        """The framework's own count for the last invocation, without its subagent."""
        usage = self.result.usage
        return (
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.output_reasoning_tokens,
        )
