"""What a catalog's journal holds, and the edits that keep it consistent. It needs no extra.

The head describes each part, and says which of the part's slices are dead. The section `records`
has an entry for each record: the version that was read, and where each of its slices is. Both
change in one commit, so a slice is live exactly if an entry points to it.

A dead slice stays in its part until that is rewritten. If the slice had content that its record
has since lost, the part is *dirty*, and `gc` and `erase` do not end before it is gone.
"""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from s3store import codec, names
from s3store.buckets.base import BINARY
from s3store.cache import cached_property
from s3store.catalog.kind import StoredPart
from s3store.collections import tables
from s3store.errors import ConflictError, CorruptError
from s3store.journal.compaction import SEGMENT_WEIGHT
from s3store.journal.draft import Draft
from s3store.journal.forms import Array, Count, Form, Many
from s3store.journal.layer import Row
from s3store.journal.view import EMPTY, View
from s3store.names import Address, Scope
from s3store.search import terms
from s3store.upkeep.shards import Shard

_PARTS, _RECORDS = "parts", "records"
_VERSION = 1
"""Raising this rebuilds every catalog. Do so when rows or texts are derived in another way."""
_FENCES = 64


class Replaced(ConflictError):
    """The catalog on which a pass began is gone."""


class Extent(NamedTuple):
    """Where one table lies in a part: a Parquet file, and then its directory."""

    start: int
    directory: int
    stop: int
    crc: int
    """The CRC-32 of the directory."""


@dataclass(frozen=True)
class Part:
    """What the head says of one part."""

    size: int
    sha256: str
    tables: Mapping[str, Extent]
    terms: int
    """Where its index of terms starts. That goes on to the end of the object."""
    guide: Any
    """What `search.terms` needs to know of that index."""
    slices: int
    """How many slices it has, dead ones too. They are numbered from 0."""
    weight: int
    """Roughly the memory that its live slices take."""
    first: str
    last: str
    """The lowest and the highest key of its records."""
    dead: int = 0
    """A bit for each slice that is dead."""
    dirty: int = 0
    """The number of the first commit after which it may have removed content; 0 if it has none."""
    version: str = ""
    """What a listing showed of the object when it was last known to be sound."""
    name: str = ""
    """The object's key, relative to the catalog's scope."""

    @cached_property
    def dead_numbers(self) -> frozenset[int]:
        """The numbers of the dead slices."""
        return frozenset(n for n, bit in enumerate(reversed(f"{self.dead:b}")) if bit == "1")

    @property
    def live_numbers(self) -> list[int]:
        """The numbers of the live slices, in order."""
        return [number for number in range(self.slices) if number not in self.dead_numbers]


class Indexed(NamedTuple):
    """One slice of a record, as the catalog has it."""

    stamp: str
    items: int
    digest: str
    """A digest of the items' text. If the slice's first `items` items still give it, the slice
    has at most grown."""
    weight: int
    part: str = ""
    """Empty if the slice has no items."""
    number: int = 0

    def is_in(self, parts: Container[str]) -> bool:
        """Whether these parts have all of its items."""
        return not self.items or self.part in parts


class Entry(NamedTuple):
    """What the catalog has of one record."""

    version: str
    """The record's version in a listing from before it was read. Empty while slices are to come."""
    slices: dict[str, Indexed]
    former: list[str]
    """The parts with dead slices of the record. They become dirty once it loses any content."""

    def is_current(self, version: str, parts: Container[str]) -> bool:
        """Whether these parts have all of the record, as of this version."""
        return self.version == version and all(s.is_in(parts) for s in self.slices.values())

    def has(self, slice: tables.Slice, parts: Container[str]) -> bool:
        """Whether these parts have the slice as it is now."""
        indexed = self.slices.get(slice.name)
        return indexed is not None and indexed.stamp == slice.stamp and indexed.is_in(parts)

    @property
    def state(self) -> object:
        """All that a pass relies on when it prepares an update.

        Merging parts leaves it as it is.
        """
        return self.version, {name: indexed.stamp for name, indexed in self.slices.items()}


ABSENT = Entry("", {}, [])


_StoredSlice: TypeAlias = Array[tuple[str, Count, str, Count, str, Count]]
_StoredEntry: TypeAlias = Array[tuple[str, dict[str, _StoredSlice], Many[str]]]
_ENTRY: Form[_StoredEntry] = Form("a record's entry", _StoredEntry)


def layout(address: Address) -> str:
    """A digest of all that decides what the parts hold. A catalog of another layout is rebuilt."""
    columns = [(table.name, table.columns) for table in tables.TABLES.values()]
    # Rows name their scopes from the root, which moves when a scope is opened by its own URL.
    return tables.digest(_VERSION, terms.VERSION, columns, address.scope.prefix)


def is_usable(view: View) -> bool:
    """Whether there is a catalog, with the layout that this program reads and writes."""
    return view.exists and view.facts["layout"] == layout(view.address)


def as_of(view: View) -> float | None:
    """The time before which every write is in the catalog. None if no pass has been whole."""
    began: dict[int, list[float]] = {}
    for _, shards, time in view.facts["passes"]:
        began.setdefault(shards, []).append(time)
    return max(
        (min(times) for shards, times in began.items() if len(times) == shards), default=None
    )


def parts(view: View) -> dict[str, Part]:
    """The catalog's parts, by their ids."""
    return {id: _part(view, stored) for id, stored in view.facts["parts"].items()}


def entries(view: View, prefix: str = "") -> dict[str, Entry]:
    """The entries of the records whose keys have this prefix. Keys are relative to the catalog."""
    rows = view[_RECORDS].rows()
    return {row.key: _entry(view, row) for row in rows if row.key.startswith(prefix)}


def entries_of(view: View, keys: Collection[str]) -> dict[str, Entry]:
    """The entry of each of these records, or `ABSENT`."""
    section = view[_RECORDS]
    section.look_up(keys)
    return {key: _entry(view, row) if (row := section.get(key)) else ABSENT for key in keys}


def is_fenced(view: View, key: str, since: int) -> bool:
    """Whether what was read of a record after commit number `since` may have been removed since.

    1. A pass reads a record.  2. The record is deleted.  3. `gc` or `erase` commits a fence, and
    cleans the catalog.  4. The pass meets the fence, and must read the record again.
    """
    fences = view.facts["fences"]
    if not fences or fences[-1][0] <= since:
        return False
    if len(fences) == _FENCES and fences[0][0] > since:  # Earlier fences are forgotten.
        return True
    folders = key.split("/")
    scopes = {tables.digest(folders[:depth]) for depth in range(0, len(folders), 2)}
    return any(
        seq > since and scope in scopes and Shard(*shard).owns(view.address.absolute(key))
        for seq, scope, *shard in fences
    )


def begin(draft: Draft, series: str) -> None:
    """Make the draft an empty catalog, whose new `series` shuts out the passes that are running."""
    draft.delete()
    facts = {"series": series, "layout": layout(draft.address)}
    draft.facts = facts | {"passes": [], "lost": 0, "parts": {}, "fences": []}


def check_series(view: View, series: str) -> None:
    """Raise `Replaced` unless the catalog is still the one on which a pass began."""
    if not view.exists or view.facts["series"] != series:
        raise Replaced("The catalog was erased or begun afresh during this pass.")


class Edit:
    """One commit's changes to a catalog."""

    def __init__(self, draft: Draft, series: str) -> None:
        check_series(draft, series)
        self.draft, self._seq = draft, draft.head.seq + 1
        self.parts = parts(draft)

    def __enter__(self) -> "Edit":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self._save_parts()

    def put(self, key: str, entry: Entry) -> None:
        """Store a record's entry, or delete it if it is `ABSENT`."""
        if entry == ABSENT:
            self.draft[_RECORDS].delete(key)
        else:
            slices = {name: list(indexed) for name, indexed in entry.slices.items()}
            self.draft[_RECORDS].put(key, codec.dumps([entry.version, slices, entry.former]))

    def replace(
        self, key: str, old: Entry, version: str, slices: dict[str, Indexed], lossy: bool
    ) -> None:
        """Give a record these slices in place of its old ones.

        `lossy` says that it lost content.
        """
        former = {part for part in old.former if part in self.parts}
        for name, indexed in old.slices.items():
            if slices.get(name) != indexed and (part := self.parts.get(indexed.part)):
                dead, weight = part.dead | 1 << indexed.number, part.weight - indexed.weight
                self.parts[indexed.part] = replace(part, dead=dead, weight=max(weight, 0))
                former.add(indexed.part)
        while lossy and former:
            part = self.parts[id := former.pop()]
            self.parts[id] = replace(part, dirty=part.dirty or self._seq)
        self.put(key, Entry(version, slices, sorted(former)))

    def lose(self, parts: Iterable[str] = ()) -> None:
        """Drop these parts unread, and note that the catalog lacks records until the next pass."""
        for id in parts:
            del self.parts[id]
        self.draft.facts |= {"passes": [], "lost": self._seq}

    def fence(self, scope: Scope, shard: Shard) -> None:
        """Void all that running passes have read of this shard of this scope."""
        folders = self.draft.address.relative(scope.prefix).split("/")[:-1]
        fence = [self._seq, tables.digest(folders), *shard]
        self.draft.facts["fences"] = [*self.draft.facts["fences"], fence][-_FENCES:]

    def passed(self, shard: Shard, began: float) -> None:
        """Note that the catalog has every write to this shard from before a time."""
        times = {Shard(number, of): time for number, of, time in self.draft.facts["passes"]}
        times[shard] = max(began, times.get(shard, 0.0))
        self.draft.facts["passes"] = [[*shard, time] for shard, time in times.items()]
        whole = as_of(self.draft) or 0.0
        self.draft.facts["passes"] = [p for p in self.draft.facts["passes"] if p[2] >= whole]

    def compact(self) -> None:
        """Store the entries afresh if they are scattered, as every pass reads all of them."""
        segments = self.draft.head.sections.get(_RECORDS, EMPTY).segments
        if len(segments) > 3 + 2 * (sum(segment.weight for segment in segments) // SEGMENT_WEIGHT):
            section = self.draft[_RECORDS]
            rows = section.rows()
            section.clear()
            for row in rows:
                section.append(row.key, row.value)

    def _save_parts(self) -> None:
        kept = {id: part for id, part in self.parts.items() if part.dead.bit_count() < part.slices}
        blobs, before = self.draft[_PARTS], self.draft.facts["parts"]
        for id in before.keys() - kept.keys():
            blobs.delete(id)
        for id, part in kept.items():
            if id not in before:
                fields = {"size": part.size, "sha256": part.sha256, "content_type": BINARY}
                blobs.append(id, codec.dumps(fields), [part.name])
        self.draft.facts["parts"] = {id: _stored(part) for id, part in kept.items()}


def _part(view: View, stored: StoredPart) -> Part:
    if names.owner(view.address.absolute(stored["name"])) != view.address:
        raise CorruptError(view.address.head, "it has a part that is not its own")
    fields = {name: value for name, value in stored.items() if name in StoredPart.__annotations__}
    extents = {name: Extent(*extent) for name, extent in stored["tables"].items()}
    return Part(**fields | {"tables": extents, "dead": int(stored["dead"], 16)})  # type: ignore[arg-type]


def _stored(part: Part) -> dict[str, Any]:
    fields = {name: getattr(part, name) for name in StoredPart.__annotations__}
    extents = {name: list(extent) for name, extent in part.tables.items()}
    return fields | {"tables": extents, "dead": f"{part.dead:x}"}


def _entry(view: View, row: Row) -> Entry:
    version, slices, former = _ENTRY.load(view.address.head, row.value)
    return Entry(version, {name: Indexed(*fields) for name, fields in slices.items()}, former)
