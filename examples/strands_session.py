"""A Strands agent that is built twice and goes on where it stopped. Needs no model or network."""

import os
import tempfile
from uuid import uuid4

from strands import Agent
from strands.models import Model

import s3store
from s3store.integrations.otel import SpanRecorder
from s3store.integrations.strands import StrandsSessionManager, StrandsStorage


class FakeModel(Model):
    def update_config(self, **config): ...

    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockDelta": {"delta": {"text": f"That was message {len(messages)}."}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def build(archive, session_id):
    return Agent(
        model=FakeModel(),
        session_manager=StrandsSessionManager(archive, session_id),
        storage=StrandsStorage(archive),
        callback_handler=None,
    )


def main(url):
    session_id = f"strands-{uuid4().hex[:8]}"
    recorder = SpanRecorder(url).install()  # From here on, each invocation is a run.
    with s3store.open(url) as archive:
        agent = build(archive, session_id)
        agent.state.set("name", "Ann")
        agent("Hello.")

    with s3store.open(url) as archive:
        agent = build(archive, session_id)
        print(f"resumed with {len(agent.messages)} messages and state {agent.state.get()}")
        agent("Hello again.")
        for message in archive.conversations.messages(session_id):
            print(f"{message.data['role']}: {message.data['content'][0]['text']}")
        recorder.force_flush()
        print(f"{len(archive.runs.list(conversation_id=session_id).items)} runs recorded")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(os.environ.get("S3STORE_URL", folder))
