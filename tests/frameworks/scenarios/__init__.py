"""One module for each scenario, and the means to find and run them."""

import gc
import importlib
import logging
import pkgutil
import time
import traceback
from collections import Counter

from tests.frameworks.world import World


class SeedFailed(AssertionError):
    """Its message has the schedule, the error and the command that replays the seed."""


def names():
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]


def load(name):
    """The scenario's module. Raises ModuleNotFoundError if its framework is not installed."""
    return importlib.import_module(f"{__name__}.{name}")


def lacks_framework(error):
    """Whether an error from `load` only says that a framework is not installed."""
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    return bool(error) and not (error.name or "").startswith(("s3store", "tests"))


def run_seed(name, seed):
    """The world as the scenario left it. Raises SeedFailed."""
    world, scenario = World(seed), load(name).scenario
    try:
        scenario(world)
        assert world.turns, "The scenario took no turn."
    except Exception:
        replay = f"Seed {seed} failed: python -m tests.frameworks {name} --replay {seed}"
        lines = [*world.scheduler.trace, traceback.format_exc(), replay]
        raise SeedFailed("\n".join(lines)) from None
    world.tally.update(("outcome", turn.outcome) for turn in world.turns)
    world.tally.update(("error", type(turn.error).__name__) for turn in world.turns if turn.error)
    return world


def attempt(name, seed):
    """The seed's tally, and its failure if it has one."""
    began = time.process_time()
    try:
        tally, failure = run_seed(name, seed).tally, None
    except SeedFailed as error:
        tally, failure = Counter(), str(error)
    tally["total", "ms of CPU"] = round((time.process_time() - began) * 1000)
    return tally, failure


def prepare(name):
    """Make this process ready for a long run of the scenario."""
    load(name)
    logging.disable()  # Frameworks log each failure that a scenario provokes.
    gc.freeze()  # A framework's modules are many, and need not be scanned again and again.
