"""A role with content: OpenAI's chat messages, Anthropic's, and most that people write by hand."""

from s3store.readable.form import Part, ReadableMessage, TokenUsage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes._rules import Fields, at, string

SHAPE = "chat"
_THINKING = ("reasoning_content", "reasoning")
_USED = {"role", "content", "tool_calls", "function_call", "refusal", "error", *_THINKING}


def message(data: Fields) -> ReadableMessage | None:
    """Read any dict that has a role. This rule comes last, and others build on it."""
    if not (role := string(data.get("role"))):
        return None
    content = data.get("content")
    is_result = role in ("tool", "function") and "content" in data
    if is_result:
        failed = data.get("status") == "error" or data.get("is_error") is True
        role, parts = (
            "tool",
            rules.result(content, data.get("tool_call_id"), data.get("name"), failed),
        )
    else:
        parts = rules.parts_of(content)
    found = ReadableMessage(role, parts, SHAPE)
    if len(data) == 2 and content is not None:
        return found
    parts[:0] = [_thought(data[key]) for key in _THINKING if data.get(key)]
    parts += rules.parts_of(data.get("refusal")) + rules.parts_of(data.get("tool_calls"))
    if legacy := data.get("function_call"):
        parts += rules.block({"function": legacy})
    parts += rules.error(data.get("error"))
    found.agent = string(data.get("agent")) or (None if is_result else string(data.get("name")))
    found.model, found.usage = string(data.get("model")), usage(data.get("usage"))
    found.details = rules.rest(data, _USED)
    return found


@rules.block_with("text")
def _text(block: Fields) -> list[Part] | None:
    if type(text := block["text"]) is not str:
        return None
    return rules.thinking(text) if block.get("thought") is True else rules.parts_of(text)


@rules.block_of_type("artifact")
def _artifact(block: Fields) -> list[Part] | None:
    name = string(block.get("name"))
    return [Part("artifact", None, name)] if name else None


def _thought(value: object) -> Part:
    return Part("thinking" if type(value) is str else "data", value)


def usage(counts: object) -> TokenUsage | None:
    """Tokens from OpenAI's counts, which include cached ones, or Anthropic's, which do not."""
    if type(counts) is not dict:
        return None
    cached = counts.get("cache_read_input_tokens")
    read = counts.get("input_tokens", counts.get("prompt_tokens"))
    inputs = counts.get("input_tokens_details", counts.get("prompt_tokens_details"))
    outputs = counts.get("output_tokens_details", counts.get("completion_tokens_details"))
    return rules.usage(
        [read, cached, counts.get("cache_creation_input_tokens")],
        [counts.get("output_tokens", counts.get("completion_tokens"))],
        cached or at(inputs, "cached_tokens"),
        at(outputs, "reasoning_tokens"),
    )
