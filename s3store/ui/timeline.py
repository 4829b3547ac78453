"""Where each tool call lies on its run's time axis."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from s3store import ToolCall, units

_LONGEST = 1e12  # Seconds. Sums of anything longer could overflow.


class Bar(NamedTuple):
    number: int
    call: ToolCall
    start: float
    """In seconds from the first call's start."""
    length: float

    @property
    def failed(self) -> bool:
        return bool(self.call.error) or self.call.status.upper() in ("FAILED", "FAILURE", "ERROR")


def bars(calls: Sequence[ToolCall]) -> list[Bar]:
    """A call that does not say when it started is drawn after the one before it."""
    origin = min((_seconds(call.started_at) for call in calls if call.started_at), default=0.0)
    result, end = [], 0.0
    for number, call in enumerate(calls, 1):
        start = _seconds(call.started_at) - origin if call.started_at else end
        length = call.duration if call.duration and 0 < call.duration < _LONGEST else 0.0
        result.append(Bar(number, call, start, length))
        end = start + length
    return result


def _seconds(moment: datetime) -> float:
    return units.aware(moment).timestamp()
