import shlex
import signal

import s3store
from s3store.cli import _agent


def work(archive, id):
    """All that a run did, without its ids and times."""
    calls = archive.runs.tool_calls(id)
    outputs = archive.outputs.iter(conversation_id=id)
    return {
        "calls": [(call.id, call.tool_name, call.input, call.status, call.error) for call in calls],
        "messages": [(m.data, len(m.parts)) for m in archive.conversations.messages(id)],
        "outputs": [archive.outputs.get(output.id, conversation_id=id) for output in outputs],
        "states": [checkpoint.state for checkpoint in archive.checkpoints.history(id)],
        "report": archive.artifacts.get(id, "report.md").data.decode(),
    }


def test_a_killed_and_resumed_run_equals_an_uninterrupted_one(cli, s3_options, place):
    whole = s3store.open("memory://")
    _agent.start(whole, "whole")
    _agent.Agent(whole, "whole").work(lambda: None, lambda call: None)

    result = cli(*place(s3_options), "--scope", "Team A", "demo", "--json").json
    assert [process["status"] for process in result["processes"]] == [-signal.SIGKILL, 0]
    with s3store.open(**s3_options) as archive:
        done = work(archive.scope("Team A"), result["id"])
    assert done == work(whole, "whole")
    assert (result["state"], result["report"]) == ("COMPLETE", done["report"])
    assert [call[3] for call in done["calls"]] == ["FAILED"] + ["SUCCESS"] * 8
    assert done["outputs"] and done["states"][0]["files"] > 100 and done["states"][0]["notes"]


def test_it_runs_twice_in_a_default_folder_and_its_hints_work(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = cli("demo", "--json").json
    status, _, err = second = cli("demo")
    assert (status, err) == (0, "")
    assert "IN_PROGRESS, with 4 steps done" in second.out and first["report"] in second.out
    with s3store.open(tmp_path / "s3store-demo") as archive:
        assert [run.state for run in archive.runs.list()] == ["COMPLETE"] * 2
        assert archive.stores.open("demo")["runs"] == 2
    commands, search = second.out.split("Look around:\n")[1].split("\n\n")
    question, *found = search.splitlines()
    assert "tool call step-1" in search and "No such file or directory: TODO.txt" in found[-1]
    assert cli(*shlex.split(question.partition("? ")[2])[1:]).out.splitlines()[:4] == found
    hints = [shlex.split(line)[1:] for line in commands.splitlines()]
    assert len(hints) > 4
    for hint in hints[:-1]:  # The last starts the dashboard.
        assert cli(*hint).status == 0


def test_memory_is_refused(cli):
    result = cli("--url", "memory://", "demo")
    assert (result.status, result.out) == (1, "") and "Use a folder" in result.err
