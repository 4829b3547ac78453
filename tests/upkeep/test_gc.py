import json
import logging
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count
from math import ceil
from pathlib import Path
from unittest.mock import patch

import pytest
import zstandard

import s3store
from s3store import Plan, Policy, Run, names
from s3store.buckets.base import NoSpace, Transient
from s3store.journal import borrowing, frames
from s3store.upkeep.work import PATIENCE
from tests.support.prose import prose
from tests.support.stored import earlier

KINDS = ("runs", "plans", "conversations", "checkpoints", "outputs")
EVERYTHING = {"conversation": 1, "output": 1, "plan": 1, "run": 1, "thread": 1}
ORPHAN = "objects/conversations/c/artifact.x~0-0123456789abcdef"


def age(world, **rules):
    world.archive.retention.set(**rules or dict.fromkeys(KINDS, "7d"))
    world.wait(days=8)


def without_trash(world):
    world.archive.retention.set(trash="off")


def gone(report):
    assert report.failures == []
    return {(item.kind, item.id) for item in report.items}


def test_on_every_bucket(archive, options, fill):
    fill(archive)
    fill(archive.scope("Ann@example.com"))
    archive.retention.set(**dict.fromkeys(KINDS, "1ms"))
    time.sleep(0.01)
    planned = s3store.open(**options, read_only=True).gc(dry_run=True)
    report = s3store.open(**options).gc()
    assert report.counts == dict.fromkeys(EVERYTHING, 2)
    assert (report.items, report.failures) == (planned.items, [])
    assert {item.scope for item in report.items} == {(), ("Ann@example.com",)}
    assert archive.gc().items == []
    assert archive.trash.empty().counts == {"trash": 10}
    left = {usage.collection for usage in archive.du() if usage.records}
    assert left == {"reserved", "retention", "stores"}


def test_without_a_policy_nothing_expires(world, fill):
    fill(world.archive)
    world.wait(days=10_000)
    before = world.objects()
    assert gone(world.open().gc()) == set()
    assert before.items() <= world.objects().items()


def test_a_place_with_no_archive_is_refused_and_left_alone(archive):
    archive._engine.client.put("photos/cat.jpg", b"cat")
    for job in (archive.gc, archive.erase, archive.check, archive.du):
        with pytest.raises(s3store.ConfigError, match="no archive"):
            job()
    assert [entry.key for entry in archive._engine.client.objects("")] == ["photos/cat.jpg"]


def test_a_scopes_folder_is_an_archive(tmp_path):
    s3store.open(tmp_path).scope("acme").conversations.append("c", "hi")
    assert s3store.open(tmp_path / "scopes/acme").gc().ok


def test_a_dry_run_writes_nothing_and_tells_why_and_how_much(world, fill):
    fill(world.archive)
    age(world)
    before = world.objects()
    report = world.open().gc(dry_run=True)
    assert world.objects() == before
    assert report.counts == EVERYTHING
    assert {item.reason for item in report.items} == {"not written for over 7d"}
    kept = ("stores", "reserved", "retention", names.ROOT_KEY)
    doomed = [body for key, body in before.items() if not any(word in key for word in kept)]
    assert report.bytes == sum(map(len, doomed))


def test_age_runs_from_the_last_write_and_leaves_no_content(world, fill):
    fill(world.archive)
    world.archive.conversations.append("busy", "old")
    world.archive.retention.set(**dict.fromkeys(KINDS, "7d"))
    world.wait(days=6)
    assert gone(world.archive.gc()) == set()
    world.archive.conversations.append("busy", "new")
    world.archive.retention.hold("run", "r")
    world.archive.retention.release("run", "r")
    world.wait(days=2)
    assert world.archive.gc().counts == EVERYTHING
    assert len(world.archive.conversations.messages("busy")) == 2
    world.archive.conversations.append("busy", "newer")
    world.archive.retention.set(conversations="never")
    world.wait(days=7.1)
    assert world.archive.gc().counts == {"trash": 5}
    assert world.holding("secret") == ["heads/reserved/memory", "heads/stores/s"]


def test_unfinished_runs_need_an_age_of_their_own(world):
    for state in s3store.RunState:
        world.archive.runs.save(Run(id=state.lower(), state=state))
    age(world)
    assert gone(world.archive.gc()) == {("run", id) for id in ("complete", "failed", "cancelled")}
    world.archive.retention.set(unfinished_runs="7d")
    assert world.archive.gc().counts == {"run": 4}


def test_what_is_held_or_leased_stays(world):
    archive = world.open(lease_seconds=1e6)
    for id in ("held", "leased"):
        archive.conversations.append(id, "hi")
    archive.retention.hold("conversation", "held")
    age(world)
    with archive.conversations.lease("leased"):
        assert gone(world.open().gc()) == gone(archive.gc()) == set()
    assert gone(archive.gc()) == {("conversation", "leased")}
    archive.retention.release("conversation", "held")
    assert gone(archive.gc()) == {("conversation", "held")}


def test_a_dead_holders_lease_protects_nothing_and_keeps_no_id(world):
    world.archive.conversations.append("c", "hi")
    for id in ("c", "Never Written"):
        lease = world.open().conversations.lease(id)
        lease.open()
        lease.close(failed=True, let_go=True)  # Stops renewing it, and does not release it.
    age(world)
    assert gone(world.archive.gc()) == {("conversation", "c")}
    assert world.holding("Never Written") == []


@pytest.mark.parametrize("rival", ["write", "hold", "lease"])
def test_what_lands_before_the_delete_wins(world, rival):
    archive = world.archive
    archive.artifacts.put("c", "a", b"kept")
    age(world)
    lease = archive.conversations.lease("c")
    action = {
        "write": lambda: archive.conversations.append("c", "hi"),
        "hold": lambda: archive.retention.hold("conversation", "c"),
        "lease": lease.open,
    }[rival]
    assert gone(world.racing("swap", "heads/conversations/c", action).gc()) == set()
    assert world.open().artifacts.get("c", "a").data == b"kept"
    if rival == "lease":
        lease.close(failed=False)


def test_an_output_saved_again_during_the_pass_stays(world):
    world.archive.outputs.save("o", "old")
    age(world)
    save = lambda: world.archive.outputs.save("o", "new")  # noqa: E731
    job = world.open(lambda method, key: method == "delete" and save())
    assert job.gc().ok
    assert world.archive.outputs.get("o") == "new"


def test_pruning_keeps_the_threads_age_and_what_checkpoints_need(world, noise):
    threads, text = world.archive.checkpoints, noise(100_000)
    for n in range(6):
        state = {"text": text, "mark": f"mark-{n}", "more": noise(40_000)}
        parent = f"k{n - 1}" if n else None
        threads.save("t", f"k{n}", state, parent=parent, needs_parent=n == 4)
        threads.save("held", f"k{n}", n)
    world.archive.retention.hold("thread", "held")
    before = threads.thread("t").updated_at
    without_trash(world)
    age(world, keep_checkpoints=2, checkpoints="10d")
    planned, report = world.open().gc(dry_run=True), world.open().gc()
    assert planned.items == report.items
    [item] = report.items
    assert (item.id, item.reason) == ("t", "3 checkpoints before the last 2")
    assert item.bytes > 0
    kept = [*world.open().checkpoints.history("t")]
    assert [(c.id, c.state["text"]) for c in kept] == [(id, text) for id in ("k5", "k4", "k3")]
    assert world.holding("mark-1") == []
    assert threads.thread("t").updated_at == before
    world.wait(days=3)
    assert gone(world.archive.gc()) == {("thread", "t")}


def test_deleted_entries_and_earlier_saves_are_swept(world, noise):
    chats = world.archive.conversations
    chats.append("c", "secret", id="m")
    chats.extend("c", [noise(2000) for _ in range(100)])
    chats.pop("c", "m")
    world.archive.outputs.save("o", "secret")
    world.archive.outputs.save("o", "public")
    assert len(world.holding("secret")) == 2
    assert world.archive.gc().counts == {"garbage": 2}
    assert world.holding("secret") == []
    assert len(world.open().conversations.messages("c")) == 100
    assert world.archive.outputs.get("o") == "public"


def test_what_an_interrupted_delete_left_goes_at_once(world):
    world.archive.artifacts.put("c", "a", b"secret")
    with world.refusing_deletes(""):
        world.archive.conversations.delete("c")
        assert world.holding("secret")
    assert gone(world.archive.gc()) == {("garbage", "c")}
    assert world.holding("secret") == []


def test_young_garbage_is_left_to_its_writer(world):
    world.archive.conversations.append("c", "hi")
    world.bucket.put(ORPHAN, b"12345")
    world.bucket.start_upload(ORPHAN, "text/plain")
    assert gone(world.archive.gc()) == set()
    assert world.archive.gc(dry_run=True, min_age="0s").counts == {"garbage": 1, "upload": 1}
    world.wait(days=1)
    assert world.archive.gc().bytes == 5
    assert (world.objects(ORPHAN), world.bucket.unfinished()) == ({}, [])


def test_a_writer_whose_upload_is_swept_uploads_again(world):
    world.archive.conversations.append("c", "hi")
    reports = []
    sweep = lambda: reports.append(world.archive.gc(min_age="0"))  # noqa: E731
    world.racing("swap", "heads/", sweep).artifacts.put("c", "a", b"kept")
    assert reports[0].counts == {"garbage": 1}
    assert world.open().artifacts.get("c", "a").data == b"kept"


def test_foreign_keys_and_uploads_are_never_touched(world, fill):
    fill(world.archive)
    foreign = ["outputs/report.csv", "objects/conversations/c/notes.txt", "heads/README.md"]
    foreign += ["scopes/x/y", f"backup/{ORPHAN}", "notes/mine"]
    for key in foreign:
        world.bucket.put(key, b"theirs")
    world.bucket.start_upload("video.mp4", "video/mp4")
    age(world)
    assert world.archive.gc(min_age="0s").ok
    assert world.archive.erase().ok
    assert world.holding("theirs") == sorted(foreign)
    assert len(world.bucket.unfinished()) == 1


def test_damage_is_reported_and_nothing_of_that_record_goes(world):
    for id in "abc":
        world.archive.artifacts.put(id, "file", b"bytes")
    key = world.damage("heads/conversations/c")
    age(world)
    for expired in ({"conversation": 2}, {}):
        report = world.open().gc()
        assert report.counts == expired
        assert [(f.kind, f.id, f.key) for f in report.failures] == [("conversation", "c", key)]
    assert len(world.objects("objects/conversations/c/")) == 1


def test_an_object_that_stays_is_a_failure_and_goes_next_time(world, fill):
    fill(world.archive)
    without_trash(world)
    age(world)
    with world.refusing_deletes("~"):
        report = world.archive.gc()
    assert {f.key for f in report.failures} == set(world.objects("~")) != set()
    assert "output" not in report.counts
    assert world.archive.gc().ok
    assert world.objects("~") == {}


def test_an_outage_is_an_error_or_a_failure_and_ends_the_pass_soon(world):
    for n in range(4 * PATIENCE):
        world.archive.conversations.append(n, "hi")
    age(world)

    def failing(broken):
        def hook(method, key):
            if method == broken and (method == "page" or "conversations" in key):
                raise Transient("503", sent=False)

        return world.open(hook, timeout=0)

    with pytest.raises(s3store.UnavailableError):
        failing("page").gc()
    report = failing("get").gc()
    assert PATIENCE < len(report.failures) < 2 * PATIENCE
    assert "Gave up" in report.failures[0].reason


def test_a_kill_at_any_request_harms_nothing(world, fill):
    for requests in count():
        trial = type(world)()
        fill(trial.archive)
        trial.archive.runs.save(Run(id="open", plan_id="p"))
        age(trial)
        finished = False
        with suppress(world.Killed):
            finished = trial.killed_after(requests).gc().ok
        assert trial.open().check(read_data=True).ok
        assert trial.open().gc().ok
        assert len(trial.open().trash.list()) == 4
        assert trial.open().trash.empty().ok
        expected = ["heads/plans/p", "heads/reserved/memory", "heads/stores/s"]
        assert trial.holding("secret") == expected
        if finished:
            break
    assert requests > 10


def test_two_jobs_and_a_writer_at_once(shared_options):
    archive, ids = s3store.open(**shared_options), [f"c{n}" for n in range(16)]
    for id in ids:
        archive.artifacts.put(id, "old", b"x")
    archive.retention.set(conversations="1ms")
    time.sleep(0.01)

    def write():
        for id in ids[::2]:
            with archive.conversations.lease(id):
                archive.artifacts.put(id, "new", id)
                archive.retention.hold("conversation", id)

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(s3store.open(**shared_options).gc, min_age="0s") for _ in range(2)]
        pool.submit(write).result()
    first, second = ({id for kind, id in gone(j.result()) if kind != "garbage"} for j in jobs)
    assert not first & second
    assert first | second >= set(ids[1::2])
    assert [archive.artifacts.get(id, "new").data.decode() for id in ids[::2]] == ids[::2]
    assert archive.check(read_data=True).ok


def test_shards_share_the_work_and_finish_it_in_one_round(world):
    for n in range(30):
        archive = world.archive.scope(n % 3)
        archive.plans.save(Plan(id=n))
        archive.conversations.append(n, "hi")
        archive.outputs.save(n, "text")
        state = "COMPLETE" if n % 5 else "IN_PROGRESS"
        archive.runs.save(Run(id=n, state=state, plan_id=n, conversation_id=n))
    age(world)
    whole = world.archive.gc(dry_run=True)
    assert whole.counts == {"conversation": 24, "output": 30, "plan": 24, "run": 24}
    for dry_run in (True, False):
        shares = [world.open().gc(dry_run, shard=(n, 4)).items for n in range(4)]
        assert all(shares)
        assert sorted(item for share in shares for item in share) == whole.items


@pytest.mark.parametrize("shard", [(4, 4), (-1, 4), (0, 0), "3", "a/b", (1,), (0.5, 2)])
def test_a_bad_shard_is_refused(world, shard):
    with pytest.raises(s3store.InvalidValueError, match="counting from 0"):
        world.archive.gc(shard=shard)


def test_progress_ends_at_the_total_and_the_log_holds_no_content(world, fill, caplog):
    fill(world.archive.scope("secret"))
    age(world)
    calls = []
    with caplog.at_level(logging.DEBUG, "s3store"):
        world.archive.gc(progress=lambda done, total: calls.append((done, total)))
    assert calls == sorted(calls)
    assert calls[-1] == (8, 8)
    assert "gc removed" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("scope", [(), ("ann",)])
def test_a_policy_that_is_relaxed_during_a_long_pass_is_obeyed(world, fill, scope):
    ann = fill(world.archive.scope("ann"))
    age(world)

    def relax():
        world.archive.scope(*scope).retention.set(**dict.fromkeys(KINDS, "never"))
        world.wait(days=0.001)

    assert world.racing("get", "heads/runs/", relax).gc().items == []
    assert ann.outputs.get("o") == "secret"


def test_budget_for_expiring_outputs(world):
    without_trash(world)
    for _ in range(2100):
        world.archive.outputs.save(None, "old")
    age(world)
    for _ in range(900):
        world.archive.outputs.save(None, "new")
    before = world.archive.stats().requests
    assert world.archive.gc().counts == {"output": 2100}
    assert world.archive.stats().requests - before <= 3 + ceil(2.1) + 5


def test_budgets_at_the_wire(wire):
    archive = s3store.open(**wire.options)
    with earlier(archive, hours=3):
        for _ in range(25):
            archive.outputs.save(None, "text")
    archive.retention.set(outputs="2h", conversations="9d", trash="off")
    with wire.measure(quiet=0) as cost:
        assert archive.gc().counts == {"output": 25}
    assert cost.requests <= 1 + 1 + 5
    for n in range(25):
        archive.conversations.append(n, "hi")
    archive.gc()
    with wire.measure(quiet=0) as cost:
        assert s3store.open(**wire.options).gc().items == []
    assert cost.requests <= 7


@pytest.mark.parametrize(("trash", "notes"), [("off", 0), ("7d", 1)])
def test_expiring_a_record_costs_a_read_and_a_write(world, trash, notes):
    world.archive.retention.set(trash=trash)
    for n in range(100):
        world.archive.runs.save(Run(id=n, state="FAILED"))
    age(world)
    job = world.open()
    assert job.gc().counts == {"run": 100}
    assert (job.stats().reads, job.stats().writes, job.stats().deletes) == (101, 102 + notes, 1)


def test_it_leaves_an_archive_in_format_1(tmp_path):
    def forms():
        """The format and the fields of every head and segment."""
        found = set()
        for path in tmp_path.rglob("*"):
            body = path.read_bytes() if path.is_file() and "notes" not in path.parts else b""
            if body.startswith(zstandard.FRAME_HEADER) and "output" not in str(
                path.relative_to(tmp_path)
            ):
                header = json.loads(zstandard.decompress(body).partition(b"\n")[0])
                inner = [*header.get("facts", ()), *header.get("sections", ())]
                inner = [name for name in inner if not name.startswith("trash")]
                found |= {("format", header["format"]), frozenset(header), *inner}
        return found

    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path, dirs_exist_ok=True)
    before, archive = forms(), s3store.open(tmp_path)
    policy = Policy(keep_checkpoints=1, runs=timedelta(seconds=1), outputs=timedelta(seconds=1))
    with patch("s3store.upkeep.retention.nearest_policy", return_value=policy):
        report = archive.gc(min_age="0s")
    assert report.ok
    assert {"checkpoints", "run", "output"} <= report.counts.keys()
    assert forms() <= before
    assert {form for form in before if isinstance(form, tuple)} == {("format", 1)}


def test_its_pruning_borrows_nothing_in_format_1(tmp_path):
    archive, chat, notes = (
        s3store.open(tmp_path),
        [prose(n, 300) for n in range(20)],
        prose(0, 9999),
    )
    with patch.object(frames, "FORMAT", 1):
        archive.checkpoints.save("t", "a", {"notes": notes, "x": chat})
        archive.checkpoints.save("t", "b", {"notes": notes, "x": chat, "n": 1}, parent="a")
        archive.checkpoints.save("t", "c", moved := {"notes": notes, "y": chat}, parent="b")
        archive.checkpoints.save("t", "d", {}, parent="a", needs_parent=True)
    archive.retention.set(keep_checkpoints=2)
    assert archive.gc().counts == {"checkpoints": 1}
    with patch.object(borrowing, "restore", lambda lender, tree, loans: tree):  # As 0.1.0 reads.
        assert s3store.open(tmp_path).checkpoints.get("t", "c").state == moved


def test_on_a_full_disk_it_goes_on_past_what_needs_room(world):
    for n in range(PATIENCE + 1):
        world.archive.checkpoints.save(n, "old", {})
        world.archive.checkpoints.save(n, "new", {})
    world.archive.conversations.append("c", "hi")
    age(world, conversations="7d", keep_checkpoints=1)

    def full(method, key):
        if method == "swap" and "checkpoints" in key:
            raise NoSpace("No space left on device.")

    report = world.open(full).gc()
    assert (report.counts, len(report.failures)) == ({"conversation": 1}, PATIENCE + 1)
