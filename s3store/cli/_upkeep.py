"""What the upkeep commands share: progress in records, and the end of a report."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from s3store.cli._output import complain, members, note, print_json, say, table
from s3store.units import format_size

if TYPE_CHECKING:
    from s3store.upkeep.reports import GcReport, Report

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would go; write nothing.")]
Kind = Annotated[str, typer.Argument(help="conversation, run, plan, thread or store.")]

_LOG_SECONDS = 10
_NOUNS = {
    "checkpoints": ("pruned thread", "pruned threads"),
    "garbage": ("record's garbage", "records' garbage"),
    "policy": ("policy", "policies"),
    "reserved": ("reserved store", "reserved stores"),
    "upload": ("unfinished upload", "unfinished uploads"),
}


@contextmanager
def records_done(label: str) -> Iterator[Callable[[int, int], None]]:
    """A `progress=` callback: a bar on a terminal, and now and then a line in a job's log."""
    if sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        columns = bars.TextColumn(label), bars.BarColumn(), bars.MofNCompleteColumn()
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    due = time.monotonic() + _LOG_SECONDS

    def log(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_SECONDS
            note(f"{label}: {done:,} of {total:,} records")

    yield log


def path(scope: tuple[str, ...]) -> str | None:
    return "/".join(scope) or None


def tally(counts: Mapping[str, int]) -> str:
    words = (f"{n:,} {_NOUNS.get(kind, (kind, f'{kind}s'))[n != 1]}" for kind, n in counts.items())
    return ", ".join(words) or "nothing"


def finish(report: "Report", json: bool, summary: str) -> None:
    """Print the report's end. Any failure makes the status 1."""
    if json:
        print_json({"ok": report.ok} | members(report))
    else:
        say(summary)
    for failure in report.failures:
        where = f" in {path(failure.scope)}" if failure.scope else ""
        what = f"{failure.kind} {failure.id}{where}: " if failure.id else ""
        complain(what + failure.reason)
    if not report.ok:
        raise typer.Exit(1)


def finish_removal(report: "GcReport", json: bool) -> None:
    if report.items and not json:
        table(
            ["scope", "kind", "id", "size", "reason"],
            ((path(i.scope), i.kind, i.id, format_size(i.bytes), i.reason) for i in report.items),
        )
    verb = "Would remove" if report.dry_run else "Removed"
    size = f" ({format_size(report.bytes)})" if report.items else ""
    finish(report, json, f"{verb} {tally(report.counts)}{size}.")
