"""Checkpoints: a thread's saved states, which form a tree, each with its pending writes."""

import builtins
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple

from s3store import codec, names
from s3store.codec import Tree
from s3store.collections._base import check_count, check_metadata, moment
from s3store.collections._pages import ByRecency
from s3store.errors import ConflictError, InvalidValueError, NotFoundError
from s3store.journal import documents
from s3store.journal.documents import Chains, Document, Ref
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.names import Id

# `latest` has a row for each namespace. In `writes`, a checkpoint's first row says where its
# last one is, so that each call adds a row and rewrites none.
_CHECKPOINTS, _LATEST, _WRITES = "checkpoints", "latest", "writes"
_READ_BATCH, _BUILD_BATCH = 500, 32


@dataclass(frozen=True)
class Checkpoint:
    thread_id: str
    id: str
    namespace: str
    parent: str | None
    metadata: dict[str, Any]
    writes: dict[Any, Any]
    created_at: datetime
    _tree: Tree = field(repr=False)

    @cached_property
    def state(self) -> Any:
        """The caller's own copy, made when it is first asked for."""
        return codec.unpack(self._tree)


@dataclass(frozen=True, slots=True)
class Thread:
    id: str
    checkpoint_count: int
    created_at: datetime
    updated_at: datetime


class _Record(NamedTuple):
    """A checkpoint without its state and writes."""

    namespace: str
    id: str
    parent: str | None
    needs_parent: bool
    created: float
    ref: Ref
    metadata: dict[str, Any]

    @classmethod
    def of(cls, row: Row) -> "_Record":
        fields = codec.loads(row.value)
        return cls(**fields | {"ref": Ref(*fields["ref"])})

    @property
    def key(self) -> str:
        return _key(self.namespace, self.id)


class Checkpoints(ByRecency[Thread]):
    kind = names.Kind.THREAD

    def save(
        self,
        thread_id: Id,
        id: Id,
        state: Any,
        *,
        parent: Id | None = None,
        namespace: str = "",
        metadata: Mapping[str, Any] | None = None,
        if_latest: Id | None = None,
        needs_parent: bool = False,
        check_parent: bool = True,
    ) -> Checkpoint:
        """Store a state as its namespace's latest, in place of any with the same id.

        `if_latest` is the id that must be the latest now, or "" if there must be none.
        `needs_parent` makes `prune` keep the parent for as long as it keeps this checkpoint.
        Without `check_parent`, the parent need not exist.
        """
        id, namespace = names.check_id(id, "checkpoint id"), _check_namespace(namespace)
        parent = None if parent is None else names.check_id(parent, "parent id")
        expected = if_latest if if_latest in (None, "") else names.check_id(if_latest)
        document = Document.of(codec.pack(state, "state", self._limit), self._limit)
        given = codec.load_tree(self._encode(metadata=check_metadata(metadata)))

        def change(draft: Draft) -> Checkpoint:
            latest, base = _latest(draft, namespace) or ("", None)
            if expected not in (None, latest):
                raise ConflictError(
                    f"The latest checkpoint of the {draft.address} is {latest or None!r}, not "
                    f"{expected or None!r}. Nothing was written; load it again and retry."
                )
            if parent not in (None, latest):
                found = draft[_CHECKPOINTS].get(_key(namespace, parent))
                if found is None and check_parent:
                    raise NotFoundError(f"The {draft.address} has no parent {parent!r}.")
                base = _Record.of(found).ref if found else base
            replaced = draft[_CHECKPOINTS].get(_key(namespace, id))
            ref = documents.save(draft, document, base)
            if replaced:
                draft[_CHECKPOINTS].delete(replaced.key)
                kept = [*(record.ref for record in _records(draft)), ref]
                documents.discard(draft, [_Record.of(replaced).ref], kept)
            draft.facts.setdefault("created", now := draft.now())
            fields = {"namespace": namespace, "id": id, "parent": parent, "ref": [*ref]}
            tree = codec.pack_fields(fields | {"needs_parent": bool(needs_parent), "created": now})
            row = draft[_CHECKPOINTS].append(_key(namespace, id), codec.dump_tree(tree | given))
            _set_latest(draft, record := _Record.of(row))
            return _checkpoint(draft.id, record, document.tree, _writes(draft, record.key))

        return self._journal(thread_id).commit(change)

    def get(self, thread_id: Id, id: Id | None = None, *, namespace: str = "") -> Checkpoint:
        """That checkpoint, or the last saved."""
        wanted = None if id is None else names.check_id(id, "checkpoint id")
        namespace = _check_namespace(namespace)

        def reader(view: View) -> Checkpoint:
            view.require()
            found = (wanted, None) if wanted else _latest(view, namespace)
            if found is None:
                raise NotFoundError(f"The {view.address} has no checkpoint in {namespace!r}.")
            id, ref = found
            start = self._engine.runtime.start
            # The latest's parts are all known from the head, so one trip fetches them together.
            state = start(partial(documents.load, view, ref)) if ref and view.sealed else None
            writes = partial(_writes, view, _key(namespace, id))
            pending = start(writes) if view.sealed else writes
            record = _Record.of(_find(view, namespace, id))
            tree = state() if state else documents.load(view, record.ref)
            return _checkpoint(view.id, record, tree, pending())

        return self._journal(thread_id).read(reader)

    def add_writes(
        self,
        thread_id: Id,
        id: Id,
        writes: Mapping[Any, Any],
        *,
        namespace: str = "",
        overwrite: bool = True,
        early: bool = False,
        linger: float = 0.0,
    ) -> None:
        """Merge pending writes into a checkpoint's, by key.

        Without `overwrite`, a key keeps its first value. `early` allows writes to a checkpoint
        that is not saved yet. `linger` waits that many seconds for a `save` to share the commit.
        """
        id, namespace = names.check_id(id, "checkpoint id"), _check_namespace(namespace)
        if not isinstance(writes, Mapping):
            raise InvalidValueError(f"writes must be a mapping, not {type(writes).__name__}.")
        value = self._encode(writes=dict(writes), overwrite=bool(overwrite))
        key = _key(namespace, id)

        def change(draft: Draft) -> None:
            if not early:
                _find(draft, namespace, id)
            draft.facts.setdefault("created", draft.now())
            section = draft[_WRITES]
            section.put(key, b"%d" % (section.end + (1 if section.find(key) else 2)))
            section.append(f"{key}{section.end}", value)

        self._journal(thread_id).commit(change, linger=linger)

    def history(
        self,
        thread_id: Id,
        *,
        namespace: str | None = "",
        before: Id | None = None,
        limit: int | None = None,
    ) -> Iterator[Checkpoint]:
        """Newest first, through all branches; of all namespaces if `namespace` is None."""
        check_count("limit", limit)
        mark = None if before is None else names.check_id(before, "checkpoint id")
        journal, left = self._journal(thread_id), limit
        stop, born, batch = None, None, min(limit or _READ_BATCH, _READ_BATCH)

        def reader(view: View) -> tuple[View, builtins.list[Row], Iterator[Checkpoint]]:
            view.require()
            if born not in (None, view.facts["created"]):
                raise NotFoundError(f"The {view.address} was deleted while its history was read.")
            end = _find(view, namespace or "", mark).position if mark and not born else stop
            rows = view[_CHECKPOINTS].last(batch, stop=end)
            records = [r for r in map(_Record.of, rows[::-1]) if namespace in (None, r.namespace)]
            return view, rows, _assemble(view, records[:left])

        while left != 0:
            view, rows, checkpoints = journal.read(reader)
            for checkpoint in checkpoints:
                left = left and left - 1
                yield checkpoint
            if len(rows) < batch:
                return
            stop, born, batch = rows[0].position, view.facts["created"], _READ_BATCH

    def thread(self, thread_id: Id) -> Thread:
        return self._journal(thread_id).read(self._load)

    def fork(
        self, thread_id: Id, new_id: Id, *, at: Id | None = None, namespace: str = ""
    ) -> Thread:
        """Copy the whole thread, or only checkpoint `at` and its ancestors."""
        target = self._journal(new_id)
        tip = None if at is None else names.check_id(at, "checkpoint id")

        def reader(source: View) -> Thread:
            source.require()
            records = _records(source)
            if tip:
                tips = [_Record.of(_find(source, namespace, tip))]
                keep = _with_ancestors(records, tips, lambda _: True)
            sections = {
                name: (source[name].rows(), source[name].end) for name in source.head.sections
            }

            def change(draft: Draft) -> Thread:
                if draft.facts:
                    raise ConflictError(f"The {draft.address} exists. Fork under another id.")
                for name, (rows, end) in sections.items():
                    draft[name].restore(rows, end)
                draft.facts["created"] = now = draft.now()
                if tip:
                    _keep_only(draft, records, keep)
                    _set_latest(draft, tips[0])
                return _thread(draft, now)

            return target.commit(change)

        return self._journal(thread_id).read(reader)

    def prune(self, thread_id: Id, *, keep_last: int) -> int:
        """Keep the last few of each namespace, and what they need. Returns how many went."""
        check_count("keep_last", keep_last, 1)
        return self._journal(thread_id).commit(lambda draft: prune(draft, keep_last))

    def remove(self, thread_id: Id, ids: Iterable[Id], *, namespace: str = "") -> int:
        """Delete these checkpoints with their writes. Returns how many there were."""
        keys = {_key(namespace, names.check_id(id, "checkpoint id")) for id in ids}

        def change(draft: Draft) -> int:
            draft.require()
            records = _records(draft)
            return _keep_only(draft, records, {record.key for record in records} - keys)

        return self._journal(thread_id).commit(change)

    def delete(self, thread_id: Id) -> None:
        """Delete the whole thread."""
        self._delete(thread_id)

    def _load(self, view: View) -> Thread:
        view.require()
        return _thread(view, view.head.written)


def prunable(view: View, keep_last: int) -> int:
    """How many checkpoints `prune` would delete."""
    if len(view[_CHECKPOINTS]) <= keep_last:
        return 0
    records = _records(view)
    return len(records) - len(_survivors(records, keep_last))


def prune(draft: Draft, keep_last: int) -> int:
    draft.require()
    records = _records(draft)
    return _keep_only(draft, records, _survivors(records, keep_last))


def _survivors(records: Sequence[_Record], keep_last: int) -> set[str]:
    seen: Counter[str] = Counter()
    newest = []
    for record in reversed(records):
        seen[record.namespace] += 1
        if seen[record.namespace] <= keep_last:
            newest.append(record)
    return _with_ancestors(records, newest, lambda record: record.needs_parent)


def _with_ancestors(
    records: Sequence[_Record], tips: Iterable[_Record], follow: Callable[[_Record], bool]
) -> set[str]:
    by_key = {record.key: record for record in records}
    keys: set[str] = set()
    for tip in tips:
        record: _Record | None = tip
        while record and record.key not in keys:
            keys.add(record.key)
            parent = record.parent if follow(record) else None
            record = by_key.get(_key(record.namespace, parent)) if parent else None
    return keys


def _keep_only(draft: Draft, records: Sequence[_Record], keep: Collection[str]) -> int:
    kept = [record for record in records if record.key in keep]
    dropped = {record.key: record for record in records if record.key not in keep}
    if not dropped:
        return 0
    draft.check_not_held()
    documents.discard(draft, [r.ref for r in dropped.values()], [r.ref for r in kept])
    for key in dropped:
        draft[_CHECKPOINTS].delete(key)
    for row in draft[_WRITES].rows(values=False):
        if row.key.rstrip("0123456789") in dropped:
            draft[_WRITES].delete(row.key)
    draft[_LATEST].clear()
    for record in {record.namespace: record for record in kept}.values():
        _set_latest(draft, record)
    return len(dropped)


def _key(namespace: str, id: str) -> str:
    return codec.dumps([namespace, id]).decode()


def _check_namespace(namespace: str) -> str:
    if not isinstance(namespace, str):
        raise InvalidValueError(f"A namespace is a string, not {type(namespace).__name__}.")
    return namespace


def _records(view: View) -> list[_Record]:
    return [_Record.of(row) for row in view[_CHECKPOINTS].rows()]


def _find(view: View, namespace: str, id: str) -> Row:
    if (row := view[_CHECKPOINTS].get(_key(namespace, id))) is None:
        raise NotFoundError(f"The {view.address} has no checkpoint {id!r}.")
    return row


def _latest(view: View, namespace: str) -> tuple[str, Ref] | None:
    if (row := view[_LATEST].get(namespace)) is None:
        return None
    fields = codec.loads(row.value)
    return fields["id"], Ref(*fields["ref"])


def _set_latest(draft: Draft, record: _Record) -> None:
    draft[_LATEST].put(record.namespace, codec.dumps({"id": record.id, "ref": [*record.ref]}))


def _writes(view: View, key: str) -> dict[Any, Any]:
    section = view[_WRITES]
    merged: dict[Any, Any] = {}
    if anchor := section.get(key):
        for row in section.rows(anchor.position + 1, int(anchor.value)):
            if row.key.startswith(key):
                added = codec.loads(row.value)
                for name, value in added["writes"].items():
                    if added["overwrite"] or name not in merged:
                        merged[name] = value
    return merged


def _assemble(view: View, records: Sequence[_Record]) -> Iterator[Checkpoint]:
    """Read all that the records need now, and build their states only as they are wanted."""
    if not records:
        return iter(())
    reading = view.store.client.runtime.start(
        partial(Chains.covering, view, [r.ref for r in records])
    )
    writes = {record.key: _writes(view, record.key) for record in records}
    chains = reading()

    def build() -> Iterator[Checkpoint]:
        for start in range(0, len(records), _BUILD_BATCH):
            some = records[start : start + _BUILD_BATCH]
            positions = sorted(record.ref.position for record in some)
            trees = dict(zip(positions, chains.build_each(positions), strict=True))
            for record in some:
                yield _checkpoint(view.id, record, trees[record.ref.position], writes[record.key])

    return build()


def _checkpoint(thread_id: str, record: _Record, tree: Tree, writes: dict[Any, Any]) -> Checkpoint:
    return Checkpoint(
        thread_id=thread_id,
        id=record.id,
        namespace=record.namespace,
        parent=record.parent,
        metadata=record.metadata,
        writes=writes,
        created_at=moment(record.created),
        _tree=tree,
    )


def _thread(view: View, updated: float) -> Thread:
    return Thread(view.id, len(view[_CHECKPOINTS]), moment(view.facts["created"]), moment(updated))
