"""LangGraph's long-term memory, on `archive.memories`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    ensure_embeddings,
    get_text_at_path,
    validate_op_namespace,
)
from langgraph.store.base.embed import EmbeddingsLambda
from pydantic import BaseModel

from s3store import InvalidValueError, Memory, NewMemory, aio, codec
from s3store.archive import ArchiveLike, as_archive
from s3store.integrations.langgraph import _filters
from s3store.integrations.langgraph._loops import running_loop

Vector = list[float]

_EMBEDDED_AT_ONCE = 100


class _Work(NamedTuple):
    """A batch, and the texts that must be embedded before it can run."""

    ops: list[Op]
    puts: list[tuple[PutOp, list[str]]]
    """The last put of each item, with its texts."""
    documents: list[str]
    queries: list[str]


class _Embedded(NamedTuple):
    """A vector for each of a batch's texts."""

    documents: Sequence[Vector] = ()
    queries: Sequence[Vector] = ()


class LangGraphStore(BaseStore):
    """LangGraph's long-term memory on an archive. Pass it to `compile(store=...)`.

    It serves sync and async graphs. `archive` is an archive, a URL, or None for the settings.
    `name` is the memory store to use; those of different names share nothing.

    `index={"dims": ..., "embed": ..., "fields": ...}` turns on semantic search, and `ttl` sets how
    items expire, both as for `PostgresStore`.
    """

    supports_ttl = True

    def __init__(
        self,
        archive: ArchiveLike = None,
        *,
        name: str = "langgraph",
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self.index_config, self.ttl_config = index, ttl
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None
        self._memories = self.archive.memories.open(name)
        model = self.embeddings
        is_async_only = isinstance(model, EmbeddingsLambda) and not hasattr(model, "func")
        self._embedding_loop = running_loop() if is_async_only else None

    def setup(self) -> None:
        """Move all items that s3store 0.1.0 stored to their namespaces. Nothing requires it."""
        self._memories.upgrade()

    def sweep_ttl(self) -> int:
        """Delete the items whose time is up, as `gc` does. Returns how many."""
        return self._memories.expire()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Do the reads, and then the writes, in one commit for each namespace."""
        work = self._plan(ops)
        return self._run(work, self._embed(work))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch`, with the embedding model's async methods."""
        work = self._plan(ops)
        return await aio.call(self._run, work, await self._aembed(work))

    def _one_by_one(
        self, ops: Sequence[PutOp], wait: Callable[[Awaitable[_Embedded]], _Embedded]
    ) -> Iterator[Callable[[], object]]:
        """For each put in turn, a function that makes it. Their texts are embedded in batches."""
        for start in range(0, len(ops), _EMBEDDED_AT_ONCE):
            works = [self._plan([op]) for op in ops[start : start + _EMBEDDED_AT_ONCE]]
            texts = [text for work in works for text in work.documents]
            vectors = iter(wait(self._aembed(_Work([], [], texts, []))).documents)
            for work in works:
                yield partial(self._run, work, _Embedded([*islice(vectors, len(work.documents))]))

    def _embed(self, work: _Work) -> _Embedded:
        if not (model := self.embeddings) or not (work.documents or work.queries):
            return _Embedded()
        # A sync node of an async graph runs in a thread, and can wait for an async function.
        if (loop := self._embedding_loop) and loop.is_running() and loop is not running_loop():
            return asyncio.run_coroutine_threadsafe(self._aembed(work), loop).result()
        documents = model.embed_documents(work.documents) if work.documents else []
        return _Embedded(documents, [model.embed_query(query) for query in work.queries])

    async def _aembed(self, work: _Work) -> _Embedded:
        if not (model := self.embeddings):
            return _Embedded()
        documents = await model.aembed_documents(work.documents) if work.documents else []
        return _Embedded(documents, await asyncio.gather(*map(model.aembed_query, work.queries)))

    def _plan(self, ops: Iterable[Op]) -> _Work:
        for op in (ops := list(ops)):
            if not isinstance(op, GetOp | PutOp | SearchOp | ListNamespacesOp):
                raise ValueError(f"{type(op).__name__} is not an operation of a store.")
            validate_op_namespace(op)
            if isinstance(op, PutOp) and not isinstance(op.value, Mapping | BaseModel | None):
                raise InvalidValueError(
                    f"An item's value is a dict, not {type(op.value).__name__}."
                )
        last = {(tuple(op.namespace), op.key): op for op in ops if isinstance(op, PutOp)}
        puts = [(op, self._texts(op)) for op in last.values()]
        documents = [text for _, texts in puts for text in texts]
        queries = [op.query for op in ops if isinstance(op, SearchOp) and op.query]
        return _Work(ops, puts, documents, queries)

    def _run(self, work: _Work, embedded: _Embedded) -> list[Result]:
        documents, queries = embedded
        self._check_vectors([*documents, *queries])
        if len(documents) != len(work.documents):
            raise InvalidValueError("The embedding model did not give one vector for each text.")
        results: dict[int, Result] = {**self._get(work.ops, True), **self._get(work.ops, False)}
        near = iter(queries)
        for number, op in enumerate(work.ops):
            if isinstance(op, SearchOp):
                results[number] = self._search(op, next(near, None) if op.query else None)
            elif isinstance(op, ListNamespacesOp):
                results[number] = self._namespaces(op)
        if work.puts:
            vectors = iter(documents)
            self._memories.write(
                _change(op, [*islice(vectors, len(texts))]) for op, texts in work.puts
            )
        return [results.get(number) for number in range(len(work.ops))]

    def _get(self, ops: Sequence[Op], renew: bool) -> dict[int, Item]:
        """The items that the gets with this `refresh_ttl` find, by their index in the batch."""
        places = {
            number: (op.namespace, op.key)
            for number, op in enumerate(ops)
            if isinstance(op, GetOp) and bool(op.refresh_ttl) == renew
        }
        found = self._memories.get(places.values(), renew=renew, expired=self._shows_expired)
        return {n: Item(**_fields(m)) for n, m in zip(places, found, strict=True) if m}

    def _search(self, op: SearchOp, near: Vector | None) -> list[SearchItem]:
        found = self._memories.search(
            op.namespace_prefix,
            where=_filters.value_test(op.filter) if op.filter else None,
            near=near,
            metric=str((self.index_config or {}).get("distance_type", "cosine")),
            renew=op.refresh_ttl,
            expired=self._shows_expired,
            **_page(op),
        )
        return [SearchItem(**_fields(memory), score=memory.score) for memory in found]

    def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        prefix = next((path for kind, path in conditions if kind == "prefix"), ())
        return self._memories.namespaces(
            [*takewhile(lambda label: label != "*", prefix)],
            where=lambda namespace: all(_filters.matches(namespace, c) for c in conditions),
            depth=op.max_depth,
            expired=self._shows_expired,
            **_page(op),
        )

    def _texts(self, op: PutOp) -> list[str]:
        """What is to be embedded of an item."""
        if not self.index_config or op.value is None or op.index is False:
            return []
        fields = (self.index_config.get("fields") or ["$"]) if op.index is None else op.index
        paths = [fields] if isinstance(fields, str) else fields
        value = codec.to_jsonable(op.value)
        return [text for path in paths for text in get_text_at_path(value, path)]

    def _check_vectors(self, vectors: Sequence[Vector]) -> None:
        dims = (self.index_config or {}).get("dims")
        if wrong := [len(vector) for vector in vectors if dims not in (None, len(vector))]:
            raise InvalidValueError(
                f"The model gave a vector of {wrong[0]} numbers; dims is {dims}."
            )

    @property
    def _shows_expired(self) -> bool:
        return not (self.ttl_config or {}).get("omit_expired")


def _page(op: SearchOp | ListNamespacesOp) -> dict[str, Any]:
    """The limit and the offset. As in SQL, None stands for no limit and for no offset."""
    return {"limit": sys.maxsize if op.limit is None else op.limit, "offset": op.offset or 0}


def _change(op: PutOp, vectors: Sequence[Vector]) -> NewMemory:
    value = None if op.value is None else dict(op.value)
    ttl = None if op.ttl is None else timedelta(minutes=float(op.ttl))
    return NewMemory(op.namespace, op.key, value, vectors, ttl)


def _fields(memory: Memory) -> dict[str, Any]:
    names = ("namespace", "key", "value", "created_at", "updated_at")
    return {name: getattr(memory, name) for name in names}
