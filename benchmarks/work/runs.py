"""Listing runs: by state among many, and from the command line."""

import os
from dataclasses import replace

from benchmarks.bench import in_processes, in_threads
from tests.support.prose import prose

REPEATS = 21


def fill(options, count, shares, share):
    import s3store

    def save(n):
        state = "COMPLETE" if n % 10 else "FAILED"
        archive.runs.save(s3store.Run(id=f"run-{n}", state=state, data={"text": prose(n)}))

    with s3store.open(**options, timeout=300) as archive:
        in_threads(save, range(share, count, shares))


def page(bench, count):
    count, limit, shares = bench.size(count, least=20), bench.size(50), min(os.cpu_count(), 8)
    in_processes(fill, shares, bench.options(direct=True), count, shares)
    for _ in range(bench.size(REPEATS)):
        with bench.archive() as archive, bench.timed("page"):
            runs = archive.runs.list(state="FAILED", limit=limit).items
        assert len(runs) == limit
        for run in runs:
            assert (run.state, run.data["text"]) == ("FAILED", prose(int(run.id[len("run-") :])))


def _command(bench, *words):
    bench = replace(bench, local=True)
    in_processes(fill, 1, bench.options(), 10, 1)
    for _ in range(bench.size(REPEATS)):
        printed = bench.python("start", "-m", "s3store", "--url", bench.url, *words)
        assert all(f"run-{n}".encode() in printed for n in range(10))


def ls(bench):
    _command(bench, "runs", "ls")


def sql(bench):
    _command(bench, "sql", "select id from runs")


def imports(bench, *more):
    for _ in range(bench.size(REPEATS)):
        bench.python("start", "-c", f"import {', '.join(('typer', 'pydantic_settings', *more))}")
