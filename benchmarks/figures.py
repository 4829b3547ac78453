"""Numbers as a table shows them."""

import math
from statistics import mean, median


def typical(samples, name):
    """The median of a time; the mean of a count, so that rare extra requests show."""
    average = median if name in ("seconds", "cpu") else mean
    return average(getattr(sample, name) for sample in samples)


def number(value):
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def milliseconds(seconds):
    return number(seconds * 1000)


def duration(seconds):
    return f"{number(seconds)} s" if seconds >= 1 else f"{milliseconds(seconds)} ms"


def verdict(met):
    return "met" if met else "**missed**"


def size(count):
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "KB")):
        if count >= unit:
            return f"{number(count / unit)} {name}"
    return f"{count:.0f} B"


def heading(words, figures):
    rule = "---|" * len(words) + "--:|" * len(figures)
    return f"| {' | '.join(words + figures)} |\n|{rule}"
