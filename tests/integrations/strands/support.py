"""What the tests of this folder share."""

from strands import Agent, tool
from strands.agent.conversation_manager import (
    NullConversationManager,
)
from strands.models import Model
from strands.types.exceptions import (
    ContextWindowOverflowException,
)

from s3store.integrations.strands import StrandsSessionManager


class Echo(Model):
    """Answers "re: PROMPT". "call TOOL", "secret" and "overflow" do what they say."""

    overflowed = False

    def update_config(self, **config): ...
    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        text = messages[-1]["content"][0].get("text", "result")
        if text == "overflow" and len(messages) > 4 and not self.overflowed:
            self.overflowed = True
            raise ContextWindowOverflowException("too long")
        yield {"messageStart": {"role": "assistant"}}
        if calls := text.startswith("call "):
            use = {"toolUseId": f"use-{len(messages)}", "name": text.split()[1]}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": "{}"}}}}
        elif "secret" in text:
            yield {"redactContent": {"redactUserContentMessage": "[redacted]"}}
            yield {"contentBlockDelta": {"delta": {"text": "blocked"}}}
        else:
            yield {"contentBlockDelta": {"delta": {"text": f"re: {text[:40]}"}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}


@tool
def count(agent) -> int:
    """Count up."""
    agent.state.set("count", (agent.state.get("count") or 0) + 1)
    return agent.state.get("count")


@tool(context=True)
def approve(tool_context) -> str:
    """Ask a person."""
    return tool_context.interrupt("approval", reason={"amount": 5})


@tool
def dump() -> str:
    """Say a lot."""
    return " ".join(f"word{n}" for n in range(8000))


def bare(**options):
    return Agent(
        **{"model": Echo(), "tools": [count, approve, dump], "callback_handler": None} | options
    )


def agent_on(archive, session_id="s", **options):
    return bare(session_manager=StrandsSessionManager(archive, session_id), **options)


def unlimited(archive, **options):
    return agent_on(archive, conversation_manager=NullConversationManager(), **options)


def session_of(agent):
    return agent.take_snapshot(preset="session").data


def texts(messages):
    return [getattr(m, "data", m)["content"][0].get("text") for m in messages]
