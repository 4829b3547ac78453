import pytest

pytest.importorskip("agents")

from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types import responses
from openai.types.chat import ChatCompletion

from s3store.integrations.openai_agents import OpenAISession
from tests.readable.support import is_paired, outline


@function_tool
def look_up(order: int) -> str:
    """Find an order."""
    return {1: "shipped"}[order]


async def test_a_run_with_parallel_calls_a_failure_and_a_handoff(archive):
    summary = [{"type": "summary_text", "text": "Hm."}]
    thought = responses.ResponseReasoningItem(id="r", type="reasoning", summary=summary)
    calls = [function_call("look_up", {"order": n}, call_id=f"c{n}") for n in (1, 2)]
    handoff = function_call("transfer_to_refunds", {}, call_id="c3")
    refunds = Agent(name="refunds", model=ScriptedModel([[assistant_message("Refunded.")]]))
    model = ScriptedModel([[thought, *calls], [handoff], [assistant_message("Bye.")]])
    clerk = Agent(name="clerk", model=model, tools=[look_up], handoffs=[refunds])
    for prompt in "Müller here.", "Thanks.":
        session, config = OpenAISession(archive, "c"), RunConfig(tracing_disabled=True)
        await Runner.run(clerk, prompt, session=session, run_config=config)

    messages = archive.readable("c")
    assert outline(messages) == [
        ("user", None, "text", None, "Müller here."),
        ("assistant", None, "thinking", None, "Hm."),
        ("assistant", None, "call", "look_up", {"order": 1}),
        ("assistant", None, "call", "look_up", {"order": 2}),
        ("tool", None, "result", "look_up", "shipped"),
        ("tool", None, "failure", "look_up", messages[5].text),
        ("assistant", None, "call", "transfer_to_refunds", {}),
        ("tool", None, "result", "transfer_to_refunds", '{"assistant": "refunds"}'),
        ("assistant", "refunds", "text", None, "Refunded."),
        ("user", None, "text", None, "Thanks."),
        ("assistant", None, "text", None, "Bye."),
    ]
    assert is_paired(messages)
    assert all(archive.readable("c", last=n) == messages[-n:] for n in range(1, 12))


def test_a_chat_completion_and_its_message(archive):
    call = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"in": "x"}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    counts = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    completion = ChatCompletion(
        id="1",
        created=0,
        model="gpt",
        object="chat.completion",
        choices=[{"index": 0, "finish_reason": "tool_calls", "message": message}],
        usage=counts | {"prompt_tokens_details": {"cached_tokens": 4}},
    )
    result = {"role": "tool", "tool_call_id": "c1", "content": "a.txt"}
    inner = completion.choices[0].message.model_dump()
    archive.conversations.extend("c", [completion.model_dump(), result, inner, result])
    messages = archive.readable("c")
    turn = [("assistant", None, "call", "ls", {"in": "x"}), ("tool", None, "result", "ls", "a.txt")]
    assert outline(messages) == turn * 2
    assert (messages[0].model, messages[0].usage) == ("gpt", (10, 5, 4, 0))


def test_a_response_with_hosted_tools(archive):
    action = {"type": "search", "query": "pears"}
    output = [
        responses.ResponseFunctionWebSearch(
            id="w", type="web_search_call", status="completed", action=action
        ),
        responses.response_output_item.McpCall(
            id="m", type="mcp_call", name="get", server_label="s", arguments="{}", output="7"
        ),
        assistant_message("Seven."),
    ]
    items = [item.model_dump(exclude_none=True) for item in output]
    archive.conversations.extend("items", items)
    archive.conversations.append("whole", {"object": "response", "output": items})
    for id in "items", "whole":
        assert [row[2:] for row in outline(archive.readable(id))] == [
            ("call", "web_search", {"action": action}),
            ("call", "get", {}),
            ("result", "get", "7"),
            ("text", None, "Seven."),
        ]
