"""An OpenAI Agents session that a second client continues, with its runs."""

import asyncio
import os
import tempfile
from uuid import uuid4

from agents import Agent, Runner, set_trace_processors, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message

import s3store
from s3store.integrations.openai_agents import OpenAIRecorder, OpenAISession


async def main(url):
    set_tracing_disabled(False)
    recorder = OpenAIRecorder(url)
    set_trace_processors([recorder])  # `add_trace_processor` would keep the export to OpenAI.
    session_id = f"openai-{uuid4().hex[:8]}"
    model = ScriptedModel([[assistant_message("Hello, Ann.")], [assistant_message("You are Ann.")]])
    agent = Agent(name="assistant", model=model)
    for prompt in ("I am Ann.", "Who am I?"):
        with s3store.open(url) as archive:
            result = await Runner.run(agent, prompt, session=OpenAISession(archive, session_id))
        print(f"{prompt} {result.final_output}")
    print(f"the model was sent {len(model.last_call.input)} items")
    recorder.force_flush()
    print("runs:", *(run.state for run in recorder.archive.runs.list()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(os.environ.get("S3STORE_URL", folder)))
