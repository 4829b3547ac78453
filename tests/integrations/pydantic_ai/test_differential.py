"""The same seeded calls on Pydantic AI's own store and on ours give the same answers."""

import random
from collections import defaultdict
from copy import deepcopy
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from itertools import count

import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import (
    DeferredToolRequests,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    UserError,
    UserPromptPart,
)
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import InMemoryConversationStore

from s3store.integrations.pydantic_ai import PydanticConversationStore
from tests.support.compaction import eager_compaction

IDS, SCOPES, TIME = "abc", [None, None, None, "ann", "bob"], datetime(2026, 1, 1, tzinfo=UTC)
MINTED = {"id", "parent_id", "head_id", "forked_at", "revision"}


def message(number):
    if number % 2:
        return ModelResponse([TextPart(f"answer {number}")], timestamp=TIME)
    return ModelRequest([UserPromptPart(f"prompt {number}", timestamp=TIME)])


async def answers(store, seed):
    """What each call gave, with minted ids numbered in the order of their first appearance."""
    rng, numbers, names = random.Random(seed), count(), defaultdict(count().__next__)
    loaded, entry_ids = {}, ["unknown"]

    def plain(value, name=""):
        if name == "branch_deferred_tool_requests":
            return {names[id]: requests for id, requests in value.items()}
        if isinstance(value, list):
            return [plain(item, "id" if name == "branches" else "") for item in value]
        if is_dataclass(value) and type(value).__name__.startswith("Conversation"):
            kept = [field.name for field in fields(value) if field.name != "updated_at"]
            return {name: plain(getattr(value, name), name) for name in kept}
        return names[value] if name in MINTED and value else deepcopy(value)

    async def save(id):
        if id not in loaded or rng.random() < 0.8:
            found = await store.load(id, limit=rng.choice([None, None, 0, 2]))
            loaded[id] = found or Conversation(conversation_id=id)
        conversation = loaded[id]
        if conversation.messages and rng.random() < 0.3:
            conversation.messages[rng.randrange(len(conversation.messages))] = message(
                next(numbers)
            )
        conversation.messages += [message(next(numbers)) for _ in range(rng.randrange(4))]
        conversation.usage.requests += 1
        waiting = DeferredToolRequests(approvals=[ToolCallPart("pay", {}, f"c{next(numbers)}")])
        conversation.deferred_tool_requests = rng.choice([None, waiting])
        entries = await store.save(conversation, scope=rng.choice(SCOPES))
        entry_ids.extend(entry.id for entry in entries)
        return entries

    async def point(id):
        tips = getattr(await store.read_record(id), "branches", [])
        choices = [{"at": rng.randrange(4)}, {"from_entry": rng.choice(entry_ids)}]
        return rng.choice(choices + [{"from_entry": tip} for tip in tips])

    async def branch(id):
        record = await store.read_record(id) if rng.random() < 0.9 else loaded.get(id)
        return await store.branch(
            id, expected_revision=record and record.revision, **await point(id)
        )

    async def fork(id):
        where = rng.choice([{}, await point(id), await point(id)])
        new_id = rng.choice([*IDS, f"f{next(numbers)}", f"f{next(numbers)}"])
        forked = await store.fork(id, new_conversation_id=new_id, scope=rng.choice(SCOPES), **where)
        return [forked, await store.load_entries(new_id)]

    def update(id):
        options = {"title": rng.choice([None, "Tea"]), "metadata": {"n": (1, 2)}}
        options["expected_title"] = rng.choice([None, "Tea"])
        return store.update(id, **{k: v for k, v in options.items() if rng.random() < 0.6})

    calls = [
        *[save] * 5,
        *[branch, fork] * 2,
        update,
        lambda id: store.delete(id, scope=rng.choice(SCOPES)),
        lambda id: store.list_conversations(scope=rng.choice(SCOPES), limit=rng.choice([None, 2])),
        lambda id: store.read_history(rng.choice(entry_ids), limit=rng.choice([None, 1])),
    ]
    found = []
    for _ in range(60):
        id = rng.choice(IDS)
        try:
            found.append(plain(await rng.choice(calls)(id)))
        except (UserError, KeyError) as error:
            found.append(type(error))
        found.append(plain([await store.read_record(id), await store.load_entries(id)]))
    return found


@pytest.mark.parametrize("seed", range(6))
async def test_it_answers_as_the_store_in_memory_does(memory, seed):
    with eager_compaction(2000):
        ours = await answers(PydanticConversationStore(memory), seed)
    assert ours == await answers(InMemoryConversationStore(), seed)
