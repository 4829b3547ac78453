"""A Strands agent that is built again from storage, and takes turns.

It keeps all its messages in its context, or with a `window` only so many of the last.
"""

import warnings
from types import SimpleNamespace

from strands import Agent
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
)
from strands.models import Model
from strands.session import SnapshotSessionManager

from tests.support.prose import prose


class Reciter(Model):
    said = 0
    """The number of the passage that it answers with."""

    def update_config(self, **config): ...

    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockDelta": {"delta": {"text": prose(self.said)}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def ours(bench, held, turns=21, window=0):
    from s3store.integrations.strands import StrandsSessionManager

    def manager(archive):
        return StrandsSessionManager(archive, "s")

    _converse(bench, held, turns, bench.archive, manager, window, piecemeal=True)


def storage(bench, held, turns):
    from s3store.integrations.strands import StrandsStorage

    _converse(bench, held, turns, bench.archive, lambda it: _snapshots(StrandsStorage(it)))


def sessions(bench, held, turns=21):
    from strands.session.s3_session_manager import S3SessionManager

    def manager(client):
        return S3SessionManager("s", bench.bucket, bench.prefix, _lending(client))

    warnings.filterwarnings("ignore", "S3SessionManager is deprecated")
    _converse(bench, held, turns, bench.boto, manager, resumes=3)


def snapshots(bench, held, turns=21, window=0):
    from strands.storage import S3Storage

    def manager(client):
        session = _lending(client)
        return _snapshots(S3Storage(bench.bucket, prefix=bench.prefix, boto_session=session))

    _converse(bench, held, turns, bench.boto, manager, window)


def _snapshots(storage):
    return SnapshotSessionManager("s", storage=storage, save_latest_on="message")


def _lending(client):
    """A session that hands out a warm client, since these classes take no client."""
    return SimpleNamespace(client=lambda *args, **kwargs: client)


def _converse(bench, held, turns, connect, manager, window=0, resumes=9, piecemeal=False):
    def agent(client, messages=None):
        context = SlidingWindowConversationManager(window) if window else NullConversationManager()
        return Agent(
            model=Reciter(),
            messages=messages,
            session_manager=manager(client),
            conversation_manager=context,
            callback_handler=None,
        )

    def check(agent, count):
        texts = [message["content"][0]["text"] for message in agent.messages]
        assert texts == [prose(n) for n in range(count)][-window:]

    def ask(agent, n):
        agent.model.said = n + 1
        agent(prose(n))

    held, turns = bench.size(held // 2) * 2, bench.size(turns)
    earlier = [
        {"role": ("user", "assistant")[n % 2], "content": [{"text": prose(n)}]}
        for n in range(held - 2)
    ]
    first = agent(connect(direct=True), None if piecemeal else earlier)
    # One large commit would leave a journal with fewer segments than real turns do.
    for start in range(len(first.messages), len(earlier), step := max(held // 100, 10)):
        first.messages += earlier[start : start + step]
        first._session_manager.sync_agent(first)
    ask(first, held - 2)
    for _ in range(bench.size(resumes)):
        client = connect()
        with bench.timed("resume"):
            resumed = agent(client)
        check(resumed, held)
    for n in range(held, held + 2 * turns, 2):
        with bench.timed("turn"):
            ask(resumed, n)
    check(agent(connect(direct=True)), held + 2 * turns)
