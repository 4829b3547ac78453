"""Run many seeds of the scenarios, or replay one."""

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial

from tests.frameworks import scenarios
from tests.frameworks.scenarios import attempt, prepare

BATCH = 250


def attempts(name, seeds, jobs):
    """Each seed's result. Idle threads pile up and slow a process, so each batch gets new ones."""
    for start in range(0, len(seeds), BATCH * jobs):
        with ProcessPoolExecutor(
            jobs, multiprocessing.get_context("spawn"), prepare, [name]
        ) as pool:
            batch = seeds[start : start + BATCH * jobs]
            try:
                yield from pool.map(partial(attempt, name), batch, chunksize=10)
            finally:
                pool.shutdown(cancel_futures=True)


def race(name, seeds, jobs, keep_going):
    """Print the first failure and the tally. Returns whether every seed passed."""
    total, failed = Counter(), []
    with closing(attempts(name, seeds, jobs)) as results:
        for seed, (tally, failure) in zip(seeds, results, strict=True):
            total += tally + Counter({("total", "seeds"): 1})
            if failure:
                print(failure.splitlines()[-1] if failed else failure, flush=True)
                failed.append(seed)
                if not keep_going:
                    break
    print(f"{name}: {len(failed)} of {total['total', 'seeds']:,} seeds failed")
    for (group, label), number in sorted(total.items()):
        print(f"  {group:8} {label:40} {number:>9,}", flush=True)
    return not failed


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.frameworks", description="Race workers that run real frameworks."
    )
    known = ", ".join(scenarios.names())
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known}; by default all")
    parser.add_argument("--seeds", type=int, default=200, help="how many seeds to run of each")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--keep-going", action="store_true", help="go on after a failed seed")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, and print every step")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(scenarios.names()):
        parser.error(f"there is no scenario {min(unknown)}; choose from {known}")
    if min(arguments.seeds, arguments.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")

    passed = []
    for name in arguments.names or scenarios.names():
        try:
            prepare(name)
        except ImportError as error:
            if arguments.names or not scenarios.lacks_framework(error):
                raise
            print(f"{name}: skipped. {error}")
            continue
        if arguments.replay is not None:
            try:
                print(*scenarios.run_seed(name, arguments.replay).scheduler.trace, sep="\n")
            except scenarios.SeedFailed as error:
                return str(error)
            passed.append(True)
        else:
            seeds = range(arguments.first, arguments.first + arguments.seeds)
            passed.append(race(name, seeds, arguments.jobs, arguments.keep_going))
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
