"""The stored forms of a journal's own parts, as `docs/format.md` specifies them.

The forms of facts and of rows' values belong to the collections.
"""

from typing import Annotated, Any, NotRequired

from pydantic import Field, StrictStr

from s3store.journal.forms import Array, Count, Fields, Form, Many, Time

COMMIT_ID_LENGTH = 16

_Size = Annotated[int, Field(ge=0, le=2**29)]
_Rank = Annotated[str, Field(pattern=r"^[0-9]+$")]
Reference = Array[tuple[StrictStr, Count, Count, Count]]
"""A document's key, position, base and weight."""


class Tombstone(Fields):
    """The first line of a deleted journal's head."""

    format: Count
    seq: Count
    epoch: Count
    commits: Annotated[str, Field(pattern=rf"^([0-9a-f]{{{COMMIT_ID_LENGTH}}})*$")]
    top: Count
    """The highest version that the journal has given out: `Head.highest_version`."""


class Head(Tombstone):
    """The first line of any other head. Its lease, hold and sections have forms of their own."""

    floor: Count
    """The highest version of anything deleted from it: `Head.retired_version`."""
    id: str
    scope: Many[str]
    written: Time
    by_user: bool
    facts: dict[str, Any]
    marks: dict[str, str]
    lease: Any
    hold: Any
    sections: dict[str, Any]


class Lease(Fields):
    """A head's `lease`, unless that is null."""

    token: str
    holder: str
    expires: Time
    waiting: NotRequired[Many[Any]]


class Waiter(Fields):
    """One of those who are `waiting` for a lease."""

    token: str
    holder: str


class Hold(Fields):
    """A head's `hold`, unless that is null."""

    since: Time
    reason: str


class Index(Fields):
    """Rows without their values, in columns."""

    positions: Many[Count]
    keys: Many[str]
    sizes: Many[Count]
    objects: dict[Annotated[str, Field(pattern=r"^[0-9]{1,16}$")], Many[str]]


class Section(Fields):
    """One of a head's `sections`."""

    count: Count
    end: Count
    segments: Many[Any]
    inline: Index
    gaps: NotRequired[Many[Array[tuple[Count, Count]]]]


class Segment(Fields):
    """One of a section's `segments`."""

    name: str
    size: _Size
    index_size: _Size
    weight: _Size
    rows: Count
    low: Count
    high: Count
    objects: Count
    dead: Count
    index_crc: Count
    values_crc: Count


class SegmentIndex(Index):
    """A segment's first frame."""

    blocks: NotRequired[Many[Array[tuple[Count, _Size, Count]]]]
    """The rows, stored bytes and checksum of each block, if there are several."""


class Blob(Fields):
    """What the value of every row with a blob says of that blob."""

    size: Count
    sha256: str
    content_type: str


_Path = Many[Count | StrictStr]
Loans = Many[Array[tuple[_Path, _Path, Many[Any]]]]
"""For each borrowed part, where it goes, where it comes from, and the patch between the two."""


class FullDocument(Fields):
    """A row of documents that holds one whole."""

    full: Any


class PatchedDocument(Fields):
    """A row of documents that holds a patch. `delta.apply` checks the patch against its parent."""

    parent: Count
    base: Count
    patch: Many[Any]
    loans: NotRequired[Loans]


class KeptRow(Fields):
    """A row of kept content. It has either the `value` or a `ref` to it."""

    kept: Time
    section: str
    key: str
    value: NotRequired[Any]
    ref: NotRequired[Reference]


class TrashEntry(Fields):
    """A row of the section `trash`: a whole record, or a part that was pruned from one."""

    kept: Time
    """When it went to the trash."""
    rule: str
    reason: str
    size: Count
    """Roughly its stored bytes."""
    part: Count | None
    """How many checkpoints or items it is; None for a whole record."""
    # These four are as the record's head had them.
    written: Time
    top: Count
    facts: Annotated[dict[str, Any], Field(min_length=1)]
    unknown: dict[str, Any]
    marks: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]+$")], _Rank]
    """The record's rank in each index. Its markers are deleted, and a restore writes new ones."""
    ends: dict[str, Count]
    """Each of its sections, with that section's `end`."""
    rows: Array[tuple[Count, Count]] | None
    """Its range of positions in `trash.rows`; None if its sections were renamed instead."""


TOMBSTONE = Form("its header", Tombstone)
HEAD = Form("its header", Head)
LEASE = Form("its lease", Lease)
WAITER = Form("a waiter for its lease", Waiter)
HOLD = Form("its hold", Hold)
SECTION = Form("a section", Section)
SEGMENT = Form("a segment's description", Segment)
SEGMENT_INDEX = Form("its index", SegmentIndex)
BLOB = Form("a blob's description", Blob)
FULL_DOCUMENT = Form("a document", FullDocument)
PATCHED_DOCUMENT = Form("a patch", PatchedDocument)
REFERENCE: Form[Reference] = Form("a reference", Reference)
KEPT_ROW = Form("a kept row", KeptRow)
TRASH_ENTRY = Form("an entry of its trash", TrashEntry)
PACKED_POSITIONS: Form[dict[str, list[int]]] = Form("an entry of its trash", dict[str, Many[Count]])
