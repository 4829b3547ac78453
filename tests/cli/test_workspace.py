from tests.support.folders import Program, describe, fill


def test_a_folder_goes_in_and_comes_out(cli, folder, tmp_path):
    kept = {"my notes.md": b"a\nTODO\n", "run": Program(b"#!")}
    fill("in", kept | {".git/HEAD": b"", "a.log": b""})
    done = cli("workspace", "snapshot", "c", "in", "--ignore", "*.log")
    assert "2 files" in done.out
    assert "(git): .git" in done.err
    assert "(ignored): 1" in done.err
    first = cli("workspace", "snapshot", "c", "in", "--ignore", "*.log", "--json").json
    assert {"path": "a.log", "reason": "ignored"} in first["left_out"]

    assert cli("workspace", "put", "c", "d/x", "-", stdin=b"\xff").status == 0
    assert cli("workspace", "get", "c", "d/x").raw == b"\xff"
    assert cli("workspace", "ls", "c", "--glob", "d/*").column == ["d/x"]
    assert cli("workspace", "grep", "c", "todo", "-i").out == "my notes.md:2:TODO\n"
    assert cli("workspace", "rm", "c", "d").status == 1
    assert cli("workspace", "rm", "c", "d", "-r").status == 0
    assert cli("workspace", "log", "c").column[0] == first["id"]

    out = fill(tmp_path / "out", {"run": b"mine", "extra": b""})
    refused = cli("workspace", "restore", "c", out, "--snapshot", first["id"])
    assert (refused.status, "'run'" in refused.err) == (1, True)
    done = cli("workspace", "restore", "c", out, "--overwrite", "--delete", "--json")
    assert (done.json["deleted"], describe(out)) == (["extra"], kept)
    assert cli("workspace", "prune", "c", "--keep", 1, "--json").json == {"pruned": 2}


def test_a_missing_folder_is_named(cli, folder):
    done = cli("workspace", "snapshot", "c", "absent")
    assert (done.status, "absent" in done.err) == (1, True)
