"""Take away each safeguard in turn, and see the simulation catch it.

    python -m tests.simulation.mutate
    python -m tests.simulation.mutate --only "no fence" --rate --seeds 200

A mutation swaps the code of a function in this process; no file changes. The command fails if
one survives, or if the text that it replaces is no longer in the function. If fewer than one
seed in fifty catches a mutation, give it a narrower focus.
"""

import argparse
import gc
import inspect
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import islice
from multiprocessing import get_context
from types import CodeType

from tests.simulation.mutations import MUTATIONS
from tests.simulation.scheduler import Violation
from tests.simulation.world import SeedFailed, run_seeds


class NoLongerApplies(Exception):
    pass


@contextmanager
def mutated(edits):
    with ExitStack() as undo:
        for function, code in _compiled(*edits).items():
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
        yield


@cache
def _compiled(*edits):
    sources, codes = {}, {}
    for function, old, new in edits:
        function = inspect.unwrap(function)
        source = sources.get(function) or textwrap.dedent(inspect.getsource(function))
        if source.count(old) != 1:
            raise NoLongerApplies(f"{function.__qualname__} has {old!r} {source.count(old)} times")
        sources[function] = source.replace(old, new)
    for function, source in sources.items():
        module = compile(source, f"<mutated {function.__qualname__}>", "exec")
        # The function comes after any lambdas among its defaults.
        *_, codes[function] = (code for code in module.co_consts if isinstance(code, CodeType))
    return codes


def catches(name, seeds):
    """Each seed that fails only with the mutation, and how."""
    focus, *edits = MUTATIONS[name]
    for seed in range(seeds):
        try:
            with mutated(edits):
                run_seeds([seed], focus)
        except SeedFailed as failed:
            run_seeds([seed], focus)
            if isinstance(failed.__cause__, Violation):  # To merely break the code proves nothing.
                yield seed, str(failed.__cause__).partition("\n")[0]


def verdict(name, seeds, rate):
    """Whether the mutation was caught, and a line that says how or why not."""
    try:
        found = [*islice(catches(name, seeds), None if rate else 1)]
    except NoLongerApplies as error:
        return False, f"NO LONGER APPLIES: {error}"
    if not found:
        return False, "SURVIVED"
    seed, how = found[0]
    return True, f"{len(found)} of {seeds} seeds" if rate else f"seed {seed}: {how:.150}"


def main(argv=None):
    parser = argparse.ArgumentParser(
        "python -m tests.simulation.mutate", description=__doc__.partition("\n")[0]
    )
    parser.add_argument("--seeds", type=int, default=2000, help="the most to try on each")
    parser.add_argument("--only", default="", metavar="TEXT", help="those with this in their name")
    parser.add_argument("--rate", action="store_true", help="count the seeds that catch each")
    arguments = parser.parse_args(argv)
    chosen = [name for name in MUTATIONS if arguments.only in name]
    if not chosen:
        parser.error(f"no mutation has {arguments.only!r} in its name")
    caught = 0
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=gc.freeze) as pool:
        verdicts = pool.map(partial(verdict, seeds=arguments.seeds, rate=arguments.rate), chosen)
        for name, (was_caught, line) in zip(chosen, verdicts, strict=True):
            caught += was_caught
            print(f"{name}\n    {line}", flush=True)
    print(f"{caught} of {len(chosen)} caught")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
