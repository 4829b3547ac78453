"""What holds for the tools in every framework, and then the shapes that only one of them has."""

import ast
import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store import ConfigError, InvalidValueError
from s3store.buckets.base import Transient
from s3store.tools.toolkit import Found, OutputKit
from tests.support.agents import Adk, LangChain, OpenAI, Pydantic
from tests.support.reading import NOTICE, read_back, refusal

every = pytest.mark.parametrize("framework", [LangChain, OpenAI, Adk, Pydantic])
ROWS = {"rows": [{"id": n, "name": f"é{n}"} for n in range(1500)], "total": 1500}


def log(name: str) -> str:
    """A long log."""
    return "".join(f"{name} € line {n}\n" for n in range(2000))


def rows() -> dict:
    """Many rows."""
    return ROWS


def short() -> str:
    """A few words."""
    return "A few words."


@pytest.fixture
def archive():
    return s3store.open("memory://")


def whole(preview):
    """A script that reads a result back."""
    assert len(preview.encode()) <= 16_000
    reading, answer = read_back(preview), None
    try:
        while True:
            [answer] = yield [("output_read", reading.send(answer))]
    except StopIteration as done:
        return done.value


def fetch(tool="log", **arguments):
    [preview] = yield [(tool, arguments)]
    return (yield from whole(preview))


def once(*calls):
    return (yield [*calls])


def stored(agent, user="ann", conversation="c1"):
    outputs, owner = agent.scope(user).outputs, {"conversation_id": conversation}
    return [outputs.get(info.id, **owner) for info in outputs.list(**owner)]


@every
def test_parallel_calls_are_read_back_in_a_sync_run(framework, archive):
    def script():
        calls = [("log", {"name": "a"}), ("rows", {}), ("short", {}), ("log", {"name": "b"})]
        a, table, few, b = yield calls
        arguments = {"id": NOTICE.search(b)["id"], "pattern": "line 1234$"}
        [found] = yield [("output_grep", arguments)]
        return (yield from whole(a)), (yield from whole(table)), few, found

    agent = framework(archive, [log, rows, short])
    with ThreadPoolExecutor() as thread:  # A sync run may leave its event loop on the thread.
        a, table, few, found = thread.submit(agent.run_sync, script()).result()
    assert (a, ast.literal_eval(table), few) == (log("a"), ROWS, short())
    assert found.startswith("1235 (start=") and found.endswith("b € line 1234")
    assert sorted(stored(agent)) == sorted([log("a"), log("b"), table])


@every
async def test_one_agent_keeps_users_and_conversations_apart(framework, archive):
    agent = framework(archive, [log])
    places = [("ann", "c1"), ("bob", "c1"), ("ann", "c2")]
    texts = await asyncio.gather(*(agent.run(fetch(name=u + c), u, c) for u, c in places))
    assert texts == [log(u + c) for u, c in places]
    assert [stored(agent, *place) for place in places] == [[text] for text in texts]
    [own] = agent.scope("ann").outputs.list(conversation_id="c1")
    read = ("output_read", {"id": own.id, "end": 5})
    assert [await agent.run(once(read), *place) for place in places] == [
        ["annc1"],
        *[[refusal(own.id)]] * 2,
    ]


@every
async def test_a_result_that_cannot_be_stored_comes_whole(framework, caplog):
    archive = s3store.open("memory://", timeout=0.3)
    bucket = archive._engine.client.bucket
    put = bucket.put

    def failing(key, *args, **kwargs):
        if "output" in key:
            raise Transient("timed out")
        return put(key, *args, **kwargs)

    bucket.put = failing
    assert await framework(archive, [log]).run(once(("log", {"name": "a"}))) == [log("a")]
    assert "The result of log was not stored" in caplog.text


@every
async def test_the_artifact_tools(framework, archive, tmp_path):
    def script():
        yield [("artifact_put", {"name": "a.md", "content": "é"})]
        return (
            yield [
                ("artifact_get", {"name": "a.md", "to_path": "out.md"}),
                ("artifact_list", {}),
                ("artifact_get", {"name": "a.md", "conversation_id": "c2"}),
            ]
        )

    agent = framework(archive, [], workspace=lambda context: tmp_path)
    _, listed, refused = await agent.run(script())
    assert listed == "a.md (2 bytes, text/markdown)" and refused.startswith("Unknown argument")
    assert agent.scope("ann").artifacts.get("c1", "a.md").data == (tmp_path / "out.md").read_bytes()
    assert await agent.run(once(("artifact_list", {})), "bob") == ["There are no artifacts."]


@pytest.mark.parametrize("bad", [{"max_bytes": 999}, {"max_lines": 0}, {"keep": "middle"}])
def test_bad_limits_are_refused_at_once(archive, bad):
    with pytest.raises(InvalidValueError, match=next(iter(bad))):
        OutputKit(archive, Found, **bad)


def test_a_scope_function_that_gives_nothing_is_no_shared_scope(archive):
    with pytest.raises(s3store.S3StoreError, match="scope"):
        OutputKit(archive, Found, scope=lambda _: None).place("c1")
    place = OutputKit(archive, Found, scope=lambda _: ["a", 1], conversation=str.upper).place("c1")
    assert (place.archive.scope_names, place.conversation_id) == (("a", "1"), "C1")


def test_langchain_takes_the_savers_scope_and_needs_a_thread(archive):
    scripted = LangChain(archive, [])
    from langchain.agents import create_agent

    from s3store.integrations.langchain import OutputMiddleware
    from s3store.integrations.langgraph import LangGraphSaver

    middleware, saver = [OutputMiddleware(archive)], LangGraphSaver(archive.scope("bob"))
    scripted.agent = create_agent(scripted.model, [log], middleware=middleware, checkpointer=saver)
    assert [scripted.run_sync(fetch(name="a"))] == stored(scripted, "bob") == [log("a")]
    [message] = [m for m in archive.scope("bob").readable("c1") if m.outputs][:1]
    assert archive.scope("bob").outputs.get(message.outputs[0][0], conversation_id="c1") == log("a")
    scripted.agent = create_agent(scripted.model, [log], middleware=middleware)
    with pytest.raises(ConfigError, match="thread_id"):
        scripted.run_sync(fetch(name="a"), conversation=None)


def test_langchain_commands_images_and_direct_answers(archive):
    pytest.importorskip("langchain")
    from langchain.tools import ToolRuntime, tool
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    image = {"type": "image", "url": "https://example.com/a.png"}

    @tool
    def command(runtime: ToolRuntime[dict]) -> Command:
        """Updates the state."""
        content = [{"type": "text", "text": log("a")}, image]
        message = ToolMessage(content, tool_call_id=runtime.tool_call_id, artifact=7)
        return Command(update={"messages": [message]})

    agent = LangChain(archive, [command, tool(return_direct=True)(log)])
    message = agent.invoke(agent.add(once(("command", {}))), "ann", "c1")["messages"][-2]
    assert NOTICE.search(message.content[0]["text"]) and message.content[1:] == [image]
    assert message.artifact == 7
    answer = agent.invoke(agent.add(once(("log", {"name": "b"}))), "ann", "c1")["messages"][-1]
    assert answer.content == log("b") and stored(agent) == [log("a")]


async def test_openai_streams_handoffs_and_agents_as_tools(archive):
    scripted = OpenAI(archive, [log])
    from agents import Agent, function_tool

    from s3store.integrations.openai_agents import truncate_outputs

    second = Agent("second", model=scripted.model, tools=[scripted.agent.as_tool("ask", "Asks.")])
    second.tools.append(shared := function_tool(log))
    first = Agent("first", model=scripted.model, handoffs=[second])
    second.handoffs.append(first)
    scripted.agent, scripted.handoffs = truncate_outputs(first, archive), ["transfer_to_second"]
    inner = scripted.add(fetch(name="inner"))

    def script():
        yield [("transfer_to_second", {})]
        yield [("ask", {"input": inner})]
        return (yield from fetch(name="outer"))

    async for _ in scripted.invoke(
        key := scripted.add(script()), "ann", "c1", "run_streamed"
    ).stream_events():
        pass
    texts = [scripted.results[inner], scripted.results[key]]
    assert texts == stored(scripted) == [log("inner"), log("outer")]
    assert not shared.tool_output_guardrails


async def test_openai_typed_results_images_and_final_answers(archive):
    agents = pytest.importorskip("agents")

    def picture():
        """A text and an image."""
        image = agents.ToolOutputImage(image_url="https://example.com/a.png")
        return [agents.ToolOutputText(text=log("a")), image]

    schema = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
    agent = OpenAI(archive, [picture, log, agents.function_tool(rows, output_json_schema=schema)])
    [(text, image)] = await agent.run(once(("picture", {})))
    assert NOTICE.search(text["text"]) and image["type"] == "input_image"
    assert json.loads(await agent.run(fetch("rows"))) == ROWS
    agent.agent.tool_use_behavior = {"stop_at_tool_names": ["log"]}
    assert (await agent.arun(agent.add(fetch(name="b")), "ann", "c1")).final_output == log("b")
    with pytest.raises(agents.UserError, match="session="):  # The last run's is not reused.
        await agents.Runner.run(agent.agent, agent.add(fetch(name="c")))
    agent.agent.tool_use_behavior, config = "run_llm_again", agents.RunConfig(group_id="g1")
    await agents.Runner.run(
        agent.agent, agent.add(fetch(name="d")), run_config=config, max_turns=50
    )
    assert len(archive.outputs.list(conversation_id="g1")) == 1


@pytest.mark.parametrize("streamed", [False, True])
async def test_openai_resumes_after_an_approval(archive, streamed):
    agents = pytest.importorskip("agents")
    scripted = OpenAI(archive, [agents.function_tool(log, needs_approval=True)])
    scripted.agent = scripted.agent.clone(name="clone")
    paused = await scripted.arun(key := scripted.add(fetch(name="a")), "ann", "c1")
    state = await agents.RunState.from_json(scripted.agent, paused.to_state().to_json())
    state.approve(*state.get_interruptions())
    if streamed:
        async for _ in scripted.invoke(state, "ann", "c1", "run_streamed").stream_events():
            pass
    else:
        await scripted.arun(state, "ann", "c1")
    assert [scripted.results[key]] == stored(scripted) == [log("a")]


async def test_openai_mcp_servers(archive):
    scripted = OpenAI(archive, [])
    from agents.mcp import MCPServer
    from mcp import types

    from s3store.integrations.openai_agents import truncate_outputs

    class Server(MCPServer):
        name = "logs"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *args, **kwargs):
            return [types.Tool(name="remote", input_schema={"type": "object"})]

        async def call_tool(self, *args, **kwargs):
            return types.CallToolResult(content=[types.TextContent(type="text", text=log("a"))])

    scripted.agent.mcp_servers = [Server()]
    truncate_outputs(scripted.agent, archive)
    assert await scripted.run(fetch("remote")) == log("a")


async def test_adk_redacts_first_and_nested_agents_share_the_session(archive):
    scripted = Adk(archive, [log])
    from google.adk import Agent
    from google.adk.tools import AgentTool

    def redact(tool, args, tool_context, tool_response):
        return {"result": tool_response.replace("secret", "***")} if tool.name == "log" else None

    helper = Agent(name="helper", model=scripted.model, tools=[log], after_tool_callback=redact)
    scripted.agent.tools.append(AgentTool(helper))
    inner = scripted.add(fetch(name="secret"))
    await scripted.run(once(("helper", {"request": inner}), ("log", {"name": "a"})))
    assert scripted.results[inner] == log("***")
    assert sorted(stored(scripted)) == [log("***"), log("a")]
    chats = scripted.scope("ann").conversations
    assert [chat.id for chat in chats.list()] == ["c1"]
    assert len(str([message.data for message in chats.messages("c1")])) < 16_000


async def test_pydantic_ai_keeps_files_and_metadata(archive):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    image = pydantic_ai.BinaryContent(b"\x89PNG", media_type="image/png")

    def rich():
        """A text and an image."""
        return pydantic_ai.ToolReturn([log("a"), image], content=log("b"), metadata={"n": 1})

    agent = Pydantic(archive, [rich])
    result = await agent.arun(agent.add(once(("rich", {}))), "ann", "c1")
    returned, extra = result.all_messages()[2].parts
    assert NOTICE.search(returned.content[0]) and NOTICE.search(extra.content)
    assert (returned.files, returned.metadata) == ([image], {"n": 1})
    assert stored(agent) == [log("a"), log("b")]


async def test_pydantic_ai_redacts_first_and_shares_its_stores_conversation(archive):
    agent = Pydantic(archive, [log])
    from pydantic_ai.capabilities import AbstractCapability

    from s3store.integrations.pydantic_ai import PydanticConversationStore

    class Redact(AbstractCapability):
        async def after_tool_execute(self, ctx, *, result, **_):
            return result.replace("secret", "***")

    key, names = agent.add(fetch(name="secret")), {"user_id": "ann", "conversation_id": "c1"}
    result = await agent.agent.run(key, capabilities=[Redact()], **names)
    store = PydanticConversationStore(agent.scope("ann"))
    await store.save(result)
    assert len((await store.load("c1")).messages) == len(result.all_messages())
    assert [agent.results[key]] == stored(agent) == [log("***")]
