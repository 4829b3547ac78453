"""A real deep agent on a scripted model."""

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def replies(*steps):
    """A reply for each step, which is a list of `(tool, arguments)`, and then a last one."""
    for n, step in enumerate(steps):
        calls = [{"name": t, "args": a, "id": f"call-{n}-{i}"} for i, (t, a) in enumerate(step)]
        yield AIMessage("", tool_calls=calls)
    yield AIMessage("Done.")


def deep_agent(backend, *steps, **options):
    return create_deep_agent(Scripted(messages=replies(*steps)), backend=backend, **options)
