"""The head, a journal's only mutable object, and its stored form.

One zstd frame of JSON lines: a header, then the values of the inline rows. The object's size
tells a listing three things without a read: whether it is a tombstone, whether its
modification time is that of a user's write, and whether it may have anything in the trash.

The classes here keep, as `unknown`, any stored fields that a later release has added, and `encode`
writes them back.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, TypeVar

from s3store import codec, names
from s3store.errors import CorruptError, TooLargeError
from s3store.journal import forms, frames, stored
from s3store.journal.forms import Unknown
from s3store.journal.layer import Layer
from s3store.journal.segments import Segment, check_owned

T = TypeVar("T")
Gap = tuple[int, int]
"""A range of positions, without its end, in which no row is live."""

MAX_BYTES = 4 * 2**20
"""A head's largest size before compression: room for some 15,000 segments.

It also bounds the memory that a damaged head can take when it is expanded.
"""
TOMBSTONE_SIZE = 192
REMEMBERED_COMMITS = 256
_ID = stored.COMMIT_ID_LENGTH
_LEVEL = 1

IMPORTED = "imported"
"""The section in which a record of any kind remembers what imports have written to it."""
ORIGIN = "copied"
"""The fact in which a record of any kind remembers the archive from which a copy brought it."""
TRASH = "trash"
"""The section that lists a record's trash. Those with the trash's content are named `trash.*`."""
_SIZE_CYCLE = 256
_WITH_TRASH, _ONLY_TRASH = range(252, 254), range(254, 256)
"""The remainders of a head's size, modulo `_SIZE_CYCLE`, that tell a listing of its trash. The
first are for a record that exists, and the second for one that has only trash."""


@dataclass(frozen=True, slots=True)
class Waiter:
    """One who waits for a lease."""

    token: str
    holder: str
    unknown: Unknown = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Lease:
    """Who alone may write to the record, and until when."""

    token: str
    holder: str
    expires: float
    waiting: tuple[Waiter, ...] = ()
    """Who gets the lease next, in order."""
    unknown: Unknown = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Hold:
    """Since when the record is on hold, and why."""

    since: float
    reason: str
    unknown: Unknown = field(default_factory=dict, hash=False)


_STAND_IN = Hold(0.0, "Not a hold: this id has a record in the trash, which s3store 0.2 manages.")
"""A hold that is stored only for release 0.1.0, which rejects a head without facts, hold or lease.
Under it, that release sees no record, lets a new one be written, and deletes nothing. This release
never shows it."""


@dataclass(frozen=True, slots=True)
class Contents:
    """What a head knows of one section."""

    count: int = 0
    end: int = 0
    """The position that the next new key gets."""
    segments: tuple[Segment, ...] = ()
    inline: Layer = field(default_factory=Layer)
    gaps: tuple[Gap, ...] = ()
    """Some of the ranges that deletes have emptied, in order. Reads skip them."""
    unknown: Unknown = field(default_factory=dict, hash=False)

    @property
    def dead(self) -> int:
        """The weight of what its segments still store, though it was deleted or replaced."""
        return sum(segment.dead for segment in self.segments)


def first_position(gaps: Sequence[Gap]) -> int:
    """The position below which every row is deleted, whether or not a deletion says so."""
    return gaps[0][1] if gaps and gaps[0][0] == 0 else 0


@dataclass(frozen=True, slots=True)
class Head:
    """A journal as one commit left it. `Head()` stands for one that was never written."""

    seq: int = 0
    epoch: int = 0
    commits: str = ""
    """The ids of the last commits, oldest first, joined."""
    highest_version: int = 0
    """The highest version that users have seen."""
    retired_version: int = 0
    """The highest version of anything deleted: new things start above it."""
    id: str | None = None
    scope: tuple[str, ...] = ()
    written: float = 0.0
    """When a user last wrote, by the server's clock."""
    by_user: bool = False
    """Whether the commit that made this head was a user's write."""
    lease: Lease | None = None
    hold: Hold | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    """A few small values of the collection's own. Empty if the record does not exist."""
    marks: dict[str, str] = field(default_factory=dict)
    """The name of the record's marker in each index that lists it."""
    sections: dict[str, Contents] = field(default_factory=dict)
    format: int = 1
    """The head's format. Only a user's write raises it, so upkeep locks no older release out."""
    unknown: Unknown = field(default_factory=dict, hash=False)

    @property
    def is_tombstone(self) -> bool:
        """Whether nothing is left but counters: no record, lease, hold or trash."""
        return not (self.facts or self.lease or self.hold or self.has_trash)

    @property
    def has_trash(self) -> bool:
        """Whether the trash has an earlier record with this id, or a part of one."""
        return TRASH in self.sections and self.sections[TRASH].count > 0

    @property
    def weight(self) -> int:
        """The weight of the live rows, before compression."""
        return sum(
            contents.inline.weight + sum(s.weight for s in contents.segments) - contents.dead
            for contents in self.sections.values()
        )

    @property
    def memory(self) -> int:
        """Roughly the bytes that it takes in the cache."""
        sections = self.sections.values()
        return (
            2000
            + len(self.commits)
            + sum(s.inline.memory + 400 * len(s.segments) for s in sections)
        )

    def commits_with(self, commit: str) -> str:
        """The `commits` of the head that follows this one by that commit."""
        return (self.commits + commit)[-_ID * REMEMBERED_COMMITS :]

    def commit_at(self, seq: int) -> str | None:
        """The id of commit number `seq`, which is not above this one, if it is remembered."""
        stop = len(self.commits) - _ID * (self.seq - seq)
        return self.commits[stop - _ID : stop] if stop >= _ID else None


def tombstone(head: Head) -> Head:
    """All that is left of a deleted journal (invariant 2)."""
    version = head.highest_version
    return Head(head.seq, head.epoch, head.commits[-_ID:], version, retired_version=version)


def written_by_user(stored_size: int) -> bool:
    """Whether a head of this size in a listing was last committed by a user's write."""
    return stored_size % 2 == 0


def may_have_trash(stored_size: int) -> bool:
    """Whether a head of this size may have trash. One in 64 that 0.1.0 wrote only looks so."""
    return stored_size % _SIZE_CYCLE >= _WITH_TRASH.start


def may_be_trashed(stored_size: int) -> bool:
    """Like `may_have_trash`, for a head that has nothing else: its record does not exist."""
    return stored_size % _SIZE_CYCLE in _ONLY_TRASH


def is_trash(section: str) -> bool:
    """Whether the section belongs to the record's trash."""
    return section.partition(".")[0] == TRASH


def lists_trash(key: str) -> bool:
    """Whether this is the key of a segment of the section that lists a record's trash."""
    return names.stem(key).endswith(f"/{TRASH}")


def encode(head: Head) -> bytes:
    """The head as it is stored. Raises `TooLargeError` past `MAX_BYTES`."""
    header: dict[str, Any] = {
        "format": 1 if head.is_tombstone else head.format,
        "seq": head.seq,
        "epoch": head.epoch,
        "commits": head.commits,
        "top": head.highest_version,
    }
    if head.is_tombstone:
        body = frames.compress(codec.dumps(header) + b"\n", _LEVEL)
        return body + frames.padding(TOMBSTONE_SIZE - len(body))

    if head.format == 1 and head.has_trash and not (head.facts or head.hold):
        head = replace(head, hold=_STAND_IN)
    lines: list[bytes] = []
    header |= {
        "floor": head.retired_version,
        "id": head.id,
        "written": head.written,
        "by_user": head.by_user,
        "facts": head.facts,
        "marks": head.marks,
        "scope": list(head.scope),
        "lease": head.lease and _encode_lease(head.lease),
        "hold": head.hold and _fields(head.hold),
        "sections": {name: _encode_section(c, lines) for name, c in head.sections.items()},
        **head.unknown,
    }
    text = b"\n".join([codec.dumps(header), *lines, b""])
    if len(text) > MAX_BYTES:
        raise TooLargeError(
            f"The index of the record {head.id!r:.80} would pass {MAX_BYTES:,} bytes. "
            "Nothing was written; go on in a new record.",
            MAX_BYTES,
        )
    body = frames.compress(text, _LEVEL)
    return body + frames.padding(_stored_size(head, len(body)) - len(body))


def decode(address: names.Address, body: bytes) -> Head:
    """The head that is stored as `body`. Raises `CorruptError` if it is not a sound one."""
    key = address.head
    line, _, rest = frames.expand(key, body, MAX_BYTES, padded=True).partition(b"\n")
    header = frames.header(key, line)
    if len(body) == TOMBSTONE_SIZE and "id" not in header and not rest:
        left = stored.TOMBSTONE.check(key, header)
        return tombstone(Head(left["seq"], left["epoch"], left["commits"], left["top"]))

    fields, unknown = stored.HEAD.split(key, header)
    lease, hold, lines = fields["lease"], fields["hold"], iter(rest.split(b"\n"))
    head = Head(
        seq=fields["seq"],
        epoch=fields["epoch"],
        commits=fields["commits"],
        highest_version=fields["top"],
        retired_version=fields["floor"],
        id=fields["id"],
        scope=tuple(fields["scope"]),
        written=fields["written"],
        by_user=fields["by_user"],
        lease=None if lease is None else _decode_lease(key, lease),
        hold=None if hold is None else _made(Hold, *stored.HOLD.split(key, hold)),
        facts=forms.carried(key, fields["facts"]),
        marks=fields["marks"],
        sections={name: _decode_section(key, s, lines) for name, s in fields["sections"].items()},
        format=fields["format"],
        unknown=unknown,
    )
    if list(lines) != [b""]:
        raise CorruptError(key, "it has values that belong to no row")
    if head.hold == _STAND_IN:
        head = replace(head, hold=None)
    _check(address, head)
    return head


def _stored_size(head: Head, compressed: int) -> int:
    """The least size to pad the head to, whose remainders tell of its trash and its last writer."""
    wanted = range(_WITH_TRASH.start)
    if head.has_trash:
        wanted = _WITH_TRASH if head.facts else _ONLY_TRASH
    size = max(compressed, TOMBSTONE_SIZE) + frames.PADDING_MIN
    while size % _SIZE_CYCLE not in wanted or written_by_user(size) != head.by_user:
        size += 1
    return size


def _encode_lease(lease: Lease) -> dict[str, Any]:
    fields = _fields(lease)
    if waiting := fields.pop("waiting"):
        fields["waiting"] = [*map(_fields, waiting)]
    return fields


def _decode_lease(key: str, value: object) -> Lease:
    fields, unknown = stored.LEASE.split(key, value)
    waiting = tuple(_made(Waiter, *stored.WAITER.split(key, w)) for w in fields.get("waiting", ()))
    return Lease(fields["token"], fields["holder"], fields["expires"], waiting, unknown)


def _encode_section(contents: Contents, lines: list[bytes]) -> dict[str, Any]:
    """The section's fields. The values of its inline rows are added to `lines`."""
    index, values = contents.inline.encode()
    lines += values
    fields = _fields(contents) | {"segments": [*map(_fields, contents.segments)], "inline": index}
    if gaps := fields.pop("gaps"):
        fields["gaps"] = [*map(list, gaps)]
    return fields


def _decode_section(key: str, value: object, lines: Iterator[bytes]) -> Contents:
    """The section with these fields. It takes the values of its inline rows from `lines`."""
    fields, unknown = stored.SECTION.split(key, value)
    segments = tuple(_made(Segment, *stored.SEGMENT.split(key, s)) for s in fields["segments"])
    inline, gaps = Layer.decode(key, fields["inline"], lines), tuple(fields.get("gaps", ()))
    return Contents(fields["count"], fields["end"], segments, inline, gaps, unknown)


def _fields(part: Waiter | Lease | Hold | Contents | Segment) -> dict[str, Any]:
    """The fields of a part of a head under their own names, and then its unknown ones."""
    fields = {name: getattr(part, name) for name in part.__slots__}
    fields.update(fields.pop("unknown"))
    return fields


def _made(part: Callable[..., T], fields: Mapping[str, object], unknown: Unknown) -> T:
    return part(**fields, unknown=unknown)


def _check(address: names.Address, head: Head) -> None:
    """Raise `CorruptError` unless the head has the properties that every writer keeps true."""
    key = address.head
    if head.id is None or names.JOURNALS[address.kind].slug(head.id) != address.slug:
        raise CorruptError(key, "it is the head of another record")
    if head.is_tombstone:
        raise CorruptError(key, "it is neither a record nor a tombstone")
    if any(names.owner(address.absolute(mark)) != address for mark in head.marks.values()):
        raise CorruptError(key, "it references a marker that is not its own")
    for contents in head.sections.values():
        segments, rows = contents.segments, contents.inline.rows
        sealed = {segment.name for segment in segments}
        if len(sealed) < len(segments):
            raise CorruptError(key, "it references a segment twice")
        check_owned(key, address, [*sealed, *contents.inline.objects()])
        if max(rows, default=-1) >= contents.end or not all(
            s.low <= s.high < contents.end for s in segments
        ):
            raise CorruptError(key, "it has rows beyond the end of their section")
        if any(a >= b for a, b in pairwise([*chain(*contents.gaps), contents.end + 1])):
            raise CorruptError(key, "its gaps are out of order")
        live = sum(1 for row in rows.values() if row.size)
        if not live <= contents.count <= live + sum(segment.rows for segment in segments):
            raise CorruptError(key, "its count does not match its rows")
