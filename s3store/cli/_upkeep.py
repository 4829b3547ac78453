"""What the upkeep commands share: their options, and the end of a report."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated

import typer

from s3store import GcReport, Hold, Removal, Report
from s3store.cli._output import complain, members, print_json, say, table
from s3store.collections import kinds
from s3store.units import format_size

Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Do only shard I of N, counting from 0.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would go; write nothing.")]
Kind = Annotated[str, typer.Argument(help=f"One of {', '.join(kinds.holdable())}.")]
Held = Annotated[str, typer.Argument(help=f"One of {', '.join(kinds.holdable())}, or scope.")]


def path(scope: tuple[str, ...]) -> str | None:
    """A scope's names with slashes between them, or None for the top of the archive."""
    return "/".join(scope) or None


def tally(counts: Mapping[str, int]) -> str:
    """A report's counts in words, such as `2 runs, 1 pruned thread`."""
    nouns = {
        "garbage": ("record's garbage", "records' garbage"),
        "trash": ("item of the trash", "items of the trash"),
        "upload": ("unfinished upload", "unfinished uploads"),
    }
    for kind in kinds.every():
        one, several = kind.noun or kind.name, kind.plural or kind.folder
        nouns |= {kind.folder: (f"pruned {one}", f"pruned {several}"), kind.name: (one, several)}
    return ", ".join(f"{n:,} {nouns[kind][n != 1]}" for kind, n in counts.items()) or "nothing"


def finish(report: Report, json: bool, summary: str) -> None:
    """Print the report as JSON, or else its summary. Then name any failures, and exit with 1."""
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
    """Print what a job removed, or would remove, and then `finish`."""
    if not json:
        show_removals(report.items)
    finish(report, json, summary(report))


def show_removals(items: list[Removal]) -> None:
    """Print a table of what was removed, if anything was."""
    if items:
        rows = ((path(i.scope), i.kind, i.id, format_size(i.bytes), i.reason) for i in items)
        table(["scope", "kind", "id", "size", "reason"], rows)


def show_holds(holds: list[Hold], tell: Callable[[str], None]) -> None:
    """Say which holds kept an erasure from removing something."""
    for hold in holds:
        where = f" in {path(hold.scope)}" if hold.scope else ""
        tell(f"A hold keeps the {hold.kind} {hold.id}{where}. {hold.reason}".rstrip())


def summary(report: GcReport) -> str:
    """What went to the trash, what went for good and what came back, in a sentence each."""

    def sentence(verbs: tuple[str, str], items: list[Removal], where: str = "") -> str:
        counts = dict(sorted(Counter(item.kind for item in items).items()))
        size = f" ({format_size(sum(item.bytes for item in items))})" if items else ""
        return f"{verbs[report.dry_run]} {tally(counts)}{size}{where}."

    trashed = [item for item in report.items if item.trashed]
    final = [item for item in report.items if not item.trashed]
    sentences = [sentence(("Moved", "Would move"), trashed, " to the trash")] if trashed else []
    if final or not trashed:
        sentences.append(sentence(("Removed", "Would remove"), final))
    if report.restored:
        verbs = "Restored", "Would restore"
        sentences.append(sentence(verbs, report.restored, ", which kept runs cite"))
    return " ".join(sentences)
