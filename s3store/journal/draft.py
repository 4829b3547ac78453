"""The next head, while one caller's change prepares it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from s3store import names
from s3store.errors import HeldError
from s3store.journal import forms, frames
from s3store.journal.head import Head
from s3store.journal.section import SectionDraft
from s3store.journal.segments import Segments
from s3store.journal.view import EMPTY, View

HOLD = "hold"
"""The reason for which a record that is on hold keeps what its writers replace or remove."""


@dataclass(frozen=True, slots=True)
class Upload:
    """An object to write before the commit that references it.

    Within one call, equal uploads are written once per epoch, however often the change runs.
    """

    stem: str
    write: Callable[[str], object] = field(compare=False)
    """Writes the object under the key that it is given."""
    origin: str = ""
    """Tells apart two uploads of one stem."""
    small: bool = field(default=False, compare=False)
    """Whether many like it fit in memory at once."""


class NotUploaded(Exception):
    """The change needs uploads first. Its caller makes them, without holding up other writers."""

    def __init__(
        self, uploads: Sequence[Upload], epoch: int, meanwhile: Callable[[], object] | None
    ) -> None:
        self.uploads, self.epoch, self.meanwhile = uploads, epoch, meanwhile


Uploaded = dict[tuple[Upload, int], str]


class Draft(View):
    """The next head, which a change reads and writes. It is thrown away if the change raises."""

    def __init__(self, head: Head, segments: Segments, epoch: int, uploaded: Uploaded) -> None:
        super().__init__(head, segments)
        self._facts = dict(head.facts)
        self.lease, self.hold = head.lease, head.hold
        self.counts: Counter[str] = Counter()
        """The references that this change adds (+1) and drops (-1)."""
        self.wants_purge = False
        self.keeps_for = HOLD if head.hold else None
        """The reason for which `kept` keeps what this change replaces or removes, if any."""
        self.by_user = True
        """Upkeep clears this, so that its change leaves the record's age and format alone."""
        self._renewed = False
        self._next = head
        self._written = 0.0
        self._marks = dict(head.marks)
        self._sections: dict[str, SectionDraft] = {}
        self._epoch, self._uploaded = epoch, uploaded

    @classmethod
    def trial(cls, view: View) -> "Draft":
        """A draft on the view's head that is never committed, to see what a change would do."""
        return cls(view.head, view.segments, view.head.epoch, {})

    def __getitem__(self, name: str) -> SectionDraft:
        if name not in self._sections:
            contents = self._next.sections.get(name, EMPTY)
            self._sections[name] = SectionDraft(contents, self.segments, self.counts)
        return self._sections[name]

    def section_names(self) -> list[str]:
        """The name of every section, with those that this change has begun."""
        return list(dict.fromkeys([*self._next.sections, *self.edited()]))

    def remove_section(self, name: str) -> None:
        """Delete the section's rows, and leave no trace of it in the head."""
        self[name].clear()
        self._detach(name)

    def rename_section(self, name: str, new_name: str) -> None:
        """Move a section, in place of any with the new name. Its objects stay referenced."""
        self.remove_section(new_name)
        moved = {new_name: self[name].contents()}
        self._detach(name)
        self._next = replace(self._next, sections=self._next.sections | moved)

    def edited(self) -> dict[str, SectionDraft]:
        """The sections that this change has written to so far."""
        return {name: section for name, section in self._sections.items() if section.changed}

    @property
    def format(self) -> int:
        """The format of the head if this change edits it. Whatever it stores must fit that."""
        return frames.FORMAT if self.by_user else self._next.format

    @property
    def highest_version(self) -> int:
        """The highest version that the journal has given out, to any record with this id."""
        return self._next.highest_version

    def now(self) -> float:
        """The time on the server's clock."""
        return self.segments.client.now()

    @property
    def written(self) -> float:
        """The time that the head will give for this write."""
        self._written = self._written or self.now()
        return self._written

    def attach(
        self, uploads: Sequence[Upload], meanwhile: Callable[[], object] | None = None
    ) -> list[str]:
        """The names under which to reference `uploads`.

        They must be of the epoch of the head that this commit replaces (invariant 7). If they
        are not there yet, the change is abandoned, and runs again once they are. `meanwhile` may
        warm the cache in the same trip.
        """
        if wanted := [upload for upload in uploads if (upload, self._epoch) not in self._uploaded]:
            raise NotUploaded(wanted, self._epoch, meanwhile)
        return [self.address.relative(self._uploaded[upload, self._epoch]) for upload in uploads]

    def mark(self, ranks: Mapping[str, str], meanwhile: Callable[[], object] | None = None) -> None:
        """Give the record a marker in exactly these indexes, each at the given rank."""
        stems = {index: self.address.marker_stem(index, rank) for index, rank in ranks.items()}
        self._set_marks(stems, meanwhile)

    def next_version(self, version: int) -> int:
        """The version after this one. For 0, a new thing, it is above that of anything deleted."""
        version = (version or self._next.retired_version) + 1
        forms.COUNT.check(self.address.head, version)  # Only damage can have used up the counts.
        if version > self._next.highest_version:
            self._next = replace(self._next, highest_version=version)
        return version

    def retire(self, version: int) -> None:
        """Note that something of this version was deleted (invariant 3)."""
        self._next = replace(self._next, retired_version=max(self._next.retired_version, version))

    def check_not_held(self) -> None:
        """Raise `HeldError` if the record is on hold. Every delete by name calls it."""
        if self.hold:
            raise HeldError(f"The {self.address} is on hold. Release the hold to delete from it.")

    def delete(self) -> None:
        """Delete the record and its trash. Once no lease is left, its head is a tombstone."""
        self.empty()
        for name in self.section_names():
            self.remove_section(name)

    def empty(self) -> None:
        """Delete the record, and leave its trash as it is."""
        self.check_not_held()
        for name in self.live_sections():
            self.remove_section(name)
        self._set_marks({})
        self.facts = {}
        self._next = replace(self._next, unknown={}, retired_version=self._next.highest_version)

    def renew(self, source: Head) -> None:
        """Prepare to take content back from the source's trash, which may be this journal's own.

        The record gets a fresh age, as from a user's write, but no newer format than it needs.
        """
        self.by_user, self._renewed, self.keeps_for = False, True, None
        self._next = replace(
            self._next,
            format=max(self._next.format, source.format),
            highest_version=max(self._next.highest_version, source.highest_version),
            retired_version=max(self._next.retired_version, source.retired_version),
        )

    def carry(self, unknown: forms.Unknown) -> None:
        """Keep the unknown fields that a later release gave to a head of this record."""
        self._next = replace(self._next, unknown=unknown)

    def fence(self) -> None:
        """Begin a new epoch: no later commit can add a reference to an older upload."""
        self._next = replace(self._next, epoch=self._epoch + 1)

    def restore(self, original: Head) -> None:
        """Copy all of another archive's head except its sections. This is not a user's write."""
        self._set_marks(
            {i: self.address.absolute(names.stem(m)) for i, m in original.marks.items()}
        )
        self.facts, self.hold, self.by_user = dict(original.facts), original.hold, False
        self.keeps_for = None  # What the original keeps arrives with its other sections.
        self._next = replace(
            self._next,
            id=original.id,
            scope=original.scope,
            written=original.written,
            unknown=original.unknown,
            format=max(self._next.format, original.format),
            highest_version=max(self._next.highest_version, original.highest_version),
            retired_version=max(self._next.retired_version, original.retired_version),
        )

    def finish(self) -> Head | None:
        """The head with this change in it, or None if it changed nothing."""
        base, head = self.head, self._next
        sections = {name: s.contents() for name, s in self.edited().items()}
        moved = head.sections.keys() != base.sections.keys()
        edited = sections or moved or (self._facts, self._marks) != (base.facts, base.marks)
        same = (self.lease, self.hold, head.epoch) == (base.lease, base.hold, base.epoch)
        if same and not edited and not self.wants_purge:
            return None
        by_user = bool(edited) and (self.by_user or self._renewed)
        return replace(
            head,
            id=head.id or self.address.id,
            scope=head.scope or self.address.scope.names,
            written=self.written if by_user else head.written,
            format=self.format if edited else head.format,
            by_user=by_user or head.by_user,
            lease=self.lease,
            hold=self.hold,
            facts=self._facts,
            marks=self._marks,
            sections=head.sections | sections,
        )

    def _detach(self, name: str) -> None:
        self._sections.pop(name, None)
        sections = {other: c for other, c in self._next.sections.items() if other != name}
        self._next = replace(self._next, sections=sections)

    def _set_marks(
        self, stems: Mapping[str, str], meanwhile: Callable[[], object] | None = None
    ) -> None:
        marks = {
            index: name
            for index, name in self._marks.items()
            if self.address.absolute(names.stem(name)) == stems.get(index)
        }
        new = [index for index in stems if index not in marks]
        uploads = [Upload(stems[i], lambda key: self.segments.client.put(key, b"")) for i in new]
        marks |= zip(new, self.attach(uploads, meanwhile), strict=True)
        self.counts.subtract(self._marks.values())
        self.counts.update(marks.values())
        self._marks = marks
