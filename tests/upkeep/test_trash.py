import asyncio
import json
import shutil
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
import zstandard

import s3store
from s3store import (
    ConflictError,
    HeldError,
    InvalidValueError,
    LeasedError,
    LogWrite,
    NewMemory,
    NotFoundError,
    Plan,
    Policy,
    Run,
    StaleError,
    Writer,
)
from s3store.buckets.base import NoSpace
from s3store.journal import frames, head

KINDS = ("runs", "plans", "conversations", "checkpoints", "outputs")
EVERYTHING = {"conversation": 1, "output": 1, "plan": 1, "run": 1, "thread": 1}
STORES = ["heads/reserved/memory", "heads/stores/s"]


def expire(world, **rules):
    """Let all that there is now expire."""
    world.archive.retention.set(**rules or dict.fromkeys(KINDS, "1h"))
    world.wait(days=0.1)
    report = world.open().gc()
    assert report.failures == []
    return report


def contents(archive, suffix=""):
    """All that `fill` wrote, as users read it."""
    c, r, t = "c" + suffix, "r" + suffix, "t" + suffix
    return (
        archive.conversations.messages(c),
        archive.conversations.get(c).metadata,
        [archive.artifacts.get(c, "a/b.txt", version=v).data for v in (1, 2)],
        archive.outputs.get("owned", conversation_id=c),
        archive.outputs.get("o" + suffix),
        archive.plans.get("p" + suffix).data,
        [(run.version, run.state, run.data) for run in archive.runs.history(r)],
        archive.runs.tool_calls(r),
        [(saved.id, saved.state) for saved in archive.checkpoints.history(t)],
    )


def listings(archive):
    found = (
        archive.conversations.list(),
        archive.checkpoints.list(),
        archive.outputs.list(),
        archive.plans.list(),
        archive.plans.find("secret"),
        archive.runs.list(),
        archive.runs.list(state="COMPLETE"),
        archive.runs.list(conversation_id="c"),
    )
    return [[item.id for item in some] for some in found]


def texts(archive, id="c"):
    return [message.data for message in archive.conversations.messages(id)]


def test_on_every_bucket(archive, options, fill):
    before, listed = contents(fill(archive)), listings(archive)
    archive.retention.set(**dict.fromkeys(KINDS, "1ms"))
    time.sleep(0.01)
    report = archive.gc()
    assert report.counts == EVERYTHING
    assert all(item.trashed for item in report.items)
    assert not any(listings(s3store.open(**options)))
    assert archive.check(read_data=True).ok
    assert s3store.open(**options).trash.restore(since="1h").counts == EVERYTHING
    assert (contents(other := s3store.open(**options)), listings(other)) == (before, listed)
    assert archive.trash.list() == []
    assert archive.check(read_data=True).ok


def test_the_listing_says_what_when_and_by_which_rule(world, fill):
    fill(ann := world.archive.scope("Ann@example.com"))
    ann.runs.save(Run(id="open"))
    ann.checkpoints.save("t", "k3", {})
    expire(world, unfinished_runs="90m", outputs="6m", keep_checkpoints=1)
    items = world.open().trash.list()
    assert {(i.kind, i.id, i.rule, i.reason, i.pruned) for i in items} == {
        ("run", "open", "unfinished_runs", "unfinished, not written for over 1h30m", None),
        ("output", "o", "outputs", "not written for over 6m", None),
        ("thread", "t", "keep_checkpoints", "3 checkpoints before the last 1", 3),
    }
    for item in items:
        assert item.scope == ("Ann@example.com",)
        assert abs(item.trashed_at.timestamp() - world.bucket.now()) < 60
        assert item.until - item.trashed_at == timedelta(days=7)
        assert item.bytes > 0
    assert ann.trash.list("Runs") == [item for item in items if item.kind == "run"]
    assert ann.trash.list(since=items[1].trashed_at) == items[:2]
    assert world.archive.scope("other").trash.list() == []


def test_a_restored_record_has_a_fresh_age_and_brings_what_it_cites(world, fill):
    fill(world.archive)
    expire(world)
    with pytest.raises(NotFoundError, match="It is in the trash"):
        world.archive.runs.get("r")
    report = world.open().trash.restore("run", "r")
    assert report.counts == {"conversation": 1, "plan": 1, "run": 1}
    world.archive.trash.restore("thread", "t")
    world.archive.trash.restore("output", "o")
    assert world.open().gc().items == []
    assert expire(world).counts == EVERYTHING


def test_a_later_gc_deletes_it_to_the_last_byte(world, fill):
    fill(world.archive)
    expire(world)
    world.wait(days=6.9)
    assert world.open().gc().items == []
    world.wait(days=0.2)
    before = world.objects()
    planned = world.open().gc(dry_run=True)
    assert world.objects() == before
    report = world.open().gc()
    assert (report.counts, report.items) == ({"trash": 5}, planned.items)
    assert not any(item.trashed for item in report.items)
    assert (world.holding("secret"), world.objects("~")) == (STORES, {})
    assert len(world.objects()["heads/conversations/c"]) == head.TOMBSTONE_SIZE


def test_turning_it_off_empties_it_and_a_damaged_policy_does_not(world, fill):
    fill(world.archive.scope("a")), fill(world.archive.scope("b"))
    expire(world)
    world.archive.scope("a").retention.set(trash="off")
    world.archive.scope("b").retention.set(trash="1m")
    world.damage("scopes/b/heads/retention/policy")
    world.wait(days=30)
    assert {item.scope for item in world.open().gc().items} == {("a",)}
    assert world.open().scope("b").gc().items == []
    assert {item.until for item in world.open().trash.list()} == {None}


def test_emptying(world, fill):
    fill(world.archive), fill(world.archive.scope("ann"))
    expire(world)
    world.archive.conversations.append("c", "new")
    world.wait(days=1)  # Old enough to expire, which emptying must not bring about.
    trash = world.open().trash
    assert trash.empty(dry_run=True).counts == {"trash": 10}
    assert [(i.scope, i.id) for i in trash.empty("conversation", "c").items] == [((), "c")]
    assert trash.empty("outputs").counts == {"trash": 2}
    assert trash.empty().counts == {"trash": 7}
    assert (trash.list(), texts(world.archive)) == ([], ["new"])
    assert world.holding("secret") == [*STORES, *(f"scopes/ann/{key}" for key in STORES)]


def test_deletes_are_final_and_reach_it(world, fill):
    archive = fill(world.archive)
    expire(world)
    archive.conversations.append("c", "secret again")
    archive.outputs.save("o", "secret again")
    deletes = archive.conversations, archive.runs, archive.plans, archive.checkpoints
    for collection, id in zip((*deletes, archive.outputs), "crpto", strict=True):
        collection.delete(id)
        with pytest.raises(NotFoundError):
            collection.delete(id)
    assert (archive.trash.list(), world.holding("secret")) == ([], STORES)


def test_a_delete_reaches_into_a_trashed_record(world, fill):
    chats = (archive := fill(world.archive)).conversations
    chats.rewind("c", [*chats.messages("c")[1:], s3store.NewMessage("card 1", id="m")])
    chats.append("c", "card 2", id="m")
    chats.rewind("c", chats.messages("c"))
    archive.artifacts.put("c", "scan", "card 3")
    archive.outputs.save("log", "card 4", conversation_id="c")
    archive.checkpoints.save("t", "k3", "card 5")
    before, version = texts(archive)[:-1], chats.get("c").version
    expire(world)
    assert chats.pop("c", "m").data == "card 2"
    archive.artifacts.delete("c", "scan")
    archive.outputs.delete("log", conversation_id="c")
    assert archive.checkpoints.remove("t", "k3") == 1
    with pytest.raises(NotFoundError, match="has no message"):
        chats.pop("c", "m")
    assert not any(listings(world.open())) and len(archive.trash.list()) == 5
    assert world.holding("card") == [] and archive.check(read_data=True).ok

    assert archive.trash.restore(since="1d").counts == EVERYTHING
    assert texts(archive) == before and chats.get("c").version > version
    assert [info.name for info in archive.artifacts.list("c")] == ["a/b.txt"]
    assert archive.checkpoints.get("t").id == "k2"
    assert archive.check(read_data=True).ok and not world.open().gc(min_age="0").items


def test_a_delete_reaches_the_state_that_a_restore_has_replaced(world, other_world):
    archive, memories = world.archive, world.archive.memories.open("m")

    def write(n):
        archive.conversations.append("c", f"card {n}", id=f"m{n}")
        archive.artifacts.put("c", f"a{n}", f"card {n}")
        archive.checkpoints.save("t", f"k{n}", f"card {n}")
        memories.write([NewMemory(("ann",), f"k{n}", f"card {n}")])

    write(1)
    archive.copy(other_world.archive)
    write(2)
    assert other_world.archive.copy(archive, overwrite=True).ok and world.holding("card 2")
    for n in (2, 1):
        archive.conversations.pop("c", f"m{n}")
        archive.artifacts.delete("c", f"a{n}")
        archive.checkpoints.remove("t", f"k{n}")
        memories.write([NewMemory(("ann",), f"k{n}", None)])
        world.open().gc()
        assert world.holding(f"card {n}") == [] and archive.check(read_data=True).ok


def test_a_delete_in_a_new_record_spares_the_old_one(world):
    archive = world.archive

    def write(text):
        archive.conversations.append("c", text, id="m")
        archive.artifacts.put("c", "a", text)
        archive.checkpoints.save("t", "k1", text)
        archive.checkpoints.save("t", "k2", text)

    write("old")
    archive.conversations.append("c", "card", id="only old")
    expire(world, keep_checkpoints=1)
    expire(world)
    write("new")
    archive.conversations.pop("c", "m")
    archive.artifacts.delete("c", "a")
    with pytest.raises(NotFoundError):
        archive.artifacts.delete("c", "a")
    assert archive.checkpoints.remove("t", ["k1", "k2"]) == 2
    assert archive.conversations.pop("c", "only old").data == "card"

    archive.trash.restore("conversation", "c", new_id="d")
    archive.trash.restore("thread", "t", new_id="u")
    assert (texts(archive, "d"), archive.artifacts.get("d", "a").data) == (["old"], b"old")
    assert archive.checkpoints.thread("u").checkpoint_count == 2


def test_a_hold_stops_a_delete_within_the_trash(world):
    world.archive.conversations.append("c", "evidence", id="m")
    expire(world)
    world.archive.retention.hold("conversation", "c")
    with pytest.raises(HeldError):
        world.archive.conversations.pop("c", "m")
    assert world.holding("evidence")


def test_an_erasure_takes_the_copy_of_an_output_that_a_backup_has_put_back(world, other_world):
    (ann := world.archive.scope("ann")).outputs.save("o", "secret")
    world.archive.copy(other_world.archive)
    expire(world)
    assert other_world.archive.copy(world.archive).counts == {"output": 1}
    assert ann.erase().counts == {"output": 1} and world.holding("secret") == []


def test_an_erasure_reaches_it(world, fill):
    fill(ann := world.archive.scope("Ann@example.com"))
    ann.stores.delete("s"), ann.stores.reserved("memory").clear()
    expire(world)
    assert world.archive.scopes() == ["Ann@example.com"]
    report = ann.erase()
    assert report.ok and report.existed
    assert world.holding("secret") == world.holding("Ann@") == world.archive.scopes() == []


def test_what_was_deleted_from_a_record_does_not_live_on_in_it(world, noise):
    world.archive.conversations.extend("c", [noise(200_000), "card 4111"])
    world.archive.conversations.pop("c")
    assert world.holding("card 4111")
    expire(world)
    assert world.holding("card 4111") == []


def test_a_write_starts_afresh_and_the_old_record_takes_a_new_id(world, fill):
    archive = fill(world.archive)
    before, version = contents(archive), archive.conversations.get("c").version
    expire(world)
    assert archive.conversations.create("c").version > version
    assert (texts(archive), list(archive.artifacts.list("c"))) == ([], [])
    archive.outputs.save("o", "new")
    archive.plans.save(Plan(id="p", query="new"))
    archive.runs.save(Run(id="r"))
    archive.checkpoints.save("t", "new", 1, if_latest="")
    archive.checkpoints.fork("t", "fork"), archive.conversations.fork("c", "fork")
    assert world.open().gc(min_age="0s").items == []
    assert len(archive.trash.list()) == 5
    for item in archive.trash.list():
        with pytest.raises(ConflictError, match="under a new id"):
            archive.trash.restore(item.kind, item.id)
        assert archive.trash.restore(item.kind, item.id, new_id=item.id + "2").ok
    assert contents(world.open(), "2") == before
    assert [run.id for run in archive.runs.list(state="COMPLETE")] == ["r2"]
    assert archive.outputs.info("o2").id == "o2"
    assert (texts(archive), archive.outputs.get("o"), archive.trash.list()) == ([], "new", [])
    assert world.objects("objects/conversations/c/") == {}
    assert archive.check(read_data=True).ok


def test_a_new_id_must_be_unused(world):
    for id in ("c", "deleted"):
        world.archive.conversations.append(id, id)
    world.archive.conversations.delete("deleted")
    expire(world)
    world.archive.conversations.append("live", "hi")
    for id in ("live", "deleted"):
        with pytest.raises(ConflictError, match="unused id"):
            world.archive.trash.restore("conversation", "c", new_id=id)
    assert len(world.archive.trash.list()) == 1


def test_an_id_that_expires_again_and_again(world, noise):
    archive, sizes = world.archive, []
    for n in range(14):
        archive.conversations.extend("c", [n, noise(140_000)])
        archive.artifacts.put("c", "file", str(n))
        archive.outputs.save("o", str(n))
        expire(world)
        sizes.append(len(world.objects()["heads/conversations/c"]))
    assert sizes[-1] < 150_000
    chats, outputs = archive.trash.list("conversation"), archive.trash.list("output")
    assert len(chats) == len(outputs) == 14
    with pytest.raises(ConflictError):  # Its versions have been given out again since.
        archive.trash.restore("conversation", "c", item=chats[1].item)
    for n in (2, 11):
        archive.trash.restore("conversation", "c", item=chats[13 - n].item, new_id=n)
        archive.trash.restore("output", "o", item=outputs[13 - n].item, new_id=n)
        assert (texts(archive, n)[0], archive.outputs.get(n)) == (n, str(n))
        assert archive.artifacts.get(n, "file").data == b"%d" % n
    report = archive.trash.restore(since="30d")
    assert (report.counts, len(report.failures)) == ({"conversation": 1, "output": 1}, 2)
    assert (texts(archive)[0], archive.artifacts.get("c", "file").data) == (13, b"13")
    archive.retention.set(**dict.fromkeys(KINDS, "never"))
    world.wait(days=6.25)  # Each goes when its own time is up.
    assert world.open().gc().counts == {"trash": 2 * 5}
    assert archive.check(read_data=True).ok


def test_a_stale_writer_cannot_write_over_a_later_record(world):
    chats, writer = world.archive.conversations, Writer()
    chats.append("c", "old")
    chats.read("c", writer=writer)
    expire(world)
    for _ in ("in the trash", "begun afresh"):
        with pytest.raises(StaleError):
            chats.append("c", "stale", writer=writer)
        chats.append("c", "new")


def test_a_lease_keeps_others_from_restoring_and_leaves_the_trash_whole(world):
    world.archive.conversations.append("c", "old")
    expire(world)
    with world.archive.conversations.lease("c"):
        with pytest.raises(LeasedError):
            world.open().trash.restore("conversation", "c")
        assert world.open().trash.empty().items == []
    with world.archive.conversations.lease("c"):
        world.archive.trash.restore("conversation", "c")
    assert texts(world.archive) == ["old"]


def test_a_hold_keeps_it(world):
    world.archive.conversations.append("c", "old")
    expire(world)
    world.archive.retention.hold("conversation", "c")
    world.wait(days=30)
    assert world.open().gc().items == world.open().trash.empty().items == []
    assert [hold.id for hold in world.archive.erase().held] == ["c"]
    with pytest.raises(HeldError):
        world.archive.conversations.delete("c")
    world.archive.trash.restore("conversation", "c", new_id="copy")
    world.archive.trash.restore("conversation", "c")
    assert texts(world.archive) == texts(world.archive, "copy") == ["old"]
    assert world.archive.retention.kept("conversation", "c") == []


@pytest.mark.parametrize("first", ["restore", "gc", "write", "delete"])
def test_races_of_a_restore(world, noise, first):
    world.archive.conversations.extend("c", old := ["old", noise(200_000)])
    expire(world)
    world.wait(days=8)
    actions = {
        "restore": lambda archive: archive.trash.restore("conversation", "c"),
        "gc": lambda archive: archive.gc(),
        "write": lambda archive: archive.conversations.append("c", "new"),
        "delete": lambda archive: archive.conversations.delete("c"),
    }
    loser = world.racing("swap", "heads/conversations", lambda: actions[first](world.open()))
    if first == "restore":
        assert (loser.gc().items, texts(world.archive)) == ([], old)
    else:
        with pytest.raises(ConflictError if first == "write" else NotFoundError):
            actions["restore"](loser)
    assert world.open().check(read_data=True).ok


def test_a_kill_at_any_request_of_a_restore_loses_nothing(world, fill):
    for requests in count():
        trial = type(world)()
        before = contents(fill(trial.archive))
        expire(trial)
        finished = False
        with suppress(world.Killed):
            finished = trial.killed_after(3 * requests).trash.restore(since="1d").ok
        assert trial.open().gc(min_age="0s").ok
        trial.open().trash.restore(since="1d")
        assert contents(trial.open()) == before
        if finished:
            break
    assert requests > 4


class TestOutputs:
    def test_a_delete_voids_a_copy_that_lands_after_it(self, world):
        world.archive.outputs.save("o", "secret")
        world.archive.retention.set(outputs="1h")
        world.wait(days=1)
        world.racing("put", "trash/", lambda: world.archive.outputs.delete("o")).gc()
        world.archive.outputs.save("o", "new")
        assert world.holding("secret") and world.archive.trash.list() == []
        assert world.open().gc().ok
        assert (world.holding("secret"), world.archive.trash.list()) == ([], [])

    def test_one_that_cannot_be_copied_stays(self, world):
        def full(method, key):
            if method == "put" and key.startswith("trash/outputs/a~"):
                raise NoSpace("No space left on device.")

        for id in "ab":
            world.archive.outputs.save(id, id)
        world.archive.retention.set(outputs="1h")
        world.wait(days=1)
        report = world.open(full).gc()
        assert ([i.id for i in report.items], [f.id for f in report.failures]) == (["b"], ["a"])
        assert world.archive.outputs.get("a") == "a"

    def test_check_reads_them(self, world):
        world.archive.outputs.save("o", "text")
        expire(world)
        key = world.damage("trash/outputs/")
        assert [failure.key for failure in world.open().check().failures] == [key]
        with pytest.raises(s3store.CorruptError):
            world.open().trash.list()
        assert world.open().trash.empty().counts == {"trash": 1}


class TestPruned:
    @staticmethod
    def save(threads, steps, text):
        for n in steps:
            state = {"text": text, "chat": [f"step-{i}." for i in range(n + 1)], "own": f"own-{n}."}
            log = {"chat": LogWrite(n, [f"entry-{n}"])}
            threads.save("t", n, state, parent=n - 1 if n else None, logs=log)
            threads.add_writes("t", n, {"result": [state, f"write-{n}."]})

    @staticmethod
    def whole(archive, id="t"):
        saved = [(c.id, c.parent, c.state, c.writes) for c in archive.checkpoints.history(id)]
        return saved, archive.checkpoints.log(id, "chat")

    def test_checkpoints_go_back_in_their_places(self, world, other_world, noise):
        threads, text, writer = world.archive.checkpoints, noise(150_000), Writer()
        self.save(other_world.archive.checkpoints, range(12), text)
        for steps in (range(5), range(5, 9), range(9, 12)):
            self.save(threads, steps, text)
            expire(world, keep_checkpoints=2)
        assert [item.pruned for item in world.archive.trash.list()] == [3, 4, 3]
        threads.get("t", writer=writer)
        world.open().trash.restore("thread", "t", item=world.archive.trash.list()[1].item)
        assert threads.thread("t").checkpoint_count == 6
        world.open().trash.restore("thread", "t")
        assert self.whole(world.open()) == self.whole(other_world.archive)
        threads.save("t", "next", {}, parent=11, writer=writer)
        assert world.objects("/trash") == {}
        assert world.open().check(read_data=True).ok

    def test_a_thread_that_was_pruned_and_then_expired_comes_back_whole(self, world):
        self.save(world.archive.checkpoints, range(5), "")
        before = self.whole(world.archive)
        expire(world, keep_checkpoints=2), expire(world, checkpoints="1h")
        with pytest.raises(ConflictError, match="before its parts"):
            world.archive.trash.restore("thread", "t", item=world.archive.trash.list()[1].item)
        world.archive.checkpoints.save("t", "new", {})
        world.archive.trash.restore("thread", "t", new_id="old")
        assert (self.whole(world.open(), "old"), world.archive.trash.list()) == (before, [])

    def test_removing_one_reaches_the_trash(self, world):
        self.save(world.archive.checkpoints, range(5), "")
        expire(world, keep_checkpoints=1)
        assert world.archive.checkpoints.remove("t", [1, "unknown"]) == 1
        assert world.holding("own-1.") == world.holding("write-1.") == []
        world.archive.trash.restore("thread", "t")
        assert [c.state["own"] for c in world.open().checkpoints.history("t")] == [
            f"own-{n}." for n in (4, 3, 2, 0)
        ]

    def test_what_has_been_written_again_is_not_replaced(self, world):
        threads = world.archive.checkpoints
        for id in "abc":
            threads.save("t", id, "old")
        expire(world, keep_checkpoints=1)
        threads.save("t", "a", "new")
        report = world.archive.trash.restore("thread", "t")
        assert "stays in the trash" in report.failures[0].reason
        assert [(c.id, c.state) for c in threads.history("t")] == [
            *(("a", "new"), ("c", "old"), ("b", "old"))
        ]
        with pytest.raises(ConflictError):
            world.archive.trash.restore("thread", "t")
        world.archive.trash.restore("thread", "t", new_id="old")
        assert threads.get("old").state == "old"

    def test_a_log_that_has_been_written_over_takes_a_new_id(self, world):
        threads = world.archive.checkpoints
        threads.save("t", "a", 1, logs={"log": LogWrite(0, ["shared", "a"])})
        threads.save("t", "b", 2, logs={"log": LogWrite(1)})
        expire(world, keep_checkpoints=1)
        threads.save("t", "c", 3, logs={"log": LogWrite(1, ["c"])})
        with pytest.raises(ConflictError, match="written over"):
            world.archive.trash.restore("thread", "t")
        world.archive.trash.restore("thread", "t", new_id="old")
        assert threads.log("old", "log") == ["shared", "a"]

    def test_a_head_does_not_grow_with_the_number_of_passes(self, world, noise):
        world.archive.retention.set(keep_checkpoints=1)
        for n in range(40):
            world.archive.checkpoints.save("t", n, noise(20_000))
            world.archive.gc()
        assert len(world.archive.trash.list()) == 39
        assert len(world.objects()["heads/checkpoints/t"]) < 20_000

    def test_memories_past_their_time(self, world):
        store = world.archive.memories.open("notes")
        store.write(NewMemory(("ann",), k, f"old-{k}", [[1.0, 0.0]], ttl="1h") for k in "abc")
        [created] = store.get([(("ann",), "a")])
        world.wait(days=1)
        assert world.archive.gc().counts == {"memories": 1}
        assert (store.search(), store.namespaces()) == ([], [])
        [item] = world.archive.trash.list()
        assert (item.kind, item.id, item.rule, item.pruned) == ("memory", "notes.ann", "ttl", 3)
        store.write([NewMemory(("ann",), "b", "new"), NewMemory(("ann",), "c", None)])
        assert world.holding("old-c") == []
        world.archive.trash.restore("memory", "notes.ann")
        [found] = store.search(near=[1.0, 0.0], expired=False)
        assert (found.value, found.created_at) == ("old-a", created.created_at)
        world.archive.trash.restore("memory", "notes.ann", new_id="notes.old")
        assert {(*m.namespace, m.value) for m in store.search()} == {
            *(("ann", "old-a"), ("ann", "new"), ("old", "old-b"))
        }
        assert store.namespaces() == [("ann",), ("old",)]

    def test_a_memory_that_is_deleted_during_a_restore_stays_deleted(self, world):
        store = world.archive.memories.open("notes")
        for age, keys in ("old", "ab"), ("new", "a"):
            store.write(NewMemory(("ann",), key, f"{age}-{key}", ttl="1h") for key in keys)
            world.wait(days=1)
            world.archive.gc()
        # The restore leaves "old-a" in the trash, as "new-a" has taken its key.
        delete = partial(store.write, [NewMemory(("ann",), "a", None)])
        racing = world.racing("swap", "heads/memories/", delete)
        racing.trash.restore("memory", "notes.ann", new_id="notes.old")
        assert {found.value for found in store.search()} == {"new-a", "old-b"}
        assert world.holding("old-a") == []


class TestCited:
    def test_a_run_that_begins_during_the_pass_gets_its_plan_back(self, world):
        world.archive.plans.save(Plan(id="p", query="q")), world.archive.plans.save(Plan(id="q"))
        world.archive.retention.set(plans="1h")
        world.wait(days=1)
        begin = lambda: world.archive.runs.save(Run(id="r", plan_id="p"))  # noqa: E731
        report = world.racing("swap", "heads/plans/p", begin).gc()
        assert ([i.id for i in report.items], [i.id for i in report.restored]) == (["q"], ["p"])
        assert [plan.id for plan in world.archive.plans.find("q")] == ["p"]

    @pytest.mark.parametrize("job", ["soon", "late", "shards", "empty"])
    def test_it_is_restored_before_the_trash_is_emptied(self, world, fill, job):
        fill(world.archive)
        expire(world)
        world.archive.runs.save(Run(id="new", plan_id="p", conversation_id="c"))
        world.wait(days=0 if job == "soon" else 8)
        planned = world.open().gc(dry_run=True)
        if job == "empty":
            reports = [world.open().trash.empty()]
        else:
            workers = 5 if job == "shards" else 1
            reports = [world.open().gc(shard=(n, workers)) for n in range(workers)]
        restored = sorted(item for report in reports for item in report.restored)
        assert [item.id for item in restored] == ["c", "p"]
        assert restored == planned.restored
        assert len(texts(world.archive)) == 101

    def test_a_damaged_run_neither_restores_nor_frees_anything(self, world):
        world.archive.plans.save(Plan(id="p"))
        expire(world)
        world.archive.runs.save(Run(id="r"))
        world.damage("heads/runs/r")
        world.wait(days=8)
        report = world.open().gc()
        assert (report.items, report.restored, len(world.archive.trash.list())) == ([], [], 1)


class TestCost:
    def test_one_read_and_one_write_a_record_also_with_segments(self, world, noise):
        for n in range(30):
            world.archive.conversations.extend(n, [noise(140_000 if n < 3 else 10), "hi"])
            world.archive.checkpoints.save(n, "k", noise(140_000 if n < 3 else 10))
            world.archive.outputs.save(n, "text")
        world.archive.retention.set(**dict.fromkeys(KINDS, "1h"))
        for wait, verb, reads, writes in ((1, "conversation", 90, 90), (8, "trash", 60, 60)):
            world.wait(days=wait)
            assert verb in (job := world.open()).gc().counts
            assert job.stats().reads - reads <= 6 and job.stats().writes - writes <= 5
            assert job.stats().lists + job.stats().deletes <= 10
            assert (job := world.open()).gc().items == []
            assert job.stats().requests <= 8

    @pytest.mark.parametrize("workers", [1, 3])
    def test_a_listing_reads_no_trashed_record(self, world, workers):
        for n in range(60):
            world.archive.conversations.append(n, "old")
            world.archive.runs.save(Run(id=n, state="FAILED"))
            world.archive.memories.open("m").write([NewMemory((str(n),), "k", 1, ttl="1h")])
        world.archive.retention.set(conversations="1h", runs="1h")
        world.wait(days=1)
        world.archive.conversations.append("new", "hi")
        for n in range(workers):
            world.open().gc(shard=(n, workers))
        reader = world.open()
        assert [chat.id for chat in reader.conversations.list()] == ["new"]
        assert reader.stats().requests == 3  # The listing, its hints, and the one head.
        assert [*reader.runs.list(), *reader.memories.open("m").search()] == []
        assert reader.stats().reads <= 2 + 2

    def test_listing_the_trash_reads_no_other_record(self, world):
        world.archive.conversations.append("old", "hi")
        expire(world)
        for n in range(300):
            world.archive.conversations.append(n, "x" * n + str(hash(n)) * n)
        assert len((reader := world.open()).trash.list()) == 1
        assert reader.stats().requests == 3


def test_du_and_export_keep_it_apart(world, fill, tmp_path):
    fill(world.archive)
    expire(world)
    usage = {row.collection: row for row in world.archive.du()}
    assert {name for name, row in usage.items() if row.records} == {
        *("reserved", "retention", "stores", "trash")
    }
    assert (usage["trash"].records, usage["trash"].bytes > 100_000) == (5, True)
    world.archive.conversations.append("c", "new")
    counts = world.archive.export(tmp_path).counts
    assert (counts["messages"], {"runs", "kept", "artifacts", "outputs"} & counts.keys()) == (
        1,
        set(),
    )


def test_a_record_of_format_1_stays_absent_and_safe_for_its_release(tmp_path):
    def header():
        body = zstandard.decompress((tmp_path / "heads/conversations/chat").read_bytes())
        return json.loads(body.partition(b"\n")[0])

    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path, dirs_exist_ok=True)
    archive, fields = s3store.open(tmp_path), header().keys()
    before = repr((archive.conversations.messages("chat"), [*archive.runs.list()]))
    assert archive.retention.get().trash == timedelta(days=7)  # As 0.1.0 stored the policy.
    archive.retention.release("conversation", "chat")
    policy = Policy(**dict.fromkeys(("conversations", "runs"), timedelta(seconds=1)))
    with patch("s3store.upkeep.retention.nearest_policy", return_value=policy):
        assert archive.gc().ok
    # Release 0.1.0 refuses other fields, and deletes nothing under a hold.
    assert (header()["format"], header().keys(), header()["facts"]) == (1, fields, {})
    assert header()["hold"]["reason"].startswith("Not a hold")
    assert "chat" not in [hold.id for hold in s3store.open(tmp_path).retention.holds()]
    assert archive.trash.restore(since="1h").ok
    assert repr((archive.conversations.messages("chat"), [*archive.runs.list()])) == before
    assert (header()["format"], header()["hold"]) == (1, None)


def test_a_write_of_format_1_does_not_hide_the_trash(world):
    def as_0_1_0():
        return patch.object(head, "_stored_size", lambda _, size: size // 256 * 256 + 512)

    archive = world.archive
    with patch.object(frames, "FORMAT", 1):
        archive.conversations.append("c", "old")
        archive.checkpoints.save("t", 1, 1), archive.checkpoints.save("t", 2, 2)
        expire(world, conversations="1h", keep_checkpoints=1)
        archive.retention.clear()
        with as_0_1_0():
            archive.checkpoints.save("t", 3, 3)
            with archive.conversations.lease("c"):
                pass
    assert [item.id for item in archive.trash.list()] == ["t"]
    assert world.open().gc().items == []
    assert sorted(item.id for item in archive.trash.list()) == ["c", "t"]


def test_a_live_head_that_only_looks_trashed_is_listed(world):
    with patch.object(frames, "FORMAT", 1), patch.object(head, "_stored_size", lambda *_: 510):
        world.archive.conversations.append("c", "hi")
    assert world.open().gc().items == world.open().trash.list() == []
    assert [chat.id for chat in world.open().conversations.list()] == ["c"]
    assert ("conversations", 1) in [(row.collection, row.records) for row in world.open().du()]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Name a kind and an id"),
        ({"kind": "run"}, "Name a kind and an id"),
        ({"since": "1h", "new_id": "x"}, "Name a kind and an id"),
        ({"kind": "chat", "id": "c"}, "not a kind"),
        ({"id": "c"}, "not a kind"),
    ],
)
def test_a_wrong_call_is_refused(world, arguments, cause):
    with pytest.raises(InvalidValueError, match=cause):
        world.archive.trash.restore(**arguments)


def test_the_async_twin(world):
    async def main(trash):
        [item] = await trash.list()
        return (await trash.restore(item.kind, item.id)).counts, (await trash.empty()).items

    world.archive.conversations.append("c", "hi")
    expire(world)
    assert asyncio.run(main(world.archive.aio.trash)) == ({"conversation": 1}, [])


def test_since_does_not_read_what_went_to_the_trash_earlier(world):
    for n in range(30):
        world.archive.conversations.append(f"old{n}", "Hello")
    expire(world)
    world.wait(days=1)
    world.archive.conversations.append("new", "Hello")
    expire(world)
    archive = world.open()
    assert [item.id for item in archive.trash.list(since=timedelta(hours=1))] == ["new"]
    assert archive.trash.restore(since=timedelta(hours=1)).counts == {"conversation": 1}
    assert archive.stats().requests < 30


def test_a_limit_reads_little_more_than_the_latest(world):
    for n in range(300):
        world.archive.conversations.append(f"old{n}", "Hello")
    expire(world)
    for n in range(3):
        world.archive.outputs.save(f"o{n}", "Hello")
        world.archive.conversations.append(f"c{n}", "Hello")
        expire(world)
    everything, archive = world.open().trash.list(), world.open()
    assert len(everything) == 306
    assert archive.trash.list(limit=5) == everything[:5]
    assert archive.stats().requests < 100
    assert archive.trash.list(limit=400) == everything
    with pytest.raises(InvalidValueError, match="limit"):
        archive.trash.list(limit=0)
