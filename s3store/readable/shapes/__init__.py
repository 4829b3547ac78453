"""The translation of stored messages, with a module for each framework's shapes.

To add a shape, write a function under one of the decorators of `_rules`. A new module is also
named in the import below.
"""

from collections.abc import Sequence
from typing import Any

from s3store.readable.form import UNKNOWN, Part, ReadableMessage
from s3store.readable.shapes import (  # noqa: F401 (Importing a module registers its rules.)
    adk,
    anthropic,
    chat,
    harness_utils,
    langchain,
    openai,
    pydantic_ai,
    strands,
)
from s3store.readable.shapes._rules import MESSAGES, block

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}


def translate(data: Any, parts: Sequence[Any] = (), id: str = "") -> ReadableMessage:
    """A stored message in the plain form. It never raises: what no rule knows becomes data.

    `parts` are those stored beside the data. The result has no position or time yet, and its
    results are not paired with calls. `Messages` does that.
    """
    try:
        message = _known(data, id) if type(data) is dict else None
    except RecursionError:  # LangGraph's serializer allows deeper values than our own does.
        message = None
    if message is None:
        kind: Any = "text" if type(data) is str else "data"
        message = ReadableMessage(UNKNOWN, [] if parts and not data else [Part(kind, data)])
    for part in parts:
        message.parts += block(part)
    if not message.parts and message.details and message.shape == chat.SHAPE:
        message.parts, message.details = [Part("data", message.details)], {}
    message.id, message.role = id, _ROLES.get(message.role, message.role)
    if message.role == "user" and _is_only_results(message.parts):
        message.role = "tool"  # Several APIs send a tool's results in the user's name.
    return message


def _known(data: dict[Any, Any], id: str) -> ReadableMessage | None:
    for key, rule in MESSAGES:
        if key in data and (message := rule(data, id)):
            return message
    return chat.message(data)


def _is_only_results(parts: list[Part]) -> bool:
    starts_so = bool(parts) and parts[0].kind == "result"
    return starts_so and all(part.kind in ("result", "file") for part in parts)
