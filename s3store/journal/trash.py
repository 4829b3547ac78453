"""The trash: kept content that can be put back, because it is a whole record or a part of one.

A record's trash lies in its own journal, so one commit moves something in or out, and every race
with a writer, a hold or a delete is decided as any other is. The section `trash` has a row for each
entry. An entry's content is a set of sections, stored in one of two ways:

- Renamed to `trash.ENTRY.SECTION`. That reads and uploads nothing, and suits a whole record.
- Packed as rows of `trash.rows`. That adds nothing to the head, and suits the parts that `gc` may
  prune from one record every few minutes.

A journal with trash and no facts is a record that does not exist. A write to it starts a new one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from s3store import codec, names
from s3store.errors import CorruptError, NotFoundError
from s3store.journal import blobs
from s3store.journal.draft import Draft
from s3store.journal.head import TRASH, Contents, is_trash
from s3store.journal.layer import Layer
from s3store.journal.stored import PACKED_POSITIONS, TRASH_ENTRY
from s3store.journal.view import View

T = TypeVar("T")

_ROWS = f"{TRASH}.rows"
_RENAMED_MOST = 8  # Further entries are packed, so that a head does not grow with its trash.


class Entry(NamedTuple):
    """One thing in a record's trash. `stored.TrashEntry` describes the fields after `id`."""

    id: str
    kept: float
    rule: str
    reason: str
    size: int
    part: int | None
    written: float
    top: int
    facts: dict[str, Any]
    marks: dict[str, str]
    unknown: dict[str, Any]
    ends: dict[str, int]
    rows: tuple[int, int] | None


class Part(NamedTuple):
    """What was taken out of a record, such as its old checkpoints, as a small record of its own."""

    view: View
    entries: int | None
    """How many checkpoints or items that is. None if it is all that is left of a whole record."""


def entries(view: View) -> list[Entry]:
    """All that is in the record's trash, oldest first."""
    head = view.address.head
    return [Entry(row.key, **TRASH_ENTRY.load(head, row.value)) for row in view[TRASH].rows()]


def oldest(view: View) -> float | None:
    """When the oldest entry went to the trash; None if there is none."""
    return min((entry.kept for entry in entries(view)), default=None)


def put(draft: Draft, rule: str, reason: str = "", size: int = 0) -> None:
    """Move the whole record into its trash. `size` is its stored size, for listings to show."""
    draft.check_not_held()
    entry, live = _entry(draft, draft, rule, reason, size), draft.live_sections()
    if sum(other.rows is None for other in entries(draft)) < _RENAMED_MOST:
        for name in live:
            draft.rename_section(name, _renamed(entry, name))
    else:
        entry = _pack(draft, entry, draft)
    _store(draft, entry)
    draft.empty()


def put_part(draft: Draft, rule: str, part: Part, reason: str = "", size: int = 0) -> None:
    """Add a part to the trash. The caller takes it out of the record in the same commit."""
    entry = _entry(draft, part.view, rule, reason, size)._replace(part=part.entries, marks={})
    _store(draft, _pack(draft, entry, part.view))


def opened(view: View, entry: Entry) -> View:
    """The entry's content, to read as if it were the record."""
    if entry.rows is None:
        sections = {name: view[_renamed(entry, name)].contents() for name in entry.ends}
    else:
        sections = _unpacked(view, entry, *entry.rows)
    content = replace(view.head, lease=None, hold=None, marks={}, written=entry.written)
    return View(replace(content, facts=entry.facts, sections=sections), view.segments)


def put_back(draft: Draft, source: View, entry: Entry) -> None:
    """Make a whole entry of the source's trash the draft's record, which must not exist."""
    draft.mark(entry.marks)
    if source.address == draft.address and entry.rows is None:
        for name in entry.ends:
            draft.rename_section(_renamed(entry, name), name)
    else:
        content = opened(source, entry)
        rows = {name: content[name].rows() for name in entry.ends}
        copies = (row for some in rows.values() for row in some)
        if source.address != draft.address:
            copies = (row for row in blobs.adopt(draft, source, copies))
        for name, end in entry.ends.items():
            draft[name].restore([*islice(copies, len(rows[name]))], end)
    draft.facts = dict(entry.facts)
    draft.carry(entry.unknown)


def drop(draft: Draft, doomed: Iterable[Entry]) -> None:
    """Take entries out of the trash, and delete whatever is left of their content."""
    doomed = list(doomed)
    if len(doomed) == len(draft[TRASH]):
        for name in filter(is_trash, draft.section_names()):
            draft.remove_section(name)
        return
    for entry in doomed:
        _drop_content(draft, entry)
        draft[TRASH].delete(entry.id)
    draft.wants_purge |= bool(doomed)


def keep_only(draft: Draft, entry: Entry, part: Part | None) -> None:
    """Replace an entry's content by this part of it. With None, drop the entry."""
    if part is None:
        return drop(draft, [entry])
    _drop_content(draft, entry)
    draft.wants_purge = True
    entry = entry._replace(part=part.entries, facts=part.view.facts, ends=_ends(part.view))
    return _store(draft, _pack(draft, entry, part.view))


def is_of(view: View, entry: Entry) -> bool:
    """Whether the entry came from the record that now has this id. True if there is none."""
    return not view.exists or entry.facts.get("created") == view.facts.get("created")


def delete_within(draft: Draft, delete: Callable[[Draft], T], *, or_older: bool = False) -> list[T]:
    """Delete something by name from the record, and from each whole copy of it in the trash.

    `delete` raises `NotFoundError` where there is no such thing, and so does this if there is none
    anywhere. It returns each result of `delete`, the newest first. A record that had the id before
    the present one is left alone, unless `or_older` is given and the present one lacks the thing.
    """
    results: list[T] = []
    missing = None
    try:
        results.append(delete(draft))
    except NotFoundError as error:
        missing, draft.by_user = error, False
    for entry in reversed(entries(draft)):
        if entry.part is None and (is_of(draft, entry) or (missing and or_older)):
            try:
                rest = edited(opened(draft, entry), lambda whole: results.append(delete(whole)))
            except NotFoundError as error:
                missing = missing and error  # It names the thing, and not the trashed record.
                continue
            if missing:
                draft.check_not_held()
            if not draft.hold:
                _amend(draft, entry, rest)
    if missing and not results:
        raise missing
    return results


def parts_with(view: View, section: str, keys: Sequence[str]) -> list[Entry]:
    """The parts in the trash that have any of these keys. It reads no other row."""
    parts = [entry for entry in entries(view) if entry.part is not None]
    packed = {_packed_key(entry, section, key): entry.id for entry in parts for key in keys}
    rows = view[_ROWS]
    rows.look_up(packed, values=False)
    found = {id for key, id in packed.items() if rows.find(key)}
    return [entry for entry in parts if entry.id in found]


def edited(view: View, change: Callable[[Draft], object]) -> View:
    """What the view would be after the change, which is never committed. It shapes a `Part`."""
    head = replace(view.head, hold=None)
    draft = Draft.trial(View(head, view.segments))
    draft.by_user = False
    change(draft)
    return View(draft.finish() or head, view.segments)


def _amend(draft: Draft, entry: Entry, content: View) -> None:
    """Replace the content of a whole entry. If that took a new version, the journal retires it."""
    if content.head.highest_version > draft.highest_version:
        entry = entry._replace(top=draft.next_version(draft.highest_version))
        draft.retire(entry.top)
    keep_only(draft, entry, Part(content, None))


def _entry(draft: Draft, content: View, rule: str, reason: str, size: int) -> Entry:
    head = draft.head
    return Entry(
        id=draft.segments.client.runtime.token(),
        kept=draft.now(),
        rule=rule,
        reason=reason,
        size=size,
        part=None,
        written=head.written,
        top=draft.highest_version,
        facts=content.facts,
        marks={index: names.rank_in(marker) for index, marker in head.marks.items()},
        unknown=head.unknown,
        ends=_ends(content),
        rows=None,
    )


def _ends(content: View) -> dict[str, int]:
    return {name: content[name].end for name in content.live_sections()}


def _store(draft: Draft, entry: Entry) -> None:
    fields = entry._asdict() | {"rows": entry.rows and [*entry.rows]}
    del fields["id"]
    draft[TRASH].put(entry.id, codec.dumps(fields))


def _pack(draft: Draft, entry: Entry, content: View) -> Entry:
    """Add the content to `trash.rows`: first a row with all positions, then each row in turn."""
    packed, sections = draft[_ROWS], {name: content[name].rows() for name in entry.ends}
    positions = {name: [row.position for row in rows] for name, rows in sections.items()}
    start = packed.append(entry.id, codec.dumps(positions)).position
    for name, rows in sections.items():
        for row in rows:
            packed.append(_packed_key(entry, name, row.key), row.value, row.objects)
    return entry._replace(rows=(start, packed.end))


def _unpacked(view: View, entry: Entry, start: int, stop: int) -> dict[str, Contents]:
    head, rows = view.address.head, view[_ROWS].rows(start, stop)
    positions: Mapping[str, list[int]] = PACKED_POSITIONS.load(head, rows[0].value) if rows else {}
    if positions.keys() != entry.ends.keys() or len(rows) != 1 + sum(map(len, positions.values())):
        raise CorruptError(head, "an entry of its trash has lost rows")
    sections, rest = {}, iter(rows[1:])
    for name, some in positions.items():
        cut = len(_packed_key(entry, name, ""))
        own = (r._replace(position=p, key=r.key[cut:]) for p, r in zip(some, rest, strict=False))
        sections[name] = Contents(len(some), entry.ends[name], inline=Layer(own))
    return sections


def _drop_content(draft: Draft, entry: Entry) -> None:
    if entry.rows is None:
        for name in entry.ends:
            draft.remove_section(_renamed(entry, name))
        return
    keys = [row.key for row in draft[_ROWS].rows(*entry.rows, values=False)]
    draft[_ROWS].look_up(keys, values=False)
    for key in keys:
        draft[_ROWS].delete(key)


def _renamed(entry: Entry, section: str) -> str:
    return f"{TRASH}.{entry.id}.{section}"


def _packed_key(entry: Entry, section: str, key: str) -> str:
    return f"{entry.id}\t{section}\t{key}"
