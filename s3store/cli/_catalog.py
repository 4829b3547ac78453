"""What the commands that use the catalog share: `search`, `sql` and `stats`."""

from typing import Annotated

import typer

from s3store import Hits, SqlResult
from s3store.cli._output import cell, note

Fresh = Annotated[bool, typer.Option(help="Whether to read what was written since the last index.")]


def note_source(result: Hits | SqlResult, questions: str, fresh: bool) -> None:
    """Say so if there was no catalog to make such `questions` fast, or if only it was read."""
    if result.scanned:
        note(f"This read the records one by one. Run `s3store index` to make {questions} fast.")
    elif not fresh:
        note(f"As of {cell(result.as_of)}, when the last index began.")
