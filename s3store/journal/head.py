"""The head, a journal's only mutable object, and its stored form.

One zstd frame of JSON lines: a header, then the values of the inline rows. The object's size
tells a listing two things without a read: whether it is a tombstone, and whether its
modification time is that of a user's write.
"""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pydantic import Field, StrictBool, TypeAdapter

from s3store import codec, names
from s3store.journal import frames
from s3store.journal.layer import Layer
from s3store.journal.segments import Count, Segment

Time = Annotated[float, Field(strict=True, ge=0, le=1e11)]

MAX_BYTES = 16 * 2**20
TOMBSTONE_SIZE = 192
REMEMBERED_COMMITS = 256
_ID = 16
_LEVEL = 1


@dataclass(frozen=True, slots=True)
class Lease:
    token: str
    holder: str
    expires: Time


@dataclass(frozen=True, slots=True)
class Hold:
    since: Time
    reason: str


@dataclass(frozen=True, slots=True)
class Contents:
    """What a head knows of one section."""

    count: Count = 0
    end: Count = 0
    """The position that the next new key gets."""
    segments: tuple[Segment, ...] = ()
    inline: Any = field(default_factory=Layer)

    @property
    def dead(self) -> int:
        return sum(segment.dead for segment in self.segments)


@dataclass(frozen=True, slots=True)
class Head:
    """`Head()` stands for a journal that was never written."""

    seq: Count = 0
    epoch: Count = 0
    commits: Annotated[str, Field(pattern=rf"^([0-9a-f]{{{_ID}}})*$")] = ""
    """The ids of the last commits, oldest first, joined."""
    top: Count = 0
    """The highest version that users have seen."""
    floor: Count = 0
    """The highest version of anything deleted: new things start above it."""
    id: str | None = None
    scope: tuple[str, ...] = ()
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

    @property
    def is_tombstone(self) -> bool:
        return not (self.facts or self.lease or self.hold)

    @property
    def memory(self) -> int:
        sections = self.sections.values()
        return (
            2000
            + len(self.commits)
            + sum(s.inline.memory + 400 * len(s.segments) for s in sections)
        )

    def commits_with(self, commit: str) -> str:
        return (self.commits + commit)[-_ID * REMEMBERED_COMMITS :]

    def commit_at(self, seq: int) -> str | None:
        """The id of commit number `seq`, which is not above this one, if it is remembered."""
        stop = len(self.commits) - _ID * (self.seq - seq)
        return self.commits[stop - _ID : stop] if stop >= _ID else None


_HEAD = TypeAdapter(Head)
_COUNTERS = ("seq", "epoch", "commits", "top")
_SIMPLE = (*_COUNTERS, "floor", "id", "written", "by_user", "facts", "marks")


def tombstone(head: Head) -> Head:
    """All that is left of a deleted journal (invariant 2)."""
    return Head(head.seq, head.epoch, head.commits[-_ID:], top=head.top, floor=head.top)


def written_by_user(stored_size: int) -> bool:
    return stored_size % 2 == 0


def encode(head: Head) -> bytes:
    header: dict[str, Any] = {"format": frames.FORMAT}
    if head.is_tombstone:
        header |= {name: getattr(head, name) for name in _COUNTERS}
        body = frames.compress(codec.dumps(header) + b"\n", _LEVEL)
        return body + frames.padding(TOMBSTONE_SIZE - len(body))

    header |= {name: getattr(head, name) for name in _SIMPLE}
    header["scope"] = list(head.scope)
    header["lease"] = head.lease and asdict(head.lease)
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
        lines += values
    body = frames.compress(b"\n".join([codec.dumps(header), *lines, b""]), _LEVEL)
    size = max(len(body), TOMBSTONE_SIZE) + frames.PADDING_MIN
    size += written_by_user(size) != head.by_user
    return body + frames.padding(size - len(body))


def decode(address: names.Address, body: bytes) -> Head:
    with frames.parsing(address.head):
        line, _, rest = frames.decompress(body, MAX_BYTES).partition(b"\n")
        header = frames.header(address.head, line)
        if len(body) == TOMBSTONE_SIZE and "facts" not in header:
            return tombstone(_HEAD.validate_python({name: header[name] for name in _COUNTERS}))

        lines = iter(rest.split(b"\n"))
        if header.keys() != {"format", *Head.__slots__}:
            raise ValueError("it does not have the fields of a head")
        for contents in dict.values(header["sections"]):
            contents["inline"] = Layer.decode(contents["inline"], lines)
        head = _HEAD.validate_python(header)
        if list(lines) != [b""]:
            raise ValueError("it has values that belong to no row")
        if head.id is None or names.slug(head.id) != address.slug:
            raise ValueError("it is the head of another record")
        return head
