"""Moving a store's items in, with their times, their deadlines and new vectors."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Any

from langgraph.store.base import BaseStore, IndexConfig, Item, ListNamespacesOp, PutOp, SearchOp

from s3store import InvalidValueError
from s3store.collections.memories.paths import record_id
from s3store.importing import Job, Record, Target
from s3store.integrations.langgraph import _backends
from s3store.integrations.langgraph.store import LangGraphStore
from s3store.units import utc_if_naive

_PAGE, _ALL = 1000, 2**31 - 1
_Namespace = tuple[str, ...]
_Life = tuple[float | None, datetime | None]
"""An item's time to live in minutes, and when it began to run if that is known."""


class StoreReader:
    """Reads a store one namespace at a time. With `has_vectors`, it needs an `index`."""

    def __init__(
        self, job: Job, source: BaseStore, name: str, index: IndexConfig | None, has_vectors: bool
    ) -> None:
        self._job, self._source, self._name = job, source, name
        self._index = index or getattr(source, "index_config", None)
        self._lacks_index = has_vectors and not self._index
        self._select = _backends.selector(source)

    def records(self) -> Iterator[Record]:
        """A record for each namespace."""
        # A namespace's first write would move 0.1.0's items, but an import stages only one record.
        if not self._job.dry_run:
            self._job.archive.memories.open(self._name).upgrade()
        for offset in count(0, _PAGE):
            page = self._read(ListNamespacesOp(limit=_PAGE, offset=offset))
            for namespace in map(tuple, page):
                id = record_id(self._name, namespace)
                yield Record("memory", id, partial(self._play, namespace))
            if len(page) < _PAGE:
                return

    def _play(self, namespace: _Namespace, target: Target) -> None:
        if self._lacks_index:
            raise InvalidValueError(
                "The store is searched by meaning, which needs its embedding model. "
                "Import it from Python, with import_from(..., index=...)."
            )
        index = None if self._job.dry_run else self._index
        store = LangGraphStore(target.archive, name=self._name, index=index)

        def here(key: str) -> Any:
            found = store.get(namespace, key, refresh_ttl=False)
            return found.value if found else None

        def is_due(item: Item) -> bool:
            more = [*filter(None, [*lives[item.key], bool(self._index)])]
            content = [item.value, more] if more else item.value
            return target.item(item.key, content, item.updated_at, partial(here, item.key))

        # Pages could skip items, since a store orders them by a time that many may share.
        found = self._read(SearchOp(namespace, limit=_ALL, refresh_ttl=False))
        items = [item for item in found if item.namespace == namespace]
        lives = self._lives(namespace, items)
        due = [*filter(is_due, items)]
        # An item keeps the time of its first write, so one that has changed since is written twice.
        writes = [
            (item.created_at, PutOp(namespace, item.key, {}, index=False))
            for item in due
            if item.created_at < item.updated_at and here(item.key) is None
        ]
        writes += [
            (i.updated_at, PutOp(namespace, i.key, i.value, ttl=lives[i.key][0])) for i in due
        ]
        writes.sort(key=lambda write: write[0])
        puts = store._one_by_one([op for _, op in writes], self._job.wait)
        for (time, _), put in zip(writes, puts, strict=True):
            target.at(time)
            put()
        for item in due:
            if lives[item.key][0] is not None:
                target.at(lives[item.key][1])
                store.get(namespace, item.key, refresh_ttl=True)

    def _lives(self, namespace: _Namespace, items: list[Item]) -> dict[str, _Life]:
        """Each item's time to live. A store without SQL does not tell it, so gets its default."""
        if not self._select:
            default = (getattr(self._source, "ttl_config", None) or {}).get("default_ttl")
            return {item.key: (default, None) for item in items}
        lives: dict[str, _Life] = {item.key: (None, None) for item in items}
        query = "SELECT key, ttl_minutes, expires_at FROM store WHERE prefix = {id}"
        for key, ttl, end in self._job.wait(self._select(query, ".".join(namespace))):
            if ttl is not None and end is not None:
                end = datetime.fromisoformat(end) if isinstance(end, str) else end
                began = utc_if_naive(end) - timedelta(minutes=ttl)
                lives[key] = ttl, began
        return lives

    def _read(self, op: SearchOp | ListNamespacesOp) -> Any:
        return _backends.call(self._job, self._source, "batch", [op])[0]
