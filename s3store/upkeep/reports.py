"""What upkeep tells its caller. A `scope` is the names from the archive's root down."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True, slots=True, order=True)
class Failure:
    """Something that was damaged, or could not be done. The rest of the job went on.

    `scope`, `kind` and `id` name the record, and `key` is the object in the bucket.
    """

    scope: tuple[str, ...]
    kind: str
    id: str
    key: str
    reason: str


@dataclass(frozen=True, slots=True, order=True)
class Removal:
    """One thing that a job removed, or in a dry run would remove.

    Attributes:
        kind: A kind of record, its folder if it was pruned (`checkpoints`), `trash` for what was
            deleted from there, `garbage` or `upload`.
        trashed: Whether it goes to the trash. Otherwise it goes for good.
    """

    scope: tuple[str, ...]
    kind: str
    id: str
    reason: str
    bytes: int
    trashed: bool = False


@dataclass(frozen=True, slots=True, order=True)
class Trashed:
    """One thing in the trash: a record, or what one `gc` pruned from a record.

    Attributes:
        item: Tells it from others with this id, as the `item=` of `trash.restore`.
        rule: The rule of the policy that sent it here, such as `conversations`; or `ttl`, or
            `copy`.
        pruned: How many checkpoints or items of the record it is. None if it is the whole record.
        until: In a listing, from when `gc` deletes it under the present policy, unless it is on
            hold.
    """

    scope: tuple[str, ...]
    kind: str
    id: str
    trashed_at: datetime
    item: str
    rule: str
    reason: str
    pruned: int | None
    bytes: int
    until: datetime | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, order=True)
class Hold:
    """A record that is on hold. If its `kind` is `scope`, it is the scope `id` within `scope`.

    Attributes:
        in_trash: Whether the record has expired, so that the hold keeps only what is in the trash.
    """

    scope: tuple[str, ...]
    kind: str
    id: str
    since: datetime
    reason: str
    in_trash: bool = False


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of a job, such as `check` or `export`. `ok` says whether nothing failed.

    Attributes:
        counts: How many of each kind the job handled.
        bytes: Their size.
        failures: What was damaged or could not be done.
    """

    counts: dict[str, int]
    bytes: int
    failures: list[Failure]

    @property
    def ok(self) -> bool:
        """Whether nothing failed."""
        return not self.failures


@dataclass(frozen=True, kw_only=True)
class GcReport(Report):
    """What `gc` removed, or in a dry run would remove. It is a `Report`.

    Attributes:
        items: Each thing that went, as a `Removal`.
        restored: What came back from the trash, because a kept run cites it.
    """

    dry_run: bool
    items: list[Removal]
    restored: list[Removal]


@dataclass(frozen=True, kw_only=True)
class RestoreReport(Report):
    """A `Report` whose `items` are what `trash.restore` brought back."""

    items: list[Trashed]


@dataclass(frozen=True, kw_only=True)
class EraseReport(GcReport):
    """What `erase` removed, and what it had to leave. It is a `GcReport`.

    Attributes:
        held: The records that stayed because they are on hold.
        existed: Whether anything was ever stored in the scope. If not, its name may be mistyped.
    """

    held: list[Hold]
    existed: bool

    @property
    def ok(self) -> bool:
        """Whether all is gone: nothing failed, and nothing was held."""
        return not (self.failures or self.held)


@dataclass(frozen=True, kw_only=True)
class CopyReport(Report):
    """What `copy` brought over, and what it removed because it was erased. It is a `Report`.

    Attributes:
        unchanged: Records that the destination had already.
        repaired: How many of the `counts` were copied again because the destination's copy was
            damaged.
        left_out: Records of the source that were not copied, because they were erased.
        erased: What an erasure removed from the destination.
        held: The holds that kept erased records at the destination.
    """

    unchanged: int
    repaired: int
    left_out: int
    erased: list[Removal]
    held: list[Hold]


@dataclass(frozen=True, slots=True, order=True)
class Usage:
    """What one collection of one scope takes up in the bucket. `Archive.du` gives these."""

    scope: tuple[str, ...]
    collection: str
    records: int
    objects: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class IndexReport(Report):
    """What `index` did. `counts` has the records that it read, and `bytes` the parts they made.

    Attributes:
        unchanged: Records that the catalog had already.
        removed: Records that it had, and that are gone.
        as_of: The catalog has every write from before this time. None until every shard has run.
    """

    unchanged: int
    removed: int
    as_of: datetime | None
