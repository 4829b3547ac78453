"""Search and SQL over a million messages and a million tool calls, against their targets.

python -m benchmarks.search --data FOLDER [--scale 0.1] [PART...]

MinIO keeps its data in the folder, so the archives are filled only by the first run at each scale.
"""

import argparse
import math
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import in_processes, resolve
from benchmarks.figures import heading, milliseconds, number, size, typical, verdict
from benchmarks.limits import IN_STEP
from benchmarks.stage import BANDWIDTH, LATENCY, Stage, setting
from benchmarks.work import corpus
from benchmarks.work.search import CHANGES
from s3store.units import counted
from tests.support import servers
from tests.support.proxy import Proxy

ITEMS = 1_000_000
LONG = 100_000
"""The messages in the one very long conversation."""
HEADING = heading(
    ["Work", "Target", "Verdict"], ["ms", "CPU ms", "Trips", "Requests", "Fetched", "Peak MB"]
)


class Bucket:
    """The archives in MinIO's folder. Each is filled when it is first asked for."""

    def __init__(self, stage, folder):
        self._stage, self._folder = stage, folder

    def filled(self, name, work, amount):
        """The prefix of an archive of that size, which `work` has filled."""
        prefix, text = f"{name}-{amount.items}", self._folder / "text"
        if not (done := self._folder / f"{prefix}.filled").exists():
            if not text.exists():
                corpus.gather(text)
            began, bench = time.monotonic(), replace(self._stage.bench(), prefix=prefix)
            self._stage.delete(self._stage.sizes(f"{prefix}/"))  # What a killed run left.
            shares = 1 if name == "lance" else min(os.cpu_count(), 8, amount.records)
            in_processes(resolve(work), shares, bench.options(direct=True), text, amount, shares)
            done.touch()
            print(f"Filled {prefix} in {time.monotonic() - began:.0f} s.", file=sys.stderr)
        return prefix


def messages(stage, bucket, peer=True):
    amount = corpus.Size(_scaled(ITEMS, stage))
    ours = bucket.filled("messages", "corpus.fill_messages", amount)
    theirs = peer and bucket.filled("lance", "lance.fill", amount)
    return _searching(stage, ours, theirs, amount)


def long(stage, bucket):
    amount = corpus.Size(items := _scaled(LONG, stage), per_record=items)
    return _searching(stage, bucket.filled("long", "corpus.fill_messages", amount), None, amount)


def calls(stage, bucket):
    amount = corpus.Size(_scaled(ITEMS, stage))
    return _querying(stage, bucket.filled("calls", "corpus.fill_calls", amount), amount)


PARTS = {"messages": messages, "calls": calls, "long": long}
"""Each fills what it needs, and returns its lines, which are measured as they are read."""


def _searching(stage, prefix, peer, amount):
    yield _note(f"{amount.items:,} messages in {counted(amount.records, 'conversation')}")
    yield from _first_pass(stage, prefix)

    contenders = {"s3store": ("search.queries", prefix, amount)}
    samples, _ = stage.run(
        contenders | ({"LanceDB": ("lance.queries", peer, amount)} if peer else {})
    )
    ours, rare = samples["s3store"], typical(samples["s3store"]["rare"], "seconds")
    met = ours["rare" + IN_STEP][0].trips <= 6 and typical(ours["rare"], "received") <= 2e6
    yield _line("A rare word, cold", "6 trips and 2 MB", met, ours, "rare")
    if peer:
        theirs = samples["LanceDB"]
        ratio = typical(theirs["rare"], "seconds") / rare
        yield _line(
            "The same in LanceDB", "2x our time", ratio >= 2, theirs, "rare", f"{ratio:.2f}x"
        )
    ratio = typical(ours["common"], "seconds") / rare
    work = "The first 20 hits of a common word"
    yield _line(work, "Within 2x of the rare word", ratio <= 2, ours, "common", f"{ratio:.2f}x")
    if peer:
        yield _line("The best 20 in LanceDB", "", None, theirs, "common")

    ours, changed = _alone(stage, "search.changes", prefix, amount), min(CHANGES, amount.records)
    for word in ("rare", "common"):
        met = typical(ours[label := f"{word}, complete"], "seconds") <= 4
        yield _line(f"A {word} word, complete, with {changed} changed", "4 s", met, ours, label)
    pages = math.ceil(len(stage.sizes(f"{prefix}/")) / 1000)
    met = ours["next pass"][0].requests <= pages + changed + 20
    target = f"{pages} + {changed} + 20 requests"
    yield _line(f"A pass after {counted(changed, 'change')}", target, met, ours, "next pass")


def _querying(stage, prefix, amount):
    yield _note(f"{amount.items:,} tool calls in {amount.records:,} runs")
    catalog = yield from _first_pass(stage, prefix)
    ours = _alone(stage, "search.failures", prefix, amount)
    met = typical(ours["failures"], "seconds") <= 1
    share = f"{typical(ours['failures'], 'received') / catalog:.1%} of the catalog fetched"
    yield _line(
        "Failures by tool, cold", "1 s, only the columns used", met, ours, "failures", share
    )


def _first_pass(stage, prefix):
    """The lines of a pass over an archive that has no catalog. Returns the catalog's size."""
    stage.delete(key for key in stage.sizes(f"{prefix}/") if "/catalogs/" in key)
    archive = stage.stored(f"{prefix}/")
    ours = _alone(stage, "search.first_pass", prefix)
    met = ours["first pass"][0].seconds <= 300 and ours["first pass"][0].peak <= 1e9
    yield _line("The first pass", "5 minutes and 1 GB", met, ours, "first pass")
    catalog = stage.stored(f"{prefix}/") - archive
    weights = f"{catalog / archive:.2f}x, {size(catalog)} / {size(archive)}"
    yield _padded(
        "The catalog's size", "1.5x the archive", _verdict(catalog <= 1.5 * archive, weights)
    )
    return catalog


def _alone(stage, *work):
    samples, _ = stage.run({"s3store": work})
    return samples["s3store"]


def _line(work, target, met, samples, label, remark=""):
    some, in_step = samples[label], samples.get(label + IN_STEP)
    return [
        work,
        target,
        _verdict(met, remark),
        milliseconds(typical(some, "seconds")),
        milliseconds(typical(some, "cpu")),
        number(in_step[0].trips) if in_step else "",
        number(typical(some, "requests")),
        size(typical(some, "received")),
        number(some[-1].peak / 1e6),
    ]


def _verdict(met, remark):
    word = "" if met is None else verdict(met)
    return f"{word}: {remark}" if remark else word


def _note(text):
    return _padded(f"**{text}**")


def _padded(*cells):
    return [*cells, *[""] * (9 - len(cells))]


def _scaled(items, stage):
    return max(round(items * stage.scale / corpus.PER_RECORD), 4) * corpus.PER_RECORD


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.search",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--data", type=Path, required=True, help="a folder that outlasts the run")
    parser.add_argument("--scale", type=float, default=1, help="0.1 takes ten times fewer")
    parser.add_argument("--fill", action="store_true", help="fill the archives, and time nothing")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(PARTS)}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")

    servers.isolate()
    (folder := arguments.data.resolve()).mkdir(parents=True, exist_ok=True)
    with (
        servers.minio_server(folder / "minio") as endpoint,
        Proxy(endpoint, process=True, latency=LATENCY, bandwidth=BANDWIDTH) as wire,
        Stage(endpoint, wire, arguments.scale) as stage,
    ):
        tables = [PARTS[name](stage, Bucket(stage, folder)) for name in arguments.parts or PARTS]
        if not arguments.fill:
            text = size((folder / "text").stat().st_size)
            print(f"{setting(arguments.scale)} {text} of text.\n\n{HEADING}", flush=True)
            for lines in tables:
                for cells in lines:
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
