import io

import pytest

from s3store.cli import main


@pytest.fixture
def ann(folder):
    folder.conversations.append("mine", "hi")
    for id in ("c1", "c2"):
        folder.scope("ann").conversations.append(id, "hi")
    return folder.scope("ann")


def test_it_needs_a_scope_and_consent(cli, folder, ann):
    assert cli("erase", "--yes").status == cli("--scope", "ann", "erase").status == 2
    assert cli("--scope", "", "erase", "--yes").status == 2
    assert "Would remove 2 conversations" in cli("--scope", "ann", "erase", "--dry-run").out
    assert cli("--scope", "ann", "erase", "--yes", "--json").json["counts"] == {"conversation": 2}
    assert cli("erase", "--all", "--yes", "--json").json["counts"] == {"conversation": 1}


@pytest.mark.parametrize(("answer", "left"), [("y\n", 0), ("\n", 2)])
def test_on_a_terminal_it_asks(ann, monkeypatch, answer, left):
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO(answer))
    stdin.isatty = lambda: True
    main(["--scope", "ann", "erase"])
    assert len(ann.conversations.list()) == left


def test_a_hold_makes_it_a_partial_failure(cli, ann):
    ann.retention.hold("conversation", "c1", "Case 7")
    result = cli("--scope", "ann", "erase", "--yes", "--json")
    assert (result.status, result.json["held"][0]["id"]) == (1, "c1")
    assert "A hold keeps the conversation c1 in ann. Case 7" in result.err
