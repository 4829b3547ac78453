"""OpenAI's shapes: the items of Responses and of the Agents SDK, and the blocks of chat."""

from contextlib import suppress

from s3store import codec
from s3store.readable.form import Part, ReadableMessage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes import chat
from s3store.readable.shapes._rules import Fields, at, string

SHAPE = "openai-responses"
_ENVELOPE = ("type", "id", "call_id", "status", "name")
_FAILED = "An error occurred while running the tool."
"""How the text starts that the Agents SDK gives a model in place of a tool's exception."""


@rules.message_with("type")
def _item(data: Fields, id: str) -> ReadableMessage | None:
    kind = string(data["type"]) or ""
    if kind == "message" and "status" in data and (found := chat.message(data)):
        found.shape = SHAPE
        return found
    if "role" in data:
        return None
    if kind == "reasoning":
        return ReadableMessage("assistant", rules.block(data), SHAPE)
    if kind == "compaction":  # Its summary is encrypted.
        return ReadableMessage("system", [Part("data", "", kind)], SHAPE, rules.rest(data))
    if kind.endswith("_call"):
        return ReadableMessage("assistant", _call(data), SHAPE)
    if kind.endswith("_call_output"):
        return ReadableMessage("tool", _output(data), SHAPE)
    return None


@rules.message_with("choices")
def _completion(data: Fields, id: str) -> ReadableMessage | None:
    match data["choices"]:
        case [{"message": dict(inner)}]:
            return chat.message(rules.rest(data, ["choices"]) | inner)
    return None


@rules.message_with("output")
def _response(data: Fields, id: str) -> ReadableMessage | None:
    if data.get("object") != "response" or type(data["output"]) is not list:
        return None
    content = []
    for item in data["output"]:
        inner = at(item, "content") if at(item, "type") == "message" else None
        content += inner if type(inner) is list else [item]
    return chat.message(rules.rest(data, ["output"]) | {"role": "assistant", "content": content})


def handed_to(result: Part) -> str | None:
    """The agent that takes over, if this is the result of one of the Agents SDK's handoffs."""
    if type(result.value) is str and result.value.startswith('{"assistant": '):
        with suppress(ValueError):
            return string(at(codec.parse_json(result.value), "assistant"))
    return None


@rules.block_of_type("function_call", "custom_tool_call", "mcp_call", "web_search_call")
def _call(item: Fields) -> list[Part]:
    """A call of a function, or of a tool that OpenAI runs, whose item may hold the result too."""
    name = string(item.get("name")) or item["type"].removesuffix("_call")
    id = item.get("call_id") or item.get("id")
    outcomes = [key for key in ("error", "output", "outputs", "results", "result") if item.get(key)]
    given = rules.rest(item, (*_ENVELOPE, *outcomes[:1]))
    parts = rules.call(name, item.get("arguments", item.get("input", given)), id)
    for key in outcomes[:1]:
        parts += rules.result(item[key], id, name, key == "error")
    return parts


@rules.block_of_type("function_call_output")
def _output(item: Fields) -> list[Part]:
    output = item["output"] if "output" in item else rules.rest(item, _ENVELOPE)
    failed = item.get("status") == "failed" or (type(output) is str and output.startswith(_FAILED))
    return rules.result(output, item.get("call_id") or item.get("id"), is_error=failed)


@rules.block_of_type("reasoning")
def _reasoning(item: Fields) -> list[Part] | None:
    if "summary" not in item and "content" not in item:
        return None
    parts = rules.parts_of(item.get("summary")) + rules.parts_of(item.get("content"))
    for part in parts:
        part.kind = "thinking" if part.kind == "text" else part.kind
    return parts or rules.thinking("")


@rules.block_with("function")
def _chat_call(block: Fields) -> list[Part] | None:
    match block["function"]:
        case {"name": str(name), "arguments": arguments}:
            return rules.call(name, arguments, block.get("id"))
    return None


@rules.block_of_type("custom")
def _custom_chat_call(block: Fields) -> list[Part] | None:
    match block:
        case {"custom": {"name": str(name), "input": given}}:
            return rules.call(name, given, block.get("id"))
    return None


@rules.block_of_type("refusal")
def _refusal(block: Fields) -> list[Part] | None:
    return rules.parts_of(block["refusal"]) if "refusal" in block else None


@rules.block_of_type("image_url", "input_image")
def _image(block: Fields) -> list[Part] | None:
    source = at(block, "image_url", "url") or block.get("image_url") or block.get("file_id")
    return rules.file(source)


@rules.block_of_type("file", "input_file")
def _file(block: Fields) -> list[Part] | None:
    inner = block.get("file", block)
    if (source := string(at(inner, "file_data"))) and not source.startswith("data:"):
        source = rules.data_url(source, None)
    source = source or at(inner, "file_url") or at(inner, "file_id")
    return rules.file(source, name=at(inner, "filename"))


@rules.block_of_type("input_audio")
def _audio(block: Fields) -> list[Part] | None:
    media_type = f"audio/{string(at(block, 'input_audio', 'format')) or 'wav'}"
    return rules.file(rules.data_url(at(block, "input_audio", "data"), media_type))
