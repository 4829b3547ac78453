"""Where each key of `StrandsStorage` is kept.

Strands files a session's offloaded context under `context/ID/scopes/`, and its snapshots under
`session/ID/scopes/`. Those keys are in the store of the conversation ID, without the id, so that a
fork finds them under its own. Any other key is in the store that its first two folders name, in the
scope `strands`, so that unrelated work never contends. Release 0.1.0 kept every key in the latter.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from s3store import AccessDeniedError, Archive, CorruptError, InvalidNameError, NotFoundError, Store
from s3store.archive import at_once
from s3store.errors import log_damage

_SCOPE = "strands"
_DEPTH = 2
_AREAS = ("context", "session")
_OWNED = re.compile(r"(context|session)/(.+?)/(scopes/(?:agent|multiAgent)/.*)", re.DOTALL)


class Place(NamedTuple):
    """A store, and a key in it."""

    store: Store
    key: str


class Places:
    """Finds the keys of one archive. Its methods block."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._stores = archive, archive.scope(_SCOPE).stores
        self._moved = lru_cache(1000)(self._move)

    def __reduce__(self) -> tuple[object, ...]:
        return Places, (self._archive,)

    def of(self, path: str) -> Place:
        """Where the key with this whole path is read and written."""
        if match := _OWNED.fullmatch(path):
            area, session_id, rest = match.groups()
            if self._moved(area, session_id):
                return Place(self._archive.conversations.store(session_id), f"{area}/{rest}")
        return Place(self._stores.open(_store_name(path)), path)

    def paths(self, prefix: str) -> set[str]:
        """The whole path of every key that starts with the prefix.

        A prefix of fewer than two folders spans many records. It logs and leaves out damaged ones.
        """
        if _OWNED.fullmatch(prefix):
            store, start = self.of(prefix)
            return {prefix + key.removeprefix(start) for key in store if key.startswith(start)}
        names, is_wide = {_store_name(prefix)}, prefix.count("/") < _DEPTH
        if is_wide:
            stores = self._stores.iter(on_damage=log_damage)
            names.update(info.name for info in stores if info.name.startswith(f"/{prefix}"))

        def read(paths_in: Callable[[str], Iterable[str]], record: str) -> list[str]:
            try:
                return [path for path in paths_in(record) if path.startswith(prefix)]
            except CorruptError as damage:
                if not is_wide:
                    raise
                log_damage(damage)
                return []

        # Keys move from the stores to the conversations. Reading in that order misses none.
        found = at_once(self._archive, *(partial(read, self._stores.open, name) for name in names))
        owners = self._owners(prefix)
        found += at_once(self._archive, *(partial(read, self._owned, id) for id in owners))
        return {path for paths in found for path in paths}

    def forget_unowned_context(self, session_id: str) -> None:
        """Delete what was offloaded for the session outside its conversation."""
        with suppress(NotFoundError, InvalidNameError):
            self._stores.delete(f"/context/{session_id}/")

    def _owners(self, prefix: str) -> list[str]:
        """The conversations that may own keys with this prefix, which has no `scopes/`."""
        area, *folders = prefix.split("/")
        if len(folders) >= _DEPTH:
            return ["/".join(folders[:n]) for n in range(1, len(folders))] if area in _AREAS else []
        if area in _AREAS or (not folders and any(name.startswith(area) for name in _AREAS)):
            return [chat.id for chat in self._archive.conversations.iter(on_damage=log_damage)]
        return []

    def _owned(self, session_id: str) -> list[str]:
        with suppress(InvalidNameError):
            keys = self._archive.conversations.store(session_id)
            paths = (key.replace("/", f"/{session_id}/", 1) for key in keys)
            return [path for path in paths if _OWNED.fullmatch(path)]
        return []

    def _move(self, area: str, session_id: str) -> bool:
        """Move into the conversation what 0.1.0 stored. False if this process may only read."""
        folder = f"{area}/{session_id}/"
        old, new = self._stores.open(_store_name(folder)), self._archive.conversations.store
        if not any(path.startswith(folder) and _OWNED.fullmatch(path) for path in old):
            return True

        def add(items: dict[str, object], store: Store) -> None:
            for path, value in items.items():
                store.setdefault(f"{area}/{path.removeprefix(folder)}", value)

        try:
            with old.transaction(lock=True):
                items = {path: v for path, v in old.scan(folder) if _OWNED.fullmatch(path)}
                new(session_id).transact(partial(add, items))
                for path in items:
                    del old[path]
        except AccessDeniedError:
            return False
        return True


def session_of(path: str) -> str | None:
    """The id of the conversation that owns the key with this whole path, if one does."""
    return match[2] if (match := _OWNED.fullmatch(path)) else None


def _store_name(path: str) -> str:
    return "/".join(["", *path.split("/", _DEPTH)[:-1], ""])
