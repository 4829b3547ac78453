"""Runs, as upkeep sees them."""

from collections.abc import Iterator
from datetime import timedelta

from s3store.collections import kinds, tables
from s3store.collections.kinds import ListedJournal, PinnedJournal, Rows, columns, json_text
from s3store.collections.outputs import output_rows
from s3store.collections.policy import Policy
from s3store.collections.runs import format_1, slices
from s3store.collections.runs.collection import VALUES, Facts, Runs
from s3store.collections.runs.indexes import FORMAT_1
from s3store.collections.runs.models import RunState
from s3store.collections.tables import Slice
from s3store.journal.engine import Engine
from s3store.journal.view import View
from s3store.names import Scope


@kinds.register
class RunKind(kinds.JournalKind):
    """Runs, as upkeep sees them."""

    folder, name = Runs.kind, "run"
    holdable = True
    table_names = (tables.RUNS, tables.TOOL_CALLS, tables.MODEL_CALLS, tables.OUTPUTS)
    facts = Facts
    links = (
        ("plan_id", "plans"),
        ("conversation_id", "conversations"),
        ("conversation_id", "checkpoints"),
    )

    def needs_hints(self, record: ListedJournal) -> bool:
        old = record.address.scope.marks(self.folder, FORMAT_1)
        return any(entry.key.startswith(old) for entry in record.objects)

    def write_hints(self, engine: Engine, scope: Scope) -> None:
        format_1.write_hints(engine, scope)

    def unfinished(self, view: View) -> bool:
        return not any(view.facts.get("state") == state for state in RunState if state.finished)

    def age_limit(self, policy: Policy, unfinished: bool) -> timedelta | None:
        return policy.unfinished_runs if unfinished else policy.runs

    def slices(self, pinned: PinnedJournal) -> Iterator[Slice]:
        return slices.of_run(pinned)

    def rows(self, pinned: PinnedJournal) -> Rows:
        id, runs = pinned.view.id, Runs._as_of(pinned)
        run = runs.get(id)
        row = columns(run, "data", "input", "output", "metadata")
        yield "runs", row | {"state": str(run.state)}
        for position, call in enumerate(runs.tool_calls(id)):
            row = columns(call, "input", "output", "metadata")
            row["step"] = None if call.step is None else str(call.step)
            yield "tool_calls", {"run_id": id, "position": position} | row
        for position, request in enumerate(runs.model_calls(id)):
            yield "model_calls", {"run_id": id, "position": position} | columns(request, "metadata")
        yield from output_rows(pinned.view)
        for name in (row.key for row in pinned.view[VALUES].rows(values=False)):
            value = json_text(runs.value(id, name))
            yield "run_values", {"run_id": id, "name": name, "value": value}
