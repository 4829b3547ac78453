"""The head, a journal's only mutable object, and its stored form.

One zstd frame of JSON lines: a header, then the values of the inline rows. The object's size
tells a listing two things without a read: whether it is a tombstone, and whether its
modification time is that of a user's write.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import chain, pairwise
from typing import Annotated, Any

from pydantic import FailFast, Field, InstanceOf, StrictBool, StrictStr, TypeAdapter

from s3store import codec, names
from s3store.errors import TooLargeError
from s3store.journal import frames
from s3store.journal.layer import Count, Layer
from s3store.journal.segments import Segment, check_owned

Time = Annotated[float, Field(strict=True, ge=0, le=1e11)]
Gap = tuple[Count, Count]
"""A range of positions, without its end, in which no row is live."""

MAX_BYTES = 4 * 2**20
"""Before compression. Room for some 15,000 segments, and little for a bomb."""
TOMBSTONE_SIZE = 192
REMEMBERED_COMMITS = 256
_ID = 16
_LEVEL = 1


@dataclass(frozen=True, slots=True)
class Waiter:
    token: StrictStr
    holder: StrictStr


@dataclass(frozen=True, slots=True)
class Lease:
    """Who alone may write to the record, and until when."""

    token: StrictStr
    holder: StrictStr
    expires: Time
    waiting: Annotated[tuple[Waiter, ...], FailFast()] = ()
    """Who gets the lease next, in order."""


@dataclass(frozen=True, slots=True)
class Hold:
    """Since when the record is on hold, and why."""

    since: Time
    reason: StrictStr


@dataclass(frozen=True, slots=True)
class Contents:
    """What a head knows of one section."""

    count: Count = 0
    end: Count = 0
    """The position that the next new key gets."""
    segments: Annotated[tuple[Segment, ...], FailFast()] = ()
    inline: InstanceOf[Layer] = field(default_factory=Layer)
    gaps: Annotated[tuple[Gap, ...], FailFast()] = ()
    """Some of the ranges that deletes have emptied, in order. Reads skip them."""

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

    seq: Count = 0
    epoch: Count = 0
    commits: Annotated[StrictStr, Field(pattern=rf"^([0-9a-f]{{{_ID}}})*$")] = ""
    """The ids of the last commits, oldest first, joined."""
    highest_version: Count = 0
    """The highest version that users have seen."""
    retired_version: Count = 0
    """The highest version of anything deleted: new things start above it."""
    id: StrictStr | None = None
    scope: Annotated[tuple[StrictStr, ...], FailFast()] = ()
    written: Time = 0.0
    """When a user last wrote, by the server's clock."""
    by_user: StrictBool = False
    """Whether that was in this very commit."""
    lease: Lease | None = None
    hold: Hold | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    """A few small values of the collection's own. Empty if the record does not exist."""
    marks: dict[str, str] = field(default_factory=dict)
    sections: dict[str, Contents] = field(default_factory=dict)
    format: Count = 1
    """Only a user's write raises it, so that upkeep does not lock older releases out."""

    @property
    def is_tombstone(self) -> bool:
        """Whether nothing is left but counters: no record, lease or hold."""
        return not (self.facts or self.lease or self.hold)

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


_COUNTERS = ("seq", "epoch", "commits", "top")
_SIMPLE = (*_COUNTERS, "floor", "id", "written", "by_user", "facts", "marks")
_IN_CODE = {"top": "highest_version", "floor": "retired_version"}
"""The stored fields that `Head` has under other names."""


@cache
def _adapter() -> TypeAdapter[Head]:
    return TypeAdapter(Head)


def tombstone(head: Head) -> Head:
    """All that is left of a deleted journal (invariant 2)."""
    version = head.highest_version
    return Head(head.seq, head.epoch, head.commits[-_ID:], version, retired_version=version)


def written_by_user(stored_size: int) -> bool:
    """Whether a head of this size in a listing was last committed by a user's write."""
    return stored_size % 2 == 0


def encode(head: Head) -> bytes:
    """The head as it is stored. Raises `TooLargeError` past `MAX_BYTES`."""
    header: dict[str, Any] = {"format": 1 if head.is_tombstone else head.format}
    if head.is_tombstone:
        header |= {name: getattr(head, _IN_CODE.get(name, name)) for name in _COUNTERS}
        body = frames.compress(codec.dumps(header) + b"\n", _LEVEL)
        return body + frames.padding(TOMBSTONE_SIZE - len(body))

    header |= {name: getattr(head, _IN_CODE.get(name, name)) for name in _SIMPLE}
    header["scope"] = list(head.scope)
    header["lease"] = head.lease and asdict(head.lease)
    if head.lease and (waiting := header["lease"].pop("waiting")):
        header["lease"]["waiting"] = list(waiting)
    header["hold"] = head.hold and asdict(head.hold)
    header["sections"] = {}
    lines = []
    for name, contents in head.sections.items():
        index, values = contents.inline.encode()
        header["sections"][name] = {
            "count": contents.count,
            "end": contents.end,
            "segments": [{f: getattr(s, f) for f in s.__slots__} for s in contents.segments],
            "inline": index,
        }
        if contents.gaps:
            header["sections"][name]["gaps"] = [*map(list, contents.gaps)]
        lines += values
    text = b"\n".join([codec.dumps(header), *lines, b""])
    if len(text) > MAX_BYTES:
        raise TooLargeError(
            f"The index of the record {head.id!r:.80} would pass {MAX_BYTES:,} bytes. "
            "Nothing was written; go on in a new record.",
            MAX_BYTES,
        )
    body = frames.compress(text, _LEVEL)
    size = max(len(body), TOMBSTONE_SIZE) + frames.PADDING_MIN
    size += written_by_user(size) != head.by_user
    return body + frames.padding(size - len(body))


def decode(address: names.Address, body: bytes) -> Head:
    """The head that is stored as `body`. Raises `CorruptError` if it is not a sound one."""
    with frames.parsing(address.head):
        line, _, rest = frames.decompress(body, MAX_BYTES).partition(b"\n")
        header = frames.header(address.head, line)
        is_tombstone = len(body) == TOMBSTONE_SIZE and header.keys() == {"format", *_COUNTERS}
        header = {_IN_CODE.get(name, name): value for name, value in header.items()}
        if is_tombstone and not rest:
            return tombstone(_adapter().validate_python(header))

        lines = iter(rest.split(b"\n"))
        if header.keys() != {*Head.__slots__}:
            raise ValueError("it does not have the fields of a head")
        for contents in header["sections"].values():
            if contents.keys() | {"gaps"} != {*Contents.__slots__}:
                raise ValueError("it does not have the fields of a section")
            contents["inline"] = Layer.decode(contents["inline"], lines)
        head = _adapter().validate_python(header)
        if list(lines) != [b""]:
            raise ValueError("it has values that belong to no row")
        _check(address, head)
        return head


def _check(address: names.Address, head: Head) -> None:
    """What every writer keeps true, and the code that uses a head relies on."""
    if head.id is None or names.JOURNALS[address.kind].slug(head.id) != address.slug:
        raise ValueError("it is the head of another record")
    if head.is_tombstone:
        raise ValueError("it is neither a record nor a tombstone")
    if any(names.owner(address.absolute(mark)) != address for mark in head.marks.values()):
        raise ValueError("it references a marker that is not its own")
    for contents in head.sections.values():
        segments, rows = contents.segments, contents.inline.rows
        sealed = {segment.name for segment in segments}
        if len(sealed) < len(segments):
            raise ValueError("it references a segment twice")
        check_owned(address, [*sealed, *contents.inline.objects()])
        if max(rows, default=-1) >= contents.end or not all(
            s.low <= s.high < contents.end for s in segments
        ):
            raise ValueError("it has rows beyond the end of their section")
        if any(a >= b for a, b in pairwise([*chain(*contents.gaps), contents.end + 1])):
            raise ValueError("its gaps are out of order")
        live = sum(1 for row in rows.values() if row.size)
        if not live <= contents.count <= live + sum(segment.rows for segment in segments):
            raise ValueError("its count does not match its rows")
