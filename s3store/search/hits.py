"""What a search returns."""

from dataclasses import dataclass, field
from datetime import datetime

from s3store.collections._pages import Page


@dataclass(frozen=True, slots=True)
class Hit:
    """One item that has all the words of a query, such as a message or an artifact."""

    scope: tuple[str, ...]
    """The names of the record's scopes, from the root down."""
    kind: str
    """What the record is: `conversation`, `thread`, `run`, `plan` or `output`."""
    id: str
    """The record's id."""
    item_kind: str
    """What matched, such as `message`, `tool_call` or `artifact`; or else the same as `kind`."""
    item: str | None
    """The id of the message, call or output, or the artifact's name. None for the record itself."""
    line: int | None
    """The line of an output or an artifact, counted from 0 as `outputs.read(offset=)` does."""
    time: datetime
    """When the item was written."""
    snippet: str
    """The text around the match, on one line."""


@dataclass(frozen=True)
class Hits(Page[Hit]):
    """A page of hits, newest first. Iterating gives them."""

    as_of: datetime = field(kw_only=True)
    """Everything that was written before this time was searched."""
    scanned: bool = field(kw_only=True, default=False)
    """Whether there was no complete catalog, so that `Archive.index` would make it faster."""
