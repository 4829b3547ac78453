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
"""Starts the id of a message that has none of its own, and is known by its index in a list."""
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
    """The tokens of the model call that made a message.

    Attributes:
        input_tokens: All that the model read, cached tokens included.
        output_tokens: All that the model wrote, reasoning included.
    """

    input_tokens: int
    output_tokens: int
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

    Attributes:
        call_id: The id that a call and its result share.
        is_error: Whether a result says that its tool failed.
        media_type: The type of a file, such as `image/png`, if it is known.
        call: The call that a result answers, if the record has it.
    """

    kind: PartKind
    value: Any
    name: str | None = None
    call_id: str | None = None
    is_error: bool = False
    media_type: str | None = None
    call: "Part | None" = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The value as text: JSON unless it is a string. A file gives only its name or address."""
        value = self.value
        if self.kind in ("file", "artifact"):
            is_address = type(value) is str and not value.startswith("data:")
            return self.name or (value if is_address else "")
        return value if type(value) is str else codec.dump_tree(codec.to_jsonable(value)).decode()

    @property
    def outputs(self) -> list[tuple[str, int]]:
        """The outputs that its previews name: each one's id, and the first line left out."""
        return [found for text in _strings(self.value) for found in outputs_named_in(text)]


@dataclass(slots=True)
class ReadableMessage:
    """A message in one plain form, whichever framework stored it.

    `archive.readable` and `archive.follow` give these. `text` is what it says, and `parts` has all
    of it, with tool calls, results and files. `agent`, `model` and `usage` are None if not stored.

    Attributes:
        role: `system`, `user`, `assistant`, `tool`, `unknown`, or any other role that was stored.
        shape: The rule that read it, such as `chat`, `langchain` or `adk`.
        details: The stored fields that are not empty and have no place in this form.
        agent: The name of whoever spoke, if it is known.
        position: Rises along the record's messages. There may be gaps.
        version: The version that its last write gave its conversation. In a thread, it is 0.
        subgraph: The namespace of the subgraph or subagent that it is from; None for the main
            graph.
    """

    role: str
    parts: list[Part]
    shape: str = UNKNOWN
    details: dict[Any, Any] = field(default_factory=dict)
    agent: str | None = None
    model: str | None = None
    usage: TokenUsage | None = None
    id: str = ""
    position: int = 0
    created_at: datetime = UNDATED
    version: int = 0
    subgraph: str | None = None

    @property
    def text(self) -> str:
        """Its text parts. If it has none, its results and errors, or else its data as JSON."""
        for kinds in ("text",), ("result", "error"), ("data",):
            if texts := [part.text for part in self.parts if part.kind in kinds]:
                return "\n".join(texts)
        return ""

    @property
    def outputs(self) -> list[tuple[str, int]]:
        """The outputs that its previews name: each one's id, and the first line left out."""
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
