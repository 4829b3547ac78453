"""No copy undoes an erasure, and the next one carries it to the backup."""

from contextlib import suppress
from itertools import count

import pytest

import s3store
from s3store import NewMemory

ANN = "ann@example.com"
SKEWS = [-3, 0, 3]


def write(archive, word):
    archive.conversations.append("c", word)
    archive.artifacts.put("c", "f", word)
    archive.outputs.save("o", word)
    return archive


def read(archive):
    """The words that `write` left."""
    found = set()
    with suppress(s3store.NotFoundError):
        found |= {message.data for message in archive.conversations.messages("c")}
    with suppress(s3store.NotFoundError):
        found.add(archive.outputs.get("o"))
    return found


@pytest.fixture
def new_world(world):
    return type(world)


@pytest.fixture
def pair(world, other_world):
    """An archive with Ann in it, and its backup."""
    write(world.archive.scope(ANN), "secret")
    world.archive.copy(other_world.archive)
    return world.archive, other_world.archive


def test_a_restore_leaves_out_the_user_and_the_next_copy_removes_her(
    world, other_world, new_world, fill
):
    live, backup = world.archive, other_world.archive
    fill(live.scope(ANN)).retention.set(runs="9d")
    fill(live.scope(ANN, "inner")).memories.open("m").write([NewMemory(("a",), "k", "secret")])
    write(live.scope("bob"), "public")
    live.copy(backup)
    live.scope(ANN).conversations.delete("c")  # Only the backup has it when she is erased.
    live.scope("bob").conversations.delete("c")
    live.scope(ANN).erase()

    report = backup.copy(live, overwrite=True)
    assert (report.ok, report.counts, report.left_out) == (True, {"conversation": 1}, 16)
    assert world.holding("secret") == []
    [failure] = backup.scope(ANN).copy(live.scope(ANN), only=[("run", "r")]).failures
    assert "was erased" in failure.reason

    live.scope("bob").conversations.delete("c")
    report = live.copy(backup)
    assert report.ok and len(report.erased) == 16
    assert {item.scope for item in report.erased} == {(ANN,), (ANN, "inner")}
    assert other_world.holding("secret") == other_world.holding(ANN) == []
    assert (backup.scopes(), len(backup.scope("bob").conversations.messages("c"))) == (["bob"], 1)
    assert live.copy(backup).erased == []


def test_a_new_bucket_learns_of_the_erasure_but_not_of_the_name(world, new_world):
    live, weekly, nightly, new = world.archive, *(new_world().archive for _ in "ab"), new_world()
    write(live.scope("acme", "ann"), "secret")
    live.copy(weekly)
    live.scope("acme", "ann").erase()
    live.copy(nightly)
    nightly.copy(new.archive)
    assert weekly.copy(new.archive).left_out == 2
    assert new.holding("secret") == []
    assert not [key for key in new.objects() if "ann" in key]
    new.archive.copy(weekly)
    assert weekly.scopes() == []


@pytest.mark.parametrize("erased", [(), ("acme",), ("acme", ANN)])
@pytest.mark.parametrize("copied", [(), ("acme",), ("acme", ANN), ("acme", ANN, "inner")])
def test_any_scope_copied_to_any_other_follows_any_erasure_over_it(
    world, other_world, erased, copied
):
    write(world.archive.scope("acme", ANN, "inner"), "secret")
    source, backup = world.archive.scope(*copied), other_world.archive.scope("backups", "one")
    write(other_world.archive.scope("backups", "two"), "public")
    source.copy(backup)
    world.archive.scope(*erased).erase()
    assert backup.copy(source).left_out == 2
    assert len(source.copy(backup, allow_erase_all=not erased).erased) == 2
    assert world.holding("secret") == other_world.holding("secret") == []
    assert read(other_world.archive.scope("backups", "two")) == {"public"}


def test_the_policy_of_an_erased_archive_stays_in_both(pair):
    live, backup = pair
    policy = live.retention.set(runs="9d")
    live.copy(backup)
    live.erase()
    assert live.copy(backup, allow_erase_all=True).ok
    fresh = s3store.open("memory://")
    assert backup.copy(fresh).counts == {"policy": 1}
    assert backup.retention.get() == fresh.retention.get() == policy


@pytest.mark.parametrize("backup_ahead", SKEWS)
@pytest.mark.parametrize("new_ahead", SKEWS)
def test_what_she_writes_afterwards_is_kept_whatever_the_clocks_say(
    world, other_world, new_world, backup_ahead, new_ahead
):
    other_world.wait(backup_ahead)
    (new := new_world()).wait(new_ahead)
    live, backup, weekly = new.archive, other_world.archive, new_world().archive
    write(world.archive.scope(ANN), "secret")
    world.archive.copy(backup)
    world.archive.copy(weekly)
    backup.copy(live)
    live.scope(ANN).erase()
    write(live.scope(ANN), "afterwards")

    assert weekly.copy(live, overwrite=True).left_out == 2
    for _ in range(2):
        assert live.copy(backup).ok
        assert read(backup.scope(ANN)) == {"afterwards"}
    assert other_world.holding("secret") == []
    live.scope(ANN).conversations.delete("c")
    live.scope(ANN).outputs.delete("o")
    assert live.copy(backup).erased == []
    for restored in (live, new_world().archive):
        assert backup.copy(restored).ok
        assert read(restored.scope(ANN)) == {"afterwards"}

    live.scope(ANN).erase()
    assert live.copy(backup).ok
    assert other_world.holding("afterwards") == []


@pytest.mark.parametrize("ahead", SKEWS)
def test_what_she_writes_in_a_restored_archive_is_backed_up(pair, new_world, ahead):
    live, backup = pair
    live.scope(ANN).erase()
    live.copy(backup)
    (new := new_world()).wait(ahead)
    backup.copy(new.archive)
    write(new.archive.scope(ANN), "afterwards")
    for _ in range(2):
        assert new.archive.copy(backup).ok
        assert read(backup.scope(ANN)) == {"afterwards"}


@pytest.mark.parametrize("ahead", SKEWS)
def test_work_done_at_the_destination_is_never_removed(world, other_world, ahead):
    other_world.wait(ahead)
    live, backup = world.archive.scope(ANN), other_world.archive.scope(ANN)
    live.conversations.append("went on", "secret")
    live.copy(backup)
    write(backup, "before")
    live.erase()
    backup.conversations.append("went on", "afterwards")
    backup.conversations.append("new", "afterwards")
    before = other_world.objects("heads/")
    report = live.copy(backup, overwrite=True)
    assert sorted(failure.kind for failure in report.failures) == ["conversation"] * 2 + ["output"]
    assert (other_world.objects("heads/"), read(backup)) == (before, {"before"})
    assert backup.copy(live).counts == {"conversation": 1}
    assert [conversation.id for conversation in live.conversations.list()] == ["new"]


def test_an_erasure_in_the_backup_alone_keeps_her_out_of_it(world, other_world, pair):
    live, backup = pair
    backup.scope(ANN).erase()
    assert live.copy(backup).left_out == 2
    live.scope(ANN).conversations.append("c", "afterwards")
    [failure] = live.copy(backup).failures
    assert "erase the scope there" in failure.reason
    assert other_world.holding("secret") == []
    assert not backup.copy(live).ok
    assert read(live.scope(ANN)) == {"secret", "afterwards"}
    live.scope(ANN).erase()
    write(live.scope(ANN), "afterwards")
    assert live.copy(backup).ok and backup.copy(live).ok


@pytest.mark.parametrize("restored", [False, True])
def test_a_hold_at_the_source_spares_the_record_in_both(pair, new_world, restored):
    live, backup = pair
    if restored:
        backup.copy(live := new_world().archive)
    live.scope(ANN).retention.hold("conversation", "c")
    live.scope(ANN).erase()
    assert [item.kind for item in live.copy(backup).erased] == ["output"]
    live.scope(ANN).retention.release("conversation", "c")
    fresh = new_world().archive
    for source, destination in (live, backup), (backup, live), (backup, fresh):
        report = source.copy(destination)
        assert (report.ok, report.erased, report.left_out) == (True, [], 0)
        assert read(destination.scope(ANN)) == {"secret"}


def test_a_restored_record_that_a_hold_spared_is_backed_up_after_its_release(pair, new_world):
    backup, live = pair[1], new_world().archive
    backup.copy(live)
    live.scope(ANN).retention.hold("conversation", "c")
    live.scope(ANN).erase()
    live.scope(ANN).retention.release("conversation", "c")
    assert live.copy(backup).unchanged == 1
    assert read(backup.scope(ANN)) == {"secret"}


@pytest.mark.parametrize("held", ["conversation", "scope"])
def test_a_hold_in_the_backup_spares_the_record_there_until_its_release(other_world, pair, held):
    live, backup = pair
    holder, id = (backup, ANN) if held == "scope" else (backup.scope(ANN), "c")
    holder.retention.hold(held, id, "case 7")
    live.scope(ANN).erase()
    for _ in range(2):
        report = live.copy(backup)
        assert report.ok
        assert {(ANN,)} == {hold.scope for hold in report.held if hold.kind == "conversation"}
    assert backup.scope(ANN).artifacts.get("c", "f").data == b"secret"
    assert bool(backup.scope(ANN).outputs.list().items) == (held == "scope")
    backup.copy(live)
    assert read(live.scope(ANN)) == set()
    holder.retention.release(held, id)
    assert live.copy(backup).ok
    assert other_world.holding("secret") == []


def test_a_scope_on_hold_at_the_source_stays_whole(pair, new_world):
    live, backup = pair
    live.retention.hold("scope", ANN)
    live.erase()
    assert live.copy(backup, allow_erase_all=True).erased == []
    backup.copy(fresh := new_world().archive)
    assert fresh.scope(ANN).outputs.get("o") == "secret"
    assert fresh.scope(ANN).artifacts.get("c", "f").data == b"secret"


def test_a_hold_that_the_source_released_does_not_spare_it(other_world, pair):
    live, backup = pair
    live.scope(ANN).retention.hold("conversation", "c")
    live.copy(backup)
    live.scope(ANN).retention.release("conversation", "c")
    live.scope(ANN).erase()
    assert backup.copy(live).left_out == 2
    assert live.copy(backup).held == []
    assert other_world.holding("secret") == []


@pytest.mark.parametrize("afterwards", [False, True])
def test_it_reaches_the_trash_of_the_backup(world, other_world, pair, afterwards):
    live, backup = pair
    backup.retention.set(conversations="1d", outputs="1d")
    for each in (world, other_world):
        each.wait(days=2)
    assert backup.gc().counts == {"conversation": 1, "output": 1}
    live.scope(ANN).erase()
    if afterwards:
        write(backup.scope(ANN), "afterwards")
    assert len(live.copy(backup).erased) == 2
    assert other_world.holding("secret") == []
    assert read(backup.scope(ANN)) == ({"afterwards"} if afterwards else set())


def test_a_copy_that_is_killed_at_any_request_is_finished_by_the_next(world, pair, new_world):
    live, before = pair[0], pair[1]
    backups = []
    live.scope(ANN).erase()
    write(live.scope(ANN), "afterwards")
    for requests in count():
        before.copy((target := new_world()).archive)
        backups.append(target)
        with suppress(world.Killed):
            if live.copy(target.killed_after(requests)).ok:
                break
        target.archive.copy(live)
        assert world.holding("secret") == []
        assert live.copy(target.archive).ok
        assert (target.holding("secret"), read(target.archive.scope(ANN))) == ([], {"afterwards"})
    assert len(backups) > 10


def test_an_erase_that_is_killed_once_it_has_deleted_anything_is_not_undone(new_world):
    for requests in count():
        live, backup = new_world(), new_world()
        write(live.archive.scope(ANN), "secret")
        live.archive.copy(backup.archive)
        before = live.objects("scopes/")
        with suppress(live.Killed):
            if live.killed_after(requests).scope(ANN).erase().ok:
                break
        if live.objects("scopes/") != before:
            assert backup.archive.copy(live.archive).counts == {}
            live.archive.copy(backup.archive)
            assert backup.holding("secret") == []
    assert requests > 5


@pytest.mark.parametrize("deleted_before", [False, True])
def test_an_erase_at_any_request_of_a_restore_is_not_undone(new_world, deleted_before):
    for requests in count():
        live, backup, erased = new_world(), new_world(), []
        ann = write(live.archive.scope(ANN), "secret")
        live.archive.copy(backup.archive)
        if deleted_before:
            ann.conversations.delete("c")
            ann.outputs.delete("o")
        else:
            live.bucket.delete([*live.objects("scopes/")])
        turns = count()

        def hook(method, key, ann=ann, turns=turns, erased=erased, requests=requests):
            if next(turns) == requests:
                erased.append(ann.erase())

        backup.archive.copy(live.open(hook))
        if not erased:
            break
        assert read(ann) == set()
    assert requests > 8


def test_an_erase_at_any_request_of_a_backup_reaches_it_the_next_time(new_world):
    for requests in count():
        live, backup, erased = new_world(), new_world(), []
        ann, turns = write(live.archive.scope(ANN), "secret"), count()

        def hook(method, key, ann=ann, turns=turns, erased=erased, requests=requests):
            if next(turns) == requests:
                erased.append(ann.erase())
                write(ann, "afterwards")

        live.open(hook).copy(backup.archive)
        if not erased:
            break
        live.archive.copy(backup.archive, overwrite=True)
        assert (backup.holding("secret"), read(backup.archive.scope(ANN))) == ([], {"afterwards"})
    assert requests > 3


def test_a_write_at_the_destination_just_before_the_removal_survives(other_world, pair):
    live, backup = pair
    live.scope(ANN).erase()
    append = backup.scope(ANN).conversations.append
    live.copy(other_world.racing("swap", "heads/", lambda: append("c", "afterwards")))
    assert "afterwards" in read(backup.scope(ANN))


def test_it_reaches_the_catalog_of_the_backup(other_world, pair):
    pytest.importorskip("pyarrow")
    live, backup = pair
    live.scope("bob").conversations.append("c", "public")
    live.copy(backup)
    backup.index()
    before = other_world.objects("objects/catalogs/")
    live.scope(ANN).erase()
    assert live.copy(backup).ok
    assert before and not before.keys() & other_world.objects().keys()
    assert backup.check(read_data=True).ok


@pytest.mark.parametrize("erased_first", [False, True])
def test_a_restore_from_the_backups_trash_undoes_no_erasure(world, other_world, pair, erased_first):
    live, backup = pair
    live.scope(ANN).memories.open("m").write([NewMemory(("a",), "k", "secret", ttl="1h")])
    live.copy(backup)
    backup.retention.set(conversations="1h", outputs="1h")
    other_world.wait(days=1)
    world.wait(days=1)
    assert other_world.open().gc().counts == {"conversation": 1, "memories": 1, "output": 1}
    backup.retention.clear()
    steps = [lambda: backup.trash.restore(since="1d"), live.scope(ANN).erase]
    for step in reversed(steps) if erased_first else steps:
        assert step().ok

    report = backup.copy(live)
    assert (report.failures, report.left_out, world.holding("secret")) == ([], 3, [])
    report = live.copy(backup)
    assert (report.failures, len(report.erased), other_world.holding("secret")) == ([], 3, [])


@pytest.mark.parametrize(
    "copy",
    [
        lambda live, backup: live.copy(backup),
        lambda live, backup: live.copy(backup, overwrite=True),
        lambda live, backup: live.copy(backup, only=[("conversation", "new")]),
        lambda live, backup: live.scope(ANN).copy(backup.scope(ANN)),
    ],
)
def test_erasing_the_whole_archive_reaches_the_backup_only_when_allowed(
    pair, other_world, new_world, copy
):
    live, backup = pair
    live.erase()
    live.conversations.append("new", "afterwards")
    before = other_world.objects()
    with pytest.raises(s3store.ConflictError, match=r"erased as a whole.*allow_erase_all"):
        copy(live, backup)
    assert other_world.objects() == before

    assert backup.copy(rescued := new_world().archive).ok
    assert read(rescued.scope(ANN)) == {"secret"}

    assert len(live.copy(backup, allow_erase_all=True).erased) == 2
    assert other_world.holding("secret") == []
    assert live.copy(backup).unchanged == 1


def test_an_archive_that_was_once_erased_starts_a_new_backup_unasked(world, other_world):
    write(world.archive, "before").erase()
    write(world.archive, "afterwards")
    other_world.archive.retention.set(trash="30d")
    assert world.archive.copy(other_world.archive).counts == {"conversation": 1, "output": 1}
    assert world.archive.copy(other_world.archive).unchanged == 2


@pytest.mark.parametrize("copied_before", [False, True])
def test_an_erased_scope_that_is_copied_to_the_root_of_a_shared_backup_spares_the_others(
    pair, other_world, copied_before
):
    live, backup = pair
    write(live.scope("bob"), "public")
    live.copy(backup)
    if copied_before:
        live.scope(ANN).copy(backup)
    live.scope(ANN).erase()
    with suppress(s3store.ConflictError):
        live.scope(ANN).copy(backup)
    assert read(backup.scope("bob")) == {"public"}
    with pytest.raises(s3store.ConflictError, match="allow_erase_all"):
        live.scope(ANN).copy(backup)


@pytest.mark.parametrize("copied_before", [False, True])
@pytest.mark.parametrize("mistaken", [("acme",), ("acme", "bob")])
def test_nor_does_it_empty_another_scope_of_the_backup(world, other_world, mistaken, copied_before):
    live, backup = world.archive, other_world.archive
    ann = live.scope("acme", ANN)
    ann.conversations.append("hers", "secret")
    write(live.scope("acme", "bob"), "public")
    live.copy(backup)
    if copied_before:
        ann.copy(backup.scope(*mistaken))
    ann.erase()
    before = other_world.objects()
    with pytest.raises(s3store.ConflictError, match="allow_erase_all"):
        ann.copy(backup.scope(*mistaken))
    assert other_world.objects() == before
    assert len(ann.copy(backup.scope("acme", ANN)).erased) == 1
    assert read(backup.scope("acme", "bob")) == {"public"}


def test_nor_records_that_were_copied_into_its_backup_one_by_one(world, other_world):
    ann, bob = (write(world.archive.scope(name), name) for name in (ANN, "bob"))
    ann.copy(backup := other_world.archive)
    bob.copy(backup.scope("bob"), only=[("conversation", "c")])
    ann.erase()
    with pytest.raises(s3store.ConflictError, match="allow_erase_all"):
        ann.copy(backup)
    assert read(backup.scope("bob")) == {"bob"}


def test_a_backup_of_only_the_erased_scope_is_emptied_unasked(world, other_world):
    ann = write(world.archive.scope(ANN), "secret")
    ann.copy(other_world.archive)
    ann.erase()
    assert len(ann.copy(other_world.archive).erased) == 2
    assert other_world.holding("secret") == []


@pytest.mark.parametrize("mistaken", [(), ("acme",)])
def test_a_backup_is_refused_where_an_erased_scopes_copy_would_keep_others_out(
    world, other_world, mistaken
):
    live, backup = world.archive, other_world.archive
    ann = write(live.scope("acme", ANN), "secret")
    write(live.scope("acme", "bob"), "public")
    ann.erase()
    assert ann.copy(backup.scope(*mistaken) if mistaken else backup).ok
    before = other_world.objects()
    with pytest.raises(s3store.ConflictError, match="new place"):
        live.copy(backup, allow_erase_all=True)
    assert other_world.objects() == before
