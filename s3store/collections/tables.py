"""The typed tables that SQL and the Parquet export read, and the slices that give their rows.

A kind cuts each of its records into slices. The catalog stores, replaces and searches a record a
slice at a time, so one that grows is read again only at its end.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from s3store.journal.head import Contents, first_position
from s3store.journal.view import EMPTY, View

SPAN = 128
"""How many positions of a long section, such as a conversation's messages, make one slice."""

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
    """Yields what is searched. A long text comes in pieces, which were apart by white space."""


class Slice(NamedTuple):
    """Some of a record's items."""

    name: str
    """Unique within the record. The slices of one section sort in its order."""
    stamp: str
    """Changes whenever the items may have. It should take no request to find."""
    items: Callable[[], Sequence[Item]]
    has_blob: bool = False
    """Whether its texts have words that its rows do not."""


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


def strings(*values: Any) -> list[str]:
    """The keys, strings and numbers within some values, in order."""
    found, stack = [], list(reversed(values))
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, dict):
            stack += reversed([item for pair in value.items() for item in pair])
        elif isinstance(value, list | tuple):
            stack += reversed(value)
        elif isinstance(value, set | frozenset):
            stack += sorted(value, key=repr)
        elif isinstance(value, int):
            found += [str(value)] if value.bit_length() < 2000 and type(value) is not bool else []
        elif value is not None and not isinstance(value, bytes | bytearray):
            found.append(str(value))
    return found
