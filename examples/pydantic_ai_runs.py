"""Recorded runs of a Pydantic AI agent, with a subagent and a failing tool. Needs no model."""

import os
import tempfile
from uuid import uuid4

from pydantic_ai import Agent, ToolFailed
from pydantic_ai.models.test import TestModel

from s3store.integrations.otel import SpanRecorder

clerk = Agent(TestModel(), name="clerk")  # This model calls each tool once.
stock = Agent(TestModel(custom_output_text="Three are left."), name="stock")


@clerk.tool_plain
async def ask_stock(question: str) -> str:
    return (await stock.run(question)).output


@clerk.tool_plain
async def count(item: str) -> int:
    raise ToolFailed("The shelf is locked.")


def main(url):
    recorder = SpanRecorder(url).install()  # From here on, each invocation is a run.

    chat = f"pydantic-{uuid4().hex[:8]}"
    clerk.run_sync("Is there any tea?", conversation_id=chat)

    recorder.force_flush()
    runs = recorder.archive.runs
    for run in sorted(runs.iter(conversation_id=chat), key=lambda run: run.started_at):
        print(f"{run.name}: {run.state}, {run.input_tokens} tokens in, {run.output_tokens} out")
        for call in runs.tool_calls(run.id):
            print(f"  {call.tool_name}: {call.status}, {call.error or call.output}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(os.environ.get("S3STORE_URL", folder))
