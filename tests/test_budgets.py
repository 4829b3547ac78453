"""Requests and trips, counted at the wire. Checkpoints and retention have theirs beside them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest

import s3store
from s3store import NewMessage, Run, ToolCall
from tests.support.prose import prose
from tests.support.stored import earlier


@pytest.fixture
def writer(s3_options):
    """Fills the archive, past the proxy."""
    with s3store.open(**s3_options) as archive:
        yield archive


@pytest.fixture
def cold(wire):
    """Opens an archive that has checked the server, and cached nothing."""

    def open():
        archive = s3store.open(**wire.options)
        archive._engine.prepare_to_write()
        return archive

    return open


@pytest.fixture
def budget(wire):
    @contextmanager
    def within(*, requests=None, trips=None, received=None):
        with wire.measure(quiet=0.3 if trips else 0) as cost:
            yield
        # No write waits for the deletes of what it dropped.
        waited = [request.trip for request in cost.log if "delete" not in request.query]
        assert requests is None or cost.requests <= requests, cost
        assert trips is None or max(waited) - min(waited) + 1 <= trips, cost
        assert received is None or cost.received < received, cost

    return within


def in_parallel(job, count):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(job, range(count)))


def test_opening_is_free_and_the_server_check_is_one_trip(wire, writer, budget):
    writer.conversations.append("c", 1)
    with budget(requests=0):
        archive = s3store.open(**wire.options).scope("acme", "ann@example.com")
    with budget(requests=2, trips=1):
        archive._engine.prepare_to_write()


WRITES = {
    "append": lambda a: a.conversations.append("c", prose(0), parts=[1, 2, 3]),
    "append with an id": lambda a: a.conversations.append("c", prose(0), id=str(a.stats())),
    "save a run": lambda a: a.runs.update("r", data=[*map(prose, range(200)), str(a.stats())]),
    "tool call": lambda a: a.runs.add_tool_call("r", ToolCall(tool_name="t")),
    "set a key": lambda a: a.stores.open("s").update(k=1),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_one_request(writer, cold, budget, name):
    texts = [*map(prose, range(200))]
    writer.conversations.extend("c", texts)
    writer.runs.save(Run(id="r", data=texts))
    writer.stores.open("s").update({f"k{n}": text for n, text in enumerate(texts)})
    archive = cold()
    with budget(trips=3):
        WRITES[name](archive)
    with budget(requests=1):
        WRITES[name](archive)


def test_a_fold_reads_its_own_keys_together_and_no_others(writer, cold, budget):
    metadata = {f"k{n}": prose(n, 4000) for n in range(1000)}
    writer.conversations.create("c", metadata=metadata)
    chats, keys = cold().conversations, ["k0", "k250", "k500", "k750"]
    with budget(trips=4, received=500_000):
        chats.extend("c", ["Hello"], fold=dict.fromkeys(keys, lambda old, added: old[:5]))
    assert chats.get("c").metadata == metadata | {key: metadata[key][:5] for key in keys}


def test_a_fold_that_changes_nothing_uploads_nothing_again(wire, writer, cold):
    writer.conversations.create("c", metadata={"summary": prose(0, 200_000)})
    chats = cold().conversations
    with wire.measure() as cost:
        chats.extend("c", ["Hello"], fold={"summary": lambda old, added: old})
    assert 0 < cost.sent < 5000, cost


@pytest.mark.slow
@pytest.mark.parametrize("size", [100, 1000, 4096])
def test_sealing_and_merging_add_at_most_five_percent(size):
    archive, count = s3store.open("memory://"), 3000
    for n in range(count):
        archive.conversations.append("c", prose(n, size), id=n)
    archive.close()
    assert archive.stats().requests <= 1.05 * count


def test_a_run_in_a_new_state(writer, cold, budget):
    writer.runs.save(Run(id="r", data=prose(0, 300_000)))
    archive = cold()
    with budget(trips=3):
        archive.runs.save(Run(id="new"))
    with budget(trips=3):
        run = archive.runs.save(Run(id="r", version=1, state="IN_PROGRESS", data=prose(0, 300_000)))
    archive.close()
    with budget(trips=2):
        archive.runs.save(run.model_copy(update={"state": "COMPLETE"}))


@pytest.mark.slow
def test_artifacts(writer, cold, budget):
    in_parallel(lambda n: writer.artifacts.put("c", f"n{n}", "x", metadata={"m": prose(n)}), 199)
    writer.artifacts.put("small", "n", "x")
    archive = cold()
    with budget(trips=3):
        archive.artifacts.put("small", "m", "x")
    with budget(trips=2):
        archive.artifacts.put("small", "m", bytes(10 * 2**20))
    archive.close()
    with budget(trips=1):
        archive.artifacts.get("small", "m")
    for conversation, name, trips in ("small", "n", 2), ("c", "n0", 3):
        archive = cold()
        with budget(trips=trips):
            archive.artifacts.get(conversation, name)
    archive = cold()
    with budget(trips=2):
        assert len(archive.artifacts.list("c")) == 199


@pytest.mark.parametrize(("count", "requests"), [(50, 1), (1000, 12), (100_000, 40)])
@pytest.mark.slow
def test_resuming_a_conversation(writer, cold, budget, count, requests):
    step = 1 if count < 100 else 8 if count < 10_000 else 120  # Sealed as single appends would be.
    for start in range(0, count, step):
        numbers = range(start, min(start + step, count))
        writer.conversations.extend("c", [NewMessage(prose(n, 1024)) for n in numbers])
    archive = cold()
    with budget(trips=2, received=10**6):
        assert archive.conversations.messages("c", last=20)[-1].data == prose(count - 1, 1024)
    with budget(requests=1):
        archive.conversations.messages("c", last=20)
    archive = cold()
    with budget(requests=requests, trips=2):
        assert len(archive.conversations.messages("c")) == count


def test_the_end_of_one_large_commit_is_cheap(writer, cold, budget):
    writer.conversations.extend("c", [prose(n, 4000) for n in range(5000)])
    archive = cold()
    with budget(trips=2, received=10**6):
        assert len(archive.conversations.messages("c", last=20)) == 20


@pytest.mark.slow
@pytest.mark.parametrize("owner", [{}, {"conversation_id": "c"}], ids=["free", "owned"])
def test_a_hundred_lines_of_fifty_megabytes(writer, cold, budget, owner):
    text = prose(0, 50 * 10**6)
    writer.outputs.save("o", text, **owner)
    archive = cold()
    with budget(trips=3, received=2 * 10**6):
        lines = archive.outputs.read("o", offset=700_000, limit=100, **owner)
    assert lines == "\n".join(text.split("\n", 700_100)[700_000:700_100]) + "\n"
    archive = cold()
    with budget(trips=3, received=10**6):
        piece = archive.outputs.read_bytes("o", start=30 * 10**6, **owner)
    assert piece.text.encode() == text.encode()[piece.start : piece.next]


@pytest.mark.slow
def test_saving_and_expiring_outputs(writer, cold, budget):
    archive = cold()
    with earlier(archive, hours=3), earlier(writer, hours=3):
        with budget(requests=1):
            archive.outputs.truncate("line\n" * 1000)
        with budget(requests=2):
            archive.outputs.save("o", "text")
        in_parallel(lambda n: writer.outputs.save(None, "text"), 999)
    assert sum(1 for _ in writer.outputs.iter()) == 1001
    with budget(requests=4):
        assert archive.outputs.cleanup(timedelta(hours=2)) == 1001
    assert writer.outputs.list().items == []


def test_a_page_of_runs_costs_the_page(writer, cold, budget):
    in_parallel(lambda n: writer.runs.save(Run(id=n, state="FAILED" if n % 3 else "COMPLETE")), 90)
    writer.runs.save(Run(id="large", state="FAILED", data=prose(0, 300_000)))
    archive = cold()
    with budget(requests=12, trips=3):
        page = archive.runs.list(state="FAILED", limit=10)
    with budget(requests=11, trips=2):
        assert len(archive.runs.list(state="FAILED", limit=10, cursor=page.cursor)) == 10


def test_a_page_of_conversations_costs_the_listing_and_the_page(minio_options, minio_wire):
    writer = s3store.open(**minio_options)
    in_parallel(lambda n: writer.conversations.append(n, n), 980)
    for n in range(980, 1001):
        writer.conversations.append(n, n)
    chats, cursor = s3store.open(**minio_wire.options).conversations, None
    for newest in 1000, 990:
        with minio_wire.measure(quiet=0) as cost:
            page = chats.list(limit=10, cursor=cursor)
        assert [c.id for c in page] == [str(newest - n) for n in range(10)]
        assert cost.requests <= 2 + 10, cost
        cursor = page.cursor
    assert len({c.id for c in chats.iter()}) == 1001


@pytest.mark.slow
@pytest.mark.parametrize("lock", [False, True])
def test_a_transaction_on_a_hundred_thousand_keys(cold, budget, lock):
    store = cold().stores.open("s")
    store.update({f"key{n}": n for n in range(100_000)})
    with budget(requests=1):
        store["key5"] = 0
    with budget(requests=2 + lock), store.transaction(lock=lock):
        for n in range(0, 100_000, 500):
            store[f"key{n}"] += 1
    with budget(requests=1):
        assert len(store.items()) == 100_000


def test_the_end_of_a_conversation_of_large_messages_is_cheap():
    url = "memory://large-messages"
    chats = s3store.open(url).conversations
    for n in range(120):
        chats.append("c", prose(n, 100_000))
    whole, end = s3store.open(url), s3store.open(url)
    assert end.conversations.messages("c", last=20) == whole.conversations.messages("c")[-20:]
    assert end.stats().bytes_received < whole.stats().bytes_received / 2
