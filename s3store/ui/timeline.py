"""Where a run's tool calls, model calls and child runs lie on its time axis."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from s3store import ModelCall, Run, RunState, ToolCall, units
from s3store.collections.runs.measures import has_failed, valid_duration
from s3store.ui import values

Step = ToolCall | ModelCall | Run


class Bar(NamedTuple):
    """One step of a run, as the timeline draws it."""

    number: int
    step: Step
    start: float
    """In seconds from the first step's start."""
    length: float

    @property
    def kind(self) -> str:
        """`tool`, `model` or `run`."""
        return {ToolCall: "tool", ModelCall: "model", Run: "run"}[type(self.step)]

    @property
    def anchor(self) -> str:
        """A name for the step in a page, which stays the same as the run grows."""
        return f"{self.kind}-{values.digest(self.step.id)}"

    @property
    def failed(self) -> bool:
        """Whether the step is a failed call, or a run in the state `FAILED`."""
        step = self.step
        return step.state == RunState.FAILED if isinstance(step, Run) else has_failed(step)


def bars(*kinds: Sequence[Step]) -> list[Bar]:
    """The steps of all these kinds, in the order in which they started.

    A step that does not say when it started is drawn after the one before it of its kind.
    """
    origin = min((_seconds(at) for steps in kinds for at in map(started, steps) if at), default=0.0)
    placed = []
    for steps in kinds:
        end = 0.0
        for step in steps:
            start = _seconds(at) - origin if (at := started(step)) else end
            placed.append(Bar(0, step, start, length := duration(step) or 0.0))
            end = start + length
    placed.sort(key=lambda bar: bar.start)
    return [bar._replace(number=number) for number, bar in enumerate(placed, 1)]


def started(step: Step) -> datetime | None:
    """When the step began. For a run without `started_at`, it is the time of its first save."""
    return step.started_at or (step.created_at if isinstance(step, Run) else None)


def duration(step: Step) -> float | None:
    """How many seconds the step took. A run that stored no duration lasts until its last save."""
    seconds = step.duration
    if seconds is None and isinstance(step, Run) and step.updated_at and (at := started(step)):
        seconds = max(_seconds(step.updated_at) - _seconds(at), 0.0)
    return valid_duration(seconds)


def _seconds(moment: datetime) -> float:
    return units.aware(moment).timestamp()
