"""Workers run a Pydantic AI agent on one conversation, and branch, fork and retitle it."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.models.function import FunctionModel

from s3store.integrations.pydantic_ai import PydanticConversationStore
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN
from tests.frameworks.network import FAULTS
from tests.integrations.pydantic_ai.support import echo, prompts

QUICK_SEEDS = 15
EXERCISES = (*FAULTS, ACKNOWLEDGED, REFUSED, UNKNOWN, "branched", "forked", "titled")


def scenario(world):
    kinds = ["chat", "chat", *(k for k in ("edit", "fork", "title") if world.rng.random() < 0.6)]
    chats, saw, forks, titles = [], {}, {}, []

    async def think(messages, info):
        await world.apause()
        return await echo(messages, info)

    agent = Agent(FunctionModel(think), name="clerk")

    def work(worker):
        def store():
            return worker.shared(lambda: PydanticConversationStore(worker.archive))

        async def chat(turn, edits=False):
            chats.append(turn)
            turn.saved = False  # A branch may land, and the save after it be refused.
            conversation = await store().load("c") or Conversation(conversation_id="c")
            if edits and conversation.messages:
                at, revision = len(conversation.messages) - 2, conversation.revision
                conversation = await store().branch("c", at=at, expected_revision=revision)
                world.count("branched")
            saw[turn.name] = prompts(conversation.messages)
            await store().save(await agent.run(turn.name, conversation=conversation))

        async def fork(turn):
            if await store().read_record("c"):
                forked = await store().fork("c", new_conversation_id=turn.name)
                forks[turn.name] = forked.messages
                world.count("forked")

        async def title(turn):
            if await store().read_record("c"):
                await store().update("c", title=turn.name, expected_title=None)
                titles.append(turn.name)
                world.count("titled")

        jobs = {"chat": chat, "edit": lambda turn: chat(turn, True), "fork": fork, "title": title}
        for _ in range(3):
            job = jobs[worker.rng.choice(kinds)]
            worker.turn(job, expect=ConversationConflict, think=worker.rng.random() < 0.7)

    async def check(store):
        record, entries = await store.read_record("c"), {}
        for tip in [record.head_id, *record.branches] if record else []:
            line = await store.read_history(tip)
            entries |= {entry.id: entry.message for entry in line}
            names = prompts(entry.message for entry in line)
            assert [entry.message.text for entry in line[1::2]] == [f"re: {n}" for n in names]
            for number, name in enumerate(names):
                assert saw[name] == names[:number], f"{name} follows what it never saw: {names}"
        world.check(prompts(entries.values()), chats)
        assert titles in ([], [record and record.title]), f"The title was replaced: {titles}"
        for id, messages in forks.items():
            assert (await store.load(id)).messages == messages

    world.run(work)
    asyncio.run(check(PydanticConversationStore(world.archive())))
