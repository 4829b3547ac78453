"""Messages as people read them, whichever framework stored them.

A shape that no rule knows is shown as data. A message's own page has every field as stored.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from s3store import Message, codec
from s3store.ui import values

_BLOCKS = 40
_BODY = ("content", "tool_calls", "error", "error_message")


class Block(NamedTuple):
    kind: str
    """`text`, `thinking`, `request`, `result`, `error`, `artifact`, `data` or `details`."""
    label: Any
    value: Any


class Readable(NamedTuple):
    message: Message
    role: str
    blocks: list[tuple[str, str, values.Node]]
    more: bool


def readable(message: Message, room: int) -> Readable:
    role, body = _envelope(message.data)
    parts = chain.from_iterable(map(_part, message.parts))
    found = [*islice(chain(body, parts), _BLOCKS + 1)]
    shown = sorted(found[:_BLOCKS], key=lambda block: block.kind == "details")
    blocks = []
    for kind, label, value in shown:
        node = values.tree(value, room * 3 // 4)
        blocks.append((kind, values.name(label) if label else "", node))
        room -= node.cost
    return Readable(message, values.clip(role, 40), blocks, len(found) > _BLOCKS)


def _envelope(data: Any) -> tuple[str, Iterator[Block]]:
    """Who speaks, and what the message's own data says."""
    match data:
        case {"message": {"role": str(role)} as inner}:  # Strands
            return role, _body(_without(data, "message") | inner)
        case {"author": str(role), "content": {"parts": list(parts)}}:  # An ADK event
            return role, _body(_without(data, "author") | {"content": parts})
        case {"role": str(role)} | {"author": str(role)}:
            return role, _body(_without(data, "author") if "role" not in data else data)
        case {"type": str(kind)} if kind.endswith("_output"):  # OpenAI's items have no role.
            return "tool", _part(data)
        case {"type": str(kind)} if kind == "reasoning" or kind.endswith("_call"):
            return "assistant", _part(data)
    return "message", iter([Block("text" if isinstance(data, str) else "data", "", data)])


def _body(data: dict[Any, Any]) -> Iterator[Block]:
    for content in data.get("content"), data.get("tool_calls"):
        for part in content if isinstance(content, list) else [content]:
            yield from _part(part)
    if error := data.get("error") or data.get("error_message"):
        yield Block("error", "", error)
    rest = {k: v for k, v in _without(data, "role", *_BODY).items() if v not in (None, {}, [], "")}
    if rest:
        yield Block("details", values.line(rest, 70), rest)


def _part(part: Any) -> Iterator[Block]:
    match part:
        case None | "":
            return
        case str():
            yield Block("text", "", part)
        case {"type": "tool", "tool": name, "state": {"input": given} as state}:  # harness-utils
            yield Block("request", name, given)
            if state.get("error"):
                yield Block("error", name, state["error"])
            if output := state.get("output") or state.get("summary_text"):
                yield Block("result", name, output)
        case {"type": "step-start" | "step-finish" as kind}:
            yield Block("details", kind, _without(part, "type"))
        case (
            {"type": "tool_call", "tool": name, "input": given}
            | {"type": "tool_use", "name": name, "input": given}  # Anthropic
            | {"type": "function_call", "name": name, "arguments": given}  # OpenAI's items
            | {"function": {"name": name, "arguments": given}}  # OpenAI's chat
            | {"toolUse": {"name": name, "input": given}}  # Strands
            | {"function_call": {"name": name, "args": given}}  # ADK
        ):
            yield Block("request", name, _decoded(given))
        case {"toolResult": {"content": content} as result}:  # Strands
            yield Block("error" if result.get("status") == "error" else "result", "", _one(content))
        case {"function_response": {"name": name, "response": response}}:  # ADK
            yield Block("result", name, response)
        case (
            {"type": "tool_result", "content": content}  # Anthropic
            | {"type": "tool_result", "text": content}
            | {"type": "function_call_output", "output": content}  # OpenAI's items
        ):
            yield Block("error" if part.get("is_error") else "result", "", _one(content))
        case (
            {"type": "reasoning", "text": text}  # harness-utils
            | {"type": "reasoning", "summary": [_, *_] as text}  # OpenAI's items
            | {"type": "thinking", "thinking": text}  # Anthropic
            | {"reasoningContent": {"reasoningText": {"text": text}}}  # Strands
            | {"thought": True, "text": text}  # ADK
        ):
            yield Block("thinking", "", _one(text))
        case {"type": "artifact", "name": str(name)}:
            yield Block("artifact", name, None)
        case {"text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            if text:
                yield Block("text", "", text)
        case {"type": str(kind)} if len(part) > 1:
            yield Block("data", kind, _without(part, "type"))
        case _:
            yield Block("data", "", part)


def _one(content: Any) -> Any:
    """The content of a list with one part, since frameworks wrap even a single result in a list."""
    match content:
        case [{"text": inner}] | [{"json": inner}]:
            return inner
    return content


def _decoded(arguments: Any) -> Any:
    if isinstance(arguments, str) and len(arguments) < values.PAGE:
        with suppress(ValueError):
            return codec.parse_json(arguments)
    return arguments


def _without(data: dict[Any, Any], *keys: str) -> dict[Any, Any]:
    return {key: value for key, value in data.items() if key not in keys}
