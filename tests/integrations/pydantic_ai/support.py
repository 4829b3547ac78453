"""A real agent on a scripted model."""

from pydantic_ai import Agent, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.function import FunctionModel


def prompts(messages):
    return [p.content for m in messages for p in m.parts if isinstance(p, UserPromptPart)]


async def echo(messages, info):
    return ModelResponse([TextPart(f"re: {prompts(messages)[-1]}")])


agent = Agent(FunctionModel(echo), name="clerk")


async def chat(store, id, *texts, **options):
    """Take a turn for each text. Returns the prompts of the whole conversation."""
    for text in texts:
        conversation = await store.load(id) or Conversation(conversation_id=id)
        await store.save(await agent.run(text, conversation=conversation), **options)
    return prompts((await store.load(id)).messages)
