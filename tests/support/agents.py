"""One agent in each of four frameworks, with our tools and a model that follows scripts.

A script is a generator. It yields the tool calls of a turn, as (name, arguments), and is sent
their results as the model sees them. The prompt of a run is the key of its script.
"""

import asyncio
import json
from itertools import count

import pytest


class Scripted:
    """`user` selects a scope, in the way that is usual in the framework."""

    def __init__(self, archive, tools, workspace=None, **options):
        self.archive, self.scripts, self.pending, self.results = archive, {}, {}, {}
        self.numbers = count()
        self.agent = self.build(tools, workspace, options)

    def scope(self, user):
        return self.archive.scope(user)

    async def run(self, script, user="ann", conversation="c1"):
        await self.arun(key := self.add(script), user, conversation)
        return self.results[key]

    def run_sync(self, script, user="ann", conversation="c1"):
        self.invoke(key := self.add(script), user, conversation)
        return self.results[key]

    def add(self, script):
        self.scripts[key := f"script {next(self.numbers)}"] = script
        return key

    def turn(self, key, results, offered):
        """The next calls as (id, name, arguments), given the results so far by id."""
        ids = self.pending.get(key)
        try:
            calls = self.scripts[key].send(ids and [results[id] for id in ids])
        except StopIteration as done:
            self.results[key] = done.value
            return []
        assert {name for name, _ in calls} <= {*offered}
        calls = [(f"call{next(self.numbers)}", *call) for call in calls]
        self.pending[key] = [call[0] for call in calls]
        return calls


class LangChain(Scripted):
    def build(self, tools, workspace, options):
        pytest.importorskip("langchain")
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langchain_core.utils.function_calling import convert_to_openai_tool

        from s3store.integrations.langchain import OutputMiddleware, artifact_tools

        turn = self.turn

        class Model(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, tools, **_):
                return self.bind(
                    names=[convert_to_openai_tool(t)["function"]["name"] for t in tools]
                )

            def _generate(self, messages, stop=None, run_manager=None, names=()):
                key = [m.content for m in messages if m.type == "human"][-1]
                results = {m.tool_call_id: m.content for m in messages if m.type == "tool"}
                calls = [{"id": i, "name": n, "args": a} for i, n, a in turn(key, results, names)]
                message = AIMessage("" if calls else "Done", tool_calls=calls)
                return ChatResult(generations=[ChatGeneration(message=message)])

        def scope(runtime):
            return runtime.context["user"]

        self.model = Model()
        return create_agent(
            self.model,
            [*tools, *artifact_tools(self.archive, scope=scope, workspace=workspace)],
            middleware=[OutputMiddleware(self.archive, scope=scope, **options)],
        )

    def invoke(self, key, user, conversation, method="invoke"):
        config = {"configurable": {"thread_id": conversation}}
        return getattr(self.agent, method)({"messages": [key]}, config, context={"user": user})

    async def arun(self, key, user, conversation):
        return await self.invoke(key, user, conversation, "ainvoke")


class OpenAI(Scripted):
    def build(self, tools, workspace, options):
        agents = pytest.importorskip("agents")
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

        from s3store.integrations.openai_agents import artifact_tools, truncate_outputs

        def respond(call):
            key = [item["content"] for item in call.input if item.get("role") == "user"][-1]
            results = {item["call_id"]: item["output"] for item in call.input if "output" in item}
            calls = self.turn(key, results, [t.name for t in call.tools] + self.handoffs)
            made = [function_call(name, arguments, call_id=id) for id, name, arguments in calls]
            return made or [assistant_message("Done")]

        self.handoffs = []
        self.model = ScriptedModel([ModelStep.respond(respond) for _ in range(100)])
        tools = [agents.function_tool(t) if not hasattr(t, "name") else t for t in tools]
        tools += artifact_tools(self.archive, workspace=workspace)
        agent = agents.Agent("agent", model=self.model, tools=tools)
        return truncate_outputs(agent, self.archive, **options)

    def invoke(self, key, user, conversation, method="run_sync"):
        from agents import Runner

        from s3store.integrations.openai_agents import OpenAISession

        session = OpenAISession(self.scope(user), conversation)
        return getattr(Runner, method)(self.agent, key, session=session, max_turns=50)

    async def arun(self, key, user, conversation):
        return await self.invoke(key, user, conversation, "run")


class Adk(Scripted):
    def scope(self, user):
        return self.archive.scope("app", user)

    def build(self, tools, workspace, options):
        pytest.importorskip("google.adk")
        from google.adk import Agent, Runner
        from google.adk.apps import App
        from google.adk.models import BaseLlm, LlmResponse
        from google.genai import types

        from s3store.integrations.adk import AdkSessionService, OutputPlugin, artifact_tools

        turn = self.turn

        def seen(response):
            return next(iter(response.values())) if len(response) == 1 else json.dumps(response)

        class Model(BaseLlm):
            async def generate_content_async(self, llm_request, stream=False):
                parts = [part for content in llm_request.contents for part in content.parts]
                key = [p.text for p in parts if (p.text or "").startswith("script")][-1]
                responses = filter(None, (part.function_response for part in parts))
                results = {r.id: seen(r.response) for r in responses}
                offered = [
                    f.name for t in llm_request.config.tools for f in t.function_declarations
                ]
                made = [
                    types.Part(function_call=types.FunctionCall(id=id, name=name, args=arguments))
                    for id, name, arguments in turn(key, results, offered)
                ]
                parts = made or [types.Part(text="Done")]
                yield LlmResponse(content=types.Content(role="model", parts=parts))

        self.model = Model(model="scripted")
        tools = [*tools, *artifact_tools(self.archive, workspace=workspace)]
        agent = Agent(name="agent", model=self.model, tools=tools)
        app = App(name="app", root_agent=agent, plugins=[OutputPlugin(self.archive, **options)])
        sessions = AdkSessionService(self.archive)
        self.runner = Runner(app=app, session_service=sessions, auto_create_session=True)
        return agent

    def arguments(self, key, user, conversation):
        from google.genai import types

        message = types.Content(role="user", parts=[types.Part(text=key)])
        return {"user_id": user, "session_id": conversation, "new_message": message}

    def invoke(self, *run):
        return [*self.runner.run(**self.arguments(*run))]

    async def arun(self, *run):
        return [event async for event in self.runner.run_async(**self.arguments(*run))]


class Pydantic(Scripted):
    def build(self, tools, workspace, options):
        pydantic_ai = pytest.importorskip("pydantic_ai")
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        from s3store.integrations.pydantic_ai import OutputCapability, artifact_tools

        async def respond(messages, info):
            await asyncio.sleep(0)
            parts = [part for message in messages for part in message.parts]
            key = next(part.content for part in parts if part.part_kind == "user-prompt")
            returns = [part for part in parts if part.part_kind == "tool-return"]
            results = {p.tool_call_id: p.model_response_str(wrap_if_error=False) for p in returns}
            calls = self.turn(key, results, [tool.name for tool in info.function_tools])
            made = [ToolCallPart(name, arguments, id) for id, name, arguments in calls]
            return ModelResponse(made or [TextPart("Done")])

        def scope(context):
            return context.user_id

        return pydantic_ai.Agent(
            FunctionModel(respond),
            tools=[*tools, *artifact_tools(self.archive, scope=scope, workspace=workspace)],
            capabilities=[OutputCapability(self.archive, scope=scope, **options)],
        )

    def invoke(self, key, user, conversation, method="run_sync"):
        return getattr(self.agent, method)(key, user_id=user, conversation_id=conversation)

    async def arun(self, key, user, conversation):
        return await self.invoke(key, user, conversation, "run")
