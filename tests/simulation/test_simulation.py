import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation import conditions, paths
from tests.simulation.mutate import mutated
from tests.simulation.mutations import MUTATIONS
from tests.simulation.world import SeedFailed, World, run_seeds

QUICK = 600


@pytest.mark.slow
def test_quick_set_passes_and_reaches_every_fault_and_path():
    tally = Counter()
    with paths.counting(tally):
        tally.update(run_seeds(range(QUICK)))
    seen = {name for (_, name), number in tally.items() if number}
    wanted = {*conditions.FAULTS, *conditions.QUIRKS, *paths.PATHS}
    wanted |= {"commit forgotten", "fence", "gc: expire", "lease taken over", "server refused"}
    wanted |= {"gc: trim", "erase: delete", "erase: complete", "erase: held", "copy: complete"}
    wanted |= {"call cancelled", "gc: discard", "empty: discard"}
    wanted |= {"restored: whole", "restored: a part"}
    # The library never starts a listing in a folder below its prefix, so that quirk cannot bite.
    assert wanted - seen == {"StartAfter skips across folders"}


def test_a_seed_gives_the_same_trace_twice():
    def trace(seed):
        world = World(seed, "cancellation" if seed % 2 else None)
        world.run()
        return world.trace

    first = [trace(seed) for seed in range(10)]
    assert first == [trace(seed) for seed in range(10)]
    assert first[0] != first[1]


@pytest.mark.slow
def test_a_replay_is_the_same_in_another_process_with_other_hashes():
    def replays(hash_seed):
        code = "from tests.simulation.__main__ import replay; [*map(replay, range(20))]"
        return subprocess.check_output(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        ).splitlines()

    first = replays("1")
    assert len(first) > 2000
    assert first == replays("2")


def test_a_failure_names_its_seed_and_replays():
    with mutated(MUTATIONS["4: no commit at our number is ours"][1:]):
        with pytest.raises(SeedFailed) as failed:
            run_seeds(range(QUICK))
        seed = failed.value.seed
        assert f"python -m tests.simulation --replay {seed}" in str(failed.value)
        with pytest.raises(AssertionError) as again:
            World(seed).run()
    assert str(again.value) == str(failed.value.__cause__)
    run_seeds([seed])
