import pytest

pytest.importorskip("pydantic_ai")

from pydantic_ai import Agent, InstrumentationSettings, Tool

from s3store.integrations.pydantic_ai import PydanticConversationStore
from tests.integrations.otel.on_pydantic_ai import Chat, agent
from tests.integrations.pydantic_ai.support import chat


def test_a_tool_that_always_needs_approval_has_no_span_and_still_interrupts(stored):
    def pay(word: str) -> str: ...

    agent("clerk", [Tool(pay, requires_approval=True)]).run_sync("call pay:ann")
    assert [run.state for run in stored()] == ["NEED_CLARIFICATION"]


async def test_usage_that_a_subagent_shares_is_the_sum_of_both_runs(stored):
    async def delegate(ctx, word: str) -> str:
        return (await agent("helper").run(word, usage=ctx.usage)).output

    result = await agent("clerk", [Tool(delegate, takes_ctx=True)]).run("call delegate:hi")
    assert [run.input_tokens for run in stored()] == [result.usage.input_tokens - 102, 102]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{"version": 2}, {"use_aggregated_usage_attribute_names": False}]
)
async def test_other_settings_give_the_same(memory, stored, options):
    Agent.instrument_all(InstrumentationSettings(**options))
    await (chat := Chat(memory)).say("call look:a approve:b")
    [run] = stored()
    assert (run.name, run.state, run.input_tokens) == (
        "clerk",
        "NEED_CLARIFICATION",
        chat.tokens()[0],
    )
    assert [(c.tool_name, c.input, c.output, c.error) for c in memory.runs.tool_calls(run.id)] == [
        ("look", {"word": "a"}, {"found": "a"}, None),
        ("approve", {"word": "b"}, None, None),
    ]


async def test_a_run_is_linked_to_its_stored_conversation_and_is_in_its_scope(memory, stored):
    for tenant in "acme", "zeta":
        await chat(PydanticConversationStore(memory.scope(tenant)), "c", "one", "two")
    await agent("clerk").run("hi", conversation_id="unstored")
    assert [run.conversation_id for run in stored()] == ["unstored"]
    for tenant in "acme", "zeta":
        assert [run.conversation_id for run in stored(memory.scope(tenant))] == ["c", "c"]
