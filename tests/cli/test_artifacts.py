import random
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import pytest

from s3store import Filename

DATA = random.Random(1).randbytes(2**20 + 7)


def test_bytes_go_through_stdin_and_stdout(cli, shared_options, place):
    artifacts = [*place(shared_options), "artifacts"]
    assert cli(*artifacts, "put", "c1", "a/b.png", "-", stdin=DATA).status == 0
    assert cli(*artifacts, "get", "c1", "a/b.png", "-").raw == DATA
    [info] = cli(*artifacts, "ls", "c1", "--json").json["items"]
    assert (info["name"], info["size"], info["content_type"]) == ("a/b.png", len(DATA), "image/png")
    assert cli(*artifacts, "rm", "c1", "a/b.png").status == 0
    assert cli(*artifacts, "get", "c1", "a/b.png")[:2] == (1, b"")


def test_files_and_versions(cli, folder):
    put = ["artifacts", "put", "c1", "r/q3.txt", "in"]
    Path("in").write_text("one")
    assert cli(*put, "--content-type", "text/x-q", "--json").json["content_type"] == "text/x-q"
    Path("in").write_text("two")
    assert cli(*put, "--if-version", 0).status == 1
    assert cli(*put, "--if-version", 1, "--keep-previous").status == 0
    assert cli("artifacts", "ls", "c1", "r/q3.txt").column == ["r/q3.txt"] * 2
    assert cli("artifacts", "get", "c1", "r/q3.txt", ".", "--json").json["path"] == "q3.txt"
    assert cli("artifacts", "get", "c1", "r/q3.txt", "out", "--version", 1).status == 0
    assert (Path("q3.txt").read_text(), Path("out").read_text()) == ("two", "one")


@pytest.mark.parametrize(
    "args, status, cause",
    [
        (["put", "c1", "a", "absent"], 1, "absent: No such file"),
        (["put", "c1", "a", "archive"], 1, "archive: Is a directory"),
        (["put", "c1", "../a", "-"], 2, "not an artifact name"),
        (["put", "c1", "-"], 2, "no name"),
        (["put", "c1", "a", "-"], 1, "artifact_max_bytes"),
        (["get", "c1", "a", "--json"], 2, "needs a file"),
        (["get", "c1", "a", "absent/a"], 1, "absent/a: No such file"),
        (["url", "c1", "a", "--expires", "8 days"], 2, "7 days"),
    ],
)
def test_refusals_change_nothing(cli, folder, monkeypatch, args, status, cause):
    folder.artifacts.put("c1", "a", b"kept")
    monkeypatch.setenv("S3STORE_ARTIFACT_MAX_BYTES", "1 MiB")
    result = cli("artifacts", *args, stdin=DATA)
    assert (result.status, result.out) == (status, "") and cause in result.err
    assert folder.artifacts.get("c1", "a").data == b"kept"


def test_damaged_bytes_never_reach_stdout(cli, folder):
    folder.artifacts.put("c1", "a", DATA)
    [blob] = Path(folder.url).glob("objects/conversations/c1/artifact*")
    blob.write_bytes(DATA[::-1])
    assert cli("artifacts", "get", "c1", "a")[:2] == (1, b"")


def test_a_terminal_gets_no_binary(folder, terminal):
    folder.artifacts.put("c1", "a", b"\xff\x1b[31m")
    status, shown = terminal("artifacts", "get", "c1", "a")
    assert status == 2 and "not UTF-8" in shown and "[31m" not in shown


@pytest.mark.parametrize("expires", ["600", "10 Minutes"])
def test_url_downloads(cli, s3_options, place, expires):
    artifacts = [*place(s3_options), "artifacts"]
    cli(*artifacts, "put", "c1", "a", "-", stdin=b"linked")
    link = cli(*artifacts, "url", "c1", "a", "--expires", expires).out.strip()
    assert link.startswith(s3_options["endpoint_url"]) and "Expires=600" in link
    with urlopen(link) as reply:
        assert reply.read() == b"linked"


@pytest.mark.parametrize("filename", ["my résumé.txt", "季度报告.txt", "in box/a&b=%41.txt"])
def test_a_file_keeps_what_it_is_called(cli, folder, filename):
    (path := Path(filename)).parent.mkdir(exist_ok=True)
    path.write_text("old")
    assert cli("artifacts", "put", "c1", filename).status == 0
    assert cli("artifacts", "put", "c1", filename, "-", "--keep-previous", stdin=b"new").status == 0
    [info] = cli("artifacts", "ls", "c1", "--json").json["items"]
    assert (info["filename"], info["content_type"]) == (filename, "text/plain")
    assert cli("artifacts", "ls", "c1", filename).out.count(f"\n{filename}  ") == 2
    assert cli("artifacts", "get", "c1", filename, "--version", 1).raw == b"old"
    Path("out").mkdir()
    assert cli("artifacts", "get", "c1", info["name"], "out").status == 0
    assert Path("out", path.name).read_text() == "new"
    assert cli("artifacts", "rm", "c1", filename).status == 0
    assert f"no artifact {filename!r}" in cli("artifacts", "get", "c1", filename).err


@pytest.mark.parametrize(
    "filename, saved", [("../../up", "up"), ("..", "_"), ("..\\a\x1b[2J\n", ".._a_[2J_")]
)
def test_an_odd_filename_stays_in_the_folder_and_off_the_terminal(cli, folder, filename, saved):
    info = folder.artifacts.put("c1", Filename(filename), b"x")
    (out := Path("a/out")).mkdir(parents=True)
    got = cli("artifacts", "get", "c1", info.name, out)
    assert [path for path in Path("a").rglob("*") if path.is_file()] == [out / saved]
    listed = cli("artifacts", "ls", "c1").out
    assert "\x1b" not in listed + got.out and listed.count("\n") == 2


def test_a_link_downloads_under_the_filename(cli, s3_options, place):
    artifacts = [*place(s3_options), "artifacts"]
    cli(*artifacts, "put", "c1", "q3/季度报告.pdf", "-", stdin=b"linked")
    with urlopen(cli(*artifacts, "url", "c1", "q3/季度报告.pdf").out.strip()) as reply:
        assert reply.headers["Content-Type"] == "application/pdf"
        assert reply.headers["Content-Disposition"].endswith(f"''{quote('季度报告.pdf')}")


def test_a_file_that_adk_stored_in_format_1_goes_by_its_filename(cli, folder):
    name = "_/d3e4b9eeb68bc9d94e1b631198ccb009/my_r_sum_.txt"
    folder.artifacts.put("c1", name, b"Beekeeper", metadata={"filename": "my résumé.txt"})
    assert "\nmy résumé.txt  " in cli("artifacts", "ls", "c1").out
    assert cli("artifacts", "get", "c1", "my résumé.txt", ".").status == 0
    assert Path("my résumé.txt").read_text() == "Beekeeper"
