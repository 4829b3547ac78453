"""Pydantic AI's requests and responses, whose parts each name their `part_kind`."""

from typing import Any

from s3store.readable.form import Part, ReadableMessage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes._rules import Fields, at, string

_USED = ("kind", "parts", "model_name", "usage", "parent_entry_id")
_RETRIES = ("retry-prompt", "retry-feedback")
_FILES = ("image-url", "audio-url", "video-url", "document-url", "binary", "uploaded-file")
_STANDARD_BASE64 = str.maketrans("-_", "+/")


@rules.message_with("parts")
def _message(data: Fields, id: str) -> ReadableMessage | None:
    if data.get("kind") not in ("request", "response") or type(stored := data["parts"]) is not list:
        return None
    found = ReadableMessage("assistant", [], "pydantic-ai", rules.rest(data, _USED))
    if data["kind"] == "request":
        found.role = _role([at(part, "part_kind") for part in stored])
    # The first request holds the system prompt too. As data, it stays out of the user's text.
    prompts = [part for part in stored if at(part, "part_kind") == "system-prompt"]
    for part in stored:
        if found.role != "system" and part in prompts:
            found.parts.append(Part("data", part.get("content"), "system-prompt"))
        else:
            found.parts += _part(part)
    found.model, counts = string(data.get("model_name")), data.get("usage")
    found.usage = rules.usage(
        [at(counts, "input_tokens")],
        [at(counts, "output_tokens")],
        at(counts, "cache_read_tokens"),
        at(counts, "output_reasoning_tokens"),
    )
    return found


def _role(kinds: list[Any]) -> str:
    """Who a request is from. Without a user's words or a result, the framework wrote it."""
    if "user-prompt" in kinds or "speech" in kinds:
        return "user"
    return "tool" if "tool-return" in kinds or "retry-prompt" in kinds else "system"


def _part(part: Any) -> list[Part]:
    if type(part) is not dict:
        return rules.block(part)
    kind, content = string(part.get("part_kind")), part.get("content")
    name, id = part.get("tool_name"), part.get("tool_call_id")
    match kind:
        case "tool-call" | "builtin-tool-call":
            return rules.call(name, part.get("args") or {}, id)
        case "tool-return" | "builtin-tool-return":
            items = content if type(content) is list else [content]
            if files := [file for item in items for file in _file(item)]:
                content = [item for item in items if not _file(item)] or ""
            failed = part.get("outcome") not in (None, "success")
            return rules.result(content, id, name, failed) + files
        case "retry-prompt" if name:
            return rules.result(content, id, name, is_error=True)
        case _ if kind in _RETRIES:
            return rules.error(content, "retry")
        case "thinking" if type(content) is str:
            return [Part("thinking", content)]
        case "speech":
            return _content(part.get("transcript")) + _content(part.get("audio"))
        case "text" | "user-prompt" | "system-prompt" | "file":
            return _content(content)
        case "compaction" if type(content) is str:
            return _content(content)
    return [Part("data", rules.rest(part, ("part_kind", "timestamp")), kind)]


def _content(content: Any) -> list[Part]:
    parts = []
    for item in content if type(content) is list else [content]:
        if at(item, "kind") == "text-content":
            parts += rules.block(item.get("content"))
        elif at(item, "kind") != "cache-point":
            parts += _file(item) or rules.block(item)
    return parts


def _file(item: Any) -> list[Part]:
    if at(item, "kind") not in _FILES:
        return []
    source, media_type = item.get("url") or item.get("file_id"), item.get("media_type")
    if type(data := item.get("data")) is str:  # Pydantic writes the base64 that is meant for URLs.
        data = rules.data_url(data.translate(_STANDARD_BASE64), media_type)
    return rules.file(source or data, media_type) or []
