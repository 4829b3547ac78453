"""ADK's events, and the contents and parts of Google's Gen AI SDK."""

from s3store.readable.form import Part, ReadableMessage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes import chat
from s3store.readable.shapes._rules import Fields, at, string

_USED = {"author", "content", "error_code", "error_message", "model_version", "usage_metadata"}
_USED |= {"actions"}


@rules.message_with("author")
def _event(data: Fields, id: str) -> ReadableMessage | None:
    if "role" in data or not (author := string(data["author"])):
        return None
    if "invocation_id" not in data and not at(data, "content", "parts"):  # It is no event.
        is_said = "content" in data
        return chat.message(rules.rest(data, ["author"]) | {"role": author}) if is_said else None
    content, actions = data.get("content"), data.get("actions")
    is_content = type(content) is dict and content.keys() <= {"role", "parts"}
    parts = rules.parts_of(at(content, "parts") if is_content else content)
    parts += rules.error(data.get("error_message"), data.get("error_code"))
    role = "user" if author == "user" or at(content, "role") == "user" else "assistant"
    found = ReadableMessage(role, parts, "adk", rules.rest(data, _USED))
    if actions := rules.rest(actions) if type(actions) is dict else actions:
        found.details["actions"] = actions
    if summary := at(actions, "compaction", "compacted_content", "parts"):
        found.role, found.parts = "system", parts + rules.parts_of(summary)
    elif not parts:
        found.parts = [Part("data", found.details.pop("actions", None) or rules.rest(data))]
    found.agent, found.model = (
        None if author == "user" else author,
        string(data.get("model_version")),
    )
    if counts := data.get("usage_metadata"):
        thoughts = at(counts, "thoughts_token_count")
        found.usage = rules.usage(
            [at(counts, "prompt_token_count"), at(counts, "tool_use_prompt_token_count")],
            [at(counts, "candidates_token_count"), thoughts],
            at(counts, "cached_content_token_count"),
            thoughts,
        )
    return found


@rules.message_with("parts")
def _content(data: Fields, id: str) -> ReadableMessage | None:
    if data.get("content") is not None:
        return None
    return chat.message(rules.rest(data, ["parts"]) | {"content": data["parts"]})


@rules.block_with("function_call")
def _call(block: Fields) -> list[Part] | None:
    match block["function_call"]:
        case {"name": str(name)} as call:
            return rules.call(name, call.get("args", {}), call.get("id"))
    return None


@rules.block_with("function_response")
def _result(block: Fields) -> list[Part] | None:
    match block["function_response"]:
        case {"name": str(name), "response": response} as inner:
            failed = bool(at(response, "error"))
            if type(response) is dict and response.keys() == {"result"}:
                response = response["result"]  # ADK wraps whatever is not a dict.
            media = rules.parts_of(inner.get("parts"))
            return rules.result(response, inner.get("id"), name, failed) + media
    return None


@rules.block_with("executable_code")
def _code(block: Fields) -> list[Part] | None:
    return rules.call("code_execution", block["executable_code"], None)


@rules.block_with("code_execution_result")
def _code_result(block: Fields) -> list[Part] | None:
    match block["code_execution_result"]:
        case {"outcome": outcome, "output": output}:
            return rules.result(output, None, "code_execution", outcome != "OUTCOME_OK")
    return None


@rules.block_with("inline_data", "file_data")
def _file(block: Fields) -> list[Part] | None:
    inner = block.get("inline_data") or block.get("file_data")
    data, media_type = at(inner, "data"), at(inner, "mime_type")
    source = rules.data_url(data, media_type) or data or at(inner, "file_uri")
    return rules.file(source, media_type, at(inner, "display_name"))
