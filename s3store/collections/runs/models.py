"""A run, its states and its calls, as users build and read them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Self, TypedDict

from pydantic import BeforeValidator, Field

from s3store.collections._base import IdField, Model
from s3store.collections._pages import Since
from s3store.errors import InvalidValueError
from s3store.names import Id

TOKENS = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
"""The counts that a model call has, and of which its run has the totals."""


class RunState(StrEnum):
    """Where a run stands. Wherever a state is wanted, its name as a string works too."""

    NOT_STARTED = "NOT_STARTED"
    IN_PROGRESS = "IN_PROGRESS"
    NEED_CLARIFICATION = "NEED_CLARIFICATION"
    READY_TO_RESUME = "READY_TO_RESUME"
    COMPLETE = "COMPLETE"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"

    @property
    def finished(self) -> bool:
        """Whether a run in this state has ended: complete, failed or cancelled."""
        return self in (RunState.COMPLETE, RunState.FAILED, RunState.CANCELLED)

    @classmethod
    def parse(cls, typed: object) -> Self:
        """Return the state with this name. `in progress` and `In-Progress` work too."""
        try:
            return cls(re.sub(r"[\s-]+", "_", str(typed).strip().upper()))
        except ValueError:
            states = ", ".join(cls)
            raise InvalidValueError(f"{typed!r:.40} is not a state. Use one of {states}") from None


def _seconds(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, timedelta) else value


_Seconds = Annotated[float | None, BeforeValidator(_seconds)]
_Tokens = Annotated[int, Field(ge=0, le=10**12)] | None


class Run(Model):
    """One execution of an agent, as one save left it.

    `data`, `input`, `output` and `metadata` hold any storable values. `plan_id`, `parent_id` and
    `conversation_id`, which may also name a checkpoint thread, are optional links. The archive sets
    `version`, `created_at`, `updated_at` and the totals of tokens.

    The totals are those of all the run's own model calls so far. A parent's leave out its
    children's, so a sum over any runs counts each token once.

    Attributes:
        version: 0 for a new run. `Runs.save` stores the run only if this is still the stored
            version.
        name: What the agent is called.
        started_at: When the work began, by the agent's clock. `created_at` is when it was first
            stored.
        duration: In seconds.
    """

    id: IdField
    state: Annotated[RunState | str, BeforeValidator(RunState.parse)] = RunState.NOT_STARTED
    data: Any = Field(default_factory=dict)
    version: int = Field(default=0, ge=0)
    plan_id: IdField | None = None
    conversation_id: IdField | None = None
    parent_id: IdField | None = None
    error: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    created_at: datetime | None = None
    updated_at: datetime | None = None
    name: str | None = None
    input: Any = None
    output: Any = None
    started_at: datetime | None = None
    duration: _Seconds = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class RunFields(TypedDict, total=False):
    """The fields of a run that `Runs.update` and `Runs.upsert` set. Each is replaced whole."""

    state: RunState | str
    data: Any
    plan_id: str | None
    conversation_id: str | None
    parent_id: str | None
    error: str | None
    metadata: dict[str, Any]
    name: str | None
    input: Any
    output: Any
    started_at: datetime | None
    duration: float | None


class ToolCall(Model):
    """One call of a tool in a run. `input` and `output` hold any storable values.

    `status` is any text. By default it is `FAILED` if there is an `error`, and else `SUCCESS`.

    Attributes:
        id: The archive makes an id if none is given. The same id again replaces the call in place.
        duration: In seconds.
    """

    tool_name: str
    input: Any = None
    output: Any = None
    id: IdField | None = None
    step: int | str | None = None
    error: str | None = None
    status: str = Field(default_factory=lambda call: "FAILED" if call.get("error") else "SUCCESS")
    started_at: datetime | None = None
    duration: _Seconds = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class ModelCall(Model):
    """One request to a model in a run: its usage and timing, without the prompt or the answer.

    A count is None if the provider did not report it.

    Attributes:
        id: The archive makes an id if none is given. The same id again replaces the call in place.
        input_tokens: All of the prompt, with the part that came from a cache.
        output_tokens: All of the answer, with its reasoning.
        cached_tokens: The part of `input_tokens` that was read from the provider's cache.
        cache_write_tokens: The part of `input_tokens` that was written to that cache.
        reasoning_tokens: The part of `output_tokens` that was reasoning.
        duration: In seconds.

    >>> import s3store
    >>> runs = s3store.open("memory://").runs
    >>> call = s3store.ModelCall(model="small", input_tokens=120, output_tokens=8)
    >>> runs.upsert("r1", model_calls=[call, call]).input_tokens
    240
    """

    model: str | None = None
    id: IdField | None = None
    provider: str | None = None
    input_tokens: _Tokens = None
    output_tokens: _Tokens = None
    cached_tokens: _Tokens = None
    cache_write_tokens: _Tokens = None
    reasoning_tokens: _Tokens = None
    error: str | None = None
    started_at: datetime | None = None
    duration: _Seconds = None
    metadata: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RunDetails:
    """A run with all that belongs to it, as of one moment. `Runs.details` gives it.

    Attributes:
        value_names: The names that `Runs.value` takes.
        output_ids: The long outputs that a recorder kept with the run. `Outputs.read` takes these
            ids.
        state_changed_at: When the run entered its present state. The filter `updated_since` goes by
            this.
    """

    run: Run
    tool_calls: list[ToolCall]
    model_calls: list[ModelCall]
    value_names: list[str]
    output_ids: list[str]
    state_changed_at: datetime


class RunChanges(RunFields, total=False):
    """What a function that is given to `Runs.upsert` returns: fields to set, and calls to add."""

    tool_calls: Iterable[ToolCall]
    model_calls: Iterable[ModelCall]


class RunFilters(TypedDict, total=False):
    """What `Runs.list` and `Runs.iter` select runs by. None selects all."""

    state: RunState | str | None
    conversation_id: Id | None
    parent_id: Id | None
    since: Since
    updated_since: Since
