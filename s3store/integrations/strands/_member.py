"""What a session stores of one of its members: an agent, or an orchestrator such as a `Graph`.

Its messages have the ids `AGENT_ID/0`, `AGENT_ID/1`..., and stay when they leave its context.
The conversation's metadata has, under the member's key,

    revision    a random token, new with each save, by which a `Writer` guards that key
    count       how many messages it has had
    context     the numbers of those that it holds now, in its order, as [start, stop] ranges
    fields      the names of the pieces of its state

and under `KEY/FIELD` each of those pieces, so that one that did not change is not sent again.
"""

import pickle
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from uuid import uuid4

from s3store import Conversation, NewMessage, NotFoundError, StaleError, Writer, codec
from s3store.collections.conversations import Conversations


class _Change(NamedTuple):
    messages: dict[int, Any]
    summary: dict[str, Any]
    state: dict[str, Any]


class Member:
    """Loads and saves one member of a session.

    A save has two steps. `note` copies what has changed from the live objects, on the Python thread
    that owns them. `flush` then writes that, on any thread.
    """

    def __init__(self, chats: Conversations, session_id: str, kind: str, id: str) -> None:
        self._chats, self._session_id, self._id = chats, session_id, id
        self._key, self._name = f"{kind}s/{id}", f"{kind} {id!r}"
        self._writer = Writer(0, line=self._key)
        # Flushes take turns, or else an earlier state could land over a later one.
        self._noting, self._flushing = threading.Lock(), threading.Lock()
        self._context: dict[int, Any] = {}
        self._count = 0
        self._state = b""  # Encoded, because `==` takes 1 for True.
        self._unsaved: deque[_Change] = deque()

    def load(self) -> tuple[list[Any], dict[str, Any]] | None:
        """A copy of the messages in its context, and its state. None if it was never saved."""

        def needed(conversation: Conversation) -> int:
            # Message n has at least n others before it, so a sliding window is among the last few.
            spans = conversation.metadata.get(self._key, {}).get("context", ())
            total = conversation.message_count
            return max(total - min((start for start, _ in spans), default=total), 0)

        for last in (needed, None):
            self._writer, self._context = Writer(line=self._key), {}
            try:
                conversation, messages = self._chats.read(
                    self._session_id, last=last, writer=self._writer
                )
            except NotFoundError:
                return None
            if self._key not in conversation.metadata:
                return None
            summary = conversation.metadata[self._key]
            if self._adopt(summary, {message.id: message.data for message in messages}):
                break
        state = {field: conversation.metadata[self._field(field)] for field in summary["fields"]}
        self._count, self._state = summary["count"], codec.dumps(state)
        # For plain data, pickling is several times quicker than `deepcopy`.
        return pickle.loads(pickle.dumps([*self._context.values()])), state

    def note(self, messages: list[Any], state: dict[str, Any]) -> None:
        """Queue whatever differs from the last note. Makes no request."""
        with self._noting:
            state = codec.lenient(state)
            encoded = codec.dumps(state)
            context, changed, count = {}, {}, self._count
            # A prompt that is sent twice is in the context twice, under one tracking id.
            numbers = defaultdict(list)
            if _is_same([*self._context.values()], messages[: len(self._context)]):
                context = self._context.copy()  # The usual case: messages were only added.
            else:
                for number, known in reversed(self._context.items()):
                    numbers[known.get("tracking_id")].append(number)
            for message in messages[len(context) :]:
                if not message.get("tracking_id"):
                    message["tracking_id"] = str(uuid4())  # As Strands will, before a model call.
                if matches := numbers.get(message["tracking_id"]):
                    number = matches.pop()
                else:
                    number, count = count, count + 1
                context[number] = self._context.get(number)
                if (edited := _edited(context[number], message)) is not None:
                    context[number] = changed[number] = edited
            if changed or [*context] != [*self._context] or encoded != self._state:
                self._context, self._count, self._state = context, count, encoded
                summary = {"count": count, "context": _ranges(context), "fields": [*state]}
                self._unsaved.append(_Change(changed, summary, state))

    def reset_to(self, context: Mapping[int, Any], count: int) -> None:
        """For an import: carry on as if it had had `count` messages, and had these in context.

        The next note is then saved even if nothing differs.
        """
        with self._noting:
            self._context, self._count, self._state = dict(context), count, b""

    def make_room(self, number: int, created: datetime) -> None:
        """For an import: delete the message with this number, unless it dates from `created`."""
        with suppress(NotFoundError):
            id = self._message_id(number)
            if self._chats.message(self._session_id, id).created_at != created:
                self._chats.pop(self._session_id, id)

    def withdraw_last(self) -> None:
        """Forget the newest message, which was noted just now and certainly not stored."""
        with self._noting:
            self._count -= 1
            self._context.pop(self._count, None)
            change = self._unsaved[-1]
            change.messages.pop(self._count, None)
            change.summary.update(count=self._count, context=_ranges(self._context))

    def flush(self) -> None:
        """Write all that was noted, in one commit. What fails goes with the next flush."""
        with self._flushing:
            if not (changes := self._unsaved.copy()):
                return
            messages = {n: message for change in changes for n, message in change.messages.items()}
            rows = [NewMessage(data, id=self._message_id(n)) for n, data in messages.items()]
            entries = {self._field(field): value for field, value in changes[-1].state.items()}
            entries[self._key] = {"revision": uuid4().hex, **changes[-1].summary}
            try:
                # Given as a function, metadata is only written where it differs.
                self._chats.extend(
                    self._session_id, rows, metadata=lambda old: old | entries, writer=self._writer
                )
            except StaleError as error:
                raise StaleError(
                    f"The {self._name} of the session {self._session_id!r} was saved or deleted "
                    "by someone else since it was restored. This save was refused; build it again "
                    "to go on from there, or give it an id of its own."
                ) from error
            for _ in changes:
                self._unsaved.popleft()

    def _adopt(self, summary: dict[str, Any], stored: Mapping[str, Any]) -> bool:
        """Take the context from these messages, and return whether all of it was among them."""
        ids = {n: self._message_id(n) for span in summary["context"] for n in range(*span)}
        self._context = {number: stored[id] for number, id in ids.items() if id in stored}
        return len(self._context) == len(ids)

    def _message_id(self, number: int) -> str:
        return f"{self._id}/{number}"

    def _field(self, name: str) -> str:
        return f"{self._key}/{name}"


def _is_same(stored: object, live: object) -> bool:
    try:
        return stored == live
    except Exception:  # An array in a message refuses to be compared.
        return False


def _edited(stored: Any, message: Any) -> Any:
    """A copy of the message as it would be stored, or None if it is stored like that already."""
    if _is_same(stored, message):
        return None
    plain = codec.lenient(message)
    return None if stored is not None and codec.dumps(stored) == codec.dumps(plain) else plain


def _ranges(numbers: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges
