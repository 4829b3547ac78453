"""What a record remembers of its imports. It lands in the same commit as what it describes."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

from s3store import codec
from s3store.journal import kept
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form, Time
from s3store.journal.head import IMPORTED
from s3store.journal.view import View

DIGEST_LENGTH = 12
_SECTION, _KEY = kept.declare(IMPORTED, kept.BOOKKEEPING), ""


class _Stored(Fields):
    written: Time
    version: Count | None
    entries: dict[str, str]


_FORM = Form("the note of its import", _Stored)


@dataclass
class Ledger:
    """The digest of each entry that was imported, and where the last import left the record."""

    written: float = 0.0
    version: int | None = None
    entries: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, view: View) -> Self | None:
        """The record's ledger, or None if nothing in it was imported."""
        if not view.facts or (row := view[_SECTION].get(_KEY)) is None:
            return None
        stored = _FORM.load(view.address.head, row.value)
        return cls(stored["written"], stored["version"], stored["entries"])

    def is_outdated(self, view: View) -> bool:
        """Whether the record's history was written to here since the last import.

        Only a write that raises its version counts, so a new artifact does not.
        """
        if self.version is None:
            return view.exists and view.head.written != self.written
        return view.facts.get("version") != self.version

    def store(self, draft: Draft) -> None:
        """Put the ledger in the record."""
        draft[_SECTION].put(_KEY, codec.dumps(vars(self)))


def digest(value: object) -> str:
    """A short digest that is the same for equal values, in any process."""
    return hashlib.sha256(codec.dumps(codec.lenient(value))).hexdigest()[:DIGEST_LENGTH]
