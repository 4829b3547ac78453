"""`archive.follow`: polling a record's head, and telling which of its messages are new.

A `Follower` never waits itself, so that the sync loop can sleep and the async one can await.
"""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from s3store import names
from s3store.collections._readable import candidates, message_id, messages_of, the_one
from s3store.errors import InvalidValueError, NotFoundError, UnavailableError
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Id
from s3store.readable import MessageList, Messages, ReadableMessage
from s3store.readable.form import PLACE
from s3store.readable.shapes import harness_utils

log = logging.getLogger("s3store")

_INTERVAL = 0.35
"""Seconds between polls. A message that is held back for one poll still comes within a second."""
_TAIL = 16


class Follower:
    """Call `poll`, wait for as long as `pause` says, and repeat until that is None."""

    def __init__(
        self,
        engine: Engine,
        scope: names.Scope,
        id: Id,
        kind: str | None,
        after: Id | None,
        timeout: float | None,
        subgraphs: bool,
    ) -> None:
        if timeout is not None and not (type(timeout) in (int, float) and timeout >= 0):
            raise InvalidValueError(f"timeout must be 0 or more seconds, not {timeout!r:.40}.")
        self._runtime, self._after = engine.runtime, message_id(after)
        self._timeout = math.inf if timeout is None else timeout
        self._watches = deque(_Watch(j, subgraphs) for j in candidates(engine, scope, id, kind))
        """The records that may be meant. Once one has messages, only that one is left."""
        self._has_started = False
        self._outage: UnavailableError | None = None
        self._deadline: float | None = None

    def __iter__(self) -> Iterator[ReadableMessage]:
        while True:
            yield from self.poll()
            if (pause := self.pause()) is None:
                return
            self._runtime.sleep(pause)

    def poll(self) -> list[ReadableMessage]:
        """The messages that are new. If nothing has changed, this is one request with no body."""
        try:
            new = self._poll_next() if self._has_started else self._start()
        except UnavailableError as error:
            if not self._outage:
                log.warning("Following goes on when the storage is back. %s", error)
            self._outage = error
            return []
        self._outage = None
        if new:
            self._deadline = None
        return new

    def pause(self) -> float | None:
        """Seconds until the next poll, or None to stop. If time is up in an outage, it raises."""
        now = self._runtime.monotonic()
        if self._deadline is None:  # The time that the caller took over messages does not count.
            self._deadline = now + self._timeout
        if self._watches[0].is_holding_back and not self._outage:
            return _INTERVAL
        if now < self._deadline:
            return min(_INTERVAL, self._deadline - now)
        if self._outage:
            raise self._outage
        return None

    def _start(self) -> list[ReadableMessage]:
        """Make the first poll, of every candidate. If one read fails, nothing is remembered."""
        with self._runtime.call():
            looks = self._runtime.map(_Watch.look, self._watches)
        pairs = [pair for pair in zip(self._watches, looks, strict=True) if pair[1].arrived]
        the_one([watch.journal for watch, _ in pairs])
        ids = [message.id for _, look in pairs for message in look.arrived]
        if self._after and self._after not in ids:
            id = self._watches[0].journal.address.id
            raise NotFoundError(f"There is no message {self._after!r} in {id!r} to follow from.")
        self._has_started = True
        for watch, look in pairs:
            self._watches = deque([watch])
            return watch.take(look, skip=ids.index(self._after) + 1 if self._after else 0)
        return []

    def _poll_next(self) -> list[ReadableMessage]:
        self._watches.rotate(-1)
        watch = self._watches[0]
        if (look := watch.look()).arrived:
            self._watches = deque([watch])
        return watch.take(look)


class _Present(NamedTuple):
    """A message that was in the record at the last look."""

    id: str
    place: tuple[int, float]
    content: int


class _Look(NamedTuple):
    """What one poll found."""

    commit: object = None
    created: object = None
    """When the record was created. It changes if the record is deleted and begun again."""
    version: int = 0
    kept: int = 0
    """How many of the messages that were present are certainly still there, in their places."""
    arrived: tuple[ReadableMessage, ...] = ()
    """All that come after those."""
    is_list: bool = False
    """Whether the messages are stored as one value, in which any of them may have moved."""


class _Watch:
    """Follows one record. `look` only makes the requests, and `take` only updates the state."""

    def __init__(self, journal: Journal, subgraphs: bool) -> None:
        self.journal, self._subgraphs = journal, subgraphs
        self._last = _Look()
        self._present: list[_Present] = []
        self._given: dict[str, int] = {}
        """The content of each message that has ever been given, by its id."""
        self._held: ReadableMessage | None = None
        """The last message, if it may be unfinished and so waits for another poll."""

    @property
    def is_holding_back(self) -> bool:
        return self._held is not None

    def look(self) -> _Look:
        def reader(view: View) -> _Look:
            created = view.facts.get("created")
            look = _Look((view.head.seq, created), created, view.facts.get("version", 0))
            if look.commit == self._last.commit:
                held = (self._held,) if self._held else ()
                return look._replace(kept=len(self._present), arrived=held)
            messages = messages_of(self.journal.engine, view, self._subgraphs)
            present = self._present if created == self._last.created else []
            if isinstance(messages, MessageList):
                # Selecting a message settles its time, which only those that may be new need.
                messages.with_ids(m.id for m in self._unknown(messages.all, present, created))
                return look._replace(arrived=tuple(messages.all), is_list=True)
            kept, arrived = _since(messages, present)
            return look._replace(kept=kept, arrived=tuple(arrived))

        return self.journal.read(reader)

    def take(self, look: _Look, skip: int = 0) -> list[ReadableMessage]:
        """Remember what was found, and return the new messages after the first `skip`."""
        if look.created != self._last.created and look.created is not None:
            self._present, self._given = [], {}
        arrived, held, self._held = [*look.arrived], self._held, None
        if len(arrived) > skip and not look.is_list and _may_be_unfinished(arrived[-1], held):
            self._held = arrived.pop()
        if look.is_list:
            new = self._unknown(arrived, self._present, look.created)
        else:
            new = self._not_carried_over(arrived, look)
        self._present[look.kept :] = now = [_Present(m.id, _place(m), _content(m)) for m in arrived]
        self._given.update((each.id, each.content) for each in now)
        self._last = look._replace(arrived=(), created=look.created or self._last.created)
        return new[skip:]

    def _unknown(
        self, messages: list[ReadableMessage], before: list[_Present], created: object
    ) -> list[ReadableMessage]:
        """The new messages of a list. Those without ids are lined up with the list as it was."""
        given = self._given if created == self._last.created else {}
        old = [each.content for each in before if each.id.startswith(PLACE)]
        placed = [message for message in messages if message.id.startswith(PLACE)]
        now = [*map(_content, placed)]
        known = {message.id for message in placed[: len(old)]}
        if now[: len(old)] != old:
            blocks = SequenceMatcher(None, old, now, autojunk=False).get_matching_blocks()
            known = {message.id for _, at, size in blocks for message in placed[at : at + size]}
        return [m for m in messages if m.id not in (known if m.id.startswith(PLACE) else given)]

    def _not_carried_over(
        self, arrived: list[ReadableMessage], look: _Look
    ) -> list[ReadableMessage]:
        """The new ones among the rows that were added.

        A compaction replaces all rows in one write, and may keep messages under their old ids or
        under new ones. So what that write repeats of the messages that it removed is not new.
        """
        replaced = {} if look.kept else {each.id: each.content for each in self._present}
        ids = {message.id for message in arrived}
        repeatable = Counter(content for id, content in replaced.items() if id not in ids)
        first = min((message.version for message in arrived), default=0)
        # One message by itself, after other commits, is a fresh start that happens to begin alike.
        if first != self._last.version + 1 and sum(m.version == first for m in arrived) < 2:
            repeatable.clear()
        new = []
        for message in arrived:
            content = _content(message)
            if message.version == first and message.id not in replaced and repeatable[content]:
                repeatable[content] -= 1
            elif message.id not in replaced and self._given.get(message.id) != content:
                new.append(message)
        return new


def _since(messages: Messages, present: list[_Present]) -> tuple[int, list[ReadableMessage]]:
    """How many of the `present` messages are still in place, and the messages after those."""
    count = _TAIL
    while present:
        tail = messages.last(count)
        index = len(present)
        for number, message in reversed([*enumerate(tail)]):
            while index and present[index - 1].place[0] > message.position:
                index -= 1
            if index and present[index - 1][:2] == (message.id, _place(message)):
                return index, tail[number + 1 :]
        if len(tail) < count:
            return 0, tail
        count *= 8
    return 0, [*messages]


def _may_be_unfinished(message: ReadableMessage, as_last_seen: ReadableMessage | None) -> bool:
    """Whether its parts are written one at a time, and it has changed since the last poll."""
    is_in_parts = message.shape == harness_utils.SHAPE or not message.parts
    return is_in_parts and message != as_last_seen


def _place(message: ReadableMessage) -> tuple[int, float]:
    return message.position, message.created_at.timestamp()


def _content(message: ReadableMessage) -> int:
    return hash((message.role, *((p.kind, p.call_id, p.text) for p in message.parts)))
