"""Listings as users get them: a page at a time, or all of it."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Generic, TypeVar

from s3store import units
from s3store.collections._base import Collection, check_count
from s3store.errors import CorruptError
from s3store.journal import listing, recency
from s3store.journal.listing import Found
from s3store.journal.view import View

T = TypeVar("T")
OnDamage = Callable[[CorruptError], object] | None
Since = datetime | timedelta | str | None

BATCH = 100
_POSITION = re.compile(r"\d{1,18}", re.ASCII)
log = logging.getLogger("s3store")


@dataclass(frozen=True)
class Page(Generic[T]):
    """Part of a listing. Iterating gives its items.

    Attributes:
        cursor: Pass this as `cursor=` for the next page; None on the last.
        damaged: The records that belong on this page and could not be read.
    """

    items: list[T]
    cursor: str | None = None
    damaged: tuple[CorruptError, ...] = ()

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> T:
        return self.items[index]


def position_of(cursor: str | None) -> int:
    """The position in a section at which the page with this cursor starts."""
    return int(listing.parse_cursor(_POSITION, cursor)[0]) if cursor else 0


def time_of(since: Since, now: float) -> float:
    """A `since=` argument in Unix seconds. None is before every record."""
    if since is None:
        return 0
    if isinstance(since, timedelta):
        return now - since.total_seconds()
    time = since if isinstance(since, datetime) else units.parse_moment(str(since))
    return units.aware(time).timestamp()


def page_size(limit: int) -> int:
    """Check a page's `limit=`."""
    check_count("limit", limit, 1, optional=False)
    return min(limit, 2**30)  # Leaves room to count past it, also for `sys.maxsize`.


def page(find: Callable[[int], Iterator[Found[T]]], limit: int) -> Page[T]:
    """The first `limit` items that `find(limit)` yields as a page, with any damage among them."""
    limit = page_size(limit)
    taken = list(islice(find(limit), limit))
    items = [item for item, _ in taken if not isinstance(item, CorruptError)]
    damaged = tuple(item for item, _ in taken if isinstance(item, CorruptError))
    if damaged:
        log.warning("A listing met %d damaged records; `s3store check` names them.", len(damaged))
    return Page(items, taken[-1].cursor if len(taken) == limit else None, damaged)


def every(found: Iterator[Found[T]], on_damage: OnDamage) -> Iterator[T]:
    """All items of a listing, as `sound` gives them."""
    return sound((item for item, _ in found), on_damage)


def sound(items: Iterable[T | CorruptError], on_damage: OnDamage) -> Iterator[T]:
    """The undamaged items. Unless `on_damage` takes it, damage is raised after the last of them."""
    damaged: list[CorruptError] = []
    for item in items:
        if isinstance(item, CorruptError):
            (on_damage or damaged.append)(item)
        else:
            yield item
    if damaged:
        raise damaged[0]


class ByRecency(Collection, Generic[T]):
    """A collection that lists its records by their last write."""

    def list(self, *, since: Since = None, limit: int = 50, cursor: str | None = None) -> Page[T]:
        """One page, most recently written first.

        `since` leaves out the records last written before it. It is a datetime, a timedelta before
        now, or text such as `"12h"` or `"2026-01-31"`.

        >>> import s3store
        >>> chats = s3store.open("memory://").conversations
        >>> _ = chats.append("old", "Hello"), chats.append("new", "Hello")
        >>> [chat.id for chat in chats.list(since="12h")]
        ['new', 'old']
        """
        return page(lambda size: self._recent(size, cursor, since), limit)

    def iter(self, *, since: Since = None, on_damage: OnDamage = None) -> Iterator[T]:
        """Yield all the records that `list` would give page by page.

        A damaged record's `CorruptError` goes to `on_damage`, or else is raised after the last
        item.
        """
        return every(self._recent(BATCH, None, since), on_damage)

    def _load(self, view: View) -> T:
        raise NotImplementedError

    def _recent(self, batch: int, cursor: str | None, since: Since = None) -> Iterator[Found[T]]:
        place = (self._engine, self._scope, self.kind)
        earliest = time_of(since, self._engine.client.now())
        return recency.recent(*place, self._load, batch=batch, cursor=cursor, since=earliest)
