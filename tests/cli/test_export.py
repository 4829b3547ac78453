import pytest


def test_it_lists_the_tables_and_never_mixes_two_exports(cli, folder, tmp_path):
    folder.conversations.append("c1", "hi")
    assert cli("export", "out").column == ["conversations", "messages", "Wrote"]
    assert (tmp_path / "out/messages/part-00000.jsonl").read_text().count("\n") == 1
    assert cli("export", "out").status == 2


def test_parquet_and_history(cli, folder, tmp_path):
    pytest.importorskip("pyarrow")
    folder.conversations.append("c1", "hi")
    for step in range(2):
        folder.checkpoints.save("t", step, {"step": step})
    assert cli("export", "a", "--format", "parquet", "--since", "1h", "--json").json["counts"] == {
        "conversations": 2,
        "messages": 1,
    }
    assert cli("export", "b", "--format", "parquet", "--since", "2999-01-01").column == []
    cli("export", "c", "--history")
    assert (tmp_path / "c/checkpoints/part-00000.jsonl").read_text().count("step") == 2
