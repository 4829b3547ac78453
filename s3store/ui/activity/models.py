"""The questions that the front page asks about runs, and their answers."""

from datetime import datetime
from typing import NamedTuple, Protocol

from s3store import CorruptError

SLOT = 900
"""Runs are counted for every so many seconds, so that they add up to any zone's hours and days."""
TOP = 8
"""How many tools, models or scopes a chart has."""


class Slot(NamedTuple):
    """The runs that were last saved in the `SLOT` from `start`, which is in Unix seconds."""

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
    """It has at least the `TOP` that used most, and one more if there is any."""


class Selection(NamedTuple):
    """The runs behind one part of a chart. A field that is None lets all of them through."""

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
    """A run that a selection has."""

    scope: tuple[str, ...]
    id: str
    name: str | None
    state: str
    error: str | None
    saved: datetime
    amount: float | None
    """The selected tool's failures or else its longest call, or the selected tokens."""


class Source(Protocol):
    """Answers for the runs of one period. Its attributes are final once it has answered."""

    as_of: datetime | None
    """Set if the answers lack what was written after this time."""
    is_partial: bool
    """Whether runs or scopes were left out to save time."""
    damaged: list[CorruptError]

    def summary(self) -> Summary:
        """The totals of all the period's runs."""

    def select(self, wanted: Selection, skip: int, limit: int) -> tuple[list[Found], int]:
        """Some selected runs and the number of all: the largest `amount` first, then the newest."""
