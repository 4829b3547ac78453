import copy
import math
import pickle
import shutil
import sys
import time
import tracemalloc
from datetime import UTC, datetime

import boto3
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import s3store
from s3store import (
    AccessDeniedError,
    ConfigError,
    InvalidNameError,
    InvalidValueError,
    Plan,
    Run,
    ToolCall,
    UnavailableError,
)
from tests.strategies import exact, nested, values
from tests.support.prose import prose
from tests.support.proxy import Reply
from tests.support.stored import keys

IDS = ["../x", "a/b", "ann@example.com", "Ärger", "A", "a", "..", "con", "\0", "é" * 256, "\ud83d"]


def round_trips(options, value):
    """The value as a cold reader gets it back from every place that takes one."""
    archive = s3store.open(**options)
    archive.conversations.replace("c", [s3store.NewMessage(value, [value])], metadata={"k": value})
    archive.plans.save(Plan(id="p", data=value))
    archive.runs.save(Run(id="r", data=[value is None, prose(0)]))
    archive.runs.update("r", data=value, tool_calls=[ToolCall(tool_name="t", output=value)])
    archive.checkpoints.save("t", "k", value)
    cold = s3store.open(**options)
    conversation, [message] = cold.conversations.read("c")
    return [
        *(message.data, message.parts[0], conversation.metadata["k"]),
        *(cold.plans.get("p").data, cold.checkpoints.get("t").state),
        *(cold.runs.get("r").data, cold.runs.tool_calls("r")[0].output),
    ]


def test_values_that_hurt_come_back_equal(options):
    value = {
        "numbers": [math.nan, math.inf, 2**64 + 1, -0.0],
        "text": ["\ud83d", "\0", "\r\n", "$tuple"],
        "types": [b"\xff\xfe", b"abc", datetime(2027, 1, 2, tzinfo=UTC), {1: "a", "1": "b"}],
    }
    assert [*map(exact, round_trips(options, value))] == [exact(value)] * 7


def test_nesting_is_kept_to_the_limit_and_refused_past_it(tmp_path):
    assert round_trips({"url": tmp_path / "a"}, nested(199)) == [nested(199)] * 7
    with pytest.raises(InvalidValueError, match="nested"):
        round_trips({"url": tmp_path / "b"}, nested(300))


@settings(max_examples=60)
@given(st.lists(values, min_size=1, max_size=5))
def test_any_values_come_back_through_a_runs_deltas(saves):
    runs = s3store.open("memory://", cache_bytes=1).runs
    padding = prose(0, 5000)  # Makes patches worth their while.
    runs.save(Run(id="r", data=[padding]))
    for value in saves:
        runs.update("r", data=[padding, value])
    assert [exact(run.data[1]) for run in list(runs.history("r"))[1:]] == [*map(exact, saves)]


def test_any_ids_work_and_stay_apart(archive):
    for id in IDS:
        archive.conversations.append(id, id, id=id)
        archive.runs.save(Run(id=id, conversation_id=id))
        archive.outputs.save(id, id)
        archive.scope(id).stores.open(id)[id] = id
    for id in IDS:
        assert archive.conversations.message(id, id).data == archive.outputs.get(id) == id
        assert dict(archive.scope(id).stores.open(id)) == {id: id}
    for listing in archive.conversations, archive.runs, archive.outputs:
        assert sorted(item.id for item in listing.iter()) == sorted(IDS)
    assert archive.scopes() == sorted(IDS)
    stored = keys(archive)
    assert not [key for key in stored if any(other.startswith(f"{key}/") for other in stored)]


@pytest.mark.parametrize("id", ["", "x" * 513, "é" * 257, None, 1.5, True, b"x", 10**600])
def test_bad_ids_are_refused(id):
    with pytest.raises(InvalidNameError):
        s3store.open("memory://").conversations.append(id, 1)


def test_scopes(archive):
    archive.scope("s", "a/b").conversations.append(1, "first")
    archive.scope("s/a", "b").outputs.save("o", "second")
    assert archive.scope("s").scope("a/b").conversations.messages("1")[0].data == "first"
    assert archive.conversations.list().items == archive.scope("s").outputs.list().items == []
    assert (archive.scopes(), archive.scope("s").scopes()) == (["s", "s/a"], ["a/b"])
    archive.scope("s", "a/b").conversations.delete(1)
    assert archive.scopes() == ["s/a"]


def test_the_longest_key_fits(s3_options):
    url = (s3_options["url"] + "p" * 200)[
        : len("s3:///") + len(s3_options["url"].split("/")[2]) + 200
    ]
    deepest = s3store.open(**s3_options | {"url": url}).scope(*["s" * 64] * 6)
    deepest.artifacts.put("c" * 64, "n" * 200, "x")
    assert deepest.artifacts.get("c" * 64, "n" * 200).data == b"x"
    with pytest.raises(InvalidNameError):
        deepest.scope("more")


@pytest.mark.parametrize("step", [0, -3600])
def test_the_later_save_is_the_latest_whatever_the_clock(options, monkeypatch, step):
    now = time.time()
    for n, text in enumerate(["first", "second"]):
        archive = s3store.open(**options)
        monkeypatch.setattr(archive._engine.client.bucket, "now", lambda n=n: now + n * step)
        archive.outputs.save("o", text)
        archive.conversations.append("c", text)
        archive.runs.save(Run(id="r", data=text, version=n))
    assert archive.outputs.get("o") == archive.runs.get("r").data == "second"
    assert archive.conversations.messages("c", last=1)[0].data == "second"


@pytest.mark.parametrize(("status", "error"), [(503, UnavailableError), (403, AccessDeniedError)])
def test_an_outage_is_never_empty(wire, status, error):
    archive = s3store.open(**wire.options, timeout=0.05)
    archive.conversations.append("c", 1)
    reads = [
        *(getattr(archive, name).list for name in ("conversations", "runs", "outputs", "stores")),
        lambda: archive.artifacts.list("c"),
        lambda: archive.conversations.messages("c"),
        lambda: archive.stores.open("s").get("k"),
        lambda: archive.outputs.get("o"),
        archive.scopes,
    ]
    with wire.faults(rule=lambda _: Reply(status, "AccessDenied" if status == 403 else "")):
        for read in reads:
            with pytest.raises(error):
                read()


def test_a_missing_bucket_or_url_is_a_config_error(s3_options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError):
        s3store.open()
    with pytest.raises(ConfigError):
        s3store.open(**s3_options | {"url": "s3://no-such-bucket"}).artifacts.list("c")


def test_exists(archive):
    assert not archive.exists()
    archive.scope("ann").outputs.save("o", "")
    assert archive.exists()


def test_read_only(archive, options):
    archive.outputs.save("o", "text")
    before, reader = keys(archive), s3store.open(**options, read_only=True)
    for write in (
        lambda: reader.conversations.append("c", 1),
        lambda: reader.artifacts.put("c", "n", ""),
        lambda: reader.outputs.delete("o"),
    ):
        with pytest.raises(AccessDeniedError):
            write()
    assert (reader.outputs.get("o"), keys(archive)) == ("text", before)


def test_pickling_keeps_the_place_and_no_secret(s3_options):
    keyed = boto3.client(
        "s3",
        endpoint_url=s3_options["endpoint_url"],
        aws_access_key_id="id",
        aws_secret_access_key="hush",
    )
    assert b"hush" not in pickle.dumps(s3store.open(s3_options["url"], client=keyed))
    client = boto3.client("s3", endpoint_url=s3_options["endpoint_url"], region_name="us-east-1")
    for archive in s3store.open(s3_options["url"], client=client), s3store.open("memory://"):
        user = archive.scope("ann@example.com")
        user.stores.open("s")["k"] = 1
        assert pickle.loads(pickle.dumps(user)).stores.open("s")["k"] == 1
        assert copy.deepcopy(user.stores.open("s"))["k"] == 1


def test_a_quiet_archive_moves_with_any_file_copier(tmp_path):
    with s3store.open(tmp_path / "a") as archive:
        user = archive.scope("ann")
        messages = user.conversations.extend("c", [prose(n) for n in range(200)])
        run = user.runs.save(Run(id="r"))
    shutil.copytree(tmp_path / "a/scopes/ann", tmp_path / "b")
    moved = s3store.open(tmp_path / "b")
    assert moved.runs.list().items == [run]
    added = moved.conversations.append("c", "more")
    assert moved.conversations.messages("c") == [*messages, added]


def test_a_cached_row_takes_the_memory_that_it_is_charged():
    archive = s3store.open("memory://")
    tracemalloc.start()
    try:
        archive.stores.open("s").update({f"key{n}": n for n in range(10_000)})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * archive._engine.cache.size


def test_caches_are_limited_in_bytes():
    archive = s3store.open("memory://", cache_bytes="1 MB")
    for n in range(500):
        archive.conversations.append(n, prose(n, 10_000))
    assert 0 < archive._engine.cache.size <= 10**6


@pytest.mark.parametrize("version", ["1", -1, True, 1.0])
def test_a_version_of_the_wrong_type_is_refused_before_any_request(version):
    archive = s3store.open("memory://")
    chats, runs = archive.conversations, archive.runs
    for write, *arguments in [
        (chats.append, "c", 1),
        (chats.set_data, "c", "m", 1),
        (chats.set_part, "c", "m", "p", 1),
        (chats.pop, "c"),
        (chats.update, "c", {}),
        (runs.update, "r"),
        (runs.set_value, "r", "name", 1),
        (archive.plans.save, Plan(id="p")),
        (archive.artifacts.delete, "c", "n"),
    ]:
        with pytest.raises(InvalidValueError, match="if_version"):
            write(*arguments, if_version=version)
    for read in archive.artifacts.get, archive.artifacts.info, archive.artifacts.url:
        with pytest.raises(InvalidValueError, match="version"):
            read("c", "n", version=version)
    assert archive.stats().requests == 0


@pytest.mark.parametrize(
    ("named", "call"),
    [
        ("limit", lambda a: a.conversations.list(limit=None)),
        ("limit", lambda a: a.runs.list(limit=None)),
        ("limit", lambda a: a.outputs.list(limit=None)),
        ("limit", lambda a: a.stores.open("s").page(limit=None)),
        ("offset", lambda a: a.outputs.read("o", offset=None)),
        ("max_lines", lambda a: a.outputs.truncate("text", max_lines=None)),
        ("max_bytes", lambda a: a.outputs.truncate("text", max_bytes="1")),
        ("keep_last", lambda a: a.checkpoints.prune("t", keep_last=None)),
        ("logs", lambda a: a.checkpoints.save("t", "k", 1, logs={"log": [1]})),
        ("linger", lambda a: a.checkpoints.add_writes("t", "k", {}, linger=math.inf)),
        ("tool_calls", lambda a: a.runs.update("r", tool_calls=None)),
        ("parts", lambda a: a.conversations.append("c", 1, {1: "a", "1": "b"})),
        ("wait", lambda a: a.stores.open("s").transaction(wait="soon")),
    ],
)
def test_a_bad_argument_is_named_before_any_request(named, call):
    archive = s3store.open("memory://")
    with pytest.raises(InvalidValueError, match=named):
        call(archive)
    assert archive.stats().requests == 0


def test_extreme_bounds_take_in_everything():
    archive = s3store.open("memory://")
    run, chat = archive.runs.save(Run(id="r")), archive.conversations.create("c")
    archive.stores.open("s")["k"] = 1
    assert archive.runs.list(since=datetime.min, limit=sys.maxsize).items == [run]
    assert archive.conversations.list(limit=10**30).items == [chat]
    assert archive.stores.open("s").page(limit=sys.maxsize).items == [("k", 1)]


def test_a_number_is_no_path(tmp_path):
    with (tmp_path / "file").open("wb") as file, pytest.raises(TypeError):
        s3store.open("memory://").artifacts.put_file("c", "n", file.fileno())


def test_a_session_is_no_client():
    with pytest.raises(ConfigError, match="Session"):
        s3store.open("s3://bucket", client=boto3.Session())
