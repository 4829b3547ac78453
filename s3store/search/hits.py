"""What a search returns."""

from dataclasses import dataclass, field
from datetime import datetime

from s3store.collections._pages import Page


@dataclass(frozen=True, slots=True)
class Hit:
    """One item that has all the words of a query, such as a message or an artifact.

    Attributes:
        scope: The names of the record's scopes, from the root down.
        kind: What the record is: `conversation`, `thread`, `run`, `plan` or `output`.
        id: The record's id.
        item_kind: What matched, such as `message`, `tool_call` or `artifact`; or else the same as
            `kind`.
        item: The id of the message, call or output, or the artifact's name. None for the record
            itself.
        line: The line of an output or an artifact, counted from 0 as `outputs.read(offset=)` does.
        time: When the item was written.
        snippet: The text around the match, on one line.
    """

    scope: tuple[str, ...]
    kind: str
    id: str
    item_kind: str
    item: str | None
    line: int | None
    time: datetime
    snippet: str


@dataclass(frozen=True)
class Hits(Page[Hit]):
    """A `Page` of hits, newest first. Iterating gives them.

    Attributes:
        as_of: Everything that was written before this time was searched.
        scanned: Whether there was no complete catalog, so that `Archive.index` would make it
            faster.
    """

    as_of: datetime = field(kw_only=True)
    scanned: bool = field(kw_only=True, default=False)
