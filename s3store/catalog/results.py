"""The answer to a SQL query. This module needs no extra, so that its name can be exported."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

from s3store.errors import InvalidValueError

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_AT_ONCE = 2048


class SqlResult:
    """All the rows that `Archive.sql` found. Iterating over it gives each as a tuple.

    Attributes:
        columns: The names of the columns.
        as_of: The answer has every write from before this time.
        scanned: Whether records were read one by one, because there is no catalog.
    """

    def __init__(self, table: "pa.Table", as_of: datetime, scanned: bool) -> None:
        self._table = table
        self.columns: list[str] = table.column_names
        self.as_of = as_of
        self.scanned = scanned

    def __repr__(self) -> str:
        return f"<SqlResult of {len(self):,} rows: {self.columns}>"

    def __len__(self) -> int:
        return self._table.num_rows

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self._table.to_batches(_ROWS_AT_ONCE):
            try:
                columns = [column.to_pylist() for column in batch.columns]
            except OverflowError:
                raise InvalidValueError(
                    "The result has a time that Python cannot hold. Cast it to text."
                ) from None
            yield from zip(*columns, strict=True)

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Every row, as a tuple of plain values."""
        return list(self)

    def fetchone(self) -> tuple[Any, ...] | None:
        """The first row, or None if there is none."""
        return next(iter(self), None)

    def arrow(self) -> "pa.Table":
        """The rows as an Arrow table, which Polars and DuckDB take as it is."""
        return self._table

    def df(self) -> Any:
        """The rows as a pandas `DataFrame`. pandas must be installed."""
        return self._table.to_pandas()
