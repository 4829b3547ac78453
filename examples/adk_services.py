"""An ADK agent whose session, state and files outlive its runner. Needs no model or network."""

import asyncio
import os
import tempfile
from uuid import uuid4

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.tools import ToolContext
from google.genai.types import Content, GenerateContentResponseUsageMetadata, Part

import s3store
from s3store.integrations.adk import AdkArtifactService, AdkSessionService
from s3store.integrations.otel import SpanRecorder


class FakeModel(BaseLlm):
    model: str = "fake"

    async def generate_content_async(self, llm_request, stream=False):
        if text := llm_request.contents[-1].parts[0].text:
            part = Part.from_function_call(name="keep_note", args={"text": text})
        else:
            part = Part(text="Noted.")
        yield LlmResponse(
            content=Content(role="model", parts=[part]),
            usage_metadata=GenerateContentResponseUsageMetadata(),
        )


async def keep_note(text: str, tool_context: ToolContext) -> dict:
    """Save a note as a file."""
    tool_context.state["user:notes"] = tool_context.state.get("user:notes", 0) + 1
    return {"version": await tool_context.save_artifact("note.txt", Part(text=text))}


async def main(url):
    ids = {"user_id": f"user-{uuid4().hex[:8]}", "session_id": "monday"}
    recorder = SpanRecorder(url).install()  # From here on, each invocation is a run.
    for text in ("Buy milk.", "Buy oat milk."):
        with s3store.open(url) as archive:
            sessions, files = AdkSessionService(archive), AdkArtifactService(archive)
            runner = Runner(
                app_name="notes",
                agent=LlmAgent(name="clerk", model=FakeModel(), tools=[keep_note]),
                session_service=sessions,
                artifact_service=files,
                auto_create_session=True,
            )
            message = Content(role="user", parts=[Part(text=text)])
            async for event in runner.run_async(**ids, new_message=message):
                if event.is_final_response():
                    print(text, event.content.parts[0].text)
            session = await sessions.get_session(app_name="notes", **ids)
            versions = await files.list_versions(app_name="notes", **ids, filename="note.txt")
            print(f"{len(session.events)} events, state {session.state}, versions {versions}")
    recorder.force_flush()
    runs = recorder.archive.scope("notes", ids["user_id"]).runs
    print(f"{len(runs.list(conversation_id='monday').items)} runs recorded")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(os.environ.get("S3STORE_URL", folder)))
