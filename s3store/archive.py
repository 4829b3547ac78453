"""The archive that users open."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from s3store import names
from s3store import settings as settings_module
from s3store.buckets.counters import Stats
from s3store.collections import _scopes
from s3store.collections.artifacts import Artifacts
from s3store.collections.checkpoints import Checkpoints
from s3store.collections.conversations import Conversations
from s3store.collections.outputs import Outputs
from s3store.collections.plans import Plans
from s3store.collections.runs import Runs
from s3store.collections.stores import Stores
from s3store.journal.engine import Engine
from s3store.names import Id
from s3store.settings import Settings

if TYPE_CHECKING:
    from s3store.aio import AsyncArchive


def open(
    url: str | os.PathLike[str] | None = None, *, client: Any = None, **settings: Any
) -> "Archive":
    """Open the archive at `s3://bucket/prefix`, a folder or `memory://`. Makes no request.

    `client` is a ready boto3 S3 client. Other keywords are settings.
    """
    return Archive(Engine.connect(settings_module.load(url=url, **settings), client))


def as_archive(archive: "Archive | str | os.PathLike[str] | None") -> "Archive":
    """What integrations do with their first argument."""
    return archive if isinstance(archive, Archive) else open(archive)


class Archive:
    """Safe in threads and across `fork`. It pickles as its settings, which hold no secret."""

    def __init__(self, engine: Engine, scope: names.Scope = names.ROOT) -> None:
        self._engine, self._scope = engine, scope
        self.artifacts = Artifacts(engine, scope)
        self.checkpoints = Checkpoints(engine, scope)
        self.conversations = Conversations(engine, scope)
        self.outputs = Outputs(engine, scope)
        self.plans = Plans(engine, scope)
        self.runs = Runs(engine, scope)
        self.stores = Stores(engine, scope)

    def __repr__(self) -> str:
        scope = f" scope={self.scope_names!r}" if self.scope_names else ""
        return f"<Archive {self.url}{scope}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._engine, self._scope)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def settings(self) -> Settings:
        return self._engine.settings

    @property
    def url(self) -> str:
        return str(self.settings.url)

    @property
    def scope_names(self) -> tuple[str, ...]:
        return self._scope.names

    @cached_property
    def aio(self) -> "AsyncArchive":
        """The same collections, with `await`."""
        from s3store.aio import AsyncArchive  # asyncio is slow to import.

        return AsyncArchive(self)

    def scope(self, *names: Id) -> "Archive":
        """An archive under its own prefix, sharing this one's client and caches."""
        scope = self._scope
        for name in names:
            scope = scope.child(name)
        return Archive(self._engine, scope)

    def scopes(self) -> list[str]:
        """The names of the scopes directly inside this one that hold anything, sorted."""
        return _scopes.children(self._engine, self._scope)

    def stats(self) -> Stats:
        """Requests, bytes, retries and conflicts since `open`, over all scopes."""
        return self._engine.client.counters.snapshot()

    def close(self) -> None:
        """Finish deleting replaced objects, and drop idle connections. No write waits on this."""
        self._engine.runtime.drain()
        self._engine.client.close()
