import json
import re
import unicodedata
from datetime import datetime

import pytest

import s3store
from s3store.cli import _output

ODD = "a\x1b]0;t\x07\x9b2J\r\x08\x7f\u202e\u2066\ud800[bold]é[/x]"
SPELT = r"a\x1b]0;t\x07\x9b2J\r\x08\x7f\u202e\u2066\ud800[bold]é[/x]"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2066]")


def test_no_control_code_survives():
    everything = "".join(map(chr, range(0x3000))) + "\ud800\udfff"
    bidi = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    for character in _output.safe(everything):
        assert unicodedata.category(character) not in ("Cc", "Cs", "Zl", "Zp")
        assert unicodedata.bidirectional(character) not in bidi
    assert _output.safe("日本 👩\u200d💻\n\t", lines=True) == "日本 👩\u200d💻\n\t"


def test_json_escapes_control_codes_and_reads_back():
    value = {"k\x9b": ["\x7f\u202e\x1b\\"], "bytes": b"hi"}
    text = _output.to_json(value)
    assert not CONTROL.search(text) and json.loads(text) == value | {"bytes": "aGk="}


def test_columns_align_by_width_and_only_the_summary_is_cut(capsys):
    _output.table(["id", "note"], [("日本", "x" * 999), ("abcde", None), ("i" * 300, 1)], cut=True)
    assert capsys.readouterr().out.splitlines() == [
        "ID     NOTE",
        "日本   " + "x" * 190 + "...",
        "abcde  -",
        "i" * 300 + "  1",
    ]


def test_fields_show_any_key_and_any_time(capsys):
    _output.fields({1: "number", "1": "text", "at": datetime.min})
    assert capsys.readouterr().out == '1   number\n1   text\nat  "0001-01-01T00:00:00"\n'


@pytest.fixture
def odd(folder):
    """Every field that a user fills holds ODD."""
    both = {ODD: ODD}
    call = s3store.ToolCall(tool_name=ODD, input=both, output=ODD, error=ODD, metadata=both)
    run = s3store.Run(id=ODD, plan_id=ODD, error=ODD, data=both, metadata=both)
    folder.runs.save(run, tool_calls=[call])
    folder.plans.save(s3store.Plan(id=ODD, query=ODD, data=both))
    folder.conversations.append(ODD, both, {ODD: ODD}, id=ODD, metadata=both)
    folder.checkpoints.save(ODD, ODD, both, metadata=both)
    folder.outputs.save(ODD, ODD)
    folder.stores.open(ODD)[ODD] = ODD
    folder.scope(ODD).stores.create("s")


@pytest.mark.parametrize(
    "group", ["runs", "plans", "conversations", "checkpoints", "outputs", "stores"]
)
def test_stored_text_stays_text(cli, odd, group):
    calls = [("ls",), ("show", ODD), ("rm", ODD), ("show", ODD)]
    for call in calls[:1] + calls[2:] if group == "outputs" else calls:  # It pipes exact text.
        result = cli(group, *call)
        shown = result.out + result.err
        assert SPELT in shown and not CONTROL.search(shown)


def test_stored_text_stays_text_in_json_and_scopes(cli, odd):
    for group in ("runs", "plans", "conversations", "checkpoints", "outputs", "stores"):
        for call in (("ls",), ("show", ODD)):
            result = cli(group, *call, "--json")
            assert result.json and not CONTROL.search(result.out)
    assert cli("scopes").column == [SPELT]


@pytest.mark.parametrize(
    "args",
    [("outputs", "show", "o"), ("stores", "get", "s", "k"), ("artifacts", "get", "c", "a")],
)
def test_content_is_spelt_out_on_a_terminal_and_exact_in_a_pipe(cli, folder, terminal, args):
    text = "one\r\n\x1b[31m\x9btwo\u202e"
    folder.outputs.save("o", text + "\n")
    folder.stores.open("s")["k"] = text + "\n"
    folder.artifacts.put("c", "a", text + "\n")
    assert cli(*args).out == text + "\n"
    status, shown = terminal(*args)
    assert status == 0 and shown.endswith("one\n\\x1b[31m\\x9btwo\\u202e\n")


def test_a_table_fits_the_terminal(folder, terminal):
    folder.runs.save(s3store.Run(id="r1", error="é" + "long " * 99))
    _, shown = terminal("runs", "ls", COLUMNS="72")
    assert max(map(len, shown.splitlines())) == 72 and "\x1b" not in shown
    assert "\\xe9long" in terminal("runs", "ls", PYTHONIOENCODING="ascii")[1]


def test_a_long_transfer_shows_a_bar_only_on_a_terminal(cli, folder, terminal, tmp_path):
    (tmp_path / "big").write_bytes(bytes(3 * 2**20))
    status, shown = terminal("artifacts", "put", "c1", "big", "big")
    assert status == 0 and "3.0/3.0 MiB" in shown
    assert cli("artifacts", "put", "c1", "big", "big").err == ""
