"""A pytest plugin that ends a run with what it left out, by cause, and how to get that run."""

import re
import textwrap
from collections import defaultdict

import pytest

MISSING = re.compile(r"No module named '(\w+)|(\w+)[\w.]* is not installed")
LEFT_AS_SLOW = pytest.StashKey[int]()


def pytest_deselected(items):
    if items and (config := items[0].config).option.markexpr == "not slow":
        slow = sum(bool(item.get_closest_marker("slow")) for item in items)
        config.stash[LEFT_AS_SLOW] = config.stash.get(LEFT_AS_SLOW, 0) + slow
        getattr(config, "workeroutput", {})["left_as_slow"] = config.stash[LEFT_AS_SLOW]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and each of them collects everything."""
    if slow := getattr(node, "workeroutput", {}).get("left_as_slow"):
        node.config.stash[LEFT_AS_SLOW] = slow


def pytest_terminal_summary(terminalreporter, config):
    causes, packages = defaultdict(list), set()
    for report in terminalreporter.stats.get("skipped", ()):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if "portia" in reason.lower():
            reason = "Portia needs an environment of its own: see docs/integrations/portia.md"
        elif "harness" in reason:
            reason = "harness-utils needs Python 3.12 or newer, and EXTRAS=all"
        elif missing := MISSING.search(reason):
            packages.add(missing[1] or missing[2])
            reason = MISSING
        causes[reason].append(report)
    lines = []
    if reports := causes.pop(MISSING, None):
        names = ", ".join(sorted(packages, key=str.lower))
        lines.append(f"{amount(reports)}: give make EXTRAS=all, to install {names}")
    lines += [f"{amount(reports)}: {reason}" for reason, reports in sorted(causes.items())]
    if slow := config.stash.get(LEFT_AS_SLOW, 0):
        lines.append(f"{counted(slow, 'slow test')}: run make test-slow")
    if lines:
        terminalreporter.section("not run (pytest -rs lists each skip)")
    for line in lines:
        terminalreporter.line(textwrap.fill(line, 100, subsequent_indent="    "))


def amount(reports):
    """A file that is skipped whole is not imported, so its tests cannot be counted."""
    files = sum(report.when == "collect" for report in reports)
    counts = {"test": len(reports) - files, "whole file": files}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def counted(count, noun):
    return f"{count} {noun}{'s' * (count != 1)}"
