"""The typed tables that SQL and the Parquet export read, and the slices that give their rows.

A kind cuts each of its records into slices. The catalog stores, replaces and searches a record a
slice at a time, so one that grows is read again only at its end.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from s3store.journal.head import Contents, first_position
from s3store.journal.segments import Reader
from s3store.journal.view import EMPTY, View

SPAN = 128
"""How many positions of a long section, such as a conversation's messages, make one slice."""
_CONTEXT = 16  # A message is read with a few of those before it, to pair results with calls.

Type = Literal["text", "json", "integer", "number", "time"]
"""`json` is any value as JSON text, so that its column has one type whatever framework wrote it."""


class Table(NamedTuple):
    """A table's name and columns. Every table also has `scope`, the list of its scopes' names."""

    name: str
    columns: Mapping[str, Type]
    time: str
    """The column that says when a row is from. It is never null."""


TABLES: dict[str, Table] = {}
"""Every table, by its name."""


def declare(name: str, time: str, /, **columns: Type) -> str:
    """Make a table known, and return its name."""
    TABLES[name] = Table(name, columns, time)
    return name


_TOKENS: dict[str, Type] = {
    "input_tokens": "integer",
    "output_tokens": "integer",
    "cached_tokens": "integer",
    "cache_write_tokens": "integer",
    "reasoning_tokens": "integer",
}

CONVERSATIONS = declare(
    "conversations",
    "updated_at",
    kind="text",
    id="text",
    message_count="integer",
    created_at="time",
    updated_at="time",
    metadata="json",
)
MESSAGES = declare(
    "messages",
    "created_at",
    kind="text",
    conversation_id="text",
    id="text",
    position="integer",
    created_at="time",
    role="text",
    agent="text",
    model="text",
    input_tokens="integer",
    output_tokens="integer",
    text="text",
    parts="json",
)
RUNS = declare(
    "runs",
    "updated_at",
    id="text",
    name="text",
    state="text",
    conversation_id="text",
    parent_id="text",
    plan_id="text",
    created_at="time",
    updated_at="time",
    state_changed_at="time",
    started_at="time",
    duration="number",
    **_TOKENS,
    error="text",
    input="json",
    output="json",
    data="json",
    metadata="json",
)
TOOL_CALLS = declare(
    "tool_calls",
    "time",
    run_id="text",
    id="text",
    position="integer",
    step="text",
    time="time",
    duration="number",
    tool_name="text",
    status="text",
    error="text",
    input="json",
    output="json",
    metadata="json",
)
MODEL_CALLS = declare(
    "model_calls",
    "time",
    run_id="text",
    id="text",
    position="integer",
    time="time",
    duration="number",
    provider="text",
    model="text",
    **_TOKENS,
    error="text",
    metadata="json",
)
PLANS = declare(
    "plans",
    "updated_at",
    id="text",
    created_at="time",
    updated_at="time",
    query="text",
    data="json",
    metadata="json",
)
ARTIFACTS = declare(
    "artifacts",
    "updated_at",
    conversation_id="text",
    name="text",
    filename="text",
    content_type="text",
    size="integer",
    version="integer",
    updated_at="time",
    sha256="text",
    metadata="json",
)
FILES = declare(
    "files",
    "updated_at",
    conversation_id="text",
    path="text",
    kind="text",
    size="integer",
    executable="integer",
    target="text",
    updated_at="time",
    sha256="text",
)
OUTPUTS = declare(
    "outputs",
    "saved_at",
    conversation_id="text",
    run_id="text",
    id="text",
    size="integer",
    lines="integer",
    saved_at="time",
)


class Item(NamedTuple):
    """One row of a table, and one thing that a search can find."""

    table: str
    id: str
    """What tells it from the record's other items in that table. Empty for the record's own row."""
    time: float
    row: Callable[[], dict[str, Any]]
    texts: Callable[[], Iterable[str]] = tuple
    """Yields what is searched, from `searchable`. A long text comes in consecutive pieces."""
    position: int = 0
    """Orders the items of a slice that have the same time."""


class Slice(NamedTuple):
    """Some of a record's items."""

    name: str
    """Unique within the record. The slices of one section sort in its order."""
    stamp: str
    """Changes whenever the items may have. It should take no request to find."""
    items: Callable[[], Sequence[Item]]
    has_blob: bool = False
    """Whether its texts have words that its rows do not. Their first line is then for a name."""
    rows: tuple[str, int] | None = None
    """The section and the start of the `SPAN` positions that it reads, if it reads such a range."""


def digest(*values: object) -> str:
    """A short stand-in for some plain values."""
    text = repr(values).encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=8).hexdigest()


def ranges(view: View, section: str, *, chained: bool = False) -> Iterator[tuple[int, str]]:
    """The start and the stamp of each `SPAN` positions of a section that may have rows.

    A segment is never rewritten under its name, so a range is unchanged while the same segments and
    inline rows reach into it. If `chained`, a stamp also covers all the ranges before it.
    """
    contents: Contents = view.head.sections.get(section, EMPTY)
    first, layers = first_position(contents.gaps), dict[int, list[bytes]]()
    for segment in contents.segments:
        for number in range(max(segment.low, first) // SPAN, segment.high // SPAN + 1):
            layers.setdefault(number, []).append(segment.name.encode())
    for position, row in contents.inline.rows.items():
        if position >= first:
            key = row.key.encode(errors="surrogatepass")
            layers.setdefault(position // SPAN, []).append(b"%d %b %b" % (position, key, row.value))
    stamp = ""
    for number in sorted(layers):
        start = f"{stamp if chained else ''} {max(first, number * SPAN)}".encode()
        stamp = hashlib.blake2b(b"\n".join([start, *layers[number]]), digest_size=8).hexdigest()
        yield number * SPAN, stamp


def preload(view: View, slices: Iterable[Slice]) -> None:
    """Fetch the rows of a few slices in two trips, without the rest of their segments.

    If they are most of a section, it is left to a plain read, which takes one trip.
    """
    wanted: dict[str, list[tuple[int, int]]] = {}
    for section, start in filter(None, (slice.rows for slice in slices)):
        wanted.setdefault(section, []).append((start - _CONTEXT, start + SPAN))
    for section, spans in wanted.items():
        contents = view.head.sections[section]
        if 2 * (len(spans) - 1) * SPAN < contents.count:
            Reader(view.segments).preload(contents.segments, spans)
