"""Targets that are absolute, such as `{"trips": 4}`: each names a figure and the most it may be."""

from statistics import mean, median

from benchmarks.figures import duration, number, size, typical

IN_STEP = ", in step"
"""Ends the label of a sample whose trips are exact, and whose times are spoilt."""


def _each(name, combine):
    return lambda samples: combine([getattr(sample, name) for sample in samples])


def _growth(samples):
    """The requests of the last 20 operations, against those of the 20 around the tenth."""
    return mean(s.requests for s in samples[-20:]) / mean(s.requests for s in samples[1:21])


def _counts(noun):
    return lambda count: f"{number(count)} {noun}{'s' * (count != 1)}"


def _says(words, show=number):
    return lambda value: words.format(show(value))


# Name -> how it follows from the samples, and how it is said. None is for `Sample.figures`.
FIGURES = {
    "seconds": (lambda samples: typical(samples, "seconds"), duration),
    "slowest": (_each("seconds", max), _says("{} at worst", duration)),
    "cpu": (lambda samples: typical(samples, "cpu"), _says("{} of CPU", duration)),
    "requests": (_each("requests", median), _counts("request")),
    "trips": (_each("trips", max), _counts("trip")),
    "received": (_each("received", median), _says("{} fetched", size)),
    "sent": (_each("sent", median), _says("{} uploaded", size)),
    "peak": (_each("peak", max), _says("{} of memory", size)),
    "growth": (_growth, _says("{}x the requests of turn 10")),
    "tail": (None, _says("99th percentile {}", duration)),
    "wait": (None, _says("longest wait {}", duration)),
    "stall": (None, _says("longest stall {}", duration)),
    "own_stall": (None, _says("{} without full collections", duration)),
    "spread": (None, _says("turns differ by {}")),
    "rate": (None, _says("{} commits a second")),
    "share": (None, _says("least share {}", "{:.0%}".format)),
}
_AT_LEAST = ("rate", "share")


def said(figures):
    return ", ".join(FIGURES[name][1](value) for name, value in figures.items())


def measured(samples, label, names):
    """These figures of a contender's samples with that label."""

    def figure(name):
        some = samples[label + IN_STEP * (name == "trips")]
        return FIGURES[name][0](some) if FIGURES[name][0] else some[-1].figures[name]

    return {name: figure(name) for name in names}


def are_met(figures, limits):
    return all(
        figures[name] >= limit if name in _AT_LEAST else figures[name] <= limit
        for name, limit in limits.items()
    )
