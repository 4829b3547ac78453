import os
import random

import pytest

import s3store
from s3store import ConflictError, CorruptError, NotFoundError, codec
from s3store.collections.workspaces.folder import Folder
from tests.support.folders import Link, Program, describe, fill


def test_local_work_is_touched_only_when_asked(files, tmp_path):
    stored = {"a": b"1", "run": Program(b"2"), "new": b"3", ".gitignore": b".env"}
    files.snapshot(fill(tmp_path / "in", stored))
    spared = {".git/HEAD": b"", ".env": b"key", "old/.env": b"key"}
    local = {"a": b"x", "run": b"2", "extra/file": b"mine", "old/file": b"mine"} | spared
    out = fill(tmp_path / "out", local)
    (out / "a").chmod(0o600)
    for asked in ({}, {"delete": True}):
        with pytest.raises(ConflictError, match="'a', 'run'"):
            files.restore(out, **asked)
        assert describe(out) == local
    done = files.restore(out, overwrite=True, delete=True)
    assert (done.written, done.deleted) == (sorted(stored), ["extra/file", "old/file"])
    assert describe(out) == stored | spared
    assert (out / "a").stat().st_mode & 0o777 == 0o600
    fill(out, {"later": b"mine"})
    assert files.restore(out, overwrite=True).written == []
    assert (out / "later").exists()


def test_a_folder_gives_way_to_a_file_only_if_all_in_it_may_go(files, tmp_path):
    files.write_many({"a": "file", "b/c": "file"})
    fill(tmp_path, {"a/deep/work": b"mine", "a/deep/.git/HEAD": b"", "b": b"mine"})
    with pytest.raises(ConflictError):
        files.restore(tmp_path, overwrite=True, delete=True)
    (tmp_path / "a/deep/.git").rename(tmp_path / "a/deep/git")
    with pytest.raises(ConflictError, match="only with delete"):
        files.restore(tmp_path, overwrite=True)
    files.restore(tmp_path, overwrite=True, delete=True)
    assert describe(tmp_path) == {"a": b"file", "b/c": b"file"}


def test_no_local_link_is_written_or_deleted_through(files, tmp_path):
    outside = fill(tmp_path / "outside", theirs := {"x": b"theirs", "y": b"theirs"})
    files.write_many({"folder/x": "ours", "file": "ours", "hard": "ours"})
    links = {"folder": Link("../outside"), "file": Link("../outside/x"), "more": Link("../outside")}
    out = fill(tmp_path / "out", links)
    os.link(outside / "y", out / "hard")
    with pytest.raises(ConflictError):
        files.restore(out)
    files.restore(out, overwrite=True, delete=True)
    assert describe(out) == dict.fromkeys(["folder/x", "file", "hard"], b"ours")
    assert describe(outside) == theirs


def test_what_appears_during_a_restore_stops_it(files, tmp_path):
    files.write_many({"a": "1", "b": "2", "d/x": "3"})
    outside = fill(tmp_path / "outside", {})

    def swap(*_):
        if not (folder := tmp_path / "1/d").is_symlink():
            folder.rmdir()
            folder.symlink_to(outside)

    with pytest.raises(OSError, match="'d'"):
        files.restore(tmp_path / "1", progress=swap)
    assert describe(outside) == {}
    with pytest.raises(ConflictError, match="changed during"):
        files.restore(tmp_path / "2", progress=lambda *_: fill(tmp_path / "2", {"b": b"mine"}))
    assert describe(tmp_path / "2") == {"a": b"1", "b": b"mine", "d": None}


@pytest.mark.parametrize(
    "path", ["../escaped", "{tmp}/escaped", "link/escaped", "d/../../escaped", ".git"]
)
def test_a_damaged_tree_writes_nothing(archive, files, tmp_path, path):
    files.snapshot(fill(tmp_path / "in", {"link": Link(str(tmp_path)), "d/file": b"x"}))
    path = path.format(tmp=tmp_path)
    files._journal.commit(lambda d: d["files"].put(path, d["files"].get("d/file").value))
    with pytest.raises(CorruptError):
        files.restore(tmp_path / "out", overwrite=True)
    assert not (tmp_path / "escaped").exists()
    assert describe(tmp_path / "out") == {}
    assert len(archive.check().failures) == 1


def test_a_file_that_fails_its_checksum_does_not_appear(files, tmp_path):
    files.write("a", "good")

    def spoil(draft):
        fields = codec.loads(draft["files"].get("a").value)
        draft["files"].put("a", codec.dumps(fields | {"sha256": "0" * 64}))

    files._journal.commit(spoil)
    with pytest.raises(CorruptError, match="checksum"):
        files.restore(tmp_path)
    assert describe(tmp_path) == {}


def test_there_must_be_something_to_restore(archive, files, tmp_path):
    archive.conversations.append("c", "hi")
    for empty in (files, archive.workspaces.open("other")):
        with pytest.raises(NotFoundError):
            empty.restore(fill(tmp_path, {"work": b"mine"}), delete=True)
    assert describe(tmp_path) == {"work": b"mine"}


def test_a_snapshot_that_is_pruned_meanwhile_is_not_mixed_with_another(options, files, tmp_path):
    files.write_many({"link": "", "a": random.Random(0).randbytes(50_000)})
    with s3store.open(**options) as second:

        def prune(*_):
            second.workspaces.open("c").write("a", "new")
            second.workspaces.open("c").prune(keep=1)
            second._engine.runtime.drain()

        with pytest.raises(NotFoundError, match="no snapshot"):
            files.restore(tmp_path, progress=prune)


def test_what_went_with_a_replaced_folder_is_reported(files, tmp_path):
    files.write("x", "file")
    fill(tmp_path, {"x/y/work": b"1", "z": b"2"})
    assert files.restore(tmp_path, overwrite=True, delete=True).deleted == ["x/y/work", "z"]


def test_a_file_that_no_snapshot_could_read_is_not_deleted(files, tmp_path, monkeypatch):
    reading = Folder.reading

    def refusing(self, path):  # Modes would not stop a test that runs as root.
        if path == "private":
            raise PermissionError(13, "Permission denied", path)
        return reading(self, path)

    monkeypatch.setattr(Folder, "reading", refusing)
    assert files.snapshot(fill(tmp_path, {"private": b"1"})).left_out == [("private", "unreadable")]
    assert files.restore(fill(tmp_path, {"other": b"2"}), delete=True).deleted == ["other"]
