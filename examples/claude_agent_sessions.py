"""A Claude session that the SDK's helpers rename, list and read. Needs no model.

An application passes the store as `ClaudeAgentOptions(session_store=store)`, and the SDK appends.
"""

import asyncio
import os
import tempfile
from uuid import uuid4

import claude_agent_sdk as sdk

from s3store.integrations.claude_agent import ClaudeSessionStore


def line(role, text, parent=None):
    message = {"role": role, "content": text}
    return {"type": role, "uuid": str(uuid4()), "parentUuid": parent, "message": message}


async def main(url):
    project, session = sdk.project_key_for_directory(), str(uuid4())
    question = line("user", "Is there any tea?")
    lines = [question, line("assistant", "Three boxes.", question["uuid"])]
    await ClaudeSessionStore(url).append({"project_key": project, "session_id": session}, lines)

    store = ClaudeSessionStore(url)  # As a process on another machine would.
    await sdk.rename_session_via_store(store, session, "Tea stock")
    [latest] = await sdk.list_sessions_from_store(store, limit=1)
    messages = await sdk.get_session_messages_from_store(store, latest.session_id)
    print(f"{latest.summary}: {len(messages)} messages")
    for message in store.archive.scope(project).readable(session):
        print(f"{message.role}: {message.text}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(os.environ.get("S3STORE_URL", folder)))
