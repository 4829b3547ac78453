def test_read_data_finds_a_changed_byte(cli, folder, tmp_path):
    folder.artifacts.put("c1", "a.txt", b"right")
    [blob] = tmp_path.glob("archive/objects/conversations/c1/*")
    blob.write_bytes(b"wrong")
    assert cli("check").out.startswith("Checked 1 conversation (")
    result = cli("check", "--read-data", "--json")
    assert (result.status, result.json["ok"]) == (1, False)
    assert blob.name in result.err
