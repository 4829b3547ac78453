"""A section: one ordered map within a journal, read through its layers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from s3store.errors import CorruptError
from s3store.journal.head import Contents
from s3store.journal.layer import Layer, Row
from s3store.journal.segments import Segment, Segments


class Section:
    """The section as one head has it. Each method takes at most one trip unless it says so."""

    def __init__(self, contents: Contents, store: Segments) -> None:
        self._store = store
        self._count, self.end = contents.count, contents.end
        self._segments = list(contents.segments)
        self._inline: Layer = contents.inline
        # Kept here as well as in the cache, which may be too small for one operation.
        self._indexes: dict[str, Layer] = {}

    def __len__(self) -> int:
        return self._count

    def find(self, key: str) -> Row | None:
        """The row, perhaps without its value."""
        return self._locate(key)[0]

    def get(self, key: str) -> Row | None:
        """The row. Two trips if it lies in a large segment."""
        row, number = self._locate(key)
        if row and not row.value and number is not None:
            segment = self._segments[number]
            [self._indexes[segment.name]] = self._store.load([segment], values=True)
            return self._indexes[segment.name].rows[row.position]
        return row

    def rows(self, start: int = 0, stop: int | None = None, *, values: bool = True) -> list[Row]:
        """The live rows from position `start` up to `stop`, in order."""
        stop = self.end if stop is None else stop
        segments = [s for s in self._segments if s.low < stop and s.high >= start]
        merged: dict[int, Row] = {}
        for layer in [*self._store.load(segments, values=values), self._inline]:
            merged.update(layer.rows)
        narrow = stop - start < len(merged)
        positions = range(start, stop) if narrow else sorted(merged)
        rows = map(merged.get, positions)
        return [row for row in rows if row and row.size and start <= row.position < stop]

    def last(self, count: int, start: int = 0, stop: int | None = None) -> list[Row]:
        """The last `count` of `rows(start, stop)`. More trips only if many were deleted."""
        stop = self.end if stop is None else stop
        span = count + count // 2
        while len(rows := self.rows(max(start, stop - span), stop)) < count and stop - span > start:
            span *= 4
        return rows[max(len(rows) - count, 0) :]

    def first(self, count: int, start: int = 0, stop: int | None = None) -> list[Row]:
        """The first `count` of `rows(start, stop)`. More trips only if many were deleted."""
        stop = self.end if stop is None else stop
        span = count + count // 2
        while (
            len(rows := self.rows(start, min(stop, start + span))) < count and start + span < stop
        ):
            span *= 4
        return rows[:count]

    def objects(self) -> list[str]:
        """Everything that the section references: its segments, and its rows' blobs."""
        found = [segment.name for segment in self._segments]
        if any(segment.objects for segment in self._segments):
            rows: Iterable[Row] = self.rows(values=False)
        else:
            rows = self._inline.rows.values()
        return found + [name for row in rows for name in row.objects]

    def _locate(self, key: str) -> tuple[Row | None, int | None]:
        """The live row with this key, and the number of its segment unless it is inline."""
        row, number = self._inline.latest.get(key), None
        if row is None:
            for number in reversed(range(len(self._segments))):
                if row := self._index(number).latest.get(key):
                    break
        return (row if row and row.size else None), number

    def _index(self, number: int) -> Layer:
        segment = self._segments[number]
        if segment.name not in self._indexes:
            # The search may go on to any older segment, so one trip fetches them all.
            cached = self._store.cached(segment, values=False)
            wanted = [segment] if cached else self._segments[: number + 1]
            layers = self._store.load(wanted, values=False)
            self._indexes.update(zip((s.name for s in wanted), layers, strict=True))
        return self._indexes[segment.name]


class SectionDraft(Section):
    """A section being changed. Reads see the changes."""

    def __init__(self, contents: Contents, store: Segments, references: Counter[str]) -> None:
        super().__init__(contents, store)
        self._references = references
        self.changed = False
        self.cleared = False
        """Whether all of the earlier rows are outgoing."""
        self._hidden: set[str] = set()

    def append(self, key: str, value: bytes, objects: Sequence[str] = ()) -> Row:
        """Add a key that is known to be absent, such as a freshly minted one."""
        self._count += 1
        self.end += 1
        return self._write(Row(self.end - 1, key, len(value), value, tuple(objects)))

    def put(self, key: str, value: bytes, objects: Sequence[str] = ()) -> Row:
        """Replace the key's value in place, or else add the key at the end."""
        if old := self._hide(key):
            return self._write(Row(old.position, key, len(value), value, tuple(objects)))
        return self.append(key, value, objects)

    def delete(self, key: str) -> bool:
        """Whether the key was there."""
        if (old := self._hide(key)) is None:
            return False
        self._count -= 1
        if self._segments:
            self._write(Row(old.position, key, 0))
        else:
            self._writable().remove(old)
        return True

    def clear(self, *, keep: bool = True) -> None:
        """Delete every row. Without `keep`, the caller has already kept them."""
        if self._count or self._segments:
            self.cleared |= keep
            dropped = [segment.name for segment in self._segments]
            with suppress(CorruptError):  # Damage must not stop a delete; the sweep finds the rest.
                dropped = self.objects()
            self._references.subtract(dropped)
            self._count, self._segments, self._inline, self.changed = 0, [], Layer(), True

    def restore(self, rows: Iterable[Row], end: int) -> None:
        """Fill the section, which is empty, with another's rows at their own positions."""
        self._writable()
        for row in rows:
            self._count += 1
            self._write(row)
        self.end = end

    def install(self, contents: Contents) -> None:
        """Become `contents`, whose segments are freshly attached and whose rows have no blobs."""
        self.clear()
        self._count, self.end = contents.count, contents.end
        self._segments, self._inline = list(contents.segments), contents.inline.copy()
        self._references.update(segment.name for segment in contents.segments)
        self.changed = True

    def outgoing(self, before: Section) -> list[Row]:
        """The rows of the section as it was `before` that have been written over or deleted."""
        if self.cleared:
            return before.rows()
        return sorted(filter(None, map(before.get, self._hidden)))

    def contents(self) -> Contents:
        return Contents(self._count, self.end, tuple(self._segments), self._inline)

    def _hide(self, key: str) -> Row | None:
        """Account for the key's present row, which is about to be replaced or deleted."""
        row, number = self._locate(key)
        if row:
            self._hidden.add(key)
            self._references.subtract(row.objects)
            if number is not None:
                segment: Segment = self._segments[number]
                self._segments[number] = replace(segment, dead=segment.dead + row.weight)
        return row

    def _write(self, row: Row) -> Row:
        self._writable().put(row)
        if row.objects:
            self._references.update(row.objects)
        return row

    def _writable(self) -> Layer:
        if not self.changed:
            self._inline, self.changed = self._inline.copy(), True
        return self._inline
