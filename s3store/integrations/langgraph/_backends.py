"""Reading any checkpointer or store, and querying the tables of LangGraph's own SQL ones.

The interface can find threads only through `list`. That decodes every state, stops at the first
damaged one, and on PostgreSQL fetches the whole table at once. So ids come from SQL where possible,
as do the paths of tasks and the deadlines of items, which the interface leaves out.
"""

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import EXT_TRANSCRIPT_REF, JsonPlusSerializer

from s3store.importing import Job
from s3store.integrations.langgraph._private import TranscriptRef

_SQLITE = {"id": "?", "writes": "writes"}
_POSTGRES = {"id": "%s", "writes": "checkpoint_writes"}


def call(job: Job, source: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Call the sync method, or the async one if the source has only that or belongs to a loop.

    Of a listing of checkpoints, it returns only each one's thread, namespace and id.
    """

    def invoke(name: str) -> Any:
        result = getattr(source, name)(*args, **kwargs)
        if isinstance(result, AsyncIterator):
            return job.wait(_places_in(result))
        if isinstance(result, Iterator):
            return [saved.config["configurable"] for saved in result]
        return job.wait(result)

    if hasattr(source, "loop") or hasattr(source, "_loop"):
        return invoke(f"a{method}")
    try:
        return invoke(method)
    except NotImplementedError:  # A serializer raises it too, for a type that it does not know.
        with suppress(NotImplementedError):
            return invoke(f"a{method}")
        raise


async def _places_in(listing: AsyncIterator[CheckpointTuple]) -> list[dict[str, Any]]:
    return [saved.config["configurable"] async for saved in listing]


def without_revival(serde: JsonPlusSerializer) -> JsonPlusSerializer:
    """A serializer that leaves each stored object as its bytes, which are written back the same."""

    def keep(code: int, data: bytes) -> Any:
        if code == EXT_TRANSCRIPT_REF:
            return TranscriptRef(*ormsgpack.unpackb(data))
        return ormsgpack.Ext(code, data)

    serde = copy.copy(serde)
    serde._unpack_ext_hook = keep
    return serde


def selector(backend: Any) -> Callable[..., Any] | None:
    """A sync or async function from a query to its rows, for one of LangGraph's SQL backends.

    In the query, `{id}` stands for a parameter and `{writes}` for the table of pending writes.
    """

    def sqlite(query: str, *parameters: str) -> list[Any]:
        opened = backend._cursor if hasattr(backend, "batch") else backend.cursor
        with opened(transaction=False) as cursor:
            return list(cursor.execute(query.format(**_SQLITE), parameters))

    async def async_sqlite(query: str, *parameters: str) -> list[Any]:
        await backend.setup()  # As each of its reads does.
        async with backend.lock:
            return list(await backend.conn.execute_fetchall(query.format(**_SQLITE), parameters))

    def postgres(query: str, *parameters: str) -> list[Any]:
        with backend._cursor() as cursor:
            cursor.execute(query.format(**_POSTGRES), parameters)
            return [(*row.values(),) for row in cursor.fetchall()]

    async def async_postgres(query: str, *parameters: str) -> list[Any]:
        async with backend._cursor() as cursor:
            await cursor.execute(query.format(**_POSTGRES), parameters)
            return [(*row.values(),) for row in await cursor.fetchall()]

    known: dict[str, Callable[..., Any]] = {
        "Sqlite": sqlite,
        "AsyncSqlite": async_sqlite,
        "Postgres": postgres,
        "AsyncPostgres": async_postgres,
    }
    # By name, since each is in a package of its own that may not be installed.
    theirs = (kind for kind in type(backend).__mro__ if kind.__module__.startswith("langgraph."))
    names = (kind.__name__.removesuffix("Saver").removesuffix("Store") for kind in theirs)
    return next((known[name] for name in names if name in known), None)
