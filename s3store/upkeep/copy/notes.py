"""What the last copy saw, so that the next need only list the two archives.

A note says why there was nothing to do for one record. It counts only while the listings show the
same heads that it was made from, every object that the destination had, and the same erasures.
Notes hold digests, no ids. They are stored at the destination, since the source is only read.
"""

from collections.abc import Iterable
from typing import Literal

from s3store.buckets.base import Listed
from s3store.collections.kinds import Kind, ListedRecord
from s3store.journal import hints
from s3store.journal.forms import Array, Fields, Form, Many
from s3store.journal.recency import clock_tick, version_of
from s3store.names import Address
from s3store.upkeep.copy.sides import Side
from s3store.upkeep.copy.transfer import Outcome
from s3store.upkeep.notes import fingerprint, tag


class _Stored(Fields):
    records: dict[str, Array[tuple[str, Literal["unchanged", "absent", "left out"]]]]
    erasures: Many[str]


_FORM = Form("its content", _Stored)
_NONE = _Stored(records={}, erasures=[])


class Notes:
    """The notes of the copies from one source into one destination."""

    def __init__(self, source: Side, target: Side) -> None:
        self._source, self._target = source, target
        self.key = target.scope.copy_notes(source.place)
        self._listed_at = source.engine.client.now()
        has_notes = target.has_notes_from(source)
        self._stored = hints.load(target.engine, self.key, _FORM) if has_notes else None
        self._records: dict[str, tuple[str, str]] = {**(self._stored or _NONE)["records"]}
        self.unsettled: set[Address] = set()
        """The records that get no note, so that the next copy looks at them again."""
        self.erasures = {*(self._stored or _NONE)["erasures"]}
        """The erasures that have been carried out at the destination in full."""

    def get(self, address: Address) -> Outcome | None:
        """Why the destination's record needs nothing, if that is known without a read."""
        note = self._records.get(tag(address))
        return Outcome(note[1]) if note and note[0] == self._state(address) else None

    def put(self, address: Address, outcome: Outcome) -> None:
        """Note why the destination's record, as both sides list it, needs nothing."""
        head = self._original(address).head
        if not (address in self.unsettled or (head and _may_change_unseen(head, self._listed_at))):
            self._records[tag(address)] = self._state(address), outcome.value

    def save(self) -> None:
        """Store the notes of the records that either archive has, if they have changed."""
        source, target = self._source, self._target
        present = {tag(record.address) for record in target.found.journals if record.live}
        originals = (record.address for record in source.found.journals if record.live)
        present |= {tag(target.counterpart(address, source)) for address in originals}
        records = {name: state for name, state in self._records.items() if name in present}
        notes = {"records": records, "erasures": sorted(self.erasures)}
        if notes != self._stored:
            hints.write(target.engine, self.key, notes)

    def _original(self, address: Address) -> ListedRecord[Kind]:
        return self._source.record(self._source.counterpart(address, self._target))

    def _state(self, address: Address) -> str:
        """The `fingerprint` of all that the two listings say of the record and its erasures."""
        original, copied = self._original(address), self._target.record(address)
        erasures = [
            *self._source.erasures.over(original.address.scope).values(),
            *self._target.erasures.over(address.scope).values(),
        ]
        heads = f"{version_of(original.head)} to {version_of(copied.head)}"
        return fingerprint(
            [heads, *_sizes(copied.objects), *{f"{e.id} {e.until}" for e in erasures}]
        )


def _sizes(objects: Iterable[Listed]) -> Iterable[str]:
    return (f"{entry.key} {entry.size}" for entry in objects)


def _may_change_unseen(head: Listed, now: float) -> bool:
    """Whether a folder's next head could have the same time as this one, and so be missed."""
    return not head.etag and head.modified > now - clock_tick([head.modified])
