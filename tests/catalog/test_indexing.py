import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest

import s3store
from s3store import ModelCall, Run, ToolCall
from s3store.collections.tables import SPAN, TABLES
from s3store.errors import AccessDeniedError, ConfigError, InvalidValueError


def cost(archive, job):
    before = archive.stats()
    job()
    archive.close()
    after = archive.stats()
    return {name: getattr(after, name) - count for name, count in vars(before).items()}


def test_every_kind_of_record_has_its_rows(world, fill):
    ann = fill(world.archive.scope("Ann Lee"))
    call = ModelCall(model="small", input_tokens=7, started_at=datetime(2026, 1, 2, tzinfo=UTC))
    ann.runs.add_model_call("r", call)
    ann.checkpoints.save("chat", "k", {"messages": [{"role": "user", "content": "in a thread"}]})
    report = world.archive.index()

    assert report.counts == {"conversation": 1, "output": 1, "plan": 1, "run": 1, "thread": 2}
    assert report.ok and report.bytes == world.parts()[0].size and report.as_of
    assert world.rows("conversations", "scope", "kind", "id", "message_count", "metadata") == [
        (["Ann Lee"], "conversation", "c", 101, '{"title":"secret"}'),
        (["Ann Lee"], "thread", "chat", 1, None),
        (["Ann Lee"], "thread", "t", 0, None),
    ]
    assert ("thread", "user", "in a thread") in world.rows("messages", "kind", "role", "text")
    assert world.rows("runs", "id", "state", "input_tokens") == [("r", "COMPLETE", 7)]
    assert world.rows("tool_calls", "tool_name", "input", "step") == [("search", '"secret"', "1")]
    assert world.rows("model_calls", "model", "time") == [("small", call.started_at)]
    assert world.rows("plans", "query", "data") == [("secret", '{"steps":["secret"]}')]
    assert world.rows("artifacts", "name", "size") == [("a/b.txt", 10)]
    assert world.rows("outputs", "conversation_id", "id") == [("c", "owned"), (None, "o")]
    for table in TABLES.values():
        assert None not in world.rows(table.name, table.time)


def test_values_that_parquet_cannot_hold_do_not_stop_a_pass(world):
    world.say("c\ud800", "half \udc00 a pair", scope=["s\ud800"])
    times = datetime.min, datetime.max, datetime.max.replace(tzinfo=UTC)
    calls = [ToolCall(tool_name="t", input={1: 10**5000}, step=10**30, started_at=t) for t in times]
    world.archive.runs.save(Run(id="r", data={b"\xff", float("nan")}), tool_calls=calls)
    world.archive.artifacts.put("c", "latin.txt", b"caf\xe9")
    assert world.archive.index().ok
    assert world.texts() == ["half \ufffd a pair"]
    assert world.rows("tool_calls", "step") == [str(10**30)] * 3


def test_a_pass_costs_the_listing_the_changed_records_and_little_more(world, monkeypatch):
    monkeypatch.setattr(
        "s3store.journal.compaction.INLINE_WEIGHT", 2000
    )  # Each pass seals entries.
    for n in range(60):
        world.say(f"c{n}", "text", scope=[f"s{n % 3}"])
    world.archive.index()
    for turn in range(12):  # Some of these also merge parts, or the entries' segments.
        for n in range(turn % 5, 60, 5):
            world.say(f"c{n}", "more", scope=[f"s{n % 3}"])
        cold = world.open()
        assert cost(cold, cold.index)["requests"] <= 1 + 12 + 20
        assert len(world.parts()) < 4
    assert world.texts() == ["more"] * 144 + ["text"] * 60
    assert cold.index().unchanged == 60


def test_a_long_conversation_is_read_and_stored_again_only_at_its_end(world, noise):
    for _ in range(30):
        world.say("long", *(noise(1000) for _ in range(100)))
    world.archive.artifacts.put("long", "notes.txt", noise(500_000))
    first = world.archive.index()
    world.say("long", "one more")
    cold = world.open()
    assert cost(cold, cold.index)["bytes_received"] < first.bytes / 8
    assert sum(part.size for part in world.parts()) < first.bytes * 1.1
    assert world.rows("messages", "position") == sorted(range(3001), key=repr)


def test_a_record_larger_than_a_part_spans_several(world, small_parts):
    world.say("long", *(f"message {n}" for n in range(4 * SPAN)))
    steps = []
    assert world.archive.index(progress=lambda *step: steps.append(step)).counts == {
        "conversation": 1
    }
    assert len(world.parts()) > 1 and steps[-1] == (1, 1)
    assert len(set(world.texts())) == len(world.texts()) == 4 * SPAN


def test_agents_writes_cost_what_they_did(world):
    def work(archive, id):
        archive.conversations.append(id, "hello")
        archive.runs.save(Run(id=id))
        archive.conversations.delete(id)

    world.say("first", "hello")
    without = cost(cold := world.open(), lambda: work(cold, "a"))
    world.archive.index()
    with_one = cost(cold := world.open(), lambda: work(cold, "b"))
    assert with_one["requests"] == without["requests"]


def test_shards_of_any_number_make_one_catalog(world):
    for n in range(12):
        world.say(f"c{n}", f"text {n}")
    reports = [world.open().index(shard=(n, 3)) for n in range(3)]
    assert [report.as_of is None for report in reports] == [True, True, False]
    assert sum(report.counts["conversation"] for report in reports) == 12

    world.archive.conversations.delete("c0")
    world.say("c1", "more")
    reports += [world.open().index(shard=f"{n}/20") for n in range(20)]
    assert reports[-2].as_of == reports[2].as_of < reports[-1].as_of
    assert sum(report.removed for report in reports) == 1
    assert world.texts() == sorted(["more", *(f"text {n}" for n in range(1, 12))], key=repr)


def test_a_catalog_that_lacks_shards_is_not_taken_for_whole(world):
    for n in range(6):
        world.say(f"c{n}", "text")
    world.archive.index(shard="0/2")
    assert world.catalog(fresh=False).as_of is None and len(world.texts()) == 6


@pytest.mark.parametrize("seed", range(2))
def test_the_tables_match_the_records_whatever_passes_do(world, small_parts, seed):
    draw, chats = random.Random(seed), {}

    def change():
        scope, id = draw.choice("ab"), draw.choice("uvwxyz")
        mine, stored = world.archive.scope(scope).conversations, chats.setdefault((scope, id), {})
        action, text = draw.random(), f"text {draw.random()}"
        if action < 0.6 or not stored:
            texts = [f"{text} {n}" for n in range(draw.choice([1, 1, 70]))]
            stored |= {m.id: m.data["content"] for m in world.say(id, *texts, scope=[scope])}
        elif action < 0.75:
            stored[message := draw.choice([*stored])] = text
            mine.append(id, {"role": "user", "content": text}, id=message)
        elif action < 0.9:
            mine.pop(id, id=(message := draw.choice([*stored])))
            del stored[message]
        else:
            mine.delete(id)
            stored.clear()

    def interrupt():
        change()
        draw.choice([world.open().index, world.open().gc])()

    for _ in range(14):
        for _ in range(3):
            change()
        match draw.choice(["killed", "raced", "shard", "whole"]):
            case "killed":
                with suppress(world.Killed):
                    world.killed_after(draw.randrange(20)).index()
            case "raced":
                method = draw.choice(["put", "swap", "read"])
                assert world.racing(method, "catalogs", interrupt, draw.randrange(2)).index().ok
            case "shard":
                assert world.open().index(shard=(draw.randrange(3), 3)).ok
            case "whole":
                assert world.open().index().ok and not world.catalog().changed
        for scope in (), ("a",):
            expected = [
                t for (s, _), some in chats.items() for t in some.values() if s in (scope or s)
            ]
            assert world.texts(scope=scope, fresh=True) == sorted(expected, key=repr)
    assert world.archive.check(read_data=True).ok


def test_passes_that_run_at_once_store_each_row_once(world, small_parts):
    for n in range(40):
        world.say(f"c{n}", f"text {n}")
    with ThreadPoolExecutor() as pool:
        shards = [None, None, "0/2", "1/2"]
        assert all(pool.map(lambda shard: world.open().index(shard=shard).ok, shards))
    assert world.texts() == sorted((f"text {n}" for n in range(40)), key=repr)
    assert world.catalog().as_of and not world.catalog().changed


def test_a_killed_pass_keeps_the_parts_that_it_finished(world, small_parts):
    for n in range(60):
        world.say(f"c{n}", f"text {n}")

    def kill():
        raise world.Killed

    with pytest.raises(world.Killed):
        world.racing("put", "/part~", kill, skip=2).index()
    report = world.open().index()
    assert report.unchanged > 20 and report.unchanged + report.counts["conversation"] == 60


def test_a_damaged_record_is_reported_and_the_rest_go_on(world):
    for id in "abc":
        world.say(id, f"text {id}")
    world.archive.artifacts.put("c", "a.txt", "some text")
    keys = {world.damage("heads/conversations/a"), world.damage("artifact.a.txt")}
    for _ in range(2):
        report = world.open().index()
        assert {failure.key for failure in report.failures} == keys
        assert report.as_of and world.texts() == ["text b", "text c"]


def test_a_record_that_cannot_be_fetched_keeps_the_catalog_from_claiming_it(world):
    def refuse():
        raise AccessDeniedError("No.")

    world.say("a", "text")
    report = world.racing("get", "heads/conversations/a", refuse).index()
    assert not report.ok and report.as_of is None and world.texts() == ["text"]


@pytest.mark.parametrize("what", ["heads/catalogs/", "/part~", "/records~"])
@pytest.mark.parametrize("lost", [False, True])
def test_a_damaged_catalog_is_not_trusted_and_is_rebuilt(world, monkeypatch, what, lost):
    with monkeypatch.context() as patch:
        patch.setattr("s3store.journal.compaction.INLINE_WEIGHT", 600)
        for n in range(8):
            world.say(f"c{n}", "text")
        world.archive.index()
    key = world.damage(what)
    if lost:
        world.bucket.delete([key])
    assert world.open().check(read_data=True).ok == (lost and "heads" in what)
    assert world.texts() == world.texts(fresh=True) == ["text"] * 8

    assert world.open().index().counts == {"conversation": 8}
    assert world.open().check(read_data=True).ok and not world.catalog().changed


def test_a_catalog_of_another_layout_is_ignored_and_rebuilt(world, monkeypatch):
    world.say("c", "text")
    world.archive.index()
    monkeypatch.setattr("s3store.catalog.ledger._VERSION", 0)
    assert not world.catalog().exists
    assert world.open().index().counts == {"conversation": 1}
    assert len(world.objects("/part~")) == 1


def test_rebuild_reads_everything_again(world):
    world.say("c", "text")
    world.archive.index()
    assert world.archive.index(rebuild=True).counts == {"conversation": 1}
    assert world.texts() == ["text"] and len(world.objects("/part~")) == 1


def test_bad_calls_are_refused(world):
    with pytest.raises(ConfigError, match="no archive"):
        world.archive.index()
    world.say("c", "text")
    with pytest.raises(InvalidValueError, match="not a shard"):
        world.archive.index(shard="2/2")
    with pytest.raises(InvalidValueError, match="without a shard"):
        world.archive.index(shard="0/2", rebuild=True)
    with pytest.raises(AccessDeniedError, match="read_only"):
        world.open(read_only=True).index()
    assert not world.objects("catalogs")


async def test_it_works_on_every_bucket_and_with_await(world, archive):
    archive.conversations.append("c", "one")
    assert (await archive.aio.index()).counts == {"conversation": 1}
    archive.conversations.append("c", "two")
    assert archive.index().counts == {"conversation": 1} and archive.index().unchanged == 1
    assert world.texts(archive=archive) == ["one", "two"]


def test_a_catalog_that_a_file_copier_moved_is_verified_and_kept(world, tmp_path):
    with s3store.open(tmp_path / "a") as archive:
        archive.conversations.append("c", "one")
        archive.index()
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    moved = s3store.open(tmp_path / "b")
    assert moved.index().bytes == 0 and world.texts(archive=moved) == ["one"]


def test_a_head_that_another_pass_has_repaired_is_not_overwritten_blindly(world):
    def repair():
        assert world.open().index().ok

    world.say("c", "text")
    world.archive.index()
    world.damage("heads/catalogs/")
    methods = set()
    world.open(lambda method, key: "heads/" in key and methods.add(method)).index()
    assert "swap" in methods and "put" not in methods

    world.damage("heads/catalogs/")
    assert world.racing("swap", "heads/catalogs/", repair).index().ok
    assert world.texts() == ["text"] and world.open().check(read_data=True).ok
