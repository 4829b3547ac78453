"""Stores: named dictionaries that outlive agents and can be shared between them."""

import functools
import inspect
import json
from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    MutableMapping,
    ValuesView,
)
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Any, NotRequired, TypeVar

from s3store import codec
from s3store.buckets.base import Missing
from s3store.collections import kinds
from s3store.collections._base import check_size
from s3store.collections._pages import ByRecency, Page, page_size, position_of
from s3store.collections._transaction import (
    ITEMS,
    LAYOUTS,
    StaleReadError,
    Transaction,
    attempts,
    check_outside,
    contended,
    on_items,
    run,
    when_unlocked,
)
from s3store.collections.kinds import PinnedJournal, Rows, json_text
from s3store.errors import ConflictError, InvalidValueError, StaleError
from s3store.journal import forms
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Time
from s3store.journal.journal import Journal
from s3store.journal.layer import Row
from s3store.journal.section import Section, SectionDraft
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import moment

T = TypeVar("T")

KEY_MAX_BYTES = 4096
_REQUIRED: Any = object()


@dataclass(frozen=True, slots=True)
class StoreInfo:
    """A store's name, how many keys it has, and when it was first and last written."""

    name: str
    count: int
    created_at: datetime
    updated_at: datetime


class Store(MutableMapping[str, Any]):
    """A dictionary of JSON values, in insertion order. Each method is atomic; reads are copies.

    >>> import s3store
    >>> jobs = s3store.open("memory://store").stores.open("jobs")
    >>> jobs.update(first={"to": "ann"}, second={"to": "bob"})
    >>> jobs.pop(next(iter(jobs)))
    {'to': 'ann'}
    >>> dict(jobs)
    {'second': {'to': 'bob'}}
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.name = str(journal.address.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def __getitem__(self, key: str) -> Any:
        _check_key(key)
        if (value := self._read(lambda items: _value(items, key))) is None:
            raise KeyError(key)
        return self._decode(value)

    def __contains__(self, key: object) -> bool:
        """Whether the store has the key. Its value is not fetched."""
        name = _check_key(key)
        return self._read(lambda items: items.find(name) is not None)

    def __setitem__(self, key: str, value: Any) -> None:
        """Store a JSON value under the key, in place of any that it has."""
        self.update([(key, value)])

    def __delitem__(self, key: str) -> None:
        """Delete the key. Raises `KeyError` if the store does not have it."""
        _check_key(key)
        if not self._write(lambda items: items.delete(key)):
            raise KeyError(key)

    def __len__(self) -> int:
        """The number of keys."""
        return self._read(len)

    def __iter__(self) -> Iterator[str]:
        """The keys as of this call. To take only the first costs the same at any size."""
        seen: list[tuple[Section, bool]] = []

        def operation(items: Section) -> list[str]:
            seen.append((items.snapshot(), isinstance(items, SectionDraft)))
            return [row.key for row in items.first(1, values=False)]

        first = self._read(operation)
        return chain(first, self._keys_after(first, *seen[-1]))

    def keys(self) -> KeysView[str]:
        """All keys, as of one commit. The values are not fetched."""
        keys = self._read(lambda items: [row.key for row in items.rows(values=False)])
        return dict.fromkeys(keys).keys()

    def items(self) -> ItemsView[str, Any]:
        """All keys with their values, as of one commit."""
        return self.scan()

    def values(self) -> ValuesView[Any]:
        """All values, as of one commit."""
        return dict(self.scan()).values()

    def scan(self, prefix: str = "") -> ItemsView[str, Any]:
        """The items whose keys start with `prefix`, as of one commit."""
        _check_key(prefix)
        pairs = self._read(lambda s: [(row.key, row.value) for row in s.starting_with(prefix)])
        return self._decode_all(pairs).items()

    def page(
        self, prefix: str = "", *, limit: int = 50, cursor: str | None = None
    ) -> Page[tuple[str, Any]]:
        """Up to `limit` items of `scan(prefix)`. Pass the page's `cursor` for the next ones."""
        _check_key(prefix)
        limit, start = page_size(limit), position_of(cursor)

        def operation(items: Section) -> list[tuple[int, str, bytes]]:
            rows = items.starting_with(prefix, start, limit + 1)
            return [(row.position, row.key, row.value) for row in rows]

        rows = self._read(operation)
        pairs = [*self._decode_all((key, value) for _, key, value in rows[:limit]).items()]
        return Page(pairs, str(rows[limit][0]) if len(rows) > limit else None)

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Set many keys in one commit, given a mapping, pairs or keywords."""
        given = dict(other.items() if isinstance(other, Store) else other, **more)
        encoded = {_check_key(key): self._encode(key, value) for key, value in given.items()}

        def operation(items: SectionDraft) -> None:
            items.look_up(encoded, values=False)
            for key, value in encoded.items():
                items.put(key, value)

        self._write(operation)

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The key's value, after setting it to `default` if the key was absent."""
        value = self._encode(_check_key(key), default)
        return self._decode(self._write(lambda s: _value(s, key) or s.append(key, value).value))

    def pop(self, key: str, default: Any = _REQUIRED) -> Any:
        """Remove the key and return its value. If it is absent: `default`, or else `KeyError`."""
        _check_key(key)
        if value := self._write(lambda items: self._take(items, items.get(key))):
            return self._decode(value)
        if default is _REQUIRED:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the newest item."""
        for key, value in self._write(lambda s: [(r.key, self._take(s, r)) for r in s.last(1)]):
            return key, self._decode(value)
        raise KeyError(f"The store {self.name!r} is empty.")

    def clear(self) -> None:
        """Remove every item. The store itself stays."""
        self._write(SectionDraft.clear)

    def set_json(self, key: str, text: str) -> None:
        """Store the value of a JSON text, and the text itself for `get_text`.

        >>> import s3store
        >>> store = s3store.open("memory://set-json").stores.open("prices")
        >>> store.set_json("tea", "[ 1.10 ]")
        >>> store["tea"], store.get_text("tea")
        ([1.1], '[ 1.10 ]')

        Raises `InvalidValueError` unless the text is JSON, and `RuntimeError` in a transaction.
        """
        try:
            value = codec.parse_json(text.removeprefix("\ufeff"), finite=True)
        except ValueError as error:
            raise InvalidValueError(f"The value is not JSON: {error}.") from None
        line = self._encode(_check_key(key), value)

        def change(draft: Draft) -> None:
            on_items(draft, lambda items: items.put(key, line))
            if text != _as_text(value):
                draft[LAYOUTS].put(key, codec.dumps(text))

        check_outside(self._journal, "set JSON text in")
        when_unlocked(self._journal, change)

    def get_text(self, key: str) -> str:
        """The value as text: what `set_json` was given, or else a string as it is, or else JSON.

        Raises `KeyError` if the store does not have the key, and `RuntimeError` in a transaction.
        """
        _check_key(key)
        check_outside(self._journal, "get text from")
        line = self._journal.read(lambda v: _value(v[LAYOUTS], key) or _value(v[ITEMS], key))
        if line is None:
            raise KeyError(key)
        return _as_text(self._decode(line))

    def transaction(self, *, lock: bool = False, wait: float | None = None) -> Transaction:
        """A `with` block whose writes all land or none do.

        It raises `ConflictError` if something that it read has changed. With `lock`, it instead
        keeps every other writer out, after waiting up to `wait` seconds for its turn.
        """
        return Transaction(self._journal, lock, wait)

    def transact(self, function: Callable[["Store"], T]) -> T:
        """Call `function(store)` in a transaction, again until it meets no conflict."""
        if inspect.iscoroutinefunction(function):  # It would only run after the transaction.
            raise TypeError("For an async function, use `transact` of a store from `archive.aio`.")
        for pause, transaction in attempts(self._journal):
            self._journal.engine.runtime.sleep(pause)
            with suppress(StaleReadError), transaction:
                return function(self)
        raise contended(self._journal)

    def _keys_after(
        self, first: list[str], snapshot: Section, in_transaction: bool
    ) -> Iterator[str]:
        keys: Iterable[str]
        if in_transaction:
            self.keys()  # So that the transaction notices if another writer changes them.
        try:
            keys = [row.key for row in snapshot.rows(values=False)]
        except Missing:  # A commit has since merged the snapshot's segments away.
            keys = self.keys()
        yield from (key for key in keys if key not in first)

    def _read(self, operation: Callable[[Section], T]) -> T:
        return run(self._journal, operation, writes=False)

    def _write(self, operation: Callable[[SectionDraft], T]) -> T:
        return run(self._journal, operation, writes=True)

    def _take(self, items: SectionDraft, row: Row | None) -> bytes:
        """Delete the row, unless its value is damaged and so could not be handed over."""
        if row is None:
            return b""
        self._decode(row.value)
        items.delete(row.key)
        return row.value

    def _decode(self, value: bytes) -> Any:
        return self._decode_all([("", value)])[""]

    def _decode_all(self, pairs: Iterable[tuple[str, bytes]]) -> dict[str, Any]:
        head = self._journal.address.head
        return {key: forms.VALUE.load(head, value) for key, value in pairs}

    def _encode(self, key: str, value: Any) -> bytes:
        check_size("A key", len(key.encode(errors="surrogatepass")), "fixed", KEY_MAX_BYTES)
        path, limit = f"store[{key!r:.60}]", self._journal.engine.settings.record_max_bytes
        if self._journal.address.kind == "reserved":
            return codec.dumps(value, path, limit)
        with suppress(InvalidValueError):
            if codec.is_plain(line := codec.dumps(value, path, limit)):
                return line
        return codec.dumps(_as_json(value, path), path, limit)


class Stores(ByRecency[StoreInfo]):
    """The stores of an archive: `archive.stores`.

    >>> import s3store
    >>> stores = s3store.open("memory://stores").stores
    >>> stores.open("settings")["theme"] = "dark"
    >>> [(info.name, info.count) for info in stores.list()]
    [('settings', 1)]
    """

    kind = "stores"

    def open(self, name: Id) -> Store:
        """The store of that name. This makes no request: a store exists from its first write."""
        return Store(self._journal(name))

    def reserved(self, name: Id) -> Store:
        """A store for an integration's own data: not listed, and its values keep their types."""
        return Store(Journal(self._engine, self._scope.address("reserved", name)))

    def create(self, name: Id) -> Store:
        """Make an empty store. Raises `ConflictError` if it exists."""

        def change(draft: Draft) -> None:
            if draft.facts:
                raise ConflictError(f"The {draft.address} exists already.")
            draft.facts["created"] = draft.now()

        check_outside(journal := self._journal(name), "create")
        when_unlocked(journal, change)
        return self.open(name)

    def info(self, name: Id) -> StoreInfo:
        """The store's count of keys and its times. Raises `NotFoundError` if it does not exist."""
        return self._journal(name).read(self._load)

    def attach(self, name: Id) -> Callable[[Callable[..., T]], Callable[..., T]]:
        """A decorator that passes the store as a function's parameter `store`, or else its last."""
        return functools.partial(attach, self.open(name))

    def delete(self, name: Id, *, if_updated_at: datetime | None = None) -> None:
        """Delete the store, also from the trash. Raises `NotFoundError` if it does not exist.

        `if_updated_at` takes the `updated_at` from `info`, and raises `StaleError` if the store has
        been written since.
        """

        def change(draft: Draft) -> None:
            draft.require(or_trash=True)
            if if_updated_at not in (None, moment(draft.head.written)):
                raise StaleError(f"The {draft.address} was written since. Nothing was deleted.")
            draft.delete()

        check_outside(journal := self._journal(name), "delete")
        when_unlocked(journal, change)

    def _load(self, view: View) -> StoreInfo:
        view.require()
        times = moment(view.facts["created"]), moment(view.head.written)
        return StoreInfo(view.id, len(view[ITEMS]), *times)


def attach(store: object, function: Callable[..., T]) -> Callable[..., T]:
    """The function with `store` bound to its parameter of that name, or else to its last."""
    signature = inspect.signature(function)
    named = [
        p.name
        for p in signature.parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if not named:
        raise TypeError(f"{function.__name__} needs a parameter for the store.")
    name = "store" if "store" in named else named[-1]
    visible = signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name != name]
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind_partial()
        bound.arguments.update(visible.bind(*args, **kwargs).arguments, **{name: store})
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper: Any = functools.wraps(function)(
        call_async if inspect.iscoroutinefunction(function) else call
    )
    wrapper.__signature__ = visible  # Frameworks that inspect a handler must not see the store.
    return wrapper  # type: ignore[no-any-return]


def _value(items: Section, key: str) -> bytes | None:
    row = items.get(key)
    return row.value if row else None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _check_key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"A store's keys are strings, not {type(key).__name__}.")
    return str.__str__(key)


def _as_json(value: Any, path: str) -> Any:
    """The value as it would come back from `json.dumps`, unless that would lose an item."""
    try:
        return codec.parse_json(json.dumps(value, ensure_ascii=False))
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path} cannot be stored as JSON: {error}.") from None
    except TypeError as error:
        raise TypeError(f"{path} cannot be stored: {error}.") from None


class _Facts(Fields):
    created: Time
    series: NotRequired[str]
    issued: NotRequired[Count]


@kinds.register
class StoreKind(kinds.JournalKind):
    """Stores, as upkeep sees them. They never expire."""

    folder, name = Stores.kind, "store"
    holdable = by_recency = True
    facts = _Facts

    def rows(self, pinned: PinnedJournal) -> Rows:
        """The rows that `export` writes for the store: one for each item."""
        for key, value in Store(pinned).items():
            yield self.folder, {"store": pinned.view.id, "key": key, "value": json_text(value)}


@kinds.register
class ReservedKind(StoreKind):
    """The stores in which integrations keep data of their own."""

    folder = name = "reserved"
    noun, plural = "reserved store", "reserved stores"
    holdable = by_recency = False
    restorable = True
