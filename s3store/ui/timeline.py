"""Where a run's tool calls, model calls and child runs lie on its time axis."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from s3store import ModelCall, Run, RunState, ToolCall, units
from s3store.ui import values

LONGEST = 1e12  # Seconds. Sums of anything longer could overflow.
FAILED_STATUSES = ("FAILED", "FAILURE", "ERROR")

Step = ToolCall | ModelCall | Run


class Bar(NamedTuple):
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
        return has_failed(self.step)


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


def has_failed(step: Step) -> bool:
    """Whether a run is in the state `FAILED`, or a call has an error or a status that says so."""
    if isinstance(step, Run):
        return step.state == RunState.FAILED
    status = step.status.upper() if isinstance(step, ToolCall) else ""
    return bool(step.error) or status in FAILED_STATUSES


def started(step: Step) -> datetime | None:
    """When the step began. For a run that does not say, it is the time of its first save."""
    return step.started_at or (step.created_at if isinstance(step, Run) else None)


def duration(step: Step) -> float | None:
    """The step's seconds, if they make sense. A run that does not say lasts until its last save."""
    seconds = step.duration
    if seconds is None and isinstance(step, Run) and step.updated_at and (at := started(step)):
        seconds = max(_seconds(step.updated_at) - _seconds(at), 0.0)
    return seconds if seconds is not None and 0 <= seconds < LONGEST else None


def _seconds(moment: datetime) -> float:
    return units.aware(moment).timestamp()
