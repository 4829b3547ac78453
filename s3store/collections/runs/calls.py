"""A run's tool calls and model calls as they are stored, and the totals of its tokens."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from s3store.collections._base import Prepared
from s3store.collections.outputs import NewOutput
from s3store.collections.runs.models import TOKENS, ModelCall, ToolCall
from s3store.errors import InvalidValueError
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form
from s3store.journal.view import View
from s3store.names import Id

Call = TypeVar("Call", ToolCall, ModelCall)

Prepare = Callable[[Id | None, str, dict[str, Any]], Prepared]
"""Checks and encodes a row, given its id, what to call that id in an error, and its fields."""


class _StoredCall(Fields):
    error: str | None
    started_at: datetime | None
    duration: float | None
    metadata: dict[str, Any]


class _StoredToolCall(_StoredCall):
    tool_name: str
    input: Any
    output: Any
    step: int | str | None
    status: str


class _StoredModelCall(_StoredCall):
    model: str | None
    provider: str | None
    input_tokens: Count | None
    output_tokens: Count | None
    cached_tokens: Count | None
    cache_write_tokens: Count | None
    reasoning_tokens: Count | None


class CallSection(Generic[Call]):
    """The section of a run that holds one type of call."""

    def __init__(self, name: str, noun: str, model: type[Call], stored: type) -> None:
        self.name, self._noun = name, noun
        self._model: type[Call] = model
        self._form: Form[Any] = Form(f"a {noun}", stored)

    def prepare(self, calls: Iterable[Call], prepare: Prepare) -> list[Prepared]:
        """Check and encode the calls, before any request."""
        if isinstance(calls, ToolCall | ModelCall) or not isinstance(calls, Iterable):
            raise InvalidValueError(f"{self.name} must be a list of {self._noun}s.")
        checked = (dict(self._model._checked(call)) for call in calls)
        return [prepare(fields.pop("id"), f"{self._noun} id", fields) for fields in checked]

    def load(self, head: str, id: str, value: bytes) -> Call:
        """The call that a row of the record with this head holds."""
        return self._model.model_construct(id=id, **self._form.load(head, value))

    def read(self, view: View, last: int | None) -> list[Call]:
        """The run's calls, or only the `last` few, in the order first recorded."""
        view.require()
        rows = view[self.name].rows() if last is None else view[self.name].last(last)
        return [self.load(view.address.head, row.key, row.value) for row in rows]


TOOL_CALLS = CallSection("tool_calls", "tool call", ToolCall, _StoredToolCall)
MODEL_CALLS = CallSection("model_calls", "model call", ModelCall, _StoredModelCall)


@dataclass(frozen=True, slots=True)
class Additions:
    """What one commit adds to a run beside its fields."""

    tool_calls: list[Prepared]
    model_calls: list[Prepared]
    outputs: list[NewOutput]

    @classmethod
    def take(cls, changes: dict[str, Any], prepare: Prepare) -> "Additions":
        """Remove the additions from some `RunChanges`, which leaves the fields."""
        return cls(
            TOOL_CALLS.prepare(changes.pop("tool_calls", ()), prepare),
            MODEL_CALLS.prepare(changes.pop("model_calls", ()), prepare),
            changes.pop("outputs", []),  # Only recorders have these, from `cut_for_run`.
        )

    def write(self, draft: Draft) -> None:
        """Put them in the run. The tokens of a replaced model call are taken off the totals."""
        draft.attach([output.upload(draft) for output in self.outputs])
        for output in self.outputs:
            output.write(draft)
        tools, models = draft[TOOL_CALLS.name], draft[MODEL_CALLS.name]
        tools.look_up((call.id for call in self.tool_calls if not call.minted), values=False)
        for call in self.tool_calls:
            call.write(tools)
        models.look_up(call.id for call in self.model_calls if not call.minted)
        for call in self.model_calls:
            if not call.minted and (old := models.get(call.id)):
                _count(draft, old.value, -1)
            call.write(models)
            _count(draft, call.value, +1)


def totals(view: View) -> dict[str, int]:
    """The tokens of all the run's model calls, by the names in `TOKENS`."""
    return {name: view.facts.get("tokens", {}).get(name, 0) for name in TOKENS}


def _count(draft: Draft, value: bytes, sign: int) -> None:
    call = MODEL_CALLS.load(draft.address.head, "", value)
    sums = {name: n + sign * (getattr(call, name) or 0) for name, n in totals(draft).items()}
    draft.facts["tokens"] = draft.facts.get("tokens", {}) | sums
