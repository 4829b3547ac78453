"""Bringing one journal over: in one commit, as one head of the source had it.

Whether the destination's record may be replaced is decided inside that commit (invariant 5), from
the origins of the two records. What the destination loses by it goes to the destination's trash.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from zlib import crc32

from s3store import names
from s3store.buckets.base import Missing
from s3store.collections import kinds
from s3store.errors import ConflictError, CorruptError
from s3store.journal import blobs, trash
from s3store.journal.draft import Draft, Upload
from s3store.journal.head import ORIGIN, Contents, encode
from s3store.journal.segments import Segment
from s3store.journal.view import View
from s3store.upkeep import origin
from s3store.upkeep.origin import Origin
from s3store.upkeep.removal import sealed_bytes

RULE = "copy"
"""The rule that the trash gives for what a copy replaced."""

_Blobs = dict[tuple[str, str, bytes], tuple[str, ...]]
"""The objects of rows, by their section, key and value. The value has the blob's checksum."""


class Outcome(Enum):
    """What became of the destination's record."""

    UNCHANGED = "unchanged"
    COPIED = "copied"
    REPAIRED = "repaired"
    LEFT_OUT = "left out"
    """The source's record was erased, so it was not copied."""
    ABSENT = "absent"
    """The source has no such record: it is in the trash there, for example."""


@dataclass(frozen=True)
class Transfer:
    """The change that makes a draft equal to one record of the source."""

    source: View
    stamp: Origin
    """The origin that the copy gets."""
    scope_names: tuple[str, ...]
    """The names of the scopes around the copy."""
    overwrite: bool
    source_is_restored: bool
    """Whether the source archive was filled from the destination, and so takes over its backup."""
    check: Callable[[bool], object]
    """Raises if something outside the record forbids the write. It is given whether the write
    replaces work of the destination's own."""
    has_trash: Callable[[], bool]
    """Whether the destination's policy keeps a trash."""
    sizes: Mapping[str, int]
    """The size of each of the destination's objects that may stay, by its key."""

    def update(self, draft: Draft) -> Outcome:
        """Bring the draft up to date. Raises `ConflictError` if that would destroy work."""
        source = self.source
        if are_equal(draft, source):
            return self._update_hold(draft)
        follows = not draft.exists or self._follows(draft)
        if not follows and not self.overwrite:
            if source.head.written == draft.head.written or self._is_restored_since(draft):
                return Outcome.UNCHANGED  # The source has at most been pruned further.
            raise refusal(str(draft.address))
        same_hold = source.head.hold and draft.hold and source.head.hold.since == draft.hold.since
        if not follows or (origin.has_own_hold(draft) and not same_hold):
            draft.check_not_held()
        self.check(not follows)
        self._set_aside(draft, whole=not follows)
        self._replace(draft, self.stamp, self._blobs_in(draft))
        return Outcome.COPIED

    def repair(self, draft: Draft) -> Outcome:
        """Like `update`, but store an equal record anew, since some of its objects are damaged."""
        if not are_equal(draft, self.source):
            return self.update(draft)
        own_hold = draft.hold if origin.has_own_hold(draft) else None
        draft.mark({})
        self._replace(draft, self.stamp._replace(held=None) if own_hold else self.stamp, {})
        draft.hold = own_hold or draft.hold
        return Outcome.REPAIRED

    def _follows(self, present: View) -> bool:
        """Whether the source's record is a later state of the present one, or has taken its place.

        No two clocks are compared here, because the records may come from different servers.
        """
        source, mine, theirs = self.source, Origin.of(present), Origin.of(self.source)
        if self._is_restored_since(present):
            return False
        # The source's record began as a copy of the present one, exactly as that is now.
        grew_from_it = theirs is not None and theirs.written == present.head.written
        if mine is None or not origin.is_replica(present):  # The present record is someone's work.
            worked_on = source.head.written != present.head.written
            return grew_from_it and (worked_on or _rows(source) > _rows(present))
        if mine.place == self.stamp.place:  # It is a replica of this source.
            # Another copy may have brought a later head since this one was read.
            if mine.seq:
                is_older = source.head.seq < mine.seq and source.head.written <= mine.written
            else:
                is_older = source.head.written < mine.written
            return grew_from_it or not is_older
        # It is a replica of a third archive, whose place a restored source may have taken.
        return grew_from_it or (self.source_is_restored and theirs is None)

    def _is_restored_since(self, present: View) -> bool:
        """Whether the present record came as the source has it, and then back from the trash."""
        came = Origin.of(present) if origin.is_restored(present) else None
        return came is not None and came.written == self.source.head.written

    def _update_hold(self, draft: Draft) -> Outcome:
        """Carry a hold or its release to an equal record, and note the erasures that spare it."""
        hold = self.source.head.hold
        if draft.hold != hold and not origin.has_own_hold(draft):
            draft.restore(replace(draft.head, hold=hold))
            draft.facts[ORIGIN] = self.stamp.stored()
            return Outcome.COPIED
        origin.note_after(draft, self.stamp.after)
        return Outcome.UNCHANGED

    def _set_aside(self, draft: Draft, *, whole: bool) -> None:
        """Put in the trash what the draft has and the source lacks."""
        if not draft.exists:
            return
        draft.hold = None  # Only a hold that follows the source's gets this far.
        went_back = self.source.head.written < draft.head.written and origin.is_replica(self.source)
        if whole or went_back or not origin.same_record(draft, self.source):
            if self.has_trash():
                trash.put(draft, RULE, "replaced by a copy", _stored_bytes(draft))
            return
        # Damage at the destination must not keep it from being replaced.
        with suppress(CorruptError, Missing):
            part = kinds.of_journal(draft.address).removed(draft, self.source)
            if part and self.has_trash():
                # Rows are compressed together, so the bytes of some are known only in proportion.
                share = part.view.head.weight / max(draft.head.weight, 1)
                size = round(_stored_bytes(draft) * share)
                trash.put_part(draft, RULE, part, "gone from the source of a copy", size)

    def _blobs_in(self, draft: Draft) -> _Blobs:
        """The draft's rows that have a blob of the right size, which need not be sent again."""
        found: _Blobs = {}
        with suppress(CorruptError, Missing):
            for name in draft.live_sections():
                for row in draft[name].rows() if _has_blobs(draft.head.sections[name]) else ():
                    blob = blobs.Blob(draft, row) if row.objects else None
                    if blob and self.sizes.get(blob.key) == blob.size:
                        found[name, row.key, row.value] = row.objects
        return found

    def _replace(self, draft: Draft, stamp: Origin, present: _Blobs) -> None:
        draft.restore(replace(self.source.head, scope=self.scope_names))
        draft.facts[ORIGIN] = stamp.stored()
        for name in draft.live_sections():
            draft[name].clear()
        _fill(draft, self.source, present)
        draft.wants_purge = True  # What was deleted from a segment stays behind.


def refusal(record: str) -> ConflictError:
    """The error for a record that has work of its own at the destination."""
    return ConflictError(
        f"The destination has its own {record}, which was left as it is. "
        "Copy it with overwrite to replace it."
    )


def are_equal(present: View, source: View) -> bool:
    """Whether the destination has the record as the source has it, but perhaps for a hold."""
    return present.exists and _revision(present) == _revision(source)


def _fill(draft: Draft, source: View, present: _Blobs) -> None:
    """Copy the sections. Segments go as they are unless they name blobs, which get new names."""

    def upload(segment: Segment) -> Upload:
        old = source.address.absolute(segment.name)

        def write(key: str) -> None:
            body = source.segments.client.read(old, 0, segment.size)
            frames = body[: segment.index_size], body[segment.index_size :]
            if [*map(crc32, frames)] != [segment.index_crc, segment.values_crc]:
                raise CorruptError(old, "it fails its checksum")
            draft.segments.client.put(key, body)

        label = names.stem(segment.name).rpartition("/")[2]
        return Upload(draft.address.object_stem(label), write, origin=old)

    for name in source.live_sections():
        contents = source.head.sections[name]
        if _has_blobs(contents):
            rows = [(row, present.get((name, row.key, row.value))) for row in source[name].rows()]
            sent = iter(blobs.adopt(draft, source, (row for row, own in rows if not own)))
            filled = (row._replace(objects=own) if own else next(sent) for row, own in rows)
            draft[name].restore(filled, contents.end)
        else:
            copies = draft.attach([*map(upload, contents.segments)])
            renamed = zip(contents.segments, copies, strict=True)
            segments = tuple(replace(segment, name=new) for segment, new in renamed)
            draft[name].install(replace(contents, segments=segments))


def _has_blobs(contents: Contents) -> bool:
    return bool(contents.inline.objects()) or any(s.objects for s in contents.segments)


def _revision(view: View) -> object:
    """A value that changes with every user's write to the record, and when gc prunes it."""
    counts = {name: len(view[name]) for name in view.live_sections()}
    return view.head.written, {name: count for name, count in counts.items() if count}


def _rows(view: View) -> int:
    return sum(len(view[name]) for name in view.live_sections())


def _stored_bytes(view: View) -> int:
    """The stored size of the journal's head and segments."""
    return len(encode(view.head)) + sealed_bytes(view)
