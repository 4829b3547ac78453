"""What LangChain's callbacks are given, as the values that a recorded run keeps."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.types import Command

from s3store import codec
from s3store.recording import Content

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


class _BriefMessages(codec.Simplifier):
    """Gives each message as its role and content, without its bookkeeping."""

    def content(self, value: Any) -> Any:
        if not isinstance(value, BaseMessage):
            return super().content(value)
        role = getattr(value, "role", None) or _ROLES.get(value.type, value.type)
        more = {name: getattr(value, name, None) for name in ("name", "tool_calls", "tool_call_id")}
        return {"role": role, "content": value.content} | {k: v for k, v in more.items() if v}


def content(value: Any) -> Content | None:
    """Any input or output."""
    if isinstance(value, Command):
        parts = {name: getattr(value, name) for name in ("update", "resume", "goto")}
        value = {name: part for name, part in parts.items() if part is not None and part != ()}
    return None if value is None else Content(value, lambda copy: _BriefMessages().walk(copy))


def latest(state: Any) -> Content | None:
    """A graph's state with only its last message. Each run would otherwise repeat the thread."""
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    if isinstance(messages := fields.get("messages"), list):
        state = {**fields, "messages": messages[-1:]}
    return content(state)


def tool_messages(output: Any) -> Iterator[ToolMessage]:
    """The results of tools that a tool returned, or with which a node's messages end."""
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from tool_messages(output.update)
    elif isinstance(output, Mapping):
        yield from tool_messages(output.get("messages"))
    elif isinstance(output, list):
        for item in reversed(output):
            if not (found := [*tool_messages(item)]):
                break
            yield from found


def result_of(message: ToolMessage) -> dict[str, Any]:
    """The `output` and `error` of the tool call that the message answers."""
    whole = {"content": message.content, "artifact": message.artifact}
    output = message.content if message.artifact is None else whole
    error = str(message.text) if message.status == "error" else None
    return {"output": content(output), "error": error}


def answer_of(response: LLMResult | None) -> AIMessage | str | None:
    """What a model said. Every candidate of one request repeats that request's usage."""
    if not (response and response.generations and response.generations[0]):
        return None
    first = response.generations[0][0]
    return getattr(first, "message", first.text)


def usage_of(response: LLMResult | None) -> dict[str, Any]:
    """The model and the tokens that a response reports, as fields of a `ModelCall`."""
    answer, extra = answer_of(response), (response.llm_output if response else None) or {}
    about = getattr(answer, "response_metadata", {})
    model = about.get("model_name") or about.get("model") or extra.get("model_name")
    if not (usage := getattr(answer, "usage_metadata", None)):
        usage = extra.get("token_usage") or {}  # A model that completes text reports it here.
        tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
        return {"model": model, "input_tokens": tokens[0], "output_tokens": tokens[1]}

    def part(details: str, kind: str) -> int | None:
        # OpenAI's service tiers give names such as `flex_cache_read`.
        counts = [n for name, n in (usage.get(details) or {}).items() if name.endswith(kind) and n]
        return sum(counts) if usage.get(details) else None

    return {
        "model": model,
        "input_tokens": usage.get("input_tokens"),
        "output_tokens": usage.get("output_tokens"),
        "cached_tokens": part("input_token_details", "cache_read"),
        "cache_write_tokens": part("input_token_details", "cache_creation"),
        "reasoning_tokens": part("output_token_details", "reasoning"),
    }
