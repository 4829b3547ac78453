import s3store


def test_to_another_server_and_again(cli, folder, s3_options):
    folder.artifacts.put("c1", "a", b"bytes")
    words = ["copy", s3_options["url"], "--to-endpoint-url", s3_options["endpoint_url"]]
    words += ["--to-region", s3_options["region"]]
    assert cli(*words, "--json").json["counts"] == {"conversation": 1}
    assert cli(*words).out == "Copied nothing (0 B). Already there: 1.\n"
    assert s3store.open(**s3_options).artifacts.get("c1", "a").data == b"bytes"


def test_a_destination_that_would_keep_nothing(cli, folder):
    folder.conversations.append("c1", "hi")
    assert cli("copy", "memory://").status == cli("copy", folder.url).status == 2


def test_restoring_one_record(cli, folder):
    for id in ("a:1", "b"):
        folder.conversations.append(id, "right")
    cli("copy", "backup")
    for id in ("a:1", "b"):
        folder.conversations.append(id, "wrong")
    restore = ["--url", "backup", "copy", folder.url, "--only"]
    refused = cli(*restore, "conversation:a:1")
    assert refused.status == 1 and "overwrite" in refused.err
    assert cli(*restore, "conversation:a:1", "--overwrite").out.startswith("Copied 1 conversation")
    assert [len(folder.conversations.messages(id)) for id in ("a:1", "b")] == [1, 2]
    assert cli(*restore, "b").status == cli(*restore, "chat:b").status == 2
    assert cli(*restore, "run:b").status == 1


def test_repairs_and_erasures_are_reported(cli, folder, tmp_path):
    folder.artifacts.put("c1", "a", b"bytes")
    for id in ("c1", "held"):
        folder.scope("ann").conversations.append(id, "secret")
    cli("copy", "backup")
    next(tmp_path.glob("backup/objects/*/*/artifact*")).write_bytes(b"wrong")
    cli("--url", "backup", "--scope", "ann", "hold", "conversation", "held")
    cli("--scope", "ann", "erase", "--yes")
    done = cli("copy", "backup", "--read-data")
    assert (done.status, done.err) == (0, "A hold keeps the conversation held in ann.\n")
    assert done.out.endswith("Repaired: 1. Erased there: 1 conversation.\n")
    assert "Left out as erased: 1." in cli("--url", "backup", "copy", folder.url).out


def test_a_mistyped_scope_gets_no_mark_of_an_erasure(cli, folder, tmp_path):
    folder.conversations.append("c1", "hi")
    assert cli("--scope", "typo", "erase", "--yes").status == 1
    assert not (tmp_path / "archive/scopes").exists()


def test_restoring_a_record_into_its_scope(cli, folder):
    ann = folder.scope("acme", "ann")
    ann.conversations.append("c1", "right")
    assert cli("copy", "backup").err == ""
    ann.conversations.append("c1", "wrong")
    restore = ["--url", "backup", "--scope", "acme", "--scope", "ann", "copy"]
    done = cli(*restore, folder.url, "--to-scope", "acme", "--to-scope", "ann", "--overwrite")
    assert (done.status, done.err, len(ann.conversations.messages("c1"))) == (0, "", 1)
    assert not folder.conversations.list().items
    assert "to the top of the destination" in cli(*restore, "other").err
    assert s3store.open("other").conversations.get("c1").message_count == 1


def test_an_erased_archive_empties_its_backup_only_when_told_to(cli, folder):
    folder.conversations.append("c1", "hi")
    cli("copy", "backup")
    cli("erase", "--all", "--yes")
    refused, backup = cli("copy", "backup"), s3store.open("backup").conversations
    assert refused.status == 1 and "--allow-erase-all" in refused.err and backup.list().items
    assert cli("copy", "backup", "--allow-erase-all").status == 0 and not backup.list().items
