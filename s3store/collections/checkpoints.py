"""Checkpoints: a thread's saved states, which form a tree, each with its pending writes."""

import builtins
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from operator import call
from typing import Any, NotRequired

from s3store import codec, names
from s3store.codec import Tree
from s3store.collections import _ancestry, _attempts, _logs, _pending, kinds
from s3store.collections._ancestry import SECTION, Record, drop_replaced
from s3store.collections._attempts import Attempt
from s3store.collections._base import check_count, check_metadata, check_size
from s3store.collections._logs import LogTakenError, LogWrite
from s3store.collections._pages import ByRecency
from s3store.collections.kinds import Rows, Snapshot, Trimming, columns, json_text
from s3store.collections.policy import Policy
from s3store.collections.writer import Writer
from s3store.errors import ConflictError, CorruptError, InvalidValueError, NotFoundError, StaleError
from s3store.journal import documents, forms, kept
from s3store.journal.documents import Chains, Document
from s3store.journal.draft import Draft
from s3store.journal.forms import Fields, Time, Version
from s3store.journal.layer import Row
from s3store.journal.lease import LeaseBlock
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import counted, moment

__all__ = [
    "Attempt",
    "Checkpoint",
    "Checkpoints",
    "LogTakenError",
    "LogWrite",
    "Thread",
    "drop_replaced",
    "prunable",
    "prune",
]

_FIRST_BATCH, _READ_BATCH, _BUILD_BATCH = 128, 500, 32
_REPLACED_LEAST = 32
_LINGER_MOST = 3600


@dataclass(frozen=True)
class Checkpoint:
    thread_id: str
    id: str
    namespace: str
    parent: str | None
    metadata: dict[str, Any]
    writes: dict[Any, Any]
    logs: dict[str, int]
    """How many entries it holds of each log."""
    revision: str
    """Differs for every save, also of the same id."""
    created_at: datetime
    attempts: list[Attempt]
    """The tentative writes to its thread, other than those of the writer that read it."""
    _tree: Tree = field(repr=False)
    _key: str = field(repr=False, compare=False)

    @cached_property
    def state(self) -> Any:
        """The caller's own copy, made when it is first asked for."""
        return forms.VALUE.unpack(self._key, self._tree)


@dataclass(frozen=True, slots=True)
class Thread:
    id: str
    checkpoint_count: int
    created_at: datetime
    updated_at: datetime
    framework: str | None = None


class Checkpoints(ByRecency[Thread]):
    kind = "checkpoints"

    def save(
        self,
        thread_id: Id,
        id: Id,
        state: Any,
        *,
        parent: Id | None = None,
        namespace: str = "",
        metadata: Mapping[str, Any] | None = None,
        writer: Writer | None = None,
        if_latest: Id | None = None,
        if_revision: str | None = None,
        needs_parent: bool = False,
        check_parent: bool = True,
        logs: Mapping[str, LogWrite] | None = None,
        framework: str | None = None,
    ) -> Checkpoint:
        """Store a state as its namespace's latest, in place of any with the same id.

        `if_latest` and `if_revision` are what the latest must have now; "" if there must be none.
        `needs_parent` keeps the parent for as long as this checkpoint is kept.
        Without `check_parent`, the parent need not exist.
        `logs` are extended in the same commit. `framework` labels the thread for listings.
        """
        id, namespace = _check_id(id), _check_namespace(namespace)
        parent = None if parent is None else names.check_id(parent, "parent id")
        expected = if_latest if if_latest in (None, "") else names.check_id(if_latest, "if_latest")
        label = {} if framework is None else {"framework": names.check_id(framework, "framework")}
        document = Document.of(codec.pack(state, "state", self._limit), self._limit)
        extensions = self._encode_logs(logs or {})
        fields = codec.load_tree(
            self._encode(
                namespace=namespace,
                id=id,
                parent=parent,
                needs_parent=bool(needs_parent),
                logs={name: write.end for name, write in extensions.items()},
                metadata=check_metadata(metadata),
            )
        )
        key = _ancestry.key(namespace, id)

        def change(draft: Draft) -> Checkpoint:
            latest, base = _ancestry.latest(draft, namespace) or ("", None)
            if expected not in (None, latest) or if_revision not in (
                None,
                base.key if base else "",
            ):
                raise _moved_on(draft, latest)
            self._advance(draft, writer)
            replaced, writes, _ = _together(
                draft,
                lambda: draft[SECTION].find(key),
                lambda: _pending.read(draft, [key])[key],
                lambda: base and parent in (None, latest) and documents.load(draft, base),
            )
            if parent not in (None, latest):
                if found := draft[SECTION].get(_ancestry.key(namespace, parent)):
                    base = Record.of(draft, found).ref
                elif check_parent:
                    raise NotFoundError(f"The {draft.address} has no parent {parent!r}.")
            for name, write in extensions.items():
                _logs.extend(draft, namespace, name, write, again=replaced is not None)
            ref, now = documents.save(draft, document, base), draft.now()
            draft.facts = {"created": now} | label | draft.facts
            value = codec.dump_tree(fields | {"created": now, "ref": [*ref]})
            record = _ancestry.put_last(draft, key, value)
            if replaced:
                _collect_replaced(draft)
            return _checkpoint(draft, record, document.tree, writes, [])

        return self._commit(thread_id, change, writer)

    def get(
        self,
        thread_id: Id,
        id: Id | None = None,
        *,
        namespace: str = "",
        writer: Writer | None = None,
    ) -> Checkpoint:
        """That checkpoint, or the last saved."""
        wanted, namespace = None if id is None else _check_id(id), _check_namespace(namespace)

        def reader(view: View) -> Checkpoint:
            view.require()
            found = (wanted, None) if wanted else _ancestry.latest(view, namespace)
            if found is None:
                raise NotFoundError(f"The {view.address} has no checkpoint in {namespace!r}.")
            id, ref = found
            key = _ancestry.key(namespace, id)
            # The latest's parts are all known from the head, so one trip fetches them together.
            record, writes, tree, attempts = _together(
                view,
                lambda: Record.of(view, _ancestry.find(view, namespace, id)),
                lambda: _pending.read(view, [key])[key],
                lambda: ref and documents.load(view, ref),
                lambda: _attempts.read(view),
            )
            if own := writer and attempts.pop(writer._token or "", None):
                writes |= own.writes.get((namespace, id), {})
            tree = tree if ref else documents.load(view, record.ref)
            return _checkpoint(view, record, tree, writes, [*attempts.values()])

        return self._read(thread_id, reader, writer)

    def add_writes(
        self,
        thread_id: Id,
        id: Id,
        writes: Mapping[Any, Any],
        *,
        namespace: str = "",
        writer: Writer | None = None,
        overwrite: bool | Collection[Any] = True,
        early: bool = False,
        late: bool = True,
        linger: float = 0.0,
        tentative: Any = None,
    ) -> builtins.list[Any]:
        """Merge pending writes into a checkpoint's, by key.

        `overwrite` says whether keys, or which keys, lose their earlier value. Returns the keys
        that kept a different one. `early` allows a checkpoint that is not saved yet, and `late`
        one that is no longer the latest. `linger` waits that long for a `save` to share the commit.

        With `tentative`, which is a label of any value, the writes count only once their `writer`
        makes a write that is not tentative. Another writer's write drops them.
        """
        id, namespace = _check_id(id), _check_namespace(namespace)
        if not isinstance(writes, Mapping):
            raise InvalidValueError(f"writes must be a mapping, not {type(writes).__name__}.")
        if not isinstance(linger, int | float) or not 0 <= linger <= _LINGER_MOST:
            raise InvalidValueError(f"linger must be 0 to {_LINGER_MOST} seconds.")
        if not isinstance(overwrite, Collection):
            overwrite = writes if overwrite else ()
        encoded = [
            _pending.Write(
                codec.dumps(name, "a key of writes", names.ID_MAX_BYTES * 8).decode(),
                codec.dumps(value, f"writes[{name!r:.60}]", self._limit),
                name in overwrite,
            )
            for name, value in writes.items()
        ]
        self._check_total(write.value for write in encoded)
        key = _ancestry.key(namespace, id)
        if tentative is not None and writer is None:
            raise InvalidValueError("Tentative writes need a writer, which can make them firm.")
        label = codec.dumps(tentative, "tentative", self._limit)

        def change(draft: Draft) -> builtins.list[Any]:
            if not early:
                _ancestry.find(draft, namespace, id)
            if not late and draft[SECTION].find(key):
                latest, _ = _ancestry.latest(draft, namespace) or ("", None)
                if latest != id:
                    raise _moved_on(draft, latest)
            version = self._version(draft)
            if writer and tentative is not None and not writer._wrote_last(draft, version):
                _attempts.add(draft, str(writer._token), label, key, encoded)
                draft.facts = {"created": draft.now(), "version": version} | draft.facts
                return []
            if encoded:
                self._advance(draft, writer)
                draft.facts.setdefault("created", draft.now())
            return _pending.add(draft, key, encoded)

        return self._commit(thread_id, change, writer, linger)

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
        namespace = None if namespace is None else _check_namespace(namespace)
        mark = None if before is None else _check_id(before)
        return self._history(thread_id, namespace, mark, 0, limit)

    def lineage(
        self, thread_id: Id, id: Id | None = None, *, namespace: str = ""
    ) -> Iterator[Checkpoint]:
        """That checkpoint or the latest, then its parent, and so on while they exist."""
        wanted, namespace = None if id is None else _check_id(id), _check_namespace(namespace)
        seen: set[str] = set()
        while True:  # Again only for a parent that was saved after its child, or is gone.
            try:
                for checkpoint in self._history(thread_id, namespace, wanted, 1, None):
                    if wanted in (None, checkpoint.id):
                        yield checkpoint
                        seen.add(checkpoint.id)
                        if (wanted := checkpoint.parent) is None or wanted in seen:
                            return
            except NotFoundError:
                if not seen:
                    raise
                return
            if wanted is None:
                return

    def log(self, thread_id: Id, name: Id, *, namespace: str = "") -> builtins.list[Any]:
        """All entries of a log. A checkpoint holds the first `checkpoint.logs[name]` of them."""
        name, namespace = names.check_id(name, "log name"), _check_namespace(namespace)
        return self._journal(thread_id).read(lambda view: _logs.read(view, namespace, name))

    def thread(self, thread_id: Id) -> Thread:
        return self._journal(thread_id).read(self._load)

    def fork(
        self, thread_id: Id, new_id: Id, *, at: Id | None = None, namespace: str = ""
    ) -> Thread:
        """Copy the whole thread, or only checkpoint `at` and its ancestors."""
        target = self._journal(new_id)
        at, namespace = None if at is None else _check_id(at), _check_namespace(namespace)

        def reader(source: View) -> Thread:
            source.require()
            _ancestry.records(source)  # A damaged checkpoint is not copied.
            tip = _ancestry.find(source, namespace, at) if at else None
            sections = {
                name: (source[name].rows(), source[name].end)
                for name in source.head.sections
                if not kept.is_kept(name) and name != _attempts.SECTION
            }

            @_blaming(source, target.address)
            def change(draft: Draft) -> Thread:
                if draft.head.facts:
                    raise ConflictError(f"The {draft.address} exists. Fork under another id.")
                for name, (rows, end) in sections.items():
                    draft[name].restore(rows, end)
                draft.facts = source.facts | {
                    "created": draft.written,
                    "version": draft.next_version(0),
                }
                if tip:
                    tips = [_ancestry.put_last(draft, tip.key, tip.value)]
                    records = _ancestry.records(draft)
                    keep = _ancestry.with_ancestors(records, tips, lambda _: True)
                    _ancestry.keep_only(draft, records, keep)
                drop_replaced(draft)
                return _thread(draft, draft.written)

            return target.commit(change)

        return self._journal(thread_id).read(reader)

    def prune(self, thread_id: Id, *, keep_last: int) -> int:
        """Keep the last few of each namespace, and what they need. Returns how many went."""
        check_count("keep_last", keep_last, 1, optional=False)
        return self._journal(thread_id).commit(lambda draft: prune(draft, keep_last))

    def remove(self, thread_id: Id, ids: Id | Iterable[Id], *, namespace: str | None = "") -> int:
        """Delete these checkpoints with their writes. Returns how many there were.

        A `namespace` of None means all. Raises `ConflictError` if one that stays needs any of them.
        """
        namespace = None if namespace is None else _check_namespace(namespace)
        doomed = set(
            map(
                _check_id,
                [ids] if isinstance(ids, str | int) else ids,
            )
        )

        def change(draft: Draft) -> int:
            draft.require()
            records = _ancestry.records(draft)
            gone = {r.key for r in records if r.id in doomed and namespace in (None, r.namespace)}
            left = {record.key: record for record in records if record.key not in gone}
            for record in left.values():
                if record.needs_parent and record.parent_key in gone:
                    raise ConflictError(
                        f"Checkpoint {record.id!r} of the {draft.address} cannot be read without "
                        f"its parent {record.parent!r}. Nothing was deleted; remove both."
                    )
            if gone:
                self._advance(draft)
            return _ancestry.keep_only(draft, records, left)

        return self._journal(thread_id).commit(change)

    def delete(self, thread_id: Id) -> None:
        """Delete the whole thread."""
        self._delete(thread_id)

    def lease(self, thread_id: Id, *, wait: float | None = None) -> LeaseBlock:
        """A `with` block during which nobody else can write to the thread."""
        return LeaseBlock(self._journal(thread_id), wait)

    def _version(self, view: View) -> int:
        # A thread in format 1 has no version, but each of its writes took a new position.
        taken = sum(view[name].end for name in (SECTION, _pending.SECTION)) if view.facts else 0
        version: int = view.facts.get("version", taken)
        return version

    def _advance(self, draft: Draft, writer: Writer | None = None) -> None:
        """Move the thread on, which overtakes all other writers and ends their attempts."""
        draft.facts["version"] = draft.next_version(self._version(draft))
        _attempts.settle(draft, writer._token if writer else None)

    def _history(
        self, thread_id: Id, namespace: str | None, mark: str | None, past: int, left: int | None
    ) -> Iterator[Checkpoint]:
        """Back from the checkpoint `mark`, which is included if `past` is 1."""
        journal = self._journal(thread_id)
        stop, born, batch = None, None, min(left or _FIRST_BATCH, _READ_BATCH)

        def reader(view: View) -> tuple[View, builtins.list[Row], Iterator[Checkpoint]]:
            view.require()
            if born not in (None, view.facts["created"]):
                raise NotFoundError(f"The {view.address} was deleted while its history was read.")
            end = stop
            if mark and stop is None:
                end = _ancestry.find(view, namespace or "", mark).position + past
            rows = view[SECTION].last(batch, stop=end)
            found = (Record.of(view, row) for row in reversed(rows))
            records = [r for r in found if namespace in (None, r.namespace)]
            return view, rows, _assemble(view, records[:left])

        while left != 0:
            view, rows, checkpoints = journal.read(reader)
            for checkpoint in checkpoints:
                left = left and left - 1
                yield checkpoint
            if len(rows) < batch:
                return
            stop, born, batch = rows[0].position, view.facts["created"], _READ_BATCH

    def _encode_logs(self, logs: Mapping[str, LogWrite]) -> dict[str, LogWrite]:
        if not isinstance(logs, Mapping) or not all(isinstance(w, LogWrite) for w in logs.values()):
            raise InvalidValueError("logs must be a mapping from names to `s3store.LogWrite`s.")
        encoded = {}
        for name, (start, entries, source) in logs.items():
            check_count("start", start, optional=False)
            lines = [codec.dumps(entry, f"logs[{name!r:.60}]", self._limit) for entry in entries]
            source = None if source is None else names.check_id(source, "log name")
            encoded[names.check_id(name, "log name")] = LogWrite(start, lines, source)
        self._check_total(line for write in encoded.values() for line in write.entries)
        return encoded

    def _check_total(self, lines: Iterable[bytes]) -> None:
        check_size("A record", sum(map(len, lines)), "record_max_bytes", self._limit)

    def _load(self, view: View) -> Thread:
        view.require()
        return _thread(view, view.head.written)


def prunable(view: View, keep_last: int) -> int:
    """How many checkpoints `prune` would delete."""
    if len(view[SECTION]) <= keep_last:
        return 0
    records = _ancestry.records(view)
    return len(records) - len(_ancestry.survivors(records, keep_last))


def prune(draft: Draft, keep_last: int) -> int:
    draft.require()
    records = _ancestry.records(draft)
    return _ancestry.keep_only(draft, records, _ancestry.survivors(records, keep_last))


def _collect_replaced(draft: Draft) -> None:
    """Drop replaced states once they outnumber the live ones.

    Any later state may be a patch on one, and finding out means reading the whole thread. Waiting
    keeps that cost, averaged over saves, the same at any length.
    """
    live = len(draft[SECTION])
    if documents.stored(draft) - live > max(live, _REPLACED_LEAST):
        drop_replaced(draft)


@contextmanager
def _blaming(source: View, fork: names.Address) -> Iterator[None]:
    """Report damage to the rows that a fork has just taken from its source as the source's."""
    try:
        yield
    except CorruptError as damage:
        if damage.key != fork.head:
            raise
        raise CorruptError(source.address.head, damage.reason) from None


def _moved_on(view: View, latest: str) -> StaleError:
    return StaleError(
        f"Another writer has changed the {view.address}: its latest checkpoint is now "
        f"{latest or None!r}. This write was refused; load it again and retry."
    )


def _together(view: View, *reads: Callable[[], Any]) -> list[Any]:
    """Make the reads in one trip."""
    if view.sealed:
        return view.segments.client.runtime.map(call, reads)
    return [read() for read in reads]


def _assemble(view: View, records: Sequence[Record]) -> Iterator[Checkpoint]:
    """Read all that the records need now, and build their states only as they are wanted."""
    if not records:
        return iter(())
    attempts, writes, chains = _together(
        view,
        lambda: [*_attempts.read(view).values()],
        partial(_pending.read, view, [record.key for record in records]),
        partial(Chains.covering, view, [record.ref for record in records]),
    )

    def build() -> Iterator[Checkpoint]:
        for start in range(0, len(records), _BUILD_BATCH):
            some = records[start : start + _BUILD_BATCH]
            positions = sorted(record.ref.position for record in some)
            trees = dict(zip(positions, chains.build_each(positions), strict=True))
            for record in some:
                tree = trees[record.ref.position]
                yield _checkpoint(view, record, tree, writes[record.key], attempts)

    return build()


def _check_id(id: Id) -> str:
    return names.check_id(id, "checkpoint id")


def _check_namespace(namespace: str) -> str:
    if not isinstance(namespace, str):
        raise InvalidValueError(f"A namespace is a string, not {type(namespace).__name__}.")
    return str.__str__(namespace)


def _checkpoint(
    view: View, record: Record, tree: Tree, writes: dict[Any, Any], attempts: list[Attempt]
) -> Checkpoint:
    return Checkpoint(
        thread_id=view.id,
        id=record.id,
        namespace=record.namespace,
        parent=record.parent,
        metadata=record.metadata,
        writes=writes,
        logs=record.logs,
        revision=record.ref.key,
        created_at=moment(record.created),
        attempts=attempts,
        _tree=tree,
        _key=view.address.head,
    )


def _thread(view: View, updated: float) -> Thread:
    times = moment(view.facts["created"]), moment(updated)
    return Thread(view.id, len(view[SECTION]), *times, view.facts.get("framework"))


class _Facts(Fields):
    created: Time
    version: NotRequired[Version]
    framework: NotRequired[str]


@kinds.register
class ThreadKind(kinds.JournalKind):
    """Checkpoint threads, as upkeep sees them."""

    folder, name = Checkpoints.kind, "thread"
    noun, plural = "checkpoint thread", "checkpoint threads"
    holdable = by_recency = True
    facts = _Facts

    def age_limit(self, policy: Policy, unfinished: bool) -> timedelta | None:
        return policy.checkpoints

    def trimming(self, policy: Policy) -> Trimming | None:
        if not (keep := policy.keep_checkpoints):
            return None
        return Trimming(
            setting=keep,
            due=lambda view: 0 if prunable(view, keep) else math.inf,
            apply=lambda draft: prune(draft, keep),
            reason=lambda count: f"{counted(count, 'checkpoint')} before the last {keep}",
        )

    def after_release(self, draft: Draft) -> None:
        drop_replaced(draft)

    def rows(self, snapshot: Snapshot) -> Rows:
        id, checkpoints = snapshot.view.id, Checkpoints._as_of(snapshot)
        logs: set[tuple[str, str]] = set()
        for checkpoint in checkpoints.history(id, namespace=None):
            logs.update((checkpoint.namespace, name) for name in checkpoint.logs)
            yield "checkpoints", columns(checkpoint, "metadata", "writes", "logs", "state")
        for namespace, name in sorted(logs):
            which = {"thread_id": id, "namespace": namespace, "name": name}
            for position, entry in enumerate(checkpoints.log(id, name, namespace=namespace)):
                yield "checkpoint_logs", which | {"position": position, "data": json_text(entry)}
