"""The scopes inside a scope, for pages that look beyond their own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress
from operator import attrgetter
from typing import Any

from s3store import Archive, CorruptError, S3StoreError
from s3store.archive import at_once

MOST_SCOPES = 32
"""How many scopes an empty listing looks into."""
_AT_ONCE = 8

_LISTINGS: dict[str, Callable[[Archive], Any]] = {
    "runs": lambda archive: archive.runs,
    "plans": lambda archive: archive.plans,
    "threads": lambda archive: archive.checkpoints,
    "conversations": lambda archive: archive.conversations,
    "outputs": lambda archive: archive.outputs,
    "stores": lambda archive: archive.stores,
    "memories": lambda archive: archive.memories,
}
"""The collection that each page lists."""


@dataclass
class Scopes:
    """Some scopes, each as an archive. Iterating gives them."""

    found: list[Archive] = field(default_factory=list)
    is_partial: bool = False
    """Whether there may be others, which were not looked at."""
    damaged: list[CorruptError] = field(default_factory=list)

    def __iter__(self) -> Iterator[Archive]:
        return iter(self.found)


def scopes(archive: Archive, most: int | None) -> Scopes:
    """The scopes inside this one at any depth: no more than `most`, or with None all of them.

    It looks inside a scope before it looks at the next, because most records are in the innermost.
    """
    result, limit = Scopes(), None if most is None else most + 1

    def children(scope: Archive) -> list[Archive]:
        return [*map(scope.scope, scope.scopes(limit=limit, on_damage=result.damaged.append))]

    waiting = children(archive)
    while waiting and len(result.found) != most:
        # A turn takes at most half of all that are allowed, to leave room for the level below.
        count = min(_AT_ONCE, (most + 1) // 2, most - len(result.found)) if most else len(waiting)
        turn, waiting = waiting[:count], waiting[count:]
        result.found += turn
        below = at_once(archive, *(partial(children, scope) for scope in turn))
        waiting[:0] = chain.from_iterable(below)
    result.is_partial = bool(waiting)
    return result


def holding(archive: Archive, page: str) -> Scopes:
    """The scopes inside this one in which the listing `page` would not be empty."""

    def has_any(scope: Archive) -> bool:
        first = _LISTINGS[page](scope).list(limit=1)
        return bool(first.items or first.damaged)

    try:
        every = scopes(archive, MOST_SCOPES)
        answers = at_once(archive, *(partial(has_any, scope) for scope in every))
    except S3StoreError:  # This is only a hint, and the page's own listing has succeeded.
        return Scopes(is_partial=True)
    found = sorted(compress(every, answers), key=attrgetter("scope_names"))
    return Scopes(found, every.is_partial or bool(every.damaged))
