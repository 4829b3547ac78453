"""The Claude Agent SDK's `SessionStore` on an archive's conversations."""

import asyncio
import json
from uuid import uuid4
from weakref import WeakValueDictionary

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from s3store import aio
from s3store.archive import ArchiveLike, as_archive, one_call
from s3store.cache import Cache
from s3store.errors import log_damage
from s3store.integrations.claude_agent._transcript import Transcript, name_for, summary_of

_FAILED_BYTES = 64 * 2**20
"""How many bytes of failed appends are remembered. The SDK retries one within a second."""


class ClaudeSessionStore(SessionStore):
    """A store for `ClaudeAgentOptions(session_store=)` and the SDK's helpers, under asyncio.

    `archive` is an archive, a URL, or None for the settings. A session is the conversation of its
    id, in the scope that is named after its project key.

    >>> store = ClaudeSessionStore("memory://")
    >>> line = {"type": "user", "uuid": "u1", "message": {"role": "user", "content": "Hello"}}
    >>> asyncio.run(store.append({"project_key": "shop", "session_id": "s1"}, [line]))
    >>> [message.text for message in store.archive.scope("shop").readable("s1")]
    ['Hello']
    """

    def __init__(self, archive: ArchiveLike = None) -> None:
        self.archive = as_archive(archive)
        self._queues: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._failed = Cache(_FAILED_BYTES)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Store all of the entries or none, in the order of the calls.

        An entry whose `uuid` is there already replaces that one in place. An entry without a `uuid`
        is not doubled either, if a retry after an error passes the same objects, as the SDK does.
        """
        transcript, text = Transcript(self.archive, key), json.dumps(entries)
        # Equal entries may be meant twice, as when a tag is set again. So a retry is recognised by
        # the identity of its objects, and gets the message ids of the attempt that may have landed.
        batch = (transcript.identity, hash(text), *map(id, entries))
        token, _ = self._failed.get(batch) or (uuid4().hex, None)
        messages = [transcript.message(e, f"{token}-{n}") for n, e in enumerate(json.loads(text))]
        if not messages:
            return
        place = (asyncio.get_running_loop(), transcript.identity)
        try:
            with one_call(self.archive):  # Also the wait for earlier appends.
                async with self._queues.setdefault(place, asyncio.Lock()):
                    await aio.call(transcript.append, messages)
        except BaseException:
            # The objects are kept alive, or new ones could get their ids and pass for a retry.
            self._failed.put(batch, (token, [*entries]), min(len(text), _FAILED_BYTES))
            raise
        self._failed.discard(batch)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """The transcript's entries in order, or None if it has none."""
        return await aio.call(Transcript(self.archive, key).load)

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """The project's sessions, each with the time of the last write to its conversation."""
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": s["session_id"], "mtime": s["mtime"]} for s in summaries]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """The summaries of the project's sessions. A damaged session is logged and left out."""
        chats = self.archive.scope(name_for(project_key)).conversations
        return await aio.call(
            lambda: [*filter(None, map(summary_of, chats.iter(on_damage=log_damage)))]
        )

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """The subpaths of the session's other transcripts, such as those of its subagents."""
        main = SessionKey(project_key=key["project_key"], session_id=key["session_id"])
        return await aio.call(Transcript(self.archive, main).subpaths)

    async def delete(self, key: SessionKey) -> None:
        """Delete the session with its subagents and files in one commit, or else one subpath."""
        await aio.call(Transcript(self.archive, key).delete)
