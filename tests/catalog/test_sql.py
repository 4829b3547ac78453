import asyncio
import os
import threading
from datetime import UTC, datetime, timedelta

import pytest

import s3store
from s3store import ModelCall, Plan, ToolCall
from s3store.collections.tables import TABLES
from tests.upkeep.conftest import World

pytest.importorskip("duckdb")

FAILURES = """select tool_name, count(*) from tool_calls where error is not null
    group by all order by all"""


def call(archive, run_id, *errors, **fields):
    calls = [ToolCall(tool_name="look", error=error, **fields) for error in errors]
    archive.runs.upsert(run_id, state="COMPLETE", conversation_id="c", tool_calls=calls)


@pytest.fixture
def world():
    world = World()
    for name in ("ann", "ann b", "bob"):
        call(scope := world.archive.scope(name), "r", "no", None, duration=1.5)
        scope.conversations.append("c", {"role": "user", "content": f"I am {name}"})
    call(world.archive.scope("ann", "work"), "r", "no")
    return world


@pytest.mark.parametrize("indexed", [False, True])
def test_a_reader_sees_its_scope_and_those_inside_it(world, indexed):
    if indexed:
        world.archive.index()
    reader = world.open(read_only=True)
    assert reader.sql(FAILURES).fetchall() == [("look", 4)]
    result = reader.scope("ann").sql("select scope, count(*) from tool_calls group by 1 order by 1")
    assert result.fetchall() == [(["ann"], 2), (["ann", "work"], 1)]
    assert result.scanned is not indexed
    joined = reader.sql(
        """select m.text, count(*) from runs r, tool_calls t, messages m
        where (t.scope, t.run_id) = (r.scope, r.id) and m.scope = r.scope
            and m.conversation_id = r.conversation_id and t.time > now() - interval 1 day
            and m.role in ('user', 'text') and r.scope[1] = $name group by all""",
        {"name": "bob"},
    )
    assert joined.fetchall() == [("I am bob", 2)]


def test_it_is_fresh_unless_it_is_told_not_to_be(world):
    before = world.archive.sql(FAILURES, fresh=False)  # With no catalog it has to be.
    assert before.fetchall() == [("look", 4)]
    world.archive.index()
    world.wait(1)
    call(world.archive, "new", "no", "no")
    world.archive.scope("bob").runs.delete("r")
    fresh, stale = world.archive.sql(FAILURES), world.archive.sql(FAILURES, fresh=False)
    assert (fresh.fetchall(), stale.fetchall()) == ([("look", 5)], [("look", 4)])
    assert fresh.as_of - stale.as_of > timedelta(hours=23)
    world.archive.scope("ann").erase()
    assert world.archive.sql(FAILURES, fresh=False).fetchall() == [("look", 2)]


@pytest.mark.parametrize("table", TABLES)
def test_each_table_is_right_without_a_catalog_and_after_its_last_pass(table):
    archive = World().archive

    def write(id):
        archive.conversations.append(id, "Hello")
        archive.artifacts.put(id, "a.md", "A")
        archive.outputs.save("o", "O", conversation_id=id)
        archive.workspaces.open(id).write("a.py", "A")
        archive.plans.save(Plan(id=id))
        archive.runs.upsert(id, tool_calls=[ToolCall(tool_name="look")], model_calls=[ModelCall()])

    def count():
        return archive.sql(f"select count(*) from {table}").fetchone()[0]

    write("a")
    assert count() == 1
    archive.index()
    write("b")
    assert count() == 2
    for collection in (archive.conversations, archive.plans, archive.runs):
        collection.delete("a")
    assert count() == 1


def test_only_the_columns_that_are_used_are_fetched(world):
    call(world.archive, "large", *["no"] * 20, output=os.urandom(10_000).hex())
    for n in range(20):
        call(world.archive, f"r{n}", None, output=os.urandom(10_000).hex())
        world.archive.conversations.append("long", os.urandom(10_000).hex())
    world.archive.index()
    reader = world.open()
    assert reader.sql(FAILURES, fresh=False).fetchall() == [("look", 24)]
    stats = reader.stats()
    assert stats.bytes_received < 10_000 and stats.reads <= 4 and not stats.lists
    assert reader.sql("select sum(length(output)) from tool_calls").fetchone()[0] > 800_000


def test_without_a_catalog_only_the_records_of_its_tables_are_read_and_once(world):
    def heads(query):
        keys = []
        world.open(lambda method, key: method == "get" and keys.append(key)).sql(query)
        return sorted(key.split("/")[-2] for key in keys if "catalogs/" not in key)

    assert heads("from runs, tool_calls") == ["runs"] * 4
    assert heads("from runs, outputs, messages") == ["conversations"] * 3 + ["runs"] * 4


def test_results_are_plain_values_and_go_to_arrow_and_pandas(world):
    result = world.archive.sql(
        "select sum(position) as n, max(time) - max(time) as gap, max(time) as last from tool_calls"
    )
    [(n, gap, last)] = result
    assert (type(n), gap, result.columns, len(result)) == (
        int,
        timedelta(0),
        ["n", "gap", "last"],
        1,
    )
    assert abs(last - datetime.now(UTC)) < timedelta(hours=1)
    assert result.arrow()["n"].to_pylist() == [3]
    assert world.archive.sql("from plans").fetchone() is None
    pytest.importorskip("pandas")
    assert result.df()["n"].dtype == "int64"


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("selec 1", 'syntax error at or near "selec"'),
        ("select tool from tool_calls", 'Candidate bindings: "tool_name"'),
        ("select error::int from tool_calls", "Could not convert string 'no'"),
        ("select ?", "parameter"),
        ("delete from runs", "Can only delete from base table"),
        ("from world", "world does not exist"),
        ("from read_text('pyproject.toml')", "disabled by configuration"),
        ("install httpfs", "disabled by configuration"),
        ("set autoinstall_known_extensions = true", "locked"),
        (" ", "SELECT"),
        ("select '\ud800'", ""),
        (None, "must be text"),
    ],
)
def test_a_bad_query_gets_a_short_message(world, query, words):
    with pytest.raises(s3store.InvalidValueError) as refusal:
        world.archive.sql(query)
    assert words in str(refusal.value) and "\n" not in str(refusal.value)


def test_a_damaged_catalog_costs_only_time(world):
    world.archive.index()
    world.damage("objects/catalogs/")
    assert world.open().sql(FAILURES, fresh=False).fetchall() == [("look", 4)]


def test_a_part_that_is_replaced_during_a_query_is_read_afresh(world):
    world.archive.index()

    def rebuild():
        world.archive.index(rebuild=True)
        world.archive.close()

    racing = world.racing("read", "objects/catalogs/", rebuild, skip=1)
    assert racing.sql(FAILURES, fresh=False).fetchall() == [("look", 4)]


def test_damage_and_refusals_are_not_taken_for_a_bad_query(world):
    key, damaged = world.damage("bob/heads/runs/"), []
    with pytest.raises(s3store.CorruptError):
        world.open().sql(FAILURES)
    assert world.open().sql(FAILURES, on_damage=damaged.append).fetchall() == [("look", 3)]
    assert [damage.key for damage in damaged] == [key]

    def refuse(method, key):
        if "heads/runs/" in key:
            raise s3store.AccessDeniedError("No.")

    with pytest.raises(s3store.AccessDeniedError):
        world.open(refuse).sql(FAILURES)


async def test_a_cancellation_stops_an_endless_query(world):
    async def until(is_running):
        async with asyncio.timeout(30):
            while any("s3store-sql" in t.name for t in threading.enumerate()) is not is_running:
                await asyncio.sleep(0.01)

    task = asyncio.create_task(world.archive.aio.sql("select sum(range) from range(1e11::bigint)"))
    await until(is_running=True)
    task.cancel()
    await until(is_running=False)
    assert task.cancelled()


async def test_the_async_twin_reads_langgraphs_messages_once_each():
    graphs = pytest.importorskip("langgraph.graph")
    from s3store.integrations.langgraph import LangGraphSaver

    archive, graph = s3store.open("memory://"), graphs.StateGraph(graphs.MessagesState)
    graph.add_node("say", lambda state: {"messages": [("ai", "Grüezi")]}).set_entry_point("say")
    agent = graph.compile(LangGraphSaver(archive))
    for text in ("one", "two"):
        await agent.ainvoke({"messages": [text]}, {"configurable": {"thread_id": "t"}})
    result = await archive.aio.sql("select role, text from messages order by position")
    assert result.fetchall() == [
        ("user", "one"),
        ("assistant", "Grüezi"),
        ("user", "two"),
        ("assistant", "Grüezi"),
    ]
