"""What the last gc saw, so that the next need not read the heads that have not changed.

A note counts only while the listing shows the same head that it was made from, and a head never
comes back (invariant 3). Notes hold digests and times, no ids. Losing them costs only reads.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from s3store import names
from s3store.collections import kinds
from s3store.collections.kinds import ListedJournal, Trimming
from s3store.collections.policy import PolicyFacts, PolicyKind, stored_policy, to_facts
from s3store.journal import hints, sweep, trash
from s3store.journal.engine import Engine
from s3store.journal.forms import Array, Fields, Form, Many
from s3store.journal.recency import version_of
from s3store.journal.view import View

FOR_EVER = 1e12


class ExpiryState(NamedTuple):
    """All that decides whether a record may expire."""

    written: float
    """When a user last wrote it. `FOR_EVER` if there is no such record, as in the trash."""
    protected_until: float
    """When its hold or lease ends."""
    unfinished: bool | None
    """Whether it is of work that has not ended. None if that was not worth the reads."""
    links: tuple[str, ...]
    """The `tag` of each record that it cites, such as a run's plan."""
    trashed: float | None
    """When the oldest entry of its trash went there, if it has any."""

    @property
    def exists(self) -> bool:
        """Whether there is such a record, outside the trash."""
        return self.written < FOR_EVER

    @classmethod
    def of(cls, view: View, *, old: bool = True) -> Self:
        """The state of the record as of this head. `old` is whether any age limit may apply."""
        head, kind = view.head, kinds.of_journal(view.address)
        until = FOR_EVER if head.hold else head.lease.expires if head.lease else 0.0
        links = tuple(map(tag, kind.cited(view.address, view.facts)))
        unfinished = kind.unfinished(view) if old or kind.head_tells_unfinished else None
        written = head.written if view.exists else FOR_EVER
        return cls(written, until, unfinished, links, trash.oldest(view))


class Note(NamedTuple):
    """What a pass learnt from one head."""

    version: str
    """The `fingerprint` of the head's version in a listing."""
    objects: str
    """That of the keys of the objects that the head references. Empty if it has dead rows."""
    trim: tuple[int, float] | None
    """A `Trimming`'s setting, and when it is due under that setting; None if that is not known."""
    state: ExpiryState
    policy: Mapping[str, Any] | None
    """The rules, if the record is a policy."""

    @classmethod
    def of(
        cls,
        view: View,
        version: str,
        trimming: Trimming | None = None,
        state: ExpiryState | None = None,
    ) -> Self:
        """The note for this head, which a listing shows with this version."""
        has_content = view.facts or view.head.has_trash
        tidy = has_content and not sweep.needs_purge(view)
        objects = fingerprint(view.references()) if tidy else ""
        trim = trimming and (trimming.setting, min(trimming.due(view), FOR_EVER))
        policy = stored_policy(view) if view.address.kind == PolicyKind.folder else None
        facts = to_facts(policy) if policy else None
        return cls(
            fingerprint([version]), objects, trim, state or ExpiryState.of(view, old=False), facts
        )

    def accounts_for(self, record: ListedJournal) -> bool:
        """Whether the listed objects are just those that the head references."""
        return self.objects == fingerprint(entry.key for entry in record.objects)

    def needs(self, trimming: Trimming, now: float) -> bool:
        """Whether the trimming may have something to remove."""
        return self.trim is None or self.trim[0] != trimming.setting or self.trim[1] <= now


class _StoredNote(Fields):
    version: str
    objects: str
    trim: Array[tuple[int, float]] | None
    written: float
    protected_until: float
    unfinished: bool | None
    links: Many[str]
    trashed: float | None
    policy: PolicyFacts | None


class _StoredNotes(Fields):
    notes: dict[str, _StoredNote]


_NOTES = Form("its content", _StoredNotes)


def _to_stored(note: Note) -> dict[str, Any]:
    fields = note._asdict() | note.state._asdict()
    return {name: fields[name] for name in _StoredNote.__annotations__}


def _from_stored(fields: _StoredNote) -> Note:
    times = fields["written"], fields["protected_until"]
    state = ExpiryState(*times, fields["unfinished"], tuple(fields["links"]), fields["trashed"])
    return Note(fields["version"], fields["objects"], fields["trim"], state, fields["policy"])


class Notes:
    """One shard's notes. A pass saves only those that it has used or made."""

    def __init__(self, engine: Engine, key: str) -> None:
        self._engine, self.key = engine, key
        self._old: dict[str, Note] = {}
        self._new: dict[str, Note] = {}

    def load(self) -> None:
        """Read the last pass's notes, unless they are gone or unreadable."""
        if stored := hints.load(self._engine, self.key, _NOTES):
            self._old = {name: _from_stored(note) for name, note in stored["notes"].items()}

    def save(self) -> None:
        """Store this pass's notes, if they differ from the last."""
        if self._new != self._old:
            notes = {name: _to_stored(note) for name, note in self._new.items()}
            hints.write(self._engine, self.key, {"notes": notes})

    def get(self, record: ListedJournal) -> Note | None:
        """The record's note, if it was made from the head that is listed."""
        name = tag(record.address)
        note = self._new.get(name) or self._old.get(name)
        if note is None or note.version != fingerprint([version_of(record.head)]):
            return None
        self._new[name] = note
        return note

    def latest(self, address: names.Address) -> Note | None:
        """This pass's note of the record, which may be of a head that the pass itself wrote."""
        return self._new.get(tag(address))

    def changed(self, address: names.Address) -> bool:
        """Whether this pass's note of the record differs from the last pass's."""
        return self._new.get(tag(address)) != self._old.get(tag(address))

    def put(self, address: names.Address, note: Note) -> None:
        """Keep a note for the next pass."""
        self._new[tag(address)] = note

    def drop(self, address: names.Address) -> None:
        """Forget the note of a record that has changed."""
        self._new.pop(tag(address), None)


def tag(address: names.Address) -> str:
    """A short name for a journal that does not show its id."""
    return fingerprint([address.head])


def fingerprint(texts: Iterable[str]) -> str:
    """A short value that stands for these texts, in whatever order."""
    return hashlib.blake2b("\n".join(sorted(texts)).encode(), digest_size=8).hexdigest()
