import os
from pathlib import Path

import pytest

pytest.importorskip("pyarrow")


def test_index_says_what_it_read(cli, folder):
    folder.conversations.append("c", "hello")
    assert "whole once every shard has run" in cli("index", "--shard", "0/2").out
    assert cli("index", "--rebuild").out.startswith("Indexed 1 conversation (")
    assert cli("index").out == "Indexed nothing; 1 unchanged, 0 removed.\n"
    assert cli("index", "--json").json["as_of"]
    assert "catalogs" in cli("du").out


def test_a_query_names_the_cure_for_a_part_that_has_decayed(cli, folder):
    folder.conversations.append("c", "hello")
    cli("index")
    [part] = Path(folder.settings.url).rglob("part~*")
    before = part.stat()
    part.write_bytes(bytes(before.st_size))
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))

    found = cli("search", "hello")
    assert "hello" in found.out and "Run `s3store index --rebuild`" in found.err
    cli("index", "--rebuild")
    assert cli("search", "hello").err == ""
