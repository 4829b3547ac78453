"""CSV and TSV, a page of rows at a time."""

import csv
import io
from typing import NamedTuple

_ROWS, _COLUMNS = 200, 100


class Table(NamedTuple):
    """The first row of a file, and some of the others."""

    header: list[str]
    rows: list[list[str]]
    start: int
    """How many rows come between the header and these."""
    total: int
    omitted: int
    """How many columns there was no room for."""
    step: int = _ROWS


def page(text: str, start: int) -> Table | None:
    """The rows from `start` on, or None if the text is no table."""
    delimiter = max(",\t;", key=text.partition("\n")[0].count)
    reader = filter(
        None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    )
    try:
        rows, total = [next(reader)], 0
        for total, row in enumerate(reader, 1):
            if start < total <= start + _ROWS:
                rows.append(row)
    except (csv.Error, StopIteration):
        return None
    width = min(widest := max(map(len, rows)), _COLUMNS)
    header, *body = (row[:width] + [""] * (width - len(row)) for row in rows)
    return Table(header, body, start, total, widest - width)
