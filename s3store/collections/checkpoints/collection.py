"""The public methods of `archive.checkpoints`. Each checks its arguments before any request."""

import builtins
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, cast

from s3store import codec, names
from s3store.collections._base import check_count, check_metadata, check_size
from s3store.collections._pages import ByRecency, Page, page_size, position_of
from s3store.collections.checkpoints import (
    ahead,
    ancestry,
    attempts,
    forking,
    lenders,
    logs,
    pending,
    pruning,
    reading,
    salvage,
    steps,
    waiting,
)
from s3store.collections.checkpoints.ancestry import SECTION, Outline
from s3store.collections.checkpoints.logs import LogWrite
from s3store.collections.checkpoints.plain import PlainThread
from s3store.collections.checkpoints.reading import Checkpoint, Thread
from s3store.collections.checkpoints.steps import Step
from s3store.collections.kinds import PinnedJournal
from s3store.collections.writer import Writer
from s3store.errors import ConflictError, InvalidValueError, NotFoundError, StaleError
from s3store.journal import documents, trash
from s3store.journal.documents import Document
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.lease import LeaseBlock
from s3store.journal.view import View
from s3store.names import Id
from s3store.readable.tasks import Task

T = TypeVar("T")

_LINGER_MOST = 3600
_PARENTS_AHEAD = 8


class SaveOptions(TypedDict, total=False):
    """The keywords of `Checkpoints.save` that only the backend of a framework needs.

    Attributes:
        if_revision: The `revision` that the latest checkpoint must have, or "" if there must be
            none.
        needs_parent: Whether the parent must be kept for as long as this checkpoint is. By default
            it need not.
        check_parent: Whether the parent must exist. By default it must.
        backdate: Whether an id below the latest's is filed in order of id, and does not become the
            latest.
        logs: What the checkpoint holds of each log. New entries are added in the same commit.
        framework: A label for the thread, which listings show.
    """

    if_revision: str | None
    needs_parent: bool
    check_parent: bool
    backdate: bool
    logs: Mapping[str, LogWrite] | None
    framework: str | None


class Checkpoints(ByRecency[Thread]):
    """Threads of saved states, for agents that resume, rewind and branch.

    >>> import s3store
    >>> checkpoints = s3store.open("memory://").checkpoints
    >>> _ = checkpoints.save("t1", "k1", {"messages": ["hi"]})
    >>> _ = checkpoints.save("t1", "k2", {"messages": ["hi", "hello"]}, parent="k1")
    >>> checkpoints.get("t1").state
    {'messages': ['hi', 'hello']}
    >>> [checkpoint.id for checkpoint in checkpoints.history("t1")]
    ['k2', 'k1']

    A thread can have several namespaces, each with its own ids and its own latest checkpoint. A
    method that names a thread or a checkpoint which is not there raises `NotFoundError`.
    """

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
        **options: Unpack[SaveOptions],
    ) -> Checkpoint:
        """Store a state as its namespace's latest, in place of any with the same id.

        Only what differs from the state of `parent` takes up room. The save raises `StaleError` if
        someone else has written since `writer` read, or if the latest's id is not `if_latest`,
        where "" means that there must be none. `metadata` is stored with the checkpoint. The
        backends of frameworks have further keywords, which
        `s3store.collections.checkpoints.SaveOptions` describes.

        >>> import s3store
        >>> checkpoints = s3store.open("memory://").checkpoints
        >>> checkpoints.save("t1", "k1", {"step": 1}, if_latest="").id
        'k1'
        >>> checkpoints.save("t1", "k2", {"step": 2}, parent="k1", if_latest="k1").parent
        'k1'
        """
        if unknown := options.keys() - SaveOptions.__annotations__.keys():
            raise TypeError(f"save() got an unexpected keyword argument {min(unknown)!r}")
        id, namespace = _check_id(id), _check_namespace(namespace)
        parent = None if parent is None else names.check_id(parent, "parent id")
        expected = if_latest if if_latest in (None, "") else names.check_id(if_latest, "if_latest")
        framework, revision = options.get("framework"), options.get("if_revision")
        label = {} if framework is None else {"framework": names.check_id(framework, "framework")}
        document = Document.of(codec.pack(state, "state", self._limit), self._limit)
        checksums = lenders.checksums(document.tree)
        extensions = self._encode_logs(options.get("logs") or {})
        fields = codec.load_tree(
            self._encode(
                namespace=namespace,
                id=id,
                parent=parent,
                needs_parent=bool(options.get("needs_parent")),
                logs={name: write.end for name, write in extensions.items()},
                metadata=check_metadata(metadata),
            )
        )
        key = ancestry.key(namespace, id)

        def change(draft: Draft) -> Checkpoint:
            latest, base = ancestry.latest(draft, namespace) or ("", None)
            if expected not in (None, latest) or revision not in (None, base.key if base else ""):
                raise _moved_on(draft, latest)
            self._advance(draft, writer)
            replaced, lines, _ = reading.together(
                draft,
                lambda: draft[SECTION].find(key),
                lambda: pending.read(draft, [key])[key],
                lambda: base and parent in (None, latest) and documents.load(draft, base),
            )
            writes = pending.values(draft, lines)
            if parent not in (None, latest):
                if found := draft[SECTION].get(ancestry.key(namespace, parent)):
                    base = Outline.of(draft, found).ref
                elif options.get("check_parent", True):
                    raise NotFoundError(f"The {draft.address} has no parent {parent!r}.")
            for name, write in extensions.items():
                logs.extend(draft, namespace, name, write, again=replaced is not None)
            ref = documents.save(
                draft,
                document,
                base,
                relatives=lenders.find_states(draft, document.tree),
                is_side_branch=bool(namespace),
            )
            lenders.note_state(draft, checksums, ref)
            draft.facts = {"created": (now := draft.now())} | label | draft.facts
            if not namespace:
                waiting.note(draft, document.tree, ref)
            value = codec.dump_tree(fields | {"created": now, "ref": [*ref]})
            is_backdated = options.get("backdate") and id < latest
            outline = (ancestry.put_by_id if is_backdated else ancestry.put_last)(draft, key, value)
            if replaced:
                pruning.collect_replaced(draft)
            return reading.checkpoint(draft, outline, document.tree, writes, [])

        return self._commit(thread_id, change, writer)

    def get(
        self,
        thread_id: Id,
        id: Id | None = None,
        *,
        namespace: str = "",
        writer: Writer | None = None,
        meanwhile: ahead.Work | None = None,
    ) -> Checkpoint:
        """That checkpoint, or the latest. A new `writer` guards the thread from this read on.

        `meanwhile` is for a framework's backend whose states are slow to decode. It is a generator
        function, which gets the latest state that this process has in memory, perhaps an old one.
        It runs on another thread until the read ends, and its errors are dropped.
        """
        wanted, namespace = None if id is None else _check_id(id), _check_namespace(namespace)

        def reader(view: View) -> Checkpoint:
            return reading.one(view, namespace, wanted, writer._token if writer else None)

        if meanwhile is None or wanted:
            return self._read(thread_id, reader, writer)
        with ahead.working(self._journal(thread_id), namespace, meanwhile):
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

        >>> import s3store
        >>> checkpoints = s3store.open("memory://").checkpoints
        >>> _ = checkpoints.save("t1", "k1", {})
        >>> _ = checkpoints.add_writes("t1", "k1", {"search": ["a.md"]})
        >>> checkpoints.add_writes("t1", "k1", {"search": [], "fetch": 1}, overwrite=False)
        ['search']
        >>> checkpoints.get("t1").writes
        {'search': ['a.md'], 'fetch': 1}
        """
        id, namespace = _check_id(id), _check_namespace(namespace)
        if not isinstance(writes, Mapping):
            raise InvalidValueError(f"writes must be a mapping, not {type(writes).__name__}.")
        if not isinstance(linger, int | float) or not 0 <= linger <= _LINGER_MOST:
            raise InvalidValueError(f"linger must be 0 to {_LINGER_MOST} seconds.")
        if isinstance(overwrite, str | bytes):  # One key, in which `in` would find substrings.
            overwrite = [overwrite]
        elif not isinstance(overwrite, Collection):
            overwrite = writes if overwrite else ()
        encoded = [
            pending.Write(
                codec.dumps(name, "a key of writes", names.ID_MAX_BYTES * 8).decode(),
                Document.of(codec.pack(value, f"writes[{name!r:.60}]", self._limit), self._limit),
                name in overwrite,
            )
            for name, value in writes.items()
        ]
        self._check_total(write.value.line for write in encoded)
        key = ancestry.key(namespace, id)
        if tentative is not None and writer is None:
            raise InvalidValueError("Tentative writes need a writer, which can make them firm.")
        label = codec.dumps(tentative, "tentative", self._limit)

        def change(draft: Draft) -> builtins.list[Any]:
            if not early:
                ancestry.find(draft, namespace, id)
            if not late and draft[SECTION].find(key):
                latest, _ = ancestry.latest(draft, namespace) or ("", None)
                if latest != id:
                    raise _moved_on(draft, latest)
            version = self._version(draft)
            if writer and tentative is not None and not writer._wrote_last(draft, version):
                attempts.add(draft, str(writer._token), label, key, encoded)
                draft.facts = {"created": draft.now(), "version": version} | draft.facts
                return []
            if encoded:
                self._advance(draft, writer)
                draft.facts.setdefault("created", draft.now())
            return pending.add(draft, key, encoded)

        return self._commit(thread_id, change, writer, linger)

    def history(
        self,
        thread_id: Id,
        *,
        namespace: str | None = "",
        before: Id | None = None,
        limit: int | None = None,
        by_id: bool = False,
    ) -> Iterator[Checkpoint]:
        """The checkpoints of every branch, the last saved first, read as they are wanted.

        A `namespace` of None gives all namespaces. `before` starts after the checkpoint with that
        id, and `limit` stops after so many. `by_id` gives the highest id first, which takes reading
        all of the thread's ids.
        """
        check_count("limit", limit)
        namespace = None if namespace is None else _check_namespace(namespace)
        start = _finder(namespace or "", None if before is None else _check_id(before))
        found = reading.history(self._journal(thread_id), namespace, start, limit, by_id=by_id)
        return (checkpoint for _, checkpoint in found)

    def page(
        self,
        thread_id: Id,
        *,
        namespace: str | None = "",
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[Checkpoint]:
        """One page of `history`. Checkpoints that are saved meanwhile do not shift later pages.

        >>> import s3store
        >>> checkpoints = s3store.open("memory://").checkpoints
        >>> _ = [checkpoints.save("t1", id, {}) for id in ("k1", "k2", "k3")]
        >>> first = checkpoints.page("t1", limit=2)
        >>> [c.id for c in first], [c.id for c in checkpoints.page("t1", cursor=first.cursor)]
        (['k3', 'k2'], ['k1'])
        """
        namespace = None if namespace is None else _check_namespace(namespace)
        return self._page(thread_id, namespace, page_size(limit), cursor, 1)[0]

    def steps(self, thread_id: Id, *, limit: int = 50, cursor: str | None = None) -> Page[Step]:
        """One page of the checkpoints of all namespaces, each as a `Step` from its parent.

        >>> import s3store
        >>> checkpoints = s3store.open("memory://").checkpoints
        >>> _ = checkpoints.save("t1", "k1", {"n": 1})
        >>> _ = checkpoints.save("t1", "k2", {"n": 2}, parent="k1")
        >>> [(step.previous.state, step.state) for step in checkpoints.steps("t1", limit=1)]
        [({'n': 1}, {'n': 2})]
        """
        limit = page_size(limit)

        def reader(view: View, thread: Checkpoints, plain: PlainThread) -> Page[Step]:
            # Most parents are among the next few, and so take no trip of their own.
            page, read = thread._page(thread_id, None, limit, cursor, _PARENTS_AHEAD)
            parents = reading.together(view, *(partial(thread._parent, c, read) for c in page))
            return Page([*map(partial(steps.step, plain), page, parents)], page.cursor)

        return self._plainly(thread_id, reader)

    def step(self, thread_id: Id, id: Id | None = None, *, namespace: str = "") -> Step:
        """That checkpoint or the latest as a `Step`, with its delta channels rebuilt."""
        wanted, namespace = None if id is None else _check_id(id), _check_namespace(namespace)

        def reader(view: View, thread: Checkpoints, plain: PlainThread) -> Step:
            found = wanted or thread.get(thread_id, namespace=namespace).id
            start = _finder(namespace, found)
            near = reading.history(thread._journal(thread_id), namespace, start, 2, inclusive=True)
            read = [checkpoint for _, checkpoint in near]
            return steps.step(plain, read[0], thread._parent(read[0], read), replay=True)

        return self._plainly(thread_id, reader)

    def tasks(self, thread_id: Id) -> builtins.list[Task]:
        """The tasks of a LangGraph thread's latest checkpoint: where it is paused, or has failed.

        A thread that has run to its end has none, and nor has one of any other framework.
        """

        def reader(view: View, thread: Checkpoints, plain: PlainThread) -> builtins.list[Task]:
            if not (plain.is_langgraph and ancestry.latest(view, "")):
                return []
            return steps.tasks_of(plain, thread.get(thread_id))

        return self._plainly(thread_id, reader)

    def parents(self, thread_id: Id) -> dict[tuple[str, str], str | None]:
        """The id of each checkpoint's parent, by namespace and id, in the order of `history`.

        >>> import s3store
        >>> checkpoints = s3store.open("memory://").checkpoints
        >>> _ = checkpoints.save("t1", "k1", {}), checkpoints.save("t1", "k2", {}, parent="k1")
        >>> checkpoints.parents("t1")
        {('', 'k2'): 'k1', ('', 'k1'): None}
        """

        def reader(view: View) -> dict[tuple[str, str], str | None]:
            view.require()
            return {(o.namespace, o.id): o.parent for o in reversed(ancestry.outlines(view))}

        return self._journal(thread_id).read(reader)

    def decoded(
        self, thread_id: Id, id: Id | None = None, *, namespace: str = ""
    ) -> dict[str, Any]:
        """Every field of that checkpoint or the latest, with LangGraph's values decoded.

        `logs` has the entries that the checkpoint holds, and not only their number.
        """
        return self._plainly(
            thread_id,
            lambda _, thread, plain: plain.whole(thread.get(thread_id, id, namespace=namespace)),
        )

    def lineage(
        self, thread_id: Id, id: Id | None = None, *, namespace: str = ""
    ) -> Iterator[Checkpoint]:
        """That checkpoint or the latest, then its parent, and so on while they exist."""
        wanted, namespace = None if id is None else _check_id(id), _check_namespace(namespace)
        journal = self._journal(thread_id)
        seen: set[str] = set()
        while True:  # Again only for a parent that was saved after its child, or is gone.
            start = _finder(namespace, wanted)
            try:
                for _, checkpoint in reading.history(journal, namespace, start, inclusive=True):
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
        return self._journal(thread_id).read(lambda view: logs.read(view, namespace, name))

    def thread(self, thread_id: Id) -> Thread:
        """The thread's summary, without reading any checkpoint."""
        return self._journal(thread_id).read(self._load)

    def fork(
        self, thread_id: Id, new_id: Id, *, at: Id | None = None, namespace: str = ""
    ) -> Thread:
        """Copy the whole thread, or only checkpoint `at` and its ancestors.

        Raises `ConflictError` if there is a thread `new_id` already.
        """
        target = self._journal(new_id)
        at, namespace = None if at is None else _check_id(at), _check_namespace(namespace)
        return self._journal(thread_id).read(lambda view: forking.fork(view, target, namespace, at))

    def prune(self, thread_id: Id, *, keep_last: int) -> int:
        """Keep the last few of each namespace, and what they need. Returns how many went.

        In a LangGraph thread, the calls of subgraphs go with the step that made them.
        """
        check_count("keep_last", keep_last, 1, optional=False)
        return self._journal(thread_id).commit(lambda draft: pruning.prune(draft, keep_last))

    def remove(self, thread_id: Id, ids: Id | Iterable[Id], *, namespace: str | None = "") -> int:
        """Delete these checkpoints with their writes, also from the trash. Returns how many went.

        A `namespace` of None means all. Raises `ConflictError` if one that stays needs any of them.
        """
        namespace = None if namespace is None else _check_namespace(namespace)
        # Bytes are not several ids: each byte would be taken for the id of its digits.
        is_several = isinstance(ids, Iterable) and not isinstance(ids, str | bytes | bytearray)
        doomed = set(map(_check_id, cast(Iterable[Id], ids if is_several else [ids])))

        def is_doomed(outline: Outline) -> bool:
            return outline.id in doomed and namespace in (None, outline.namespace)

        def delete(draft: Draft) -> set[str]:
            outlines = ancestry.outlines(draft)
            if not (gone := {outline.key for outline in outlines if is_doomed(outline)}):
                raise NotFoundError(f"The {draft.address} has none of these checkpoints.")
            left = {outline.key: outline for outline in outlines if outline.key not in gone}
            for outline in left.values():
                if outline.needs_parent and outline.parent_key in gone:
                    raise ConflictError(
                        f"Checkpoint {outline.id!r} of the {draft.address} cannot be read without "
                        f"its parent {outline.parent!r}. Nothing was deleted; remove both."
                    )
            self._advance(draft)
            pruning.keep_only(draft, outlines, left)
            return gone

        def change(draft: Draft) -> int:
            draft.require(or_trash=True)
            gone = salvage.forget(draft, is_doomed)
            with suppress(NotFoundError):
                gone = gone.union(*trash.delete_within(draft, delete))
            return len(gone)

        return self._journal(thread_id).commit(change)

    def delete(self, thread_id: Id) -> None:
        """Delete the whole thread for good, also from the trash."""
        self._delete(thread_id)

    def lease(self, thread_id: Id, *, wait: float | None = None) -> LeaseBlock:
        """A `with` block during which nobody else can write to the thread.

        Raises `LeasedError` if another holder has not released it within `wait` seconds.
        """
        return LeaseBlock(self._journal(thread_id), wait)

    def _page(
        self, thread_id: Id, namespace: str | None, limit: int, cursor: str | None, beyond: int
    ) -> tuple[Page[Checkpoint], builtins.list[Checkpoint]]:
        """A page of history, and all that was read for it, which goes `beyond` its end."""
        position = position_of(cursor)

        def start(view: View) -> Row | None:
            return ancestry.at(view, position) if cursor else None

        found = [*reading.history(self._journal(thread_id), namespace, start, limit + beyond)]
        read = [checkpoint for _, checkpoint in found]
        return Page(read[:limit], str(found[limit - 1][0]) if len(found) > limit else None), read

    def _parent(self, child: Checkpoint, read: Iterable[Checkpoint]) -> Checkpoint | None:
        """The child's parent if that is stored. It is fetched unless it has been `read`."""
        for other in read:
            if (other.namespace, other.id) == (child.namespace, child.parent):
                return other
        if child.parent:
            with suppress(NotFoundError):
                return self.get(child.thread_id, child.parent, namespace=child.namespace)
        return None

    def _plainly(self, thread_id: Id, reader: Callable[[View, "Checkpoints", PlainThread], T]) -> T:
        """Give `reader` the thread as of one commit, and the decoder of its values."""

        def read(view: View) -> T:
            thread = self._as_of(PinnedJournal(self._engine, view))
            return reader(view, thread, PlainThread(thread, str(thread_id)))

        return self._journal(thread_id).read(read)

    def _version(self, view: View) -> int:
        # A thread in format 1 has no version, but each of its writes took a new position.
        taken = sum(view[name].end for name in (SECTION, pending.SECTION)) if view.facts else 0
        version: int = view.facts.get("version", taken)
        return version

    def _advance(self, draft: Draft, writer: Writer | None = None) -> None:
        """Raise the thread's version, which makes other writers stale and drops their attempts."""
        draft.facts["version"] = draft.next_version(self._version(draft))
        attempts.settle(draft, writer._token if writer else None)

    def _encode_logs(self, writes: Mapping[str, LogWrite]) -> dict[str, LogWrite]:
        if not isinstance(writes, Mapping) or not all(
            isinstance(w, LogWrite) for w in writes.values()
        ):
            raise InvalidValueError("logs must be a mapping from names to `s3store.LogWrite`s.")
        encoded = {}
        for name, (start, entries, source) in writes.items():
            check_count("start", start, optional=False)
            lines = [codec.dumps(entry, f"logs[{name!r:.60}]", self._limit) for entry in entries]
            source = None if source is None else names.check_id(source, "log name")
            encoded[names.check_id(name, "log name")] = LogWrite(start, lines, source)
        self._check_total(line for write in encoded.values() for line in write.entries)
        return encoded

    def _check_total(self, lines: Iterable[bytes]) -> None:
        check_size("A value", sum(map(len, lines)), "record_max_bytes", self._limit)

    def _load(self, view: View) -> Thread:
        view.require()
        return reading.thread(view, view.head.written)


def _finder(namespace: str, id: str | None) -> Callable[[View], Row | None]:
    return lambda view: ancestry.find(view, namespace, id) if id else None


def _moved_on(view: View, latest: str) -> StaleError:
    return StaleError(
        f"Another writer has changed the {view.address}: its latest checkpoint is now "
        f"{latest or None!r}. This write was refused; load it again and retry."
    )


def _check_id(id: Id) -> str:
    return names.check_id(id, "checkpoint id")


def _check_namespace(namespace: str) -> str:
    if not isinstance(namespace, str):
        raise InvalidValueError(f"A namespace is a string, not {type(namespace).__name__}.")
    return str.__str__(namespace)
