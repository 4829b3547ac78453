"""One archive, visited through each interface. Every visit has a new client, and is checked."""

import shlex
from dataclasses import replace

import s3store
from benchmarks.bench import in_processes
from benchmarks.work.interfaces import command_line, serving


def _fill(bench, fill, count, _share):
    with s3store.open("memory://") as source, s3store.open(**bench.options(direct=True)) as archive:
        fill(source, count)
        assert source.copy(archive).ok


class Tour:
    """Has `fill(archive, count)` make the archive, in another process, whose memory is its own."""

    def __init__(self, bench, fill=None, count=0):
        self.bench, self.scratch = bench, bench.folder / f"{bench.prefix}-{bench.local}"
        if fill:
            in_processes(_fill, 1, replace(bench, pipe=None), fill, count)

    def call(self, label, call, holds):
        """Time `call(archive)`, whose result must pass the test `holds`."""
        with self.bench.archive() as archive, self.bench.timed(label):
            found = call(archive)
        assert holds(found), (label, found)

    def page(self, address, expected, remark=""):
        with self.bench.archive() as archive, serving(archive) as get:
            get("static/style.css")
            with self.bench.timed(f"the page `{address}`{remark}"):
                body = get(address)
        assert expected in body, address

    def command(self, words, expected):
        start = command_line(self.bench)
        printed = self.bench.python(f"`s3store {words}`", *start, *shlex.split(words))
        assert expected.encode() in printed, words


def has(count):
    """A test of a result's length."""
    return lambda found: len(found) == count


def counts(kind, count):
    """A test of a report."""
    return lambda report: report.ok and report.counts.get(kind) == count
