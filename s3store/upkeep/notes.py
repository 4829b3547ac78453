"""What the last gc saw, so that the next need not read the heads that have not changed.

A note counts only while the listing shows the very head that it was made of, and a head never
comes back (invariant 3). Notes hold digests and times, no ids. Losing them costs only reads.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from s3store import names
from s3store.buckets.base import Listed, Missing
from s3store.buckets.client import Client
from s3store.collections.runs import RunState
from s3store.errors import CorruptError
from s3store.journal import frames
from s3store.journal.compaction import is_dirty
from s3store.journal.view import View
from s3store.upkeep.inventory import Stock
from s3store.upkeep.policy import to_facts
from s3store.upkeep.retention import stored_policy

FOR_EVER = 1e12
_MAX_BYTES = 2**31
_LINKS = {"plan_id": names.Kind.PLAN, "conversation_id": names.Kind.CONVERSATION}
_FINISHED = [state for state in RunState if state.finished]


class Standing(NamedTuple):
    """All that decides whether a record may expire."""

    written: float
    protected_until: float
    unfinished: bool
    links: tuple[str, ...]
    """The `tag` of a run's plan and of its conversation."""

    @classmethod
    def of(cls, view: View) -> Self:
        head, scope = view.head, view.address.scope
        until = FOR_EVER if head.hold else head.lease.expires if head.lease else 0.0
        if view.address.kind is not names.Kind.RUN:
            return cls(head.written, until, False, ())
        cited = [
            scope.address(kind, id) for name, kind in _LINKS.items() if (id := head.facts.get(name))
        ]
        unfinished = head.facts.get("state") not in _FINISHED
        return cls(head.written, until, unfinished, tuple(map(tag, cited)))


class Note(NamedTuple):
    version: str
    objects: str
    """A digest of the keys that should be stored. Empty if the journal itself needs tidying."""
    pruned_to: int
    """The `keep_checkpoints` under which nothing was left to prune, or 0."""
    standing: Standing
    policy: dict[str, float | int | None] | None

    @classmethod
    def of(cls, view: View, version: str, pruned_to: int = 0) -> Self:
        tidy = view.facts and not any(map(is_dirty, view.head.sections.values()))
        objects = _digest(view.references()) if tidy else ""
        policy = stored_policy(view) if view.address.kind is names.Kind.POLICY else None
        facts = to_facts(policy) if policy else None
        return cls(_digest([version]), objects, pruned_to, Standing.of(view), facts)

    def accounts_for(self, stock: Stock) -> bool:
        """Whether a sweep would find nothing."""
        return self.objects == _digest(entry.key for entry in stock.objects)


_NOTES = TypeAdapter(dict[str, Note])


class Notes:
    """One worker's notes. Those that a pass neither finds useful nor makes are not saved."""

    def __init__(self, client: Client, key: str) -> None:
        self._client, self.key = client, key
        self._old: dict[str, Note] = {}
        self._new: dict[str, Note] = {}

    def load(self) -> None:
        with suppress(Missing, CorruptError), frames.parsing(self.key):
            if fetched := self._client.get(self.key, limit=_MAX_BYTES):
                self._old = _NOTES.validate_json(frames.decompress(fetched.data, _MAX_BYTES))

    def save(self) -> None:
        if self._new != self._old:
            self._client.put(self.key, frames.compress(_NOTES.dump_json(self._new), 1))

    def get(self, stock: Stock) -> Note | None:
        name = tag(stock.address)
        note = self._new.get(name) or self._old.get(name)
        if note is None or note.version != _digest([version_of(stock.head)]):
            return None
        self._new[name] = note
        return note

    def put(self, address: names.Address, note: Note) -> None:
        self._new[tag(address)] = note

    def drop(self, address: names.Address) -> None:
        self._new.pop(tag(address), None)


def version_of(head: Listed | None) -> str:
    """A folder lists no ETags. Size and time nearly always do, so they may only put work off."""
    return (head.etag or f"{head.size} {head.modified}") if head else ""


def tag(address: names.Address) -> str:
    return _digest([address.head])


def _digest(texts: Iterable[str]) -> str:
    return hashlib.blake2b("\n".join(sorted(texts)).encode(), digest_size=8).hexdigest()
