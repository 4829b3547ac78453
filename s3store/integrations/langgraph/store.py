"""LangGraph's long-term memory, on one of `archive.stores`."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

# LangGraph's own rules for filters and wildcards, so that the answers are the same as its own.
from langgraph.store.memory import _compare_values, _does_match

from s3store import Archive, aio, codec
from s3store.archive import as_archive


class LangGraphStore(BaseStore):
    """Pass it to `compile(store=...)`. It has no semantic search and no expiry."""

    def __init__(
        self, archive: Archive | str | os.PathLike[str] | None = None, *, name: str = "langgraph"
    ) -> None:
        self.archive = as_archive(archive)
        self._items = self.archive.stores.open(name)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """All reads see the store as it was before the batch, and all writes land together."""
        ops = list(ops)
        for op in ops:
            _check(op)
        writes = {_key(op.namespace, op.key): _record(op) for op in ops if isinstance(op, PutOp)}
        puts = {key: record for key, record in writes.items() if record}

        def run(_: object = None) -> list[Result]:
            results = [self._read(op) for op in ops]
            if puts:
                self._items.update(puts)
            for key in writes.keys() - puts:
                self._items.pop(key, None)
            return results

        atomic = len(ops) <= 1 or len(ops) == len(puts)
        return run() if atomic else self._items.transact(run)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await aio.call(self.batch, ops)

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            record = self._items.get(key := _key(op.namespace, op.key))
            return Item(**_fields(key, record)) if record else None
        if isinstance(op, SearchOp):
            return self._search(op)
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)
        return None

    def _search(self, op: SearchOp) -> list[SearchItem]:
        by_namespace: dict[str, list[tuple[str, Any]]] = {}
        wanted = (op.filter or {}).items()
        for key, record in self._items.scan(_prefix(op.namespace_prefix)):
            found = by_namespace.setdefault(key.partition("..")[0], [])
            value = codec.unpack(record["value"]) if wanted else {}
            if all(_compare_values(value.get(field), test) for field, test in wanted):
                found.append((key, record))
        items = [item for found in by_namespace.values() for item in found]
        return [SearchItem(**_fields(*item)) for item in items[op.offset : op.offset + op.limit]]

    def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        matching = {
            namespace[: op.max_depth]
            for namespace in {_split(key)[0] for key in self._items}
            if all(_does_match(condition, namespace) for condition in op.match_conditions or ())
        }
        return sorted(matching)[op.offset : op.offset + op.limit]


def _check(op: Op) -> None:
    if not isinstance(op, GetOp | PutOp | SearchOp | ListNamespacesOp):
        raise ValueError(f"{type(op).__name__} is not an operation of a store.")
    validate_op_namespace(op)
    if (isinstance(op, SearchOp) and op.query) or (isinstance(op, PutOp) and op.index):
        raise NotImplementedError(
            "LangGraphStore has no semantic search. Use filter= in place of query= and index=."
        )
    if isinstance(op, PutOp) and op.ttl is not None:
        raise NotImplementedError("LangGraphStore has no expiry. Leave out ttl=.")


def _prefix(namespace: Sequence[str]) -> str:
    return "".join(f"{label}." for label in namespace)


def _key(namespace: Sequence[str], key: str) -> str:
    """`users.ann..theme`. A label is never empty and has no dot, so the first `..` ends them."""
    return f"{'.'.join(namespace)}..{key}"


def _split(stored: str) -> tuple[tuple[str, ...], str]:
    labels, _, key = stored.partition("..")
    return tuple(labels.split(".")) if labels else (), key


def _record(op: PutOp) -> dict[str, Any] | None:
    if op.value is None:
        return None
    # A store holds JSON. Packed, a tuple or a datetime comes back as one.
    return {"value": codec.pack(dict(op.value)), "saved": datetime.now(UTC).isoformat()}


def _fields(stored: str, record: dict[str, Any]) -> dict[str, Any]:
    namespace, key = _split(stored)
    times = dict.fromkeys(("created_at", "updated_at"), record["saved"])
    return {"namespace": namespace, "key": key, "value": codec.unpack(record["value"]), **times}
