import pytest

import s3store

GROUPS = ["runs", "plans", "checkpoints", "conversations", "outputs", "stores"]


@pytest.mark.parametrize("args", [*([group, "ls"] for group in GROUPS), ["scopes"]])
def test_a_mistyped_folder_is_not_an_empty_archive(cli, folder, tmp_path, args):
    result = cli("--url", "archvie", *args, "--json")
    assert (result.status, result.out) == (1, "")
    assert f"no archive at {tmp_path / 'archvie'}" in result.err
    assert not (tmp_path / "archvie").exists()
    assert "holds other files" in cli("--url", tmp_path, *args).err
    assert cli(*args, "--json").json == {"items": [], "cursor": None, "damaged": []}
    assert folder.url in cli(*args).err


def test_a_missing_bucket_is_not_an_empty_archive(cli, s3_options, place):
    result = cli(*place(s3_options | {"url": "s3://no-such-bucket"}), "runs", "ls")
    assert (result.status, result.out) == (1, "")
    assert "no-such-bucket" in result.err and result.err.count("\n") == 1


def test_no_url_says_how_to_give_one(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("runs", "ls")
    assert result.status == 1 and "--url" in result.err and "S3STORE_URL" in result.err


def test_scopes_nest_and_keep_records_apart(cli, s3_options, place):
    with s3store.open(**s3_options) as archive:
        archive.scope("acme", "Ann@example.com").runs.save(s3store.Run(id="r1"))
    acme = [*place(s3_options), "--scope", "acme"]
    assert cli(*place(s3_options), "scopes").column == ["acme"]
    assert cli(*acme, "scopes", "--json").json["items"] == ["Ann@example.com"]
    assert cli(*acme, "runs", "ls").column == []
    assert cli(*acme, "--scope", "Ann@example.com", "runs", "ls").column == ["r1"]


def test_rm_goes_on_after_an_absent_or_held_record(cli, folder):
    for id in ("a", "held", "b"):
        folder.runs.save(s3store.Run(id=id))
    folder.retention.hold("run", "held")
    result = cli("runs", "rm", "a", "absent", "held", "b", "a", "--json")
    assert (result.status, result.json["deleted"]) == (1, ["a", "b"])
    assert [failure["id"] for failure in result.json["failed"]] == ["absent", "held"]
    assert [run.id for run in folder.runs.list()] == ["held"]
