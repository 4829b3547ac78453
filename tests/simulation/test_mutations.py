import inspect

import pytest

from s3store.journal.publish import publish
from tests.simulation.mutate import NoLongerApplies, catch, mutated
from tests.simulation.mutations import MUTATIONS


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_still_applies_and_is_undone(name):
    function = inspect.unwrap(MUTATIONS[name][0][0])
    original = function.__code__
    with mutated(MUTATIONS[name]):
        assert function.__code__ is not original
    assert function.__code__ is original


def test_an_edit_that_matches_nothing_is_refused():
    with pytest.raises(NoLongerApplies), mutated([(publish, "no such text", "")]):
        pass


def test_a_harmless_edit_survives(monkeypatch):
    monkeypatch.setitem(MUTATIONS, "harmless", [(publish, 'cause = ""', 'cause = "?"')])
    assert catch("harmless", 5) is None
