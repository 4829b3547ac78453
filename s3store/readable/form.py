"""The plain form of a message, whichever framework stored it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from s3store import codec

PartKind = Literal["text", "thinking", "call", "result", "error", "file", "artifact", "data"]

UNKNOWN = "unknown"
"""The role and the shape of a message that no rule knows."""
PLACE = "#"
"""Starts the id of a message that has none of its own, and is known only by its place in a list."""
UNDATED = datetime.fromtimestamp(0, UTC)
"""The time of a message that has been translated, and not yet placed in its record."""

# The notices that name an output, each with the number that it gives the first line. They come
# from `outputs.truncate` and `output_read`, from `truncate` in 0.1.0, and from harness-utils.
# Where a tool's dict has been turned into text, quotes and newlines come after backslashes.
_ID, _LINE = r"\\{0,15}'(?P<id>[^'\n]{1,512}?)\\{0,15}'", r"(?P<line>[0-9]{1,18})"
_NOTICES = (
    (
        re.compile(
            rf"\[(?:Lines|Cut within lines|More from line) {_LINE}[-0-9a-z ]{{0,60}}\. "
            rf"Read output {_ID}: start=[0-9]{{1,18}}, end=[0-9]{{1,18}}\.\]"
        ),
        1,
    ),
    (re.compile(rf"Read output {_ID} from offset {_LINE}\.\]"), 0),
    (re.compile(r"Full output saved to: (?P<id>[^\n\\]{1,512})(?P<line>)"), 0),
)


class TokenUsage(NamedTuple):
    """The tokens of the model call that made a message."""

    input_tokens: int
    """All that the model read, cached tokens included."""
    output_tokens: int
    """All that the model wrote, reasoning included."""
    cached_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(slots=True)
class Part:
    """One piece of a readable message.

    | `kind`             | `value`                               | `name`                |
    |--------------------|---------------------------------------|-----------------------|
    | `text`, `thinking` | The text                              |                       |
    | `call`             | The arguments, parsed if they're JSON | The tool              |
    | `result`           | What the tool returned                | The tool              |
    | `error`            | What went wrong                       | Its code, if any      |
    | `file`             | Bytes, a URL or a provider's id       | Its name, if any      |
    | `artifact`         | None                                  | The artifact          |
    | `data`             | Anything else, as stored              | Its type, if any      |
    """

    kind: PartKind
    value: Any
    name: str | None = None
    call_id: str | None = None
    """The id that a call and its result share."""
    is_error: bool = False
    """Whether a result says that its tool failed."""
    media_type: str | None = None
    """The type of a file, such as `image/png`, if it is known."""
    call: "Part | None" = field(default=None, repr=False, compare=False)
    """The call that a result answers, if the record has it."""

    @property
    def text(self) -> str:
        """The value as text: JSON unless it is a string. Of a file, only its name or address."""
        value = self.value
        if self.kind in ("file", "artifact"):
            is_address = type(value) is str and not value.startswith("data:")
            return self.name or (value if is_address else "")
        return value if type(value) is str else codec.dump_tree(codec.to_jsonable(value)).decode()

    @property
    def outputs(self) -> list[tuple[str, int]]:
        """The truncated outputs that it points to: each one's id, and its first missing line."""
        return [found for text in _strings(self.value) for found in outputs_named_in(text)]


@dataclass(slots=True)
class ReadableMessage:
    """A message as people read it. `archive.readable` and `archive.follow` give these."""

    role: str
    """`system`, `user`, `assistant`, `tool`, `unknown`, or any other role that was stored."""
    parts: list[Part]
    shape: str = UNKNOWN
    """The rule that read it, such as `chat`, `langchain` or `adk`."""
    details: dict[Any, Any] = field(default_factory=dict)
    """The stored fields that are not empty and have no place in this form."""
    agent: str | None = None
    """The name of whoever spoke, if it is known."""
    model: str | None = None
    usage: TokenUsage | None = None
    id: str = ""
    position: int = 0
    """Rises along the record's messages. There may be gaps."""
    created_at: datetime = UNDATED
    version: int = 0
    """The version that its last write gave its conversation. In a thread, it is 0."""
    subgraph: str | None = None
    """The namespace of the subgraph or subagent that has it, if the thread's own state has not."""

    @property
    def text(self) -> str:
        """What it says. Without any text, that is its results and errors, or else its data."""
        for kinds in ("text",), ("result", "error"), ("data",):
            if texts := [part.text for part in self.parts if part.kind in kinds]:
                return "\n".join(texts)
        return ""

    @property
    def outputs(self) -> list[tuple[str, int]]:
        """The truncated outputs that it points to: each one's id, and its first missing line."""
        return [found for part in self.parts for found in part.outputs]


def outputs_named_in(text: str) -> Iterator[tuple[str, int]]:
    """The id and the first missing line of each truncated output whose notice is in the text."""
    for notice, first in _NOTICES:
        for match in notice.finditer(text):
            yield match["id"], max(int(match["line"] or 0) - first, 0)


def _strings(value: Any) -> Iterator[str]:
    """Every string within a value, in order."""
    stack = [value]
    while stack:
        if isinstance(item := stack.pop(), str):
            yield item
        elif isinstance(item, dict | list | tuple):
            stack.extend(reversed(item.values() if isinstance(item, dict) else item))
