"""A Strands session as a conversation."""

import asyncio
import logging
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from strands import Snapshot, hooks
from strands.bidi.hooks import BidiAgentStopEvent, BidiBeforeConnectionRestartEvent
from strands.multiagent.base import MultiAgentBase
from strands.session import SessionManager
from strands.types.agent import LocalAgent
from strands.types.content import Message
from strands.types.exceptions import SessionException

from s3store import NotFoundError, OutcomeUnknownError, S3StoreError, aio
from s3store.archive import ArchiveLike, as_archive
from s3store.integrations.otel import link_session
from s3store.integrations.strands._member import Member
from s3store.integrations.strands._places import Places
from s3store.integrations.strands.storage import normal
from s3store.names import Id, check_id

log = logging.getLogger("s3store")

_START_EVENTS: list[type[hooks.BaseHookEvent]] = [
    hooks.BeforeInvocationEvent,
    hooks.BeforeNodeCallEvent,
]
_AGENT_EVENTS: list[type[hooks.BaseHookEvent]] = [
    hooks.MessageUpdatedEvent,
    BidiAgentStopEvent,
    BidiBeforeConnectionRestartEvent,
]
_ORCHESTRATOR_EVENTS: list[type[hooks.BaseHookEvent]] = [
    hooks.AfterNodeCallEvent,
    hooks.AfterMultiAgentInvocationEvent,
]


class StrandsSessionManager(SessionManager[LocalAgent]):
    """Keeps a Strands session in the conversation `session_id`, for `Agent(session_manager=)`.

    `archive` is an archive, a URL, or None for the settings. Each message is saved with the agent's
    state in one commit, and both are restored as they were.

    Agents with different ids share a session freely. Of two copies of one agent, the one that falls
    behind gets `StaleError`.
    """

    def __init__(self, archive: ArchiveLike, session_id: Id) -> None:
        self.archive = as_archive(archive)
        self.session_id = check_id(session_id, "session id")
        self._members: WeakKeyDictionary[LocalAgent | MultiAgentBase, Member] = WeakKeyDictionary()
        # The agents whose invocation has yet to save its prompt, and those whose last save failed.
        self._prompted: WeakSet[LocalAgent] = WeakSet()
        self._failed: WeakSet[LocalAgent] = WeakSet()

    def register_hooks(self, registry: hooks.HookRegistry, **kwargs: Any) -> None:
        """Have the agent or orchestrator restored when it is built, and saved as it runs."""

        async def save_agent(event: Any) -> None:
            await aio.call(self._note_agent(event.agent).flush)

        async def save_orchestrator(event: Any) -> None:
            await aio.call(self._note_orchestrator(event.source).flush)

        # Strands raises these two in constructors, which cannot await.
        registry.add_callback(hooks.AgentInitializedEvent, lambda e: self.initialize(e.agent))
        registry.add_callback(
            hooks.MultiAgentInitializedEvent, lambda e: self.initialize_multi_agent(e.source)
        )
        # First, so that a recorded run knows its scope before anything can hold it up.
        registry.add_callback(
            _START_EVENTS,
            lambda _: link_session(self.archive, self.session_id),
            order=hooks.HookOrder.SDK_FIRST,
        )
        # Last, so that what other hooks change is part of the same save.
        last = hooks.HookOrder.SDK_LAST
        registry.add_callback(hooks.BeforeInvocationEvent, self._begin, order=last)
        registry.add_callback(hooks.MessageAddedEvent, self._save_message, order=last)
        registry.add_callback(hooks.AfterInvocationEvent, self._end, order=last)
        registry.add_callback(_AGENT_EVENTS, save_agent, order=last)
        registry.add_callback(_ORCHESTRATOR_EVENTS, save_orchestrator, order=last)

    def initialize(self, agent: LocalAgent, **kwargs: Any) -> None:
        """Restore the agent from its last save. A new agent's first messages are saved."""
        manager = agent.context_manager
        if manager and manager.archive:
            if not manager.archive_is_durable:
                raise SessionException(
                    "The context manager keeps what it offloads in memory, so a restored agent "
                    "could not retrieve it. Give the agent storage=StrandsStorage(archive)."
                )
            if normal(folder := f"{self.session_id}/") != folder:
                raise SessionException(
                    f"Strands would file what the session {self.session_id!r} offloads under "
                    "another id. Use an id with no slash at either end and no two in a row."
                )
        if saved := self._member(agent).load():
            messages, state = saved
            # A stateful model's server has the history, and would get it twice.
            data = {**state, "messages": [] if agent.model.stateful else _Unshared(messages)}
            agent.load_snapshot(Snapshot("agent", "1.0", data, app_data={}))
        elif agent.messages:
            self.sync_agent(agent)

    def append_message(self, message: Message, agent: LocalAgent, **kwargs: Any) -> None:
        """Save the agent, after adding the message to it unless it is there already."""
        if not _holding(agent, message):
            agent.messages.append(message)
        self.sync_agent(agent)

    def redact_latest_message(
        self, redact_message: Message, agent: LocalAgent, **kwargs: Any
    ) -> None:
        """Replace the content of the newest message, in the agent and in the archive."""
        newest = [m for m in agent.messages[-1:] if m["role"] == redact_message["role"]]
        if not (redacted := _holding(agent, redact_message) or newest):
            raise SessionException("No message to redact.")
        for message in redacted:
            message["content"] = redact_message["content"]
        self.sync_agent(agent)

    def sync_agent(self, agent: LocalAgent, **kwargs: Any) -> None:
        """Save whatever has changed in the agent's messages and state."""
        self._note_agent(agent).flush()

    def initialize_multi_agent(self, source: MultiAgentBase, **kwargs: Any) -> None:
        """Restore a `Graph` or a `Swarm` from its last save."""
        if saved := self._member(source).load():
            source.deserialize_state(saved[1])

    def sync_multi_agent(self, source: MultiAgentBase, **kwargs: Any) -> None:
        """Save the state of a `Graph` or a `Swarm`, if it has changed."""
        self._note_orchestrator(source).flush()

    async def delete_session(self) -> None:
        """Delete the conversation, and what context managers offloaded to `StrandsStorage`."""
        with suppress(NotFoundError):
            await self.archive.aio.conversations.delete(self.session_id)
        await aio.call(Places(self.archive).forget_unowned_context, self.session_id)

    def _begin(self, event: hooks.BeforeInvocationEvent) -> None:
        self._failed.discard(event.agent)
        if event.messages and not event.cancel:
            self._prompted.add(event.agent)

    async def _save_message(self, event: hooks.MessageAddedEvent) -> None:
        """Save, and take back a prompt that was refused, so that a retry does not double it."""
        agent, member = event.agent, self._note_agent(event.agent)
        is_prompt = agent in self._prompted and agent.messages[-1] is event.message
        self._prompted.discard(agent)
        self._failed.discard(agent)
        try:
            await aio.call(member.flush)
        except S3StoreError as error:
            self._failed.add(agent)
            if is_prompt and not isinstance(error, OutcomeUnknownError):
                agent.messages.pop()
                member.withdraw_last()
            raise

    async def _end(self, event: hooks.AfterInvocationEvent) -> None:
        """Save, but never hide the failed save or the cancellation that ended the invocation."""
        self._prompted.discard(event.agent)
        if event.agent in self._failed:
            self._failed.remove(event.agent)
            return
        cancelled = event.result is None and isinstance(sys.exception(), asyncio.CancelledError)
        try:
            await aio.call(self._note_agent(event.agent).flush)
        except S3StoreError as error:
            if not cancelled:
                raise
            log.warning("Could not save a cancelled invocation. %s", error)

    def _note_agent(self, agent: LocalAgent) -> Member:
        member = self._member(agent)
        member.note(
            agent.messages, agent.take_snapshot(preset="session", exclude=["messages"]).data
        )
        return member

    def _note_orchestrator(self, source: MultiAgentBase) -> Member:
        member = self._member(source)
        member.note([], source.serialize_state())
        return member

    def _member(self, owner: LocalAgent | MultiAgentBase) -> Member:
        if owner not in self._members:
            if isinstance(owner, MultiAgentBase):
                kind, id = "orchestrator", owner.id
            else:
                kind, id = "agent", owner.agent_id
            self._members[owner] = Member(self.archive.conversations, self.session_id, kind, id)
        return self._members[owner]


class _Unshared(list[Message]):
    """Messages that nothing else refers to. Strands need not copy them as it loads a snapshot."""

    def __deepcopy__(self, memo: object) -> list[Message]:
        return [*self]


def _holding(agent: LocalAgent, message: Message) -> list[Message]:
    """The agent's messages that are this one."""
    id = message.get("tracking_id")
    return [m for m in agent.messages if m is message or (id and m.get("tracking_id") == id)]
