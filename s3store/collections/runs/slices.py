"""A run's items for search and SQL: its own row, its calls and its outputs."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from s3store.collections import _slices, searchable, tables
from s3store.collections.kinds import PinnedJournal
from s3store.collections.outputs import output_slices
from s3store.collections.runs.calls import MODEL_CALLS, TOOL_CALLS, CallSection
from s3store.collections.runs.collection import Runs
from s3store.collections.runs.indexes import state_changed
from s3store.collections.tables import SPAN, Item, Slice
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.units import aware, moment

_SEARCHED = ("tool_name", "input", "output", "error")
_EARLIEST, _LATEST = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
"""A caller's time such as `datetime.max` is brought within these, so that it can be read back."""


def of_run(pinned: PinnedJournal) -> Iterator[Slice]:
    """Do the work of `RunKind.slices`."""
    view = pinned.view

    def item() -> tuple[dict[str, Any], list[Any]]:
        run = Runs._as_of(pinned).get(view.id)
        searched = [run.name, run.input, run.output, run.error, run.data]
        state = {"state": str(run.state), "state_changed_at": moment(state_changed(view))}
        return vars(run) | state, searched

    yield _slices.of_record(tables.RUNS, view, item)
    for table, section in (tables.TOOL_CALLS, TOOL_CALLS), (tables.MODEL_CALLS, MODEL_CALLS):
        for start, stamp in tables.ranges(view, section.name):
            stamp = tables.digest(stamp, view.facts["created"])
            items = partial(_calls, view, table, section, start)
            yield Slice(_slices.range_name(table, start), stamp, items, rows=(section.name, start))
    yield from output_slices(view, "run_id")


def _calls(view: View, table: str, section: CallSection[Any], start: int) -> list[Item]:
    created = moment(view.facts["created"])

    def item(row: Row) -> Item:
        fields = vars(section.load(view.address.head, row.key, row.value))
        time = min(max(aware(fields["started_at"] or created), _EARLIEST), _LATEST)
        step = fields.get("step")
        fields |= {"run_id": view.id, "position": row.position, "time": time}
        fields["step"] = None if step is None else str(step)
        texts = partial(searchable.of_values, *map(fields.get, _SEARCHED), row.key)
        columns = partial(_slices.as_row, table, fields)
        return Item(table, row.key, time.timestamp(), columns, texts, row.position)

    return [*map(item, view[section.name].rows(start, start + SPAN))]
