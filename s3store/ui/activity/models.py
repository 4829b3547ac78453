"""The questions that the front page asks about runs, and their answers."""

from datetime import datetime
from typing import NamedTuple

SLOT = 900
"""The seconds in one slot. A quarter of an hour fits into any time zone's hours and days."""
TOP = 8
"""How many tools, models or scopes a chart has."""


class Slot(NamedTuple):
    """The runs that entered their state in the `SLOT` from `start`, which is in Unix seconds."""

    start: int
    runs: int
    failed: int
    inside: int
    """How many of the runs are in inner scopes."""


class Tool(NamedTuple):
    """The calls of one tool. The durations are None if no call has one."""

    name: str
    calls: int
    failures: int
    median: float | None
    longest: float | None


class Tokens(NamedTuple):
    """What the calls of one model, or in one scope, have used."""

    of: str | tuple[str, ...]
    """The model's name, empty if the calls gave none; or the scope's names from the root."""
    calls: int
    input: int
    output: int

    @property
    def total(self) -> int:
        return self.input + self.output


class Summary(NamedTuple):
    """Everything that the charts are drawn from, in no order."""

    slots: list[Slot]
    tools: list[Tool]
    models: list[Tokens]
    scopes: list[Tokens]
    """The `TOP` scopes that used the most tokens, and one more to show that there are others."""


class Selection(NamedTuple):
    """The runs behind one part of a chart. A field that is None filters nothing."""

    start: datetime | None = None
    stop: datetime | None = None
    state: str | None = None
    scope: tuple[str, ...] | None = None
    """Keeps the runs with model calls in just this scope."""
    model: str | None = None
    tool: str | None = None
    failing: bool = False
    """Keeps the runs in which the `tool` failed."""


class Found(NamedTuple):
    """One of the runs that a `Selection` picks."""

    scope: tuple[str, ...]
    id: str
    name: str | None
    state: str
    error: str | None
    state_changed_at: datetime
    amount: float | None
    """What the run adds to the chart: a tool's failures or its longest call, or tokens."""
