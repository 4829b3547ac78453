import hashlib
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store import (
    ConflictError,
    InvalidNameError,
    InvalidValueError,
    NotFoundError,
    StaleError,
    TooLargeError,
    TooManyError,
)
from s3store.collections.workspaces import collection
from tests.support.folders import Link, fill, stored_files


def test_files_are_written_read_listed_and_deleted(files):
    assert (files.list(), files.glob("**"), files.grep("a"), files.snapshots()) == ([], [], [], [])
    files.write("bin/run", "é", executable=True)
    last = files.write("bin/run", b"new")
    info = files.info("bin/run")
    assert (info.size, info.executable) == (3, True)
    assert info.sha256 == hashlib.sha256(b"new").hexdigest()
    assert (last.files, last.size, last.changed) == (1, 3, 1)
    assert files.write("bin/run", b"new") == last
    assert [(i.path, i.kind) for i in files.list()] == [("bin", "folder")]
    assert [i.path for i in files.list(recursive=True)] == ["bin", "bin/run"]
    for refused in ("bin", "bin/run/x"):
        with pytest.raises(ConflictError):
            files.write(refused, b"")
    with pytest.raises(ConflictError, match="is a file"):
        files.write_many({"a": "", "a/b": ""})
    with pytest.raises(ConflictError, match="not empty"):
        files.delete("bin")
    with pytest.raises(NotFoundError, match="is a folder"):
        files.read("bin")
    assert files.delete("bin", recursive=True).files == 0
    for missing in (files.read, files.delete, files.info, files.list):
        with pytest.raises(NotFoundError):
            missing("bin/run")
    assert files.read("bin/run", snapshot=last.id) == b"new"
    with pytest.raises(NotFoundError, match="no snapshot"):
        files.glob("*", snapshot="nope")


@pytest.mark.parametrize(
    "path",
    [
        "",
        "/a",
        "a/",
        "a//b",
        "../a",
        "a/./b",
        "a/.Git/b",
        "a\0",
        "\ud800",
        "\udcc3\udca9",
        "x" * 256,
        7,
    ],
)
def test_a_bad_path_is_refused_before_any_request(archive, files, path):
    with pytest.raises(InvalidNameError):
        files.write(path, b"")
    assert archive.stats().requests == 0


def test_other_bad_arguments_are_named(files, tmp_path):
    for call in (
        lambda: files.write("a", 7),
        lambda: files.write("a", "", executable="yes"),
        lambda: files.read_many("a"),
        lambda: files.snapshot(tmp_path, ignore="*.log"),
        lambda: files.restore(tmp_path, "a", at="m"),
        lambda: files.glob("{1..99999}"),
        files.prune,
        lambda: files.prune(keep=0),
    ):
        with pytest.raises(InvalidValueError):
            call()


def test_glob_and_grep(files, tmp_path):
    long = b"x" * (2**20 - 2) + b"TODO\nTODO"  # The word spans two pieces.
    contents = {"a.py": b"one\r\ntodo\r\nTODO (", "app/[id]/.b.py": b"TODO\n", "long": long}
    files.snapshot(fill(tmp_path, contents | {"bin": b"\0TODO", "l.py": Link("TODO")}))
    assert files.glob("**/*.py") == ["a.py", "app/[id]/.b.py", "l.py"]
    assert files.glob("*.{py,md}") == ["a.py", "l.py"]
    assert files.glob(r"app/\[id\]/*") == ["app/[id]/.b.py"]
    found = [(match.path, match.line) for match in files.grep("TODO")]
    assert found == [("a.py", 3), ("app/[id]/.b.py", 1), ("long", 1), ("long", 2)]
    assert files.grep("TODO", ignore_case=True, limit=1) == [("a.py", 2, "todo")]
    assert files.grep("O (", glob="*.py", literal=True) == [("a.py", 3, "TODO (")]
    assert [match.line for match in files.grep(r"^(one|T\w+)", glob="a.py")] == [1, 3]
    assert files.grep("(x+x+)+y") == []


def test_grep_agrees_with_a_search_of_each_line(files, monkeypatch):
    monkeypatch.setattr(collection, "PIECE", 7)
    rng = random.Random(0)
    texts = {f"{n:02}": "".join(rng.choices("ab\né", k=rng.randrange(40))) for n in range(40)}
    files.write_many(texts)
    lines = [(p, *line) for p in texts for line in enumerate(texts[p].splitlines(), 1)]
    for pattern in ("", "^$", "ab", "^a.*b$", "é$", "b*"):
        assert files.grep(pattern) == [line for line in lines if re.search(pattern, line[2])]


def test_a_guarded_write_needs_the_file_that_was_read(files):
    files.write("a", "1", if_sha256="")
    for stale in ("", "0" * 64):
        with pytest.raises(StaleError):
            files.write("a", "2", if_sha256=stale)
    files.write("a", "2", if_sha256=files.info("a").sha256)
    assert files.read("a") == b"2"


def test_concurrent_writes_and_edits_all_land(options, files):
    files.write("shared", "")

    def work(n):
        with s3store.open(**options) as own:
            own.workspaces.open("c").write(f"d/{n}", random.Random(n).randbytes(40_000))
            own.workspaces.open("c").edit("shared", lambda old: old + b"%d" % n)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    found = stored_files(files)
    assert sorted(found.pop("shared")) == sorted(b"01234567")
    assert found == {f"d/{n}": random.Random(n).randbytes(40_000) for n in range(8)}


def test_no_write_makes_a_session_stale(archive, files, tmp_path):
    chats, writer = archive.conversations, s3store.Writer()
    version = chats.append("c", "hi", writer=writer).conversation_version
    files.snapshot(fill(tmp_path, {"a": b"1"}))
    files.write("b", "2")
    files.delete("a")
    files.prune(keep=1)
    chats.append("c", "again", writer=writer, if_version=version)


def test_limits_refuse_before_any_upload_and_let_a_workspace_shrink(options, files, tmp_path):
    noise = random.Random(0).randbytes
    files.write_many({"a": noise(90_000), "b": "", "c": "", "d": ""})
    with s3store.open(**options, workspace_max_files=2, workspace_max_bytes=100_000) as small:
        limited = small.workspaces.open("c")
        with pytest.raises(TooManyError, match="workspace_max_files"):
            limited.snapshot(fill(tmp_path / "many", dict.fromkeys("abc", b"")))
        with pytest.raises(TooLargeError, match="workspace_max_bytes"):
            limited.snapshot(fill(tmp_path / "large", {"a": noise(100_001)}))
        with pytest.raises(TooManyError):
            limited.write("e", "")
        with pytest.raises(TooLargeError):
            limited.write("b", noise(50_000))
        assert small.stats().writes == 0
        assert limited.delete("b").files == 3


def test_a_large_file_streams_in_and_out(files, tmp_path):
    data = random.Random(0).randbytes(9 * 2**20 + 1)
    files.write_file("big", fill(tmp_path, {"in": data}) / "in")
    assert files.read_file("big", tmp_path / "out").size == len(data)
    assert (tmp_path / "out").read_bytes() == data


async def test_the_async_twin(archive, tmp_path):
    files = archive.aio.workspaces.open("c")
    await files.snapshot(fill(tmp_path / "in", {"a": b"1"}))
    await files.write("b", "2")
    assert (await files.restore(tmp_path / "out")).written == ["a", "b"]


def test_read_refuses_a_file_over_max_bytes():
    files = s3store.open("memory://").workspaces.open("c")
    files.write("a", "four")
    assert files.read("a", max_bytes=4) == b"four"
    with pytest.raises(s3store.TooLargeError, match="has 4 bytes, and max_bytes is 3"):
        files.read("a", max_bytes=3)
    with pytest.raises(s3store.InvalidValueError, match="max_bytes"):
        files.read("a", max_bytes=-1)
