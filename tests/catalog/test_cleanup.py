"""After `erase`, or a delete and a `gc`, the bytes of no catalog have a word of what went."""

import sys
from contextlib import contextmanager, nullcontext, suppress
from unittest.mock import patch

import pytest

from s3store.errors import AccessDeniedError
from s3store.upkeep.shards import Shard

WORD = "zanzibar"
NEED_THE_EXTRA = ("indexing", "batches", "merging", "building", "parquet")


@contextmanager
def without_the_extra():
    with patch.dict(sys.modules, {"pyarrow": None}):
        for name in NEED_THE_EXTRA:
            sys.modules.pop(f"s3store.catalog.{name}", None)
        with patch.dict(vars(sys.modules["s3store.catalog"])) as attributes:
            for name in NEED_THE_EXTRA:
                attributes.pop(name, None)
            yield


def a_message(ann):
    ann.conversations.append("c", WORD, id="m")
    return lambda: ann.conversations.pop("c", id="m")


def an_edited_message(ann):
    ann.conversations.append("c", WORD, id="m")
    return lambda: ann.conversations.append("c", "redacted", id="m")


def a_message_long_ago(ann):
    ann.conversations.append("c", WORD, id="m")
    ann.conversations.extend("c", ["later"] * 300)
    return lambda: ann.conversations.pop("c", id="m")


def a_conversation(ann):
    ann.conversations.append(WORD, "hello", metadata={"title": WORD})
    return lambda: ann.conversations.delete(WORD)


def an_artifact(ann):
    ann.artifacts.put("c", f"{WORD}.txt", "hello")
    return lambda: ann.artifacts.delete("c", f"{WORD}.txt")


def a_replaced_output(ann):
    ann.outputs.save("o", WORD)
    return lambda: ann.outputs.save("o", "x" * len(WORD))


def a_run(ann):
    ann.runs.upsert("r", error=WORD)
    return lambda: ann.runs.delete("r")


@pytest.fixture
def ann(world):
    """A scope with a catalog of its own, inside one that has another scope's records too."""
    world.say("c", "stays", scope=["bob"])
    world.say("c", "hello", scope=["ann"])
    return world.archive.scope("ann")


@pytest.mark.parametrize("extra", [nullcontext, without_the_extra])
@pytest.mark.parametrize(
    "write",
    [a_message_long_ago, an_edited_message, a_conversation, an_artifact, a_replaced_output, a_run],
)
def test_a_delete_and_a_gc_leave_no_word(world, ann, monkeypatch, write, extra):
    monkeypatch.setattr("s3store.journal.compaction.INLINE_WEIGHT", 600)  # Entries are sealed too.
    delete = write(ann)
    for _ in range(2):  # So that there are dead copies as well.
        ann.index(), world.archive.index()
        world.say("c", "more", scope=["ann"])
    assert {key.startswith("scopes/") for key in world.catalogs_holding(WORD)} == {True, False}

    delete()
    with extra():
        assert world.open().gc().ok
    assert world.catalogs_holding(WORD) == []
    assert world.texts() == world.texts(fresh=True) and "stays" in world.texts()
    assert bool(world.catalog().as_of) == (extra is nullcontext)


@pytest.mark.parametrize("extra", [nullcontext, without_the_extra])
def test_erase_leaves_no_word_in_any_catalog(world, fill, extra):
    world.say("c", "stays", scope=["org", "bob"])
    user = world.archive.scope("org", WORD)
    fill(user.scope("inner"), WORD)
    for archive in world.archive, world.archive.scope("org"), user, user.scope("inner"):
        archive.index()
    with extra():
        report = world.open().scope("org", WORD).erase()
    assert report.ok and "catalog" not in report.counts
    # The scope's name stays only in the keys of its own tombstones.
    assert [
        key for key in world.catalogs_holding(WORD) if len(world.objects(key)[key]) != 192
    ] == []
    assert world.texts() == ["stays"] and world.archive.scope("org").scopes() == ["bob"]


@pytest.mark.parametrize("scope", [(), ("ann",)])
def test_gc_of_any_scope_and_in_shards_cleans_the_catalogs_around_it(world, ann, scope):
    delete = a_message(ann)
    world.archive.index()
    delete()
    world.archive.index()
    assert world.catalogs_holding(WORD)
    assert all(world.open().scope(*scope).gc(shard=(n, 3)).ok for n in range(3))
    assert world.catalogs_holding(WORD) == [] and world.texts() == ["hello", "stays"]


@pytest.mark.parametrize(
    ("erasing", "extra"), [(False, nullcontext), (True, nullcontext), (True, without_the_extra)]
)
@pytest.mark.parametrize("merging", [False, True])
@pytest.mark.parametrize(
    ("method", "key", "skip"),
    [("get", "heads/catalogs", 1), ("put", "/part~", 0), ("page", "/part~", 0)],
)
def test_a_pass_that_had_read_it_does_not_bring_it_back(
    world, ann, method, key, skip, merging, erasing, extra
):
    def remove():
        cold = world.open()
        if not erasing:
            delete()
        with extra():
            assert (cold.scope("ann").erase() if erasing else cold.gc()).ok
        assert world.catalogs_holding(WORD) == []
        removed.append(True)

    delete, removed = a_message(ann), []
    for n in range(3 * merging):  # The pass then has the word from an old part, which it merges.
        world.archive.index()
        world.say(f"c{n}", "filler")
    assert world.racing(method, key, remove, skip).index().ok
    assert removed and world.catalogs_holding(WORD) == []
    assert world.texts() == world.texts(fresh=True) and "stays" in world.texts()


def test_what_is_deleted_during_a_merge_is_not_forgotten(world, ann):
    def notice():
        delete()
        assert world.open().index(shard=owner).removed == 1

    delete = a_run(ann)
    owner = next((n, 64) for n in range(64) if Shard(n, 64).owns("scopes/ann/heads/runs/r"))
    for n in range(3):
        world.archive.index()
        world.say(f"c{n}", "filler")
    assert world.racing("put", "/part~", notice).index().ok
    assert len(world.parts()) == 1 and world.rows("runs", "id") == []
    assert world.catalogs_holding(WORD)
    assert world.archive.gc().ok and world.catalogs_holding(WORD) == []


def test_a_first_pass_that_begins_during_an_erasure_is_found(world, ann):
    a_message(ann)
    assert world.racing("swap", "heads/conversations/c", ann.index).scope("ann").erase().ok
    assert world.objects("heads/catalogs") and world.catalogs_holding(WORD) == []


def test_what_a_killed_pass_uploaded_goes_at_once(world, ann):
    def kill():
        raise world.Killed

    a_message(ann)
    with suppress(world.Killed):
        world.racing("page", "/part~", kill).index()
    assert world.catalogs_holding(WORD)
    assert ann.erase().ok and world.catalogs_holding(WORD) == []


def test_a_damaged_catalog_is_cleaned_too(world, ann):
    a_message(ann)
    world.archive.index()
    world.damage("heads/catalogs")
    assert world.open().scope("ann").erase().ok
    assert world.catalogs_holding(WORD) == [] and world.texts() == ["stays"]


def test_erase_says_so_when_it_cannot_clean_a_catalog(world, ann):
    def tenant(method, key):
        if key == "heads/catalogs/catalog":
            raise AccessDeniedError("No.")

    world.archive.index()
    [failure] = world.open(tenant).scope("ann").erase().failures
    assert (failure.kind, failure.key) == ("catalog", "heads/catalogs/catalog")
    with world.refusing_deletes("/part~"):
        assert [failure.kind for failure in world.open().scope("ann").erase().failures] == [
            "catalog"
        ]
    assert ann.erase().ok and world.catalogs_holding("hello") == []


def test_a_held_record_stays_in_the_catalogs(world, ann):
    a_conversation(ann)
    ann.retention.hold("conversation", "c")
    ann.index()
    assert ann.erase().held and world.catalogs_holding(WORD) == []
    assert world.catalog("ann").as_of and world.texts(scope=["ann"]) == ["hello"]


def test_what_a_policy_expires_is_out_of_the_tables(world, ann):
    a_message(ann)
    world.archive.index()
    ann.retention.set(conversations="1d")
    world.wait(days=2)
    assert world.archive.gc().ok
    assert world.texts() == ["stays"] and world.catalogs_holding(WORD) == []


@pytest.mark.parametrize("extra", [nullcontext, without_the_extra])
def test_gc_rewrites_no_part_for_records_that_only_grew(world, ann, extra):
    world.archive.index()
    [before] = world.objects("/part~")
    world.say("c", "more", scope=["ann"])
    with extra():
        assert world.open().gc().ok
    assert before in world.objects("/part~") and world.catalog().as_of
    assert ("more" in world.texts()) == (extra is nullcontext)


def test_gc_makes_no_catalog_and_a_dry_run_changes_none(world, ann):
    world.archive.gc()
    assert not world.objects("catalogs")
    world.archive.index()
    ann.conversations.delete("c")
    before = world.objects()
    assert world.archive.gc(dry_run=True).ok and world.archive.erase(dry_run=True).ok
    assert world.objects() == before
