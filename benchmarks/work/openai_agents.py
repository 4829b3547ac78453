"""An OpenAI Agents session."""

import asyncio

from benchmarks.work.messages import message, messages
from s3store.integrations.openai_agents import OpenAISession


def session(bench, held):
    asyncio.run(_session(bench, bench.size(held)))


async def _session(bench, held):
    await OpenAISession(bench.archive(direct=True), "s").add_items(messages(0, held))
    for label, call, expected in (
        ("get_items", lambda it: it.get_items(), messages(0, held)),
        ("get_items, last 2", lambda it: it.get_items(2), messages(held - 2, held)),
        ("add_items", lambda it: it.add_items([message(held)]), None),
        ("pop_item", lambda it: it.pop_item(), message(held)),
    ):
        session = OpenAISession(bench.archive(), "s")
        for _ in range(4):
            with bench.timed(label):
                found = await call(session)
            assert found == expected
