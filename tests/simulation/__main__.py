"""Run many seeds, or replay one.

python -m tests.simulation --seeds 20000
python -m tests.simulation --replay 1234
"""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter

from tests.simulation import paths
from tests.simulation.focus import FOCUSES
from tests.simulation.world import SeedFailed, World, run_seeds


def replay(seed, focus=None):
    world = World(seed, focus)
    print(world.conditions)
    try:
        world.run()
    finally:
        for moment, *words in world.trace:
            print(f"{moment:9.4f}", *words)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.simulation", description="Run the library on a simulated, faulty bucket."
    )
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, and print every step")
    parser.add_argument("--focus", choices=FOCUSES, help="draw only conditions of this kind")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        return replay(arguments.replay, arguments.focus)
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")

    gc.freeze()  # Scanning the imported modules again and again costs a tenth of the time.
    tally, began = Counter(), time.process_time()
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    try:
        with paths.counting(tally):
            for done in range(0, len(seeds), 1000):
                tally.update(run_seeds(batch := seeds[done : done + 1000], arguments.focus))
                print(f"{done + len(batch):,} seeds passed", flush=True)
    except SeedFailed:
        sys.exit(traceback.format_exc())
    for (group, name), number in sorted(tally.items()):
        print(f"{group:6} {name:34} {number:>11,}")
    print(f"{(time.process_time() - began) / len(seeds) * 1000:.0f} ms of CPU a seed")
    return None


if __name__ == "__main__":
    main()
