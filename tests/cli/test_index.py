import pytest

pytest.importorskip("pyarrow")


def test_index_says_what_it_read(cli, folder):
    folder.conversations.append("c", "hello")
    assert "whole once every shard has run" in cli("index", "--shard", "0/2").out
    assert cli("index", "--rebuild").out.startswith("Indexed 1 conversation (")
    assert cli("index").out == "Indexed nothing; 1 unchanged, 0 removed.\n"
    assert cli("index", "--json").json["as_of"]
    assert "catalogs" in cli("du").out
