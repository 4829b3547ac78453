import json
import random
import time
from uuid import uuid4

import pytest

import s3store
from s3store import NewMessage, NotFoundError, codec
from s3store.importing import Job, Record
from tests.support.folders import describe, stored_files

LARGE = random.Random(0).randbytes(50_000)


@pytest.fixture
def story(archive, files):
    """Four messages. The files and the artifacts change after the second and the third."""
    chats, artifacts = archive.conversations, archive.artifacts
    chats.extend("c", [NewMessage(0, id="m0"), NewMessage(1, id="m1")])
    assert files.write_many({"a": "1", "large": LARGE}).message_id == "m1"
    artifacts.put("c", "kept", "1")
    artifacts.put("c", "lost", "1")
    chats.append("c", 2, id="m2")
    files.write_many({"a": "2", "b": LARGE[::-1]})
    files.delete("large")
    artifacts.put("c", "kept", "2", keep_previous=True)
    artifacts.put("c", "lost", "2")
    chats.append("c", 3, id="m3")


FIRST, LAST = {"a": b"1", "large": LARGE}, {"a": b"2", "b": LARGE[::-1]}


def forked(archive, source="c", **how):
    id = archive.conversations.fork(source, uuid4().hex, **how).id
    artifacts = {
        info.name: [archive.artifacts.get(id, info.name, version=v).data for v in versions]
        for info in archive.artifacts.list(id)
        for versions in [(*info.previous_versions, info.version)]
    }
    return id, stored_files(archive.workspaces.open(id)), artifacts


def test_a_fork_has_the_files_and_artifacts_of_its_moment(archive, files, story, tmp_path):
    assert forked(archive, at="m0")[1:] == ({}, {})
    early, *owned = forked(archive, at="m1")
    assert owned == [FIRST, {"kept": [b"1"]}]
    for at in ("m2", "m3", None):
        assert forked(archive, at=at)[1:] == (LAST, {"kept": [b"1", b"2"], "lost": [b"2"]})
    files.restore(tmp_path, at="m1")
    assert describe(tmp_path) == FIRST
    archive.conversations.delete("c")
    assert stored_files(archive.workspaces.open(early)) == FIRST
    objects = archive._engine.client.objects(f"objects/conversations/{early}/pack.")
    assert len([*objects]) == 1


def test_moments_survive_a_rewrite_a_removal_and_a_fork(archive, story):
    chats = archive.conversations
    chats.replace("c", chats.messages("c"))
    assert forked(archive, at="m1")[1] == FIRST
    chats.pop("c", "m0")
    second = forked(archive)[0]
    assert forked(archive, second, at="m1")[1:] == (FIRST, {"kept": [b"1"]})


def test_a_moment_whose_message_was_removed_goes_by_its_place(archive, story):
    archive.conversations.append("c", 4, id="m4")
    archive.workspaces.open("c").write("late", "")
    archive.conversations.pop("c", "m1")
    archive.conversations.pop("c", "m4")
    for source in ("c", forked(archive)[0]):
        assert forked(archive, source, at="m0")[1] == {}
        assert forked(archive, source, at="m2")[1] == LAST


def test_an_artifact_of_format_1_goes_by_its_time(archive, files, story):
    def unmark(draft):
        for section in (draft["artifacts"], draft["previous"]):
            for row in section.rows():
                fields = codec.loads(row.value)
                del fields["after"]
                section.put(row.key, codec.dumps(fields), row.objects)

    files._journal.commit(unmark)
    assert forked(archive, at="m1")[2] == {"kept": [b"1"]}


def test_an_imported_artifact_goes_by_its_original_time(archive):
    def play(target):
        target.messages([(NewMessage(n, id=f"m{n}"), 1000 * (n + 1)) for n in range(3)])
        target.at(2500)
        target.archive.artifacts.put("c", "a", "1")

    with Job(None, archive) as job:
        assert job.run([Record("conversation", "c", play)]).failures == []
    assert [forked(archive, at=at)[2] for at in ("m0", "m1")] == [{}, {"a": [b"1"]}]


def test_a_fork_at_a_pruned_moment_says_so(archive, files, story):
    files.prune(keep=2)
    files.prune(keep=1)
    with pytest.raises(NotFoundError, match="pruned"):
        forked(archive, at="m1")
    assert forked(archive, at="m1", workspace=False)[1:] == ({}, {"kept": [b"1"]})
    assert forked(archive, at="m0")[1] == {}
    assert forked(archive, at="m2")[1] == LAST


def test_a_workspace_is_copied_trashed_restored_and_erased(archive, story):
    def states(archive):
        files = archive.workspaces.open("c")
        return [stored_files(files, snapshot.id) for snapshot in files.snapshots()]

    before = states(archive)
    assert archive.gc().failures == []
    with s3store.open(f"memory://{uuid4().hex}") as root:
        archive.copy(copy := root.scope("acme"))
        assert states(copy) == before
        assert copy.du()[0].bytes > 2 * len(LARGE)
        copy.retention.set(conversations="1s")
        bucket, now = root._engine.client.bucket, time.time()
        bucket.now = lambda: now + 3600
        copy.gc()
        assert states(copy) == []
        copy.trash.restore("conversation", "c")
        assert states(copy) == before
        assert forked(copy, at="m1")[1] == FIRST
        assert copy.check().failures == []
        copy.erase()
        assert states(copy) == []
        assert not [o for o in root._engine.client.objects("") if "pack." in o.key]


def test_check_finds_a_lost_pack(archive, files, story):
    pack = next(archive._engine.client.objects("objects/conversations/c/pack.")).key
    archive._engine.client.delete([pack])
    assert [failure.key for failure in archive.check().failures] == [pack]
    files._journal.commit(lambda draft: draft["file_packs"].clear())
    assert "lost a pack" in archive.check().failures[0].reason


def test_an_export_lists_files_and_snapshots(archive, story, tmp_path):
    archive.export(tmp_path)

    def rows(table):
        text = b"".join(p.read_bytes() for p in (tmp_path / table).glob("*.jsonl"))
        return [*map(json.loads, text.splitlines())]

    assert [(row["path"], row["size"]) for row in rows("files")] == [("a", 1), ("b", 50_000)]
    assert [row["message_id"] for row in rows("snapshots")] == ["m1", "m2", "m2"]


def test_search_and_sql_cover_names_and_text(archive, files):
    pytest.importorskip("duckdb")
    files.write_many({"src/refunds.py": "x = 1\nwalrus = 2", "empty\udcff.md": "", "b": LARGE})
    archive.index()
    [hit] = archive.search("walrus")
    assert (hit.id, hit.item_kind, hit.item, hit.line) == ("c", "file", "src/refunds.py", 1)
    assert [hit.item for hit in archive.search("empty")] == ["empty\udcff.md"]
    assert archive.sql("select count(*), max(size) from files").fetchall() == [(3, 50_000)]
    files.delete("src", recursive=True)
    assert not [*archive.search("walrus")]


def test_what_answered_a_message_that_was_rewound_is_not_of_an_earlier_moment(
    archive, files, story, tmp_path
):
    chats = archive.conversations
    chats.rewind("c", [], after="m1")
    files.restore(tmp_path, at="m1")
    assert describe(tmp_path) == {"a": b"1", "large": LARGE}
    chats.append("c", "again", id="n2")
    chats.fork("c", "before", at="m1")
    assert stored_files(archive.workspaces.open("before")) == {"a": b"1", "large": LARGE}
    assert [(a.name, a.version) for a in archive.artifacts.list("before")] == [("kept", 1)]

    chats.pop("c")
    files.write("a", "3")
    chats.fork("c", "after", at="m1")
    assert stored_files(archive.workspaces.open("after")) == stored_files(files)


def test_a_backup_sends_only_the_packs_that_it_lacks(archive, files):
    backup, rng = s3store.open(f"memory://{uuid4().hex}"), random.Random(1)
    files.write_many({"old": rng.randbytes(500_000), "pruned": "x"})
    archive.artifacts.put("c", "a", rng.randbytes(200_000))
    archive.copy(backup)
    backup.gc(min_age="0s")
    files.write("new", LARGE)
    sent = backup.stats().bytes_sent
    assert archive.copy(backup).counts == {"conversation": 1}
    assert backup.stats().bytes_sent - sent < len(LARGE) + 10_000
    backup.gc(min_age="0s")
    assert stored_files(backup.workspaces.open("c")) == stored_files(files)

    client = backup._engine.client
    client.put(max(client.objects(""), key=lambda entry: entry.size).key, b"cut short")
    files.write("newer", "x")
    archive.copy(backup)
    assert stored_files(backup.workspaces.open("c")) == stored_files(files)
    assert backup.check(read_data=True).ok
