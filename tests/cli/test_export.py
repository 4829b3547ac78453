def test_it_lists_the_tables_and_never_mixes_two_exports(cli, folder, tmp_path):
    folder.conversations.append("c1", "hi")
    assert cli("export", "out").column == ["conversations", "messages", "Wrote"]
    assert (tmp_path / "out/messages/part-00000.jsonl").read_text().count("\n") == 1
    assert cli("export", "out").status == 2
