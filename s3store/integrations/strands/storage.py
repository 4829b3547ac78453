"""Strands' `Storage` on stores."""

import base64
import builtins
import copy
import hashlib
from collections.abc import Callable
from typing import Any, Self, TypeVar

from strands.storage.search import KeywordSearchStrategy, SearchStrategy
from strands.storage.storage import StorageSearchResult
from strands.types.exceptions import StorageError

from s3store import S3StoreError, StaleError, Store, aio
from s3store.archive import ArchiveLike, as_archive
from s3store.integrations.strands._places import Places
from s3store.integrations.strands._private import set_namespaced

T = TypeVar("T")
_Value = str | dict[str, str]

_LATEST = "/snapshots/snapshot_latest.json"
"""How the key ends under which `SnapshotSessionManager` restores and saves an agent."""
_GUARDED_MAX = 10_000


class StrandsStorage:
    """Strands' `Storage` on an archive: bytes by key, for `Agent(storage=)`.

    `archive` is an archive, a URL, or None for the settings. `search_strategy` is Strands' own, by
    default a search for keywords. Failures are raised as Strands' `StorageError`.

    What a session offloads, and its snapshots, belong to the conversation of that id. Once this
    object has read a session's latest snapshot, it refuses to write over a newer one. So give each
    agent under a `SnapshotSessionManager` a `StrandsStorage` of its own.
    """

    def __init__(
        self,
        archive: ArchiveLike = None,
        *,
        search_strategy: SearchStrategy[Any] | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self._places = Places(self.archive)
        self._search = search_strategy or KeywordSearchStrategy()
        self._prefix = ""
        # For each latest snapshot, the digest last read or written, and those of later writes
        # that may have landed. A `Writer` cannot guard one key of a store.
        self._seen: dict[str, set[bytes]] = {}

    async def write(self, key: str, data: bytes) -> None:
        """Store the bytes, in place of any under that key."""
        path, data = self._path(key), bytes(data)
        if seen := self._seen.get(path):
            seen.add(_digest(data))
            await self._at(path, lambda store, key: _replace(store, key, data, seen))
            self._remember(path, data)
        else:
            await self._at(path, lambda store, key: store.update({key: _value(data)}))
        await self._search.index(self, path.removeprefix(self._prefix), data)

    async def read(self, key: str) -> bytes | None:
        """The bytes under that key, or None if there are none."""
        data = await self._at(path := self._path(key), lambda store, key: _data(store.get(key)))
        self._remember(path, data)
        return data

    async def delete(self, key: str) -> None:
        """Delete the key, if it is there."""
        await self._at(path := self._path(key), lambda store, key: store.pop(key, None))
        self._remember(path, None)

    async def list(self, query: str = "") -> builtins.list[str]:
        """The keys that start with `query`, sorted."""
        paths = await _call(self._places.paths, self._prefix + normal(query))
        return sorted(path.removeprefix(self._prefix) for path in paths)

    async def search(self, query: str) -> builtins.list[StorageSearchResult]:
        """What the search strategy finds among this storage's keys, the best first."""
        return await self._search.search(self._view(self._prefix), query)

    def namespace(self, prefix: str) -> Self:
        """A view of the keys in one folder. Strands adds no prefix of its own to it."""
        folder = normal(prefix).rstrip("/")
        view = self._view(f"{self._prefix}{folder}/" if folder else self._prefix)
        set_namespaced(view)
        return view

    def _view(self, prefix: str) -> Self:
        """A storage for one folder. What is read through it does not count as read by this one."""
        view = copy.copy(self)
        view._prefix, view._seen = prefix, {}
        return view

    def _path(self, key: str) -> str:
        if not (name := normal(key).rstrip("/")):
            raise StorageError(f"{key!r} is not a storage key: it is empty.")
        return self._prefix + name

    def _remember(self, path: str, data: bytes | None) -> None:
        if path.endswith(_LATEST):
            self._seen.pop(path, None)
            self._seen[path] = {_digest(data)}
            if len(self._seen) > _GUARDED_MAX:
                self._seen.pop(next(iter(self._seen)), None)

    async def _at(self, path: str, operation: Callable[[Store, str], T]) -> T:
        return await _call(lambda: operation(*self._places.of(path)))


def normal(path: str) -> str:
    """A key or a prefix as Strands' own storages take it: with no leading or doubled slash."""
    *folders, last = path.split("/")
    if "\\" in path or ".." in (*folders, last):
        raise StorageError(f"{path!r} is not a storage key: it has a backslash or the folder '..'.")
    return "/".join([*filter(None, folders), last])


def _replace(store: Store, key: str, data: bytes, expected: set[bytes]) -> None:
    def change(store: Store) -> None:
        if _digest(_data(store.get(key))) not in expected:
            raise StaleError(
                f"The snapshot {key!r} of the session {store.name!r} was saved or deleted by "
                "someone else since it was restored. This save was refused; build the agent again."
            )
        store[key] = _value(data)

    store.transact(change)


async def _call(function: Callable[..., T], *args: Any) -> T:
    try:
        return await aio.call(function, *args)
    except S3StoreError as error:
        raise StorageError(str(error)) from error


def _digest(data: bytes | None) -> bytes:
    return b"" if data is None else hashlib.sha256(data).digest()


def _value(data: bytes) -> _Value:
    """The bytes as they are stored: as text if they are, which is readable and compresses well."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _data(value: _Value | None) -> bytes | None:
    if isinstance(value, dict):
        return base64.b64decode(value["base64"])
    return None if value is None else value.encode()
