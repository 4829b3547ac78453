from datetime import timedelta

import pytest

from s3store import InvalidValueError
from s3store.collections.policy import Policy, checked, from_facts, to_facts


@pytest.mark.parametrize("typed", ["7d", " 7 Days ", "168h", "P7D", "1w", timedelta(days=7)])
def test_ages_are_read_as_typed(typed):
    assert checked({"runs": typed}) == {"runs": timedelta(days=7)}


@pytest.mark.parametrize(
    ("rule", "value", "cause"),
    [
        ("runs", 7, "runs: .*needs a unit"),
        ("runs", "7", "needs a unit"),
        ("plans", "0d", "plans: .*more than zero"),
        ("outputs", timedelta(0), "more than zero"),
        ("outputs", "-3d", "more than zero"),
        ("outputs", "", "not a duration"),
        ("outputs", False, "not a duration"),
        ("keep_checkpoints", 0, "from 1"),
        ("keep_checkpoints", True, "from 1"),
        ("keep_checkpoints", 2.5, "from 1"),
        ("stores", "7d", "has no 'stores'"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, value, cause):
    with pytest.raises(InvalidValueError, match=cause):
        checked({rule: value})


def test_a_policy_comes_back_as_it_was_stored():
    policy = Policy(runs=timedelta(days=90), outputs=timedelta(seconds=1.5), keep_checkpoints=3)
    assert from_facts(to_facts(policy)) == policy
