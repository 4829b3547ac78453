"""Telling which writes to a conversation's files had been made by the time of a message.

Each snapshot of a workspace and each version of an artifact stores a `Bookmark`. The moment of a
message lasts until the next message was added, so it includes what was written in reply to it.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from s3store.errors import NotFoundError
from s3store.journal.forms import Count, Fields, Form, Time
from s3store.journal.view import View

MESSAGES = "messages"


class Bookmark(Fields):
    """How far the conversation's messages had got at the time of a write."""

    message: str | None
    """The id of the last message."""
    end: Count
    """The position that the next message would get. It is used if `message` has been removed."""


class _Dated(Fields):
    created: Time


_DATED = Form("a message", _Dated)


def bookmark(view: View) -> Bookmark:
    """The bookmark for a write in this commit."""
    last = view[MESSAGES].last(1)
    return {"message": last[0].key if last else None, "end": view[MESSAGES].end}


def renumbered(old: Bookmark, positions: Sequence[int]) -> Bookmark:
    """The bookmark in a fork, whose messages had these positions and are numbered from 0."""
    return {"message": old["message"], "end": bisect_left(positions, old["end"])}


class Moment:
    """The time just before the message after `message_id` was added. With None, the present."""

    def __init__(self, view: View, message_id: str | None) -> None:
        self._head, self._messages = view.address.head, view[MESSAGES]
        self.message_id, self._next, self._position = message_id, None, None
        if message_id is not None:
            if (row := self._messages.find(message_id)) is None:
                raise NotFoundError(f"The {view.address} has no message {message_id!r}.")
            self._position = row.position
            self._next = next(iter(self._messages.first(1, row.position + 1)), None)

    @property
    def stop(self) -> int | None:
        """The position of the first message that came later, if any did."""
        return self._next.position if self._next else None

    def count(self, writes: Iterable[Bookmark | float]) -> int:
        """How many of these successive writes had been made at this moment.

        Each write is given by its bookmark, or in format 1 by its time.

        A write in reply to a later message is no part of the moment, even if that message has been
        taken out since, as by a rewind. It is counted only if a write after it is.
        """
        writes, count = list(writes), 0
        if self._position is None:
            return len(writes)
        ids = {write["message"] for write in writes if isinstance(write, dict)}
        self._messages.look_up(filter(None, ids), values=False)
        for number, write in enumerate(writes, 1):
            if not isinstance(write, dict):
                if self._next and write > _DATED.load(self._head, self._next.value)["created"]:
                    break
                count = number
                continue
            row = self._messages.find(write["message"]) if write["message"] else None
            position = row.position if row else write["end"] - 1
            if self._next and position >= self._next.position:
                break
            if position < self._position or write["message"] in (None, self.message_id):
                count = number
        return count
