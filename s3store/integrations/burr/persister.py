"""Burr's state persisters, on `archive.checkpoints`: a thread for each application."""

import os
from collections.abc import Hashable, Iterator
from enum import Enum
from pathlib import PurePath
from typing import Any, Self

from burr.common.types import BaseCopyable
from burr.core import State
from burr.core.persistence import AsyncBaseStatePersister, BaseStatePersister, PersistedStateData
from pydantic import AnyUrl

from s3store import Archive, InvalidValueError, NotFoundError, aio, codec
from s3store.archive import as_archive
from s3store.integrations.burr._bookmarks import Bookmark, bookmarks

_FRAMEWORK = "burr"


def partition(archive: Archive, partition_key: str | None) -> Archive:
    """Each partition is a scope; the default one is the archive itself."""
    return archive if partition_key in (None, "") else archive.scope(str(partition_key))


class _Persister(BaseCopyable):
    def __init__(
        self,
        archive: Archive | str | os.PathLike[str] | None = None,
        *,
        serde_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self.serde_kwargs = serde_kwargs or {}
        self._identity = object()

    def copy(self) -> Self:
        return type(self)(self.archive, serde_kwargs=self.serde_kwargs)

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        self.serde_kwargs = serde_kwargs

    def _save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: str,
    ) -> None:
        archive = partition(self.archive, partition_key)
        app = _app(archive, app_id)
        mark = bookmarks.before(app, sequence_id, self._identity)

        def save(data: Any) -> str:
            return archive.checkpoints.save(
                app_id,
                sequence_id,
                data,
                parent=mark.sequence_id if mark and mark.sequence_id >= 0 else None,
                metadata=codec.lenient({"position": position, "status": status}),
                if_revision=mark.revision if mark else None,
                check_parent=False,
                framework=_FRAMEWORK,
            ).revision

        data = state.serialize(**self.serde_kwargs)
        try:
            revision = save(data)
        except InvalidValueError:  # Refused before any request.
            revision = save(_plain(data, codec.MAX_DEPTH))
        bookmarks.add(app, Bookmark(sequence_id, revision, self._identity, loaded=False), mark)

    def _load(
        self, partition_key: str | None, app_id: str | None, sequence_id: int | None
    ) -> PersistedStateData | None:
        archive = partition(self.archive, partition_key)
        if app_id is None and (app_id := next(self._app_ids(partition_key), None)) is None:
            return None
        latest = saved = None
        try:
            latest = archive.checkpoints.get(app_id)
            rewinds = sequence_id is not None and str(sequence_id) != latest.id
            saved = archive.checkpoints.get(app_id, sequence_id) if rewinds else latest
        except NotFoundError:
            pass
        at, revision = int(saved.id) if saved else -1, latest.revision if latest else ""
        bookmarks.add(_app(archive, app_id), Bookmark(at, revision, self._identity, loaded=True))
        if saved is None:
            return None
        return PersistedStateData(
            partition_key=partition_key or "",
            app_id=app_id,
            sequence_id=at,
            position=saved.metadata["position"],
            state=State.deserialize(saved.state, **self.serde_kwargs),
            created_at=saved.created_at.isoformat(),
            status=saved.metadata["status"],
        )

    def _app_ids(self, partition_key: str | None) -> Iterator[str]:
        threads = partition(self.archive, partition_key).checkpoints.iter()
        return (thread.id for thread in threads if thread.framework == _FRAMEWORK)


class BurrPersister(_Persister, BaseStatePersister):
    """For `with_state_persister` and `initialize_from`. It needs no `initialize()`."""

    def is_initialized(self) -> bool:
        return True

    def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: str,
        **kwargs: Any,
    ) -> None:
        """Raises `ConflictError` if another worker has saved since this one loaded or saved."""
        self._save(partition_key, app_id, sequence_id, position, state, status)

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """That step or the last saved, of that application or the partition's most recent."""
        return self._load(partition_key, app_id, sequence_id)

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """Most recently saved first."""
        return list(self._app_ids(partition_key))


class AsyncBurrPersister(_Persister, AsyncBaseStatePersister):
    """`BurrPersister` for applications that are built with `abuild`."""

    async def is_initialized(self) -> bool:
        return True

    async def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: str,
        **kwargs: Any,
    ) -> None:
        await aio.call(self._save, partition_key, app_id, sequence_id, position, state, status)

    async def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        return await aio.call(self._load, partition_key, app_id, sequence_id)

    async def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        return await aio.call(lambda: list(self._app_ids(partition_key)))


def _app(archive: Archive, app_id: str) -> Hashable:
    return archive.settings.endpoint_url, archive.url, archive.scope_names, str(app_id)


def _plain(value: Any, depth: int) -> Any:
    """Without the kinds of value that a dumped pydantic model holds and can be rebuilt without."""
    if depth and isinstance(value, dict):
        return {_plain(key, depth - 1): _plain(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple, set, frozenset):
        return type(value)([_plain(item, depth - 1) for item in value])
    if isinstance(value, PurePath | AnyUrl):
        return str(value)
    return codec.lenient(value) if isinstance(value, Enum | str | int | float) else value
