"""A section: one ordered map within a journal, read through its segments and its inline layer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from s3store.buckets.base import Missing
from s3store.errors import CorruptError
from s3store.journal.blocks import Block, Guide, spans
from s3store.journal.head import Contents, Gap, first_position
from s3store.journal.layer import Layer, Row
from s3store.journal.segments import Choice, Reader, Segment, Segments

_GAPS = 4  # How many ranges of deleted rows a head remembers for a section.
_PREFIX_SPAN = 256
_LONG_GAP = 64  # To read through a shorter gap amid rows costs less than another trip.


class Section:
    """The section as one head has it. Each method takes at most one trip unless it says so."""

    def __init__(self, contents: Contents, storage: Segments) -> None:
        self._storage, self._reader = storage, Reader(storage)
        self._count, self.end = contents.count, contents.end
        self._segments = list(contents.segments)
        self._inline: Layer = contents.inline
        self._gaps, self._unknown = contents.gaps, contents.unknown
        self._found: dict[str, tuple[Row, int] | None] = {}
        """The last sealed row of each key that was looked up, and the number of its segment."""

    def __len__(self) -> int:
        return self._count

    def find(self, key: str) -> Row | None:
        """The key's row, perhaps without its value."""
        return self._locate(key, values=False)[0]

    def get(self, key: str) -> Row | None:
        """The key's row. Two trips if it lies in a large segment that was never read."""
        return self._locate(key, values=True)[0]

    def look_up(self, keys: Iterable[str], *, values: bool = True) -> None:
        """Fetch many keys in the trips of one, so that no later use of them takes a request."""
        if not self._segments:
            return
        below = {key: len(self._segments) for key in keys if not self._is_known(key, values)}
        while below:  # Again only for a key that shares its hash with another.
            below = self._search(below, values)

    def rows(self, start: int = 0, stop: int | None = None, *, values: bool = True) -> list[Row]:
        """The live rows from position `start` up to `stop`, in order."""
        return self._merged(start, self.end if stop is None else stop, values=values)

    def positions(self) -> Sequence[int]:
        """The position of each live row. It takes a trip only if a row amid them was deleted."""
        whole = range(first_position(self._gaps), self.end)
        return whole if len(whole) == len(self) else [r.position for r in self.rows(values=False)]

    def starting_with(self, prefix: str, start: int = 0, limit: int | None = None) -> list[Row]:
        """The first `limit` of `rows(start)` whose keys have the prefix.

        One trip reads the keys, and a second only the blocks that hold the matches. With a limit it
        reads no more keys than it must, which takes more trips if matches are rare.
        """
        if not prefix:
            return self.rows(start) if limit is None else self.first(limit, start)
        if limit is None:
            rows = self._merged(start, self.end, prefix, values=False)
        else:
            rows = self.first(limit, start, values=False, prefix=prefix)
        if all(row.value for row in rows):
            return rows
        positions = [row.position for row in rows]
        segments = [s for s in self._segments if spans(s.low, s.high, positions)]
        choice = partial(Guide.at, positions=positions)
        merged = self._layered(segments, choice, positions[0], positions[-1] + 1, prefix, True)
        return [merged[position] for position in positions]

    def last(self, count: int, start: int = 0, stop: int | None = None) -> list[Row]:
        """The last `count` of `rows(start, stop)`. More trips only if many were deleted."""
        rows: list[Row] = []
        span = count + count // 2
        for low, high in reversed(self._stretches(start, stop)):
            while low < high and len(rows) < count:
                rows[:0] = self.rows(max(low, high - span), high)
                high, span = high - span, span * 4
        return rows[max(len(rows) - count, 0) :]

    def first(
        self,
        count: int,
        start: int = 0,
        stop: int | None = None,
        *,
        values: bool = True,
        prefix: str = "",
    ) -> list[Row]:
        """The first `count` of `rows(start, stop)`. More trips only if many were deleted."""
        rows: list[Row] = []
        span = max(count + count // 2, _PREFIX_SPAN if prefix else 0)
        for low, high in self._stretches(start, stop):
            while low < high and len(rows) < count:
                rows += self._merged(low, min(high, low + span), prefix, values=values)
                low, span = low + span, span * 4
        return rows[:count]

    def objects(self) -> list[str]:
        """Everything that the section references: its segments, and its rows' blobs."""
        found = [segment.name for segment in self._segments]
        if any(segment.objects for segment in self._segments):
            rows: Iterable[Row] = self.rows(values=False)
        else:
            rows = self._inline.rows.values()
        return found + [name for row in rows for name in row.objects]

    def snapshot(self) -> "Section":
        """The section as it is now, which a draft's later changes leave alone."""
        return Section(replace(self.contents(), inline=self._inline.copy()), self._storage)

    def contents(self) -> Contents:
        """What a head must say of the section."""
        layers = tuple(self._segments), self._inline
        return Contents(self._count, self.end, *layers, self._gaps, self._unknown)

    def _stretches(self, start: int, stop: int | None) -> list[tuple[int, int]]:
        """The ranges from `start` up to `stop` that lie between the gaps worth skipping."""
        stop = self.end if stop is None else stop
        gaps = [(a, b) for a, b in self._gaps if a <= start or b >= stop or b - a >= _LONG_GAP]
        edges = [start, *(min(max(edge, start), stop) for edge in chain(*gaps)), stop]
        return [*zip(edges[::2], edges[1::2], strict=True)]

    def _merged(self, start: int, stop: int, prefix: str = "", *, values: bool) -> list[Row]:
        start = max(start, first_position(self._gaps))
        segments = [s for s in self._segments if s.low < stop and s.high >= start]
        choice = partial(Guide.between, start=start, stop=stop)
        merged = self._layered(segments, choice, start, stop, prefix, values)
        return [row for position in sorted(merged) if (row := merged[position]).size]

    def _layered(
        self,
        segments: Sequence[Segment],
        choice: Choice,
        start: int,
        stop: int,
        prefix: str,
        values: bool,
    ) -> dict[int, Row]:
        """The newest row or deletion at each position, among the chosen blocks and those inline."""
        blocks = self._reader.blocks([(segment, choice) for segment in segments], values=values)
        layers: list[Block | Layer] = [*chain(*blocks), self._inline]
        return {row.position: row for layer in layers for row in layer.between(start, stop, prefix)}

    def _locate(self, key: str, *, values: bool) -> tuple[Row | None, int | None]:
        """The live row with this key, and the number of its segment unless it is inline."""
        row, number = self._inline.latest.get(key), None
        if row is None and self._segments:
            self.look_up([key], values=values)
            row, number = self._found[key] or (None, None)
        return (row if row and self._is_live(row) else None), number

    def _is_live(self, row: Row) -> bool:
        return row.size > 0 and row.position >= first_position(self._gaps)

    def _is_known(self, key: str, values: bool) -> bool:
        """Whether the key needs no request: it is inline, or was found with all that is wanted."""
        if (inline := key in self._inline.latest) or key not in self._found:
            return inline
        found = self._found[key]
        return not (values and found and found[0].size and not found[0].value)

    def _search(self, below: dict[str, int], values: bool) -> dict[str, int]:
        """Look for each key in the segments below the number given with it, the newest first.

        Returns the keys for which a guide pointed to the wrong segment, each with that number.
        """
        wanted: dict[int, dict[str, list[int]]] = defaultdict(dict)
        guides: dict[int, Guide] = {}
        for key, limit in below.items():
            for number in reversed(range(limit)):
                if number not in guides:
                    # The search may go on to any older segment, so one trip fetches them all.
                    older = map(self._segments.__getitem__, range(number))
                    guides[number] = self._reader.guide(self._segments[number], older)
                if blocks := guides[number].with_key(key):
                    wanted[number][key] = blocks
                    break
            else:
                self._found[key] = None

        def choice(number: int) -> Choice:
            return lambda _: sorted({*chain(*wanted[number].values())})

        fetched = self._reader.blocks(
            [(self._segments[n], choice(n)) for n in wanted], values=values
        )
        missed = {}
        for (number, keys), some in zip(wanted.items(), fetched, strict=True):
            for key in keys:
                if row := next(filter(None, (block.find(key) for block in reversed(some))), None):
                    self._found[key] = row, number
                else:
                    missed[key] = number
        return missed


class SectionDraft(Section):
    """A section being changed. Reads see the changes."""

    def __init__(self, contents: Contents, storage: Segments, references: Counter[str]) -> None:
        super().__init__(contents, storage)
        self._references = references
        self.changed = False
        self.cleared = False
        """Whether `clear` has removed the earlier rows, so that `outgoing` gives all of them."""
        self._hidden: set[str] = set()
        self._start_is_known = False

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
        """Delete the key's row. Returns whether there was one."""
        if (old := self._hide(key)) is None:
            return False
        self._count -= 1
        if self._segments:
            self._write(Row(old.position, key, 0))
            self._note_gap(old.position, old.position + 1)
            self._find_start(old.position)
        else:
            self._writable().remove(old)
        return True

    def last(self, count: int, start: int = 0, stop: int | None = None) -> list[Row]:
        """Like `Section.last`. It notes the gap that it passed, for later reads to skip."""
        rows = super().last(count, start, stop)
        if rows and stop is None and self._segments:
            self._note_gap(rows[-1].position + 1, self.end)
        return rows

    def clear(self, *, keep: bool = True) -> None:
        """Delete every row. Without `keep`, the caller has already kept them."""
        if self._count or self._segments:
            self.cleared |= keep
            dropped = [segment.name for segment in self._segments]
            # Damage must not stop a delete; the sweep finds the rest. If a segment is missing only
            # because the head is old, the commit will be refused.
            with suppress(CorruptError, Missing):
                dropped = self.objects()
            self._references.subtract(dropped)
            self._count, self._segments, self._inline, self.changed = 0, [], Layer(), True
        self._gaps, self._found = (), {}

    def restore(self, rows: Iterable[Row], end: int) -> None:
        """Fill the section, which is empty, with another's rows at their own positions."""
        self.clear()
        self._writable()
        for row in rows:
            self._count += 1
            self._write(row)
        self.end = end

    def install(self, contents: Contents) -> None:
        """Become `contents`, whose segments are freshly attached and whose rows have no blobs."""
        self.clear()
        self._count, self.end, self._gaps = contents.count, contents.end, contents.gaps
        self._segments, self._inline = list(contents.segments), contents.inline.copy()
        self._unknown = contents.unknown
        self._references.update(segment.name for segment in contents.segments)
        self.changed = True

    def outgoing(self, before: Section) -> list[Row]:
        """The rows of the section as it was `before` that have been written over or deleted."""
        if self.cleared:
            return before.rows()
        before.look_up(self._hidden)
        return sorted(filter(None, map(before.get, self._hidden)))

    def _hide(self, key: str) -> Row | None:
        """Account for the key's present row, which is about to be replaced or deleted."""
        row, number = self._locate(key, values=False)
        if row:
            self._hidden.add(key)
            self._references.subtract(row.objects)
            if number is not None:
                segment: Segment = self._segments[number]
                self._segments[number] = replace(segment, dead=segment.dead + row.weight)
        return row

    def _note_gap(self, start: int, stop: int) -> None:
        """Remember that no row is left in the range. Only the first and the longest gaps stay."""
        if start >= stop:
            return
        apart: list[Gap] = []
        for low, high in self._gaps:
            if low <= stop and start <= high:
                start, stop = min(start, low), max(stop, high)
            else:
                apart.append((low, high))
        apart.sort(key=lambda gap: (gap[0] > 0, gap[0] - gap[1]))
        self._gaps = tuple(sorted([*apart[: _GAPS - 1], (start, stop)]))

    def _find_start(self, deleted: int) -> None:
        """If the deleted row may have been the first, extend the first gap up to the next row.

        So a queue finds its front again, whatever was deleted out of turn or in format 1.
        """
        maybe_first = first_position(self._gaps) < deleted < self.end - self._count
        if maybe_first and not self._start_is_known:
            self._start_is_known = True
            with suppress(CorruptError):
                rows = self.first(1, values=False)
                self._note_gap(0, rows[0].position if rows else self.end)

    def _write(self, row: Row) -> Row:
        self._writable().put(row)
        if row.objects:
            self._references.update(row.objects)
        return row

    def _writable(self) -> Layer:
        if not self.changed:
            self._inline, self.changed = self._inline.copy(), True
        return self._inline
