"""What the upkeep commands share: their options, and the end of a report."""

from collections.abc import Mapping
from typing import Annotated

import typer

from s3store import GcReport, Report
from s3store.cli._output import complain, members, print_json, say, table
from s3store.collections import kinds
from s3store.units import format_size

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would go; write nothing.")]
Kind = Annotated[str, typer.Argument(help=f"One of {', '.join(kinds.holdable())}.")]


def path(scope: tuple[str, ...]) -> str | None:
    return "/".join(scope) or None


def tally(counts: Mapping[str, int]) -> str:
    """A report's counts in words, such as `2 runs, 1 pruned thread`."""
    nouns = {
        "garbage": ("record's garbage", "records' garbage"),
        "upload": ("unfinished upload", "unfinished uploads"),
    }
    for kind in kinds.every():
        one, several = kind.noun or kind.name, kind.plural or kind.folder
        nouns |= {kind.folder: (f"pruned {one}", f"pruned {several}"), kind.name: (one, several)}
    return ", ".join(f"{n:,} {nouns[kind][n != 1]}" for kind, n in counts.items()) or "nothing"


def finish(report: Report, json: bool, summary: str) -> None:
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


def finish_removal(report: GcReport, json: bool) -> None:
    if report.items and not json:
        table(
            ["scope", "kind", "id", "size", "reason"],
            ((path(i.scope), i.kind, i.id, format_size(i.bytes), i.reason) for i in report.items),
        )
    verb = "Would remove" if report.dry_run else "Removed"
    size = f" ({format_size(report.bytes)})" if report.items else ""
    finish(report, json, f"{verb} {tally(report.counts)}{size}.")
