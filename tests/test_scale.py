"""A record of ten times `cache_bytes` costs, for each call, what a small one does."""

import random
from contextlib import contextmanager, nullcontext
from unittest.mock import patch
from uuid import uuid4

import pytest

import s3store
from s3store import NewMessage, Plan, Run, ToolCall
from s3store.journal import compaction, frames, segments
from s3store.journal.blocks import Block

pytestmark = pytest.mark.slow

# All sizes are a sixteenth of the real ones, so that the tests are quick.
SCALE = 16
CACHE = 2 * 2**20 // SCALE
BLOCK = segments.BLOCK_WEIGHT // SCALE
ROWS, ROW = 2600, 500
assert ROWS * ROW > 9.9 * CACHE

dice = random.Random()


@pytest.fixture(autouse=True)
def scaled_down():
    dice.seed(0)
    tiers = tuple((bound // SCALE, goal // SCALE, most) for bound, goal, most in compaction.TIERS)
    weights = ("INLINE_WEIGHT", "SEGMENT_WEIGHT", "TAIL_WEIGHT", "DEAD_WEIGHT")
    smaller = {name: getattr(compaction, name) // SCALE for name in weights}
    with (
        patch.multiple(compaction, TIERS=tiers, **smaller),
        patch.multiple(segments, BLOCK_WEIGHT=BLOCK, _FETCH_WHOLE=segments._FETCH_WHOLE // SCALE),
    ):
        yield


@pytest.fixture
def archive():
    return s3store.open(f"memory://{uuid4().hex}", cache_bytes=CACHE, artifact_max_count=ROWS)


def text(size=ROW):
    return dice.randbytes(size // 2).hex()


def anywhere():
    return dice.randrange(ROWS)


def batches():
    return [range(start, start + 50) for start in range(0, ROWS, 50)]


@contextmanager
def costing(archive, requests, received, times=1):
    """The block may take so many requests and bytes, for each of the `times` that it calls."""
    archive.close()
    before = archive.stats()
    yield
    archive.close()
    after = archive.stats()
    assert (after.requests - before.requests) / times <= requests
    assert (after.bytes_received - before.bytes_received) / times <= received


def each_costs(archive, call, requests, blocks=1):
    """On average. A fraction of a request allows for seals and merges, which are frequent here."""
    call()
    with costing(archive, requests, blocks * BLOCK, times=30):
        for _ in range(30):
            call()


def stored(archive):
    return sum(usage.bytes for usage in archive.du())


@contextmanager
def rows_made():
    """Counts the sealed rows that are looked at, which stands for CPU time."""
    made, make = [], Block._rows
    with patch.object(Block, "_rows", lambda b, numbers: made.extend(numbers) or make(b, numbers)):
        yield made


def in_format_1():
    """Within this block, records are written as 0.1.0 wrote them: with no blocks and no gaps."""
    return patch.object(frames, "FORMAT", 1)


def fill_conversation(archive):
    ids = [text(32) for _ in range(ROWS)]
    for numbers in batches():
        archive.conversations.extend("c", [NewMessage(text(), id=ids[n]) for n in numbers])
    return ids


def test_a_conversation(archive, tmp_path):
    chats, ids = archive.conversations, fill_conversation(archive)
    each_costs(archive, lambda: chats.append("c", "new", id=text(32)), 1.1, blocks=0.1)
    each_costs(archive, lambda: chats.message("c", dice.choice(ids)), 2)
    each_costs(archive, lambda: chats.append("c", "again", id=dice.choice(ids)), 2.1)
    each_costs(archive, lambda: chats.set_part("c", dice.choice(ids), "p", 1), 2.1)
    each_costs(archive, lambda: chats.messages("c", after=dice.choice(ids), first=5), 3, blocks=2)
    each_costs(archive, lambda: chats.messages("c", last=5), 1)
    each_costs(archive, lambda: chats.pop("c"), 1.1)
    with costing(archive, 1, 0), pytest.raises(s3store.NotFoundError):
        chats.message("c", "absent")
    size = stored(archive)
    with costing(archive, 60, 3 * size):
        assert archive.export(tmp_path).counts["messages"] == ROWS
    each_costs(archive, lambda: chats.message("c", dice.choice(ids)), 2)


def test_lookups_in_segments_of_format_1(archive):
    with in_format_1():
        ids = fill_conversation(archive)
    chats = (reader := s3store.open(archive.url, cache_bytes=CACHE)).conversations
    each_costs(reader, lambda: chats.append("c", "new", id=text(32)), 1.1, blocks=0.1)
    one_segment = compaction.SEGMENT_WEIGHT / BLOCK
    each_costs(reader, lambda: chats.message("c", dice.choice(ids)), 2, blocks=one_segment)


def test_many_keys_in_one_write_take_one_trip(archive):
    ids, store = fill_conversation(archive), fill_store(archive)
    archive.runs.save(Run(id="r"))
    for numbers in batches():
        archive.runs.update("r", tool_calls=[call(n) for n in numbers])
    some = dice.sample(range(ROWS), 40)
    runtime = archive._engine.runtime
    for write in [
        lambda: archive.conversations.extend("c", [NewMessage(1, id=ids[n]) for n in some]),
        lambda: store.update({key(n): 1 for n in some}),
        lambda: archive.runs.update("r", tool_calls=[ToolCall(id=n, tool_name="t") for n in some]),
    ]:
        with patch.object(runtime, "map", wraps=runtime.map) as trips:
            write()
        assert 1 <= trips.call_count <= 3


def key(number):
    return f"user{number // 10}/{number}"


def fill_store(archive):
    store = archive.stores.open("s")
    for numbers in batches():
        store.update({key(n): text() for n in numbers})
    return store


def test_a_store(archive):
    store = fill_store(archive)
    each_costs(archive, lambda: store[key(anywhere())], 2)
    each_costs(archive, lambda: store.update({key(anywhere()): 1}), 2.1)
    each_costs(archive, lambda: store.scan(f"user{anywhere() // 10}/"), 12, blocks=2.5)
    size = stored(archive)
    for prefix in ("", "user"):
        with costing(archive, 4 * ROWS / 50, 2 * size):
            pages = [store.page(prefix)]
            while cursor := pages[-1].cursor:
                pages.append(store.page(prefix, cursor=cursor))
        assert sum(map(len, pages)) == ROWS


POPS = {
    "the first key": lambda store: store.pop(next(iter(store))),
    "a page of one": lambda store: store.pop(store.page(limit=1).items[0][0]),
    "the last item": lambda store: store.popitem(),
}


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("how", POPS)
def test_a_pop_costs_the_same_when_the_store_is_well_drained(archive, how, old_format):
    drained = range(ROWS * 4 // 10)
    numbers = [ROWS - 1 - n for n in drained] if how == "the last item" else drained
    with in_format_1() if old_format else nullcontext():
        store = fill_store(archive)
        for start in range(0, len(numbers), 40):
            with store.transaction():
                for number in numbers[start : start + 40]:
                    del store[key(number)]
    if old_format:  # Its segments can only be cached whole.
        store = (archive := s3store.open(archive.url, cache_bytes=8 * CACHE)).stores.open("s")
    POPS[how](store)
    with rows_made() as made:
        each_costs(archive, lambda: POPS[how](store), 2.2, blocks=0.2)
    assert len(made) < 30 * 10
    assert len(store) == len(store.keys()) == ROWS - len(drained) - 32


def test_a_queue_that_is_fed_and_drained_stays_flat(archive):
    store = fill_store(archive)
    for number in range(ROWS, ROWS + 600):
        store[key(number)] = text()
        store.pop(next(iter(store)))
    with rows_made() as made:
        each_costs(archive, lambda: store.pop(next(iter(store))), 2.2, blocks=0.2)
    assert len(made) < 30 * 10
    assert [*store] == [key(number) for number in range(631, ROWS + 600)]


def test_artifacts(archive):
    artifacts, count = archive.artifacts, ROWS // 8
    for number in range(count):
        artifacts.put("c", f"f{number}", "x", metadata={"note": text(8 * ROW)})
    each_costs(archive, lambda: artifacts.info("c", f"f{dice.randrange(count)}"), 2)
    each_costs(archive, lambda: artifacts.put("c", f"f{dice.randrange(count)}", "y"), 4.5)


def test_a_put_that_keeps_the_previous_version_writes_as_much_as_the_first(archive):
    def row_size():
        return archive.artifacts._journal("c").read(lambda view: view["artifacts"].find("f").size)

    def put():
        return archive.artifacts.put("c", "f", "x", keep_previous=True)

    for _ in range(10):
        put()
    early = row_size()
    for _ in range(300):
        put()
    each_costs(archive, put, 2.3, blocks=0.2)
    assert row_size() < early + 10
    assert put().previous_versions == (*range(1, 342),)
    assert [info.version for info in archive.artifacts.versions("c", "f")] == [*range(1, 343)]


def test_a_conversations_outputs(archive):
    outputs, count = archive.outputs, 1000
    for number in range(count):
        outputs.save(f"{number}{text(480)}", "text", conversation_id="c")
    each_costs(archive, lambda: outputs.save(text(9), "text", conversation_id="c"), 2.3)
    each_costs(archive, lambda: outputs.list(conversation_id="c", limit=5), 2)
    with costing(archive, 100, 3 * stored(archive)):
        assert sum(1 for _ in outputs.iter(conversation_id="c")) == count + 31


def call(number):
    return ToolCall(id=number, tool_name="search", output=text())


def test_a_run(archive):
    runs, saves = archive.runs, ROWS // 10
    runs.save(Run(id="r"))
    for n in range(saves):
        calls = [call(10 * n + i) for i in range(10)]
        runs.update("r", data={"step": text(2 * ROW), "plan": "p" * 4000}, tool_calls=calls)
        runs.set_value("r", n, text(4 * ROW))
    each_costs(archive, lambda: runs.update("r", error=text(8)), 1.5, blocks=0.2)
    each_costs(archive, lambda: runs.get("r"), 1, blocks=0)
    each_costs(archive, lambda: runs.get("r", version=1 + dice.randrange(saves)), 3, blocks=1.5)
    each_costs(archive, lambda: runs.add_tool_call("r", call(anywhere())), 2.5, blocks=1.5)
    each_costs(archive, lambda: runs.tool_calls("r", last=5), 1.1)
    each_costs(archive, lambda: runs.value("r", dice.randrange(saves)), 2)
    with costing(archive, 30, stored(archive)):
        assert sum(1 for _ in runs.history("r")) == saves + 32


def test_plans(archive):
    count = ROWS // 10
    for number in range(count):
        archive.plans.save(Plan(id=number, query=f"q{number}", data=text(10 * ROW)))
    each_costs(archive, lambda: archive.plans.get(dice.randrange(count)), 1)
    each_costs(archive, lambda: archive.plans.find(f"q{dice.randrange(count)}"), 2)
