"""Strands' `Storage` on stores.

A key's first two folders name its store, in the scope `strands`. Strands' own keys start with
`session/ID/`, `context/ID/` or `memory/NAME/`, so unrelated work never contends.
"""

import asyncio
import base64
import builtins
import copy
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self, TypeVar

from strands.storage.search import KeywordSearchStrategy, SearchStrategy
from strands.storage.storage import (
    _NAMESPACED,
    StorageSearchResult,
    _normalize_key,
    _normalize_prefix,
)
from strands.types.exceptions import StorageError

from s3store import Archive, InvalidNameError, NotFoundError, S3StoreError, Store, aio
from s3store.archive import as_archive

T = TypeVar("T")

_SCOPE = "strands"
_DEPTH = 2


class StrandsStorage:
    """Bytes by key, for `Agent(storage=)`. Failures are Strands' `StorageError`."""

    def __init__(
        self,
        archive: Archive | str | os.PathLike[str] | None = None,
        *,
        search_strategy: SearchStrategy[Any] | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self._stores = self.archive.scope(_SCOPE).stores
        self._search = search_strategy or KeywordSearchStrategy()
        self._prefix = ""
        self._namespaced: object = None

    async def write(self, key: str, data: bytes) -> None:
        data = bytes(data)
        await self._at(key, lambda store, path: store.update({path: _value(data)}))
        await self._search.index(self, _normalize_key(key), data)

    async def read(self, key: str) -> bytes | None:
        return await self._at(key, lambda store, path: _data(store.get(path)))

    async def delete(self, key: str) -> None:
        await self._at(key, lambda store, path: store.pop(path, None))

    async def list(self, query: str = "") -> builtins.list[str]:
        prefix = self._prefix + _normalize_prefix(query)
        names = {_store_name(prefix)}
        if prefix.count("/") < _DEPTH:
            every = await _call(lambda: [info.name for info in self._stores.iter()])
            names.update(name for name in every if name.startswith(f"/{prefix}"))
        found = await asyncio.gather(*(_call(self._keys, name) for name in names))
        paths = (path for keys in found for path in keys if path.startswith(prefix))
        return sorted(path.removeprefix(self._prefix) for path in paths)

    async def search(self, query: str) -> builtins.list[StorageSearchResult]:
        return await self._search.search(self, query)

    def namespace(self, prefix: str) -> Self:
        """A view of the keys in one folder. Strands adds no prefix of its own to it."""
        view = copy.copy(self)
        if folder := _normalize_prefix(prefix).rstrip("/"):
            view._prefix = f"{self._prefix}{folder}/"
        view._namespaced = _NAMESPACED
        return view

    async def _at(self, key: str, operation: Callable[[Store, str], T]) -> T:
        path = self._prefix + _normalize_key(key)
        return await _call(lambda: operation(self._stores.open(_store_name(path)), path))

    def _keys(self, name: str) -> Iterable[str]:
        return self._stores.open(name).keys()


async def forget_context(archive: Archive, session_id: str) -> None:
    """Delete what the session's context managers offloaded."""
    with suppress(NotFoundError, InvalidNameError):
        await archive.scope(_SCOPE).aio.stores.delete(f"/context/{session_id}/")


async def _call(function: Callable[..., T], *args: Any) -> T:
    try:
        return await aio.call(function, *args)
    except S3StoreError as error:
        raise StorageError(str(error)) from error


def _store_name(path: str) -> str:
    return "/".join(["", *path.split("/", _DEPTH)[:-1], ""])


def _value(data: bytes) -> str | dict[str, str]:
    """Nearly all of it is JSON or Markdown, which as text stays readable and compresses well."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _data(value: str | dict[str, str] | None) -> bytes | None:
    if isinstance(value, dict):
        return base64.b64decode(value["base64"])
    return None if value is None else value.encode()
