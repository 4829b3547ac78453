"""What upkeep tells its caller. A `scope` is the names from the archive's root down."""

from dataclasses import dataclass, field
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
    """A kind of record, its folder if it was pruned (`checkpoints`), `trash` for what was
    deleted from there, `garbage` or `upload`."""
    id: str
    reason: str
    bytes: int
    trashed: bool = False
    """Whether it goes to the trash. Otherwise it goes for good."""


@dataclass(frozen=True, slots=True, order=True)
class Trashed:
    """One thing in the trash: a record, or what one `gc` pruned from a record."""

    scope: tuple[str, ...]
    kind: str
    id: str
    trashed_at: datetime
    item: str
    """Tells it from others with this id, as the `item=` of `trash.restore`."""
    rule: str
    """The rule of the policy that sent it here, such as `conversations`; or `ttl`, or `copy`."""
    reason: str
    pruned: int | None
    """How many checkpoints or items of the record it is. None if it is the whole record."""
    bytes: int
    until: datetime | None = field(default=None, compare=False)
    """In a listing, from when `gc` deletes it under the present policy, unless it is on hold."""


@dataclass(frozen=True, slots=True, order=True)
class Hold:
    """A record that is on hold. If its `kind` is `scope`, it is the scope `id` within `scope`."""

    scope: tuple[str, ...]
    kind: str
    id: str
    since: datetime
    reason: str
    in_trash: bool = False
    """Whether the record has expired, so that the hold keeps only what is in the trash."""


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
    restored: list[Removal]
    """What came back from the trash, because a kept run cites it."""


@dataclass(frozen=True, kw_only=True)
class RestoreReport(Report):
    """What `trash.restore` brought back."""

    items: list[Trashed]


@dataclass(frozen=True, kw_only=True)
class EraseReport(GcReport):
    """What `erase` removed, and what it had to leave."""

    held: list[Hold]
    """The records that stayed because they are on hold."""
    existed: bool
    """Whether anything was ever stored in the scope. If not, its name may be mistyped."""

    @property
    def ok(self) -> bool:
        """Whether all is gone: nothing failed, and nothing was held."""
        return not (self.failures or self.held)


@dataclass(frozen=True, kw_only=True)
class CopyReport(Report):
    """What `copy` brought over, and what it removed because it was erased."""

    unchanged: int
    """Records that the destination had already."""
    repaired: int
    """How many of the `counts` were copied again because the destination's copy was damaged."""
    left_out: int
    """Records of the source that were not copied, because they were erased."""
    erased: list[Removal]
    """What an erasure removed from the destination."""
    held: list[Hold]
    """The holds that kept erased records at the destination."""


@dataclass(frozen=True, slots=True, order=True)
class Usage:
    """What one collection of one scope takes up in the bucket."""

    scope: tuple[str, ...]
    collection: str
    records: int
    objects: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class IndexReport(Report):
    """What `index` did. `counts` has the records that it read, and `bytes` the parts they made."""

    unchanged: int
    """Records that the catalog had already."""
    removed: int
    """Records that it had, and that are gone."""
    as_of: datetime | None
    """The catalog has every write from before this time. None until every shard has run."""
