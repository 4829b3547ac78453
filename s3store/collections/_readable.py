"""`archive.readable`: finding the record with an id, of whatever kind, and its messages."""

from collections.abc import Callable, Iterable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

from s3store import names
from s3store.collections import kinds
from s3store.collections._base import check_count
from s3store.collections._strands import messages_left_by_0_1
from s3store.collections.kinds import PinnedJournal
from s3store.errors import InvalidValueError, NotFoundError
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Id
from s3store.readable import Excerpt, MessageList, Messages, ReadableMessage

T = TypeVar("T")


class Selection(NamedTuple):
    """Which of a record's messages to give. `Archive.readable` describes the fields."""

    last: int | None
    first: int | None
    before: Id | None
    after: Id | None
    ids: Iterable[Id] | None

    def checked(self) -> "Selection":
        """The selection with its ids as strings, or else `InvalidValueError`."""
        check_count("last", self.last)
        check_count("first", self.first)
        if self.last is not None and self.first is not None:
            raise InvalidValueError("Give last or first, not both.")
        if self.ids is None:
            return self._replace(before=message_id(self.before), after=message_id(self.after))
        if any(field is not None for field in self[:-1]):
            raise InvalidValueError("ids cannot be combined with last, first, before or after.")
        ids: Any = self.ids
        ids = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids
        return self._replace(ids=[*filter(None, map(message_id, ids))])

    def of(self, messages: Messages) -> list[ReadableMessage] | None:
        """The selected messages, or None if there is no message `before` or `after`."""
        if self.ids is not None:
            return messages.with_ids(map(str, self.ids))
        ends = {str(id) for id in (self.before, self.after) if id}
        positions = {message.id: message.position for message in messages.with_ids(ends)}
        if len(positions) < len(ends):
            return None
        start = positions[str(self.after)] + 1 if self.after else 0
        stop = positions[str(self.before)] if self.before else None
        if self.last is not None:
            return [m for m in messages.last(self.last, stop) if m.position >= start]
        if self.first is not None:
            return messages.first(self.first, start, stop)
        return [*messages.between(start, stop)]


def read(
    engine: Engine,
    scope: names.Scope,
    id: Id,
    kind: str | None,
    selection: Selection,
    subgraphs: bool,
) -> list[ReadableMessage]:
    """The selected messages of the record with that id."""
    selection = selection.checked()
    named = selection.after, selection.before
    return _picked(engine, scope, id, kind, subgraphs, selection.of, named)


def excerpt(
    engine: Engine,
    scope: names.Scope,
    id: Id,
    kind: str | None,
    count: int,
    start: int | None,
    around: Id | None,
    subgraphs: bool,
) -> Excerpt:
    """Do the work of `Archive.excerpt`."""
    around = message_id(around)
    check_count("count", count, 1, optional=False)
    check_count("start", start)
    if start is not None and around is not None:
        raise InvalidValueError("Give start or around, not both.")
    pick = methodcaller("excerpt", count, start, around)
    found: Excerpt = _picked(engine, scope, id, kind, subgraphs, pick, [around])
    return found


def _picked(
    engine: Engine,
    scope: names.Scope,
    id: Id,
    kind: str | None,
    subgraphs: bool,
    pick: Callable[[Messages], T | None],
    named: Iterable[Id | None],
) -> T:
    """Read each kind's record with that id in the same trips, and pick from the one with messages.

    `pick` returns None if a message that is `named` is absent.
    """
    journals = candidates(engine, scope, id, kind)

    def select(journal: Journal) -> tuple[int, T | None] | None:
        def reader(view: View) -> tuple[int, T | None] | None:
            messages = messages_of(engine, view, subgraphs)
            return (len(messages), pick(messages)) if view.exists else None

        return journal.read(reader)

    with engine.runtime.call():
        found = dict(zip(journals, engine.runtime.map(select, journals), strict=True))
        chosen = the_one([journal for journal, result in found.items() if result and result[0]])
        result = found[chosen] if chosen else next(filter(None, found.values()), None)
        if not chosen and kind != "thread" and (old := messages_left_by_0_1(engine, scope, id)):
            result = len(old), pick(old)
    if result is None:
        nouns = " or ".join(map(_noun, journals))
        raise NotFoundError(f"There is no {nouns} {journals[0].address.id!r}.")
    if result[1] is None:
        ends = " or ".join(repr(end) for end in named if end)
        raise NotFoundError(f"The {(chosen or journals[0]).address} has no message {ends}.")
    return result[1]


def candidates(engine: Engine, scope: names.Scope, id: Id, kind: str | None) -> list[Journal]:
    """The journals that may be meant: one for each kind that has messages."""
    known = {each.name: each for each in kinds.journals() if each.has_messages}
    if kind not in (None, *known):
        raise InvalidValueError(f"kind is {' or '.join(map(repr, known))}, not {kind!r:.40}.")
    return [
        Journal(engine, scope.address(known[name].folder, id))
        for name in ([kind] if kind else known)
    ]


def the_one(with_messages: Sequence[Journal]) -> Journal | None:
    """The only one of these journals, if any. Two raise `InvalidValueError`."""
    if len(with_messages) > 1:
        choices = " or ".join(repr(kinds.of(journal.address).name) for journal in with_messages)
        raise InvalidValueError(
            f"The {' and the '.join(str(journal.address) for journal in with_messages)} both have "
            f"messages. Choose one by its kind: {choices}."
        )
    return next(iter(with_messages), None)


def messages_of(engine: Engine, view: View, subgraphs: bool) -> Messages:
    """The messages of any record as of this view, which are none if it does not exist."""
    if not view.exists:
        return MessageList()
    return kinds.of_journal(view.address).messages(PinnedJournal(engine, view), subgraphs=subgraphs)


def message_id(id: Id | None) -> str | None:
    """A message's id as a string. Those that a framework gave need not follow our rules for ids."""
    if id is None or (type(id) is str and id):
        return id
    return names.check_id(id, "message id")


def _noun(journal: Journal) -> str:
    return names.JOURNALS[journal.address.kind].noun
