"""Take away each safeguard in turn, and see the simulation catch it.

    python -m tests.simulation.mutate
    python -m tests.simulation.mutate --only "no fence"

A mutation swaps the code of a function in this process; no file changes. The command fails if
one survives, or if the text that it replaces is no longer in the function.
"""

import argparse
import gc
import inspect
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType

from tests.simulation.mutations import MUTATIONS
from tests.simulation.scheduler import Violation
from tests.simulation.world import SeedFailed, run_seeds


class NoLongerApplies(Exception):
    pass


@contextmanager
def mutated(edits):
    sources = {}
    for function, old, new in edits:
        function = inspect.unwrap(function)
        source = sources.get(function) or textwrap.dedent(inspect.getsource(function))
        if source.count(old) != 1:
            raise NoLongerApplies(f"{function.__qualname__} has {old!r} {source.count(old)} times")
        sources[function] = source.replace(old, new)
    with ExitStack() as undo:
        for function, source in sources.items():
            module = compile(source, f"<mutated {function.__qualname__}>", "exec")
            [code] = [constant for constant in module.co_consts if isinstance(constant, CodeType)]
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
        yield


def catch(name, seeds):
    """The first seed that fails only with the mutation, and how; None if none does."""
    try:
        with mutated(MUTATIONS[name]):
            run_seeds(range(seeds))
    except SeedFailed as failed:
        if not isinstance(failed.__cause__, Violation):
            raise  # A mutation that merely breaks the code proves nothing.
        run_seeds([failed.seed])
        return failed.seed, str(failed.__cause__).partition("\n")[0]
    return None


def verdict(name, seeds):
    """Whether the mutation was caught, and a line that says how or why not."""
    try:
        found = catch(name, seeds)
    except NoLongerApplies as error:
        return False, f"NO LONGER APPLIES: {error}"
    return (True, f"seed {found[0]}: {found[1]:.150}") if found else (False, "SURVIVED")


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m tests.simulation.mutate", description=__doc__.partition("\n")[0]
    )
    parser.add_argument("--seeds", type=int, default=10_000, help="the most to try on each")
    parser.add_argument("--only", default="", metavar="TEXT", help="those with this in their name")
    arguments = parser.parse_args(argv)
    chosen = [name for name in MUTATIONS if arguments.only in name]
    if not chosen:
        parser.error(f"no mutation has {arguments.only!r} in its name")
    caught = 0
    with ProcessPoolExecutor(initializer=gc.freeze) as pool:
        verdicts = pool.map(partial(verdict, seeds=arguments.seeds), chosen)
        for name, (was_caught, line) in zip(chosen, verdicts, strict=True):
            caught += was_caught
            print(f"{name}\n    {line}", flush=True)
    print(f"{caught} of {len(chosen)} caught")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
