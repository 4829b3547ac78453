import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

import s3store
from s3store import (
    ConflictError,
    CorruptError,
    Filename,
    InvalidNameError,
    InvalidValueError,
    NotFoundError,
    TooLargeError,
    TooManyError,
)
from tests.support.stored import keys, lose, zero


def test_put_get_list_delete(archive, options):
    assert isinstance(archive.artifacts, s3store.ArtifactStore)
    info = archive.artifacts.put("c", "r/q3.md", "Ärger", "text/markdown", metadata={"k": b"v"})
    archive.artifacts.put("c", "empty", b"")
    cold = s3store.open(**options).artifacts
    got = cold.get("c", "r/q3.md")
    assert got.data == "Ärger".encode()
    assert (got.size, got.content_type, got.metadata) == (6, "text/markdown", {"k": b"v"})
    assert got.sha256 == hashlib.sha256(got.data).hexdigest()
    assert cold.get("c", "empty").data == b""
    assert [(a.name, a.content_type) for a in cold.list("c")] == [
        ("empty", "application/octet-stream"),
        ("r/q3.md", "text/markdown"),
    ]
    assert cold.info("c", "r/q3.md") == info
    archive.artifacts.delete("c", "r/q3.md")
    for call in cold.get, cold.delete:
        with pytest.raises(NotFoundError):
            call("c", "r/q3.md")
    assert cold.list("other") == []


def test_names_that_servers_confuse_stay_apart(archive):
    names = ["project", "project/readme", "A", "a", "a.", "con", "xl.meta", "n" * 200]
    for name in names:
        archive.artifacts.put("c", name, name)
    archive.artifacts.delete("c", "project")
    assert [a.name for a in archive.artifacts.list("c")] == sorted(names[1:])
    assert [archive.artifacts.get("c", name).data.decode() for name in names[1:]] == names[1:]
    assert len(keys(archive, "objects/")) == len(names) - 1


def test_a_warm_reader_sees_a_replacement(archive, options):
    archive.artifacts.put("c", "n", "old")
    s3store.open(**options).artifacts.put("c", "n", "new", keep_previous=True)
    assert archive.artifacts.get("c", "n").data == b"new"
    with s3store.open(**options) as other:
        other.artifacts.put("c", "n", "newer")
    assert archive.artifacts.get("c", "n").data == b"newer"


def test_versions(archive):
    put = archive.artifacts.put
    first = put("c", "n", "1", if_version=0)
    for stale in 0, first.version + 1:
        with pytest.raises(ConflictError):
            put("c", "n", "x", if_version=stale)
    second = put("c", "n", "2", if_version=first.version, keep_previous=True)
    third = put("c", "n", "3")
    assert [v.version for v in archive.artifacts.versions("c", "n")] == [1, third.version]
    assert archive.artifacts.get("c", "n", version=1).data == b"1"
    with pytest.raises(NotFoundError):
        archive.artifacts.get("c", "n", version=second.version)
    archive.artifacts.delete("c", "n")
    assert keys(archive, "objects/") == []
    fourth = put("c", "n", "4")
    archive.conversations.delete("c")
    assert third.version < fourth.version < put("c", "n", "5").version


def test_limits_are_exact_and_upload_nothing(options):
    archive = s3store.open(**options, artifact_max_bytes=10, artifact_max_count=2)
    archive.artifacts.put("c", "a", bytes(10))
    archive.artifacts.put("c", "b", "")
    archive.artifacts.put("c", "b", "again")
    sent = archive.stats().bytes_sent
    with pytest.raises(TooLargeError) as large:
        archive.artifacts.put("c", "a", "é" * 6)
    with pytest.raises(TooManyError) as many:
        archive.artifacts.put("c", "c", "x")
    assert (large.value.limit, many.value.limit, archive.stats().bytes_sent) == (10, 2, sent)
    s3store.open(**options).artifacts.delete("c", "a")
    assert archive.artifacts.put("c", "c", "x").size == 1  # The cached head was full.


def test_the_count_limit_holds_among_threads():
    archive = s3store.open("memory://", artifact_max_count=5)
    with ThreadPoolExecutor(16) as pool:
        puts = [pool.submit(archive.artifacts.put, "c", f"n{n}", "x") for n in range(32)]
    assert sum(isinstance(put.exception(), TooManyError) for put in puts) == 27
    assert len(archive.artifacts.list("c")) == len(keys(archive, "objects/")) == 5


@pytest.mark.parametrize(
    "name", ["", "/a", "a/", "a//b", "a/./b", "../a", "a b", "é", "a\n", "n" * 201, None, 5]
)
def test_bad_names_are_refused_before_any_request(name):
    archive = s3store.open("memory://")
    assert not s3store.valid_name(name)
    with pytest.raises(InvalidNameError):
        archive.artifacts.put("c", name, b"")
    assert archive.stats().requests == 0


@pytest.mark.parametrize(
    "given", [{"data": 5}, {"data": "\ud83d"}, {"content_type": "a\r\nX: y"}, {"metadata": [1]}]
)
def test_bad_values_are_refused_before_any_request(given):
    archive = s3store.open("memory://")
    with pytest.raises(InvalidValueError):
        archive.artifacts.put("c", "n", **{"data": b"", **given})
    assert archive.stats().requests == 0


def test_files_stream_in_parts(options, tmp_path):
    archive = s3store.open(**options, artifact_max_bytes="1 GiB")
    data, seen = os.urandom(12 * 2**20), []
    (tmp_path / "in").write_bytes(data)
    archive.artifacts.put_file("c", "big", tmp_path / "in", progress=lambda *p: seen.append(p))
    info = archive.artifacts.get_file("c", "big", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    assert (info.sha256, seen[-1]) == (hashlib.sha256(data).hexdigest(), (len(data), len(data)))


@pytest.mark.parametrize("harm", [zero, lose])
def test_damage_is_reported_and_leaves_no_file(archive, tmp_path, harm):
    archive.artifacts.put("c", "n", "text")
    harm(archive, key := keys(archive, "objects/")[0])
    (folder := tmp_path / "out").mkdir()
    (folder / "n").write_text("mine")
    with pytest.raises(CorruptError) as raised:
        archive.artifacts.get("c", "n")
    with pytest.raises(CorruptError):
        archive.artifacts.get_file("c", "n", folder / "n")
    assert raised.value.key == key
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_a_link_downloads_the_plain_bytes(archive):
    archive.artifacts.put("c", "a/b.txt", "linked", "text/plain")
    with urlopen(archive.artifacts.url("c", "a/b.txt", expires=60)) as reply:
        assert reply.read() == b"linked"
    with pytest.raises(InvalidValueError):
        archive.artifacts.url("c", "a/b.txt", expires=0)


GIBIBYTE = """
import ast, re, sys, s3store
archive = s3store.open(**ast.literal_eval(sys.argv[1]), artifact_max_bytes="1 GiB")
archive.artifacts.put_file("c", "big", "in")
archive.artifacts.get_file("c", "big", "out")
archive.conversations.delete("c")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_gibibyte_goes_in_and_out_in_200_megabytes(minio_options, tmp_path):
    with (tmp_path / "in").open("wb") as file:
        file.truncate(2**30)
    command = [sys.executable, "-c", GIBIBYTE, repr(minio_options)]
    peak = int(subprocess.check_output(command, cwd=tmp_path)) * 1024
    assert (tmp_path / "out").stat().st_size == 2**30
    (tmp_path / "out").unlink()
    assert peak < 200e6


def test_different_filenames_never_collide_and_the_same_one_replaces_itself():
    artifacts = s3store.open("memory://").artifacts
    called = [
        "季度报告.pdf",
        "年度报告.pdf",
        "é",
        "e\u0301",
        "a b",
        "a_b",
        "_/a",
        "\udcff",
        "n" * 300,
    ]
    for filename in called * 2:
        artifacts.put("c", Filename(filename), ascii(filename))
    assert [info.filename for info in artifacts.list("c")] == sorted(called)
    for info in artifacts.list("c"):
        assert s3store.valid_name(info.name) and type(info.filename) is str
        assert artifacts.get("c", Filename(info.filename)).data == ascii(info.filename).encode()


def test_a_filename_outlasts_a_put_by_name_and_a_fork():
    archive = s3store.open("memory://")
    artifacts, filename = archive.artifacts, Filename("a b.txt")
    artifacts.put("c", artifacts.put("c", filename, "one").name, "two", keep_previous=True)
    archive.conversations.fork("c", "d")
    assert [info.filename for info in artifacts.versions("d", filename)] == [filename] * 2
    artifacts.delete("d", filename)
    assert artifacts.list("d") == []


def test_metadata_cannot_rename_an_artifact():
    artifacts = s3store.open("memory://").artifacts
    for claimed in "other.exe", 5:
        assert artifacts.put("c", "a.txt", "", metadata={"filename": claimed}).filename == "a.txt"


def test_put_file_takes_the_name_and_the_type_from_the_path(tmp_path):
    (path := tmp_path / "my résumé.md").write_text("Beekeeper")
    info = s3store.open("memory://").artifacts.put_file("c", path)
    assert (info.filename, info.content_type, info.size) == (path.name, "text/markdown", 9)
