"""Copying an archive into another, beside its writers.

Each journal arrives in one commit, as one head of the source had it. A copy remembers its origin,
so a later run can bring it up to date, and can tell when that would overwrite someone's write.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from zlib import crc32

from s3store import names
from s3store.collections.files import Progress
from s3store.collections.kinds import ListedJournal, ListedObjects
from s3store.collections.policy import PolicyKind
from s3store.errors import ConflictError, CorruptError, InvalidValueError
from s3store.journal import blobs, forms, recency
from s3store.journal.draft import Draft, Upload
from s3store.journal.engine import Engine
from s3store.journal.head import Contents, Head
from s3store.journal.journal import Journal
from s3store.journal.segments import Segment
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.upkeep import inventory
from s3store.upkeep.reports import CopyReport
from s3store.upkeep.work import Work, log

_ORIGIN = "copied"
"""The fact in which a copy keeps where it came from, and its `written` and hold on arrival."""
_UNCHANGED = ("", 0)


def copy(
    engine: Engine, scope: Scope, target: Engine, target_scope: Scope, progress: Progress
) -> CopyReport:
    """Do the work of `Archive.copy`."""
    if _place(engine, scope) == _place(target, target_scope):
        raise InvalidValueError("The destination is the archive itself. Name another place.")
    inventory.require_archive(engine)
    target.prepare_to_write()
    report = _Copy(Work(engine, scope, progress), target, target_scope).run()
    log.info("copy: %s, %d bytes; %d failures", report.counts, report.bytes, len(report.failures))
    return report


class _Copy:
    def __init__(self, work: Work, target: Engine, target_scope: Scope) -> None:
        self._work, self._target, self._target_scope = work, target, target_scope
        self._changed: set[tuple[Scope, str]] = set()

    def run(self) -> CopyReport:
        work = self._work
        found, there = work.take(), inventory.take(self._target, self._target_scope)
        arriving = {self._moved(address) for address, r in found.records.items() if r.live}
        own = (a for a, record in there.records.items() if record.live and a not in arriving)
        self._scopes_in_use = {address.scope.prefix for address in own}
        self._others = {record.address: record for record in there.others}
        del there, arriving

        live = [record for record in found.journals if record.live]
        work.expect(len(live) + len(found.others))
        # Until a plan's runs are there, a gc of the destination would not know to keep it.
        done = [
            *work.through(self._journal, [record for record in live if record.kind.links]),
            *work.through(self._journal, [record for record in live if not record.kind.links]),
            *work.through_current(self._other, found.others),
        ]
        self._write_hints(live)
        counts = Counter(noun for noun, _ in done)
        unchanged = counts.pop("", 0)
        return CopyReport(
            counts=dict(sorted(counts.items())),
            bytes=sum(size for _, size in done),
            unchanged=unchanged,
            failures=work.failures(),
        )

    def _moved(self, address: Address) -> Address:
        inner = address.scope.prefix.removeprefix(self._work.scope.prefix)
        return replace(address, scope=Scope(self._target_scope.prefix + inner))

    def _write_hints(self, journals: list[ListedJournal]) -> None:
        """Write hints for the copies, or their new times would make a listing read them all."""
        listed = (self._moved(record.address) for record in journals if record.kind.by_recency)
        for place, count in Counter((address.scope, address.kind) for address in listed).items():
            if count > recency.FEW and place in self._changed:
                write = partial(recency.write_hints, self._target, *place, all_heads=False)
                self._work.attempt(place[0].order_hints(place[1]), write)
        needy = {(self._moved(r.address).scope, r.kind) for r in journals if r.kind.needs_hints(r)}
        for scope, kind in needy:
            if (scope, kind.folder) in self._changed:
                write = partial(kind.write_hints, self._target, scope)
                self._work.attempt(scope.order_hints(kind.folder), write)

    def _journal(self, record: ListedJournal) -> tuple[str, int] | None:
        def transfer(source: View) -> tuple[str, int] | None:
            if not source.facts:
                return None
            address = replace(self._moved(source.address), id=source.id)
            journal = Journal(self._target, address)
            changed = journal.commit(partial(self._restore, source))
            self._target.cache.discard(journal.address.head)
            if not changed:
                return _UNCHANGED
            self._changed.add((address.scope, address.kind))
            return record.kind.name, record.bytes

        try:
            return self._work.read(record.address, transfer)
        finally:
            self._work.forget(record.address)

    def _restore(self, source: View, draft: Draft) -> bool:
        """Make the draft equal to the source. Returns whether that changed anything."""
        original, present = source.head, draft.head
        origin = forms.OBJECT.check(draft.address.head, present.facts.get(_ORIGIN, {}))
        own_hold = present.hold and present.hold.since != origin.get("held")
        place = _place(self._work.engine, source.address.scope)
        held = original.hold and original.hold.since
        stamp = {"from": place, "written": original.written, "held": held}
        if present.facts and _fingerprint(present) == _fingerprint(original):
            if own_hold or present.hold == original.hold:
                return False
            draft.restore(replace(present, hold=original.hold))
            draft.facts[_ORIGIN] = stamp
            return True

        untouched = (origin.get("from"), origin.get("written")) == (place, present.written)
        if present.facts and not (untouched and present.written <= original.written):
            raise ConflictError(
                f"The destination has a {draft.address} of its own, which was left as it is. "
                "Delete it there to have it copied."
            )
        if draft.address.kind == PolicyKind.folder:
            self._check_policy_fits(draft.address.scope)
        if own_hold:
            draft.check_not_held()
        inner = self._work.path(source.address.scope.slugs[len(self._work.scope.slugs) :])
        draft.restore(replace(original, scope=(*self._target_scope.names, *inner)))
        draft.facts[_ORIGIN] = stamp
        for name in present.sections:
            draft[name].clear()
        _fill(draft, source)
        draft.wants_purge = True  # What was deleted from a segment stays behind.
        return True

    def _check_policy_fits(self, scope: Scope) -> None:
        if any(prefix.startswith(scope.prefix) for prefix in self._scopes_in_use):
            raise ConflictError(
                "The retention policy was not copied: the destination has records of its own, "
                "which it would expire too. Set the policy there if that is wanted."
            )

    def _other(self, record: ListedObjects) -> tuple[str, int]:
        address = self._moved(record.address)
        there = self._others.get(address) or ListedObjects(record.kind, address)
        changed = record.kind.copy(self._work.engine, record, self._target, there)
        return (record.kind.name, record.entries[-1].size) if changed else _UNCHANGED


def _fill(draft: Draft, source: View) -> None:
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

    for name, contents in source.head.sections.items():
        if _has_blobs(contents):
            draft[name].restore(blobs.adopt(draft, source, source[name].rows()), contents.end)
        else:
            copies = draft.attach([*map(upload, contents.segments)])
            renamed = zip(contents.segments, copies, strict=True)
            segments = tuple(replace(segment, name=new) for segment, new in renamed)
            draft[name].install(replace(contents, segments=segments))


def _has_blobs(contents: Contents) -> bool:
    return bool(contents.inline.objects()) or any(s.objects for s in contents.segments)


def _fingerprint(head: Head) -> object:
    """A value that changes with every user's write to the record, and when gc prunes it."""
    return head.written, {name: c.count for name, c in head.sections.items() if c.count}


def _place(engine: Engine, scope: Scope) -> str:
    settings = engine.settings
    url = str(settings.url)
    server = (settings.endpoint_url or settings.profile) if url.startswith("s3://") else None
    where = id(engine.client.bucket) if url.startswith("memory://") else url
    return names.digest(f"{server} {where}/{scope.prefix}")
