import csv
import io
import subprocess
import sys

import pytest

pytest.importorskip("duckdb")

ODD = 'a,"b"\r\n\x1b[2Jü'
QUERY = "select text, scope, 1.5 as n, null as n, created_at from messages"


@pytest.fixture(autouse=True)
def message(folder):
    folder.scope("ann").conversations.append("c", {"role": "user", "content": ODD})
    return folder.scope("ann").conversations.messages("c")[0]


def test_a_pipe_gets_json_and_csv_exactly(cli, message):
    [item] = cli("sql", QUERY, "--json").json["items"]
    assert item.pop("created_at")[:19] == message.created_at.isoformat()[:19]
    assert item == {"text": ODD, "scope": ["ann"], "n": 1.5, "n_1": None}
    header, row = csv.reader(io.StringIO(cli("sql", "-", "--csv", stdin=QUERY.encode()).out, ""))
    assert (header[0], row) == ("text", [ODD, '["ann"]', "1.5", "", message.created_at.isoformat()])
    assert cli("sql", "from runs", "--json").json["items"] == []


@pytest.mark.parametrize(
    "words", [[QUERY], [QUERY, "--csv"], [QUERY, "--json"], ["select text::int from messages"]]
)
def test_stored_text_stays_text_in_a_terminal(cli, monkeypatch, words):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = cli("sql", *words)
    shown = result.out + result.err
    assert "b" in shown and "\x1b" not in shown and "\r" not in shown


def test_it_says_how_fresh_it_is(cli):
    query = f"select count(*) as {'n' * 70} from messages"
    assert "s3store index" in (result := cli("sql", query)).err and result.column == ["1"]
    cli("index")
    assert cli("sql", query).err == "" and cli("sql", query, "--no-fresh").err.startswith("As of")
    assert cli("--scope", "bob", "sql", query).column == ["0"]


def test_a_bad_query_is_a_wrong_call(cli):
    result = cli("sql", "select txt from messages")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert '"txt" not found' in result.err


def test_damage_is_named_after_the_rest(cli, folder, tmp_path):
    folder.conversations.append("bad", "hi")
    (tmp_path / "archive/heads/conversations/bad").write_bytes(b"junk")
    result = cli("sql", "select count(*) from messages")
    assert (result.status, result.column) == (1, ["1"]) and "conversations/bad" in result.err


def test_the_command_does_not_load_pandas():
    pytest.importorskip("pandas")
    program = """if True:
        import sys, s3store.cli
        assert s3store.cli.main(["sql", "select count(*) from messages where role = 'user'"]) == 0
        assert "pandas" not in sys.modules
        assert len(s3store.open().sql("from messages").df()) == 1"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_sums_inside_lists_and_structs_are_numbers(cli):
    [item] = cli("sql", "select [sum(1)] as a, {'b': 1.5} as c", "--json").json["items"]
    assert item == {"a": [1], "c": {"b": 1.5}}
