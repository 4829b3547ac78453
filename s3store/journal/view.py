"""A journal as of one head."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from s3store.buckets.base import Missing
from s3store.errors import CorruptError, NotFoundError
from s3store.journal import forms
from s3store.journal.head import Contents, Head, is_trash
from s3store.journal.section import Section
from s3store.journal.segments import Segments

EMPTY = Contents()


class View:
    """Reads one head's facts and sections. `view[name]` is a section, empty if it is absent."""

    def __init__(self, head: Head, segments: Segments) -> None:
        self.head = head
        self.segments = segments
        self.address = segments.address
        self._facts, self._facts_are_sound = head.facts, not head.facts

    @property
    def facts(self) -> dict[str, Any]:
        """The record's facts, which fit the form of its kind; empty if it does not exist.

        They are checked at their first use, so that a record with malformed ones can be deleted.
        """
        if not self._facts_are_sound:
            forms.FACTS[self.address.kind].check(self.address.head, self._facts)
            self._facts_are_sound = True
        return self._facts

    @facts.setter
    def facts(self, facts: dict[str, Any]) -> None:
        self._facts, self._facts_are_sound = facts, True

    @property
    def exists(self) -> bool:
        """Whether there is such a record, however damaged its facts are."""
        return bool(self._facts)

    @property
    def id(self) -> str:
        """The record's id, or its slug if neither the head nor the caller knows the id."""
        return self.head.id or self.address.id or self.address.slug

    @property
    def sealed(self) -> bool:
        """Whether reading any section could take a request."""
        return any(contents.segments for contents in self.head.sections.values())

    def __getitem__(self, name: str) -> Section:
        return Section(self.head.sections.get(name, EMPTY), self.segments)

    def section_names(self) -> list[str]:
        """The name of every section, also of those that hold the trash."""
        return list(self.head.sections)

    def live_sections(self) -> list[str]:
        """The names of the sections that hold the record itself, as opposed to its trash."""
        return [name for name in self.section_names() if not is_trash(name)]

    def require(self, *, or_trash: bool = False) -> None:
        """Raise `NotFoundError` unless the record exists, or with `or_trash` is in the trash."""
        if not (self.exists or (or_trash and self.head.has_trash)):
            hint = " It is in the trash." if self.head.has_trash else ""
            raise NotFoundError(f"There is no {self.address}.{hint}")

    def has_segment(self, key: str) -> bool:
        """Whether the object with this key is a segment of one of the sections."""
        name = self.address.relative(key)
        return any(s.name == name for c in self.head.sections.values() for s in c.segments)

    def references(self) -> set[str]:
        """The key of every object that this head references, and so the sweep must spare."""
        names = [name for section in self.section_names() for name in self[section].objects()]
        return set(map(self.address.absolute, [*names, *self.head.marks.values()]))


class Stale(Exception):
    """An object that the head references is gone, so there should be a newer head."""


class MissingKeys:
    """Tells an object that a commit dropped from one that was lost (invariant 6).

    1. A reader gets a head.  2. A writer commits a merge, and deletes the old segments.
    3. The reader meets a 404, and starts again on a fresh head.  4. A dropped object is never
    referenced again, so to miss the same key twice is to find damage.
    """

    def __init__(self) -> None:
        self._missed: set[str] = set()

    @contextmanager
    def judged(self, only: View | None = None) -> Iterator[None]:
        """Turn a missing object into `Stale` the first time, and `CorruptError` the second.

        With `only`, this applies just to the segments of that view, and `Missing` passes otherwise.
        """
        try:
            yield
        except Missing as missing:
            if only and not only.has_segment(missing.key):
                raise
            if missing.key in self._missed:
                raise CorruptError(missing.key, "it is missing") from None
            self._missed.add(missing.key)
            raise Stale from None
