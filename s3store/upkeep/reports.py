"""What upkeep tells its caller. A `scope` is the names from the archive's root down."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True, order=True)
class Failure:
    """Something that was damaged, or could not be done. The rest of the job went on."""

    scope: tuple[str, ...]
    kind: str
    id: str
    key: str
    reason: str


@dataclass(frozen=True, slots=True, order=True)
class Removal:
    """One thing that went, or would go."""

    scope: tuple[str, ...]
    kind: str
    """A kind of record, its folder if it was pruned (`checkpoints`), `garbage` or `upload`."""
    id: str
    reason: str
    bytes: int


@dataclass(frozen=True, slots=True, order=True)
class Hold:
    """A record that is on hold."""

    scope: tuple[str, ...]
    kind: str
    id: str
    since: datetime
    reason: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of an upkeep job."""

    counts: dict[str, int]
    """How many of each kind the job handled."""
    bytes: int
    failures: list[Failure]

    @property
    def ok(self) -> bool:
        """Whether nothing failed."""
        return not self.failures


@dataclass(frozen=True, kw_only=True)
class GcReport(Report):
    """What `gc` removed, or in a dry run would remove."""

    dry_run: bool
    items: list[Removal]


@dataclass(frozen=True, kw_only=True)
class EraseReport(GcReport):
    """What `erase` removed, and what it had to leave."""

    held: list[Hold]
    """The records that stayed because they are on hold."""

    @property
    def ok(self) -> bool:
        """Whether all is gone: nothing failed, and nothing was held."""
        return not (self.failures or self.held)


@dataclass(frozen=True, kw_only=True)
class CopyReport(Report):
    """What `copy` brought over."""

    unchanged: int
    """Records that the destination had already."""


@dataclass(frozen=True, slots=True, order=True)
class Usage:
    """What one collection of one scope takes up in the bucket."""

    scope: tuple[str, ...]
    collection: str
    records: int
    objects: int
    bytes: int
