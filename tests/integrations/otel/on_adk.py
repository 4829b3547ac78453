"""The scripted agent on ADK."""

import google.adk.telemetry.tracing  # noqa: F401 (ADK would import it under the first provider.)
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types
from google.genai.types import Content, Part

from s3store.integrations.adk import AdkSessionService
from tests.integrations.otel import script

ARGUMENTS = {"helper": "request", "transfer_to_agent": "agent_name"}


class Scripted(BaseLlm):
    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        text, calls, (read, written, cached, thought) = await script.turn(
            llm_request.contents[-1].parts[0].text
        )
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=read,
            candidates_token_count=written - thought,
            cached_content_token_count=cached,
            thoughts_token_count=thought,
        )
        if stream and text:
            start = Content(role="model", parts=[Part(text=text[:2])])
            yield LlmResponse(content=start, partial=True, usage_metadata=usage)
        parts = [
            Part.from_function_call(name=name, args={ARGUMENTS.get(name, "word"): word})
            for name, word in calls
        ]
        yield LlmResponse(
            content=Content(role="model", parts=parts or [Part(text=text)]),
            usage_metadata=usage,
            finish_reason=types.FinishReason.STOP,
        )


def fail(word: str) -> dict:
    """Raise."""
    raise ValueError(f"no {word}")


def refuse(word: str) -> dict:
    """Fail without raising."""
    return {"error": f"no {word}"}


def approve(word: str) -> str:
    """Ask a person."""
    return "yes"


def apologise(tool, args, tool_context, error):
    return {"result": "Sorry."}


def agent(name, tools=(), **options):
    asking = FunctionTool(approve, require_confirmation=True)
    tools = [script.look, script.wait, fail, refuse, asking, *tools]
    options = {"on_tool_error_callback": apologise} | options
    return LlmAgent(name=name, model=Scripted(), tools=tools, **options)


class Chat:
    """One session of the agent `clerk`, stored in `place`."""

    def __init__(self, archive, id="chat", **options):
        self.place, self.id = archive.scope("shop", "ann"), id
        options = {"session_service": AdkSessionService(archive)} | options
        if "node" not in options:
            options.setdefault("agent", agent("clerk", [AgentTool(agent("helper"))]))
        self.runner = Runner(app_name="shop", auto_create_session=True, **options)

    def start(self, part, **options):
        message = Content(role="user", parts=[Part(text=part) if isinstance(part, str) else part])
        return self.runner.run_async(
            user_id="ann", session_id=self.id, new_message=message, **options
        )

    async def say(self, prompt, **options):
        self.events = [event async for event in self.start(prompt, **options)]

    async def stream(self, prompt):
        await self.say(prompt, run_config=RunConfig(streaming_mode=StreamingMode.SSE))

    async def approve(self):
        [call] = [c for e in self.events if e.long_running_tool_ids for c in e.get_function_calls()]
        answer = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
        await self.say(Part(function_response=answer))

    def tokens(self):
        """The framework's own count for the last invocation, without its subagent."""
        used = [e.usage_metadata for e in self.events if e.usage_metadata and not e.partial]
        return (
            sum(usage.prompt_token_count for usage in used),
            sum(usage.candidates_token_count + usage.thoughts_token_count for usage in used),
            sum(usage.cached_content_token_count for usage in used),
            sum(usage.thoughts_token_count for usage in used),
        )
