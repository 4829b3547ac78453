"""A Pydantic AI conversation that is continued, edited and forked. Needs no model."""

import asyncio
import os
import tempfile
from uuid import uuid4

from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.test import TestModel

from s3store.integrations.pydantic_ai import PydanticConversationStore

agent = Agent(TestModel(custom_output_text="Noted."))


async def main(url):
    id = f"pydantic-{uuid4().hex[:8]}"
    for prompt in ("I am Ann.", "I like tea."):
        store = PydanticConversationStore(url)  # As a new process would.
        conversation = await store.load(id) or Conversation(conversation_id=id)
        await store.save(result := await agent.run(prompt, conversation=conversation))

    # Edit the second prompt. The first version stays stored, as a branch.
    edited = await store.branch(id, at=2, expected_revision=result.conversation.revision)
    await store.save(await agent.run("I like coffee.", conversation=edited))
    for message in store.archive.readable(id):
        print(f"{message.role}: {message.text}")
    print(f"branches left: {len((await store.read_record(id)).branches)}")

    fork = await store.fork(id, at=2)
    print(f"fork: {len(fork.messages)} messages")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(os.environ.get("S3STORE_URL", folder)))
