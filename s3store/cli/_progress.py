"""`progress=` callbacks. Rich is slow to import, so only a terminal's bar brings it in."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from s3store.cli._output import note, safe, shorten

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

Advance = Callable[[int, int], None]
"""Takes how much is done, and how much there is in all."""

_LOG_SECONDS = 10


@contextmanager
def bytes_moved(label: str) -> Iterator[Advance]:
    """A bar on a terminal, and nothing elsewhere."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import DownloadColumn, TimeRemainingColumn, TransferSpeedColumn

    columns = DownloadColumn(binary_units=True), TransferSpeedColumn(), TimeRemainingColumn()
    with _bar(*columns) as bar:
        task = bar.add_task(shorten(safe(label), 30), visible=False)

        def advance(done: int, total: int) -> None:
            if done < total:  # What moves in one piece needs no bar.
                bar.update(task, visible=True)
            bar.update(task, completed=done, total=total)

        yield advance


@contextmanager
def records_done(label: str) -> Iterator[Advance]:
    """A bar on a terminal, and now and then a line in a job's log."""
    if sys.stderr.isatty():
        from rich.progress import MofNCompleteColumn

        with _bar(MofNCompleteColumn()) as bar:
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


def _bar(*columns: "ProgressColumn") -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
