"""Finding the checkpoints that `list` asks for, in the order of LangGraph's database savers."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from s3store import Archive, CorruptError, NotFoundError
from s3store import Checkpoint as Saved
from s3store.errors import log_damage
from s3store.integrations.langgraph._values import load
from s3store.readable.langgraph import FRAMEWORK


def threads(archive: Archive, on_damage: Callable[[CorruptError], object]) -> list[str]:
    """The ids of the threads that LangGraph wrote."""
    return [t.id for t in archive.checkpoints.iter(on_damage=on_damage) if t.framework == FRAMEWORK]


def of_thread(
    archive: Archive, thread: str, namespace: str | None, before: str | None, limit: int | None
) -> Iterator[Saved]:
    """A thread's checkpoints, newest first. A `namespace` of None stands for all."""
    history = archive.checkpoints.history
    if namespace is not None:
        started = False
        with suppress(NotFoundError):
            for saved in history(thread, namespace=namespace, before=before, limit=limit):
                started = True
                yield saved
            return
        if started or not before:
            return
    # A graph and its subgraphs save at their own pace, so only their ids tell which came first.
    with suppress(NotFoundError):
        found = history(thread, namespace=namespace, limit=None if before else limit, by_id=True)
        yield from (saved for saved in found if not before or saved.id < before)


def of_all_threads(archive: Archive, namespace: str | None, before: str | None) -> Iterator[Saved]:
    """The checkpoints of every sound thread, the highest id first. Damage is logged."""

    def sound(thread: str, limit: int | None = None) -> Iterator[Saved]:
        try:
            yield from of_thread(archive, thread, namespace, before, limit)
        except CorruptError as damage:
            log_damage(damage)

    def queue(rest: Iterator[Saved]) -> None:
        if saved := next(rest, None):
            heapq.heappush(begun, _Next(saved, rest))

    # A thread is opened only when its turn comes, so that few are in memory at once.
    waiting = sorted(
        (saved.id, t) for t in threads(archive, log_damage) for saved in islice(sound(t, 1), 1)
    )
    begun: list[_Next] = []
    while waiting or begun:
        if waiting and (not begun or waiting[-1][0] >= begun[0].saved.id):
            queue(sound(waiting.pop()[1]))
        else:
            newest = heapq.heappop(begun)
            yield newest.saved
            queue(newest.rest)


def matches(serde: SerializerProtocol, saved: Saved, filter: dict[str, Any]) -> bool:
    """Whether the metadata has these values. Dots in a key lead into nested dicts."""

    def has(key: str, wanted: Any) -> bool:
        name, *path = [key] if key in saved.metadata else str(key).split(".")
        found = load(serde, saved.metadata.get(name))
        for step in path:
            found = found.get(step) if isinstance(found, dict) else None
        is_json = isinstance(wanted, str | int | float | list | dict | None)
        return bool(found == wanted or (not is_json and found == str(wanted)))

    return all(has(key, wanted) for key, wanted in filter.items())


class _Next:
    """A thread's next checkpoint. It sorts first in a heap if it has the highest id."""

    def __init__(self, saved: Saved, rest: Iterator[Saved]) -> None:
        self.saved, self.rest = saved, rest

    def __lt__(self, other: "_Next") -> bool:
        return self.saved.id > other.saved.id
