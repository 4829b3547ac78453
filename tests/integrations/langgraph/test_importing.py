import dataclasses
import operator
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict

import pytest

pytest.importorskip("langgraph.checkpoint.sqlite")

import sqlite3

from langchain_core.messages import HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.base import PutOp
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, interrupt

import s3store
from s3store.integrations.langgraph import (
    LangGraphSaver,
    LangGraphStore,
    aimport_from,
    import_from,
)
from tests.integrations.langgraph.graphs import (
    CONFIG,
    STATES,
    Scrambler,
    ask,
    echo,
    line,
    loop,
    outline,
    say,
    texts,
)
from tests.support.importing import drill, files


def turn(saver, id, text, schema=STATES["plain"]):
    config = {"configurable": {"thread_id": id}}
    return texts(line(schema, saver, echo=echo).invoke(say(text), config))[::2]


def drill_on(source, saver, schema=STATES["plain"]):
    return drill(
        source,
        import_from,
        lambda id, text: turn(saver, id, text, schema),
        lambda archive, id, text: turn(LangGraphSaver(archive), id, text, schema),
        lambda archive: archive.checkpoints,
    )


@pytest.fixture
def sqlite(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
        yield saver


def test_the_drill_from_memory(schema):
    drill_on(saver := InMemorySaver(), saver, schema)


def test_the_drill_from_a_sqlite_file(sqlite, tmp_path):
    drill_on(f"sqlite:///{tmp_path}/old.db", sqlite, STATES["delta"])


def test_the_drill_and_a_store_from_postgres_with_only_the_right_to_read(database):
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.store.postgres import PostgresStore

    with PostgresSaver.from_conn_string(database.url) as saver:
        saver.setup()
        drill_on(database.reader, saver, STATES["delta"])
        (store := PostgresStore(saver.conn)).setup()
        store.batch([PutOp(("users", "ann"), f"k{n}", {"n": n}) for n in range(30)])
        report = import_from(database.reader, archive := s3store.open("memory://"))
        assert report.counts == {"memory": 1, "thread": 3}
        assert LangGraphStore(archive).get(("users", "ann"), "k0").value == {"n": 0}
        assert len(LangGraphStore(archive).search(("users",), limit=99)) == 30


def nested(saver, schema):
    return line(schema, saver, first=echo, inner=line(schema, None, again=echo, ask=ask))


async def pause_and_move(source, memory):
    schema = STATES["plain"]
    await nested(source, schema).ainvoke(say("a"), CONFIG)
    assert (await aimport_from(source, memory)).counts == {"thread": 1}
    done = await nested(LangGraphSaver(memory), schema).ainvoke(Command(resume="yes"), CONFIG)
    assert texts(done) == ["a", "re a", "re re a", "yes"]


async def test_an_interrupt_in_a_subgraph_moves_from_async_sqlite(tmp_path, memory):
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "old.db")) as source:
        await pause_and_move(source, memory)


async def test_an_interrupt_in_a_subgraph_moves_from_async_postgres(database, memory):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    async with AsyncPostgresSaver.from_conn_string(database.url) as source:
        await source.setup()
        await pause_and_move(source, memory)


async def test_a_saver_with_only_async_methods(memory):
    class OnlyAsync(BaseCheckpointSaver):
        def __init__(self, inner):
            super().__init__()
            for name in ("aget_tuple", "alist", "aput", "aput_writes", "get_next_version"):
                setattr(self, name, getattr(inner, name))

    await pause_and_move(OnlyAsync(InMemorySaver()), memory)


@pytest.mark.parametrize("name", ["plain", "delta"])
def test_history_is_the_same_after_an_answer_and_a_fork_in_the_source(name, sqlite, memory):
    old, new = nested(sqlite, STATES[name]), nested(LangGraphSaver(memory), STATES[name])
    old.invoke(say("a"), CONFIG)
    import_from(sqlite, memory)
    old.invoke(Command(resume="yes"), CONFIG)
    old.update_state([*old.get_state_history(CONFIG)][1].config, say("fork"))
    assert import_from(sqlite, memory).counts == {"thread": 1}
    assert outline(new) == outline(old)
    assert [*LangGraphSaver(memory).list(CONFIG)] == [*sqlite.list(CONFIG)]
    saved = memory.checkpoints.get("t")
    assert saved.created_at == datetime.fromisoformat(sqlite.get(CONFIG)["ts"])


@pytest.mark.parametrize("from_sql", [True, False])
def test_parallel_writes_to_a_delta_channel_keep_their_order(from_sql, sqlite, memory):
    channel = DeltaChannel(lambda old, batches: sum(batches, old))
    builder = StateGraph(TypedDict("State", {"log": Annotated[list, channel]}))
    for name in "abcdef":
        # Only a database tells the paths by which a task that finishes later is ordered.
        asks = from_sql and name == "c"
        builder.add_node(name, lambda _, n=name, a=asks: {"log": [interrupt("?") if a else n]})
        builder.add_edge(START, name)
    builder.compile(source := sqlite if from_sql else InMemorySaver()).invoke({"log": []}, CONFIG)
    import_from(source, memory)
    new = builder.compile(LangGraphSaver(memory))
    if from_sql:
        new.invoke(Command(resume="c"), CONFIG)
    assert new.get_state(CONFIG).values["log"] == [*"abcdef"]


@dataclasses.dataclass
class Order:
    rows: int


def test_objects_keep_a_class_that_the_import_cannot_load(sqlite, memory, tmp_path, monkeypatch):
    class State(TypedDict):
        orders: Annotated[list, operator.add]

    line(State, sqlite, add=lambda _: {"orders": [Order(2)]}).invoke({"orders": []}, CONFIG)
    with monkeypatch.context() as patch:
        patch.delattr(sys.modules[__name__], "Order")
        assert import_from(tmp_path / "old.db", memory).ok
    assert LangGraphSaver(memory).get(CONFIG)["channel_values"]["orders"] == [Order(2)]


def test_what_was_encrypted_stays_so(memory):
    serde = EncryptedSerializer(Scrambler())
    turn(source := InMemorySaver(serde=serde), "t", "secret")
    assert import_from(source, memory).ok and import_from(source, memory).unchanged == 1
    assert "secret" not in repr(memory.checkpoints.get("t").state)
    assert turn(LangGraphSaver(memory, serde=serde), "t", "more") == ["secret", "more"]


def test_a_damaged_or_absent_thread_is_named_and_the_rest_go_on(sqlite, memory):
    for id in ("bad", "good"):
        turn(sqlite, id, "a")
    sqlite.conn.execute("UPDATE writes SET type = 'junk' WHERE thread_id = 'bad'")
    report = import_from(sqlite, memory, threads=["bad", "good", "typo"])
    assert [failure.id for failure in report.failures] == ["bad", "typo"]
    assert "junk" in report.failures[0].reason
    assert [thread.id for thread in memory.checkpoints.iter()] == ["good"]


def test_what_gc_pruned_does_not_come_back(sqlite, memory):
    turn(sqlite, "t", "a")
    memory.retention.set(keep_checkpoints=1)
    assert import_from(sqlite, memory).expiring == memory.gc().counts == {"checkpoints": 1}
    turn(sqlite, "t", "b")
    assert import_from(sqlite, memory).failures == []
    assert memory.checkpoints.thread("t").checkpoint_count == 1 + 3


def test_a_delta_branch_from_what_was_pruned_here_is_refused(sqlite, memory):
    for text in "abcd":
        turn(sqlite, "t", text, STATES["delta"])
    import_from(sqlite, memory)
    memory.retention.set(keep_checkpoints=1)
    memory.gc()
    graph = line(STATES["delta"], sqlite, echo=echo)
    graph.invoke(say("fork"), [*graph.get_state_history(CONFIG)][-3].config)
    assert "pruned here" in import_from(sqlite, memory).failures[0].reason


def test_a_closed_sqlite_file_is_left_as_it_is(tmp_path, memory):
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
        turn(saver, "t", "a")
        saver.conn.execute("ALTER TABLE writes DROP COLUMN task_path")  # `setup` would add it.
    before = files(tmp_path)
    assert import_from(tmp_path / "old.db", memory).counts == {"thread": 1}
    assert files(tmp_path) == before


def test_a_thread_of_50_checkpoints_takes_at_most_5_requests(sqlite, memory):
    loop(STATES["plain"], sqlite, 49).invoke({"messages": [HumanMessage("a", id="a")]}, CONFIG)
    for table in ("checkpoints", "writes"):
        rest = ", ".join(
            row[1] for row in [*sqlite.conn.execute(f"PRAGMA table_info({table})")][1:]
        )
        for id in "uvw":
            query = f"INSERT INTO {table} SELECT ?, {rest} FROM {table} WHERE thread_id = 't'"
            sqlite.conn.execute(query, [id])
    memory.stores.open("first")["write"] = "checks the server"
    before = memory.stats().requests
    assert import_from(sqlite, memory).counts == {"thread": 4}
    assert memory.stats().requests - before <= 4 * 3 + 3  # The policy, and the erasures twice.
    assert memory.checkpoints.thread("w").checkpoint_count == 50


def test_a_store_merges_item_by_item_and_keeps_both_times(tmp_path, memory):
    ann, ours = ("users", "ann"), LangGraphStore(memory)
    with closing(sqlite3.connect(tmp_path / "old.db", isolation_level=None)) as connection:
        old = SqliteStore(connection)
        for key in ("grows", "both", "deleted"):
            old.put(ann, key, {"n": 1})
        old.put((*ann, "inner"), "only", {"n": 1})
        connection.execute("UPDATE store SET created_at = '2020-01-01', updated_at = '2021-01-01'")
        assert import_from(tmp_path / "old.db", memory).counts == {"memory": 2}
        item = ours.get(ann, "both")
        assert (item.created_at.year, item.updated_at.year) == (2020, 2021)

        ours.put(ann, "both", {"n": "here"})
        ours.put(ann, "own", {"n": "here"})
        ours.delete(ann, "deleted")
        ours.delete((*ann, "inner"), "only")
        for key in ("grows", "both", "deleted", "new"):
            old.put(ann, key, {"n": 2})
        [failure] = import_from(old, memory).failures
    assert (failure.id, "'both'" in failure.reason) == ("langgraph.users.ann", True)
    found = {item.key: item.value["n"] for item in ours.search(("users",))}
    assert found == {"grows": 2, "both": "here", "own": "here", "new": 2}


def check_deadlines(source, memory):
    """The item `read` has outlived its time to live only because reads have renewed it."""
    assert import_from(source, memory).expiring == {"memories": 1}
    memory.gc()
    found = memory.memories.open("langgraph").search()
    assert {item.key: item.ttl for item in found} == {"read": timedelta(hours=1), "kept": None}


def with_deadlines(store, sql):
    for key, ttl in {"read": 60, "over": 60, "kept": None}.items():
        store.put(("a",), key, {"n": 1}, ttl=ttl)
    sql("UPDATE store SET created_at = '2020-01-01', updated_at = '2020-01-01'")
    sql("UPDATE store SET expires_at = '2020-01-02' WHERE key = 'over'")


def test_items_keep_their_deadlines_from_sqlite(tmp_path, memory):
    with SqliteStore.from_conn_string(str(tmp_path / "old.db")) as old:
        with_deadlines(old, old.conn.execute)
    check_deadlines(tmp_path / "old.db", memory)


async def test_items_keep_their_deadlines_from_async_postgres(database, memory):
    from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

    with PostgresStore.from_conn_string(database.url) as old:
        old.setup()
        with_deadlines(old, old.conn.execute)
    async with AsyncPostgresStore.from_conn_string(database.reader) as source:
        assert (await aimport_from(source, memory)).counts == {"memory": 1}
    check_deadlines(database.reader, memory)


def test_a_store_with_vectors_is_not_imported_without_its_model(tmp_path, memory):
    index = {"dims": 1, "embed": lambda texts: [[1.0] for _ in texts]}
    with SqliteStore.from_conn_string(str(tmp_path / "old.db")) as old:
        old.put(("a",), "k", {"text": "pear"})
        old.conn.execute("CREATE TABLE store_vectors (prefix, key, embedding)")
    assert "index=" in import_from(tmp_path / "old.db", memory).failures[0].reason
    assert import_from(tmp_path / "old.db", memory, index=index).ok
    assert LangGraphStore(memory, index=index).search(("a",), query="pear")[0].score == 1


def test_a_store_is_indexed_as_its_source_was_but_not_in_a_dry_run(memory):
    seen = []

    def embed(texts):
        seen.append(texts)
        return [[float("pear" in text), 1.0] for text in texts]

    index = {"dims": 2, "embed": embed, "fields": ["text"]}
    old = LangGraphStore("memory://", index=index, ttl={"default_ttl": 60})
    for text in ("pear", "oak"):
        old.put(("trees",), text, {"text": text})
    seen.clear()
    assert import_from(old, memory, dry_run=True).ok and not seen
    assert import_from(old, memory).ok and seen == [["pear", "oak"]]
    assert LangGraphStore(memory, index=index).search(("trees",), query="pear")[0].key == "pear"
    [found] = memory.memories.open("langgraph").get([(("trees",), "oak")])
    assert found.ttl == timedelta(hours=1) and found.updated_at < datetime.now(UTC)
