"""What an import needs of LangGraph's own checkpointers beyond their interface.

`list` is the only way that the interface gives to find threads. It decodes every state, stops at
the first damaged one, and on PostgreSQL fetches the whole table at once. So ids come from SQL.
"""

import copy
from collections.abc import Callable
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import EXT_TRANSCRIPT_REF, JsonPlusSerializer

from s3store.integrations.langgraph._private import TranscriptRef

_SQLITE = {"id": "?", "writes": "writes"}
_POSTGRES = {"id": "%s", "writes": "checkpoint_writes"}


def without_revival(serde: JsonPlusSerializer) -> JsonPlusSerializer:
    """A serializer that leaves each stored object as its bytes, which are written back the same."""

    def keep(code: int, data: bytes) -> Any:
        if code == EXT_TRANSCRIPT_REF:
            return TranscriptRef(*ormsgpack.unpackb(data))
        return ormsgpack.Ext(code, data)

    serde = copy.copy(serde)
    serde._unpack_ext_hook = keep
    return serde


def selector(saver: Any) -> Callable[..., Any] | None:
    """A sync or async function from a query to its rows, if the saver is one of LangGraph's in SQL.

    In the query, `{id}` stands for a parameter and `{writes}` for the table of pending writes.
    """

    def sqlite(query: str, *parameters: str) -> list[Any]:
        with saver.cursor(transaction=False) as cursor:
            return list(cursor.execute(query.format(**_SQLITE), parameters))

    async def async_sqlite(query: str, *parameters: str) -> list[Any]:
        await saver.setup()  # As each of its reads does.
        async with saver.lock:
            return list(await saver.conn.execute_fetchall(query.format(**_SQLITE), parameters))

    def postgres(query: str, *parameters: str) -> list[Any]:
        with saver._cursor() as cursor:
            cursor.execute(query.format(**_POSTGRES), parameters)
            return [(*row.values(),) for row in cursor.fetchall()]

    async def async_postgres(query: str, *parameters: str) -> list[Any]:
        async with saver._cursor() as cursor:
            await cursor.execute(query.format(**_POSTGRES), parameters)
            return [(*row.values(),) for row in await cursor.fetchall()]

    known: dict[str, Callable[..., Any]] = {
        "SqliteSaver": sqlite,
        "AsyncSqliteSaver": async_sqlite,
        "PostgresSaver": postgres,
        "AsyncPostgresSaver": async_postgres,
    }
    # By name, since each is in a package of its own that may not be installed.
    theirs = (kind for kind in type(saver).__mro__ if kind.__module__.startswith("langgraph."))
    return next((known[kind.__name__] for kind in theirs if kind.__name__ in known), None)
