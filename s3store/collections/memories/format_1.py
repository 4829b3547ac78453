"""Memories in format 1, where all namespaces shared one store. They move as they are written.

1. A commit makes the store format 2, so that no older release changes it any more.
2. A namespace's old items are written to its own journal, which notes the time of the newest.
3. They are deleted from the store.
4. Only then does any other write go to that journal.

A reader that looks at the store first and at the journal second therefore misses no item. Thanks to
the noted time, a slower process that is moving the same items brings back none that was deleted.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import partial
from typing import TypeVar

from s3store import codec
from s3store.collections._transaction import ITEMS, when_unlocked
from s3store.collections.memories import items
from s3store.collections.memories.items import Memory, Write
from s3store.collections.memories.paths import Namespace
from s3store.journal import forms
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.units import moment

T = TypeVar("T")


class SharedStore:
    """The store that has the memory store's name. Once it is seen empty, it is not read again."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._is_empty = journal, False

    def beside(self, prefixes: Collection[str], read: Callable[[list[Memory]], T]) -> T:
        """Call `read` with the old items whose keys have one of the prefixes."""
        if self._is_empty or not prefixes:
            return read([])
        # Most archives never had such a store, so finding that out must not cost a trip.
        exists = partial(self._journal.read, lambda view: bool(view.facts))
        asked = self._journal.engine.runtime.start(exists)
        result = read([])
        if not asked():
            self._is_empty = True
            return result
        return read(self.find(prefixes))

    def find(self, prefixes: Collection[str]) -> list[Memory]:
        def reader(view: View) -> list[Memory]:
            self._is_empty = not len(view[ITEMS])
            section, wanted = view[ITEMS], tuple(prefixes)
            keys = [row.key for row in section.rows(values=False) if row.key.startswith(wanted)]
            section.look_up(keys)
            return [*filter(None, (_memory(view, row) for row in map(section.get, keys) if row))]

        return [] if self._is_empty else self._journal.read(reader)

    def move(self, prefixes: Collection[str], journal_of: Callable[[Namespace], Journal]) -> int:
        """Move the items whose keys have one of the prefixes. Returns how many."""
        if not self.find(prefixes):
            return 0
        when_unlocked(self._journal, lambda draft: draft.facts and draft.facts.update(moving=True))
        found: dict[Namespace, list[Memory]] = defaultdict(list)
        for memory in (memories := self.find(prefixes)):
            found[memory.namespace].append(memory)

        def move(namespace: Namespace) -> None:
            journal_of(namespace).commit(partial(_take_in, found[namespace]))

        def delete(draft: Draft) -> None:
            keys = [old_key(memory.namespace, memory.key) for memory in memories]
            draft[ITEMS].look_up(keys, values=False)
            for key in keys:
                draft[ITEMS].delete(key)

        list(self._journal.engine.runtime.stream(move, found))
        when_unlocked(self._journal, delete)
        return len(memories)


def old_key(namespace: Namespace, key: str = "") -> str:
    """`users.ann..theme`. A label is never empty and has no dot, so the first `..` ends them."""
    return f"{'.'.join(namespace)}..{key}"


def old_prefix(prefix: Namespace) -> str:
    """How the keys begin in this namespace and in all under it."""
    return "".join(f"{label}." for label in prefix)


def _take_in(memories: Iterable[Memory], draft: Draft) -> None:
    moved, writes = draft.facts.get("moved", 0), []
    for memory in sorted(memories, key=lambda memory: memory.updated_at):
        saved, row = memory.updated_at.timestamp(), draft[items.ITEMS].get(memory.key)
        if saved > moved and not (row and items.memory(draft, row).updated_at > memory.updated_at):
            draft.facts["moved"] = saved
            writes.append(Write(memory.key, codec.dumps(memory.value), saved=saved))
    items.write(draft, writes)


def _memory(view: View, row: Row) -> Memory | None:
    """None for an item that some other program keeps in a store of this name."""
    labels, found, key = row.key.partition("..")
    match forms.VALUE.load(view.address.head, row.value):
        case {"value": tree, "saved": str(saved)} if found:
            try:
                time = moment(datetime.fromisoformat(saved).timestamp())
            except (ValueError, OverflowError):
                return None
            namespace = tuple(labels.split(".")) if labels else ()
            return Memory(namespace, key, forms.VALUE.unpack(view.address.head, tree), time, time)
    return None
