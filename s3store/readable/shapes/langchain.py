"""LangChain's messages: as LangGraph stores them, and from `message_to_dict` and `dumpd`."""

from s3store.readable.form import Part, ReadableMessage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes._rules import Fields, at, string

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ROLES |= {"function": "tool", "chat": "user"}
_USED = {"(class)", "type", "content", "id", "name", "role", "tool_calls", "invalid_tool_calls"}
_USED |= {"tool_call_id", "status", "usage_metadata"}


@rules.message_with("type")
def _message(data: Fields, id: str) -> ReadableMessage | None:
    if data["type"] == "constructor" and type(data.get("kwargs")) is dict:
        data = data["kwargs"]
    elif type(data.get("data")) is dict and data["data"].get("type") == data["type"]:
        data = data["data"]
    kind = (string(data.get("type")) or "").removesuffix("MessageChunk").lower()
    if kind not in _ROLES or "content" not in data or ("role" in data and kind != "chat"):
        return None
    role, name = string(data.get("role")) or _ROLES[kind], string(data.get("name"))
    found = ReadableMessage(role, [], "langchain", rules.rest(data, _USED))
    if role == "tool":
        failed = data.get("status") == "error"
        found.parts = rules.result(data["content"], data.get("tool_call_id"), name, failed)
        return found
    found.agent, found.parts = name, rules.parts_of(data["content"])
    if role == "assistant":
        _add_what_a_model_gives(found, data)
    return found


def _add_what_a_model_gives(found: ReadableMessage, data: Fields) -> None:
    if calls := _calls(data.get("tool_calls")) + _calls(data.get("invalid_tool_calls")):
        # Some providers' content has each call too, in their own shape.
        ids = {part.call_id for part in calls}
        found.parts = [p for p in found.parts if p.kind != "call" or p.call_id not in ids] + calls
    if thought := string(at(data, "additional_kwargs", "reasoning_content")):
        found.parts.insert(0, Part("thinking", thought))
    if about := data.get("response_metadata"):
        found.model = string(at(about, "model_name") or at(about, "model"))
    if counts := data.get("usage_metadata"):
        found.usage = rules.usage(
            [at(counts, "input_tokens")],
            [at(counts, "output_tokens")],
            at(counts, "input_token_details", "cache_read"),
            at(counts, "output_token_details", "reasoning"),
        )


def _calls(calls: object) -> list[Part]:
    if type(calls) is not list:
        return rules.parts_of(calls)
    return [p for item in calls for p in (type(item) is dict and _call(item)) or rules.block(item)]


@rules.block_of_type("tool_call", "invalid_tool_call", "server_tool_call")
def _call(block: Fields) -> list[Part] | None:
    match block:
        case {"name": name, "args": given} | {"tool": name, "input": given}:
            return rules.call(name, given, block.get("id")) + rules.error(block.get("error"))
    return None


@rules.block_of_type("server_tool_result")
def _result(block: Fields) -> list[Part] | None:
    if "output" not in block:
        return None
    failed = block.get("status") == "error"
    return rules.result(block["output"], block.get("tool_call_id"), is_error=failed)


@rules.block_of_type("reasoning")
def _reasoning(block: Fields) -> list[Part] | None:
    return rules.thinking(block.get("reasoning"))


@rules.block_of_type("image", "audio", "video", "file")
def _file(block: Fields) -> list[Part] | None:
    media_type = block.get("mime_type")
    inline = rules.data_url(block.get("base64", block.get("data")), media_type)
    name = block.get("filename") or at(block, "extras", "filename")
    return rules.file(inline or block.get("url") or block.get("file_id"), media_type, name)
