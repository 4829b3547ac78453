"""`archive.search`, by scanning and through a catalog."""

import json
from datetime import UTC, datetime, timedelta, timezone
from uuid import uuid4

import pytest

import s3store
from s3store import Filename, InvalidValueError, ModelCall, NewMessage, Plan, ToolCall
from s3store.names import ROOT
from s3store.search import items, terms
from tests.support.stored import earlier, keys, lose, zero


@pytest.fixture
def archive():
    return s3store.open(f"memory://{uuid4().hex}")


def index(archive):
    pytest.importorskip("pyarrow")
    assert archive.index().ok


@pytest.fixture(params=["scan", "catalog"])
def ready(request, archive):
    """Call it after writing, for a new read-only client's `search`."""

    def prepare(*scope):
        if request.param == "catalog":
            index(archive)
        reader = s3store.open(archive.url, read_only=True).scope(*scope)
        return lambda query, **options: reader.search(query, fresh=False, **options)

    return prepare


def say(archive, id, *texts):
    messages = [NewMessage({"role": "user", "content": text}, id=text) for text in texts]
    return archive.conversations.extend(id, messages)


def said(hits):
    return [hit.item for hit in hits]


def places(hits):
    return [(hit.kind, hit.id, hit.item_kind, hit.item, hit.line) for hit in hits]


def test_each_kind_of_text_is_found_and_named(archive, ready):
    ann = archive.scope("acme", "Ann B.")
    message = ann.conversations.append("Chat 1", {"role": "user", "content": "a refund"}, id="m1")
    ann.artifacts.put("Chat 1", Filename("Büro/plan b.md"), "one\ntwo budget")
    ann.artifacts.put("Chat 1", "photo.png", b"\x89PNG pixels", "image/png")
    ann.outputs.save("log", "first\nsecond\nthird segfault\n", conversation_id="Chat 1")
    ann.outputs.save("Loose", json.dumps({"text": "paid\nunowned Müller"}))
    ann.plans.save(Plan(id="p1", query="summarise", data=[{"step": "outline"}]))
    call = ToolCall(id="call_AbC1", tool_name="get_order", input={"no": 4711}, error="timeout")
    request = ModelCall(id="g1", error="overloaded")
    ann.runs.upsert("r1", error="crashed", output="adieu", tool_calls=[call], model_calls=[request])
    ann.checkpoints.save("t1", "s1", {"messages": [{"role": "user", "content": "hi", "id": "h"}]})
    search = ready()
    for queries, place in [
        (["refund"], ("conversation", "Chat 1", "message", "m1", None)),
        (["pixels", "role", "content"], None),
        (["photo.png"], ("conversation", "Chat 1", "artifact", "photo.png", None)),
        (["segfault"], ("conversation", "Chat 1", "output", "log", 2)),
        (["unowned muller"], ("output", "Loose", "output", "Loose", 0)),
        (["summarise", "outline"], ("plan", "p1", "plan", None, None)),
        (["crashed", "adieu"], ("run", "r1", "run", None, None)),
        (["call_abc1", "order 4711", "timeout"], ("run", "r1", "tool_call", "call_AbC1", None)),
        (["overloaded"], ("run", "r1", "model_call", "g1", None)),
        (["hi"], ("thread", "t1", "message", "h", None)),
    ]:
        for query in queries:
            assert places(hits := search(query)) == ([place] if place else []), query
            assert all(hit.scope == ("acme", "Ann B.") for hit in hits)
    assert (search("refund")[0].time, search("refund")[0].snippet) == (
        message.created_at,
        "a refund",
    )
    (by_name,), (by_text,) = search('"buro/plan b.md"'), search("budget plan")
    assert (by_name.line, by_text.line, by_text.snippet) == (None, 1, "one two budget")
    assert ann.artifacts.get(by_name.id, by_name.item).filename == "Büro/plan b.md"


ARGUMENTS = json.dumps({"note": "paid\nlate", "to": "Müller"})
SHAPES = {
    "chat": {
        "role": "assistant",
        "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": ARGUMENTS}}],
    },
    "cut off": {"type": "function_call", "call_id": "c", "name": "f", "arguments": ARGUMENTS[:-2]},
    "result": {"type": "function_call_output", "call_id": "c", "output": ARGUMENTS},
    "anthropic": {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "late Müller"}],
    },
    "strands": {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": ARGUMENTS}]}}],
    },
    "adk": {"author": "a", "content": {"role": "model", "parts": [{"text": "Müller is late"}]}},
    "unknown": {"anything": [{"nested": ["late", "Müller"]}]},
    "own fields": {"role": "user", "body": "Müller is late"},
    "string": "Müller is late",
}


def test_messages_of_any_shape_are_found_through_their_escapes(archive, ready):
    for name, data in SHAPES.items():
        archive.conversations.append(name, data)
    assert {hit.id for hit in ready()("muller late")} == SHAPES.keys()


def test_a_langgraph_thread_is_found_as_it_grows(archive, ready):
    pytest.importorskip("langgraph")
    from langgraph.graph import START, MessagesState, StateGraph

    from s3store.integrations.langgraph import LangGraphSaver

    graph = StateGraph(MessagesState).add_node("bot", lambda _: {"messages": [("ai", "Noted")]})
    app = graph.add_edge(START, "bot").compile(checkpointer=LangGraphSaver(archive))
    config = {"configurable": {"thread_id": "t1"}}
    state = app.invoke({"messages": [("user", "Frau Müller")]}, config)
    search = ready()
    app.invoke({"messages": [("user", "Herr Müller")]}, config)
    first = ("thread", "t1", "message", state["messages"][0].id, None)
    assert places(search("frau muller")) == [first]
    assert [hit.snippet for hit in archive.search("muller")] == ["Herr Müller", "Frau Müller"]


def test_the_end_of_a_long_output_is_found_with_its_line(archive, ready):
    archive.outputs.save("log", "start\n" + "all is well here\n" * 200_000 + "Traceback\n")
    (hit,) = ready()("traceback start")
    assert archive.outputs.read(hit.item, offset=hit.line) == "Traceback\n"


def test_a_scope_sees_only_itself_and_those_inside_it(archive, ready):
    for scope in (), ("a",), ("a", "b"), ("ab",), ("b",):
        say(archive.scope(*scope), "c", "word")
    assert [hit.scope for hit in ready("a")("word")] == [("a", "b"), ("a",)]
    assert not ready("nobody")("word")


def test_scopes_that_share_a_hash_in_the_index_stay_apart(archive, ready):
    twins = "qxjucog", "behlsmh"
    assert len({*terms.hashed(items.scope_tag(ROOT.child(name)) for name in twins)}) == 1
    for name in twins:
        say(archive.scope(name), "c", f"word {name}")
    for name in twins:
        assert said(ready(name)("word")) == [f"word {name}"]


def test_filters_go_by_each_items_own_time_and_kind(archive, ready):
    with earlier(archive, 72):
        say(archive, "c", "word old")
    (new,) = say(archive, "c", "word new")
    archive.artifacts.put("c", "word.txt", "")
    began = datetime(1969, 1, 1, tzinfo=UTC)
    archive.runs.upsert("r", tool_calls=[ToolCall(id="t", tool_name="word", started_at=began)])
    search = ready()
    assert said(search("word")) == ["word.txt", "word new", "word old", "t"]
    assert said(search("word", since="1d")) == said(search("word", since=new.created_at))
    assert said(search("word", since=timedelta(1))) == ["word.txt", "word new"]
    assert said(search("word", until=new.created_at)) == ["word old", "t"]
    assert said(search("word", kinds="conversations")) == ["word.txt", "word new", "word old"]
    assert said(search("word", kinds=["Tool calls", "artifact"])) == ["word.txt", "t"]
    assert said(search("word", kinds=["run"])) == ["t"]
    assert not search("word", kinds=["plan"]) and not search("word", kinds=[])


def test_pages_do_not_shift_when_records_change_or_a_pass_runs(archive, ready, monkeypatch):
    with monkeypatch.context() as patch:  # All of them have one time.
        patch.setattr(archive._engine.client, "now", lambda: 1.7e9)
        texts = [f"word {n}" for n in range(300)]
        say(archive, "c", *texts)
    page = ready()("word", limit=70)
    seen = said(page)
    while page.cursor:
        archive.conversations.pop("c", seen[-1])
        say(archive, "c", f"word new {len(seen)}")
        seen += said(page := ready()("word", limit=70, cursor=page.cursor))
    assert seen == texts[::-1]


def test_odd_ids_and_times_survive_the_index_and_a_cursor(archive, ready):
    ids = ["half\ud800", "a~b %41", "中文"]
    for id in ids:
        archive.outputs.save(id, "word \udfff", conversation_id=id)
    for year in 1, 9999:
        call = ToolCall(id=str(year), tool_name="word", started_at=datetime(year, 6, 1, tzinfo=UTC))
        archive.runs.upsert("r", tool_calls=[call])
    search = ready()
    seen = said(page := search("word", limit=1))
    while page.cursor:
        seen += said(page := search("word", limit=1, cursor=page.cursor))
    assert seen == ["9999", *ids[::-1], "1"]


def test_fresh_false_skips_later_writes_but_never_shows_what_is_gone(archive):
    say(archive, "kept", "word 1", "word 2", "word 3")
    say(archive, "deleted", "word 4")
    say(archive.scope("erased"), "c", "word 5")
    assert archive.search("word", fresh=False).scanned
    before = datetime.now(UTC)
    index(archive)
    (later,) = say(archive, "kept", "word 6")
    archive.conversations.pop("kept", "word 1")
    archive.conversations.append("kept", "edited", id="word 2")
    archive.conversations.delete("deleted")
    archive.scope("erased").erase()
    stale, fresh = archive.search("word", fresh=False), archive.search("word")
    assert said(stale) == ["word 3"] and said(fresh) == ["word 6", "word 3"]
    assert before - timedelta(seconds=5) < stale.as_of < later.created_at < fresh.as_of
    assert not stale.scanned and not fresh.scanned


def test_a_trashed_record_is_hidden_until_it_is_restored(archive, ready):
    with earlier(archive, 72):
        say(archive, "c", "word")
    search = ready()
    archive.retention.set(conversations="1d")
    assert archive.gc().counts["conversation"] == 1
    assert not search("word") and not archive.search("word")
    archive.trash.restore("conversation", "c")
    assert said(archive.search("word")) == ["word"]


@pytest.mark.parametrize("harm", [zero, lose])
@pytest.mark.parametrize("where", ["heads/catalogs/", "objects/catalogs/"])
def test_a_damaged_catalog_costs_only_time(archive, harm, where):
    say(archive, "c", "word 1")
    index(archive)
    for key in keys(archive, where):
        harm(archive, key)
    hits = s3store.open(archive.url, read_only=True).search("word", fresh=False)
    assert (said(hits), hits.damaged, hits.scanned) == (["word 1"], (), True)


def test_a_damaged_record_is_named_and_hides_nothing_else(archive, ready):
    say(archive, "a", "word 1")
    say(archive, "b", "word 2")
    archive.artifacts.put("a", "notes.md", "word")
    search = ready()
    harmed = [*keys(archive, "heads/conversations/b"), *keys(archive, "objects/conversations/a/")]
    for key in harmed:
        zero(archive, key)
    hits = search("word")
    assert (said(hits), [error.key for error in hits.damaged]) == (["word 1"], harmed)


def test_a_scan_skips_the_records_that_are_too_old_to_matter(archive, monkeypatch):
    say(archive, "old", "word")
    later = archive._engine.client.now() + 3 * 86_400
    reader = s3store.open(archive.url)
    monkeypatch.setattr(reader._engine.client, "now", lambda: later)
    assert said(reader.search("word", since=timedelta(4))) == ["word"]
    reads = reader.stats().reads
    assert not reader.search("word", since=timedelta(1))
    assert reader.stats().reads == reads + 1  # It looked for a catalog.


def test_a_scan_shows_progress_and_suggests_an_index(archive, caplog, monkeypatch):
    monkeypatch.setattr("s3store.search.finder._WORTH_INDEXING", 3)
    for id in "abc":
        say(archive, id, "word")
    steps = []
    archive.search("absent", progress=lambda *step: steps.append(step))
    assert steps[-3:] == [(1, 3), (2, 3), (3, 3)]
    assert "`s3store index`" in caplog.text


def test_a_query_without_words_takes_no_request(archive):
    assert not any(archive.search(query) for query in ("", " ?! ", '""'))
    assert archive.stats().requests == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"query": None}, "A query is a string"),
        ({"kinds": ["mesage"]}, "'mesage' is not a kind. Use one of artifact, conversation, "),
        ({"since": "7"}, "needs a unit"),
        ({"limit": 0}, "limit must be"),
        ({"cursor": "12"}, "not a cursor"),
    ],
)
def test_bad_arguments_are_named(archive, arguments, message):
    with pytest.raises(InvalidValueError, match=message):
        archive.search(**{"query": "word"} | arguments)


async def test_the_async_twin(archive):
    say(archive, "c", "order 4711")
    assert said(await archive.aio.search(4711)) == ["order 4711"]


def test_calls_with_the_most_extreme_times_are_found():
    archive = s3store.open("memory://")
    times = datetime.min.replace(tzinfo=timezone(timedelta(hours=5))), datetime.max
    calls = [s3store.ToolCall(tool_name="kiwi", started_at=time) for time in times]
    archive.runs.upsert("r", tool_calls=calls)
    newest = archive.search("kiwi", limit=1)
    hits = [*newest, *archive.search("kiwi", cursor=newest.cursor)]
    assert [hit.time.year for hit in hits] == [9999, 1]
