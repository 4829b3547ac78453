"""The periods that the front page offers, cut into the columns of its charts.

Columns begin at whole hours or at midnight in this machine's zone, also where the clocks change.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from s3store import InvalidValueError
from s3store.ui.activity.models import Slot

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MOST_COLUMNS = 30


class Column(NamedTuple):
    """The runs that entered their state from `start` on and before `stop`."""

    start: datetime
    stop: datetime | None
    """The last column has no end, since a server's clock may be ahead of ours."""
    label: str
    runs: int
    failed: int


class Period(NamedTuple):
    """A number of `steps` up to now. If that is None, it reaches back to the first run."""

    name: str
    label: str
    step: timedelta
    steps: int | None

    def start(self, now: datetime) -> datetime | None:
        """When the first column begins. `now` is a naive time in this machine's zone."""
        return self._edges(now)[0] if self.steps else None

    def fitted(self, now: datetime, slots: Sequence[Slot]) -> "Period":
        """The period with `steps`. If it had none, its columns reach back to the first slot."""
        if self.steps:
            return self
        first = datetime.fromtimestamp(min(slots).start) if slots else now
        days = max((now.date() - first.date()).days + 1, 7)
        step = math.ceil(days / _MOST_COLUMNS)
        return self._replace(step=step * _DAY, steps=math.ceil(days / step))

    def columns(self, now: datetime, slots: Sequence[Slot]) -> list[Column]:
        """The slots added up, in a period that has `steps`."""
        edges = self._edges(now)
        times = [edge.timestamp() for edge in edges]
        runs, failed = [0] * len(edges), [0] * len(edges)
        for slot in slots:
            at = max(bisect_right(times, slot.start) - 1, 0)
            runs[at] += slot.runs
            failed[at] += slot.failed
        form = (
            "%d %b %H:%M" if self.step < _DAY else "%d %b" if self.step < 7 * _DAY else "%d %b %Y"
        )
        spans = zip(edges, [*edges[1:], None], runs, failed, strict=True)
        return [Column(start, stop, f"{start:{form}}", *counts) for start, stop, *counts in spans]

    @property
    def unit(self) -> str:
        """How long a column is, in words that can follow "every"."""
        size, word = (_HOUR, "hour") if self.step < _DAY else (_DAY, "day")
        return word if self.step == size else f"{self.step // size} {word}s"

    def _edges(self, now: datetime) -> list[datetime]:
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        end = midnight + ((now - midnight) // min(self.step, _DAY) + 1) * min(self.step, _DAY)
        starts = (end - n * self.step for n in range(self.steps or 1, 0, -1))
        return sorted({start.astimezone() for start in starts})  # Summer time skips an hour.


PERIODS = (
    Period("24h", "24 hours", _HOUR, 24),
    Period("7d", "7 days", 6 * _HOUR, 28),
    Period("30d", "30 days", _DAY, 30),
    Period("all", "All time", _DAY, None),
)


def named(name: str) -> Period:
    """The period of that name."""
    for period in PERIODS:
        if period.name == name:
            return period
    names = ", ".join(period.name for period in PERIODS)
    raise InvalidValueError(f"{name!r:.40} is not a period. Use one of {names}.")
