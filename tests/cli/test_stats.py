from datetime import UTC, datetime

import pytest

from s3store import ModelCall, ToolCall

pytest.importorskip("duckdb")


def test_runs_tools_and_tokens(cli, folder):
    assert cli("stats").out.count(": none") == 3
    old = {"started_at": datetime(2020, 1, 1, tzinfo=UTC)}
    tools = [ToolCall(tool_name="look", duration=n, error="no" if n else None) for n in range(3)]
    tools += [ToolCall(tool_name="ask"), ToolCall(tool_name="old", **old)]
    models = [
        ModelCall(model="m", input_tokens=1000, output_tokens=5, **at) for at in ({}, {}, old)
    ]
    folder.scope("ann").runs.upsert("r", state="FAILED", tool_calls=tools, model_calls=models)
    found = cli("stats", "--since", "7d", "--json").json
    assert found["runs"] == [{"state": "FAILED", "runs": 1}]
    assert [[*row.values()] for row in found["tools"] + found["tokens"]] == [
        ["look", 3, 2, 1.0, pytest.approx(1.9)],
        ["ask", 1, 0, None, None],
        [["ann"], "m", 2, 2000, None, 10, None],
    ]
    assert cli("stats").out.splitlines()[-1].split() == ["ann", "m", "3", "3,000", "-", "15", "-"]
    assert cli("stats", "--since", "soon").status == 2


def test_failures_and_durations_count_as_on_the_dashboard(cli, folder):
    calls = [
        ToolCall(tool_name="pay", status=status, duration=2) for status in ("error", "FAILURE")
    ]
    calls += [ToolCall(tool_name="pay", error="", duration=n) for n in (-50, -50, -50)]
    folder.runs.upsert("r", tool_calls=calls)
    [pay] = cli("stats", "--json").json["tools"]
    assert (pay["calls"], pay["failures"], pay["median_seconds"]) == (5, 2, 2)
