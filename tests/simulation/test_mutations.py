import inspect

import pytest

from s3store.journal.publish import publish
from tests.simulation.focus import FOCUSES
from tests.simulation.mutate import main, mutated, verdict
from tests.simulation.mutations import MUTATIONS


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_still_applies_and_is_undone(name):
    focus, *edits = MUTATIONS[name]
    assert focus in FOCUSES
    function = inspect.unwrap(edits[0][0])
    original = function.__code__
    with mutated(edits):
        assert function.__code__ is not original
    assert function.__code__ is original


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("cause = NO_ANSWER", 'cause = "?"', "SURVIVED"),
        ("body = heads.encode(head)", "body = 1 / 0", "SURVIVED"),
        ("no such text", "", "NO LONGER APPLIES"),
    ],
    ids=["harmless", "merely broken", "out of date"],
)
def test_a_mutation_that_proves_nothing_is_not_caught(monkeypatch, old, new, line):
    monkeypatch.setitem(MUTATIONS, "idle", ["races", (publish, old, new)])
    caught, said = verdict("idle", seeds=2, rate=False)
    assert not caught
    assert said.startswith(line)


def test_the_command_fails_unless_each_is_caught(capsys):
    assert main(["--only", "11: "]) == 0
    assert main(["--only", "11: ", "--seeds", "0"]) == 1
    assert "SURVIVED" in capsys.readouterr().out
