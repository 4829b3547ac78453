"""What an import tells its caller."""

from dataclasses import dataclass

from s3store.upkeep.reports import Report


@dataclass(frozen=True, kw_only=True)
class ImportReport(Report):
    """What an import wrote, or in a dry run would write. `bytes` is before compression."""

    dry_run: bool
    unchanged: int
    """Records of which the source has nothing new."""
    deleted: int
    """Records that were left out, because they were deleted, erased or expired here."""
    expiring: dict[str, int]
    """What the next `gc` would take of the source's records, as in that report's `counts`."""
