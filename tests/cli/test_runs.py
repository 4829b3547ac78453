from datetime import datetime
from decimal import Decimal

import pytest

from s3store import ModelCall, Run, ToolCall


@pytest.fixture(autouse=True)
def runs(folder):
    folder.runs.save(Run(id="old", state="FAILED", error="timed out"))
    folder.runs.save(Run(id="new", data={"price": Decimal("1.50")}))
    folder.runs.update("new", state="IN_PROGRESS")
    return folder.runs


@pytest.mark.parametrize(
    "filters, found",
    [
        ([], ["new", "old"]),
        (["--state", "Failed"], ["old"]),
        (["--state", " in progress "], ["new"]),
        (["--state", "in-progress", "--since", "12 hours"], ["new"]),
        (["--since", "Yesterday", "--all"], ["new", "old"]),
        (["--since", "2999-01-01"], []),
    ],
)
def test_ls_filters(cli, filters, found):
    result = cli("runs", "ls", *filters)
    assert (result.status, result.column) == (0, found)


def test_show_prints_tool_calls_with_their_metadata(cli, runs):
    metadata = {"reads": ["n"], "source": "def add(state):\n    return 1\n", "input": "other"}
    runs.add_tool_call("new", ToolCall(tool_name="first", error="boom"))
    call = ToolCall(id="c", tool_name="add", input=0, output=False, metadata=metadata)
    runs.add_tool_call("new", call)
    out = cli("runs", "show", "new").out
    assert "Tool call first: FAILED" in out and "boom" in out
    assert out.endswith(
        "Tool call add: SUCCESS\n"
        "  id              c\n"
        "  input           0\n"
        "  output          false\n"
        '  reads           ["n"]\n'
        "  source          def add(state):\n"
        "                      return 1\n"
        "  metadata.input  other\n"
    )
    run = cli("runs", "show", "new", "--last", 1, "--json").json
    assert run["data"] == {"price": "1.50"}
    assert [call["metadata"] for call in run["tool_calls"]] == [metadata]


def test_show_prints_model_calls_and_their_totals(cli, runs):
    call = ModelCall(model="small", input_tokens=1200, cached_tokens=1000, output_tokens=5)
    runs.update("new", input="Hello?", model_calls=[call, call])
    out = cli("runs", "show", "new").out
    assert "2,400 in (2,000 cached), 10 out" in out and "Hello?" in out
    assert out.endswith("Model call small\n  tokens  1,200 in (1,000 cached), 5 out\n")
    assert len(cli("runs", "show", "new", "--json").json["model_calls"]) == 2


def test_show_has_the_values_beside_a_run(cli, runs):
    runs.set_value("new", "draft", [1, 2])
    assert "draft" in cli("runs", "show", "new").out
    assert cli("runs", "show", "new", "--json").json["values"] == {"draft": [1, 2]}


def test_history_and_earlier_versions(cli):
    assert cli("runs", "history", "new").column == ["1", "2"]
    saves = cli("runs", "history", "new", "--json").json["items"]
    assert [save["state"] for save in saves] == ["NOT_STARTED", "IN_PROGRESS"]
    assert "NOT_STARTED" in cli("runs", "show", "new", "--version", 1).out
    assert cli("runs", "history", "absent", "--json")[:2] == (1, b"")


@pytest.mark.parametrize("end", ["0001-01-01T00:00+05:00", "0001-01-01", "9999-12-31T23:59-05:00"])
def test_times_at_the_ends_of_the_calendar(cli, folder, end):
    call = ToolCall(tool_name="t", started_at=datetime.fromisoformat(end))
    folder.runs.save(Run(id="far"), tool_calls=[call])
    folder.conversations.append("far", "hi")
    assert end[:10] in cli("runs", "show", "far").out
    assert end[:10] in cli("runs", "show", "far", "--json").out
    for group in ("runs", "conversations"):
        listed = [item["id"] for item in cli(group, "ls", "--since", end, "--json").json["items"]]
        assert ("far" in listed) == end.startswith("0001")


def test_a_listing_names_each_runs_agent_and_conversation(cli, folder):
    assert "NAME" not in cli("runs", "ls").out
    folder.runs.upsert("r1", name="refunds", conversation_id="c1")
    assert cli("runs", "ls").out.splitlines()[1].split()[-4:] == ["-", "refunds", "c1", "-"]
