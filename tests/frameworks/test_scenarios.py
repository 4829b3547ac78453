"""The quick set of every scenario."""

import pytest

from tests.frameworks import scenarios
from tests.frameworks.ledger import ACKNOWLEDGED, UNKNOWN
from tests.frameworks.network import FAULTS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", scenarios.names())
def test_no_acknowledged_turn_is_lost_or_doubled(name):
    try:
        module = scenarios.load(name)
    except ImportError as error:
        if not scenarios.lacks_framework(error):
            raise
        pytest.skip(f"The scenario {name} lacks its framework: {error}")
    wanted = set(getattr(module, "EXERCISES", (*FAULTS, ACKNOWLEDGED, UNKNOWN)))
    quick = getattr(module, "QUICK_SEEDS", 20)
    # Real threads can change what a seed reaches, so more seeds run while something is missing.
    for seed in range(10 * quick):
        tally = scenarios.run_seed(name, seed).tally
        wanted -= {label for (_, label), number in tally.items() if number}
        if seed + 1 >= quick and not wanted:
            break
    assert not wanted, "The seeds never exercised these."
