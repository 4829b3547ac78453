"""A record's readable messages, whole or in part, with each result paired with its call."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import sub
from typing import NamedTuple

from s3store.readable.form import Part, ReadableMessage, TokenUsage
from s3store.readable.shapes import anthropic, openai

_BATCH = 1000
_LOOK_BACK = (16, 240, 1792)
"""How many earlier messages each try reads, to find the calls that a selection has cut off."""


class Excerpt(NamedTuple):
    """Consecutive messages of a record, and where they lie among all of its messages.

    Attributes:
        start: How many messages come before these.
    """

    messages: list[ReadableMessage]
    start: int
    total: int


class Messages(ABC):
    """The messages of one record as of one commit. `JournalKind.messages` gives them.

    They are read as they are asked for. A selection may need up to 2,048 earlier messages as well:
    to find the call of a result, the agent that is speaking, or the start of a reply that is stored
    as several messages.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[ReadableMessage]:
        return self.between()

    def between(self, start: int = 0, stop: int | None = None) -> Iterator[ReadableMessage]:
        """The messages from position `start` up to `stop`, read a batch at a time."""
        batch = self._first(_BATCH, start, stop)
        pairing = self._pair(batch) if start else _Pairing(batch)
        yield from batch
        while len(batch) == _BATCH:
            batch = self._first(_BATCH, batch[-1].position + 1, stop)
            pairing.add(batch)
            yield from batch

    def first(self, count: int, start: int = 0, stop: int | None = None) -> list[ReadableMessage]:
        """The first `count` messages from position `start` up to `stop`."""
        self._pair(found := self._first(count, start, stop))
        return found

    def last(self, count: int, stop: int | None = None) -> list[ReadableMessage]:
        """The last `count` messages before position `stop`, oldest first."""
        self._pair(found := self._last(count, stop))
        return found

    def with_ids(self, ids: Iterable[str]) -> list[ReadableMessage]:
        """The messages with these ids, oldest first. An id that none has is left out."""
        found = self._with_ids({*ids})
        for message in found:
            self._pair([message])
        return found

    def excerpt(self, count: int, start: int | None, around: str | None) -> Excerpt | None:
        """`count` messages from an index, around an id, or else the last. None for an absent id."""
        positions = self._positions()
        if around is not None:
            if (position := self._position_of(around)) is None:
                return None
            start = min(bisect_left(positions, position) - count // 2, len(self) - count)
        if start is None or start >= len(self):
            start = len(self) - count
        start = max(start, 0)
        found = self.first(count, positions[start]) if start < len(self) else []
        return Excerpt(found, start, len(self))

    @abstractmethod
    def _positions(self) -> Sequence[int]:
        """The position of each message, in order."""

    @abstractmethod
    def _position_of(self, id: str) -> int | None:
        """The position of the message with that id, if there is one."""

    @abstractmethod
    def _first(self, count: int, start: int, stop: int | None) -> list[ReadableMessage]:
        """The first `count` messages in a range of positions, not yet paired."""

    @abstractmethod
    def _last(self, count: int, stop: int | None) -> list[ReadableMessage]:
        """The last `count` messages before a position, not yet paired."""

    @abstractmethod
    def _with_ids(self, ids: set[str]) -> list[ReadableMessage]:
        """The messages with these ids in order, not yet paired."""

    def _pair(self, selected: list[ReadableMessage]) -> "_Pairing":
        """Pair the results in consecutive messages with their calls, reading back as needed."""
        pairing, known = _Pairing(selected), selected
        for count in _LOOK_BACK:
            if not known or not known[0].position or pairing.is_complete(selected):
                break
            if not (earlier := self._last(count, known[0].position)):
                break
            pairing = _Pairing(known := earlier + known)
        return pairing


class MessageList(Messages):
    """Messages that are stored as one value, such as a thread's state, and so are all at hand."""

    def __init__(self, messages: Sequence[ReadableMessage] = ()) -> None:
        self.all = [*messages]
        """Every message. Its time and its agent are exact only once it has been selected."""
        for position, message in enumerate(self.all):
            message.position = position
        _Pairing(self.all)

    def __len__(self) -> int:
        return len(self.all)

    def _positions(self) -> Sequence[int]:
        return range(len(self.all))

    def _position_of(self, id: str) -> int | None:
        return next((message.position for message in self.all if message.id == id), None)

    def _trace(self, start: int) -> bool:
        """Fill in times and agents from this position on, and return whether that changed any.

        A subclass that needs requests to find them overrides this, so that it makes them only for
        the messages that are asked for.
        """
        return False

    def _first(self, count: int, start: int, stop: int | None) -> list[ReadableMessage]:
        return self._traced(self.all[start : start + count if stop is None else stop][:count])

    def _last(self, count: int, stop: int | None) -> list[ReadableMessage]:
        earlier = self.all[:stop]
        return self._traced(earlier[max(len(earlier) - count, 0) :])

    def _with_ids(self, ids: set[str]) -> list[ReadableMessage]:
        return self._traced([message for message in self.all if message.id in ids])

    def _pair(self, selected: list[ReadableMessage]) -> "_Pairing":
        return _Pairing(())

    def _traced(self, selected: list[ReadableMessage]) -> list[ReadableMessage]:
        if selected:
            start = selected[0].position
            while start and self.all[start].role == "tool":  # A result has the agent of its call.
                start -= 1
            if self._trace(start):
                _Pairing(self.all)
        return selected


class _Pairing:
    """Goes through messages in order. It gives each result its call, and names their agents.

    Claude Code stores one reply as several messages, each with the reply's tokens so far. Each is
    left with only its own share here, so that they add up to the reply's.
    """

    def __init__(self, messages: Iterable[ReadableMessage]) -> None:
        self._open: dict[str | None, list[tuple[Part, str | None]]] = {}
        """The calls that have no result yet, each with its agent, by id or else by tool."""
        self._speaker: str | None = None
        """The agent that this turn was last handed to. OpenAI's items name no agents otherwise."""
        self._first_turn: int | None = None
        """The position of the first message that tells who the speaker is from there on."""
        self._replies: dict[str | None, tuple[str, TokenUsage]] = {}
        """For each agent, the id of its latest reply, and the tokens counted for that."""
        self._first_replies: dict[str | None, int] = {}
        """For each agent, the position of the first message that is a part of a reply."""
        self.add(messages)

    def add(self, messages: Iterable[ReadableMessage]) -> None:
        """Go on with the messages that come next."""
        for message in messages:
            if message.role == "user":
                self._hand_to(None, message)
            elif message.shape == openai.SHAPE and message.role == "assistant":
                message.agent = message.agent or self._speaker
            elif reply := anthropic.reply_of(message):
                self._count(message, *reply)
            for part in message.parts:
                if part.kind == "call":
                    self._open.setdefault(_key(part), []).append((part, message.agent))
                elif part.kind == "result":
                    self._answer(part, message)

    def is_complete(self, selected: list[ReadableMessage]) -> bool:
        """Whether earlier messages could add nothing to the selected ones."""
        first = selected[0]
        knows_speaker = self._first_turn is not None and self._first_turn <= first.position
        parts = chain.from_iterable(message.parts for message in selected)
        is_paired = all(part.call for part in parts if part.kind == "result" and _key(part))
        knows_replies = all(position < first.position for position in self._first_replies.values())
        return is_paired and knows_replies and (knows_speaker or first.shape != openai.SHAPE)

    def _count(self, message: ReadableMessage, id: str, so_far: TokenUsage) -> None:
        """Reduce the message's tokens to those that its reply's earlier messages do not have."""
        self._first_replies.setdefault(message.agent, message.position)
        last_id, counted = self._replies.get(message.agent, (None, so_far))
        if last_id == id:
            so_far = TokenUsage(*map(max, so_far, counted))
            more = TokenUsage(*map(sub, so_far, counted))
            message.usage = more if any(more) else None
        self._replies[message.agent] = id, so_far

    def _answer(self, result: Part, message: ReadableMessage) -> None:
        """Give a result its call, and take that off the open calls."""
        if calls := self._open.get(key := _key(result)):
            # Two agents of one session may use the same id. Calls without ids go in order.
            own = [n for n, (_, agent) in enumerate(calls[-8:]) if agent == message.agent]
            latest = own[-1] - len(calls[-8:]) if own else -1
            result.call, agent = calls.pop(latest if result.call_id else 0)
            result.name, message.agent = result.name or result.call.name, message.agent or agent
            if not calls:
                del self._open[key]
        if message.shape == openai.SHAPE and (agent := openai.handed_to(result)):
            self._hand_to(agent, message)

    def _hand_to(self, agent: str | None, message: ReadableMessage) -> None:
        self._speaker = agent
        if self._first_turn is None:
            self._first_turn = message.position


def _key(part: Part) -> str | None:
    return part.call_id or part.name
