"""The interface to memories.

Each namespace is a journal, so writers to different ones never race.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, TypeVar

from s3store import codec, names, units
from s3store.buckets.base import Listed
from s3store.collections._base import Collection, check_count, check_size
from s3store.collections._pages import ByRecency
from s3store.collections.memories import items, paths
from s3store.collections.memories.format_1 import SharedStore, old_key, old_prefix
from s3store.collections.memories.items import ITEMS, Memory, Write
from s3store.collections.memories.kind import MemoryKind
from s3store.collections.memories.paths import Namespace
from s3store.collections.stores import KEY_MAX_BYTES, Stores
from s3store.errors import (
    CorruptError,
    InvalidValueError,
    OutcomeUnknownError,
    S3StoreError,
    log_damage,
)
from s3store.journal import recency
from s3store.journal.engine import Engine
from s3store.journal.head import TOMBSTONE_SIZE, may_be_trashed, written_by_user
from s3store.journal.journal import Journal
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.names import Id
from s3store.runtime import WORKERS

T = TypeVar("T")
Vector = Sequence[float]
_Ranked = Iterator[tuple[Row, float | None]]
"""A namespace's items in the order of a search, each with its score."""

_NEAREST_FIRST = 32
_CLOCK_SLACK = 2.0
"""By how many seconds an item's time may lie after the time that a listing gives for its head."""


@dataclass(frozen=True, slots=True)
class NewMemory:
    """An item to write. A `value` of None deletes the item.

    Attributes:
        vectors: The vectors by which `search(near=)` finds the item.
        ttl: How long after its last write, or the last read that renews it, `gc` deletes it.
    """

    namespace: Sequence[str]
    key: str
    value: Any
    vectors: Sequence[Vector] = ()
    ttl: timedelta | str | None = None


@dataclass(frozen=True, slots=True)
class NamespaceInfo:
    """One namespace of a memory store, without its items.

    Attributes:
        id: What holds, the trash and reports call it, such as `notes.users.ann`.
        count: How many items it has, not counting the namespaces under it.
    """

    id: str
    store: str
    namespace: Namespace
    count: int
    updated_at: datetime


class Memories(ByRecency[NamespaceInfo]):
    """`archive.memories`: stores of items in namespaces, such as one for each user.

    >>> import s3store
    >>> store = s3store.open("memory://memories").memories.open("notes")
    >>> store.write([s3store.NewMemory(("users", "ann"), "theme", {"color": "green"})])
    >>> [memory.value for memory in store.search(("users",))]
    [{'color': 'green'}]

    `list` and `iter` give the namespaces of all stores.
    """

    kind = MemoryKind.folder

    def open(self, name: Id) -> "MemoryStore":
        """The memory store of that name. Makes no request."""
        return MemoryStore(self._engine, self._scope, names.check_id(name, "store name"))

    def info(self, id: Id) -> NamespaceInfo:
        """The namespace with this id. Raises `NotFoundError` if it does not exist."""
        return self._journal(id).read(self._load)

    def _load(self, view: View) -> NamespaceInfo:
        view.require()
        place = paths.name_of(view.id), paths.namespace_of(view.id)
        return NamespaceInfo(view.id, *place, len(view[ITEMS]), units.moment(view.head.written))


class MemoryStore(Collection):
    """Items, each under a key in a namespace. A namespace is a tuple of labels without dots.

    An item whose time to live is up stays readable until `gc` or `expire` deletes it, unless a read
    says `expired=False`. A read with `renew=True` restarts the time of the items that it returns.
    """

    kind = MemoryKind.folder

    def __init__(self, engine: Engine, scope: names.Scope, name: str) -> None:
        super().__init__(engine, scope)
        self.name = name
        self._old = SharedStore(Journal(engine, scope.address(Stores.kind, name)))

    def write(self, changes: Iterable[NewMemory]) -> None:
        """Store and delete items, in one commit for each namespace.

        Raises `OutcomeUnknownError` if only some namespaces were written. It is safe to repeat.
        """
        writes: dict[Namespace, list[Write]] = defaultdict(list)
        for change in changes if isinstance(changes, Iterable) else [None]:
            if not isinstance(change, NewMemory):
                raise InvalidValueError("Give a list of `s3store.NewMemory` items to write.")
            writes[paths.check_namespace(change.namespace)].append(self._prepare(change))
        journals = {namespace: self._namespace(namespace) for namespace in writes}
        self._old.move([old_key(namespace) for namespace in writes], self._namespace)

        def commit(namespace: Namespace) -> S3StoreError | None:
            try:
                journals[namespace].commit(partial(items.write, writes=writes[namespace]))
            except S3StoreError as error:
                return error
            return None

        errors = [*filter(None, self._engine.runtime.map(commit, writes))]
        if len(errors) == len(writes) > 0:
            raise next((e for e in errors if isinstance(e, OutcomeUnknownError)), errors[0])
        if errors:
            raise OutcomeUnknownError(
                f"Only {len(writes) - len(errors)} of {len(writes)} namespaces are known to have "
                f"been written. Repeat the write. The first failure was this: {errors[0]}"
            ) from errors[0]

    def get(
        self,
        places: Iterable[tuple[Sequence[str], str]],
        *,
        renew: bool = False,
        expired: bool = True,
    ) -> list[Memory | None]:
        """The item, or None, for each namespace and key."""
        wanted = [*map(_check_place, places)]
        keys: dict[Namespace, list[str]] = defaultdict(list)
        for namespace, key in wanted:
            keys[namespace].append(key)

        def read_one(namespace: Namespace) -> list[Memory]:
            def reader(view: View) -> list[Memory]:
                hidden, section = self._hidden(view, expired), view[ITEMS]
                section.look_up(keys[namespace])
                rows = (section.get(key) for key in keys[namespace] if key not in hidden)
                return [items.memory(view, row) for row in rows if row]

            return self._namespace(namespace).read(reader)

        def read(old: list[Memory]) -> list[Memory | None]:
            new = self._engine.runtime.map(read_one, keys)
            found = _by_place([*old, *(memory for some in new for memory in some)])
            return [found.get(place) for place in wanted]

        memories = self._old.beside([old_key(*place) for place in wanted], read)
        if renew:
            self._renew(filter(None, memories))
        return memories

    def search(
        self,
        prefix: Sequence[str] = (),
        *,
        where: Callable[[Any], bool] | None = None,
        near: Vector | None = None,
        metric: str = "cosine",
        limit: int = 10,
        offset: int = 0,
        renew: bool = False,
        expired: bool = True,
    ) -> list[Memory]:
        """The items in the namespace `prefix` and all under it, the last written first.

        `where` is given each item's value, and says whether it counts. With `near`, only items that
        have vectors count, the nearest first by the `metric`: `cosine`, `inner_product` or `l2`. It
        skips the first `offset` items, and returns up to `limit`.
        """
        prefix = paths.check_namespace(prefix)
        check_count("limit", limit, optional=False)
        check_count("offset", offset, optional=False)
        ranked = _newest if near is None else _nearest(near, metric)
        order = (lambda m: m.updated_at) if near is None else (lambda m: m.score)
        needed = min(offset + limit, 2**30)

        def best(view: View) -> list[Memory]:
            hidden = self._hidden(view, expired)
            found = (
                items.memory(view, row, score)
                for row, score in ranked(view)
                if row.key not in hidden and (where is None or where(items.value(view, row)))
            )
            return [*islice(found, needed)]

        def read(old: list[Memory]) -> list[Memory]:
            top: list[Memory] = []

            def add(found: Iterable[Memory]) -> None:
                top[:] = sorted(_by_place([*top, *found]).values(), key=order, reverse=True)
                del top[needed:]

            def settled(next_time: float) -> bool:
                """Whether no namespace that was last written by then could add anything."""
                if near is not None or len(top) < needed:
                    return False
                return top[-1].updated_at.timestamp() > next_time + _CLOCK_SLACK

            add(m for m in old if near is None and (where is None or where(m.value)))
            for found in self._under(prefix, best, settled):
                add(found)
            return top[offset:]

        memories = self._old.beside([old_prefix(prefix)], read) if limit else []
        if renew:
            self._renew(memories)
        return memories

    def namespaces(
        self,
        prefix: Sequence[str] = (),
        *,
        where: Callable[[Namespace], bool] | None = None,
        depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
        expired: bool = True,
    ) -> list[Namespace]:
        """The namespaces at or under `prefix` that have items, sorted, each cut to `depth` labels.

        `where` is given each whole namespace, and says whether it counts. It skips the first
        `offset` namespaces, and returns up to `limit`.
        """
        prefix = paths.check_namespace(prefix)
        check_count("depth", depth)
        check_count("limit", limit, optional=False)
        check_count("offset", offset, optional=False)

        def has_items(namespace: Namespace) -> bool:
            with _logging_damage():
                return self._namespace(namespace).read(
                    lambda view: len(view[ITEMS]) > len(self._hidden(view, expired))
                )
            return False

        def read(old: list[Memory]) -> list[Namespace]:
            certain = {memory.namespace for memory in old}
            groups: dict[Namespace, list[Namespace]] = defaultdict(list)
            for namespace in filter(where or (lambda _: True), certain | self._marked(prefix)):
                groups[namespace[:depth]].append(namespace)

            def exists(cut: Namespace) -> bool:
                return any(n in certain or has_items(n) for n in groups[cut])

            # A marker may have outlived its namespace, so those that make up the page are checked.
            unchecked = iter(sorted(groups, key=".".join))
            found: list[Namespace] = []
            while batch := [*islice(unchecked, min(offset + limit - len(found), 2**30))]:
                checked = zip(batch, self._engine.runtime.map(exists, batch), strict=True)
                found += [cut for cut, is_there in checked if is_there]
            return found[offset:]

        return self._old.beside([old_prefix(prefix)], read)

    def expire(self) -> int:
        """Delete the items whose time to live is up, without the trash. Returns how many."""

        def expire(id: str) -> int:
            with _logging_damage():
                return self._journal(id).commit(items.expire)
            return 0

        found = self._under((), lambda view: [view.id] if self._hidden(view, False) else [])
        return sum(self._engine.runtime.stream(expire, [id for ids in found for id in ids]))

    def upgrade(self) -> int:
        """Move all items that 0.1.0 stored into their namespaces now. Returns how many."""
        return self._old.move([""], self._namespace)

    def _namespace(self, namespace: Namespace) -> Journal:
        return self._journal(paths.record_id(self.name, namespace))

    def _prepare(self, change: NewMemory) -> Write:
        key = _check_key(change.key)
        if change.value is None:
            return Write(key, b"")
        encoded = b""
        if len(change.vectors):
            from s3store.collections.memories import vectors  # It needs NumPy, which is optional.

            encoded = vectors.encode(change.vectors)
        value = codec.dumps(change.value, "value", self._limit)
        check_size("An item", len(value) + len(encoded), "record_max_bytes", self._limit)
        ttl = (
            change.ttl
            if isinstance(change.ttl, timedelta | None)
            else units.parse_duration(change.ttl)
        )
        seconds = None if ttl is None else ttl.total_seconds()
        if abs(seconds or 0) > items.TTL_MOST:
            raise InvalidValueError(f"A ttl of {ttl} is over 300 years. For no limit, give None.")
        return Write(key, value, encoded, seconds)

    def _hidden(self, view: View, show_expired: bool) -> set[str]:
        return set() if show_expired else items.expired(view, self._engine.client.now())

    def _renew(self, memories: Iterable[Memory]) -> None:
        keys: dict[Namespace, list[str]] = defaultdict(list)
        for memory in memories:
            if memory.ttl is not None and not self.settings.read_only:
                keys[memory.namespace].append(memory.key)
        self._engine.runtime.map(
            lambda n: self._namespace(n).commit(partial(items.renew, keys=keys[n])), keys
        )

    def _under(
        self,
        prefix: Namespace,
        reader: Callable[[View], list[T]],
        enough: Callable[[float], bool] = lambda next_time: False,
    ) -> Iterator[list[T]]:
        """Read the namespaces at or under `prefix`, the last written first, a batch to a trip.

        The listing's ETags spare the request for a head that is cached. A damaged namespace is
        left out and logged, unless there is no other.
        """
        id, client = paths.record_id(self.name, prefix), self._engine.client
        listed = client.objects(self._scope.heads(self.kind) + paths.key_prefix(id))
        unread = [e for e in listed if e.size != TOMBSTONE_SIZE and names.owner(e.key)]
        # Only a head of 0.1.0 can have that size by chance, and it wrote none of this kind.
        unread = [entry for entry in unread if not may_be_trashed(entry.size)]
        written: Callable[[Listed], float] = attrgetter("modified")
        if len(unread) > WORKERS and not all(written_by_user(entry.size) for entry in unread):
            written = recency.written_by(self._engine, self._scope, self.kind)  # As after a copy.
        unread.sort(key=written)
        guard = nullcontext if len(unread) == 1 else _logging_damage

        def read(entry: Listed) -> list[T]:
            with guard():
                return self._listed(entry).read(
                    lambda view: reader(view) if view.facts and paths.is_under(view.id, id) else [],
                    listed_etag=entry.etag,
                )
            return []

        while unread and not enough(written(unread[-1])):
            batch = [unread.pop() for _ in range(min(len(unread), WORKERS))]
            yield [found for some in self._engine.runtime.map(read, batch) for found in some]

    def _marked(self, prefix: Namespace) -> set[Namespace]:
        """The namespaces at or under `prefix` that have a marker."""
        id = paths.record_id(self.name, prefix)
        place = self._scope.marks(self.kind, paths.marker_index(id)).removesuffix("/")
        markers = [entry for entry in self._engine.client.objects(place) if names.owner(entry.key)]

        def id_in_head(marker: Listed) -> str | None:
            with _logging_damage():
                return self._listed(marker).read(lambda view: view.head.id)
            return None

        ids = [paths.id_in_marker(entry.key, self._scope) for entry in markers]
        long = [entry for entry, known in zip(markers, ids, strict=True) if known is None]
        ids += self._engine.runtime.map(id_in_head, long)
        return {paths.namespace_of(found) for found in ids if found and paths.is_under(found, id)}

    def _listed(self, entry: Listed) -> Journal:
        address = names.owner(entry.key)
        assert address is not None
        return Journal(self._engine, address)


@contextmanager
def _logging_damage() -> Iterator[None]:
    """End the block at damage and log it, so that a call on many namespaces skips only that one."""
    try:
        yield
    except CorruptError as damage:
        log_damage(damage)


def _newest(view: View) -> _Ranked:
    return ((row, None) for row in items.newest_first(view))


def _nearest(near: Vector, metric: str) -> Callable[[View], _Ranked]:
    from s3store.collections.memories import vectors  # It needs NumPy, which is optional.

    [query], measure = vectors.checked([near]), vectors.METRICS.get(str(metric).strip().lower())
    if measure is None:
        raise InvalidValueError(
            f"metric is one of {', '.join(vectors.METRICS)}, not {metric!r:.40}."
        )

    def ranked(view: View) -> _Ranked:
        section, order = view[ITEMS], vectors.nearest_first(view, query, measure)
        best = dict(islice(order, _NEAREST_FIRST))
        section.look_up(best)
        yield from ((row, best[row.key]) for row in map(section.get, best) if row)
        # The caller wants more than the nearest few, so read all of the items in one trip.
        rows = {row.key: row for row in section.rows()}
        yield from ((rows[key], score) for key, score in order if key in rows)

    return ranked


def _by_place(memories: Iterable[Memory]) -> dict[tuple[Namespace, str], Memory]:
    """The items by namespace and key. Of one that is read twice as it moves, the later counts."""
    by_time = sorted(memories, key=lambda memory: memory.updated_at)
    return {(memory.namespace, memory.key): memory for memory in by_time}


def _check_place(place: tuple[Sequence[str], str]) -> tuple[Namespace, str]:
    if not isinstance(place, tuple | list) or len(place) != 2:
        raise InvalidValueError('Give a list of places to get, as in [(("users", "ann"), "key")].')
    return paths.check_namespace(place[0]), _check_key(place[1])


def _check_key(key: object) -> str:
    if not isinstance(key, str):
        raise InvalidValueError(f"An item's key is a string, not {type(key).__name__}.")
    check_size("A key", len(key.encode(errors="surrogatepass")), "fixed", KEY_MAX_BYTES)
    return str.__str__(key)
