import os
import random
import socket
import tracemalloc

import pytest

import s3store
from s3store.collections.workspaces import capturing
from s3store.collections.workspaces.folder import Folder
from tests.support.folders import Link, Program, describe, fill, stored_files

ODD = {
    "app/[id]/page.tsx": b"page",
    "my notes.md": b"notes",
    "caf\u00e9": b"composed",
    "cafe\u0301": b"decomposed",
    "latin\udce9/\udcff": b"not UTF-8",
    "Readme": b"upper",
    "readme": b"lower",
    'a\nb\t"\\*': b"controls",
    "$list": b"like a tag",
    "x" * 255: b"long",
    "empty": b"",
    "same": b"page",
    "hollow/inner": None,
    "bin/run": Program(b"#!/bin/sh"),
    "to file": Link("my notes.md"),
    "to folder": Link("app"),
    "dangling": Link("/nowhere/\udcff"),
    "loop": Link("loop"),
}


def test_any_folder_comes_back_as_it_was(options, files, tmp_path):
    many = {f"many/\udcfe{n}": b"%d" % n for n in range(900)}  # Enough to be sealed.
    source = fill(tmp_path / "in", ODD | many)
    snapshot = files.snapshot(source)
    assert (snapshot.files, snapshot.left_out) == (len(ODD) - 1 + 900, [])
    assert files.snapshot(source) == snapshot
    with s3store.open(**options) as cold:
        cold.workspaces.open("c").restore(tmp_path / "out")
        assert cold.check().failures == []
    assert describe(tmp_path / "out") == describe(source)


def test_what_is_left_out_is_reported(tmp_path, monkeypatch):
    contents = {".git/HEAD": b"", "sub/.git": b"", ".gitignore": b"*.log\nbuild/\n", "a.log": b""}
    contents |= {"build/x": b"", "sub/.gitignore": b"!keep.log", "sub/keep.log": b"", "b.tmp": b""}
    monkeypatch.chdir(fill(tmp_path, contents))
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as server, s3store.open(tmp_path / "store") as archive:
        server.bind("socket")
        archive.conversations.append("c", "hi")
        files = archive.workspaces.open("c")
        assert dict(files.snapshot(".", ignore=["*.tmp"]).left_out) == {
            ".git": "git",
            "sub/.git": "git",
            "a.log": "ignored",
            "b.tmp": "ignored",
            "build": "ignored",
            "pipe": "special",
            "socket": "special",
            "store": "archive",
        }
        assert files.glob("**") == [".gitignore", "sub/.gitignore", "sub/keep.log"]
        assert files.snapshot(".", gitignore=False).changed == 3


def test_a_file_that_changes_is_never_stored_torn(files, tmp_path, monkeypatch):
    files.snapshot(fill(tmp_path, {"restless": b"old", "log": b"", "once": b"", "gone": b""}))
    fill(tmp_path, {"restless": b"000", "log": b"line\n", "once": b"before"})
    sha256_of, rng = capturing.sha256_of, random.Random(0)

    def then_change(file, size):
        found = sha256_of(file, size)
        name = next(p for p in tmp_path.iterdir() if p.stat().st_ino == os.fstat(file.fileno())[1])
        new = {"restless": rng.randbytes(3), "log": b"line\nmore", "once": b"after"}
        name.write_bytes(new[name.name])
        return found

    monkeypatch.setattr(capturing, "sha256_of", then_change)
    fill(tmp_path, {"a": None})
    vanish = lambda *_: (tmp_path / "gone").unlink(missing_ok=True)  # noqa: E731
    left_out = files.snapshot(tmp_path, progress=vanish).left_out
    assert left_out == [("gone", "changing"), ("restless", "changing")]
    kept = {"gone": b"", "restless": b"old"}
    assert stored_files(files) == kept | {"log": b"line\n", "once": b"after"}


def test_a_file_that_becomes_a_link_meanwhile_is_not_read_through(files, tmp_path):
    fill(tmp_path, {"secret": b"key", "work/a": b"1", "work/b": b"2"})

    def swap(*_):
        (tmp_path / "work/b").unlink()
        (tmp_path / "work/b").symlink_to("../secret")

    assert files.snapshot(tmp_path / "work", progress=swap).left_out == [("b", "changing")]
    assert stored_files(files) == {"a": b"1"}


def test_a_file_that_is_moved_meanwhile_is_not_lost(files, tmp_path):
    files.snapshot(fill(tmp_path, {"a": b"1", "src/main.py": b"2"}))

    def move(*_):
        if (tmp_path / "src").exists():
            (tmp_path / "src").rename(tmp_path / "lib")

    assert files.snapshot(tmp_path, progress=move).left_out == [("src/main.py", "changing")]
    assert stored_files(files) == {"a": b"1", "src/main.py": b"2"}
    files.snapshot(tmp_path)
    assert stored_files(files) == {"a": b"1", "lib/main.py": b"2"}


def test_what_cannot_be_read_keeps_its_last_version(files, tmp_path, monkeypatch):
    files.snapshot(fill(tmp_path, {"locked/a": b"1", "secret": b"2", "open": b"3"}))
    fill(tmp_path, {"locked/a": b"new", "secret": b"new", "open": b"new"})
    locate = Folder.locate

    def refusing(self, path):  # Modes would not stop a test that runs as root.
        if path == "locked/a" or (path == "secret" and listed):
            raise PermissionError(13, "Permission denied", path)
        listed.extend([path] * (path == "secret"))
        return locate(self, path)

    listed = []
    monkeypatch.setattr(Folder, "locate", refusing)
    assert dict(files.snapshot(tmp_path).left_out) == dict.fromkeys(
        ["locked", "secret"], "unreadable"
    )
    assert stored_files(files) == {"locked/a": b"1", "secret": b"2", "open": b"new"}


def test_writes_beside_a_snapshot_stay_and_earlier_ones_do_not(options, archive, files, tmp_path):
    files.snapshot(fill(tmp_path, {"mine": b"1", "theirs": b"1", "d/old": b"1"}))
    (tmp_path / "d/old").unlink()
    (tmp_path / "d").rmdir()
    with s3store.open(**options) as second:
        other = second.workspaces.open("c")
        other.write("earlier", "x")
        start = archive._engine.runtime.start

        def meanwhile(*_):
            other.write_many({"theirs": "2", "d/new": "2"})

        def at_once(job):  # The read that begins a snapshot is answered before the writes.
            result = start(job)()
            return lambda: result

        archive._engine.runtime.start = at_once
        files.snapshot(fill(tmp_path, {"mine": b"2"}), progress=meanwhile)
    assert stored_files(files) == {"mine": b"2", "theirs": b"2", "d/new": b"2"}
    assert archive.check().failures == []


def test_two_folders_from_one_base_are_merged(archive, files, tmp_path):
    base = files.write_many({"a": "0", "b": "0", "c": "0", "d/e": "0"}).id
    for name in "12":
        files.restore(tmp_path / name)
    (tmp_path / "1/c").unlink()
    files.snapshot(fill(tmp_path / "1", {"a": b"1", "d/f": b"1", "x": b"1"}), base=base)
    (tmp_path / "2/d/e").unlink()
    (tmp_path / "2/d").rmdir()
    files.snapshot(fill(tmp_path / "2", {"b": b"2", "d": b"2", "x/y": b"2"}), base=base)
    assert stored_files(files) == {"a": b"1", "b": b"2", "d": b"2", "x/y": b"2"}
    assert archive.check().failures == []


def test_bytes_that_were_pruned_since_the_cached_head_are_sent_again(options, files, tmp_path):
    data = random.Random(0).randbytes(50_000)
    files.snapshot(fill(tmp_path, {"a": data}))
    with s3store.open(**options) as second:
        second.workspaces.open("c").delete("a")
        second.workspaces.open("c").prune(keep=1)
    files.snapshot(tmp_path)
    assert files.read("a") == data


def test_a_moved_or_copied_file_is_not_uploaded_again(archive, files, tmp_path):
    data = random.Random(0).randbytes(200_000)
    files.snapshot(fill(tmp_path, {"a": data, "b": data}))
    files.snapshot(fill(tmp_path, {"c": data}))
    assert archive.stats().bytes_sent < 210_000


@pytest.mark.slow
def test_a_large_file_takes_bounded_memory(tmp_path):
    with (fill(tmp_path / "in", {}) / "big").open("wb") as file:
        for _ in range(200):
            file.write(os.urandom(2**20))
    with s3store.open(tmp_path / "store") as archive:
        tracemalloc.start()
        try:
            archive.workspaces.open("c").snapshot(tmp_path / "in")
            archive.workspaces.open("c").restore(tmp_path / "out")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (tmp_path / "out/big").stat().st_size == 200 * 2**20
    assert peak < 100 * 2**20
