"""Reading a span by OpenTelemetry's GenAI conventions, in their present and their earlier forms."""

import sys
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import orjson
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from s3store.recording import Content


class Role(Enum):
    """What a span becomes in the archive."""

    RUN = auto()
    TOOL = auto()
    MODEL = auto()


_ROLES = {
    **dict.fromkeys(["invoke_agent", "invoke_workflow"], Role.RUN),
    **dict.fromkeys(["chat", "generate_content", "text_completion", "embeddings"], Role.MODEL),
    "execute_tool": Role.TOOL,
}
# For each count of a model call, its names under `gen_ai.usage.`, the present one first.
_USAGE = {
    "input_tokens": ["input_tokens", "prompt_tokens"],
    "output_tokens": ["output_tokens", "completion_tokens"],
    "cached_tokens": ["cache_read.input_tokens", "cache_read_input_tokens"],
    "cache_write_tokens": [
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
    ],
    "reasoning_tokens": [
        "reasoning.output_tokens",
        "reasoning_tokens",
        "details.reasoning_tokens",
        "details.thoughts_tokens",
    ],
}
_DETAILS = "gen_ai.client.inference.operation.details"
_CANCELLATIONS = {"CancelledError", "GeneratorExit", "KeyboardInterrupt", "RunCancelled"}


def attribute(span: ReadableSpan, *names: str) -> Any:
    """The first of these attributes that the span has and that is not empty, or None."""
    attributes = span.attributes or {}
    return next(
        (value for name in names if (value := attributes.get(name)) not in (None, "")), None
    )


def in_event(span: ReadableSpan, event_name: str, name: str) -> Any:
    """An attribute of the span's last event of this name that has it, or None."""
    found = ((e.attributes or {}).get(name) for e in reversed(span.events) if e.name == event_name)
    return next((value for value in found if value is not None), None)


def role(span: ReadableSpan) -> Role | None:
    """What the span is, as far as it says so yet. Many get their attributes after they start."""
    if operation := attribute(span, "gen_ai.operation.name"):
        return _ROLES.get(operation)
    if attribute(span, "gen_ai.request.model"):  # The first conventions named no operation.
        return Role.MODEL
    # A span that is only called "chat" may well be a web application's.
    by_name = _ROLES.get(span.name.partition(" ")[0])
    return None if by_name is Role.MODEL else by_name


def name(span: ReadableSpan, *attributes: str) -> str:
    """The first of these attributes, or else the span's name without its operation."""
    return str(attribute(span, *attributes) or span.name.partition(" ")[2] or span.name)


def timing(span: ReadableSpan) -> dict[str, Any]:
    """The span's `started_at`, and its `duration` if it has ended."""
    start, end = span.start_time or 0, span.end_time
    duration = None if end is None else max(end - start, 0) / 1e9
    return {"started_at": datetime.fromtimestamp(start / 1e9, UTC), "duration": duration}


def usage(span: ReadableSpan) -> dict[str, int]:
    """The counts of tokens that the span has, by their names in a `ModelCall`."""
    counts = {}
    for field, names in _USAGE.items():
        with suppress(TypeError, ValueError):
            counts[field] = int(attribute(span, *(f"gen_ai.usage.{name}" for name in names)))
    return counts


def failure(span: ReadableSpan) -> Exception | str | None:
    """Why the span failed, or None if it did not."""
    kind = attribute(span, "error.type")
    if span.status.status_code is not StatusCode.ERROR and not kind:
        return None
    if raised := _raised(span):
        return _exception_named(raised)(in_event(span, "exception", "exception.message") or "")
    return str(span.status.description or kind or "Error")


def cancellation(span: ReadableSpan, handled: BaseException | None) -> str | None:
    """The class of the exception that is cutting the span short, if one is.

    A cancellation sets no status, but the span is ended while it passes through. `handled` is the
    exception that was already being handled when the span started.
    """
    passing = sys.exception()
    kinds = [None if passing is handled else type(passing).__name__]
    if span.status.status_code is StatusCode.ERROR:
        kinds.append(_raised(span))
    return next((kind for kind in kinds if kind in _CANCELLATIONS), None)


def finish_reason(span: ReadableSpan) -> str | None:
    """Why the model stopped, for a span with one choice."""
    reasons = attribute(span, "gen_ai.response.finish_reasons")
    return reasons if isinstance(reasons, str | None) else next(iter(reasons), None)


def messages(span: ReadableSpan, direction: str) -> Any:
    """The span's `input` or `output` messages under the present conventions, or None."""
    name = f"gen_ai.{direction}.messages"
    return attribute(span, name) or in_event(span, _DETAILS, name)


def prompt(span: ReadableSpan) -> Content | None:
    """The last message that the span's agent or model was given."""
    return _said(span, "input", "gen_ai.user.message", "content")


def answer(span: ReadableSpan) -> Content | None:
    """The last message that the span's agent or model gave."""
    return _said(span, "output", "gen_ai.choice", "message")


def content(text: Any) -> Content | None:
    """An attribute's value as content, which is parsed later if it is a JSON object or array."""
    return None if text is None else Content(text, parse)


def parse(text: Any) -> Any:
    """The object or array that the text spells in JSON. Anything else is given back as it is."""
    if isinstance(text, str) and text.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    return text


def plain(parts: Any) -> Any:
    """A message's parts as one text if all are text, and else as they are."""
    if not isinstance(parts, list | tuple):
        return parts
    texts = [_text(part) for part in parts]
    if not parts or not all(isinstance(text, str) for text in texts):
        return list(parts) or None
    return "\n".join(texts)


def last_message(messages: Any) -> Any:
    """What the last of these messages says."""
    match messages := parse(messages):
        case [*_, {"parts": parts} | {"content": parts}]:
            return plain(parts)
    return messages or None


def _said(span: ReadableSpan, direction: str, old_event: str, old_name: str) -> Content | None:
    if found := messages(span, direction):
        return Content(found, last_message)
    if message := in_event(span, old_event, old_name):
        return Content(message, lambda text: plain(parse(text)))
    return None


def _text(part: Any) -> Any:
    match part:
        case {"type": "text", "content": text} | {"text": text}:
            return text
    return None


def _raised(span: ReadableSpan) -> str:
    """The class of the span's last exception, without its module."""
    return str(in_event(span, "exception", "exception.type") or "").rpartition(".")[2]


@lru_cache(256)
def _exception_named(name: str) -> type[Exception]:
    """A stand-in for a class that a span names. A recorder masks an error's text, not its class."""
    return type(name, (Exception,), {})
